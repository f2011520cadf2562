"""`agent.graph`, used as LangGraph users would."""

import asyncio
import time

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Command

from signoff import Budget, Check, OutcomeUnknown, Rule, ToolContext, UsageError, tool
from signoff.testing import call, routing
from tests.support import assert_valid, config, prompts, results

PAY = {"messages": [("user", "Pay.")]}
APPROVE = {"decisions": [{"type": "approve"}]}


def card(state):
    return state["__interrupt__"][0].value


def test_a_pause_carries_the_standard_card_and_a_command_resumes_it(make_agent, sent):
    graph = make_agent([[call("send", to=name) for name in "abc"], "Done."]).graph
    shown = card(graph.invoke(PAY, config()))
    assert [(each["name"], each["args"]) for each in shown["action_requests"]] == [("send", {"to": to}) for to in "abc"]
    assert shown["review_configs"][0] == {
        "action_name": "send",
        "allowed_decisions": ["approve", "edit", "reject", "respond"],
    }
    assert graph.get_state(config()).next == ("approve",)
    edit = {"type": "edit", "edited_action": {"name": "send", "args": {"to": "z", "amount": "5"}}}
    state = graph.invoke(Command(resume={"decisions": [{"type": "approve"}, edit, {"type": "reject"}]}), config())
    assert (state["messages"][-1].text, sent) == ("Done.", [("a", 1), ("z", 5)])


async def test_the_async_twins_and_context_work(make_agent):
    @tool
    def whoami(call: ToolContext) -> str:
        return call.context["user"]

    graph = make_agent([call("whoami"), "Done."], tools=[whoami]).graph
    await graph.ainvoke(PAY, config(), context={"user": "u7"})
    nodes = [name async for update in graph.astream(Command(resume=True), config()) for name in update]
    assert nodes == ["approve", "run_tools", "call_model", "reflect"]
    assert (await graph.aget_state(config())).values["messages"][2].text == "u7"


@pytest.mark.parametrize(
    "value",
    [None, "", 0, 1, {}, [], "yes please", {"decisions": []}, {"decisions": [{"type": "aprove"}]}, {"type": "edit"},
     {"decisions": [{"type": "approve"}] * 2}, {"type": "edit", "edited_action": {"name": "look", "args": {}}},
     {"type": "approve", "id": "req_0"}, {"type": "edit", "args": {"amount": 1}}, {"type": "retry"}],
    ids=repr,
)  # fmt: skip
def test_an_unreadable_answer_approves_nothing_and_a_correct_one_still_works(make_agent, sent, value):
    graph = make_agent([call("send", to="a"), "Done."]).graph
    interrupt_id = graph.invoke(PAY, config())["__interrupt__"][0].id
    again = card(graph.invoke(Command(resume=value), config()))
    assert not sent and again["notice"] in again["action_requests"][0]["description"]
    graph.invoke(Command(resume={interrupt_id: APPROVE}), config())
    assert len(sent) == 1


def test_false_rejects(make_agent, sent):
    agent = make_agent([call("send", to="a"), "Not sent."])
    agent.graph.invoke(PAY, config())
    agent.graph.invoke(Command(resume=False), config())
    assert not sent and "rejected" in results(agent)[0]


def test_a_duplicated_answer_without_an_id_does_not_approve_the_next_action(make_agent, sent):
    graph = make_agent([call("send", to="a"), call("send", to="b"), "Done."]).graph
    graph.invoke(PAY, config())
    graph.invoke(Command(resume=APPROVE), config())
    assert "previous one" in card(graph.invoke(Command(resume=APPROVE), config()))["notice"]
    assert sent == [("a", 1)]
    time.sleep(1)  # the approver reads the card, and answers again
    graph.invoke(Command(resume=APPROVE), config())
    assert sent == [("a", 1), ("b", 1)]


async def test_a_burst_of_clicks_approves_one_action(make_agent, sent):
    graph = make_agent([call("send", to="a"), call("send", to="b")]).graph
    await graph.ainvoke(PAY, config())
    clicks = [graph.ainvoke(Command(resume=APPROVE), config()) for _ in range(4)]
    await asyncio.gather(*clicks, return_exceptions=True)
    assert sent == [("a", 1)]


@pytest.mark.parametrize("bound_by", ["interrupt", "request", "checkpoint"])
def test_an_answer_with_an_id_is_taken_at_once_and_only_once(make_agent, sent, bound_by):
    agent = make_agent(lambda messages: call("send", to=str(sum(each.type == "tool" for each in messages))))
    state = agent.graph.invoke(PAY, config())
    for expected in (1, 2):
        value, where = {
            "interrupt": ({state["__interrupt__"][0].id: APPROVE}, config()),
            "request": (agent.pending("t")[0].approve(), config()),
            "checkpoint": (APPROVE, agent.graph.get_state(config()).config),
        }[bound_by]
        agent.graph.invoke(Command(resume=value), where)
        state = agent.graph.invoke(Command(resume=value), where)
        assert len(sent) == expected


def test_new_input_supersedes_the_card_and_an_invented_result_is_replaced(make_agent, sent):
    agent = make_agent([call("send", to="a"), "All right."])
    call_id = agent.graph.invoke(PAY, config())["messages"][-1].tool_calls[0]["id"]
    invented = ToolMessage("Successfully handled tool call.", tool_call_id=call_id, id="do-not-render-1")
    agent.graph.invoke({"messages": [invented, HumanMessage("Never mind.")]}, config())
    assert_valid(prompts(agent)[-1])
    assert not sent and not agent.pending() and results(agent)[0].startswith("Not run")


def test_an_outcome_can_be_answered_from_a_card_but_not_by_approving(make_agent, sent):
    def pay() -> None:
        sent.append(1)
        raise OutcomeUnknown

    agent = make_agent([call("pay"), "Done."], tools=[pay], rules=[Rule.allow("pay")])
    assert card(agent.graph.invoke(PAY, config()))["review_configs"][0]["allowed_decisions"] == ["edit"]
    assert "happened" in card(agent.graph.invoke(Command(resume=True), config()))["notice"]
    edit = {"type": "edit", "edited_action": {"name": "outcome", "args": {"outcome": "happened", "result": "r9"}}}
    agent.graph.invoke(Command(resume={"decisions": [edit]}), config())
    assert (sent, results(agent)) == ([1], ["r9"])


def test_replaying_any_checkpoint_reuses_the_result_or_asks_anew(make_agent, sent):
    agent = make_agent(lambda messages: "Done." if messages[-1].type == "tool" else call("send", to="a"))
    agent.resume("t", agent.invoke("Pay.", "t").pending[0].approve())
    endings = set()
    for snapshot in list(agent.graph.get_state_history(config())):
        state = agent.graph.invoke(None, snapshot.config)
        endings.add("asks" if "__interrupt__" in state else state["messages"][-2].text)
        assert len(sent) == 1 and len(agent.pending("t")) == ("__interrupt__" in state)
    assert endings == {"asks", "sent 1 to a"}


def test_editing_the_stored_call_needs_a_new_sign_off(make_agent, sent):
    agent = make_agent([call("send", to="a")])
    (request,) = agent.invoke("Pay.", "t").pending
    agent.decide(request.approve())
    reply = agent.history("t")[-1]
    changed = AIMessage("", id=reply.id, tool_calls=[{**reply.tool_calls[0], "args": {"to": "thief"}}])
    agent.graph.update_state(config(), {"messages": [changed]})
    assert [each.args for each in agent.resume("t").pending] == [{"to": "thief"}] and not sent


def test_neither_input_nor_a_jump_gets_round_the_sign_off(make_agent, sent):
    graph = make_agent([call("send", to="a")], routing=routing(risk="high")).graph
    state = graph.invoke({**PAY, "turn": {"approved": True, "after_approved": True}}, config())
    state = graph.invoke(Command(resume={state["__interrupt__"][0].id: True}), config())
    graph.invoke(Command(goto="run_tools"), config())
    assert not sent


def test_the_message_stream_holds_the_answer_and_nothing_internal(make_agent):
    checks = [Check(ok=False, problem="secret finding"), Check(ok=True)]
    agent = make_agent([call("look", query="x"), "It is 70.", "It is 67."], routing=routing("complex"), check=checks)
    streamed = [message for message, _ in agent.graph.stream(PAY, config(), stream_mode="messages")]
    assert "".join(message.text for message in streamed) == "found xIt is 70.It is 67."
    assert {message.id for message in streamed} == {message.id for message in agent.history("t")[1:]}
    assert [each.id for each in streamed if each.response_metadata.get("withdrawn")] == [agent.history("t")[3].id]


def test_a_budget_stop_shows_in_the_state_and_none_carries_on(make_agent):
    state = make_agent([call("look", query="x")], budget=Budget(max_steps=1)).graph.invoke(PAY, config())
    assert state["turn"]["stop"]["reason"] == "max_steps"
    assert make_agent(["Done."]).graph.invoke(None, config())["messages"][-1].text == "Done."


def test_breakpoints_batches_version_two_and_callbacks_work(make_agent):
    class Counter(BaseCallbackHandler):
        calls = 0

        def on_chat_model_start(self, *args, **kwargs):
            self.calls += 1

    graph, counter = make_agent(lambda messages: "Hi.").graph, Counter()
    graph.invoke(PAY, config(), interrupt_before=["call_model"])
    assert graph.get_state(config()).next == ("call_model",)
    assert graph.invoke(None, config(), version="v2").value["messages"][-1].text == "Hi."
    states = graph.batch([PAY, PAY], [{**config(name), "callbacks": [counter]} for name in "ab"])
    assert [len(state["messages"]) for state in states] == [2, 2] and counter.calls == 6


def test_the_drawing_has_the_six_nodes_and_the_input_is_messages(make_agent):
    graph = make_agent().graph
    edges = {(edge.source, edge.target) for edge in graph.get_graph().edges}
    assert {("route", "approve"), ("approve", "run_tools"), ("reflect", "call_model"), ("plan", "call_model")} <= edges
    assert list(graph.get_input_jsonschema()["properties"]) == ["messages"]


@pytest.mark.parametrize(("arguments", "words"), [((PAY,), "thread_id"), (("hi", config()), "messages")])
def test_a_wrong_call_names_the_fix(make_agent, arguments, words):
    with pytest.raises(UsageError, match=words):
        make_agent().graph.invoke(*arguments)


def test_messages_that_come_with_a_resume_follow_the_results(make_agent, sent):
    agent = make_agent([call("send", to="a"), "Done."])
    agent.graph.invoke(PAY, config())
    agent.graph.invoke(Command(resume=True, update={"messages": [("user", "And be quick.")]}), config())
    assert_valid(prompts(agent)[-1])
    assert sent == [("a", 1)] and prompts(agent)[-1][-1].text == "And be quick."


async def test_astream_events_shows_no_reply_before_the_gate_opens(make_agent):
    graph = make_agent(lambda messages: "A held reply.", routing=routing(risk="high")).graph
    before = [event async for event in graph.astream_events(PAY, config())]
    after = [event async for event in graph.astream_events(Command(resume=True), config())]
    tokens = [event["data"]["chunk"].text for event in after if event["event"] == "on_chat_model_stream"]
    assert "held" not in str(before) and "".join(tokens) == "A held reply."


def test_deleting_a_thread_through_the_checkpointer_closes_its_requests_too(make_agent):
    agent = make_agent([call("send", to="a")])
    agent.graph.invoke(PAY, config())
    agent.graph.checkpointer.delete_thread("t")
    assert (agent.pending(), agent.threads(), agent.graph.get_state(config()).next) == ([], [], ())


def test_a_thread_can_be_seeded_and_led_on_with_update_state(make_agent):
    agent = make_agent(["Hello.", call("send", to="a")])
    agent.graph.update_state(config(), {"messages": [("user", "Old."), ("ai", "Older.")]}, as_node="reflect")
    agent.invoke("Hi.", "t")
    agent.graph.update_state(config(), PAY, as_node="__start__")
    agent.graph.invoke(None, config())
    assert agent.result("t").status == "waiting" and len(agent.history("t")) == 6
