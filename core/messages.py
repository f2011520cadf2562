"""Messages with ids of Signoff's own. Providers' ids can be missing or repeated, so nothing rests on them."""

import secrets
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from signoff.core.results import ToolResult
from signoff.core.text import digest

_REPLY = "reply-"


def new_id(prefix: str = "message-") -> str:
    return prefix + secrets.token_hex(12)


def new_reply_id() -> str:
    return new_id(_REPLY)


def result_id(call_id: str) -> str:
    return f"{call_id}-result"


def is_forged(result: ToolMessage, reply: BaseMessage) -> bool:
    """Some chat UIs invent a result that claims success when the user types past an approval card."""
    return str(reply.id).startswith(_REPLY) and result.id != result_id(result.tool_call_id)


def call_key(thread_id: str, reply: BaseMessage, call: ToolCall) -> str:
    """The name of a call in the ledger."""
    return digest(thread_id, reply.id, call["id"])


def sub_thread_id(key: str) -> str:
    """The thread of the sub-agent that a call started."""
    return f"sub-{key}"


def with_own_ids(reply: AIMessage, message_id: str) -> AIMessage:
    calls: list[ToolCall] = [{**call, "id": new_id("call_")} for call in reply.tool_calls]
    content: Any = reply.content
    if calls and isinstance(content, list):  # some providers repeat each call as a content block
        ids = iter(call["id"] for call in calls)
        content = [_with_call_id(block, ids) for block in content]
    return reply.model_copy(update={"id": message_id, "tool_calls": calls, "content": content})


def _with_call_id(block: Any, ids: Any) -> Any:
    fields = {"function_call": "call_id", "tool_use": "id", "tool_call": "id"}
    field = fields.get(block.get("type", "")) if isinstance(block, dict) else None
    return {**block, field: next(ids, block.get(field))} if field else block


def with_args(reply: AIMessage, call_id: str, args: dict[str, Any]) -> AIMessage:
    calls = [{**call, "args": args} if call["id"] == call_id else call for call in reply.tool_calls]
    return reply.model_copy(update={"tool_calls": calls})


def marked(message: BaseMessage, mark: str) -> BaseMessage:
    """A copy with a flag, such as `withdrawn`, in its `response_metadata`."""
    return message.model_copy(update={"response_metadata": {**message.response_metadata, mark: True}})


def result_message(result: ToolResult) -> ToolMessage:
    return ToolMessage(
        result.text,
        id=result_id(result.call_id),
        tool_call_id=result.call_id,
        name=result.tool,
        status="success" if result.status in ("ok", "responded") else "error",
    )


def last_reply_index(messages: Sequence[BaseMessage]) -> int | None:
    return next((index for index in reversed(range(len(messages))) if messages[index].type == "ai"), None)


def answer_index(messages: Sequence[BaseMessage]) -> int:
    """Where the turn's answer stands. Middleware may have put messages of its own after it."""
    index = last_reply_index(messages)
    return len(messages) - 1 if index is None else index


def open_calls(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """The calls of the last reply that have no result yet."""
    index = last_reply_index(messages)
    if index is None:
        return []
    answered = {getattr(message, "tool_call_id", None) for message in messages[index + 1 :]}
    return [call for call in getattr(messages[index], "tool_calls", ()) if call["id"] not in answered]


def turn_start(messages: Sequence[BaseMessage]) -> int:
    """Where the user's latest message stands."""
    return next((index for index in reversed(range(len(messages))) if messages[index].type == "human"), 0)


def answered_before(messages: Sequence[BaseMessage], count: int) -> list[BaseMessage]:
    """The last messages before this turn, up to the last reply. The server may have refused whatever came after it."""
    earlier = messages[: turn_start(messages)]
    end = last_reply_index(earlier)
    return [] if end is None else list(earlier[max(end + 1 - count, 0) : end + 1])


def turn_results(messages: Sequence[BaseMessage]) -> list[ToolResult]:
    """The tool results since the user's latest message, each with its call."""
    calls: dict[str | None, ToolCall] = {}
    results = []
    for message in messages[turn_start(messages) :]:
        if isinstance(message, AIMessage):
            calls = {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and (call := calls.get(message.tool_call_id)):
            status: Any = "ok" if message.status == "success" else "error"
            known: dict[str, Any] = {"tool": call["name"], "args": call["args"], "call_id": message.tool_call_id}
            results.append(ToolResult(text=str(message.text), status=status, **known))
    return results
