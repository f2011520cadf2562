"""Events, and the emitters that hand them to listeners."""

from __future__ import annotations

import asyncio
import inspect
import logging
import re
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from signoff.core.concurrency import Worker, resolved, run_sync
from signoff.core.masking import mask

if TYPE_CHECKING:
    from signoff.core.spans import Span


@dataclass(frozen=True, slots=True)
class Event:
    name: str
    data: Any
    span: Span
    """The agent run, node, model call, tool call or function that emitted it."""

    @property
    def path(self) -> str:
        """The full name, such as `tool.place_order.start`."""
        return f"{self.span.kind}.{self.span.name}.{self.name}"

    @property
    def nested(self) -> bool:
        """Whether it comes from an agent that runs inside another agent."""
        return self.span.agent_depth > 1


Matcher = str | re.Pattern[str] | Callable[[Event], bool]
Handler = Callable[[Event], Any]


class Listener:
    def __init__(self, matcher: Matcher, handler: Handler, priority: int, once: bool, blocking: bool) -> None:
        self.matcher, self.handler = matcher, handler
        self.priority, self.once, self.blocking = priority, once, blocking
        self._thread = Worker("listener")
        self._latest: asyncio.Future[None] | None = None

    def matches(self, event: Event, own: bool) -> bool:
        matcher = self.matcher
        if isinstance(matcher, str):
            return matcher in ("*.*", event.path) if "." in matcher else own and matcher in ("*", event.name)
        try:
            return bool(matcher.search(event.path) if isinstance(matcher, re.Pattern) else matcher(event))
        except Exception:
            if self.blocking:
                raise
            _log_failure(event)
            return False

    def deliver_later(self, event: Event) -> asyncio.Future[None]:
        """Calls the handler beside the run, one event after another."""
        if inspect.iscoroutinefunction(self.handler):
            self._latest = asyncio.create_task(self._deliver_after(self._latest, event))
            return self._latest
        return asyncio.get_running_loop().run_in_executor(self._thread, self._deliver, event)

    async def _deliver_after(self, earlier: asyncio.Future[None] | None, event: Event) -> None:
        if earlier and not earlier.done() and earlier.get_loop() is asyncio.get_running_loop():
            await asyncio.wait([earlier])
        try:
            await self.handler(event)
        except Exception:
            _log_failure(event)

    def _deliver(self, event: Event) -> None:
        try:
            if inspect.isawaitable(returned := self.handler(event)):
                run_sync(returned)
        except Exception:
            _log_failure(event)


def _log_failure(event: Event) -> None:
    logging.getLogger("signoff").error("A listener failed on %s:\n%s", event.path, mask(traceback.format_exc()))


class Emitter:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []

    def on(
        self, matcher: Matcher, handler: Handler, *, priority: int = 0, once: bool = False, blocking: bool = False
    ) -> Callable[[], None]:
        """Calls `handler` with each matching event, and returns the function that undoes this.

        A name or `*` matches this emitter's own events. A full path, `*.*`, a regex (searched in the path) or a
        predicate matches nested ones too. The run waits for a blocking handler, and fails if that does.
        """
        listener = Listener(matcher, handler, priority, once, blocking)
        self.listeners = sorted([*self.listeners, listener], key=lambda each: -each.priority)
        return lambda: self._remove(listener)

    def _remove(self, listener: Listener) -> None:
        self.listeners = [each for each in self.listeners if each is not listener]

    async def dispatch(self, event: Event, own: bool) -> None:
        for listener in self.listeners:
            if listener in self.listeners and listener.matches(event, own):  # a handler may have removed another
                if listener.once:
                    self._remove(listener)
                if listener.blocking:
                    await resolved(listener.handler(event))
                else:
                    event.span.track(listener.deliver_later(event))


root_emitter = Emitter()
"""Hears every run in the process."""
