"""The run tree, listeners, streaming and aborting."""

import asyncio
import re
import threading

import pytest

from signoff import Model, ModelError, Rule, ThreadBusy, current_span, root_emitter, tool, traced
from signoff.middleware import Middleware
from signoff.testing import call, routing
from tests import model_server
from tests.model_server import ModelServer
from tests.support import assert_valid, config, prompts, results

LOOK = [call("look", query="x"), "Found it."]


def test_every_span_starts_ends_and_finishes_under_its_parent(make_agent):
    events = list(make_agent(LOOK, name="shop").stream("Go."))
    spans = {event.span.run_id: event.span for event in events}
    for span in spans.values():
        life = [
            event.name
            for event in events
            if event.span is span and event.name in ("start", "success", "error", "finish")
        ]
        assert life == ["start", "success", "finish"]
    parents = {(span.kind, span.name): spans[span.parent_id].name for span in spans.values() if span.parent_id}
    assert (parents["tool", "look"], parents["model", "check"], parents["node", "route"]) == (
        "run_tools",
        "reflect",
        "shop",
    )
    assert len({span.group_id for span in spans.values()}) == 1


def test_a_stream_tells_the_whole_story(make_agent):
    agent = make_agent([call("look", query="x"), call("send", to="a")], routing=routing(steps=["Look"]))
    events = list(agent.stream("Go."))
    story = [
        event.name for event in events if event.name in ("routing", "plan", "tool_args", "tool", "request", "result")
    ]
    assert story == ["routing", "plan", "tool_args", "tool", "tool_args", "request", "result"]
    assert [event.data for event in events if event.name == "usage"][-1].calls == 3
    assert not [event for event in events if event.name == "error"], "a pause is no error"
    assert [event.span.name for event in events if event.name == "finish" and event.span.paused] == ["approve", "agent"]


def test_a_failure_is_an_error_event_and_the_thread_can_be_resumed(make_agent):
    agent, errors = make_agent([ModelError("down"), "Back."]), []
    with pytest.raises(ModelError) as raised:
        for event in agent.stream("Hi."):
            errors += [event.path] if event.name == "error" else []
    assert errors == ["model.answer.error", "node.call_model.error", "agent.agent.error"]
    assert agent.resume(raised.value.thread_id).output == "Back."


@pytest.mark.parametrize(
    ("matcher", "expected"),
    [
        ("start", {"agent.agent.start"}),
        ("tool.look.success", {"tool.look.success"}),
        (re.compile(r"^tool\..*\.(start|finish)$"), {"tool.look.start", "tool.look.finish"}),
        (lambda event: event.span.name == "plan" and event.name == "finish", {"node.plan.finish"}),
    ],
)
def test_a_listener_matches_by_name_path_regex_or_predicate(make_agent, matcher, expected):
    agent, heard = make_agent(LOOK), set()
    agent.on(matcher, lambda event: heard.add(event.path), blocking=True)
    agent.invoke("Go.")
    assert heard == expected


def test_a_star_hears_own_events_and_two_hear_nested_ones_up_to_the_root(make_agent):
    agent, own, nested, everywhere = make_agent(LOOK), set(), set(), set()
    agent.on("*", lambda event: own.add(event.span.kind), blocking=True)
    agent.on("*.*", lambda event: nested.add(event.span.kind), blocking=True)
    undo = root_emitter.on("*.*", lambda event: everywhere.add(event.span.kind), blocking=True)
    agent.invoke("Go.")
    undo()
    assert own == {"agent"} and nested == everywhere == {"agent", "node", "model", "tool"}


def test_priority_once_and_undo(make_agent):
    agent, heard = make_agent(lambda messages: "Hi."), []
    agent.on("start", lambda event: heard.append("low"), blocking=True)
    agent.on("start", lambda event: heard.append("once"), blocking=True, priority=1, once=True)
    undo = agent.on("start", lambda event: heard.append("high"), blocking=True, priority=2)
    agent.invoke("Hi.")
    undo()
    agent.invoke("Hi.")
    assert heard == ["high", "once", "low", "low"]


def test_a_slow_or_failing_listener_neither_holds_up_nor_breaks_the_run(make_agent, caplog):
    agent, go_on, ended, steps = make_agent(LOOK), threading.Event(), threading.Event(), []

    def slow(event):
        go_on.wait(30)
        steps.append(event.data.name)
        if event.data.name == "check":
            ended.set()

    async def failing(event):
        raise ValueError("mail li@example.com")

    agent.on("step", slow)
    agent.on("tool", failing)
    assert (agent.invoke("Go.").status, steps) == ("done", [])
    go_on.set()
    assert ended.wait(30) and steps == ["route", "answer", "look", "answer", "check"]
    assert "A listener failed" in caplog.text and "li@example.com" not in caplog.text


def test_middleware_binds_listeners_once_per_run(make_agent):
    heard = []

    class Listen(Middleware):
        def bind(self, run):
            run.on("result", lambda event: heard.append(event.data.status), blocking=True)

    agent = make_agent([call("send", to="a"), "Sent."], middleware=[Listen()])
    agent.resume("t", agent.invoke("Pay.", "t").pending[0].approve())
    assert heard == ["waiting", "done"]


def test_a_users_own_functions_join_the_tree(make_agent):
    chain = []

    @traced
    def query_database():
        span = current_span()
        while span:
            chain.append(span.name)
            span = span.parent

    agent = make_agent([call("search"), "Done."], tools=[tool(lambda: query_database(), name="search", read_only=True)])

    @traced
    async def workflow():
        return await agent.ainvoke("Go.")

    assert asyncio.run(workflow()).status == "done"
    assert chain == ["query_database", "search", "run_tools", "agent", "workflow"]


async def test_a_run_can_be_iterated_and_then_awaited(make_agent):
    run = make_agent(["Hello there."]).astream("Hi.")
    tokens = [event.data async for event in run if event.name == "token"]
    assert tokens == ["Hello", " there."] and (await run).output == "Hello there."


@pytest.mark.parametrize("how", ["abort", "signal", "leave"])
def test_a_run_cancelled_in_mid_answer_keeps_and_marks_its_partial_text(make_agent, how):
    slow = model_server.say("word " * 2000).but(chunk_delay=0.02)
    with ModelServer([slow, "Whole."]) as server:
        agent, signal = make_agent(Model("m", base_url=server.url)), threading.Event()
        run = agent.stream("Talk.", "t", signal=signal)
        for event in run:
            if event.name == "token":
                if how == "leave":
                    break
                run.abort() if how == "abort" else signal.set()
        assert agent.result("t").stop_reason == "cancelled" and "word" in agent.result("t").output
        partial = agent.history("t")[-1]
        assert partial.response_metadata["interrupted"] and partial.text.startswith("word")
        assert agent.result("t").usage.estimated
        assert agent.resume("t").output == "Whole."


@pytest.mark.parametrize("way_in", ["agent", "graph"])
async def test_a_cancel_in_mid_tool_tells_may_have_run_from_never_started(make_agent, sent, send, way_in):
    started = asyncio.Event()

    async def wire() -> None:
        started.set()
        await asyncio.Event().wait()

    batch = [call("send", to="a"), call("wire"), call("send", to="b")]
    agent = make_agent([batch, "Sorry."], tools=[wire, send], rules=[Rule.allow("*")])
    task = asyncio.create_task(
        agent.ainvoke("Pay.", "t") if way_in == "agent" else agent.graph.ainvoke({"messages": "Pay."}, config())
    )
    await started.wait()
    with pytest.raises(ThreadBusy):
        await agent.ainvoke("Hello?", "t")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert sent == [("a", 1)] and "wire {}: may have run" in agent.result("t").output
    await agent.ainvoke("What happened?", "t")
    assert_valid(prompts(agent)[-1])
    done, unknown, never = results(agent)
    assert done == "sent 1 to a" and "unknown" in unknown and "before this call was started" in never


def test_aborting_reaches_an_agent_that_a_plain_tool_started(make_agent):
    ended, inner_results = threading.Event(), []

    @tool(read_only=True)
    async def hang() -> None:
        run.abort()
        await asyncio.Event().wait()

    @tool(read_only=True)
    def ask_inner() -> None:
        inner_results.append(make_agent([call("hang")], tools=[hang]).invoke("Hang."))
        ended.set()

    run = make_agent([call("ask_inner")], tools=[ask_inner]).stream("Go.")
    assert run.result.stop_reason == "cancelled"
    assert ended.wait(30) and inner_results[0].stop_reason == "cancelled"


def test_a_run_aborted_before_it_starts_keeps_its_message(make_agent):
    agent = make_agent(["Hello."])
    run = agent.stream("Hi.", "t")
    run.abort()
    assert run.result.stop_reason == "cancelled"
    assert agent.resume("t").output == "Hello."
