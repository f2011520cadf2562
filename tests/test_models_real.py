"""The protocol and the promises on a live server. Nothing here depends on the quality of an answer."""

import os
from dataclasses import replace
from typing import Literal

import pytest
from langchain_core.messages import HumanMessage

from signoff import Agent, Budget, tool
from signoff.core.errors import ModelError
from signoff.core.replies import Prompt
from signoff.core.schemas import TaskRouting
from signoff.middleware import Middleware
from signoff.models import Model, ask_structured
from signoff.models.doctor import examine

URL, NAME = os.getenv("SIGNOFF_TEST_BASE_URL"), os.getenv("SIGNOFF_TEST_MODEL")
WINDOW = int(os.getenv("SIGNOFF_TEST_CONTEXT_WINDOW", "2048"))

pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not (URL and NAME), reason="set SIGNOFF_TEST_BASE_URL and SIGNOFF_TEST_MODEL to a live server"),
]


@pytest.fixture(scope="module")
def model():
    # The placeholder keeps OPENAI_API_KEY from going to the test's server.
    return Model(NAME, base_url=URL, api_key=os.getenv("SIGNOFF_TEST_API_KEY") or "no-key", temperature=0)


class MustCall(Middleware):
    """Leaves the model one tool and no way round it, since a small model calls the right one only by chance."""

    def __init__(self, only):
        self.only = only

    async def on_model_call(self, ctx, call_next):
        if ctx.purpose == "answer":
            ctx.prompt = replace(ctx.prompt, tools=[self.only.schema], options={"tool_choice": "required"})
        return await call_next(ctx)


def past_task_requests(agent, result):
    """A small model's idea of risk is arbitrary."""
    if result.pending and result.pending[0].kind == "task":
        return agent.resume(result.thread_id, result.pending[0].approve(by="ann"))
    return result


async def test_a_routing_is_read(model):
    prompt = Prompt("Classify the task.", [HumanMessage("Order a latte.")])
    assert isinstance(await ask_structured(model, prompt, TaskRouting, model.ask), TaskRouting)


def test_a_tool_call_is_held_approved_and_run_once(model, tmp_path):
    ordered = []

    @tool
    def order(drink: Literal["latte", "tea"]) -> str:
        """Orders a drink."""
        ordered.append(drink)
        return "Ordered."

    agent = Agent(
        model, tools=[order], middleware=[MustCall(order)], db=tmp_path / "agent.db", budget=Budget(max_steps=2)
    )
    held = past_task_requests(agent, agent.invoke("Call order for a latte.", thread_id="t"))
    assert (held.status, held.pending[0].tool, ordered) == ("waiting", "order", [])
    request, *others = held.pending
    agent.resume("t", [request.approve(by="ann"), *(other.reject("One is enough.", by="ann") for other in others)])
    assert ordered == [request.args["drink"]]


async def test_a_stream_has_the_servers_own_usage(model):
    pieces = []

    async def sink(delta):
        pieces.append(delta.text)

    reply = await model.ask(Prompt("", [HumanMessage("Say hello in one sentence.")]), sink)
    assert "".join(pieces) == reply.text != ""
    assert not reply.usage.estimated


async def test_an_overflow_is_recognised(model):
    with pytest.raises(ModelError) as caught:
        await model.ask(Prompt("", [HumanMessage("word " * 2 * WINDOW)]))
    assert caught.value.kind == "overflow"


def test_a_model_that_goes_in_circles_is_stopped_by_the_budget(model, tmp_path):
    polls = []

    @tool(read_only=True)
    def poll() -> str:
        """Gets the state of the job."""
        polls.append(1)
        return "Not ready. Call poll again."

    agent = Agent(
        model, tools=[poll], middleware=[MustCall(poll)], db=tmp_path / "agent.db", budget=Budget(max_steps=3)
    )
    result = past_task_requests(agent, agent.invoke("Call poll until the job is ready.", thread_id="t"))
    assert result.status == "stopped"
    assert result.stop_reason in ("max_steps", "max_repeats") and len(polls) >= 2


async def test_the_doctor_finds_tools_structured_output_and_usage(model):
    working = {finding.topic for finding in await examine(model) if finding.ok}
    assert working >= {"connection", "tools", "structured output", "streaming usage"}
