"""The page and its API. Every call is a POST with a JSON body, so that no URL holds anything worth hiding."""

import asyncio
import logging
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signoff.core.errors import AlreadyDecided, StorageError, UnknownRequest, UnknownThread, UsageError
from signoff.core.limits import MAX_MESSAGE_BYTES
from signoff.core.masking import mask
from signoff.inbox import views
from signoff.inbox.answers import Answer
from signoff.inbox.continuations import Continuations, Resume
from signoff.inbox.guard import HEADERS, Guard, own_token
from signoff.inbox.shown import all_visible, card
from signoff.inbox.timeline import verdict
from signoff.records import Records

STATUS = {AlreadyDecided: 409, UnknownRequest: 404, UnknownThread: 404, UsageError: 400, StorageError: 503}

Text = Annotated[str, Body(embed=True, min_length=1)]
Count = Annotated[int, Body(embed=True, ge=1, le=1_000_000)]


def create_app(
    records: Records,
    resume: Resume | None = None,
    *,
    approvers: Mapping[str, str] | None = None,
    allowed_hosts: Sequence[str] = (),
) -> FastAPI:
    """The inbox as an ASGI application. Its lifespan continues threads whose requests were decided or have expired.

    Args:
        records: The database. An `Agent` will do.
        resume: Continues a thread whose decisions are recorded. By default, the agent's `aresume`.
        approvers: Each approver's name and token. By default, this user and a new token; see `app.state.approvers`.
        allowed_hosts: The names that the inbox is reached by, besides `localhost` and IP addresses.
    """
    resume = resume or getattr(records, "aresume", None)
    if resume is None:
        raise UsageError("The inbox needs an Agent, or resume=: an async function that continues a thread.")
    continuations = Continuations(records, resume)
    app = FastAPI(
        openapi_url=None,
        lifespan=lambda _: continuations.lifespan(),
        max_body_size=MAX_MESSAGE_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it would record errors unmasked
        exception_handlers=dict.fromkeys([*STATUS, HTTPException, RequestValidationError], _refusal),
    )
    app.state.approvers = dict(approvers or own_token())
    app.state.guard = Guard(app.state.approvers, allowed_hosts)
    app.add_middleware(_Guarded, guard=app.state.guard)
    app.include_router(_api(records, continuations), prefix="/api")
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True, follow_symlink=True))
    return app


def _api(records: Records, continuations: Continuations) -> APIRouter:
    api, read = APIRouter(), records.database.aread

    @api.post("/waiting")
    async def waiting(http: Request, limit: Count = 100) -> Response:
        failed = await continuations.current_failures(limit)
        return _json({"you": http.state.approver, **await read(lambda ledger: views.waiting(ledger, failed, limit))})

    @api.post("/recent")
    async def recent(http: Request, limit: Count = 100) -> Response:
        return _json({"you": http.state.approver, **await read(lambda ledger: views.recent(ledger, limit))})

    @api.post("/thread")
    async def thread(thread_id: Text, turns: Count = 10) -> Response:
        return _json(await views.thread(records.database, continuations, thread_id, turns))

    @api.post("/cards")
    async def cards(thread_id: Text) -> Response:
        return await asyncio.to_thread(lambda: _json([card(each) for each in records.pending(thread_id)]))

    @api.post("/decide")
    async def decide(http: Request, answers: Annotated[list[Answer], Body(embed=True, min_length=1)]) -> Response:
        by = http.state.approver
        decided = await asyncio.to_thread(lambda: records.decide(*(each.decision(by) for each in answers)))
        for request in decided:
            continuations.start(request.thread_id)
        return _json({"verdicts": [verdict(request) for request in decided]})

    @api.post("/continue")
    async def carry_on(thread_id: Text) -> Response:
        await read(lambda ledger: ledger.turns.current(thread_id))
        continuations.start(thread_id)
        return _json({})

    @api.post("/withdraw")
    async def withdraw(thread_id: Text, tool: Text) -> Response:
        return _json({"withdrawn": await asyncio.to_thread(records.withdraw_grant, thread_id, tool)})

    return api


class _Guarded:
    """Checks a request before its body is read, and puts the security headers on every response."""

    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        self._app, self._guard = app, guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._guard.check_site(headers)
            if scope["method"] not in ("GET", "HEAD"):  # those reach the page's own files, and nothing else
                scope["state"] = {**scope.get("state", {}), "approver": self._guard.approver(headers)}
            return await self._app(scope, receive, send_with_headers)
        except Exception as error:
            return await (await _refusal(Request(scope), error))(scope, receive, send_with_headers)


async def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:10])
        return _json({"error": "; ".join(problems)}, 400)
    if status := next((status for kind, status in STATUS.items() if isinstance(error, kind)), None):
        return _json({"error": str(error)}, status)
    logging.getLogger("signoff").error("The inbox failed:\n%s", mask("".join(traceback.format_exception(error))))
    return _json({"error": "The inbox failed. Its log says why."}, 500)


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(orjson.dumps(all_visible(value)), status, headers, "application/json")
