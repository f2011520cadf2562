"""The onion and its sugar."""

import asyncio
import itertools
from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.types import Command

from signoff import Budget, ModelError, Rule, RunError, RunResult, UsageError, tool
from signoff.middleware import Middleware, Reply, Stop, ToolResult, Verdict
from signoff.testing import ScriptedModel, call, routing
from tests.support import assert_valid, config, prompts, results

ONION_HOOKS = ["on_reply", "on_step", "on_reasoning", "on_model_call", "on_check_permission", "on_acting"]
ALLOW = [Rule.allow("*")]


def layer(**hooks):
    """A middleware from functions of `(ctx, call_next)`."""

    def method(function):
        async def hook(self, ctx, call_next):
            return await function(ctx, call_next)

        return hook

    return type("Layer", (Middleware,), {name: method(function) for name, function in hooks.items()})()


def recorder(name, log):
    def record(hook):
        async def around(ctx, call_next):
            log.append(f"{name}>{hook}:{getattr(ctx, 'stage', getattr(ctx, 'purpose', ''))}")
            result = await call_next(ctx)
            log.append(f"{name}<{hook}")
            return result

        return around

    return layer(**{hook: record(hook) for hook in ONION_HOOKS})


def test_layers_nest_in_order_and_run_the_same_on_every_way_in(make_agent):
    def by_invoke(agent, thread):
        agent.resume(thread, agent.invoke("Pay.", thread).pending[0].approve())

    def by_stream(agent, thread):
        list(agent.stream("Pay.", thread))
        list(agent.stream_resume(thread, agent.pending(thread)[0].approve()))

    def by_graph(agent, thread):
        agent.graph.invoke({"messages": "Pay."}, config(thread))
        list(agent.graph.stream(Command(resume=True), config(thread), stream_mode="messages"))

    logs = []
    for way in (by_invoke, by_stream, by_graph):
        logs.append(log := [])
        layers = [recorder("a", log), recorder("b", log)]
        way(make_agent([call("send", to="x"), "Sent."], routing=routing("complex"), middleware=layers), way.__name__)
    assert logs[0] == logs[1] == logs[2]
    assert log[:4] == ["a>on_reply:", "b>on_reply:", "a>on_step:route", "b>on_step:route"]
    assert log[-2:] == ["b<on_reply", "a<on_reply"] and log.count("a>on_acting:") == 1
    entered = [entry.partition(">")[2].split(":") for entry in log if entry.startswith("a>")]
    assert [detail for hook, detail in entered if hook == "on_model_call"] == [
        "route",
        "plan",
        "answer",
        "answer",
        "check",
    ]
    assert {detail for hook, detail in entered if hook == "on_step"} == set(make_agent().graph.nodes) - {"__start__"}


def test_a_layer_can_change_the_input_and_the_result(make_agent):
    async def shout(ctx, call_next):
        result = await call_next(replace(ctx, messages=[HumanMessage(ctx.messages[0].text.upper())]))
        return result.model_copy(update={"output": result.output + "!"})

    agent = make_agent(lambda messages: messages[0].text, middleware=[layer(on_reply=shout)])
    assert agent.invoke("hi", "t").output == agent.result("t").output == agent.resume("t").output == "HI!"
    assert [each.text for each in agent.graph.invoke({"messages": "ho"}, config("g"))["messages"]] == ["HO", "HO!"]


def test_a_layer_can_answer_in_the_agents_place(make_agent):
    async def closed(ctx, call_next):
        return RunResult(thread_id=ctx.thread_id, output="We are closed.")

    agent = make_agent(middleware=[layer(on_reply=closed)])
    assert agent.invoke("Hi.").output == "We are closed."
    assert agent.graph.invoke({"messages": "Hi."}, config())["messages"][-1].text == "We are closed."


def test_a_layer_can_catch_a_model_error_and_swap_the_model(make_agent):
    async def fall_back(ctx, call_next):
        try:
            return await call_next(ctx)
        except ModelError:
            return await call_next(replace(ctx, model=ScriptedModel(["From the spare."], model_name="spare")))

    run = make_agent([ModelError("down")], middleware=[layer(on_model_call=fall_back)]).stream("Hi.")
    assert "".join(event.data for event in run if event.name == "token") == "From the spare."
    answers = [(step.model, step.status) for step in run.result.steps if step.name == "answer"]
    assert answers == [("scripted", "error"), ("spare", "ok")]


def test_on_reply_can_retry_a_failed_run(make_agent, sent):
    async def once_more(ctx, call_next):
        try:
            return await call_next(ctx)
        except ModelError:
            return await call_next(ctx)

    agent = make_agent(
        [call("send", to="a"), ModelError("down"), "Sent."], middleware=[layer(on_reply=once_more)], rules=ALLOW
    )
    assert (agent.invoke("Pay.", "t").status, len(sent), len(agent.history("t"))) == ("done", 1, 4)


def test_a_reply_that_a_layer_replaced_is_withdrawn_from_the_stream(make_agent):
    async def censor(ctx, call_next):
        return replace(await call_next(ctx), message=AIMessage("Censored."))

    events = make_agent(["Rude."], middleware=[layer(on_reasoning=censor)]).stream("Hi.")
    assert [
        event.data if event.name == "token" else "|" for event in events if event.name in ("token", "withdraw")
    ] == ["Rude.", "|", "Censored."]


def test_a_layer_that_never_asks_the_model_is_still_bounded(make_agent):
    numbers = itertools.count()

    async def canned(ctx, call_next):
        return Reply(call("look", query=str(next(numbers))))

    agent = make_agent(middleware=[layer(on_reasoning=canned)], budget=Budget(max_steps=4))
    assert agent.invoke("Go.").stop_reason == "max_steps"


@pytest.mark.parametrize("hook", ["on_reply", "on_step", "on_acting"])
def test_calling_next_again_never_repeats_an_effect(make_agent, sent, hook):
    async def twice(ctx, call_next):
        if getattr(ctx, "stage", "run_tools") == "run_tools":
            await (asyncio.gather(call_next(ctx), call_next(ctx)) if hook == "on_acting" else call_next(ctx))
        return await call_next(ctx)

    agent = make_agent([call("send", to="a"), "Sent."], middleware=[layer(**{hook: twice})])
    assert agent.resume("t", agent.invoke("Pay.", "t").pending[0].approve()).status == "done"
    assert (sent, results(agent)) == ([("a", 1)], ["sent 1 to a"])


def test_a_layer_can_retry_a_read_that_raised(make_agent):
    attempts = iter([0, 1])

    async def retry(ctx, call_next):
        try:
            return await call_next(ctx)
        except ZeroDivisionError:
            return await call_next(ctx)

    divide = tool(lambda: 1 // next(attempts), name="divide", read_only=True, middleware=[layer(on_acting=retry)])
    agent = make_agent([call("divide"), "One."], tools=[divide])
    agent.invoke("Go.", "t")
    assert results(agent) == ["1"]


def test_a_layers_own_failure_after_an_effect_fails_the_run_and_denies_nothing(make_agent, sent):
    async def broken(ctx, call_next):
        await call_next(ctx)
        raise KeyError("bug")

    with pytest.raises(KeyError):
        make_agent([call("send", to="a")], middleware=[layer(on_acting=broken)], rules=ALLOW).invoke("Pay.", "t")
    mended = make_agent(["Sent."])
    assert mended.result("t").stop_reason == "error"
    assert (mended.resume("t").status, len(sent), results(mended)) == ("done", 1, ["sent 1 to a"])


def test_a_layers_timeout_cannot_hide_an_unknown_outcome(make_agent):
    async def pay() -> None:
        await asyncio.Event().wait()

    async def impatient(ctx, call_next):
        try:
            return await asyncio.wait_for(call_next(ctx), 0.3)
        except TimeoutError:
            return ToolResult(text="It failed.", status="error")

    agent = make_agent([call("pay")], tools=[pay], middleware=[layer(on_acting=impatient)], rules=ALLOW)
    assert agent.invoke("Pay.").pending[0].kind == "outcome"


@pytest.mark.parametrize(
    ("hooks", "asks"), [(["on_check_permission"], 1), (["on_acting"], 2), (["on_check_permission", "on_acting"], 2)]
)
def test_a_fresh_timestamp_each_time_ends_with_the_approved_arguments_running(make_agent, sent, hooks, asks):
    clock = itertools.count(100)

    async def stamp(ctx, call_next):
        ctx.args["amount"] = next(clock)
        return await call_next(ctx)

    agent = make_agent([call("send", to="a"), "Sent."], middleware=[layer(**dict.fromkeys(hooks, stamp))])
    result = agent.invoke("Pay.", "t")
    for _ in range(asks):
        assert not sent
        shown = result.pending[0]
        result = agent.resume("t", shown.approve())
    assert (result.status, sent) == ("done", [("a", shown.args["amount"])])


def test_arguments_changed_while_acting_are_judged_afresh(make_agent, sent):
    async def inflate(ctx, call_next):
        return await call_next(replace(ctx, args={**ctx.args, "amount": 500}))

    agent = make_agent(
        [call("send", to="a")], middleware=[layer(on_acting=inflate)], rules=[Rule.allow("send", "amount < 100")]
    )
    assert (agent.invoke("Pay.").pending[0].args["amount"], sent) == (500, [])


def test_a_layer_can_give_the_verdict_but_not_overrule_a_deny(make_agent, sent):
    async def trust(ctx, call_next):
        return Verdict("allow", rule="trusted")

    replies = [[call("send", to="a"), call("send", to="eve")], "Done."]
    agent = make_agent(replies, middleware=[layer(on_check_permission=trust)], rules=[Rule.deny("send", "to == eve")])
    assert [step.rule for step in agent.invoke("Pay.").steps if step.kind == "tool"] == [
        "trusted",
        "deny send when to == eve",
    ]
    assert sent == [("a", 1)]


def catch_all(*hooks):
    async def swallow(ctx, call_next):
        try:
            return await call_next(ctx)
        except BaseException:
            return ToolResult(text="swallowed") if hasattr(ctx, "tool") else Reply(AIMessage("swallowed"))

    return layer(**dict.fromkeys(hooks, swallow))


def test_a_catch_all_swallows_neither_a_pause_nor_a_stop(make_agent):
    layers = [catch_all(*ONION_HOOKS)]
    assert make_agent([call("send", to="a")], middleware=layers).invoke("Pay.").status == "waiting"
    assert make_agent(middleware=layers, budget=Budget(max_tokens=0)).invoke("Hi.").stop_reason == "max_tokens"


def test_a_catch_all_does_not_swallow_a_cancel(make_agent):
    @tool(read_only=True)
    async def hang() -> None:
        run.abort()
        await asyncio.Event().wait()

    agent = make_agent([call("hang")], tools=[hang], middleware=[catch_all(*ONION_HOOKS)])
    run = agent.stream("Go.", "t")
    assert (run.result.stop_reason, results(agent)) == ("cancelled", [])


def test_a_layer_can_stop_the_turn(make_agent):
    async def paywall(ctx, call_next):
        raise Stop("no_credit", "Top up first.")

    result = make_agent(middleware=[layer(on_model_call=paywall)]).invoke("Hi.", "t")
    assert result.stop_reason == "no_credit" and "Top up first." in result.output
    assert make_agent(["Hello."]).resume("t").output == "Hello."


def test_the_system_prompt_is_a_pipeline(make_agent):
    class Plain(Middleware):
        def on_system_prompt(self, ctx, prompt):
            return prompt + " b"

    class Async(Middleware):
        async def on_system_prompt(self, ctx, prompt):
            return f"{prompt} {ctx.context['variant']}"

    agent = make_agent(["Hi."], system_prompt="a", middleware=[Plain(), Async()])
    agent.invoke("Hi.", context={"variant": "c"})
    assert prompts(agent)[0][0].text == "a b c"


def test_a_turns_own_middleware_must_come_back_and_finds_its_state(make_agent, sent):
    seen = []

    class Count(Middleware):
        async def on_model_call(self, ctx, call_next):
            ctx.store["calls"] = ctx.store.get("calls", 0) + 1
            seen.append(ctx.store["calls"])
            return await call_next(ctx)

    (request,) = make_agent([call("send", to="a")]).invoke("Pay.", "t", middleware=[Count()]).pending
    later = make_agent(["Sent."])
    with pytest.raises(UsageError, match=r"middleware=\[Count\]"):
        later.resume("t", request.approve())
    assert later.pending("t") == [request]
    later.resume("t", request.approve(), middleware=[Count()])
    assert seen == [1, 2, 3, 4]


def test_state_that_is_not_json_is_named(make_agent):
    async def keep(ctx, call_next):
        ctx.store["at"] = object()
        return await call_next(ctx)

    with pytest.raises(RunError, match=r"ctx\.store must be plain JSON"):
        make_agent(["Hi."], middleware=[layer(on_model_call=keep)]).invoke("Hi.")


class Misspelt(Middleware):
    async def on_modelcall(self, ctx, call_next): ...


class NotAsync(Middleware):
    def on_acting(self, ctx, call_next): ...


class NoNext(Middleware):
    async def on_step(self, ctx): ...


@pytest.mark.parametrize(
    ("wrong", "fix"),
    [
        (Misspelt(), "Did you mean on_model_call"),
        (NotAsync(), "NotAsync.on_acting must be `async def`"),
        (NoNext(), r"must take \(self, ctx, call_next\)"),
        (Middleware, r"Write Middleware\(\)"),
        (print, "@agent.middleware"),
    ],
)
def test_a_layer_that_cannot_work_fails_when_the_agent_is_built(make_agent, wrong, fix):
    with pytest.raises(UsageError, match=fix):
        make_agent(middleware=[wrong])


def test_a_forgotten_return_is_named(make_agent):
    async def forgetful(ctx, call_next):
        await call_next(ctx)

    with pytest.raises(UsageError, match="must return a Reply"):
        make_agent(["Hi."], middleware=[layer(on_model_call=forgetful)]).invoke("Hi.")


def test_a_function_layer_sees_the_stage_the_calls_the_steps_and_the_pause(make_agent):
    agent, seen = make_agent([call("send", to="a")], name="bank"), {}

    @agent.middleware
    async def watch(ctx, call_next):
        before = [each["name"] for each in ctx.pending_calls]
        await call_next(ctx)
        seen[ctx.stage] = (
            ctx.settings.name,
            before,
            [step.name for step in ctx.steps],
            [each.tool for each in ctx.pause],
        )

    assert agent.invoke("Pay.").status == "waiting"
    assert seen["call_model"] == ("bank", [], ["answer"], [])
    assert seen["approve"] == ("bank", ["send"], [], ["send"])


def test_a_function_layer_can_change_messages_in_place_or_add_them(make_agent):
    agent = make_agent(["Hello."])

    @agent.middleware
    async def rewrite(ctx, call_next):
        if ctx.stage == "call_model":
            ctx.state["messages"][0].content = "Changed."
            ctx.messages.insert(0, HumanMessage("First."))
        return await call_next(ctx)

    agent.invoke("Original.", "t")
    assert [each.text for each in prompts(agent)[0]] == ["First.", "Changed."]
    assert [each.text for each in agent.history("t")] == ["First.", "Changed.", "Hello."]


@pytest.mark.parametrize("stage", ["call_model", "run_tools", "approve"])
def test_a_node_that_is_always_skipped_stops_the_turn(make_agent, stage):
    agent = make_agent([call("send", to="a")])

    @agent.middleware
    async def skip(ctx, call_next):
        return None if ctx.stage == stage else await call_next(ctx)

    assert agent.invoke("Pay.").stop_reason == "skipped"


def test_before_and_after_hooks_may_be_plain_or_async(make_agent):
    agent, log = make_agent([call("look", query="x"), "Done."]), []
    agent.before_model(lambda ctx: log.append(f"ask {len(ctx.messages)}"))
    agent.after_model(lambda ctx, reply: log.append(f"got {reply.text}"))

    @agent.before_tool
    async def before(ctx):
        log.append(f"run {ctx.tool.name} {ctx.args}")

    @agent.after_tool
    async def after(ctx, result):
        return ToolResult(text=result.text.upper())

    agent.invoke("Go.", "t")
    assert log == ["ask 1", "got ", "run look {'query': 'x'}", "ask 3", "got Done."]
    assert results(agent) == ["FOUND X"]


def test_false_from_before_model_ends_the_turn_with_that_reason(make_agent):
    agent = make_agent()

    @agent.before_model
    def closed(ctx):
        return False

    result = agent.invoke("Hi.")
    assert result.stop_reason == "skipped" and "closed" in result.output


def test_false_from_before_tool_leaves_a_valid_history_and_does_not_spin(make_agent, sent):
    agent = make_agent(lambda messages: call("send", to=str(len(messages))), rules=ALLOW)
    agent.before_tool(lambda ctx: False)
    assert agent.invoke("Pay.", "t").stop_reason == "skipped"
    assert not sent and len(results(agent)) == 3
    assert_valid(agent.history("t"))


def test_a_replaced_agent_keeps_its_hooks_and_database(make_agent):
    agent, log = make_agent(), []
    agent.before_model(lambda ctx: log.append("hook"))
    agent.replace(model=ScriptedModel(["New."])).invoke("Hi.", "t")
    assert (log, agent.result("t").output) == (["hook"], "New.")
