"""The model's side of the airline conversations. A tag on each customer message says where in them it stands."""

import re
from functools import cache

from benchmarks import airline
from benchmarks.speed import script
from benchmarks.speed.script import Message

_TAG = re.compile(r"\[ticket (\d+)/(\d+)\]")


@cache
def conversations() -> list[airline.Conversation]:
    """All but those that make one call three times in a turn, which Signoff stops by default."""
    return [each for each in airline.load() if not any(map(_goes_in_circles, turns(each)))]


def tagged(ticket: int, number: int, text: str) -> str:
    return f"[ticket {ticket}/{number}] {text}"


def turns(conversation: airline.Conversation) -> list[list[Message]]:
    """The replies to each customer message."""
    replies: list[list[Message]] = []
    for message in conversation.messages:
        if message["role"] == "user":
            replies.append([])
        elif message["role"] == "assistant":
            replies[-1].append(message)
    replies[-1].append({"role": "assistant", "content": airline.CLOSING})
    return replies


def reply(messages: list[Message], form: str | None) -> tuple[str, Message]:
    if form == "Check":
        return script.reply(messages, form)
    given = 0
    for message in reversed(messages):
        given += message["role"] == "assistant"
        if message["role"] == "user" and (tags := _TAG.findall(str(message["content"]))):
            ticket, number = map(int, tags[-1])
            replies = turns(conversations()[ticket])[number]
            return ("route", script.routing(needs_tools=len(replies) > 1)) if form else ("reply", replies[given])
    raise LookupError("no tag")


def _goes_in_circles(replies: list[Message]) -> bool:
    calls = [call for message in replies for call in airline.calls_in(message)]
    return any(calls.count(call) >= 3 for call in calls)
