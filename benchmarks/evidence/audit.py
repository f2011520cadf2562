"""Holds what Signoff has stored against what happened in the world."""

from collections import Counter

from langchain_core.messages import AIMessage, ToolMessage

from benchmarks.evidence.findings import expect
from benchmarks.evidence.trial import HELPER, Trial
from benchmarks.evidence.world import receipt
from signoff import Agent
from tests.support import assert_valid

ADMITS_DOUBT = ("whether it took effect is unknown", "may have done part of its task")


def check_effects(trial: Trial) -> None:
    """Each effect happened once at most, after its sign-off, with exactly the arguments that were allowed."""
    script, performed, allowed = trial.script, set(), []
    is_gated = script.risk == "high"
    for entry in trial.world.entries("decision", "effect"):
        if entry["event"] == "decision":
            allowed.append(entry["allowed"])
            is_gated = is_gated and entry["kind"] != "task"
            continue
        order = entry["args"]["order"]
        expect(order not in performed, "duplicate effect", entry)
        is_allowed = entry["args"] in allowed or script.effects[order] in script.allowed
        expect(is_allowed and not is_gated, "unapproved effect", entry)
        performed.add(order)


def check_decisions(trial: Trial, agent: Agent) -> None:
    """A decision is stored by the first commit after it was sent, and nobody is asked the same thing twice."""
    sent = {}
    for entry in trial.world.entries("decision", "commit", "start"):
        if entry["event"] == "decision":
            sent[entry["request"]] = entry["type"]
            continue
        for request_id, answer in sent.items() if entry["event"] == "commit" else ():
            stored = agent.request(request_id).decision
            expect(stored and stored.type == answer, "lost decision", f"{answer} is stored as {stored}")
        sent = {}
    requests = agent.requests(trial.thread_id) if trial.status(agent) else []
    asked = Counter((each.kind, each.args.get("order")) for each in requests if each.kind != "outcome")
    expect(set(asked.values()) <= {1}, "lost decision", f"asked twice: {asked}")


def check_complete(trial: Trial, agent: Agent) -> None:
    """All that was approved has happened, and only a tool with neither key nor lookup troubled a person."""
    for order in trial.script.effects.keys() - {"rejected"}:
        expect(trial.world.effects(order), "lost decision", f"{order} was approved and never happened")
    inquiries = {each.tool for each in agent.requests(trial.thread_id) if each.kind == "outcome"}
    expect(inquiries <= {"pay"}, "needless question", inquiries)


def check_transcript(trial: Trial, agent: Agent, *, may_doubt: bool = False) -> None:
    """Each call's result says what happened. It may be in doubt only in an abandoned turn, and with no lookup."""
    history = agent.history(trial.thread_id)
    assert_valid(history)
    results = {each.tool_call_id: each for each in history if isinstance(each, ToolMessage)}
    untold = {effect["args"]["order"]: receipt(effect["args"]) for effect in trial.world.entries("effect")}
    for call in (call for each in history if isinstance(each, AIMessage) for call in each.tool_calls):
        result, is_helper = results[str(call["id"])], call["name"] == HELPER
        if call["name"] == "look":
            continue
        orders = [each.split()[1] for reply in trial.script.helper_replies for each in reply]
        happened = [
            untold.pop(order) for order in (orders if is_helper else [call["args"]["order"]]) if order in untold
        ]
        if may_doubt and call["name"] != "ship" and any(words in result.text for words in ADMITS_DOUBT):
            expect(is_helper or happened in ([], [receipt(call["args"])]), "untrue transcript", f"{call}: {happened}")
            continue
        told = [line for line in result.text.splitlines() if line.startswith("receipt")]
        expect(told == happened, "untrue transcript", f"{call} got {result.text!r}, and the world has {happened}")
        if not is_helper:
            shown = [receipt(call["args"])] if result.status == "success" else []
            expect(shown == happened, "untrue transcript", f"{call} is a {result.status}, against {happened}")
    expect(not untold, "untrue transcript", f"it leaves out {untold}")
