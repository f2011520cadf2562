"""Signoff with its defaults: durable checkpoints, ledger, budget, routing and check."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from benchmarks.speed.trial import MAX_STEPS, MODEL, Setup, Turn, expect
from signoff import Agent, Budget, tool
from signoff.middleware import Middleware

# Each call is billed for the whole history, so 200 steps also pass the default limit on tokens. Both still count.
BUDGET = Budget(max_steps=MAX_STEPS, max_tokens=10**9)


def build(setup: Setup, middleware: Sequence[Middleware] = ()) -> Agent:
    os.environ["OPENAI_BASE_URL"] = setup.base_url
    tools = [*(tool(each, read_only=True) for each in setup.reads), *setup.effects]
    return Agent(
        MODEL, tools=tools, system_prompt=setup.system_prompt, db=setup.db, budget=BUDGET, middleware=middleware
    )


@asynccontextmanager
async def open_agent(setup: Setup, middleware: Sequence[Middleware] = ()) -> AsyncIterator[Turn]:
    async def turn(message: str, thread_id: str) -> str:
        result = await agent.ainvoke(message, thread_id)
        while result.status == "waiting":
            result = await agent.aresume(thread_id, [request.approve(by="benchmark") for request in result.pending])
        expect("why the turn stopped", result.stop_reason, None)
        return result.output

    with build(setup, middleware) as agent:
        yield turn
