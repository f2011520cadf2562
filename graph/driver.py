"""The innermost `on_reply`: records the decisions, gives LangGraph its input, and records how the run ended."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.pregel import Pregel
from langgraph.types import Command

from signoff.core.errors import StorageError, UsageError
from signoff.core.messages import new_reply_id
from signoff.core.requests import Decision
from signoff.core.results import RunResult
from signoff.graph.answers import read_resume
from signoff.graph.garbage import break_cycles
from signoff.graph.invocation import Invocation, read_messages
from signoff.graph.opening import Opening, task_text
from signoff.graph.output import with_output
from signoff.graph.records import begin, end, record_decisions
from signoff.middleware.contexts import ReplyContext
from signoff.middleware.session import Session
from signoff.nodes.route import not_approved
from signoff.nodes.thinking.draft import restate
from signoff.storage.checkpoints import RunCheckpoints

CHECKPOINTER = "__pregel_checkpointer"


@dataclass
class Driver:
    graph: Pregel[Any, Any, Any, Any]
    invocation: Invocation
    opening: Opening
    session: Session
    on_chunk: Callable[[Any], None]
    result: RunResult | None = None
    """What the graph itself came to, before any `on_reply` layer had its say."""
    has_begun: bool = False

    async def decisions(self) -> list[Decision]:
        """The answers that came with the call, each bound to its request."""
        invocation, command = self.invocation, self.invocation.command
        if command is None or (command.resume is None and invocation.steers):
            return list(invocation.decisions)
        with self._noticing_refusals():
            return await self.session.journal.database.aread(
                lambda ledger: read_resume(ledger, invocation, self.opening)
            )
        return []

    async def run(self, ctx: ReplyContext) -> RunResult:
        """Called a second time, it carries on from where the first call ended."""
        session = self.session
        with session.brake.applies(to_this_task=False):  # the nodes answer the brake themselves
            graph_input = self._carry_on() if self.has_begun else await self._begin(ctx)
            try:
                await self._stream(graph_input)
            except BaseException as error:
                with contextlib.suppress(StorageError):  # the first error is the one to report
                    await end(session, error)
                raise
            self.result = with_output(await end(session), session.output)
        return self.result

    async def after_layers(self, result: RunResult) -> RunResult:
        """A stream follows a changed answer. An approver gets the true requests, whatever a layer made of them."""
        if result.status == "done" and (self.session.shown or not self.result or result.output != self.result.output):
            await restate(self.session, result.output, in_node=False)
        if not (ids := [request.id for request in result.pending]):
            return result
        pending = await self.session.journal.database.aread(lambda ledger: ledger.requests.find(ids))
        return result.model_copy(update={"pending": pending})

    async def stored_result(self) -> RunResult:
        """For a turn that is over."""
        session = self.session
        await record_decisions(session, self.invocation.decisions)  # none can be open, so this says that they are late
        if self.opening.is_current and self.invocation.stream_options["stream_mode"]:
            await self._stream(None)  # no node is left to run, but a LangGraph caller expects the state
        stored = await session.journal.database.aread(lambda ledger: ledger.report(session.turn))
        self.result = with_output(stored, session.output)
        await session.emit("result", self.result)
        return self.result

    async def _begin(self, ctx: ReplyContext) -> Any:
        session, invocation, turn = self.session, self.invocation, self.session.turn
        messages = read_messages(ctx.messages) if ctx.messages else []
        with self._noticing_refusals():
            await record_decisions(session, ctx.decisions)
        turn.task = task_text(messages) or turn.task
        turn.origin = dict(session.settings.origin or turn.origin)
        if invocation.server:
            turn.origin["server"] = invocation.server
        await begin(session, self.opening)
        self.has_begun = True
        if request := self.opening.left_at_gate:  # or the model would take that task up with this one
            messages.insert(0, AIMessage(not_approved(request), id=new_reply_id()))
        if self.opening.is_new:
            return {"messages": messages, "turn": turn.progress}
        if invocation.command and invocation.steers:
            return replace(invocation.command, resume=None)
        return None if session.notice else self._carry_on()

    def _carry_on(self) -> Command[Any] | None:
        stop = self.session.turn.progress.get("stop")
        return Command(goto=stop["node"]) if stop and stop["node"] else None

    @contextlib.contextmanager
    def _noticing_refusals(self) -> Iterator[None]:
        """To raise on a resume value would leave a LangGraph caller stuck, so the card comes back with a notice."""
        try:
            yield
        except UsageError as error:
            if self.invocation.command is None:
                raise
            self.session.notice = str(error)

    async def _stream(self, graph_input: Any) -> None:
        session, config = self.session, self.invocation.config
        saver = {} if session.on_server else {CHECKPOINTER: RunCheckpoints(session.journal)}
        config = {**config, "configurable": config["configurable"] | saver}
        # A step that is not on disk before the next begins could be repeated after a crash.
        options = {**self.invocation.stream_options, "durability": "sync"}
        chunks: Any = Pregel.astream(self.graph, graph_input, config, **options)
        session.asked = []
        try:
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    self.on_chunk(chunk)
        finally:
            session.head_start = None
            break_cycles(session)
            for task in session.background:
                task.cancel()
            await asyncio.gather(*session.background, return_exceptions=True)
            session.background.clear()
