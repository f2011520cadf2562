"""Structured output on servers that allow more or less of it, and the doctor."""

import datetime
from dataclasses import dataclass

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from pydantic import BaseModel

from signoff.core.errors import ModelError, UnreadableReply, UsageError
from signoff.core.replies import Prompt
from signoff.core.schemas import Check, Plan, TaskRouting
from signoff.models import Model, ask_structured
from signoff.models.doctor import examine
from tests.model_server import PROVIDERS, ModelServer, Scripted, call, fail, say, structured_mode
from tests.test_models import both_apis, every_kind, model_of


async def get(model, schema=TaskRouting, **options):
    return await ask_structured(model, Prompt("Judge it.", [HumanMessage("A latte.")]), schema, model.ask, **options)


def modes(server):
    return [structured_mode(body)[0] for body in server.requests]


@every_kind
async def test_structured_output_is_a_forced_call_named_after_the_schema(kind):
    with ModelServer(routing={"risk": "high"}) as server:
        assert (await get(model_of(kind, server))).risk == "high"
    assert [structured_mode(body) for body in server.requests] == [("named", "TaskRouting")]


@both_apis
@pytest.mark.parametrize(
    ("quirks", "settled"),
    [
        (PROVIDERS["kimi"], "required"),
        (PROVIDERS["llama.cpp"], "required"),
        (PROVIDERS["qwen"], "json_schema"),
        (PROVIDERS["ollama"], "json_schema"),
        (PROVIDERS["deepseek"], "auto"),
        ({"refuses": ("tools", "json_schema"), "wraps_json": "Here you are:\n```json\n{}\n```"}, "prompted"),
    ],
)
async def test_it_steps_down_to_what_the_server_allows_and_remembers(api, quirks, settled):
    with ModelServer(**quirks) as server:
        model = model_of(api, server)
        assert (await get(model)).risk == "low"
        assert len((await get(model, Plan)).steps) == 2
        server.requests.clear()
        assert (await get(model, Check)).ok
    assert modes(server) == [settled]


async def test_a_chat_model_without_tools_is_prompted():
    assert await get(Model(FakeListChatModel(responses=['{"ok": true}'])), Check) == Check(ok=True)


async def test_junk_replies_now_and_then_do_not_degrade_the_model():
    with ModelServer(routing=["Hello!", {}, {}, "Hello!", {}, {}]) as server:
        model = model_of("chat", server)
        for _ in range(4):
            await get(model)
    assert modes(server) == ["named", "required", "named"] * 2


@pytest.mark.parametrize(
    "failure", [fail(401), fail(402), fail(429), fail(500), fail(400, code="context_length_exceeded")]
)
async def test_a_failure_is_not_taken_for_a_missing_feature(failure):
    with ModelServer(routing=[failure, {}]) as server:
        model = model_of("chat", server, max_retries=0)
        with pytest.raises(ModelError):
            await get(model)
        await get(model)
    assert modes(server) == ["named", "named"]


async def test_a_request_that_is_bad_in_every_mode_teaches_nothing():
    with ModelServer(refuses=("temperature",)) as server:
        model = model_of("chat", server, temperature=0)
        with pytest.raises(ModelError, match="temperature"):
            await get(model)
        server.quirks.refuses = ()
        await get(model)
    assert modes(server)[-1] == "named"


async def test_what_a_fallback_lacks_is_not_held_against_the_model():
    with ModelServer(routing=[fail(503), fail(503), {}]) as server, ModelServer(refuses=("named",)) as spare:
        model = model_of("chat", server, max_retries=0, fallbacks=[Model("spare", base_url=spare.url)])
        for _ in range(3):
            await get(model)
    assert modes(server)[-1] == "named"


@pytest.mark.parametrize("provider", ["openai", "gemini", "deepseek", "qwen"])
async def test_a_validation_error_goes_back_to_the_model(provider):
    with ModelServer(routing=[{"risk": "dire"}, {"risk": "medium"}], **PROVIDERS[provider]) as server:
        assert (await get(model_of("chat", server))).risk == "medium"
    attempt, correction = server.requests[-1]["messages"][-2:]
    assert "dire" in attempt["content"] and "risk: Input should be" in correction["content"]


@pytest.mark.parametrize(
    ("script", "requests", "words"),
    [({"risk": "dire"}, 2, "risk"), ("Hello!", 6, "no complete JSON"), (Scripted(refusal="No."), 1, "refusal")],
)
async def test_the_attempts_are_bounded(script, requests, words):
    with ModelServer(routing=script) as server, pytest.raises(UnreadableReply, match=words):
        await get(model_of("chat", server), attempts=2)
    assert len(server.requests) == requests


class Receipt(BaseModel, strict=True):
    day: datetime.date


@dataclass
class Slip:
    day: datetime.date


DAY = {"title": "A day", "type": "object", "properties": {"day": {"type": "string"}}, "required": ["day"]}


@pytest.mark.parametrize(
    ("schema", "name", "expected"),
    [
        (Receipt, "Receipt", Receipt(day=datetime.date(2030, 1, 2))),
        (Slip, "Slip", Slip(datetime.date(2030, 1, 2))),
        (DAY, "A_day", {"day": "2030-01-02"}),
    ],
)
async def test_a_users_class_or_json_schema_is_validated(schema, name, expected):
    with ModelServer([call(name, day=[]), call(name, day="2030-01-02")]) as server:
        assert await get(model_of("chat", server), schema) == expected
    assert structured_mode(server.requests[0]) == ("named", name)


async def test_an_output_that_is_no_object_is_refused():
    with ModelServer() as server, pytest.raises(UsageError, match="must be an object"):
        await get(model_of("chat", server), {"title": "Days", "type": "array"})


def weather(body):
    return call("get_weather", city="Paris") if "tools" in body and len(body["messages"]) == 1 else say("Hello.")


async def test_the_doctor_reports_what_works():
    with ModelServer(weather, **PROVIDERS["deepseek"]) as server:
        findings = {finding.topic: finding for finding in await examine(Model("gpt-4o", base_url=server.url))}
    assert len(findings) == 6 and all(finding.ok and not finding.advice for finding in findings.values())
    assert "unforced tool" in findings["structured output"].detail


async def test_the_doctor_advises_on_what_is_missing():
    with ModelServer(weather, check="Hello!", refuses=("tools",), usage="none") as server:
        connection, *rest = await examine(model_of("chat", server))
    assert connection.ok
    assert len(rest) == 5 and all(finding.advice and not finding.ok for finding in rest)


async def test_the_doctor_stops_at_a_bad_key():
    with ModelServer(api_key="right") as server:
        (finding,) = await examine(model_of("chat", server, api_key="wrong"))
    assert not finding.ok and "OPENAI_API_KEY" in finding.detail
