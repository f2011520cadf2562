"""What goes to a model and what comes back, whoever serves it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage

from signoff.core.usage import Usage

Purpose = Literal["route", "plan", "answer", "check", "summary", "output"]
Flaw = Literal["cut_off", "bad_arguments", "empty", "refusal", "content_filter"]


@dataclass(slots=True)
class Prompt:
    system: str
    messages: list[BaseMessage]
    tools: Sequence[dict[str, Any]] = ()
    """Function schemas, in the Chat Completions form."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further request fields, such as `tool_choice`, in the Chat Completions form."""


@dataclass(slots=True)
class Reply:
    message: AIMessage
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    """The model that answered, which may be a fallback."""
    flaw: Flaw | None = None
    """Why the reply cannot be used. A flawed reply carries no tool calls."""

    @property
    def text(self) -> str:
        return str(self.message.text)


@dataclass(frozen=True, slots=True)
class Delta:
    """One piece of a streamed reply. A `restart` takes back every piece before it."""

    kind: Literal["text", "args", "restart"]
    text: str = ""
    tool: str = ""
    index: int = 0
    """For `args`: the position of the call in the reply."""


Sink = Callable[[Delta], Awaitable[None]]
