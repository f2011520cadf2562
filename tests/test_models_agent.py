"""Providers' quirks through a whole agent: checkpoints, a pause, an edit and another `Agent`."""

import asyncio
import json

import pytest

from signoff import Agent, tool
from signoff.core.errors import ModelError
from signoff.models import Model
from tests.model_server import PROVIDERS, ModelServer, call, fail, raw_call, say
from tests.model_wire import ENCRYPTED, THOUGHT
from tests.test_models import streamed_or_not


@pytest.fixture
def paid():
    return []


@pytest.fixture
def agent_for(tmp_path, paid):
    @tool
    def pay(amount: int) -> str:
        """Pays an amount."""
        paid.append(amount)
        return f"Paid {amount}."

    def build(server, **settings):
        return Agent(Model("m", base_url=server.url, **settings), tools=[pay], db=tmp_path / "agent.db")

    return build


def start(agent, streamed):
    if streamed:
        assert not any(THOUGHT[:6] in str(getattr(event, "text", "")) for event in agent.stream("Pay.", thread_id="t"))
    else:
        agent.invoke("Pay.", thread_id="t")
    return agent.result("t")


@streamed_or_not
@pytest.mark.parametrize(("provider", "api"), [*((name, "chat") for name in PROVIDERS), ("vllm", "responses")])
def test_a_task_finishes_on_each_provider_through_a_pause_and_an_edit(provider, api, streamed, agent_for, paid):
    with ModelServer([call("pay", amount=12), "Paid 10."], chunk_size=8, **PROVIDERS[provider]) as server:
        (request,) = start(agent_for(server, api=api), streamed).pending
        assert request.kind == "tool"  # a server that cannot force a call has not made the task high-risk
        result = agent_for(server, api=api).resume("t", request.edit({"amount": 10}, by="ann"))
    assert (result.status, result.output, result.routing.risk, paid) == ("done", "Paid 10.", "low", [10])
    assert server.rejected == []  # it refuses a call that comes back without its reasoning or signature
    (sent,) = (message for message in server.messages(server.asked("answer")[-1]) if message.get("tool_calls"))
    assert json.loads(sent["tool_calls"][0]["function"]["arguments"]) == {"amount": 10}
    if api == "responses":
        assert sent["encrypted_content"] == ENCRYPTED


@streamed_or_not
def test_a_cut_off_call_is_never_offered_and_the_model_tries_again(streamed, agent_for):
    script = [raw_call("pay", '{"amount": 12').but(finish="length"), say(""), call("pay", amount=1200)]
    with ModelServer(script) as server:
        result = start(agent_for(server), streamed)
    assert [request.args for request in result.pending] == [{"amount": 1200}]


def test_a_run_that_failed_on_the_model_is_resumed_without_paying_twice(agent_for, paid):
    with ModelServer([call("pay", amount=12), fail(402, "Insufficient Balance"), "Paid 12."]) as server:
        agent = agent_for(server)
        (request,) = agent.invoke("Pay.", thread_id="t").pending
        with pytest.raises(ModelError, match="Insufficient Balance") as caught:
            agent.resume("t", request.approve(by="ann"))
        result = agent_for(server).resume("t")
    assert caught.value.kind == "quota"
    assert (result.status, result.output, paid) == ("done", "Paid 12.", [12])


def test_each_step_of_a_run_extends_the_request_before_it(agent_for):
    with ModelServer([call("pay", amount=1), call("pay", amount=2), "Paid."], **PROVIDERS["deepseek"]) as server:
        result = agent_for(server).invoke("Pay.", thread_id="t")
        while result.pending:
            result = agent_for(server).resume("t", result.pending[0].approve(by="ann"))
    first, second, third = (raw for raw in server.raw if server.purpose(json.loads(raw)) == "answer")
    assert second.startswith(first.removesuffix(b"]}")) and third.startswith(second.removesuffix(b"]}"))


def test_a_small_fallback_gets_a_summary_and_leaves_the_first_models_window_alone(tmp_path):
    is_down = False
    with (
        ModelServer(lambda body: fail(500) if is_down else "ok " * 300) as first,
        ModelServer(lambda body: "From the fallback.") as second,
    ):
        fallback = Model("small", base_url=second.url, context_window=3000)
        model = Model("gpt-4o", base_url=first.url, max_retries=0, fallbacks=[fallback])
        agent = Agent(model, db=tmp_path / "agent.db")
        for _ in range(10):
            agent.invoke("word " * 150, "t")
        is_down = True
        assert agent.invoke("And now?", "t").output == "From the fallback."
    assert max(len(json.dumps(body)) for body in second.requests) < 3000 * 4
    assert asyncio.run(model.window()) == 128_000
