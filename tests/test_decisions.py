"""Requests, and what each kind of answer does."""

import time

import pytest

from signoff import (
    AlreadyDecided,
    Decision,
    InvalidDecision,
    Records,
    Rule,
    ThreadWaiting,
    ToolContext,
    UnknownRequest,
    UsageError,
    tool,
)
from signoff.testing import call, routing
from tests.support import assert_valid, config, notes, prompts, results


def test_each_decision_of_a_batch_reaches_its_own_call(make_agent, sent):
    agent = make_agent([[call("send", to=name) for name in "abcd"], "Done."])
    a, b, c, d = agent.invoke("Pay.", "t").pending
    assert not sent
    result = agent.resume("t", [d.respond("Paid in cash."), c.edit({"to": "z"}), b.reject("No."), a.approve()])
    assert (result.status, sent) == ("done", [("a", 1), ("z", 1)])
    first, second, third, fourth = results(agent)
    assert (first, third) == ("sent 1 to a", "sent 1 to z")
    assert "rejected" in second and "No." in second and "Paid in cash." in fourth


def test_a_call_with_no_decision_keeps_waiting_and_holds_back_later_effects(make_agent, sent):
    agent = make_agent([[call("send", to=name) for name in "abc"], "Done."])
    a, b, c = agent.invoke("Pay.", "t").pending
    result = agent.resume("t", a.approve(), c.approve())
    assert (result.status, result.pending, sent) == ("waiting", [b], [("a", 1)])
    assert agent.resume("t").pending == [b]
    agent.resume("t", b.approve())
    assert [to for to, _ in sent] == ["a", "b", "c"]


def test_all_requests_of_a_batch_are_raised_before_an_allowed_effect_runs(make_agent):
    order = []
    agent = make_agent([[call("send", to="ok"), call("send", to="b")]], rules=[Rule.allow("send", "to == ok")])
    agent.on("request", lambda event: order.append("request"), blocking=True)
    agent.on("tool.send.start", lambda event: order.append("effect"), blocking=True)
    agent.invoke("Pay.")
    assert order == ["request", "effect"]


def test_a_repeated_approval_leaves_the_next_action_waiting(make_agent, sent):
    agent = make_agent([call("send", to="a"), call("send", to="b")])
    approval = agent.invoke("Pay.", "t").pending[0].approve(by="ann")
    agent.resume("t", approval)
    with pytest.raises(AlreadyDecided, match="approve by ann"):
        agent.resume("t", approval)
    assert (sent, agent.result("t").status, agent.pending("t")[0].args) == ([("a", 1)], "waiting", {"to": "b"})


def test_a_late_answer_to_a_finished_turn_is_refused(make_agent, sent):
    agent = make_agent([call("send", to="a"), "Not sent."])
    (request,) = agent.invoke("Pay.", "t").pending
    agent.resume("t", request.reject())
    with pytest.raises(AlreadyDecided):
        agent.resume("t", request.approve())
    assert not sent


def test_decisions_are_recorded_all_or_none(make_agent):
    agent = make_agent([[call("send", to="a"), call("send", to="b")]])
    a, b = agent.invoke("Pay.", "t").pending
    with pytest.raises(InvalidDecision, match="amount"):
        agent.resume("t", a.approve(), b.edit({"to": "b", "amount": "lots"}))
    assert agent.pending("t") == [a, b] and agent.result("t").status == "waiting"


def test_a_decision_must_fit_its_request_and_thread(make_agent):
    agent = make_agent([call("send", to="a"), call("send", to="b")])
    (request,) = agent.invoke("Pay.", "t").pending
    agent.invoke("Pay.", "other")
    with pytest.raises(InvalidDecision, match="another thread"):
        agent.resume("other", request.approve())
    with pytest.raises(InvalidDecision, match="takes one of"):
        agent.resume("t", Decision(request_id=request.id, type="retry"))
    with pytest.raises(UnknownRequest):
        agent.resume("t", Decision(request_id="req_0", type="approve"))
    for wrong in (True, "approve", {"type": "approve"}, request):
        with pytest.raises(UsageError, match="made from its request"):
            agent.resume("t", wrong)
    assert len(agent.pending()) == 2


def test_an_edit_is_stored_told_and_its_original_refused(make_agent, sent):
    agent = make_agent([call("send", to="a", amount=5), call("send", amount=5.0, to="a"), "Sent to z."])
    result = agent.resume("t", agent.invoke("Pay.", "t").pending[0].edit({"to": "z", "amount": "7"}))
    assert (result.status, sent) == ("done", [("z", 7)])
    assert agent.history("t")[1].tool_calls[0]["args"] == {"to": "z", "amount": 7}
    assert '"to":"z"' in notes(agent)[0]
    assert "turned this exact call down" in results(agent)[1]


def test_an_edit_is_checked_against_deny_rules(make_agent, sent):
    agent = make_agent([call("send", to="a"), "Denied."], rules=[Rule.deny("send", "amount > 100")])
    agent.resume("t", agent.invoke("Pay.", "t").pending[0].edit({"to": "a", "amount": 101}))
    assert not sent and "not allowed" in results(agent)[0]


def test_a_bad_edit_recorded_without_the_agent_asks_again(make_agent, db, sent):
    agent = make_agent([call("send", to="a")])
    with Records(db) as records:
        records.decide(agent.invoke("Pay.", "t").pending[0].edit({"too": "a"}))
    (again,) = agent.resume("t").pending
    assert not sent and again.args == {"to": "a"} and "The edit cannot run" in again.reason


def test_a_rejected_call_is_refused_for_that_turn_only(make_agent):
    agent = make_agent([call("send", to="a"), call("send", to="a"), "Gave up.", call("send", to="a")])
    assert agent.resume("t", agent.invoke("Pay.", "t").pending[0].reject()).status == "done"
    assert agent.invoke("Pay after all.", "t").status == "waiting"


def test_a_rejection_stays_one_under_a_new_allow_rule(make_agent, sent):
    (request,) = make_agent([call("send", to="a")]).invoke("Pay.", "t").pending
    make_agent(["Rejected."], rules=[Rule.allow("send")]).resume("t", request.reject())
    assert not sent


def test_a_new_deny_rule_beats_an_approval(make_agent, sent):
    (request,) = make_agent([call("send", to="a")]).invoke("Pay.", "t").pending
    result = make_agent(["Denied."], rules=[Rule.deny("send")]).resume("t", request.approve())
    assert not sent and [step.rule for step in result.steps if step.kind == "tool"] == ["deny send"]


def test_a_new_message_is_refused_while_a_request_waits(make_agent):
    agent = make_agent([call("send", to="a")])
    (request,) = agent.invoke("Refund me.", "t").pending
    with pytest.raises(ThreadWaiting, match=request.id):
        agent.invoke("Any update?", "t")
    assert agent.pending("t") == [request] and len(agent.history("t")) == 2


def test_superseding_closes_the_request_as_not_run(make_agent, sent):
    agent = make_agent([call("send", to="a"), "All right."])
    (request,) = agent.invoke("Refund me.", "t").pending
    closed = [event.data for event in agent.stream("Never mind.", "t", supersede=True) if event.name == "decision"]
    assert [(each.id, each.decision.type) for each in closed] == [(request.id, "superseded")]
    assert_valid(prompts(agent)[-1])
    assert results(agent)[0].startswith("Not run")
    with pytest.raises(AlreadyDecided, match="superseded"):
        agent.resume("t", request.approve())
    assert not sent and [each.stop_reason for each in agent.results("t")] == ["superseded", None]


def test_a_request_expires_across_restarts_and_is_not_a_refusal(make_agent, sent):
    (request,) = make_agent([call("send", to="a")], request_ttl=0.5).invoke("Pay.", "t").pending
    time.sleep(0.5)
    later = make_agent(["It expired."])
    assert later.pending() == []
    with pytest.raises(AlreadyDecided, match="expired"):
        later.resume("t", request.approve())
    assert later.resume("t").status == "done"
    assert (later.request(request.id).decision.type, sent) == ("expired", [])
    assert "expired" in results(later)[0] and "rejected" not in results(later)[0]


def test_a_request_says_when_the_same_effect_was_already_performed(make_agent):
    agent = make_agent([call("send", to="a"), "Sent.", call("send", to="a")])
    (first,) = agent.invoke("Pay.", "t").pending
    agent.resume("t", first.approve())
    assert "identical" not in first.reason
    assert "identical call was already performed" in agent.invoke("Pay.", "t").pending[0].reason


@pytest.mark.parametrize("change", ["removed", "parameters"])
def test_a_tool_that_changed_during_the_pause_does_not_run(make_agent, sent, change):
    def send(iban: str) -> None:
        sent.append(iban)

    (request,) = make_agent([call("send", to="a")]).invoke("Pay.", "t").pending
    later = make_agent(["Could not."], tools=[send] if change == "parameters" else [])
    assert later.resume("t", request.approve()).status == "done"
    assert not sent and results(later)[0].startswith("Not run")


def test_the_approver_is_asked_again_when_the_preview_goes_stale(make_agent, sent):
    world = {"price": 10}

    @tool(preview=lambda call: f"It costs {world['price']}.", fingerprint=lambda call: world["price"])
    def buy() -> None:
        sent.append(world["price"])

    agent = make_agent([call("buy"), "Bought."], tools=[buy])
    (first,) = agent.invoke("Buy.", "t").pending
    world["price"] = 99
    (second,) = agent.resume("t", first.approve()).pending
    assert (first.preview, second.preview, sent) == ("It costs 10.", "It costs 99.", [])
    agent.resume("t", second.approve())
    assert sent == [99]


def test_a_tools_check_runs_before_anyone_is_asked(make_agent):
    def total_was_calculated(call: ToolContext):
        return None if f"found {call.args['total']}" in [each.text for each in call.results] else "Calculate it."

    @tool(check=total_was_calculated)
    def order(total: int) -> None: ...

    look = make_agent().settings.tools["look"]
    agent = make_agent(
        [call("order", total=70), [call("look", query="67"), call("order", total=67)]], tools=[look, order]
    )
    assert [each.args for each in agent.invoke("Order.", "t").pending] == [{"total": 67}]
    assert results(agent)[0] == "Not run. Calculate it." and len(agent.requests("t")) == 1


def test_a_high_risk_task_waits_before_any_plan_or_tool_and_approves_no_tool(make_agent, sent):
    agent = make_agent([call("send", to="a")], routing=routing(risk="high", steps=["Send it"]))
    waiting = agent.invoke("Send it out.", "t")
    assert (waiting.pending[0].kind, waiting.plan, prompts(agent)) == ("task", [], [])
    result = agent.resume("t", waiting.pending[0].approve())
    assert (result.pending[0].kind, result.plan, sent) == ("tool", ["Send it"], [])
    assert [step.name for step in result.steps].count("route") == 1


def test_a_rejected_task_stays_rejected_and_the_history_says_so(make_agent):
    agent = make_agent(["Hello."], routing=[routing(risk="high"), routing("simple")])
    result = agent.resume("t", agent.invoke("Delete it all.", "t").pending[0].reject("Too much."))
    assert (result.status, result.stop_reason) == ("stopped", "rejected") and "Too much." in result.output
    assert agent.resume("t") == result
    agent.invoke("Hi.", "t")
    assert "rejected this task" in prompts(agent)[0][1].text


@pytest.mark.parametrize(
    ("first_answer", "follow_up", "asks"),
    [("Which files?", None, False), ("Deleted.", True, False), ("Deleted.", None, True), ("Which?", False, True)],
)
def test_a_follow_up_to_an_approved_task_is_not_asked_about_again(make_agent, first_answer, follow_up, asks):
    agent = make_agent([first_answer, "Done."], routing=routing(risk="high", follow_up=follow_up))
    agent.resume("t", agent.invoke("Delete files.", "t").pending[0].approve())
    assert (agent.invoke("Yes, do it.", "t").status == "waiting") is asks


def test_the_router_sees_what_a_bare_yes_refers_to(make_agent):
    def route(messages):
        return routing(risk="high" if "wipe" in messages[-1].text and "yes" in messages[-1].text else "low")

    agent = make_agent(["Shall I wipe the disk?"], routing=route)
    agent.invoke("Free some space.", "t")
    assert agent.invoke("yes", "t").status == "waiting"


def test_an_unreadable_routing_counts_as_high_risk(make_agent):
    result = make_agent(routing={"risk": "none"}).invoke("Hi.")
    assert (result.status, result.routing.risk) == ("waiting", "high")


def test_the_gate_can_be_replaced(make_agent):
    agent = make_agent(routing=routing(risk="medium"), gate=lambda routing: "refuse" if routing.risk != "low" else "go")
    assert agent.invoke("Change it.").stop_reason == "refused"


@pytest.mark.parametrize("risk", ["low", "high"])
def test_a_new_message_does_not_void_an_approval_that_is_yet_to_be_acted_on(make_agent, sent, risk):
    agent = make_agent([call("send", to="a"), "Sent."], routing=routing(risk=risk))
    agent.decide(agent.invoke("Refund me.", "t").pending[0].approve())
    with pytest.raises(ThreadWaiting, match="Resume it first"):
        agent.invoke("Any update?", "t")
    assert agent.resume("t").status == ("done" if risk == "low" else "waiting")


@pytest.mark.parametrize("hidden", ["\x1b[2K", "\r", "\u202e", "\u200b", "\u3164", "\U000e0100", "\ufe0f"], ids=ascii)
def test_a_card_spells_out_characters_that_could_hide_text(make_agent, hidden):
    buy = tool(lambda: None, name="buy", preview=lambda call: f"a{hidden}b 咖啡 ☕️")
    state = make_agent([call("buy")], tools=[buy]).graph.invoke(
        {"messages": "Buy."}, {"configurable": {"thread_id": "t"}}
    )
    assert (
        state["__interrupt__"][0]
        .value["action_requests"][0]["description"]
        .endswith(f"a{ascii(hidden)[1:-1]}b 咖啡 ☕️")
    )


def test_a_rejected_call_is_not_asked_again_with_its_defaults_spelt_out(make_agent):
    agent = make_agent([call("send", to="a"), call("send", to="a", amount=1), "No."])
    assert agent.resume("t", agent.invoke("Pay.", "t").pending[0].reject()).status == "done"
    assert "already turned this exact call down" in results(agent)[1]


@pytest.mark.parametrize(("answer", "ending"), [("reject", ("stopped", [])), ("approve", ("done", [("a", 1)]))])
def test_a_decision_on_a_task_holds_although_a_layer_rewrites_the_message(make_agent, sent, answer, ending):
    agent = make_agent(
        [call("send", to="a"), "Paid."], routing=[routing(risk="high"), routing()], rules=[Rule.allow("send")]
    )

    @agent.middleware
    async def be_brief(ctx, call_next):
        if ctx.stage == "route":
            ctx.messages[-1].content += " Be brief."
        await call_next(ctx)

    (request,) = agent.invoke("Pay.", "t").pending
    result = agent.resume("t", getattr(request, answer)())
    assert (result.status, sent, result.routing.risk) == (*ending, "high")


def test_a_rejected_task_stays_rejected_when_a_message_is_added_meanwhile(make_agent):
    agent = make_agent(routing=[routing(risk="high"), routing()])
    (request,) = agent.invoke("Pay.", "t").pending
    agent.graph.update_state(config(), {"messages": [("user", "Any news?")]})
    assert agent.resume("t", request.reject()).stop_reason == "rejected"


@pytest.mark.parametrize(("is_rejected", "words"), [(True, "rejected this task"), (False, "(superseded)")])
def test_the_next_turn_is_told_that_the_last_task_got_no_sign_off(make_agent, is_rejected, words):
    agent = make_agent(["None."], routing=[routing(risk="high"), routing()])
    (request,) = agent.invoke("Pay.", "t").pending
    if is_rejected:
        agent.decide(request.reject())
    agent.invoke("Any news?", "t", supersede=not is_rejected)
    task, told, message = prompts(agent)[-1]
    assert (task.text, message.text) == ("Pay.", "Any news?") and words in told.text


def test_an_approved_call_does_not_run_with_another_default(make_agent, sent):
    def pay_in(default):
        def pay(currency: str = default) -> None:
            sent.append(currency)

        return [pay]

    (request,) = make_agent([call("pay")], tools=pay_in("JPY")).invoke("Pay.", "t").pending
    later = make_agent(["Not paid."], tools=pay_in("USD"))
    later.resume("t", request.approve())
    assert request.defaults == {"currency": "JPY"} and not sent and "another default" in results(later)[0]
