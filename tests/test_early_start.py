"""The first reply is asked for beside the routing, and held until the gate opens."""

import json
import threading

import pytest

from signoff import Model, tool
from tests.model_server import ModelServer, call


def agent_on(make_agent, server, **options):
    return make_agent(Model("m", base_url=server.url), **options)


def test_the_routing_and_the_first_reply_are_in_flight_together(make_agent):
    both = threading.Barrier(2, timeout=20)

    def meet(reply):
        return lambda body: (both.wait(), reply)[1]

    with ModelServer(meet("Four."), routing=meet({"level": "simple"})) as server:
        result = agent_on(make_agent, server).invoke("2 + 2?")
    assert (result.output, result.usage.calls) == ("Four.", 2)


def test_no_token_and_no_tool_is_released_before_the_gate_opens_and_the_reply_is_kept(make_agent, sent):
    peek = tool(lambda: sent.append("peek"), name="peek", read_only=True)
    early = call("peek").but(text="Early words.")
    with ModelServer([early, "Done."], routing={"risk": "high"}) as server:
        agent = agent_on(make_agent, server, tools=[peek])
        events = list(agent.stream("Delete it.", "t"))
        assert "Early" not in repr([event.data for event in events]) + repr(agent.history("t"))
        assert not sent and not [event for event in events if event.name == "tool_args"]
        assert agent.result("t").usage.calls == 2

        run = agent_on(make_agent, server, tools=[peek]).stream_resume("t", agent.pending("t")[0].approve())
        assert "".join(event.data for event in run if event.name == "token") == "Early words.Done."
    assert sent == ["peek"] and len(server.asked("answer")) == 2


@pytest.mark.parametrize(("gate", "output", "calls"), [("go", "Planned.", 5), ("refuse", "refused", 2)])
def test_the_early_reply_of_a_complex_or_refused_task_is_counted_and_dropped(make_agent, gate, output, calls):
    with ModelServer(["Hasty.", "Planned."], routing={"level": "complex"}) as server:
        agent = agent_on(make_agent, server, gate=lambda routing: gate)
        run = agent.stream("Do much.", "t")
        assert "Hasty" not in "".join(event.data for event in run if event.name == "token") + repr(agent.history("t"))
    assert output in run.result.output and run.result.usage.calls == len(server.requests) == calls


def test_a_normal_plan_enters_from_the_second_call(make_agent):
    with ModelServer([call("look", query="x"), "Done."], routing={"steps": ["Look closely"]}) as server:
        agent_on(make_agent, server).invoke("Go.")
    first, second = (body["messages"] for body in server.asked("answer"))
    assert "Look closely" not in json.dumps(first) and "Look closely" in second[-1]["content"]
    assert second[: len(first)] == first


def test_the_early_call_passes_the_model_hooks(make_agent):
    with ModelServer(routing={"level": "simple"}) as server:
        agent = agent_on(make_agent, server)
        agent.before_model(lambda ctx: False)
        assert agent.invoke("Hi.").stop_reason == "skipped"
    assert server.asked("answer") == []


@pytest.mark.parametrize("reason", ["turned off", "an on_step layer"])
def test_it_is_not_made_when_turned_off_or_when_it_would_miss_a_hook(make_agent, reason):
    with ModelServer(routing={"risk": "high"}) as server:
        agent = agent_on(make_agent, server, early_start=reason != "turned off")
        if reason == "an on_step layer":

            @agent.middleware
            async def layer(ctx, call_next):
                return await call_next(ctx)

        assert agent.invoke("Delete it.").status == "waiting"
    assert server.asked("answer") == []
