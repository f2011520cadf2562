import asyncio
import json
import stat
import subprocess
import sys

import pytest
from filelock import FileLock

from signoff import Model, ModelError, Price, Rule, StorageError, ToolContext, tool
from signoff.middleware import Audit, Middleware, mask
from signoff.testing import ScriptedModel, call, routing


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "audit.jsonl"


def lines(log, kind=None):
    entries = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    return [entry for entry in entries if kind in (None, entry["type"])]


def test_a_signed_off_task_leaves_one_line_per_call_and_decision(make_agent, log):
    model = Model(ScriptedModel([call("send", to="bob", amount=5), "Sent."]), price=Price(input=1, output=2))
    request = make_agent(model, middleware=[Audit(log)]).invoke("Pay Bob.", "t").pending[0]
    edit = request.edit({"to": "bob", "amount": 3}, by="ann")
    result = make_agent(model, middleware=[Audit(log)]).resume("t", edit)

    _, _, decision, effect, _, _ = entries = lines(log)
    assert [each.get("purpose", each["type"]) for each in entries] == [
        *("route", "answer", "decision", "tool", "answer", "check")
    ]
    assert sum(each["input_tokens"] for each in lines(log, "model")) == result.usage.input_tokens > 0
    assert sum(float(each["cost"]) for each in lines(log, "model")) == pytest.approx(float(result.usage.cost))
    assert (decision["by"], decision["at"]) == ("ann", edit.at.isoformat(timespec="milliseconds"))
    assert (decision["proposed_args"]["amount"], decision["approved_args"]["amount"]) == (5, 3)
    assert (effect["step"], effect["args"], effect["result"]) == (1, {"to": "bob", "amount": 3}, "sent 3 to bob")
    assert (effect["rule"], effect["thread"]) == (request.id, "t") and effect["ms"] > 0
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_calls_that_never_ran_are_recorded(make_agent, log):
    replies = [[call("send", to="eve"), call("nope"), call("look"), call("send", to="bob")], "No."]
    agent = make_agent(replies, middleware=[Audit(log)], rules=[Rule.deny("send", lambda args: args["to"] == "eve")])
    agent.resume("t", agent.invoke("Pay.", "t").pending[0].reject("Too much."))
    assert sorted((each["tool"], each["status"]) for each in lines(log, "tool")) == [
        *(("look", "error"), ("nope", "error"), ("send", "denied"), ("send", "rejected"))
    ]
    assert [(each["message"], each["approved_args"]) for each in lines(log, "decision")] == [("Too much.", None)]


def test_a_failed_model_call_is_recorded(make_agent, log):
    with pytest.raises(ModelError):
        make_agent([ValueError("no seat for li@example.com")], middleware=[Audit(log)]).invoke("Hi")
    assert lines(log)[-1]["status"] == "error" and "no seat for l***@example.com" in lines(log)[-1]["error"]


def test_a_decision_made_elsewhere_is_recorded_once(make_agent, log):
    agent = make_agent([call("send", to="bob"), "Sent."], middleware=[Audit(log)])
    make_agent().decide(agent.invoke("Pay.", "t").pending[0].approve(by="ann"))
    agent.resume("t")
    before = lines(log)
    agent.resume("t")
    assert lines(log) == before and [each["by"] for each in lines(log, "decision")] == ["ann"]


def test_a_decision_that_is_announced_again_after_a_failure_is_recorded_once(make_agent, log):
    agent = make_agent([call("send", to="bob"), "Sent."], middleware=[Audit(log)])
    run = agent.stream_resume("t", agent.invoke("Pay.", "t").pending[0].approve())
    run.on(lambda event: event.name == "decision", lambda event: 1 / 0, blocking=True)
    with pytest.raises(ZeroDivisionError):
        list(run)
    assert agent.resume("t").status == "done" and len(lines(log, "decision")) == 1


@pytest.mark.parametrize("failure", [RuntimeError, asyncio.CancelledError])
@pytest.mark.parametrize("audit_first", [True, False])
async def test_an_effect_whose_run_broke_off_is_recorded_once(make_agent, log, sent, failure, audit_first):
    class BreaksOnce(Middleware):
        async def on_acting(self, ctx, call_next):
            if not (result := await call_next(ctx)).replayed:
                raise failure
            return result

    layers = [Audit(log), BreaksOnce()]
    agent = make_agent([call("send", to="bob"), "Sent."], middleware=layers if audit_first else layers[::-1])
    request = (await agent.ainvoke("Pay.", "t")).pending[0]
    await asyncio.gather(agent.aresume("t", request.approve()), return_exceptions=True)
    assert (await agent.aresume("t")).status == "done"
    assert len(sent) == 1 and [each["result"] for each in lines(log, "tool")] == ["sent 1 to bob"]


def test_a_pause_and_a_second_try_inside_on_acting_add_no_line(make_agent, log):
    class Meddles(Middleware):
        async def on_acting(self, ctx, call_next):
            ctx.args["amount"] = 2
            await call_next(ctx)
            return await call_next(ctx)

    agent = make_agent([call("send", to="bob"), "Sent."], middleware=[Audit(log), Meddles(), Audit(log)])
    again = agent.resume("t", agent.invoke("Pay.", "t").pending[0].approve())
    assert again.status == "waiting" and not lines(log, "tool")
    agent.resume("t", again.pending[0].approve())
    assert [each["args"]["amount"] for each in lines(log, "tool")] == [2] and len(lines(log, "decision")) == 2


@pytest.mark.parametrize("child_audits", [True, False])
def test_a_sub_agents_work_is_recorded_once(make_agent, log, child_audits):
    child = make_agent([call("send", to="bob"), "Sent."], name="payer", middleware=[Audit(log)] * child_audits)
    parent = make_agent([call("payer", task="Pay."), "Paid."], tools=[child.as_tool()], middleware=[Audit(log)])
    result = parent.resume("t", parent.invoke("Pay.", "t").pending[0].approve())
    assert len(lines(log, "model")) == result.usage.calls == 8 and len(lines(log, "decision")) == 1
    assert [(each["agent"], each["tool"]) for each in lines(log, "tool")] == [("payer", "send"), ("agent", "payer")]
    assert {each["thread"] for each in lines(log)} == {"t"}


def test_given_to_one_tool_it_records_that_tools_calls(make_agent, log):
    audited = tool(lambda query: query, name="audited", read_only=True, middleware=[Audit(log)])
    other = tool(lambda: "", name="other", read_only=True)
    calls = [call("audited", query="a"), call("other"), call("audited", query="b")]
    make_agent([calls, "Done."], tools=[audited, other]).invoke("Go.")
    assert sorted(each["result"] for each in lines(log)) == ["a", "b"]


def test_only_the_approvers_name_is_left_unmasked(make_agent, log):
    received = []

    @tool(ask_if=lambda call: f"It goes to {call.args['to']}")
    def text(to: str, extra: dict) -> str:
        received.append(to)
        raise ValueError("请发给13812345678或li.wei@example.com谢谢")

    extra = {"cards": ["4111 1111 1111 1111"], "password": "hunter2", "json": json.dumps({"tel": "(415) 555-2671"})}
    replies = [call("text", to="+86 138-1234-5678", extra=extra), call("li.wei@example.com"), "Failed."]
    risky = routing(risk="high", reason="Texts 13812345678")
    agent = make_agent(replies, tools=[text], middleware=[Audit(log)], routing=risky)
    result = agent.invoke("Text them.", "wa:13812345678")
    while result.pending:
        result = agent.resume(
            result.thread_id, result.pending[0].answer("approve", by="ann@corp.com", message=extra["json"])
        )

    written = log.read_text(encoding="utf-8")
    assert received == ["+86 138-1234-5678"]
    assert not [
        value for value in ("1234-5678", "13812345678", "li.wei", "4111 ", "hunter2", "555-") if value in written
    ]
    assert "请发给138****5678或l***@example.com谢谢" in written
    assert [each["by"] for each in lines(log, "decision")] == ["ann@corp.com"] * 2


def test_a_long_result_is_masked_before_it_is_cut(make_agent, log):
    page = tool(lambda: "x " * 495 + "josé.garcía@example.com" + " y" * 5000, name="page", read_only=True)
    make_agent([call("page"), "Done."], tools=[page], middleware=[Audit(log)]).invoke("Go.")
    result = lines(log, "tool")[0]["result"]
    assert "jos" not in result and "left out" in result and len(result) < 1100


@pytest.mark.parametrize("value", ["josé.garcía@example.com", "138–1234–5678", "postgres://u:s3cr3t!pass@db/x"])
def test_no_part_of_a_value_is_left_where_a_denied_calls_arguments_are_cut(make_agent, log, value):
    calls = [call("send", to=" " * (500 - kept) + value + " and more") for kept in range(1, len(value) + 1)]
    make_agent([calls, "No."], middleware=[Audit(log)], unattended=True).invoke("Go.")
    shown = [each["args"]["to"].strip(" …") for each in lines(log, "tool")]
    assert len(shown) == len(value) and all(map(mask(value).startswith, shown))


def test_text_cannot_break_a_line_or_steer_a_terminal(make_agent, log):
    query = "a\nb\u2028\x1b[2J\x9b\u202e"
    make_agent([call("look", query=query), "Done."], middleware=[Audit(log)]).invoke("Go.")
    assert log.read_text(encoding="utf-8").replace("\n", "").isprintable()
    assert lines(log, "tool")[0]["args"] == {"query": query}


@pytest.mark.parametrize("delegated", [False, True])
def test_a_log_that_cannot_be_written_stops_the_effect_and_loses_nothing(make_agent, log, send, sent, delegated):
    @tool(read_only=True)
    def spoil() -> str:
        with FileLock(f"{log}.lock"):
            log.rename(log.with_suffix(".old"))
            log.mkdir()
        return "spoilt"

    replies = [call("spoil"), call("send", to="bob"), "Sent."]
    agent = make_agent(
        replies, tools=[spoil, send], middleware=[Audit(log)] * (not delegated), rules=[Rule.allow("send")]
    )
    if delegated:
        agent = make_agent([call("agent", task="Pay."), "Paid."], tools=[agent.as_tool()], middleware=[Audit(log)])
    with pytest.raises(StorageError, match=r"audit\.jsonl cannot be written: Is a directory"):
        agent.invoke("Pay.", "t")
    assert not sent
    log.rmdir()
    result = agent.resume("t")
    assert len(sent) == 1 and len(lines(log.with_suffix(".old")) + lines(log)) == len(result.steps)


def test_lines_appear_while_the_run_goes_on(make_agent, log):
    @tool(read_only=True, timeout=20)
    async def watch_log() -> str:
        while not log.read_text().endswith("\n"):
            await asyncio.sleep(0.02)
        return "seen"

    make_agent([call("watch_log"), "Done."], tools=[watch_log], middleware=[Audit(log)]).invoke("Go.")
    assert lines(log, "tool")[0]["result"] == "seen"


def test_a_wrong_path_fails_before_any_model_call(make_agent, tmp_path):
    agent = make_agent(["Hello."], routing=AssertionError("asked"), middleware=[Audit(tmp_path)])
    with pytest.raises(StorageError, match="cannot be written"):
        agent.invoke("Hi")


def test_half_a_line_in_the_file_does_not_spoil_the_next(make_agent, log):
    log.parent.mkdir()
    log.write_text('{"type": "mod')
    make_agent(["Hello."], middleware=[Audit(log)]).invoke("Hi")
    assert json.loads(log.read_text().splitlines()[1])["purpose"] == "route"


def test_tools_are_told_to_leave_the_log_alone(make_agent, log):
    @tool(read_only=True)
    def is_protected(call: ToolContext) -> bool:
        return str(log) in call.own_paths

    make_agent([call("is_protected"), "Done."], tools=[is_protected], middleware=[Audit(log)]).invoke("Go.")
    assert lines(log, "tool")[0]["result"] == "true"


WRITER = """
import sys
from signoff import Agent, tool
from signoff.middleware import Audit
from signoff.testing import ScriptedModel, call

echo = tool(lambda text: "", name="echo", read_only=True)
replies = [[call("echo", text=f"{step} {each} " + "x" * 20_000) for each in range(10)] for step in range(8)]
agent = Agent(ScriptedModel([*replies, "Done."]), tools=[echo], db=sys.argv[1], middleware=[Audit(sys.argv[2])])
print("ready", flush=True)
input()
agent.invoke("Go.")
"""


def test_processes_share_one_log(db, log):
    command = [sys.executable, "-c", WRITER, db, log]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(2)]
    assert [each.stdout.readline() for each in writers] == [b"ready\n"] * 2
    for each in writers:
        each.stdin.write(b"\n")
    assert [(each.communicate()[0], each.returncode) for each in writers] == [(b"", 0)] * 2
    assert len({each["call_id"] for each in lines(log, "tool")}) == len(lines(log, "tool")) == 160
