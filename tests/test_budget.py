"""Limits on a turn, and carrying on after them."""

import itertools
import time
from decimal import Decimal

import pytest

from signoff import Budget, Model, Price, Rule, UsageError, tool
from signoff.testing import call, routing
from tests import model_server
from tests.model_server import ModelServer
from tests.support import notes, prompts


def looking(steps):
    return [*(call("look", query=str(number)) for number in range(steps)), "Done."]


def test_the_defaults_let_a_thirty_step_task_finish(make_agent):
    assert make_agent(looking(30)).invoke("Go.").status == "done"


def test_a_stop_says_why_where_and_what_was_achieved_and_a_larger_budget_carries_on(make_agent):
    agent = make_agent(looking(3), budget=Budget(max_steps=2))
    stopped = agent.invoke("Go.", "t")
    assert (stopped.status, stopped.stop_reason) == ("stopped", "max_steps")
    assert "step 2" in stopped.output and "found 1" in stopped.output
    assert agent.result("t") == stopped
    assert agent.resume("t").stop_reason == "max_steps"
    assert agent.resume("t", budget=Budget(max_steps=4)).output == "Done."
    assert len(prompts(agent)) == 4


def test_counters_carry_on_across_a_pause_and_start_afresh_with_a_new_message(make_agent):
    agent = make_agent([call("send", to="a"), call("look", query="x"), "New."], budget=Budget(max_steps=2))
    assert agent.resume("t", agent.invoke("Go.", "t").pending[0].approve()).stop_reason == "max_steps"
    assert agent.invoke("Something else.", "t").output == "New."


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("budget", [Budget(max_tokens=25_000), Budget(max_cost="0.05")], ids=["max_tokens", "max_cost"])
def test_tokens_and_cost_are_charged_streamed_or_not(make_agent, budget, streamed):
    numbers = itertools.count()

    def reply(body):
        return model_server.call("look", query=str(next(numbers))).but(usage=(9000, 1000, 0))

    with ModelServer(reply) as server:
        agent = make_agent(Model("m", base_url=server.url, price=Price(1, 10)), budget=budget)
        result = agent.stream("Go.").result if streamed else agent.invoke("Go.")
    assert result.stop_reason == ("max_cost" if budget.max_cost else "max_tokens")
    assert len(server.asked("answer")) == 3 and result.usage.calls == 4
    assert [step.usage.cost for step in result.steps if step.name == "answer"] == [Decimal("0.019")] * 3


def test_a_cost_limit_without_a_price_is_refused_at_once(make_agent):
    with pytest.raises(UsageError, match="none is known for scripted"):
        make_agent(budget=Budget(max_cost=1))
    with pytest.raises(UsageError, match="Price"):
        make_agent().invoke("Hi.", budget=Budget(max_cost=1))


def test_a_thread_can_be_capped(make_agent):
    used = make_agent(["One."], routing=routing("simple")).invoke("Hi.", "t").usage.total_tokens
    capped = make_agent(["Two."], routing=routing("simple"), budget=Budget(max_thread_tokens=used))
    assert capped.invoke("Hi.", "t").stop_reason == "max_thread_tokens"
    assert capped.invoke("Hi.", "another").status == "done"


def test_running_counts_against_the_time_budget(make_agent):
    slow = tool(lambda: time.sleep(0.3), name="slow", read_only=True)
    agent = make_agent([call("slow"), "Done."], tools=[slow], budget=Budget(max_seconds=0.3))
    assert agent.invoke("Go.", "t").stop_reason == "max_seconds"
    assert agent.resume("t").stop_reason == "max_seconds"


def test_waiting_does_not(make_agent, monkeypatch):
    agent = make_agent([call("send", to="a"), "Sent."])
    (request,) = agent.invoke("Pay.", "t").pending
    real = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + 86_400)
    assert agent.resume("t", request.approve()).status == "done"


def test_a_repeat_gets_a_reminder_and_then_a_stop_whatever_its_key_order(make_agent):
    pair = tool(lambda a, b: "same", name="pair", read_only=True)
    agent = make_agent([call("pair", a=1, b=2), call("pair", b=2, a=1), call("pair", a=1, b=2), "Done."], tools=[pair])
    assert agent.invoke("Go.", "t").stop_reason == "max_repeats"
    assert len(notes(agent)) == 1 and "Do not repeat it" in prompts(agent)[2][-1].text
    assert agent.resume("t", budget=Budget(max_repeats=None)).status == "done"


def test_polling_a_job_whose_status_changes_is_no_repeat(make_agent):
    statuses = iter(["queued", "running", "queued", "running", "queued", "done"])
    poll = tool(lambda: next(statuses), name="poll", read_only=True)
    agent = make_agent([*[call("poll")] * 6, "Finished."], tools=[poll])
    assert agent.invoke("Wait.").status == "done" and notes(agent) == []


def test_looking_again_after_each_new_effect_is_no_repeat(make_agent):
    replies = [reply for name in "abc" for reply in (call("send", to=name), call("look", query="balance"))]
    assert make_agent([*replies, "Done."], rules=[Rule.allow("send")]).invoke("Go.").status == "done"


@pytest.mark.parametrize("fields", [{"max_steps": -1}, {"max_repeats": 1}, {"max_step": 3}])
def test_a_senseless_budget_is_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        Budget(**fields)


def test_identical_calls_in_one_reply_are_no_repeats(make_agent):
    agent = make_agent([[call("look", query="x") for _ in range(4)], "Four times the same."])
    assert agent.invoke("Go.", "t").status == "done" and notes(agent) == []
