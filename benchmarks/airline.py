"""Recorded conversations of GPT-4o as an airline's agent, from Sierra's tau-bench (MIT), made ready to replay.

    conversations = load()
    with ModelServer(recorded_model(conversations)) as server:
        for conversation in conversations:
            airline = Airline(conversation)     # its tools are `airline.functions`
            ...                                 # send `conversation.customer_messages` to the model `conversation.name`

Nothing here depends on Signoff, so any framework can be driven with it.
"""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tests.model_server import ModelServer, Scripted

DATA = Path(__file__).resolve().parents[2] / "shared" / "data" / "airline"
ABSENT = "The recorded airline conversations are not in ../shared/data/airline."
CLOSING = "Goodbye."
"""Each recording ends on a message that has no reply, so the replay gives this one."""

_ROUTE = {"origin": str, "destination": str}
_BAGS = {"total_baggages": int, "nonfree_baggages": int}
_RECORDS = list[dict[str, Any]]
PARAMETERS: dict[str, dict[str, Any]] = {
    "book_reservation": {"user_id": str, **_ROUTE, "flight_type": str, "cabin": str, "flights": _RECORDS}
    | {"passengers": _RECORDS, "payment_methods": _RECORDS, **_BAGS, "insurance": str},
    "calculate": {"expression": str},
    "cancel_reservation": {"reservation_id": str},
    "get_reservation_details": {"reservation_id": str},
    "get_user_details": {"user_id": str},
    "list_all_airports": {},
    "search_direct_flight": {**_ROUTE, "date": str},
    "search_onestop_flight": {**_ROUTE, "date": str},
    "send_certificate": {"user_id": str, "amount": int},
    "think": {"thought": str},
    "transfer_to_human_agents": {"summary": str},
    "update_reservation_baggages": {"reservation_id": str, **_BAGS, "payment_id": str},
    "update_reservation_flights": {"reservation_id": str, "cabin": str, "flights": _RECORDS, "payment_id": str},
}


class Call(NamedTuple):
    tool: str
    args: dict[str, Any]


@dataclass(frozen=True)
class Conversation:
    name: str
    """Also the name of the model that replays it."""
    messages: list[dict[str, Any]]
    """In Chat Completions form."""

    def of_role(self, role: str) -> list[dict[str, Any]]:
        return [message for message in self.messages if message["role"] == role]

    @cached_property
    def customer_messages(self) -> list[str]:
        return [message["content"] for message in self.of_role("user")]

    @cached_property
    def calls(self) -> list[Call]:
        return [call for message in self.messages for call in calls_in(message)]

    @cached_property
    def results(self) -> list[str]:
        return [message["content"] for message in self.of_role("tool")]

    @cached_property
    def answers(self) -> list[str]:
        """One for each customer message."""
        return [*(each["content"] for each in self.of_role("assistant") if not each.get("tool_calls")), CLOSING]


def load() -> list[Conversation]:
    records = map(json.loads, (DATA / "conversations.jsonl").read_text().splitlines())
    return [Conversation(f"airline-{each['task']}-{each['trial']}", each["messages"]) for each in records]


def policy() -> str:
    """The system prompt of every conversation."""
    return (DATA / "policy.md").read_text()


def has_side_effects(tool: str) -> bool:
    return tool.startswith(("book_", "cancel_", "send_", "transfer_", "update_"))


def calls_in(message: dict[str, Any]) -> list[Call]:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return [Call(function["name"], json.loads(function["arguments"])) for function in functions]


def recorded_model(conversations: list[Conversation]) -> Callable[[dict[str, Any]], Scripted]:
    """The replies for a `ModelServer`. It keeps no state: a history with n replies gets the next recorded one."""
    replies = {conversation.name: conversation.of_role("assistant") for conversation in conversations}

    def reply(body: dict[str, Any]) -> Scripted:
        given = sum(message["role"] == "assistant" for message in ModelServer.messages(body))
        message = next(iter(replies[body["model"]][given:]), {"content": CLOSING})
        functions = (call["function"] for call in message.get("tool_calls") or ())
        return Scripted(message["content"] or "", tuple((each["name"], each["arguments"]) for each in functions))

    return reply


class Airline:
    """The tools of one conversation, as plain functions. They give the recorded results to the recorded calls."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.calls: list[Call] = []
        self.functions = [self._function(name) for name in PARAMETERS]

    def _function(self, name: str) -> Callable[..., str]:
        def function(**args: Any) -> str:
            position = len(self.calls)
            self.calls.append(call := Call(name, args))
            if self.conversation.calls[position : position + 1] != [call]:
                raise LookupError(f"Call {position} of {self.conversation.name} is not the recorded one: {call}")
            return self.conversation.results[position]

        function.__name__, function.__doc__ = name, f"{name.replace('_', ' ').capitalize()}."
        function.__annotations__ = {**PARAMETERS[name], "return": str}
        parameters = [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=kind)
            for key, kind in PARAMETERS[name].items()
        ]
        function.__signature__ = inspect.Signature(parameters, return_annotation=str)  # type: ignore[attr-defined]
        return function
