"""Runs a node inside `on_step` layers, which may change its messages, run it again or skip it."""

from collections.abc import Awaitable, Callable

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages

from signoff.core.errors import Stop
from signoff.core.messages import last_reply_index, new_id, new_reply_id, open_calls, result_id
from signoff.core.state import State, merge_messages, working_copy
from signoff.middleware.contexts import StepContext, StepResult
from signoff.nodes.thinking.draft import REPLACED, restate, withdraw


class StepLayers:
    def __init__(self, step: StepContext, node: Callable[[], Awaitable[None]]) -> None:
        self._step, self._node = step, node
        self._before_node: State | None = None
        self._added: set[str | None] = set()
        self._has_run = False

    async def run(self) -> None:
        step = self._step
        if step.stage == "call_model":
            step.session.shown = None  # the reply before it stands
        # Layers get copies, so that a change in place can be seen. One that stays unchanged serves the whole run.
        copies: dict[str | None, BaseMessage] = step.session.memo.setdefault("copies", {})
        stored = {message.id: message for message in step.messages}
        for key, message in stored.items():
            if not _is_same(copies.get(key), message):
                copies[key] = message.model_copy(deep=True)
        step.messages = [copies[key] for key in stored]
        try:
            await step.session.onion.run("on_step", step, self._run_node)
        finally:
            changed = _with_ids(step.messages)
            step.messages = [
                stored[each.id] if _is_same(stored.get(each.id), each) else each.model_copy(deep=True)
                for each in changed
            ]
        if not self._has_run and not _can_go_on(step):
            raise Stop("skipped", f"Middleware skipped {step.stage}.")
        await _stream_changed_reply(step)

    async def _run_node(self, inner: StepContext) -> StepResult:
        """A second `call_next` first takes back what the first one added."""
        step, state, journal = self._step, self._step.state, self._step.session.journal
        state.update(inner.state)
        inner.state, step.messages = state, _with_ids(step.messages)
        if before := self._before_node:
            if (shown := step.session.shown) and shown[0] in self._added:
                await withdraw(step.session, shown[0], REPLACED)
            step.messages = [message for message in step.messages if message.id not in self._added]
            state["notes"], state["turn"] = before["notes"], before["turn"]
        self._has_run, known_steps = False, len(journal.steps)
        self._before_node = before = working_copy(state)
        try:
            await self._node()
        finally:
            self._added = {each.id for each in step.messages} - {each.id for each in before["messages"]}
        self._has_run = True
        step.steps = inner.steps = journal.steps[known_steps:]
        step.pause = inner.pause = [request.model_copy(deep=True) for request in step.session.asked]
        return StepResult(step.steps, step.pause)


async def _stream_changed_reply(step: StepContext) -> None:
    is_in_question = step.stage == "call_model" or (step.stage == "reflect" and step.session.shown)
    if is_in_question and (index := last_reply_index(step.messages)) is not None:
        reply, shown = step.messages[index], step.session.shown
        if await restate(step.session, str(reply.text)):
            if shown and shown[0] == reply.id:  # LangGraph's clients have been told to drop that id
                step.messages[index] = reply = reply.model_copy(update={"id": new_reply_id()})
            step.session.shown = (str(reply.id), str(reply.text))


def _is_same(one: BaseMessage | None, other: BaseMessage) -> bool:
    return one is not None and vars(one) == vars(other)


def _with_ids(messages: list[BaseMessage]) -> list[BaseMessage]:
    messages = convert_to_messages(messages)
    for message in messages:
        if not message.id:
            message.id = result_id(message.tool_call_id) if isinstance(message, ToolMessage) else new_id()
    return merge_messages([], [messages])  # as they will be stored, with any `RemoveMessage` applied


def _can_go_on(step: StepContext) -> bool:
    """Whether a layer that skipped the node has left a state from which the next one can work."""
    if step.stage == "call_model":
        return step.messages[-1].type == "ai" and not step.messages[-1].response_metadata.get("withdrawn")
    return step.stage != "approve" and not (step.stage == "run_tools" and open_calls(step.messages))
