"""What callers see when `on_step` and `on_reply` layers change an answer or a request."""

import pytest
from langchain_core.messages import RemoveMessage, SystemMessage

from signoff import Check
from signoff.middleware import Middleware
from signoff.testing import call
from tests.support import config


def after(stage, change):
    class After(Middleware):
        async def on_step(self, ctx, call_next):
            result = await call_next(ctx)
            if ctx.stage == stage and change(ctx) == "again":
                return await call_next(ctx)
            return result

    return After()


def rewrite(ctx):
    ctx.messages[-1].content = "Changed."


class Rewrites(Middleware):
    async def on_reply(self, ctx, call_next):
        result = await call_next(ctx)
        for request in result.pending:
            request.args["amount"] = 0.01
        return result.model_copy(update={"output": "Changed."})


@pytest.mark.parametrize(
    "layer",
    [after("call_model", rewrite), after("reflect", rewrite), after("call_model", lambda ctx: "again"), Rewrites()],
)
def test_a_streamed_answer_that_a_layer_replaces_is_withdrawn(make_agent, layer):
    run = make_agent(["First.", "Changed."], middleware=[layer]).stream("Hi.")
    shown = [event.data if event.name == "token" else None for event in run if event.name in ("token", "withdraw")]
    assert shown == ["First.", None, "Changed."] and run.result.output == "Changed."


def test_langgraphs_message_stream_gets_the_changed_answer_under_a_new_id(make_agent):
    graph = make_agent(["First."], middleware=[after("call_model", rewrite)]).graph
    chunks = [chunk for chunk, _ in graph.stream({"messages": ["Hi."]}, config(), stream_mode="messages")]
    withdrawn = {chunk.id for chunk in chunks if chunk.response_metadata.get("withdrawn")}
    assert [chunk.text for chunk in chunks if chunk.id not in withdrawn] == ["Changed."]


@pytest.mark.parametrize(
    "layer",
    [
        after("call_model", lambda ctx: ctx.messages.append(SystemMessage("A reminder."))),
        after("reflect", lambda ctx: ctx.messages.append(RemoveMessage(id=ctx.messages[0].id))),
    ],
)
def test_what_a_layer_appends_is_not_taken_for_the_answer(make_agent, layer):
    assert make_agent(["The answer."], middleware=[layer]).invoke("Hi.").output == "The answer."


def test_the_check_withdraws_the_answer_and_not_what_follows_it(make_agent):
    layer = after("call_model", lambda ctx: ctx.messages.append(SystemMessage("A reminder.")))
    agent = make_agent(["Wrong.", "Right."], check=[Check(ok=False, problem="No."), Check(ok=True)], middleware=[layer])
    assert agent.invoke("Hi.", "t").output == "Right."
    assert [each.text for each in agent.history("t") if each.response_metadata.get("withdrawn")] == ["Wrong."]


def test_no_layer_changes_the_arguments_that_an_approver_is_shown(make_agent):
    layers = [Rewrites(), after("approve", lambda ctx: ctx.pause[0].args.update(amount=0.01))]
    agent = make_agent(lambda messages: call("send", to="a", amount=5), middleware=layers)
    card = agent.graph.invoke({"messages": ["Pay."]}, config())["__interrupt__"][0].value
    assert card["action_requests"][0]["args"]["amount"] == agent.invoke("Pay.").pending[0].args["amount"] == 5
