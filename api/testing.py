"""A scripted model, for testing an agent with its real graph, tools and database, but no server."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCallChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from pydantic import BaseModel, ConfigDict

from signoff.core.messages import new_id
from signoff.core.schemas import Check, Plan, TaskRouting
from signoff.core.text import to_json
from signoff.nodes.thinking import compress
from signoff.nodes.thinking.history import NOTE_MARK

__all__ = ["ScriptError", "ScriptedModel", "call", "is_note", "routing"]


class ScriptError(AssertionError):
    """The agent asked for a reply that the script does not have, or left one unused."""


def call(name: str, /, **args: Any) -> AIMessage:
    """A reply that calls a tool. A list of them is one reply with several calls."""
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": new_id("scripted-")}])


def routing(level: Any = "normal", risk: Any = "low", **fields: Any) -> TaskRouting:
    return TaskRouting(
        **{"level": level, "risk": risk, "needs_tools": level != "simple", "reason": "scripted", **fields}
    )


def is_note(message: BaseMessage) -> bool:
    """Whether a message in a prompt is one of Signoff's notes, such as the plan, and not the user's."""
    return message.type == "human" and message.text.startswith(NOTE_MARK)


class ScriptedModel(BaseChatModel):
    """Gives the replies that it was told to: text, `call(...)`, a list of calls, or an exception to raise.

    `replies` is a list, or a function from the prompt's messages to one reply. The routing, the plan, the check,
    a summary and a structured output are scripted apart, each as one value, a list or such a function.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    model_name: str = "scripted"
    replies: Any = ()
    routing: Any = routing()
    plan: Any = Plan(steps=["Gather what is needed.", "Do the task."])
    check: Any = Check(ok=True)
    summary: Any = "A scripted summary."
    output: Any = ()
    prompts: list[list[BaseMessage]] = []  # noqa: RUF012  (pydantic copies it)
    """What each request for a reply held, oldest first."""

    def __init__(self, replies: Sequence[Any] | Callable[[list[BaseMessage]], Any] = (), **fields: Any) -> None:
        fields["replies"] = replies if callable(replies) else [replies] if isinstance(replies, str) else list(replies)
        fields = {key: list(value) if isinstance(value, list) else value for key, value in fields.items()}
        super().__init__(**fields)

    @property
    def replies_in_order(self) -> bool:
        """Keeps the agent from asking early for a reply that it may discard."""
        return not callable(self.replies)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def assert_finished(self) -> None:
        if self.replies_in_order and self.replies:
            raise ScriptError(f"{len(self.replies)} scripted replies were never asked for: {self.replies!r:.300}")

    def bind_tools(self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=tools, tool_choice=tool_choice)

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, kwargs))])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return self._generate(messages, **kwargs)

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        reply = self._reply(messages, kwargs)
        for word in re.findall(r"\s*\S+|\s+", reply.text):
            yield ChatGenerationChunk(message=AIMessageChunk(content=word))
        calls = [
            ToolCallChunk(name=each["name"], args=to_json(each["args"]), id=each["id"], index=index)
            for index, each in enumerate(reply.tool_calls)
        ]
        yield ChatGenerationChunk(
            message=AIMessageChunk(content="", tool_call_chunks=calls, usage_metadata=reply.usage_metadata)
        )

    def _reply(self, messages: list[BaseMessage], options: dict[str, Any]) -> AIMessage:
        if options.get("tool_choice"):
            name = options["tools"][0]["function"]["name"]
            value = self._next(
                {"TaskRouting": "routing", "Plan": "plan", "Check": "check"}.get(name, "output"), messages
            )
            return call(name, **(value.model_dump(mode="json") if isinstance(value, BaseModel) else value))
        if messages[0].text.startswith(compress.INSTRUCTIONS.partition("{")[0]):
            return AIMessage(self._next("summary", messages))
        self.prompts.append(messages)
        reply = self._next("replies", messages)
        parts = [
            AIMessage(each) if isinstance(each, str) else each
            for each in (reply if isinstance(reply, list) else [reply])
        ]
        calls = [each for part in parts for each in part.tool_calls]
        return AIMessage("".join(part.text for part in parts), tool_calls=calls, usage_metadata=parts[0].usage_metadata)

    def _next(self, kind: str, messages: list[BaseMessage]) -> Any:
        script = getattr(self, kind)
        if isinstance(script, list | tuple) and not script:
            raise ScriptError(f"The script has run out of {kind}. The last message was: {messages[-1].text:.300}")
        value = script(messages) if callable(script) else script.pop(0) if isinstance(script, list) else script
        if isinstance(value, BaseException):
            raise value
        return value
