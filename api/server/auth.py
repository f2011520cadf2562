"""Bearer tokens for Aegra: one for each user, and one for the operator's inbox and command line."""

from collections.abc import Mapping
from urllib.parse import unquote

from langgraph_sdk import Auth

from signoff.core.errors import UsageError
from signoff.core.text import digest
from signoff.server.resuming import OWNER_HEADER

MIN_TOKEN_CHARS = 16


def token_auth(users: Mapping[str, str], operator_token: str) -> Auth:
    """`users` maps names to tokens. The operator acts for whichever user owns the thread that it resumes."""
    tokens = [*users.values(), operator_token]
    if len(set(tokens)) < len(tokens) or any(len(token) < MIN_TOKEN_CHARS for token in tokens):
        raise UsageError(f"Each token must be unlike the others, and {MIN_TOKEN_CHARS} characters or longer.")
    # Looking up digests takes no longer for a token that is nearly right.
    names, operator = {digest(token): name for name, token in users.items()}, digest(operator_token)
    auth = Auth()

    @auth.authenticate
    async def authenticate(headers: dict[str, str]) -> dict[str, str]:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = digest(token.strip())
        name = unquote(headers.get(OWNER_HEADER, "")) if given == operator else names.get(given)
        if scheme.lower() != "bearer" or not name:
            raise Auth.exceptions.HTTPException(401, "Send a user's token as `Authorization: Bearer <token>`.")
        return {"identity": name}

    return auth
