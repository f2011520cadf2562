"""LangChain's `create_agent` on SQLite, with one middleware each for personal data, a limit and approval."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelCallLimitMiddleware, PIIMiddleware
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from openai import DefaultAioHttpClient

from benchmarks.speed.trial import MAX_STEPS, MODEL, Setup, Turn


@asynccontextmanager
async def open_agent(setup: Setup) -> AsyncIterator[Turn]:
    async def turn(message: str, thread_id: str) -> str:
        config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        state = await agent.ainvoke({"messages": [{"role": "user", "content": message}]}, config)
        while interrupts := state.get("__interrupt__"):
            decisions = [{"type": "approve"} for _ in interrupts[0].value["action_requests"]]
            state = await agent.ainvoke(Command(resume={"decisions": decisions}), config)
        return str(state["messages"][-1].text)

    middleware: list[Any] = [
        PIIMiddleware("email"),
        ModelCallLimitMiddleware(run_limit=MAX_STEPS),
        HumanInTheLoopMiddleware({each.__name__: True for each in setup.effects}),
    ]
    async with AsyncSqliteSaver.from_conn_string(str(setup.db)) as saver, DefaultAioHttpClient() as http:
        agent = create_agent(
            ChatOpenAI(model=MODEL, base_url=setup.base_url, use_responses_api=False, http_async_client=http),
            tools=[*setup.reads, *setup.effects],
            system_prompt=setup.system_prompt,
            middleware=middleware,
            checkpointer=saver,
        )
        yield turn
