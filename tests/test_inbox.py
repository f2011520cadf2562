"""The inbox's server: who may use it, what it shows, and how a decision carries a thread on."""

import asyncio
import getpass
import json
import logging
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from signoff import Budget, OutcomeUnknown, Records, ThreadBusy, UsageError, tool
from signoff.inbox import create_app, serve
from signoff.testing import call, routing
from tests.support import results
from tests.test_inbox_support import TOKENS, eventually, serving

ONE = [call("send", to="shop", amount=5), "Sent."]
TWO = [[call("send", to="a"), call("send", to="b")], "Sent."]


def test_an_approval_runs_the_call_in_the_name_of_the_tokens_owner(make_agent, sent):
    agent = make_agent(ONE, routing=routing(steps=["Pay", "Tell"]))
    (request,) = agent.invoke("Pay the shop.", "t").pending
    with serving(agent) as inbox:
        (row,) = inbox.read("waiting")["rows"]
        assert (row["id"], row["task"], row["detail"]) == ("t", "Pay the shop.", "send")
        assert inbox.decide(request, by="support").status_code == 200
        view = inbox.reaches("done")
        assert inbox.read("waiting")["rows"] == []
        assert inbox.read("recent")["rows"][0]["state"] == "done"

    assert (sent, view["output"], agent.request(request.id).decision.by) == ([("shop", 5)], "Sent.", "support")
    (turn,) = view["turns"]
    assert [entry["title"] for entry in turn["entries"]] == [
        *("Routing", "Plan", "Model reply", "Asked to sign off send", "Approved by support"),
        *("send", "Model reply", "Check"),
    ]
    assert f"{agent.result('t').usage.total_tokens:,} tokens" in turn["usage"]


def test_of_answers_that_race_one_wins(make_agent, sent):
    agent = make_agent(ONE)
    (request,) = agent.invoke("Pay.", "t").pending
    with serving(agent) as inbox, ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda type: inbox.decide(request, type).status_code, ["approve", "reject"] * 4))
        inbox.reaches("done")
    assert sorted(statuses) == [200] + [409] * 7
    assert len(sent) == agent.request(request.id).decision.allows


def test_a_batch_is_recorded_whole_or_not_at_all(make_agent, sent):
    agent = make_agent(TWO)
    first, second = ({"request_id": each.id} for each in agent.invoke("Pay.", "t").pending)
    with serving(agent) as inbox:
        refused = inbox.post("decide", answers=[{**first, "type": "approve"}, {**second, "type": "retry"}])
        assert (refused.status_code, len(agent.pending())) == (400, 2)
        inbox.read("decide", answers=[{**first, "type": "respond", "message": "Paid."}, {**second, "type": "approve"}])
        inbox.reaches("done")
    assert sent == [("b", 1)] and results(agent)[0].endswith("Paid.")


def test_an_edit_runs_exactly_as_typed_or_is_refused(make_agent, sent):
    agent = make_agent(ONE)
    (request,) = agent.invoke("Pay.", "t").pending
    refusals = {
        '{"to": "a",': "not valid JSON",
        "[" * 100_000: "not valid JSON",
        "[1]": "must be a JSON object",
        '{"to": "a", "to": "b"}': "'to' twice",
        '{"to": "a", "amount": 0.10000000000000000001}': "would reach the tool as 0.1",
        '{"to": "a", "amount": 1e999}': "would reach the tool as inf",
        '{"to": "a", "amount": NaN}': "plain JSON",
        '{"to": "\\ud800"}': "plain JSON",
        '{"to": "a", "amount": "lots"}': "amount",
    }
    with serving(agent) as inbox:
        for text, problem in refusals.items():
            response = inbox.decide(request, "edit", args_json=text)
            assert response.status_code == 400 and problem in response.json()["error"]
        inbox.decide(request, "edit", args_json='{"to": "café\\r\\n", "amount": 2.50}')
        inbox.reaches("done")
    assert sent == [("café\r\n", 2.5)]


def test_hidden_characters_are_spelt_out_and_survive_an_edit(make_agent):
    to = "a\u202e\x1b[2J\\u202e\U000e0041"
    agent = make_agent([call("send", to=to)])
    agent.invoke("Pay \u202eme.", "t")
    with serving(agent) as inbox:
        argument = inbox.read("cards", thread_id="t")[0]["args"][0]
        answers = [inbox.post(name, thread_id="t").text for name in ("waiting", "recent", "thread", "cards")]
    assert argument["parts"] == ["a", "\\u202e\\x1b", "[2J\\u202e", "\\U000e0041"]
    assert json.loads(argument["json"]) == to
    assert not any("\u202e" in text for text in answers)


def test_always_gives_a_grant_that_can_be_withdrawn(make_agent, sent):
    agent = make_agent([call("send", to="a"), call("send", to="b"), "Sent."])
    (request,) = agent.invoke("Pay.", "t").pending
    with serving(agent) as inbox:
        inbox.decide(request, always=True)
        assert [(each["tool"], each["by"]) for each in inbox.reaches("done")["grants"]] == [("send", "finance")]
        inbox.read("withdraw", thread_id="t", tool="send")
    assert (len(sent), agent.grants("t")) == (2, [])


def test_an_unknown_outcome_takes_no_approval(make_agent):
    attempts = []

    @tool
    def wire() -> str:
        attempts.append(1)
        raise OutcomeUnknown

    agent = make_agent([call("wire"), "Wired."], tools=[wire])
    (inquiry,) = agent.resume("t", agent.invoke("Wire.", "t").pending[0].approve()).pending
    with serving(agent) as inbox:
        assert inbox.decide(inquiry, "approve").status_code == 400
        inbox.decide(inquiry, "happened", message="reference 7")
        inbox.reaches("done")
    assert (attempts, results(agent)) == ([1], ["reference 7"])


@pytest.mark.parametrize("runner", ["the inbox", "another caller"])
def test_a_decision_made_as_a_run_is_ending_is_not_lost(make_agent, sent, runner):
    agent = make_agent(TWO)
    first, second = agent.invoke("Pay.", "t").pending
    has_paused, may_end, was_busy = threading.Event(), threading.Event(), threading.Event()

    async def hold(event):
        has_paused.set()
        await asyncio.to_thread(may_end.wait, 20)

    async def resume(thread_id):
        try:
            return await agent.aresume(thread_id)
        except ThreadBusy:
            was_busy.set()
            raise

    agent.on("result", hold, once=True, blocking=True)
    with serving(agent, resume) as inbox, ThreadPoolExecutor(1) as pool:
        inbox.reaches("waiting")
        inbox.decide(first) if runner == "the inbox" else pool.submit(agent.resume, "t", first.approve())
        assert has_paused.wait(20)
        assert inbox.decide(second).status_code == 200
        assert runner == "the inbox" or was_busy.wait(20)
        may_end.set()
        inbox.reaches("done")
    assert sent == [("a", 1), ("b", 1)]


def test_a_failed_continuation_is_shown_and_can_be_tried_again(make_agent, sent, caplog):
    agent = make_agent([ONE[0], RuntimeError("no route to li@example.com"), "Sent."])
    (request,) = agent.invoke("Pay.", "t").pending
    with serving(agent) as inbox:
        inbox.decide(request)
        view = inbox.reaches("failed")
        assert "no route to li@example.com" in view["output"] and view["can_continue"]
    with serving(agent) as inbox:  # a restart does not forget it
        assert eventually(lambda: inbox.read("waiting")["rows"])[0]["state"] == "failed"
        inbox.read("continue", thread_id="t")
        inbox.reaches("done")
        assert inbox.read("waiting")["rows"] == []
    assert len(sent) == 1
    assert "could not continue" in caplog.text and "li@example.com" not in caplog.text


def test_a_failure_is_forgotten_once_someone_else_carries_on(make_agent):
    async def resume(thread_id):
        raise UsageError("Not this agent.")

    agent = make_agent(ONE)
    (request,) = agent.invoke("Pay.", "t").pending
    with serving(agent, resume) as inbox:
        inbox.decide(request)
        assert inbox.reaches("failed")["output"] == "Not this agent."
        agent.resume("t")
        assert (inbox.read("waiting")["rows"], inbox.read("thread", thread_id="t")["state"]) == ([], "done")


def test_start_up_continues_what_was_decided_and_nothing_else(make_agent, db, sent):
    def reply(messages):
        return "Sent." if messages[-1].type == "tool" else [call("send", to=to) for to in messages[-1].text.split()]

    agent, continued = make_agent(reply), []
    agent.decide(agent.invoke("a", "decided").pending[0].approve())
    agent.decide(agent.invoke("b c", "half").pending[0].approve())
    agent.invoke("d", "undecided")
    agent.invoke("e", "stopped", budget=Budget(max_steps=0))

    async def resume(thread_id):
        continued.append(thread_id)
        return await agent.aresume(thread_id)

    with Records(db) as records, serving(records, resume) as inbox:
        eventually(lambda: len(sent) == 2)
        inbox.reaches("done", "decided")
    assert (sorted(continued), sorted(sent)) == (["decided", "half"], [("a", 1), ("b", 1)])


def test_start_up_reads_the_threads_a_few_at_a_time(make_agent, monkeypatch, sent):
    monkeypatch.setattr("signoff.inbox.backlog.SCAN_BATCH", 2)
    agent = make_agent(lambda messages: "Sent." if messages[-1].type == "tool" else call("send", to="shop"))
    for thread_id in "abcde":
        agent.decide(agent.invoke("Pay.", thread_id).pending[0].approve())
    with serving(agent):
        eventually(lambda: len(sent) == 5)


def test_a_request_that_expires_leaves_the_list_and_its_thread_goes_on(make_agent, sent):
    agent = make_agent([ONE[0], "It expired."], request_ttl=0.3)
    with serving(agent) as inbox:
        inbox.read("waiting")
        agent.invoke("Pay.", "t")
        view = inbox.reaches("done")
        assert (view["verdicts"][0]["text"], view["output"]) == ("Expired", "It expired.")
        assert inbox.read("waiting")["rows"] == []
        assert inbox.decide(agent.requests("t")[0]).status_code == 409
    assert sent == []


def test_an_expired_thread_that_cannot_go_on_is_tried_once(make_agent):
    agent, tried = make_agent(lambda messages: ONE[0], request_ttl=0.3), []

    async def resume(thread_id):
        tried.append(thread_id)
        raise UsageError("Not this agent.")

    agent.invoke("Pay.", "early")
    eventually(lambda: not agent.pending())
    with serving(agent, resume) as inbox:
        inbox.reaches("failed", "early")
        agent.invoke("Pay.", "late")
        inbox.reaches("failed", "late")
    assert tried == ["early", "late"]


def test_stopping_the_inbox_lets_a_running_effect_finish(make_agent):
    @tool
    async def slow() -> str:
        await asyncio.sleep(0.5)
        return "finished"

    agent = make_agent([call("slow"), "Done."], tools=[slow])
    (request,) = agent.invoke("Go.", "t").pending
    with serving(agent) as inbox:
        inbox.decide(request)
    assert (results(agent), agent.result("t").status) == (["finished"], "done")


def test_only_an_approver_on_the_inboxs_own_page_is_heard(make_agent, caplog):
    caplog.set_level(logging.INFO, "uvicorn.access")
    agent = make_agent(ONE)
    (request,) = agent.invoke("Pay.", "li@example.com").pending
    body = {"thread_id": "li@example.com", "tool": "send", "answers": [{"request_id": request.id, "type": "approve"}]}
    strangers = [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer " + TOKENS["finance"][:-1]}, 401),
        ({"Host": "elsewhere.example"}, 421),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ]
    with serving(agent, allowed_hosts=["inbox.example"]) as inbox:
        for name in ("waiting", "recent", "thread", "cards", "decide", "continue", "withdraw"):
            assert inbox.http.get(f"/api/{name}").status_code in (404, 405)
            for headers, status in strangers:
                assert inbox.post(name, headers=headers, **body).status_code == status
        assert inbox.post("decide", answers=[{**body["answers"][0], "by": "someone else"}]).status_code == 400
        for headers in ({"Origin": inbox.url}, {"Host": "inbox.example"}, {"Origin": "https://inbox.example"}):
            assert inbox.post("thread", headers=headers, **body).status_code == 200
        assert "default-src 'none'" in inbox.http.get("/").headers["content-security-policy"]
    assert agent.pending() == [request]
    assert "/api/thread" in caplog.text and "example.com" not in caplog.text and "token" not in caplog.text


def test_bad_calls_get_a_clear_refusal(db):
    with serving(Records(db), print) as inbox:
        assert inbox.post("thread", thread_id="nope").status_code == 404
        assert inbox.post("continue", thread_id="nope").status_code == 404
        assert inbox.post("decide", answers=[{"request_id": "nope", "type": "approve"}]).status_code == 404
        assert "limit" in inbox.post("waiting", limit=0).json()["error"]
        assert inbox.post("thread", thread_id="x" * 21_000_000).status_code == 413


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"resume": None}, "needs an Agent"),
        ({"approvers": {"finance": "short"}}, "at least 16"),
        ({"approvers": {"finance": "x" * 16, "support": "x" * 16}}, "same token"),
        ({"allowed_hosts": ["https://inbox.example"]}, "bare names"),
    ],
)
def test_a_bad_set_up_is_refused(db, options, problem):
    with pytest.raises(UsageError, match=problem):
        create_app(Records(db), **{"resume": print, **options})


def test_a_port_in_use_is_named(db):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="cannot listen"):
        serve(Records(db), print, port=taken.getsockname()[1])


def test_serve_prints_a_working_link_and_nothing_else(db):
    script = "import sys, signoff.inbox; signoff.inbox.serve(signoff.Records(sys.argv[1]), print, port=0)"
    with subprocess.Popen([sys.executable, "-c", script, db], stdout=-1, stderr=subprocess.STDOUT, text=True) as child:
        try:
            url, token = re.search(r"(http://127.0.0.1:\d+/)#token=(\S+)", child.stdout.readline()).groups()
            headers = {"Authorization": f"Bearer {token}"}
            page = httpx2.post(f"{url}api/waiting", json={}, headers=headers, trust_env=False, timeout=20).json()
        finally:
            child.send_signal(signal.SIGINT)
        rest = child.stdout.read()
    assert (page["you"], child.returncode) == (getpass.getuser(), 0)
    assert rest == f"Whoever has this link approves as {getpass.getuser()}.\n"


def test_without_the_extra_the_error_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    monkeypatch.delitem(sys.modules, "signoff.inbox")
    with pytest.raises(ImportError, match=r'^The inbox needs an extra.* clone.*pip install "\.\[inbox\]"'):
        import signoff.inbox  # noqa: F401
