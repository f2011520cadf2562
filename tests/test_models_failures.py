"""Retries, fallbacks and the errors that remain."""

import asyncio
import gzip
import socket
import traceback

import pytest

from signoff.core.errors import ModelError
from signoff.core.replies import Prompt
from signoff.models import Model
from tests.model_server import PROVIDERS, ModelServer, Scripted, fail, say
from tests.test_models import HISTORY, ask, both_apis, every_kind, joined, model_of, streamed_or_not


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that retries would have waited."""
    recorded, sleep = [], asyncio.sleep

    async def record(seconds):
        recorded.extend([seconds] if seconds else [])
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record)
    return recorded


async def error_of(model, streamed=False):
    with pytest.raises(ModelError) as caught:
        await ask(model, streamed)
    assert "\n" not in str(caught.value)
    return caught.value


GEMINI_PER_MINUTE = "You exceeded your current quota, please check your plan and billing details. Please retry in 7s."
FAILURES = [
    (fail(401, "No."), "auth", 1),
    (fail(400, "API key not valid. Please pass a valid API key."), "auth", 1),
    (fail(429, "You exceeded your current quota.", code="insufficient_quota"), "quota", 1),
    (fail(402, "Insufficient Balance"), "quota", 1),
    (fail(404, "The model `m` does not exist."), "not_found", 1),
    (fail(400, "Unknown\nparameter \x1b[2J"), "bad_request", 1),
    (fail(500, "tools param requires --jinja flag"), "bad_request", 1),
    (fail(400, "Too long.", code="context_length_exceeded"), "overflow", 1),
    (fail(400, "Your input exceeds the context window of this model."), "overflow", 1),
    (fail(429, "Slow down."), "rate_limit", 3),
    (fail(429, GEMINI_PER_MINUTE), "rate_limit", 3),
    (fail(429, "Slow down.", headers={"Retry-After": "3600"}), "rate_limit", 1),
    (Scripted(status=502, body="<html>\nBad gateway</html>"), "server", 3),
]
INSIDE_A_200 = [
    (fail(200, "Insufficient credits", code=402), "quota", 1),
    (fail(200, "Provider returned error", code=502), "server", 3),
    (Scripted(body="<html>Welcome</html>"), "not_found", 1),
]


@every_kind
@streamed_or_not
async def test_a_failure_is_typed_and_retried_only_if_it_may_pass(kind, streamed):
    for script, expected, requests in FAILURES + INSIDE_A_200 * (kind != "other"):
        with ModelServer(lambda _, script=script: script) as server:
            error = await error_of(model_of(kind, server, max_retries=2), streamed)
        assert (error.kind, len(server.requests)) == (expected, requests), error
        assert str(error).isprintable()


async def test_retries_back_off_and_honour_retry_after(waits):
    date = {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}
    script = [fail(500), fail(503), fail(429, headers={"Retry-After": "7"}), fail(429, headers=date), "Hi."]
    with ModelServer(script) as server:
        reply, _ = await ask(model_of("chat", server, max_retries=4))
    assert reply.text == "Hi."
    assert len(waits) == 3 and 0 < waits[0] < waits[1] <= 1 and waits[2] == 7


@both_apis
@pytest.mark.parametrize("fault", [{"break_after": 4}, {"end_after": 4}])
async def test_a_broken_stream_is_taken_back_and_tried_again(api, fault):
    with ModelServer([say("The first attempt.").but(**fault), "The second."]) as server:
        reply, deltas = await ask(model_of(api, server), True)
    restart = [delta.kind for delta in deltas].index("restart")
    assert joined(deltas[:restart]).startswith("The ")
    assert joined(deltas[restart:]) == reply.text == "The second."
    assert (reply.usage.calls, reply.usage.estimated) == (2, True)  # the server bills the broken one too


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/json", '{"choices": [{"message": {"content": "Hi."}}]}'),
        ("text/event-stream", 'data: {"choices": [{"delta": {"content": "Hi."}}]}\n\ndata: [DONE]\n\n'),
    ],
)
async def test_a_compressed_reply_is_read(kind, body):
    headers = {"Content-Type": kind, "Content-Encoding": "gzip"}
    with ModelServer([Scripted(body=gzip.compress(body.encode()), headers=headers)]) as server:
        assert (await ask(model_of("chat", server)))[0].text == "Hi."


async def test_a_blank_body_is_tried_again():
    with ModelServer([Scripted(body=" "), "Second."]) as server:
        assert (await ask(model_of("chat", server)))[0].text == "Second."


async def test_a_broken_body_is_tried_again():
    with ModelServer([say("First.").but(break_after=30), "Second."]) as server:
        assert (await ask(model_of("chat", server)))[0].text == "Second."


async def test_a_connection_lost_after_the_end_of_a_stream_loses_nothing():
    events = 'data: {"choices": [{"delta": {"content": "Hi."}}]}\n\ndata: [DONE]\n\n: more'
    with ModelServer([Scripted(body=events, headers={"Content-Type": "text/event-stream"}, break_after=-2)]) as server:
        assert (await ask(model_of("chat", server), True))[0].text == "Hi."


@both_apis
async def test_an_error_inside_a_stream_is_read(api):
    events = 'data: {"error": {"message": "Insufficient credits", "code": 402}}\n\n'
    with ModelServer([Scripted(body=events, headers={"Content-Type": "text/event-stream"})]) as server:
        assert (await error_of(model_of(api, server), True)).kind == "quota"


@every_kind
@streamed_or_not
async def test_a_silent_server_times_out(kind, streamed):
    silent = say("Hi.").but(**{"chunk_delay" if streamed else "delay": 30})
    with ModelServer([silent]) as server:
        assert (await error_of(model_of(kind, server, timeout=0.05, max_retries=0), streamed)).kind == "timeout"


async def test_an_unreachable_server_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        error = await error_of(Model("m", base_url=f"http://ann:secret@{address}/v1"))
    assert error.kind == "connection"
    assert address in str(error) and "OPENAI_BASE_URL" in str(error) and "secret" not in str(error)


async def test_a_url_without_a_scheme_is_explained():
    assert "starts with http://" in str(await error_of(Model("m", base_url="localhost/v1")))


def test_a_missing_key_is_an_error_only_when_the_model_is_needed(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    model = Model("gpt-5.5", base_url="https://api.openai.com/v1")
    with pytest.raises(ModelError, match="Set OPENAI_API_KEY") as caught:
        _ = model.chat
    assert caught.value.kind == "auth"
    monkeypatch.setenv("OPENAI_API_KEY", "sk-later")
    assert model.chat.openai_api_key.get_secret_value() == "sk-later"


async def test_a_refused_key_is_in_neither_the_error_nor_its_traceback():
    key = "sk-" + "wrong123"
    with ModelServer(api_key="right") as server:
        error = await error_of(model_of("chat", server, api_key=key))
    assert error.kind == "auth"
    assert key not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("provider", PROVIDERS)
@streamed_or_not
async def test_an_overflow_teaches_the_real_window(provider, streamed):
    with ModelServer(context_window=20, **PROVIDERS[provider]) as server:
        model = model_of("chat", server)
        assert (await error_of(model, streamed)).kind == "overflow"
    model.learn_window(500)
    assert await model.window() == 20


async def test_a_named_fallback_shares_the_server_and_restarts_the_stream():
    with ModelServer([say("The first attempt.").but(break_after=3), "Spare."]) as server:
        reply, deltas = await ask(model_of("chat", server, fallbacks=["spare"], max_retries=0), True)
    assert (reply.model, reply.text, server.requests[1]["model"]) == ("spare", "Spare.", "spare")
    assert [delta.kind for delta in deltas].count("restart") == 1


async def test_when_every_model_fails_the_error_names_each_cause():
    with ModelServer([fail(402, "No credit."), fail(404, "No such model.")]) as server:
        error = await error_of(model_of("chat", server, fallbacks=["spare"]))
    assert error.kind == "quota"
    assert "No credit" in str(error) and "No such model" in str(error)


async def test_an_overflow_is_left_to_compression_and_not_to_a_fallback():
    with ModelServer(context_window=20) as server:
        assert (await error_of(model_of("chat", server, fallbacks=["spare"]))).kind == "overflow"
    assert len(server.requests) == 1


async def test_the_sinks_own_error_is_not_retried_and_frees_the_connection():
    async def sink(_):
        raise ConnectionError("The reader left.")

    with ModelServer([say("word " * 500).but(chunk_delay=0.002)]) as server:
        with pytest.raises(ConnectionError, match="reader left"):
            await model_of("chat", server).ask(Prompt("", HISTORY), sink)
        assert len(server.requests) == 1
        assert await asyncio.to_thread(server.all_closed)
