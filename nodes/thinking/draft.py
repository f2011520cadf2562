"""A reply in the making. Its tokens are held back until `call_model` takes it up, after the task gate."""

from __future__ import annotations

import asyncio
import contextvars
from collections import deque
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, ToolCallChunk
from langgraph.graph.message import push_message

from signoff.core.errors import Signal
from signoff.core.messages import new_reply_id, with_own_ids
from signoff.core.replies import Delta, Reply
from signoff.core.state import Note
from signoff.core.text import to_json
from signoff.middleware.contexts import ReasoningContext, StepContext
from signoff.middleware.session import Session
from signoff.nodes.thinking.think import think

REPLACED = "The reply was replaced."


class Draft:
    def __init__(self, step: StepContext) -> None:
        self._session = step.session
        self._after = step.messages[-1].id
        self._step = step
        self._notes: list[Note] = []
        self._known_notes = 0
        self._task: asyncio.Task[Reply] | None = None
        self._held: deque[Delta] = deque()
        self._node: contextvars.Context | None = None
        self._id = new_reply_id()
        self._shown: list[str] = []
        self._has_shown = False

    def start_early(self) -> None:
        self._task = asyncio.create_task(self._think())
        self._session.background.append(self._task)

    async def set_aside(self, *, keep: bool) -> None:
        """Lets an early reply finish, so that what it cost is known. A kept one outlasts the pause at the gate."""
        assert self._task
        await asyncio.wait([self._task])
        if keep and not self._task.exception():
            held = {"message": self._task.result().message.model_dump(), "notes": self._notes[self._known_notes :]}
            self._session.turn.held_reply = {"after": self._after, **held}

    @property
    def is_ready(self) -> bool:
        """Whether the model has been asked already."""
        held = self._session.turn.held_reply
        return bool(self._task or (held and held["after"] == self._after))

    async def finish(self, step: StepContext) -> None:
        """Adds the reply to the conversation. If the run is cancelled, what was shown of it is added instead."""
        try:
            while self._held:
                await self._show(self._held.popleft(), contextvars.copy_context())
            self._node = contextvars.copy_context()
            message = (await (self._task or self._think())).message
        except asyncio.CancelledError:
            if text := "".join(self._shown):
                step.messages.append(AIMessage(text, id=self._id, response_metadata={"interrupted": True}))
            raise
        except (Exception, Signal):
            await self._receive(Delta("restart"))
            raise
        finally:
            step.state["notes"].extend(self._notes[self._known_notes :])
        if self._session.streaming and "".join(self._shown) != message.text:  # middleware had the last word
            await self._receive(Delta("restart"))
            await self._receive(Delta("text", str(message.text)))
        step.messages.append(reply := with_own_ids(message, self._id))
        self._session.shown = (self._id, "".join(self._shown)) if self._has_shown else None
        # A reply that showed no text reaches the graph's stream whole, as the node's output.
        if self._shown and self._session.feeds_graph_stream:
            _push(self._id, tool_call_chunks=_call_chunks(reply), chunk_position="last")

    async def _think(self) -> Reply:
        step, turn = self._step, self._session.turn
        self._notes, self._known_notes = list(step.state["notes"]), len(step.state["notes"])
        held, turn.held_reply = turn.held_reply, None
        if held and held["after"] == self._after:
            self._notes.extend(held["notes"])
            return Reply(AIMessage(**held["message"]))
        ctx = ReasoningContext(self._session, list(step.messages), self._notes, step.settings.model)
        return await think(ctx, self._receive if self._session.streaming else None)

    async def _receive(self, delta: Delta) -> None:
        if self._node is None:
            self._held.append(delta)
        else:
            await self._show(delta, self._node)

    async def _show(self, delta: Delta, node: contextvars.Context) -> None:
        if delta.kind == "args":
            self._has_shown = True
            await self._session.emit("tool_args", delta)
        elif delta.text:
            self._has_shown = True
            self._shown.append(delta.text)
            if self._session.feeds_graph_stream:
                node.run(_push, self._id, delta.text)
            await self._session.emit("token", delta.text)
        elif delta.kind == "restart" and self._has_shown:
            await withdraw(self._session, self._id, REPLACED, node)
            self._id, self._shown, self._has_shown = new_reply_id(), [], False


async def withdraw(session: Session, message_id: str, reason: str, node: contextvars.Context | None = None) -> None:
    """Tells whoever follows the stream that the reply shown last no longer stands."""
    session.shown = None
    if session.feeds_graph_stream:
        (node or contextvars.copy_context()).run(_push, message_id, response_metadata={"withdrawn": True})
    await session.emit("withdraw", reason)


async def restate(session: Session, text: str, in_node: bool = True) -> bool:
    """Brings the stream up to date with a reply that middleware has changed. Returns whether that was needed."""
    shown_id, shown_text = session.shown or (None, "")
    if not session.streaming or text == shown_text:
        return False
    if shown_id:
        await (withdraw(session, shown_id, REPLACED) if in_node else session.emit("withdraw", REPLACED))
    if text:
        await session.emit("token", text)
    return True


def _push(message_id: str, text: str = "", **fields: Any) -> None:
    """Feeds LangGraph's `messages` stream, from which the model calls themselves are kept."""
    push_message(AIMessageChunk(content=text, id=message_id, **fields), state_key=None)


def _call_chunks(reply: AIMessage) -> list[ToolCallChunk]:
    return [
        ToolCallChunk(name=call["name"], args=to_json(call["args"]), id=call["id"], index=index)
        for index, call in enumerate(reply.tool_calls)
    ]
