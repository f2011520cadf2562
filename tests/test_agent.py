"""The main job: a task is routed, planned, acted on and checked."""

import asyncio
import json
import os
import stat
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator

from signoff import Agent, Check, LimitExceeded, Model, ModelError, Plan, ToolContext, UnknownThread, UsageError, tool
from signoff.testing import ScriptedModel, ScriptError, call, routing
from tests import model_server
from tests.model_server import ModelServer
from tests.support import notes, prompts, results

SHOP = """
import sys, json
from signoff import Agent, ToolContext, tool

@tool
def place_order(total: float, call: ToolContext) -> str:
    open(sys.argv[2], "a").write(json.dumps([total, call.context]) + "\\n")
    return "order 7"

agent = Agent("m", tools=[place_order], db=sys.argv[1])
run = agent.stream_resume("t", agent.pending("t")[0].approve(by="ann"))
print("".join(event.data for event in run if event.name == "token"), run.result.status)
"""


def test_another_process_finishes_a_waiting_task_over_http(db, tmp_path):
    @tool
    def place_order(total: float) -> str:
        raise AssertionError("not in this process")

    with ModelServer([model_server.call("place_order", total=67), "Ordered for 67."]) as server:
        agent = Agent(Model("m", base_url=server.url), tools=[place_order], db=db)
        waiting = agent.invoke("Two lattes.", thread_id="t", context={"user": "u-secret"})
        assert (waiting.status, waiting.pending[0].args) == ("waiting", {"total": 67})

        command = [sys.executable, "-W", "error", "-c", SHOP, db, tmp_path / "orders"]
        done = subprocess.run(
            command, env={**os.environ, "OPENAI_BASE_URL": server.url}, capture_output=True, text=True
        )

    assert (done.stdout, done.returncode) == ("Ordered for 67. done\n", 0), done.stderr
    assert json.loads((tmp_path / "orders").read_text()) == [67, {"user": "u-secret"}]
    assert not server.rejected
    assert "u-secret" not in json.dumps(server.requests)
    assert agent.result("t").usage.calls == len(server.requests) == 4
    assert agent.request(waiting.pending[0].id).decision.by == "ann"


def test_a_simple_question_needs_no_plan_and_no_check(make_agent):
    result = make_agent(["Four."], routing=routing("simple", steps=["x"])).invoke("2 + 2?")
    assert (result.status, result.output, result.plan, result.check) == ("done", "Four.", [], None)
    assert [step.name for step in result.steps] == ["route", "answer"]


def test_a_normal_task_adopts_the_routings_steps_as_a_note(make_agent):
    agent = make_agent([call("look", query="oat"), "32."], routing=routing(steps=["Look", "Tell"]))
    result = agent.invoke("Price?", "t")
    assert result.plan == ["Look", "Tell"]
    assert [step.name for step in result.steps] == ["route", "answer", "look", "answer", "check"]
    assert "1. Look\n2. Tell" in notes(agent)[0] and "revise the rest" in notes(agent)[0]
    assert [message.type for message in agent.history("t")] == ["human", "ai", "tool", "ai"]


def test_a_complex_task_gets_a_plan_of_its_own(make_agent):
    agent = make_agent(["Done."], routing=routing("complex"), plan=Plan(steps=["a", "b", "c"]))
    assert agent.invoke("Do much.").plan == ["a", "b", "c"]


def test_a_task_that_needs_no_tools_is_not_planned(make_agent):
    assert make_agent(["A poem."], routing=routing("complex", needs_tools=False)).invoke("A poem.").plan == []


def test_later_turns_see_earlier_ones_and_start_afresh(make_agent):
    agent = make_agent(["Hello Bo.", "Bo."], routing=[routing(steps=["Greet"]), routing("simple")])
    agent.invoke("I am Bo.", "t")
    second = agent.invoke("Who am I?", "t")
    assert prompts(agent)[1][0].text == "I am Bo."
    assert (second.plan, second.usage.calls, second.task) == ([], 2, "Who am I?")
    assert agent.result("t") == second
    assert [(each.id, each.status) for each in agent.threads()] == [("t", "done")]


def test_a_problem_goes_back_to_the_model_once_and_withdraws_the_streamed_answer(make_agent):
    agent = make_agent(["It is 70.", "It is 67."], check=[Check(ok=False, problem="70 is made up"), Check(ok=True)])
    run = agent.stream("Total?", "t")
    shown = [event.data if event.name == "token" else "|" for event in run if event.name in ("token", "withdraw")]
    assert "".join(shown) == "It is 70.|It is 67."
    assert (run.result.output, run.result.check.ok) == ("It is 67.", True)
    assert "70 is made up" in notes(agent)[-1]
    assert agent.history("t")[1].response_metadata["withdrawn"]


def test_the_result_says_when_a_problem_remains(make_agent):
    result = make_agent(["70.", "71."], check=Check(ok=False, problem="wrong")).invoke("Total?")
    assert (result.status, result.output, result.check) == ("done", "71.", Check(ok=False, problem="wrong"))


def test_an_unreadable_check_counts_as_no_check(make_agent):
    result = make_agent(["67."], check={"fine": 1}).invoke("Total?")
    assert (result.status, result.check) == ("done", None)


def test_checks_in_code_run_before_the_models_check(make_agent):
    def quotes_the_tool(answer):
        return None if answer.results[0].text in answer.text else "Quote the result."

    agent = make_agent([call("look", query="oat"), "Dunno.", "I found oat"], checks=[quotes_the_tool])
    result = agent.invoke("Find oat.")
    assert result.output == "I found oat"
    assert [step.name for step in result.steps].count("check") == 1


def test_a_simple_turn_with_a_failure_is_checked(make_agent):
    result = make_agent([call("nothing"), "Sorry."], routing=routing("simple")).invoke("Go.")
    assert result.check == Check(ok=True)


class Order(BaseModel):
    total: int

    @field_validator("total")
    @classmethod
    def _positive(cls, total):
        if total <= 0:
            raise ValueError("must be positive")
        return total


def test_structured_output_is_validated_and_survives_a_pause(make_agent):
    first = make_agent([call("send", to="bo")]).invoke("Pay.", "t", output=Order)
    later = make_agent(["Paid 67."], output=[{"total": -1}, {"total": 67}])
    result = later.resume("t", first.pending[0].approve())
    assert (result.output, result.structured) == ("Paid 67.", Order(total=67))
    assert later.result("t").structured == Order(total=67)


def test_structured_output_that_stays_invalid_stops_the_turn_and_keeps_the_answer(make_agent):
    result = make_agent(["Paid."], output={"total": -1}).invoke("Pay.", output=Order)
    assert (result.stop_reason, result.structured) == ("invalid_output", None)
    assert "must be positive" in result.output and "Paid." in result.output


def test_context_reaches_tools_and_filters_pending(make_agent):
    @tool
    def pay(call: ToolContext) -> str:
        return call.context["tenant"]

    agent = make_agent([call("pay"), call("pay"), "Paid."], tools=[pay])
    agent.invoke("Pay.", "a", context={"tenant": "acme", "user": 1})
    agent.invoke("Pay.", "t", context={"tenant": "zeta"})
    (request,) = agent.pending(context={"tenant": "zeta"})
    agent.resume("t", request.approve())
    assert results(agent) == ["zeta"]
    assert [each.thread_id for each in agent.pending()] == ["a"]


def test_a_retried_call_with_a_message_id_is_harmless(make_agent, sent):
    agent = make_agent([call("send", to="bo"), "Sent.", "Hello."])
    first = agent.invoke("Pay.", message_id="m1")
    assert agent.invoke("Pay.", message_id="m1").pending == first.pending
    agent.resume(first.thread_id, first.pending[0].approve())
    agent.invoke("Hi.", first.thread_id)
    assert agent.invoke("Pay.", message_id="m1").output == "Sent."
    assert len(sent) == 1 and len(agent.history(first.thread_id)) == 6
    with pytest.raises(UsageError, match="another message"):
        agent.invoke("Pay twice.", message_id="m1")


def test_resuming_a_finished_turn_returns_its_result(make_agent):
    agent = make_agent(["Hi."])
    assert agent.invoke("Hi.", "t") == agent.resume("t")


async def test_async_calls_and_a_plain_call_inside_a_running_loop_work(make_agent, sent):
    agent = make_agent([call("send", to="bo"), "Sent.", "Plain."])
    waiting = await agent.ainvoke("Pay.", "t")
    assert (await agent.aresume("t", waiting.pending[0].approve())).output == "Sent."
    assert agent.invoke("Again.", "t").output == "Plain."


def test_many_threads_can_share_one_agent(make_agent):
    agent = make_agent(lambda messages: messages[0].text.upper())
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda number: agent.invoke(f"n{number}").output, range(24)))
    assert outputs == [f"N{number}" for number in range(24)]


def test_a_plain_call_inside_an_async_tool_does_not_deadlock(make_agent):
    inner = make_agent(["inner answer"])

    @tool(read_only=True)
    async def ask_inner() -> str:
        await asyncio.sleep(0)
        return inner.invoke("Hi.").output

    agent = make_agent([call("ask_inner"), "Done."], tools=[ask_inner])
    agent.invoke("Go.", "t")
    assert results(agent) == ["inner answer"]


def test_the_default_database_is_private_and_reading_does_not_create_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = Agent(ScriptedModel(["Hi."]))
    assert agent.pending() == [] and not Path(".signoff").exists()
    agent.invoke("Hi.")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path(".signoff").glob("signoff.db*")}
    assert modes["signoff.db"] == modes["signoff.db-wal"] == 0o600


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"message": "  "}, UsageError, "empty"),
        ({"message": 5}, UsageError, "neither text nor"),
        ({"message": "x" * 20_000_001}, LimitExceeded, "over the limit"),
        ({"message": "\ud800"}, LimitExceeded, "plain JSON"),
        ({"message": "hi", "thread_id": ""}, LimitExceeded, "thread id"),
        ({"message": "hi", "context": {"at": object()}}, LimitExceeded, "plain JSON"),
        ({"message": "hi", "context": json.loads('{"a":' * 70 + "1" + "}" * 70)}, LimitExceeded, "nested deeper"),
        ({"message": "hi", "output": dict}, UsageError, "pydantic"),
        ({"message": "hi", "thread": "t"}, UsageError, "no option 'thread'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause_and_stores_nothing(make_agent, arguments, error, words):
    agent = make_agent()
    with pytest.raises(error, match=words):
        agent.invoke(**arguments)
    assert agent.threads() == []


@pytest.mark.parametrize("method", ["resume", "result", "history"])
def test_an_unknown_thread_is_named(make_agent, method):
    with pytest.raises(UnknownThread, match="'nope'"):
        getattr(make_agent(), method)("nope")


def test_the_scripted_model_fails_on_missing_and_unused_replies(make_agent):
    with pytest.raises(ScriptError, match="run out"):
        make_agent([]).invoke("Hi.")
    model = ScriptedModel(["One.", "Two."])
    make_agent(model).invoke("Hi.")
    with pytest.raises(ScriptError, match="never asked for"):
        model.assert_finished()


FORKING = """
import os, sys
from signoff import Agent
from signoff.testing import ScriptedModel

agent = Agent(ScriptedModel(lambda messages: "Hi."), db=sys.argv[1])
agent.invoke("Hi.", "before")
if not os.fork():
    os._exit(agent.invoke("Hi.", "child").status != "done")
print(os.wait()[1], agent.invoke("Hi.", "after").status, len(agent.threads()))
"""


def test_an_agent_works_on_both_sides_of_a_fork(db):
    done = subprocess.run([sys.executable, "-c", FORKING, db], capture_output=True, text=True, timeout=60)
    assert done.stdout == "0 done 3\n", done.stderr


def test_two_users_with_one_message_id_get_threads_of_their_own(make_agent):
    agent = make_agent(["For the first.", "For the second."])
    answers = [agent.invoke("Hi.", message_id="1", context={"user": user}).output for user in ("u1", "u2", "u1")]
    assert answers == ["For the first.", "For the second.", "For the first."]


def test_a_uuid_names_a_thread(make_agent):
    agent, thread_id = make_agent([call("send", to="a"), "Done."]), uuid.uuid4()
    agent.invoke("Pay.", thread_id)
    agent.decide([request.approve() for request in agent.pending(thread_id)])
    assert agent.resume(thread_id).thread_id == agent.result(thread_id).thread_id == str(thread_id)


def test_a_turn_is_resumed_only_by_the_agent_that_began_it(make_agent, sent):
    (request,) = make_agent([call("send", to="a")], name="shop").invoke("Pay.", "t").pending
    other = make_agent(name="bank")
    with pytest.raises(UsageError, match="belongs to the agent named 'shop'"):
        other.resume("t", request.approve())
    assert other.pending("t") == [request] and not sent


@pytest.mark.parametrize("options", [{"tools": "search"}, {"budget": 5}, {"system_prompt": None}])
def test_an_argument_of_the_wrong_kind_is_named(make_agent, options):
    with pytest.raises(UsageError, match=f"{next(iter(options))} must be"):
        make_agent(**options)


def test_a_negative_limit_is_refused(make_agent):
    with pytest.raises(UsageError, match="limit is a count"):
        make_agent().pending(limit=-1)


def test_a_message_that_the_server_refuses_does_not_block_later_turns(make_agent):
    def reply(messages):
        return ModelError("Bad image.", "bad_request") if "broken" in str(messages) else "Hello."

    agent = make_agent(reply)
    with pytest.raises(ModelError):
        agent.invoke("A broken image.", "t")
    assert agent.invoke("Hi.", "t").output == "Hello." and agent.history("t")[0].text == "A broken image."


@pytest.mark.parametrize(("last_answer", "status"), [("Which account?", "done"), ("Nothing to do.", "waiting")])
def test_only_an_answer_to_its_question_follows_up_on_an_approved_task(make_agent, last_answer, status):
    agent = make_agent([last_answer, "Closed."], routing=routing(risk="high"))
    agent.resume("t", agent.invoke("Close an account.", "t").pending[0].approve())
    assert agent.invoke("The old one.", "t").status == status


@pytest.mark.sqlite_only
def test_finished_runs_leave_no_lock_files_behind(make_agent, db):
    agent = make_agent(lambda messages: "Hi.")
    for _ in range(3):
        agent.invoke("Hello.")
    assert len(os.listdir(f"{db}.locks")) <= 1  # that of the set-up


def test_a_signal_that_is_already_set_loses_no_message(make_agent):
    agent, signal = make_agent(["One.", "Two."]), threading.Event()
    agent.invoke("First.", "t")
    signal.set()
    assert agent.invoke("Second.", "t", signal=signal).stop_reason == "cancelled"
    assert agent.resume("t").output == "Two."
