"""The agent that the workers serve. It makes payments, and stands still wherever the harness asks it to.

A task such as "pay_plain rent tip" makes a scripted model call that tool once for each word after the first.
The payments, and everything else that the harness needs to know, are lines in a folder for each thread.
"""

import os
import time
from pathlib import Path
from typing import Any

from langchain_core.messages import BaseMessage

from signoff import Agent, ToolContext, tool
from signoff.core.concurrency import call_off_loop
from signoff.middleware import Middleware
from signoff.server import served
from signoff.testing import ScriptedModel, call

TOOLS = ("pay_plain", "pay_lookup", "pay_idempotent")
POINTS = ("before the claim", "before the effect", "after the effect", "after the record")


class Trace:
    """What really happened in one thread, whatever the database says."""

    def __init__(self, folder: str | Path, thread_id: str) -> None:
        self._folder = Path(folder, "threads", thread_id)
        self._folder.mkdir(parents=True, exist_ok=True)

    def add(self, name: str, line: object) -> None:
        with (self._folder / name).open("a") as file:
            file.write(f"{line}\n")

    def read(self, name: str) -> list[str]:
        return path.read_text().splitlines() if (path := self._folder / name).exists() else []

    def pass_by(self, point: str) -> None:
        """The first to come to a point that is marked with "halt" waits there for "go"."""
        if point in self.read("halt") and not self.read("halted"):
            self.add("halted", os.getpid())
            while not self.read("go"):
                time.sleep(0.02)


def trace_of(thread_id: str) -> Trace:
    return Trace(os.environ["TILL_FOLDER"], thread_id)


def pay(item: str, call: ToolContext, once: bool = False) -> str:
    trace = trace_of(call.thread_id)
    trace.pass_by("before the effect")
    if not (once and look_up(call)):
        trace.add("payments", item)
        trace.add("keys", call.idempotency_key)
    trace.pass_by("after the effect")
    return f"paid {item}"


def look_up(call: ToolContext) -> str | None:
    return f"paid {call.args['item']}" if call.idempotency_key in trace_of(call.thread_id).read("keys") else None


@tool
def pay_plain(item: str, call: ToolContext) -> str:
    return pay(item, call)


@tool(lookup=look_up)
def pay_lookup(item: str, call: ToolContext) -> str:
    return pay(item, call)


@tool(idempotent=True)
def pay_idempotent(item: str, call: ToolContext) -> str:
    return pay(item, call, once=True)


class Halts(Middleware):
    def bind(self, run: Any) -> None:
        trace_of(run.input["thread_id"]).add("workers", os.getpid())

    async def on_acting(self, ctx: Any, call_next: Any) -> Any:
        trace = trace_of(ctx.thread_id)
        await call_off_loop(trace.pass_by, "before the claim")
        result = await call_next(ctx)
        await call_off_loop(trace.pass_by, "after the record")
        return result


def reply(messages: list[BaseMessage]) -> Any:
    name, *items = next(message.text for message in messages if message.type == "human").split()
    done = sum(message.type == "tool" for message in messages)
    return call(name, item=items[done]) if done < len(items) else "That is all."


def build_till(db: str) -> Agent:
    return Agent(ScriptedModel(reply), tools=[pay_plain, pay_lookup, pay_idempotent], middleware=[Halts()], db=db)


def graph() -> Any:
    return served(build_till(os.environ["DATABASE_URL"]))
