"""The one path by which the graph runs, whether `Agent`, a LangGraph caller or a server asked."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langgraph.pregel import Pregel
from langgraph.types import Command

from signoff.core.brake import Brake
from signoff.core.errors import RunError, Stop, StorageError, ThreadBusy, UsageError
from signoff.core.events import Emitter
from signoff.core.results import RunResult
from signoff.core.spans import Span
from signoff.graph.answers import read_resume
from signoff.graph.invocation import Invocation, read_messages
from signoff.graph.opening import Opening, open_turn, output_class, task_text, with_output
from signoff.graph.records import begin, end, keep_changes, record_decisions
from signoff.middleware.budget import Rounds, Spending
from signoff.middleware.contexts import ReplyContext
from signoff.middleware.onion import Onion
from signoff.middleware.session import Session, current_session
from signoff.storage.checkpoints import Checkpoints, RunCheckpoints
from signoff.storage.database import Lock, release, thread_lock
from signoff.storage.journal import Journal
from signoff.storage.ledger import Ledger

if TYPE_CHECKING:
    from signoff.graph.compiled import SignoffGraph

CHECKPOINTER = "__pregel_checkpointer"
LOCK_WAIT = 0.25
"""Seconds; enough for a run that has shown its last event to let go."""
SERVER_LOCK_WAIT = 600
"""A server has accepted the run already, and would mark the whole thread as failed if it were refused."""


class Execution:
    def __init__(
        self,
        graph: SignoffGraph,
        invocation: Invocation,
        brake: Brake,
        listeners: Emitter,
        on_chunk: Callable[[Any], None],
    ) -> None:
        self._graph, self._settings, self._invocation = graph, graph.settings, invocation
        self._brake, self._listeners, self._on_chunk = brake, listeners, on_chunk
        self._database = invocation.parent.journal.database if invocation.parent else graph.settings.database
        self._has_begun = False
        self.graph_result: RunResult | None = None
        """What the graph itself came to, before any `on_reply` layer had its say."""

    async def run(self) -> RunResult:
        invocation = self._invocation
        try:
            with self._brake.applies():
                lock = await self._database.lock(
                    thread_lock(invocation.thread_id), SERVER_LOCK_WAIT if invocation.server else LOCK_WAIT
                )
            if lock is None:
                raise ThreadBusy(invocation.thread_id)
            try:
                return await self._run_locked(lock)
            finally:
                await release(lock)
        except Stop as stop:  # from outside any node: there is no step to come back to
            return RunResult(
                thread_id=invocation.thread_id, status="stopped", stop_reason=stop.reason, output=stop.detail
            )
        except RunError as error:
            error.thread_id = invocation.thread_id
            raise

    async def _run_locked(self, lock: Lock) -> RunResult:
        invocation, settings = self._invocation, self._settings
        saver = self._graph.saver_for(invocation.config) if invocation.server else Checkpoints(self._database)
        self._saved = await saver.aget_tuple(invocation.config)
        opening, journal = await self._database.aread(lambda ledger: self._open(ledger, lock))
        self._opening, self._output = opening, invocation.output or output_class(opening.turn)
        layers = [*settings.middleware, *invocation.middleware]
        modes = invocation.stream_options.get("stream_mode") or ()
        self._session = session = Session(
            settings,
            journal,
            Onion([Rounds(), *layers, Spending()]),
            Span(
                "agent", settings.name, {"thread_id": invocation.thread_id}, shared=(self._listeners, settings.events)
            ),
            self._brake,
            parent=invocation.parent,
            output=self._output,
            streaming=invocation.streaming or "messages" in modes,
            feeds_graph_stream="messages" in modes,
            on_server=invocation.server is not None,
            server_run=invocation.server_run,
        )
        current_session.set(session)
        if opening.is_over:
            return await self._stored_result()
        for layer in layers:
            layer.bind(session.span)
        async with session.span as span:
            ctx = ReplyContext(
                session, list(invocation.messages or ()) if opening.is_new else [], await self._decisions()
            )
            with self._brake.applies():
                result = await session.onion.run("on_reply", ctx, self._run_graph)
            if self.graph_result and (result is not self.graph_result or session.turn.store):
                await keep_changes(session, result)
            span.output, span.paused = result, result.status == "waiting"
            await session.emit("result", result)
        return result

    def _open(self, ledger: Ledger, lock: Lock) -> tuple[Opening, Journal]:
        invocation = self._invocation
        opening = open_turn(ledger, invocation, self._saved)
        budget = opening.turn.budget or self._settings.budget
        self._settings.check_priced(budget)
        root_id = invocation.parent.journal.root_id if invocation.parent else invocation.thread_id
        journal = Journal(self._database, lock, opening.turn, root_id)
        journal.load(ledger, whole_thread=(budget.max_thread_tokens, budget.max_thread_cost) != (None, None))
        return opening, journal

    async def _stored_result(self) -> RunResult:
        if self._invocation.decisions:  # none can be open, so this says why they come too late
            await record_decisions(self._session, self._invocation.decisions)
        if self._invocation.stream_options.get("stream_mode") != []:
            await self._stream(None)
        result = await self._database.aread(lambda ledger: ledger.report(self._opening.turn))
        self.graph_result = result = with_output(result, self._output)
        await self._session.emit("result", result)
        return result

    async def _decisions(self) -> list[Any]:
        invocation, session = self._invocation, self._session
        if invocation.command is None or (
            invocation.command.resume is None and (invocation.command.goto or invocation.command.update)
        ):
            return list(invocation.decisions)
        try:
            return await self._database.aread(lambda ledger: read_resume(ledger, invocation, self._saved, session.turn))
        except UsageError as error:  # raising would leave a LangGraph caller stuck, so the card is shown again
            session.notice = str(error)
            return []

    async def _run_graph(self, ctx: ReplyContext) -> RunResult:
        """The innermost `on_reply`. Called a second time, it carries on from where the first call ended."""
        session, is_first = self._session, not self._has_begun
        with self._brake.applies(to_this_task=False):  # the nodes answer the brake themselves
            graph_input = await self._begin(ctx) if is_first else self._carry_on()
            try:
                await self._stream(graph_input)
            except BaseException as error:
                with contextlib.suppress(StorageError):  # the first error is the one to report
                    await end(session, error)
                raise
            self.graph_result = with_output(await end(session), self._output)
        return self.graph_result

    async def _begin(self, ctx: ReplyContext) -> Any:
        session, invocation, turn = self._session, self._invocation, self._session.turn
        messages = read_messages(ctx.messages) if ctx.messages else []
        try:
            await record_decisions(session, ctx.decisions)
        except UsageError as error:
            if invocation.command is None:
                raise
            session.notice = str(error)
        if self._opening.is_new:
            turn.task = task_text(messages)
        turn.origin = dict(self._settings.origin or turn.origin)
        if invocation.server:
            turn.origin["server"] = invocation.server
        await begin(session, self._opening)
        self._has_begun = True
        if self._opening.is_new:
            return {"messages": messages, "turn": turn.progress}
        if (command := invocation.command) and (command.goto or command.update):
            return replace(command, resume=None)
        return None if session.notice else self._carry_on()

    def _carry_on(self) -> Any:
        stop = self._session.turn.progress.get("stop")
        return Command(goto=stop["node"]) if stop and stop["node"] else None

    async def _stream(self, graph_input: Any) -> None:
        session, invocation = self._session, self._invocation
        config = invocation.config
        if not invocation.server:
            config = {
                **config,
                "configurable": {**config["configurable"], CHECKPOINTER: RunCheckpoints(session.journal)},
            }
        # A step that is not on disk before the next begins could be repeated after a crash.
        options = {**invocation.stream_options, "durability": "sync"}
        session.asked = []
        try:
            async with contextlib.aclosing(Pregel.astream(self._graph, graph_input, config, **options)) as chunks:  # type: ignore[type-var]
                async for chunk in chunks:
                    self._on_chunk(chunk)
        finally:
            session.head_start = None
            for task in session.background:
                task.cancel()
            await asyncio.gather(*session.background, return_exceptions=True)
