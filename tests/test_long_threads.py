"""Threads that outgrow the context window, and the space that they take."""

import itertools
import json
import os
import random
from pathlib import Path

import pytest

from signoff import Budget, Model, ModelError, Rule, ThreadBusy, UnknownThread, tool
from signoff.middleware import Middleware
from signoff.testing import call, routing
from tests import model_server
from tests.model_server import ModelServer
from tests.support import assert_valid, prompts


def noise(seed, length=1000):
    return random.Random(seed).randbytes(length // 2).hex()


fetch = tool(lambda page: noise(page), name="fetch", read_only=True)


def is_summary(body):
    return body["messages"][0]["content"].startswith("Summarise")


def chatty(body):
    if is_summary(body):
        return "They talked."
    last = body["messages"][-1]
    turn = last["content"].split()[1] if last["role"] == "user" else ""
    return model_server.call("fetch", page=turn) if turn.endswith("0") else "Noted. " * 20


def talk(make_agent, turns, **options):
    with ModelServer(chatty, routing={"level": "simple"}, context_window=8000) as server:
        agent = make_agent(Model("m", base_url=server.url), tools=[fetch], system_prompt="Be brief.", **options)
        for turn in range(turns):
            assert agent.invoke(f"Turn {turn} {noise(turn, 200)}", "t").status == "done"
    assert not server.rejected
    assert len(agent.history("t")) == turns * 2 + turns // 10 * 2
    return server.asked("answer")


@pytest.mark.parametrize("turns", [120, pytest.param(500, marks=pytest.mark.evidence)])
def test_a_long_thread_works_in_an_8k_window_and_each_request_extends_the_last(make_agent, turns):
    bodies = talk(make_agent, turns, context_window=8000)
    assert 1 <= sum(map(is_summary, bodies)) <= turns // 20
    for before, after in itertools.pairwise(bodies):
        if not (is_summary(before) or is_summary(after)):
            assert json.dumps(after["messages"]).startswith(json.dumps(before["messages"])[:-1])
            assert after["tools"] == before["tools"]


def test_an_unknown_window_is_found_by_its_overflow(make_agent):
    assert any(map(is_summary, talk(make_agent, 90)))


def test_a_summary_keeps_the_task_the_plan_the_decisions_and_the_effects_and_never_parts_a_pair(make_agent, send):
    batches = [[call("fetch", page=f"{step}a"), call("fetch", page=f"{step}b")] for step in range(12)]
    replies = [[call("send", to="ann"), call("send", to="eve")], *batches, "Done."]
    agent = make_agent(replies, tools=[fetch, send], context_window=4000, routing=routing(steps=["Pay first"]))
    to_ann, to_eve = agent.invoke("Pay, then read everything.", "t").pending
    result = agent.resume("t", to_ann.approve(), to_eve.reject("Not her."))
    assert result.status == "done" and sum(step.name == "summary" for step in result.steps) > 1
    for prompt in prompts(agent):
        assert_valid(prompt)
    summary = prompts(agent)[-1][0].text
    for kept in ("A scripted summary.", "Pay, then read everything.", "Pay first", "sent 1 to ann", "reject Not her."):
        assert kept in summary


def test_a_failed_summary_changes_nothing_and_middleware_can_write_its_own(make_agent):
    class Own(Middleware):
        async def on_compress_context(self, ctx, call_next):
            return f"{len(ctx.messages)} messages went."

    replies = [*(call("fetch", page=step) for step in range(12)), "Done."]
    failing = make_agent(replies, tools=[fetch], context_window=4000, summary=ModelError("down"))
    assert failing.invoke("Read.", "t").status == "done" and len(prompts(failing)[-1]) == 25
    own = make_agent(["Hi."], tools=[fetch], context_window=4000, middleware=[Own()])
    own.invoke("Hi.", "t")
    assert "messages went." in prompts(own)[0][0].text and len(prompts(own)[0]) < 10


def test_a_message_too_long_for_the_window_fails_clearly_and_the_thread_goes_on(make_agent):
    with ModelServer(chatty, routing={"level": "simple"}, context_window=4000) as server:
        agent = make_agent(Model("m", base_url=server.url))
        with pytest.raises(ModelError, match="does not fit"):
            agent.invoke("Turn 1 " + noise(1, 40_000), "t")
        assert agent.invoke("Turn 2 shorter", "t").status == "done"


def stored_bytes(agent, db):
    agent.close()
    return sum(path.stat().st_size for path in Path(db).parent.glob(Path(db).name + "*") if path.is_file())


@pytest.mark.sqlite_only
def test_storage_grows_in_line_with_the_steps_and_pruning_gives_it_back(make_agent, tmp_path):
    sizes = []
    for steps in (60, 120):
        db, replies = tmp_path / f"{steps}.db", [*(call("fetch", page=step) for step in range(steps)), "Done."]
        agent = make_agent(replies, tools=[fetch], db=db, budget=Budget(max_steps=None))
        agent.invoke("Read.", "t")
        sizes.append(stored_bytes(agent, db))
    assert sizes[1] < sizes[0] * 2.1
    history = agent.history("t")
    assert agent.prune() > 240 and agent.prune() == 0
    assert stored_bytes(agent, db) < sizes[1] / 2 and agent.history("t") == history


@pytest.mark.parametrize("state", ["waiting", "stopped"])
def test_a_pruned_thread_keeps_its_ledger_and_can_be_resumed(make_agent, sent, state):
    budget = Budget(max_steps=1 if state == "stopped" else None)
    agent = make_agent(
        [call("look", query="x"), call("send", to="a"), "Sent."], routing=routing(steps=["Pay"]), budget=budget
    )
    before = agent.invoke("Pay.", "t")
    assert agent.prune("t") > 0 and agent.result("t") == before
    (request,) = agent.resume("t", budget=Budget()).pending
    agent.prune()
    assert agent.resume("t", request.approve()).output == "Sent." and len(sent) == 1
    assert len(agent.history("t")) == 6 and prompts(agent)[2][:4] == prompts(agent)[1]


def test_deleting_a_thread_removes_everything_about_it_and_nothing_else(make_agent, db, send):
    big = tool(lambda: "needle " * 9000, name="big", read_only=True)
    clerk = make_agent([call("send", to="needle"), "needle"], name="clerk", rules=[Rule.allow("send")])
    replies = [[call("big"), call("clerk", task="needle"), call("send", to="needle")], "needle", "Other."]
    agent = make_agent(replies, tools=[big, send, clerk.as_tool()])
    agent.resume("needle", agent.invoke("needle", "needle").pending[0].approve(by="needle", always=True))
    agent.invoke("Hi.", "other")
    agent.delete_thread("needle")
    with pytest.raises(UnknownThread):
        agent.resume("needle")
    assert [each.id for each in agent.threads()] == ["other"] and len(agent.history("other")) == 2
    if os.path.exists(db):
        assert not any(b"needle" in path.read_bytes() for path in Path(db).parent.glob("test.db*") if path.is_file())


def test_a_running_thread_is_neither_deleted_nor_pruned(make_agent):
    @tool(read_only=True)
    def tidy() -> str:
        with pytest.raises(ThreadBusy):
            agent.delete_thread("t")
        return f"pruned {agent.prune()}"

    agent = make_agent([call("tidy"), "Done."], tools=[tidy])
    agent.invoke("Go.", "t")
    assert agent.history("t")[2].text == "pruned 0"
