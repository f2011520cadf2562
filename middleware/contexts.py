"""What each hook is given. A layer may change the fields before it calls `call_next`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, ToolCall

from signoff.core.copies import copy_json
from signoff.core.messages import open_calls
from signoff.core.replies import Prompt, Purpose
from signoff.core.requests import Decision, Request
from signoff.core.results import Step
from signoff.core.spans import Span, current_span
from signoff.core.state import Note, Progress, State
from signoff.core.usage import Usage
from signoff.middleware.settings import Settings
from signoff.models import Model
from signoff.tools.context import ToolContext
from signoff.tools.tool import Tool

if TYPE_CHECKING:
    from signoff.middleware.session import Session


@dataclass
class Context:
    session: Session = field(repr=False)
    """Signoff's own; layers use the properties."""

    @property
    def thread_id(self) -> str:
        return self.session.journal.root_id

    @property
    def context(self) -> dict[str, Any]:
        """The JSON that the caller passed with the turn."""
        return self.session.turn.context

    @property
    def store(self) -> dict[str, Any]:
        """Middleware's own JSON for this turn. It survives a resume in another process."""
        return self.session.turn.store

    @property
    def settings(self) -> Settings:
        return self.session.settings

    @property
    def usage(self) -> Usage:
        """What the turn has used so far."""
        return self.session.journal.usage

    @property
    def span(self) -> Span:
        """This work's place in the run tree."""
        return current_span() or self.session.span


@dataclass
class ReplyContext(Context):
    messages: list[BaseMessage]
    """The new input. It is empty on a resume."""
    decisions: list[Decision]
    """The answers that came with a resume."""


@dataclass(frozen=True)
class StepResult:
    steps: list[Step] = field(default_factory=list)
    """The model calls and tool calls that the node made."""
    pause: list[Request] = field(default_factory=list)
    """The requests on which the run pauses."""


@dataclass
class StepContext(Context):
    stage: str
    """The node's name."""
    state: State
    """The node's working copy. What it holds afterwards is stored."""
    steps: list[Step] = field(default_factory=list)
    """After `call_next`: as in its `StepResult`."""
    pause: list[Request] = field(default_factory=list)

    @property
    def messages(self) -> list[BaseMessage]:
        return cast(list[BaseMessage], self.state["messages"])

    @messages.setter
    def messages(self, messages: list[BaseMessage]) -> None:
        self.state["messages"] = cast(Any, messages)

    @property
    def turn(self) -> Progress:
        return self.state["turn"]

    @property
    def pending_calls(self) -> list[ToolCall]:
        return open_calls(self.messages)

    def note(self, text: str) -> None:
        """Tells the model something, from its next call on."""
        add_note(self.state["notes"], self.messages, text)


@dataclass
class ReasoningContext(Context):
    messages: list[BaseMessage]
    """The whole conversation. To change a message for this round, put a copy in its place."""
    notes: list[Note]
    model: Model | BaseChatModel | str

    def note(self, text: str) -> None:
        """Tells the model something, from this call on."""
        add_note(self.notes, self.messages, text)


def add_note(notes: list[Note], messages: list[BaseMessage], text: str) -> None:
    note = Note(after=str(messages[-1].id), text=text)
    if note not in notes[-5:]:  # a step that is tried again says the same again
        notes.append(note)


@dataclass
class ModelContext(Context):
    purpose: Purpose
    model: Model | BaseChatModel | str
    prompt: Prompt
    """To change one of its messages, put a copy in its place."""


@dataclass
class CallContext(Context):
    tool: Tool
    args: dict[str, Any]
    call_id: str
    idempotency_key: str
    request: Request | None = None
    """The request by which a person approved this call, once they have."""

    def for_tool(self, **fields: Any) -> ToolContext:
        """Tools and their callbacks get copies, so that none can change what another sees."""
        args, context = copy_json(self.args), copy_json(self.context)
        return ToolContext(
            args, self.thread_id, context, self.idempotency_key, own_paths=self.session.own_paths, **fields
        )


@dataclass
class CompressContext(Context):
    messages: list[BaseMessage]
    """What the summary will stand in for, beginning with any earlier summary."""
    max_tokens: int
    """The room for the summary."""
