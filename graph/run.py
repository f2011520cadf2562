"""A run in progress: await it for its result, iterate it for its events, listen to it, or abort it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Any

from signoff.core.brake import Brake
from signoff.core.concurrency import iterate_sync, run_sync, to_the_end
from signoff.core.errors import UsageError
from signoff.core.events import Emitter, Event
from signoff.core.results import RunResult
from signoff.graph.execution import Execution
from signoff.graph.garbage import room_for_a_run
from signoff.graph.invocation import AbortSignal, Invocation
from signoff.middleware.session import current_session

if TYPE_CHECKING:
    from signoff.graph.compiled import SignoffGraph

_END: Any = object()
SIGNAL_POLL = 0.05


class Run(Emitter):
    """It starts when it is first awaited or iterated. Leaving the iteration early aborts it."""

    def __init__(self, graph: SignoffGraph, invocation: Invocation) -> None:
        super().__init__()
        self.thread_id = invocation.thread_id
        self._signal = invocation.signal
        self._brake = Brake()
        self._graph, self._invocation = graph, invocation
        self.graph_result: RunResult | None = None
        """What the graph itself came to, before any `on_reply` layer had its say."""
        self._task: asyncio.Task[RunResult] | None = None
        self._queue: asyncio.Queue[Any] = asyncio.Queue()
        self._wants_chunks = False

    def abort(self) -> None:
        """Cancels the whole tree, from any thread. The result is `stopped`, and the thread can be resumed."""
        self._brake.pull()

    @property
    def result(self) -> RunResult:
        """For plain code: the result, after running to the end if need be."""
        if self._task is None:
            return run_sync(self._wait())
        if not self._task.done():
            raise UsageError("The run has not ended. Read `result` after the loop, or await the run.")
        return self._task.result()

    def __await__(self) -> Generator[Any, None, RunResult]:
        return self._wait().__await__()

    def __iter__(self) -> Generator[Event, None, None]:
        return iterate_sync(self.__aiter__())

    def __aiter__(self) -> AsyncGenerator[Event, None]:
        self.on("*.*", self._put, blocking=True)
        return self._drain()

    def chunks(self) -> AsyncGenerator[Any, None]:
        """What LangGraph itself streams, in place of the events."""
        self._wants_chunks = True
        return self._drain()

    def _on_chunk(self, chunk: Any) -> None:
        if self._wants_chunks:
            self._put(chunk)

    def _put(self, item: Any) -> None:
        assert self._task
        if asyncio.get_running_loop() is (loop := self._task.get_loop()):
            self._queue.put_nowait(item)
        else:  # from a run that a plain tool started on another thread
            loop.call_soon_threadsafe(self._queue.put_nowait, item)

    def _start(self) -> asyncio.Task[RunResult]:
        if self._task is None:
            self._task = asyncio.create_task(self._execute())
            self._task.add_done_callback(lambda _: self._queue.put_nowait(_END))
        return self._task

    async def _execute(self) -> RunResult:
        with room_for_a_run(), contextlib.ExitStack() as cleanup:
            if outer := current_session.get():
                outer.brake.nested.append(self._brake)
                cleanup.callback(outer.brake.nested.remove, self._brake)
                if outer.brake.pulled:
                    self.abort()
            if self._signal:
                cleanup.callback(asyncio.create_task(self._watch(self._signal)).cancel)
            execution = Execution(self._graph, self._invocation, self._brake, self, self._on_chunk)
            result = await execution.run()
            self.graph_result = execution.driver.result if execution.driver else None
            return result

    async def _watch(self, signal: AbortSignal) -> None:
        while not signal.is_set():
            await asyncio.sleep(SIGNAL_POLL)
        self.abort()

    async def _wait(self) -> RunResult:
        try:
            return await asyncio.shield(self._start())
        finally:
            await self._wind_down()

    async def _drain(self) -> AsyncGenerator[Any, None]:
        task = self._start()
        try:
            while not (task.done() and self._queue.empty()) and (item := await self._queue.get()) is not _END:
                yield item
            task.result()
        finally:
            await self._wind_down()

    async def _wind_down(self) -> None:
        """When the caller goes away the run is aborted, and waited for, so that the thread is free at once."""
        if self._task and not self._task.done():
            self.abort()
            with contextlib.suppress(Exception):
                await to_the_end(self._task)
