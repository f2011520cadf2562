"""The run tree. Work that starts inside a span becomes its child, through a context variable."""

from __future__ import annotations

import asyncio
import functools
import inspect
import secrets
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Literal, Self, TypeVar, cast

from signoff.core.concurrency import run_sync
from signoff.core.errors import Pause, Signal
from signoff.core.events import Emitter, Event, root_emitter
from signoff.core.requests import now

F = TypeVar("F", bound=Callable[..., Any])
SpanKind = Literal["agent", "node", "model", "tool", "function"]

LISTENER_GRACE = 0.1
"""Seconds that a finished tree gives its non-blocking listeners to catch up."""

_current: ContextVar[Span | None] = ContextVar("signoff_span", default=None)


def current_span() -> Span | None:
    return _current.get()


class Span(Emitter):
    """One piece of work. It emits `start`, then `success` or `error`, then `finish`."""

    def __init__(self, kind: SpanKind, name: str, input: Any = None, *, shared: Sequence[Emitter] = ()) -> None:
        """Listeners of the `shared` emitters hear this span as their own."""
        super().__init__()
        self.kind, self.name, self.input = kind, name, input
        self.parent = parent = _current.get()
        self.run_id = secrets.token_hex(8)
        self.parent_id = parent.run_id if parent else None
        self.group_id: str = parent.group_id if parent else self.run_id
        self.agent_depth: int = (parent.agent_depth if parent else 0) + (kind == "agent")
        self.output: Any = None
        self.error: BaseException | None = None
        self.paused = False
        self.started_at = now()
        self.ended_at: datetime | None = None
        self._shared = shared
        above: tuple[Emitter, ...] = (parent, *parent._shared, *parent._above) if parent else (root_emitter,)
        self._above: tuple[Emitter, ...] = tuple(each for each in above if each not in shared) if shared else above
        self._deliveries: set[asyncio.Future[None]] = parent._deliveries if parent else set()

    async def emit(self, name: str, data: Any = None) -> None:
        for own, emitters in ((True, (self, *self._shared)), (False, self._above)):
            for emitter in emitters:
                if emitter.listeners:
                    await emitter.dispatch(Event(name, data, self), own)

    def track(self, delivery: asyncio.Future[None]) -> None:
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)

    async def __aenter__(self) -> Self:
        await self.emit("start", self.input)
        self._token = _current.set(self)
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._leave()
        await self._end(error)

    def __enter__(self) -> Self:
        run_sync(self.emit("start", self.input))
        self._token = _current.set(self)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._leave()
        run_sync(self._end(error))

    def _leave(self) -> None:
        _current.reset(self._token)
        del self._token  # it leads to the context, and from there back here

    async def _end(self, error: BaseException | None) -> None:
        self.ended_at = now()
        self.paused = self.paused or isinstance(error, Pause)
        self.error = None if isinstance(error, Signal) else error
        await (self.emit("error", self.error) if self.error else self.emit("success", self.output))
        await self.emit("finish")
        if self.parent is None:
            loop = asyncio.get_running_loop()
            if behind := [each for each in tuple(self._deliveries) if each.get_loop() is loop]:
                await asyncio.wait(behind, timeout=LISTENER_GRACE)


def traced(function: F) -> F:
    """Makes each call of a function a span, with the agent runs and traced functions inside it as its children."""

    @functools.wraps(function)
    async def traced_async(*args: Any, **kwargs: Any) -> Any:
        async with Span("function", function.__name__) as span:
            span.output = await function(*args, **kwargs)
            return span.output

    @functools.wraps(function)
    def traced_plain(*args: Any, **kwargs: Any) -> Any:
        with Span("function", function.__name__) as span:
            span.output = function(*args, **kwargs)
            return span.output

    return cast(F, traced_async if inspect.iscoroutinefunction(function) else traced_plain)
