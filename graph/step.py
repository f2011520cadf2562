"""What surrounds every node: its middleware, its span, the brake, and the storing of what it changed."""

import copy
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langgraph.constants import END
from langgraph.errors import GraphInterrupt

from signoff.core.errors import Stop
from signoff.core.messages import new_id, open_calls, result_id
from signoff.core.spans import Span
from signoff.core.state import State, message_writes
from signoff.graph.edges import next_node
from signoff.graph.report import stop_report
from signoff.middleware.contexts import StepContext, StepResult
from signoff.middleware.session import Session, current_session

Node = Callable[[StepContext], Awaitable[None]]


def as_graph_node(node: Node) -> Any:
    async def run(state: State) -> dict[str, Any]:
        session = current_session.get()
        assert session, "the graph only runs through `Execution`"
        return await _Step(session, node, state).run()

    return run


class _Step:
    def __init__(self, session: Session, node: Node, state: State) -> None:
        self._session, self._node, self._stored = session, node, state
        self._ctx = StepContext(session, node.__name__, _working_copy(state))
        self._ctx.turn.pop("stop", None)
        self._interrupt: GraphInterrupt | None = None
        self._before_node: State | None = None
        self._has_run = False
        self._added: set[str | None] = set()

    async def run(self) -> dict[str, Any]:
        session, ctx = self._session, self._ctx
        async with Span("node", ctx.stage) as span:
            try:
                with session.brake.applies():
                    session.brake.check()
                    await (self._through_layers() if session.onion.has("on_step") else self._run_node(ctx))
            except Stop as stop:
                ctx.turn["stop"] = {"reason": stop.reason, "node": None if stop.final else ctx.stage}
                session.turn.output = stop_report(stop, ctx)
                session.asked, self._interrupt = [], None
            span.paused = self._interrupt is not None
        if not ctx.turn.get("stop") and ctx.stage == "reflect" and next_node(ctx.stage, ctx.state) == END:
            ctx.turn["done"], session.turn.output = True, str(ctx.messages[-1].text)
        session.turn.progress = dict(ctx.turn)
        session.journal.save_turn()
        if session.on_server:  # otherwise it goes with the checkpoint
            await session.journal.flush()
        if self._interrupt:
            raise self._interrupt
        return self._changes()

    async def _run_node(self, ctx: StepContext) -> StepResult:
        steps = self._session.journal.steps
        known = len(steps)
        try:
            await self._node(ctx)
        except GraphInterrupt as interrupt:  # it is an `Exception`, so no layer gets to see it
            self._interrupt = interrupt
        self._has_run = True
        self._ctx.steps, self._ctx.pause = steps[known:], list(self._session.asked)
        return StepResult(self._ctx.steps, self._ctx.pause)

    async def _through_layers(self) -> None:
        ctx = self._ctx
        # Layers may change messages in place, so they get copies.
        ctx.messages = [_copy_message(message) for message in ctx.messages]
        try:
            await self._session.onion.run("on_step", ctx, self._run_node_afresh)
        finally:
            ctx.messages = _with_ids(ctx.messages)
        if not self._has_run and not _is_done_by_hand(ctx):
            raise Stop("skipped", f"Middleware skipped {ctx.stage}.")

    async def _run_node_afresh(self, inner: StepContext) -> StepResult:
        """A second `call_next` first takes back what the first one added."""
        state = self._ctx.state
        state.update(inner.state)
        if before := self._before_node:
            state["messages"] = [message for message in state["messages"] if message.id not in self._added]
            state["notes"], state["turn"] = before["notes"], before["turn"]
        self._ctx.messages = _with_ids(self._ctx.messages)
        self._has_run = False
        self._before_node = before = _working_copy(state)
        try:
            return await self._run_node(self._ctx)
        finally:
            self._added = {message.id for message in state["messages"]} - {message.id for message in before["messages"]}
            inner.state = state

    def _changes(self) -> dict[str, Any]:
        stored, state = self._stored, self._ctx.state
        changes = {
            "messages": message_writes(list(stored["messages"]), self._ctx.messages),
            "notes": state["notes"][len(stored["notes"]) :],
            "turn": state["turn"] if state["turn"] != stored["turn"] else None,
        }
        return {key: change for key, change in changes.items() if change}


def _working_copy(state: State) -> State:
    return {"messages": list(state["messages"]), "notes": list(state["notes"]), "turn": state["turn"].copy()}


def _copy_message(message: BaseMessage) -> BaseMessage:
    fields = {"content": message.content, "tool_calls": getattr(message, "tool_calls", None)}
    return message.model_copy(
        update={key: copy.deepcopy(value) for key, value in fields.items() if isinstance(value, list)}
    )


def _with_ids(messages: list[BaseMessage]) -> list[BaseMessage]:
    messages = convert_to_messages(messages)
    for message in messages:
        message.id = message.id or (result_id(message.tool_call_id) if isinstance(message, ToolMessage) else new_id())
    return messages


def _is_done_by_hand(ctx: StepContext) -> bool:
    """Whether the run can go on although a layer skipped the node."""
    if ctx.stage == "call_model":
        return ctx.messages[-1].type == "ai" and not ctx.messages[-1].response_metadata.get("withdrawn")
    return ctx.stage != "approve" and not (ctx.stage == "run_tools" and open_calls(ctx.messages))
