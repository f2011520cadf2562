"""The recorded airline conversations, with every side effect approved at once."""

import asyncio
import functools
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from benchmarks.airline import ABSENT, DATA, Airline, has_side_effects, policy
from benchmarks.speed.bench import Bench, Figures, combined
from benchmarks.speed.replay import conversations, tagged, turns
from benchmarks.speed.table import Row, amount, less, times
from benchmarks.speed.trial import CREATE_AGENT, SIGNOFF, Function, Setup, Trial, Turn, expect
from benchmarks.speed.wait import DELAY_MS

AT_ONCE = 6
"""Few enough that the conversations wait for the model, and not for the CPU."""
BATCHES = 3

_desk: ContextVar[Airline] = ContextVar("desk")


async def airline(trial: Trial, first: int, stride: int, delay_ms: int) -> Figures:
    """Replays every `stride`-th conversation on one agent, the longest first so that they end together."""
    recorded = conversations()
    tickets = sorted(range(first, len(recorded), stride), key=lambda ticket: -len(recorded[ticket].messages))
    every_turn = [replies for ticket in tickets for replies in turns(recorded[ticket])]
    checked = sum(len(replies) > 1 for replies in every_turn)
    seats = asyncio.Semaphore(AT_ONCE)
    async with trial.open(_setup(trial, delay_ms)) as turn:
        with trial.measure(reply=sum(map(len, every_turn)), route=len(every_turn), check=checked) as clock:
            seconds = await asyncio.gather(*(_converse(turn, ticket, seats) for ticket in tickets))
    return {
        "conversations": len(tickets),
        "seconds": sum(seconds),
        "stored": trial.megabytes(),
        "cpu": clock.cpu,
        "wall": clock.wall,
        **{purpose: trial.tally[f"{purpose} tokens"] for purpose in ("reply", "route", "check")},
    }


async def _converse(turn: Turn, ticket: int, seats: asyncio.Semaphore) -> float:
    conversation = conversations()[ticket]
    _desk.set(desk := Airline(conversation))
    async with seats:
        started = time.perf_counter()
        messages = enumerate(conversation.customer_messages)
        answers = [await turn(tagged(ticket, number, text), conversation.name) for number, text in messages]
        seconds = time.perf_counter() - started
    expect(f"the calls of {conversation.name}", desk.calls, conversation.calls)
    expect(f"the answers of {conversation.name}", answers, conversation.answers)
    return seconds


def _setup(trial: Trial, delay_ms: int) -> Setup:
    tools = [_at_the_current_desk(*each) for each in enumerate(Airline(conversations()[0]).functions)]
    effects = [each for each in tools if has_side_effects(each.__name__)]
    reads = [each for each in tools if each not in effects]
    return Setup(f"{trial.url}/{delay_ms}/airline", trial.db, reads, effects, policy())


def _at_the_current_desk(position: int, like: Callable[..., str]) -> Function:
    @functools.wraps(like)
    async def function(**args: Any) -> str:
        return _desk.get().functions[position](**args)

    return function


def compare(bench: Bench) -> Iterator[Row]:
    if not DATA.exists():
        yield Row(ABSENT, "not measured")
        return
    batches = [(first, bench.size(BATCHES, 40), DELAY_MS) for first in range(bench.size(BATCHES))]
    with bench.field(SIGNOFF, CREATE_AGENT) as field:
        field.once(airline, 0, 100, 0)
        ours, theirs = (combined(sum, runs) for runs in field.in_turn(airline, batches).values())
    count = ours["conversations"]
    what = f"Mean time of {count} conversations, against `create_agent`"
    yield times(what, ours["seconds"] / count, theirs["seconds"] / count, "s", at_most=1.3)
    yield less("Stored, against `create_agent`", ours["stored"], theirs["stored"], "MB", by=6)
    tokens = ours["reply"] + ours["route"] + ours["check"]
    yield times("Tokens per conversation, against `create_agent`", tokens / count, theirs["reply"] / count, "tokens")
    yield amount("Of those, for routing", ours["route"] / count, "tokens")
    yield amount("Of those, for checking", ours["check"] / count, "tokens")
    our_load, their_load = (100 * each["cpu"] / each["wall"] for each in (ours, theirs))
    yield less("Load on one core meanwhile", our_load, their_load, "%")
