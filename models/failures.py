"""Turning whatever went wrong into a `ModelError` that names the cause and the fix."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from signoff.core.errors import ModelError, ModelFailure
from signoff.core.text import clip, visible

LONGEST_WAIT = 60
"""A server that asks for more seconds than this is not waited for."""

_ADVICE: dict[ModelFailure, tuple[str, str]] = {
    "auth": ("refused the key", "Set OPENAI_API_KEY, or pass api_key=, to a key for this server."),
    "quota": ("has no quota left", "Add credit to the account, or use another model."),
    "rate_limit": ("is rate limited", "Try again later, or raise max_retries."),
    "timeout": ("did not answer in time", "Try again, or raise timeout."),
    "connection": ("could not be reached", "Check that the server runs and that OPENAI_BASE_URL or base_url is right."),
    "server": ("failed", "Try again later, or give the model fallbacks."),
    "not_found": ("was not found", "Check the model's name and the URL, which usually ends in /v1."),
    "bad_request": ("refused the request", "`signoff doctor` shows what the server supports."),
    "overflow": ("cannot take so long a prompt", "Set context_window, or send less."),
}
_STATUSES: dict[int, ModelFailure] = {
    401: "auth",
    402: "quota",
    403: "auth",
    404: "not_found",
    405: "not_found",
    408: "timeout",
    409: "server",
    413: "overflow",
    429: "rate_limit",
}
# The first match wins, because servers disagree about statuses more than about words.
_WORDINGS: dict[ModelFailure, str] = {
    "overflow": r"context[ _]length[ _]exceeded|maximum context length|exceeds? (the )?(available )?context"
    r"|exceeded model token limit|range of input length|prompt is too long|input token count.*exceeds|ContextOverflow",
    "rate_limit": r"rate[ _]limit|quota.*retry in \d",
    "quota": r"insufficient[ _](quota|balance|credits)|exceeded[ _](your )?current[ _]quota|arrearage|credit balance",
    "auth": r"api[ _]key[ _](not valid|invalid)|(invalid|valid)[ _]api[ _]key|AuthenticationError",
    "bad_request": r"tool_choice|support tool|tools param|response_format|NotImplementedError",
}
_WINDOW = re.compile(
    r"(?:context length is|context size \(|token limit:|should be \[1,|tokens allowed \(|tokens >)\s*(\d+)",
    re.IGNORECASE,
)


class ServerFault(Exception):
    """A failure that a server reported, by its HTTP status or inside its reply."""

    def __init__(self, status_code: int, body: Any, response: Any = None) -> None:
        super().__init__(body)
        self.status_code, self.body, self.response = status_code, body, response

    @classmethod
    def of(cls, response: Any) -> ServerFault:
        try:
            return cls(response.status_code, response.json(), response)
        except ValueError:
            return cls(response.status_code, response.text or f"status {response.status_code}", response)

    @classmethod
    def inside_reply(cls, error: Any) -> ServerFault:
        code = error.get("code") if isinstance(error, dict) else None
        return cls(code if isinstance(code, int) else 400 if "invalid_" in str(error) else 502, error)


@dataclass(frozen=True)
class Failure:
    kind: ModelFailure
    detail: str
    transient: bool
    retry_after: float | None

    @classmethod
    def of(cls, error: Exception) -> Failure:
        """Reads the errors of any client library, which share their shapes and names but no base class."""
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        body = getattr(error, "body", None)
        known = _kind(error, status if isinstance(status, int) else None, str(body or error)[:4000])
        wait = _retry_after(getattr(response, "headers", None) or {})
        detail = _message(body or str(error.__cause__ or "") or str(error) or type(error).__name__)
        if not known:
            detail = f"{type(error).__name__}: {detail}"
        transient = known in ("rate_limit", "timeout", "connection", "server") and (wait or 0) <= LONGEST_WAIT
        return cls(known or "server", detail, transient, wait)

    @property
    def window(self) -> int | None:
        """The context window, if an overflow names it."""
        found = _WINDOW.search(self.detail) if self.kind == "overflow" else None
        return int(found[1]) if found else None

    def delay(self, retries_done: int) -> float:
        backoff = min(0.5 * 2.0 ** min(retries_done, 8), 8) * random.uniform(0.75, 1)
        return backoff if self.retry_after is None else self.retry_after

    def error(self, who: str, secrets: Iterable[str]) -> ModelError:
        detail = self.detail
        for secret in secrets:  # servers quote the key that they refuse
            detail = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "[key]", detail)
        detail = visible(clip(" ".join(detail.split()), 400)).rstrip(".")
        cause, fix = _ADVICE[self.kind]
        wait = f" It asks for a wait of {self.retry_after:.0f} s." if self.retry_after else ""
        return ModelError(f"{who} {cause} ({detail}).{wait} {fix}", self.kind)


def _kind(error: Exception, status: int | None, text: str) -> ModelFailure | None:
    names = " ".join(each.__name__ for each in type(error).__mro__)
    for kind, wording in _WORDINGS.items():
        if re.search(wording, f"{names} {text}", re.IGNORECASE):
            return kind
    if status:
        return _STATUSES.get(status, "bad_request" if 400 <= status < 500 else "server")
    if "Timeout" in names and type(error.__cause__).__name__ != "ConnectTimeout":
        return "timeout"
    return "connection" if re.search("Connect|Transport|ClientPayload", names) else None


def _message(body: Any) -> str:
    if isinstance(body, list) and body:
        return _message(body[0])
    if isinstance(body, dict) and (inner := body.get("error") or body.get("message") or body.get("detail")):
        # OpenRouter keeps the words of the provider behind it apart.
        behind = metadata.get("raw", "") if isinstance(metadata := body.get("metadata"), dict) else ""
        return f"{_message(inner)} {behind}".strip()
    return str(body)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(mktime_tz(date) - time.time(), 0) if date else None
