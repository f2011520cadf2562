"""The OpenAI Agents SDK on Chat Completions, with a `SQLiteSession` in a file and tracing off."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks.speed.trial import MAX_STEPS, MODEL, Setup, Turn


@asynccontextmanager
async def open_agent(setup: Setup) -> AsyncIterator[Turn]:
    set_tracing_disabled(True)
    sessions: dict[str, SQLiteSession] = {}

    async def turn(message: str, thread_id: str) -> str:
        if thread_id not in sessions:
            sessions[thread_id] = SQLiteSession(thread_id, setup.db)
        result = await Runner.run(agent, message, session=sessions[thread_id], max_turns=MAX_STEPS)
        return str(result.final_output)

    async with AsyncOpenAI(base_url=setup.base_url, http_client=DefaultAioHttpClient()) as client:
        agent = Agent(
            name="agent",
            instructions=setup.system_prompt,
            model=OpenAIChatCompletionsModel(MODEL, client),
            tools=[*map(function_tool, setup.reads), *(function_tool(f, needs_approval=True) for f in setup.effects)],
        )
        yield turn
    for session in sessions.values():
        session.close()
