"""What runs leave to the garbage collector, and do to its settings."""

import asyncio
import gc
import weakref

import pytest

from signoff import Model, tool
from signoff.testing import call
from tests import model_server
from tests.model_server import ModelServer


@pytest.fixture
def threshold():
    """Sets the collector's first threshold for one test."""
    before = gc.get_threshold()
    yield gc.set_threshold
    gc.set_threshold(*before)


@pytest.mark.parametrize("streamed", [False, True])
async def test_paused_and_finished_runs_free_their_messages_without_the_collector(make_agent, threshold, streamed):
    with ModelServer([model_server.call("send", to="a"), "Paid."] * 30) as server:
        agent, seen = make_agent(Model("m", base_url=server.url)), []
        agent.before_model(lambda ctx: seen.append(weakref.ref(ctx.messages[-1])))
        threshold(0)
        for _ in range(30):
            waiting = await (agent.astream if streamed else agent.ainvoke)("Pay.")
            await (agent.astream_resume if streamed else agent.aresume)(waiting.thread_id, waiting.pending[0].approve())
    # A cancelled timer holds on to its run until the loop sweeps it away, so the latest may remain.
    assert len(seen) == 60 and sum(each() is not None for each in seen) < 40


@pytest.mark.parametrize(("chosen", "during"), [(900, 4900), (0, 0)])
async def test_the_collectors_threshold_rises_with_the_runs_and_comes_back(make_agent, threshold, chosen, during):
    all_three, seen = asyncio.Barrier(3), set()

    @tool(read_only=True)
    async def meet() -> None:
        await all_three.wait()
        seen.add(gc.get_threshold()[0])
        await all_three.wait()

    agent = make_agent(lambda messages: "Met." if "meet" in str(messages) else call("meet"), tools=[meet])
    threshold(chosen)
    await asyncio.gather(*(agent.ainvoke("Go.") for _ in range(3)))
    assert (seen, gc.get_threshold()[0]) == ({during}, chosen)
