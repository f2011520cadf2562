"""What surrounds every node: its span, the brake, its middleware, and the storing of what it changed."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.constants import END
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from signoff.core.errors import Stop
from signoff.core.messages import answer_index
from signoff.core.spans import Span
from signoff.core.state import State, message_writes, working_copy
from signoff.graph.edges import next_node
from signoff.graph.garbage import note_cycles
from signoff.graph.report import stop_report
from signoff.graph.step_layers import StepLayers
from signoff.middleware.contexts import StepContext
from signoff.middleware.session import current_session

Node = Callable[[StepContext], Awaitable[None]]


class Changes(dict[str, Any]):
    """A node's writes, and the state that they lead to."""

    state: State


def as_graph_node(node: Node) -> Any:
    async def run(state: State, config: RunnableConfig) -> dict[str, Any]:
        session = current_session.get()
        assert session, "the graph only runs through `Execution`"
        step = StepContext(session, node.__name__, working_copy(state))
        step.turn.pop("stop", None)
        step.turn.pop("done", None)
        interrupts = await _run_node(node, step)
        await _record_progress(step)
        note_cycles(session, config, pause := GraphInterrupt(interrupts) if interrupts else None)
        if pause:
            raise pause
        return _changes(state, step)

    return run


async def _run_node(node: Node, step: StepContext) -> Sequence[Interrupt]:
    session = step.session
    interrupts: Sequence[Interrupt] = ()

    async def innermost() -> None:
        nonlocal interrupts
        try:
            await node(step)
        except GraphInterrupt as raised:  # it is an `Exception`, so no layer gets to see it
            (interrupts,) = raised.args

    async with Span("node", step.stage) as span:
        try:
            with session.brake.applies():
                session.brake.check()
                if not step.messages:
                    raise Stop("no_messages", "The thread has no messages left. Send a new one.", final=True)
                await (StepLayers(step, innermost).run() if session.onion.has("on_step") else innermost())
        except Stop as stop:
            step.turn["stop"] = {"reason": stop.reason, "node": None if stop.final else step.stage}
            session.turn.output = stop_report(stop, step)
            session.asked, interrupts = [], ()
        span.paused = bool(interrupts)
    return interrupts


async def _record_progress(step: StepContext) -> None:
    session = step.session
    if step.stage == "reflect" and not step.turn.get("stop") and next_node(step.stage, step.state) == END:
        step.turn["done"], session.turn.output = True, str(step.messages[answer_index(step.messages)].text)
    session.turn.progress = dict(step.turn)
    session.journal.save_turn()
    if session.on_server:  # otherwise it goes with the checkpoint
        await session.journal.flush()


def _changes(stored: State, step: StepContext) -> dict[str, Any]:
    changes = {
        "messages": message_writes(list(stored["messages"]), step.messages),
        "notes": step.state["notes"][len(stored["notes"]) :],
        "turn": step.turn if step.turn != stored["turn"] else None,
    }
    made = Changes((key, change) for key, change in changes.items() if change)
    made.state = step.state
    return made
