"""The one path by which the graph runs, whether `Agent`, a LangGraph caller or a server asked.

Take the thread's lock, find the turn, and drive the graph inside the `on_reply` layers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from signoff.core.brake import Brake
from signoff.core.errors import RunError, Stop, ThreadBusy
from signoff.core.events import Emitter
from signoff.core.results import RunResult
from signoff.core.spans import Span
from signoff.graph.driver import Driver
from signoff.graph.invocation import Invocation
from signoff.graph.opening import Opening, open_turn
from signoff.graph.output import output_class
from signoff.graph.records import keep_changes
from signoff.middleware.budget import Rounds, Spending
from signoff.middleware.contexts import ReplyContext
from signoff.middleware.onion import Onion
from signoff.middleware.session import Session, current_session
from signoff.storage.database import Database, Lock, release, thread_lock
from signoff.storage.journal import Journal
from signoff.storage.ledger import Ledger

if TYPE_CHECKING:
    from signoff.graph.compiled import SignoffGraph

LOCK_WAIT = 0.25
"""Seconds; enough for a run that has shown its last event to let go."""
SERVER_LOCK_WAIT = 600
"""A server has accepted the run already, and would mark the whole thread as failed if it were refused."""


@dataclass
class Execution:
    graph: SignoffGraph
    invocation: Invocation
    brake: Brake
    listeners: Emitter
    on_chunk: Callable[[Any], None]
    driver: Driver | None = None

    async def run(self) -> RunResult:
        invocation, thread_id = self.invocation, self.invocation.thread_id
        database = invocation.parent.journal.database if invocation.parent else self.graph.settings.database
        try:
            lock = await self._lock(database)
            try:
                opening, session = await self._open(database, lock)
                current_session.set(session)
                return await self._reply(opening, session)
            finally:
                current_session.set(None)
                await release(lock)
        except Stop as stop:  # from outside any node: there is no step to come back to
            is_lost = stop.reason == "cancelled" and not (self.driver and self.driver.has_begun)
            output = f"{stop.detail} Nothing of it was stored, so make the call again." if is_lost else stop.detail
            return RunResult(thread_id=thread_id, status="stopped", stop_reason=stop.reason, output=output)
        except RunError as error:
            error.thread_id = thread_id
            raise

    async def _lock(self, database: Database) -> Lock:
        name = thread_lock(self.invocation.thread_id)
        lock = await database.lock(name)  # beyond the brake's reach, so that an early abort loses no message
        if lock is None:
            with self.brake.applies():
                lock = await database.lock(name, SERVER_LOCK_WAIT if self.invocation.server else LOCK_WAIT)
        if lock is None:
            raise ThreadBusy(self.invocation.thread_id)
        return lock

    async def _open(self, database: Database, lock: Lock) -> tuple[Opening, Session]:
        invocation, config, settings = self.invocation, self.invocation.config, self.graph.settings
        on_server = await self.graph.saver_for(config).aget_tuple(config) if invocation.server else None

        def read(ledger: Ledger) -> Opening:
            saved = on_server if invocation.server else ledger.transaction.saver.get_tuple(config)
            return open_turn(ledger, settings, invocation, saved)

        opening = await database.aread(read)
        root_id = invocation.parent.journal.root_id if invocation.parent else invocation.thread_id
        about = {"thread_id": invocation.thread_id}
        wants_messages = "messages" in invocation.stream_options["stream_mode"]
        return opening, Session(
            settings,
            Journal(database, lock, opening.turn, root_id, opening.past),
            Onion([Rounds(), *settings.middleware, *invocation.middleware, Spending()]),
            Span("agent", settings.name, about, shared=(self.listeners, settings.events)),
            self.brake,
            parent=invocation.parent,
            output=invocation.output or output_class(opening.turn),
            streaming=invocation.streaming or invocation.shows_model_calls or wants_messages,
            can_hold_reply=not invocation.shows_model_calls,
            feeds_graph_stream=wants_messages,
            on_server=invocation.server is not None,
            server_run=invocation.server_run,
        )

    async def _reply(self, opening: Opening, session: Session) -> RunResult:
        self.driver = driver = Driver(self.graph, self.invocation, opening, session, self.on_chunk)
        if opening.is_over:
            return await driver.stored_result()
        for layer in session.onion.layers:
            layer.bind(session.span)
        async with session.span as span:
            messages = list(self.invocation.messages or ()) if opening.is_new else []
            ctx = ReplyContext(session, messages, await driver.decisions())
            with self.brake.applies():
                result = await session.onion.run("on_reply", ctx, driver.run)
            if driver.result and (result is not driver.result or session.turn.store):
                await keep_changes(session, result)
            if session.onion.has("on_reply"):
                result = await driver.after_layers(result)
            span.output, span.paused = result, result.status == "waiting"
            await session.emit("result", result)
        return result
