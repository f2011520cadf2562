"""Rules, grants and the unattended mode."""

from decimal import Decimal
from typing import Any

import pytest

from signoff import Rule, UsageError, tool
from signoff.testing import call, routing
from tests.support import results

allow, ask, deny = Rule.allow, Rule.ask, Rule.deny


def act_now(path: Any = None, total: Any = 500, price: Decimal = Decimal(0), command: str = "") -> str:
    return "acted"


@pytest.mark.parametrize(
    ("rules", "args", "ending"),
    [
        ([], {}, "ask"),
        ([allow("act_*")], {}, "ok"),
        ([allow("*"), ask("act_now")], {}, "ask"),
        ([allow("*"), ask("*"), deny("act_now")], {}, "denied"),
        ([allow("act_now", "total < 100")], {"total": 99.5}, "ok"),
        ([allow("act_now", "total<100")], {"total": 100}, "ask"),
        ([allow("act_now", "total < 100")], {}, "ask"),
        ([allow("act_now", "total < 100")], {"total": None}, "ask"),
        ([allow("act_now", "total < 100", "total > 0")], {"total": -5}, "ask"),
        ([allow("act_now", "price <= 0.1")], {"price": "0.10"}, "ok"),
        ([allow("*"), deny("*", "total > 100")], {}, "denied"),
        ([allow("*"), deny("*", "total > 100")], {"total": "plenty"}, "denied"),
        ([allow("*"), deny("*", "total > 100")], {"total": "nan"}, "denied"),
        ([allow("*"), deny("*", "query == x")], {}, "ok"),
        ([allow("act_now", "total.eur < 5")], {"total": {"eur": 4}}, "ok"),
        ([allow("act_now", "path under drafts/")], {"path": "./drafts/草稿 1.md"}, "ok"),
        ([allow("act_now", "path under drafts/")], {"path": "drafts/../secret"}, "ask"),
        ([allow("act_now", "path under drafts/")], {"path": "drafts-old/a"}, "ask"),
        ([allow("act_now", "path under drafts/")], {"path": ["drafts/a", "b"]}, "ask"),
        ([allow("*"), deny("act_now", "path under a/keep")], {"path": ["b", "A/Keep/c"]}, "denied"),
        ([allow("*"), deny("act_now", "path under a/keep")], {"path": "a"}, "denied"),
        ([allow("*"), deny("act_now", "path under a/keep")], {"path": "/home/a/keep/c"}, "denied"),
        ([allow("*"), deny("act_now", "path under a/keep")], {"path": "a/other"}, "ok"),
        ([allow("act_now", "command == git status")], {"command": "git status"}, "ok"),
        ([allow("act_now", "command == git status")], {"command": "git status; rm -r ."}, "ask"),
        ([allow("act_now", 'command in ["ls", "pwd"]')], {"command": "ls -R /"}, "ask"),
        ([allow("*"), deny("act_now", "total == True")], {"total": True}, "denied"),
        ([allow("*"), deny("act_now", "command == 'halt'")], {"command": "halt"}, "denied"),
        ([allow("*"), deny("act_now", "command in ['halt', 'reboot']")], {"command": "halt"}, "denied"),
        ([allow("*"), deny("act_now", "price == 5")], {"price": "5.00"}, "denied"),
        ([allow("act_now", "total == 1")], {"total": True}, "ask"),
        ([allow("act_now", 'command == "ls *"')], {"command": "ls *"}, "ok"),
        ([allow("*"), deny("act_now", "path under caf\u00e9/")], {"path": "cafe\u0301/menu"}, "denied"),
        ([allow("act_now", lambda args: args["total"] % 2 == 0)], {"total": 4}, "ok"),
        ([allow("act_now", lambda args: args["missing"])], {}, "ask"),
    ],
)
def test_rules_allow_ask_or_deny(make_agent, rules, args, ending):
    look = make_agent().settings.tools["look"]
    result = make_agent([call("act_now", **args), "Done."], tools=[act_now, look], rules=rules).invoke("Go.")
    assert ("ask" if result.pending else next(step.status for step in result.steps if step.kind == "tool")) == ending


def test_each_verdict_records_its_rule(make_agent):
    rules = [allow("send", "amount < 5"), ask("look")]
    result = make_agent([call("send", to="a"), call("look", query="x")], rules=rules).invoke("Go.")
    assert [step.rule for step in result.steps if step.kind == "tool"] == ["allow send when amount < 5"]
    assert result.pending[0].rule == "ask look"


def test_a_tool_can_insist_on_asking(make_agent):
    read = tool(
        lambda path: "text",
        name="read",
        read_only=True,
        ask_if=lambda call: call.args["path"] == ".env" and "A secret.",
    )
    agent = make_agent([call("read", path="a"), call("read", path=".env")], tools=[read], rules=[allow("*")])
    assert [each.reason for each in agent.invoke("Go.", "t").pending] == ["A secret."] and results(agent) == ["text"]


@pytest.mark.parametrize(
    ("rule", "risk", "ending"),
    [
        (allow(task=True), "high", "done"),
        (ask(None, "risk == medium", task=True), "medium", "waiting"),
        (deny(None, "risk == high", task=True), "high", "stopped"),
        (allow("*"), "high", "waiting"),
    ],
)
def test_rules_can_settle_the_task_gate(make_agent, rule, risk, ending):
    assert make_agent(["Done."], routing=routing(risk=risk), rules=[rule]).invoke("Go.").status == ending


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: allow("send", "amount about 5"), "Cannot read"),
        (lambda: allow("send", "amount < 5 and to == a"), "one number"),
        (lambda: deny("send", "to == a and amount > 5"), "separate conditions"),
        (lambda: deny("send", "amout > 5"), "none of: amount, to"),
        (lambda: deny("sends"), "Did you mean send"),
        (lambda: allow(), "either a tool's name"),
    ],
)
def test_a_rule_that_could_never_match_is_refused(make_agent, make, words):
    with pytest.raises(UsageError, match=words):
        make_agent(rules=[make()])


def test_always_holds_for_one_tool_in_one_thread_until_it_is_withdrawn(make_agent, sent):
    def reply(messages):
        return "Sent." if messages[-1].type == "tool" else call("send", to=messages[-1].text)

    agent = make_agent(reply, rules=[deny("send", "to == eve")])
    agent.resume("t", agent.invoke("a", "t").pending[0].approve(by="ann", always=True))
    assert [step.rule for step in agent.invoke("b", "t").steps if step.effect] == ["always send, granted by ann"]
    agent.invoke("eve", "t")
    assert agent.invoke("c", "elsewhere").status == "waiting"
    assert [(grant.tool, grant.by) for grant in agent.grants("t")] == [("send", "ann")]
    assert agent.withdraw_grant("t", "send") and agent.invoke("d", "t").status == "waiting"
    assert [to for to, _ in sent] == ["a", "b"]


def test_unattended_turns_every_ask_into_a_denial(make_agent, sent):
    agent = make_agent([call("send", to="a"), "Could not."], routing=[routing(), routing(risk="high")], unattended=True)
    assert agent.invoke("Pay.", "t").status == "done" and "nobody to ask" in results(agent)[0]
    assert agent.invoke("Delete.", "t").stop_reason == "refused"
    assert not sent and agent.requests("t") == []


@pytest.mark.parametrize("condition", ["path == *.env", "path under ~/notes"])
def test_a_condition_that_looks_like_a_pattern_is_refused_since_it_would_never_match(condition):
    with pytest.raises(UsageError, match="expands neither"):
        deny("act_now", condition)
