"""Who may talk to the inbox: the right host, the page's own origin, and an approver's token."""

import ipaddress
import re
import secrets
from collections.abc import Mapping, Sequence

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from signoff.core.environment import user_name
from signoff.core.errors import UsageError
from signoff.core.limits import check_id
from signoff.core.text import digest

_TOKEN = re.compile(r"[\w.~+/=-]{16,}", re.ASCII)

HEADERS = {
    # Trusted Types make the browser itself refuse any text that is about to be read as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none';"
        " form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def own_token() -> dict[str, str]:
    return {user_name(): secrets.token_urlsafe(24)}


class Guard:
    """A token travels in a header and never in a cookie, so no other site can make a browser send it."""

    def __init__(self, approvers: Mapping[str, str], allowed_hosts: Sequence[str]) -> None:
        if isinstance(allowed_hosts, str) or any(re.search("[:/*]", host) for host in allowed_hosts):
            raise UsageError("allowed_hosts is a list of bare names, such as ['inbox.example.com'].")
        self._proxies = {host.lower() for host in allowed_hosts}
        self.hosts = {"localhost", *self._proxies}
        self._names: dict[str, str] = {}  # by digest, which tells a stopwatch nothing about the token
        for name, token in approvers.items():
            check_id(name, "An approver's name")
            if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
                raise UsageError(
                    f"The token of {name} must be at least 16 letters, digits or -._~+/= characters. "
                    "`openssl rand -hex 24` makes one."
                )
            if (owner := self._names.setdefault(digest(token), name)) != name:
                raise UsageError(f"{owner} and {name} have the same token, so their decisions could not be told apart.")

    def check_site(self, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not (_name(host) in self.hosts or _is_address(_name(host))):  # a stranger's name may be rebound to us
            raise HTTPException(421, "The inbox does not answer to this host name. Add it to allowed_hosts.")
        if origin is not None:
            site = origin.lower().partition("://")[2]
            if site != host and site not in self._proxies:
                raise HTTPException(403, "The inbox takes no requests from other sites.")

    def approver(self, headers: Headers) -> str:
        name = self._names.get(digest(headers.get("authorization", "").removeprefix("Bearer ")))
        if name is None:
            raise HTTPException(401, "That token is not valid here.", {"WWW-Authenticate": "Bearer"})
        return name


def _name(host: str) -> str:
    return re.sub(r":\d+$", "", host).strip("[]")


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
