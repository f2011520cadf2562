"""Carries on a server's thread through that server, so that its clients see it go on."""

from __future__ import annotations

import asyncio
import ipaddress
import os
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from signoff.core.errors import RunError, UsageError
from signoff.core.results import RunResult
from signoff.records import Records

if TYPE_CHECKING:
    from langgraph_sdk.client import LangGraphClient

URL_VARIABLE = "SIGNOFF_SERVER_URL"
TOKEN_VARIABLE = "SIGNOFF_SERVER_TOKEN"
OWNER_HEADER = "x-signoff-owner"
"""Aegra shows a thread to its creator alone, so the holder of the token says whom it acts for."""

_REFUSED = f"Set {URL_VARIABLE} and {TOKEN_VARIABLE} to the server's address and its operator token."
_ADVICE = {401: _REFUSED, 403: _REFUSED, 404: f"It does not know this thread. Check {URL_VARIABLE}."}


async def resume_on_server(records: Records, thread_id: str) -> RunResult:
    """Acts on the decisions that are in the ledger, or carries on a failed run. Returns when the run has ended."""
    server = (await asyncio.to_thread(records.origin_of, thread_id)).get("server")
    if server is None:
        raise UsageError(f"Thread {thread_id!r} does not belong to a server. Resume it with its agent.")
    url, headers = _destination(server)
    try:
        await _run_at(url, headers, thread_id)
    except RunError as error:
        error.thread_id = thread_id
        raise
    return await asyncio.to_thread(records.result, thread_id)


def _destination(server: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """A run's caller can influence the recorded URL, so that one is trusted with neither the network nor the token."""
    if url := os.environ.get(URL_VARIABLE, "").strip():
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not _host(url):
            raise UsageError(f"{URL_VARIABLE} must be a URL such as http://127.0.0.1:2026, with no password in it.")
        if not (token.isascii() and token.isprintable()):
            raise UsageError(f"{TOKEN_VARIABLE} holds a character that cannot be sent in a header.")
        headers = {"authorization": f"Bearer {token}", OWNER_HEADER: quote(server.get("user", ""))}
        return url, headers if token else {}
    if _is_loopback(_host(url := server.get("url", ""))):
        return url, {}
    raise UsageError(f"This thread runs on a server. Set {URL_VARIABLE} to its address, then resume the thread.")


def _host(url: str) -> str:
    """Empty unless it is a plain HTTP URL."""
    try:
        parts = urlsplit(url)
        is_plain = parts.scheme in ("http", "https") and parts.port != 0 and "@" not in url and url.isprintable()
    except ValueError:
        return ""
    return (parts.hostname or "") if is_plain else ""


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


async def _run_at(url: str, headers: dict[str, str], thread_id: str) -> None:
    import httpx
    from langgraph_sdk import get_client

    kept = "Decisions are kept; resume the thread to act on them."
    try:
        async with get_client(url=url, api_key=None, headers=headers) as client:  # the default sends a LangSmith key
            failure = await _run_without_input(client, thread_id)
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        raise RunError(f"The server at {url} answered {status}. {_ADVICE.get(status, 'See its log.')} {kept}") from None
    except httpx.HTTPError as error:
        raise RunError(f"No answer from the server at {url}: {str(error) or type(error).__name__}. {kept}") from error
    if failure:
        raise RunError(f"The run failed on the server at {url} ({failure.get('message')}). {kept}")


async def _run_without_input(client: LangGraphClient, thread_id: str) -> dict[str, Any] | None:
    """Returns the run's error. Unlike a resume command, such a run is taken whatever the thread's status."""
    metadata: Any = (await client.threads.get(thread_id))["metadata"]
    latest: Any = {"checkpoint_ns": ""}  # Aegra wants a checkpoint where there is no input
    parts = client.runs.stream(
        thread_id,
        metadata.get("assistant_id") or metadata["graph_id"],
        checkpoint=latest,
        stream_mode=["values", "updates", "messages-tuple"],  # for clients that join the run
        stream_resumable=True,
        multitask_strategy="enqueue",
        on_disconnect="continue",
    )
    return next(iter([part.data async for part in parts if part.event == "error"]), None)
