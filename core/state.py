"""The graph's state: the conversation, notes for the model, and how far the turn has come."""

import operator
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NotRequired

from langchain_core.messages import AnyMessage, BaseMessage, RemoveMessage, convert_to_messages
from langgraph.channels import DeltaChannel
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from typing_extensions import TypedDict

from signoff.core.text import digest


class Note(TypedDict):
    """Words for the model alone, such as the plan. They are no part of the conversation that people see."""

    after: str
    """The id of the message that the note follows."""
    text: str
    summary: NotRequired[bool]
    """The note stands in for everything up to and including that message."""
    replaces: NotRequired[bool]
    """The note stands in for that message's content."""


class Halt(TypedDict):
    reason: str
    node: str | None
    """Where `resume` carries on. A refused or rejected task cannot be carried on."""


class Progress(TypedDict, total=False):
    """Plain JSON, begun afresh by each turn."""

    id: str
    after_approved: bool
    """The turn before this one belonged to an approved task."""
    approved: bool
    routing: dict[str, Any]
    plan: list[str]
    plan_told: bool
    waiting: list[str]
    """The ids of the requests that the turn waits for."""
    asker: str
    """The node that waits for them."""
    revised: bool
    """The check has sent an answer back."""
    check: dict[str, Any] | None
    structured: Any
    done: bool
    stop: Halt | None


def merge_messages(current: list[BaseMessage], writes: Sequence[Any]) -> list[BaseMessage]:
    """Appends, replaces and removes by id, as `add_messages` does, however the writes are batched."""
    merged = {message.id: message for message in current}
    for write in writes:
        for message in convert_to_messages(write if isinstance(write, list) else [write]):
            if message.id == REMOVE_ALL_MESSAGES:
                merged.clear()
            elif isinstance(message, RemoveMessage):
                merged.pop(message.id, None)
            else:
                message.id = message.id or digest(len(merged), message.content)  # the same on every replay
                merged[message.id] = message
    return list(merged.values())


def append_notes(current: list[Note], writes: Sequence[list[Note]]) -> list[Note]:
    return [*current, *(note for write in writes for note in write)]


def message_writes(before: list[BaseMessage], after: list[BaseMessage]) -> list[BaseMessage]:
    """The write that makes `merge_messages` turn one history into the other."""
    if len(before) <= len(after) and all(map(operator.is_, before, after)):
        return after[len(before) :]
    in_place = 0
    while in_place < min(len(before), len(after)) and before[in_place].id == after[in_place].id:
        in_place += 1
    replaced = [new for old, new in zip(before[:in_place], after, strict=False) if old is not new and old != new]
    return [*replaced, *(RemoveMessage(id=str(old.id)) for old in before[in_place:]), *after[in_place:]]


# Each snapshot would be a full copy, so only the changes are stored.
Messages = Annotated[list[AnyMessage], DeltaChannel(merge_messages, snapshot_frequency=sys.maxsize)]
Notes = Annotated[list[Note], DeltaChannel(append_notes, snapshot_frequency=sys.maxsize)]


class State(TypedDict):
    messages: Messages
    notes: Notes
    turn: Progress


class Input(TypedDict):
    messages: list[AnyMessage]


def working_copy(state: State) -> State:
    return {"messages": list(state["messages"]), "notes": list(state["notes"]), "turn": state["turn"].copy()}
