"""`agent.as_tool()`."""

import pytest

from signoff import Budget, ModelError, Rule, ToolContext
from signoff.testing import call, routing
from tests.support import results


@pytest.fixture
def family(make_agent, send, tmp_path):
    def make(parent_replies, child_replies, child=None, **options):
        clerk = make_agent(child_replies, name="clerk", db=tmp_path / "unused.db", **(child or {}))
        return make_agent(parent_replies, tools=[clerk.as_tool(), send], **options)

    return make


def test_a_childs_request_surfaces_on_the_parents_thread_and_nothing_runs_twice(family, sent, tmp_path):
    batch = [call("send", to="first"), call("clerk", task="Pay b."), call("send", to="last")]
    agent = family([batch], [call("send", to="b")])
    first, last = agent.invoke("Pay all.", "t").pending
    waiting = agent.resume("t", first.approve())
    assert [(each.thread_id, each.args["to"]) for each in waiting.pending] == [("t", "last"), ("t", "b")]

    later = family(["All paid."], ["Paid b."])
    assert later.resume("t", last.approve()).status == "waiting"
    assert later.resume("t", later.pending("t")[0].approve()).output == "All paid."
    assert [to for to, _ in sent] == ["first", "b", "last"] and results(later)[1] == "Paid b."
    assert [each.id for each in later.threads()] == ["t"] and not (tmp_path / "unused.db").exists()


def test_a_childs_events_nest_and_its_spending_is_the_parents(family):
    run = family([call("clerk", task="Look."), "Outer."], [call("look", query="x"), "Inner."]).stream("Go.")
    events = list(run)
    assert [(event.data, event.nested) for event in events if event.name == "token"] == [
        ("Inner.", True),
        ("Outer.", False),
    ]
    assert next(event.span for event in events if event.path == "agent.clerk.start").parent.kind == "tool"
    assert run.result.usage.calls == 8
    assert [step.name for step in run.result.steps if step.agent == "clerk"] == [
        "route",
        "answer",
        "look",
        "answer",
        "check",
    ]


def test_the_parents_budget_stops_the_child_and_a_larger_one_carries_both_on(family):
    looking = [call("look", query="x" * 2000 + str(number)) for number in range(4)]
    agent = family([call("clerk", task="Look."), "Outer."], [*looking, "Inner."], budget=Budget(max_tokens=4000))
    stopped = agent.invoke("Go.", "t")
    assert stopped.stop_reason == "max_tokens" and results(agent) == []
    assert agent.resume("t", budget=Budget()).output == "Outer." and results(agent) == ["Inner."]


def test_a_childs_own_stop_is_a_result_and_its_failure_is_resumable(family):
    child = {"budget": Budget(max_steps=1)}
    agent = family([call("clerk", task="Look."), "Outer."], [ModelError("down"), call("look", query="x")], child)
    with pytest.raises(ModelError):
        agent.invoke("Go.", "t")
    assert agent.resume("t").status == "done" and "max_steps" in results(agent)[0]


@pytest.mark.parametrize("options", [{"rules": [Rule.deny("send")]}, {"unattended": True}])
def test_a_child_cannot_do_what_its_parent_may_not(family, sent, options):
    agent = family([call("clerk", task="Pay."), "No."], [call("send", to="b"), "Denied."], **options)
    assert agent.invoke("Go.").status == "done" and not sent


def test_a_childs_task_gate_and_context(family):
    def whoami(call: ToolContext) -> str:
        return f"{call.context['user']} on {call.thread_id}"

    child = {"routing": routing(risk="high"), "tools": [whoami], "rules": [Rule.allow("whoami")]}
    agent = family(
        [call("clerk", task="Who?"), "Done."],
        lambda messages: messages[-1].text if len(messages) > 1 else call("whoami"),
        child,
    )
    (request,) = agent.invoke("Go.", "t", context={"user": "u7"}).pending
    agent.resume("t", request.approve())
    assert (request.kind, results(agent)) == ("task", ["u7 on t"])


def test_superseding_closes_a_childs_request(family, sent):
    agent = family([call("clerk", task="Pay."), "Dropped."], [call("send", to="b")])
    agent.invoke("Go.", "t")
    assert agent.invoke("Never mind.", "t", supersede=True).status == "done"
    assert not sent and agent.pending() == [] and "interrupted" in results(agent)[0]


def test_a_grant_for_a_childs_tool_does_not_cover_the_parents_of_that_name(family, sent):
    parent_replies = [call("clerk", task="Pay."), call("send", to="c")]
    agent = family(parent_replies, [call("send", to="a"), call("send", to="b"), "Paid."])
    (childs,) = agent.invoke("Go.", "t").pending
    (parents,) = agent.resume("t", childs.approve(always=True)).pending
    assert (childs.agent, parents.agent, parents.args["to"]) == ("clerk", None, "c")
    assert [to for to, _ in sent] == ["a", "b"] and [each.tool for each in agent.grants("t")] == ["clerk.send"]


def test_after_superseding_the_model_learns_what_the_child_had_done(family):
    agent = family([call("clerk", task="Pay."), "Dropped."], [call("send", to="a"), call("send", to="b")])
    agent.resume("t", agent.invoke("Go.", "t").pending[0].approve())
    agent.invoke("Never mind.", "t", supersede=True)
    assert "sent 1 to a" in results(agent)[0] and "to b" not in results(agent)[0]


def test_delegating_does_not_get_round_a_rejection(family, sent):
    replies = [call("send", to="b"), call("clerk", task="Pay b."), "No."]
    agent = family(replies, [call("send", to="b"), "Refused."], {"rules": [Rule.allow("send")]})
    assert agent.resume("t", agent.invoke("Go.", "t").pending[0].reject()).status == "done" and not sent


def test_a_call_that_was_rejected_to_a_child_is_refused_to_its_parent(family, sent):
    agent = family([call("clerk", task="Pay b."), call("send", to="b"), "No."], [call("send", to="b"), "Refused."])
    assert agent.resume("t", agent.invoke("Go.", "t").pending[0].reject()).status == "done" and not sent
