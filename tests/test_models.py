"""Requests and replies, against imitations of the providers."""

import asyncio
import gc
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import genai_prices
import httpx2
import pytest
from langchain_core.callbacks import AsyncCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from signoff.core.errors import UsageError
from signoff.core.replies import Prompt
from signoff.core.usage import Price
from signoff.models import Model
from tests.model_server import PROVIDERS, ModelServer, Scripted, call, fail, raw_call, say
from tests.model_wire import ENCRYPTED, SIGNATURE, THOUGHT

PAY = {
    "type": "function",
    "function": {
        "name": "pay",
        "description": "Pays.",
        "parameters": {"type": "object", "properties": {"amount": {"type": "number"}}},
    },
}
streamed_or_not = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
both_apis = pytest.mark.parametrize("api", ["chat", "responses"])


class OtherChat(ChatOpenAI):
    """A subclass is called through LangChain, as any other chat model is."""


def model_of(kind, server, **settings):
    if kind in ("chat", "responses"):
        return Model("m", base_url=server.url, api=kind, **settings)
    chat = {"own": ChatOpenAI, "other": OtherChat}[kind]
    return Model(chat(model="m", base_url=server.url, api_key="k", stream_usage=True, max_retries=0), **settings)


every_kind = pytest.mark.parametrize("kind", ["chat", "responses", "own", "other"])


async def ask(model, streamed=False, messages=None):
    """Returns the reply and its deltas."""
    deltas = []

    async def sink(delta):
        deltas.append(delta)

    prompt = Prompt("Be brief.", messages or [HumanMessage("Pay 12.")], [PAY])
    return await model.ask(prompt, sink if streamed else None), deltas


def joined(deltas, kind="text", index=0):
    return "".join(delta.text for delta in deltas if (delta.kind, delta.index) == (kind, index))


def answered(message):
    """The history after a reply, with new call ids as the agent gives them."""
    message.tool_calls = [each | {"id": f"own_{position}"} for position, each in enumerate(message.tool_calls)]
    results = [ToolMessage("Paid.", tool_call_id=each["id"]) for each in message.tool_calls]
    return [HumanMessage("Pay 12."), message, *results]


@every_kind
@streamed_or_not
async def test_a_reply_has_its_text_calls_and_usage(kind, streamed):
    script = (say("Paying 咖啡.") + call("pay", amount=12) + call("pay", amount=3)).but(usage=(100, 7, 64))
    with ModelServer([script]) as server:
        reply, deltas = await ask(model_of(kind, server), streamed)
    assert (reply.text, reply.flaw, reply.model) == ("Paying 咖啡.", None, "m")
    assert [each["args"] for each in reply.message.tool_calls] == [{"amount": 12}, {"amount": 3}]
    usage = reply.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.estimated) == (100, 7, 64, False)
    assert server.requests[0]["stream"] is streamed
    assert (joined(deltas), joined(deltas, "args", 1)) == (("Paying 咖啡.", '{"amount": 3}') if streamed else ("", ""))


@pytest.mark.parametrize("provider", PROVIDERS)
@streamed_or_not
async def test_each_provider_gets_back_what_it_needs_after_an_edit(provider, streamed):
    script = [(call("pay", amount=1) + call("pay", amount=1)).but(usage=(50, 9, 32)), say("Done.")]
    with ModelServer(script, **PROVIDERS[provider]) as server:
        model = model_of("chat", server)
        first, deltas = await ask(model, streamed)
        first.message.tool_calls[1]["args"] = {"amount": 2}
        second, _ = await ask(model, streamed, answered(first.message))
    sent = server.requests[1]["messages"][2]
    assert [json.loads(each["function"]["arguments"]) for each in sent["tool_calls"]] == [{"amount": 1}, {"amount": 2}]
    assert (first.text, joined(deltas), second.text) == ("", "", "Done.")
    assert (first.usage.input_tokens, first.usage.output_tokens, first.usage.cached_tokens) == (50, 9, 32)
    if field := server.quirks.reasoning_field:
        assert sent[field] in (THOUGHT, [{"type": "reasoning.text", "text": THOUGHT, "index": 0}])
    if server.quirks.signatures:
        assert [each.get("extra_content") for each in sent["tool_calls"]] == [SIGNATURE, None]


@streamed_or_not
async def test_reasoning_items_go_back_in_order_with_the_edited_call(streamed):
    with ModelServer([say("One moment.") + call("pay", amount=1), "Done."], reasoning_field="reasoning") as server:
        model = model_of("responses", server)
        first, deltas = await ask(model, streamed)
        first.message.tool_calls[0]["args"], first.message.content = {"amount": 2}, "[masked]"
        await ask(model, streamed, answered(first.message))
    reasoning, text, sent_call, _ = server.requests[1]["input"][2:]
    assert (reasoning["encrypted_content"], text["content"][0]["text"]) == (ENCRYPTED, "[masked]")
    assert (sent_call["call_id"], sent_call["arguments"]) == ("own_0", '{"amount": 2}')
    assert THOUGHT not in joined(deltas)


async def test_one_providers_reasoning_is_not_sent_to_another():
    with ModelServer([call("pay", amount=1)], **PROVIDERS["deepseek"]) as first, ModelServer(["Done."]) as second:
        reply, _ = await ask(model_of("chat", first))
        await ask(Model("m", base_url=second.url.replace("127.0.0.1", "localhost")), False, answered(reply.message))
    assert THOUGHT not in second.raw[0].decode()


@pytest.mark.parametrize("chunk_size", [1, 3, 100])
@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("<think>Is 1 < 2?</think>\n\nYes.", "Yes."),
        ("\n<think></think>Yes.", "Yes."),
        ("<think>Never ends", ""),
        ("<th> is a table header.", "<th> is a table header."),
        ("Write <think> like this.", "Write <think> like this."),
        ("<", "<"),
    ],
)
async def test_a_leading_think_block_stays_out_of_the_answer(written, shown, chunk_size):
    with ModelServer(lambda _: written, chunk_size=chunk_size) as server:
        whole, _ = await ask(model := model_of("chat", server))
        streamed, deltas = await ask(model, True)
    assert whole.text == streamed.text == joined(deltas) == shown


FLAWED = [
    (raw_call("pay", '{"amount": 12').but(finish="length"), "cut_off", ""),
    (call("pay", amount=12).but(finish="length"), "cut_off", ""),
    (say("It costs").but(finish="length"), "cut_off", "It costs"),
    (raw_call("pay", '{"amount": 12'), "bad_arguments", ""),
    (call("pay", amount=1) + raw_call("pay", "{'amount': 12}"), "bad_arguments", ""),
    (raw_call("pay", '{"amount": NaN}'), "bad_arguments", ""),
    (raw_call("pay", '{"amount": 123456789012345678901234567890}'), "bad_arguments", ""),
    (say(""), "empty", ""),
    (say("\n"), "empty", ""),
    (say("Well").but(finish="content_filter"), "content_filter", "Well"),
]
HIDDEN_BY_LANGCHAIN = [
    (raw_call("pay", "[12]"), "bad_arguments", ""),
    (Scripted(refusal="I cannot help."), "refusal", "I cannot help."),
]


@every_kind
@streamed_or_not
async def test_a_flawed_reply_is_named_and_has_no_calls(kind, streamed):
    cases = FLAWED + HIDDEN_BY_LANGCHAIN * (kind != "other")
    with ModelServer([script for script, _, _ in cases]) as server:
        model = model_of(kind, server)
        replies = [(await ask(model, streamed))[0] for _ in cases]
    assert [(reply.flaw, reply.text) for reply in replies] == [(flaw, text) for _, flaw, text in cases]
    assert not any(reply.message.tool_calls or reply.message.invalid_tool_calls for reply in replies)


@streamed_or_not
async def test_calls_without_arguments_ids_or_indexes_stay_apart(streamed):
    script = raw_call("clock", "") + call("pay", amount=1) + call("pay", amount=1)
    with ModelServer([script], call_ids="none", call_index=False) as server:
        reply, _ = await ask(model_of("chat", server), streamed)
    calls = [(each["name"], each["args"]) for each in reply.message.tool_calls]
    assert calls == [("clock", {}), ("pay", {"amount": 1}), ("pay", {"amount": 1})]


@both_apis
@streamed_or_not
@pytest.mark.parametrize("usage", ["none", "zero"])
async def test_missing_usage_is_estimated_labelled_and_priced(api, streamed, usage):
    with ModelServer(["word " * 100], usage=usage, chunk_size=100) as server:
        model = model_of(api, server, price=Price(input=1, output=1))
        reply, _ = await ask(model, streamed, [HumanMessage("word " * 1000)])
    assert reply.usage.estimated
    assert 1000 < reply.usage.input_tokens < 2000 and 100 < reply.usage.output_tokens < 200
    assert reply.usage.cost == Decimal(reply.usage.total_tokens) / 1_000_000


async def test_the_price_is_the_users_or_the_catalogues_or_unknown():
    with ModelServer(lambda _: say("Hi.").but(usage=(3000, 1000, 2000))) as server:
        own = Model("gpt-4o", base_url=server.url, price=Price(input=2, output=10, cached_input=1))
        listed, unknown = Model("gpt-4o", base_url=server.url), Model("m", base_url=server.url)
        costs = [(await ask(model))[0].usage.cost for model in (own, listed, unknown)]
    assert costs == [Decimal("0.014"), Decimal("0.015"), None]
    assert own.has_price() and listed.has_price()
    assert not unknown.has_price() and not Model("gpt-4o", fallbacks=[unknown]).has_price()
    assert (await listed.window(), await unknown.window()) == (128_000, None)
    assert (await own.estimate(Prompt("", [HumanMessage("Hello")]), "Hi")).cost > 0


HISTORY = [
    HumanMessage([{"type": "text", "text": "Pay 这个"}, {"type": "image_url", "image_url": {"url": "data:,x"}}]),
    AIMessage("One moment.", tool_calls=[{"name": "pay", "args": {"amount": 1, "to": "李"}, "id": "a"}]),
    ToolMessage("", tool_call_id="a", name="pay"),
    AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "b"}]),
    ToolMessage('Paid "1"\n', tool_call_id="b"),
    AIMessage("Paid."),
    HumanMessage("Thanks.", name="ann"),
    HumanMessage("A note."),
]


@both_apis
@streamed_or_not
async def test_the_request_is_the_one_that_chat_openai_sends(api, streamed):
    options = {"tool_choice": {"type": "function", "function": {"name": "pay"}}, "extra_headers": {"X-Run": "1"}}
    with ModelServer(lambda _: "Hi.") as server:
        chat = ChatOpenAI(
            model="gpt-4o",
            base_url=server.url,
            api_key="k",
            use_responses_api=api == "responses",
            temperature=0.5,
            max_tokens=99,
            store=False,
            stream_usage=True,
            extra_body={"top_k": 3},
            default_headers={"X-Team": "a"},
        )
        await chat.ainvoke([SystemMessage("Be brief."), *HISTORY], tools=[PAY], stream=streamed, **options)
        sink = (lambda _: asyncio.sleep(0)) if streamed else None
        await Model(chat).ask(Prompt("Be brief.", HISTORY, [PAY], options), sink)
    plain, ours = server.requests
    assert ours == plain
    for name in ("Authorization", "Content-Type", "X-Team", "X-Run"):
        assert server.headers[1][name] == server.headers[0][name] is not None


async def test_a_header_replaces_its_namesake_in_any_case_and_a_query_may_hold_any_value():
    with ModelServer(["Hi."]) as server:
        settings = {"default_headers": {"authorization": "Bearer own"}, "default_query": {"beta": True}}
        await ask(Model("m", base_url=server.url, api_key="key", **settings))
    assert server.headers[0].get_all("Authorization") == ["Bearer own"]


@both_apis
async def test_each_request_extends_the_one_before_byte_for_byte(api):
    with ModelServer(lambda _: "Hi.") as server:
        model = model_of(api, server)
        for length in (1, 3, 5):
            await ask(model, messages=HISTORY[:length])
        await ask(model_of(api, server), messages=[message.model_copy(deep=True) for message in HISTORY])
    assert all(server.raw[count + 1].startswith(server.raw[count].removesuffix(b"]}")) for count in range(3))


async def test_a_message_changed_in_place_is_sent_as_it_now_is():
    history = [message.model_copy(deep=True) for message in HISTORY]
    with ModelServer(lambda _: "Hi.") as server:
        await ask(model := model_of("chat", server), messages=history)
        history[0].content[0]["text"] = "first"
        history[1].tool_calls[0]["args"]["to"] = "second"
        history[4].content = "third \ud83d"
        await ask(model, messages=history)
    assert all(word in server.raw[1] for word in (b"first", b"second", b"third ?"))


async def test_a_model_keeps_no_message_alive():
    class Part:
        def __deepcopy__(self, _):
            return self

    message = HumanMessage("Hello", additional_kwargs={"part": Part()})
    part = weakref.ref(message.additional_kwargs["part"])
    with ModelServer(["Hi."]) as server:
        model = model_of("chat", server)
        await ask(model, messages=[message])
        del message
        gc.collect()
        assert part() is None


@every_kind
async def test_system_messages_are_folded_into_one_that_comes_first(kind):
    with ModelServer(["Hi.", "Hi."]) as server:
        await ask(model := model_of(kind, server), messages=[HumanMessage("Hi"), SystemMessage("Be kind.")])
        await model.ask(Prompt("", [HumanMessage("Hi")]))
    sent = [[message["content"] for message in server.messages(body)] for body in server.requests]
    assert sent == [["Be brief.\n\nBe kind.", "Hi"], ["Hi"]]


@pytest.mark.parametrize(("name", "field"), [("deepseek-chat", "max_tokens"), ("gpt-5.5", "max_completion_tokens")])
async def test_the_output_limit_has_the_name_that_the_server_reads(name, field):
    with ModelServer(["Hi."]) as server:
        await ask(Model(name, base_url=server.url, max_tokens=50))
    assert {key: value for key, value in server.requests[0].items() if "tokens" in key} == {field: 50}


async def test_responses_is_the_default_only_on_openais_host(monkeypatch):
    with ModelServer(["Hi."]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", " sk-from-env\n")
        await ask(Model("gpt-5.5-codex"))
    assert "messages" in server.requests[0]
    assert server.headers[0]["Authorization"] == "Bearer sk-from-env"
    assert Model("gpt-4o", base_url="https://api.openai.com/v1").chat.use_responses_api


@every_kind
@streamed_or_not
async def test_langchain_callbacks_see_the_call(kind, streamed):
    seen = []

    class Listener(AsyncCallbackHandler):
        async def on_chat_model_start(self, serialized, messages, *, tags, parent_run_id, **_):
            seen.append((len(messages[0]), {"nostream", "mine"} <= set(tags), parent_run_id is not None))

        async def on_llm_new_token(self, token, **_):
            seen.append(token)

        async def on_llm_error(self, error, **_):
            seen.append("error")

    async def work(_):
        await ask(model_of(kind, server, max_retries=1), streamed)

    script = [fail(503, headers={"Retry-After": "0"}), say("Hi.").but(usage=(5, 2, 0))]
    with ModelServer(script) as server, get_usage_metadata_callback() as counted:
        await RunnableLambda(work).ainvoke(None, {"callbacks": [Listener()], "tags": ["mine"]})
    assert [each for each in seen if each] == [(2, True, True), "error", (2, True, True), *["Hi."] * streamed]
    assert counted.usage_metadata["m"]["total_tokens"] == 7


@every_kind
async def test_a_graph_that_streams_messages_neither_makes_a_call_stream_nor_sees_it(kind):
    async def node(_):
        await ask(model := model_of(kind, server), False)
        await ask(model, True)

    graph = StateGraph(MessagesState).add_node("node", node).add_edge(START, "node").compile()
    with ModelServer(["Hi.", "Hi."]) as server:
        assert [each async for each in graph.astream({"messages": []}, stream_mode="messages")] == []
    assert [body["stream"] for body in server.requests] == [False, True]


def test_one_model_serves_many_loops_and_closes_their_connections():
    async def twice():
        return [(await ask(model, streamed))[0].text for streamed in (True, False)]

    with ModelServer(lambda _: "Hi.") as server, ThreadPoolExecutor(3) as threads:
        model = model_of("chat", server)
        assert list(threads.map(lambda _: asyncio.run(twice()), range(6))) == [["Hi.", "Hi."]] * 6
        assert len(server.connections) == 6
        assert server.all_closed()


async def test_many_requests_run_at_once():
    barrier = threading.Barrier(40, timeout=20)
    with ModelServer(lambda _: str(barrier.wait())) as server:
        model = model_of("chat", server)
        replies = await asyncio.gather(*(ask(model) for _ in range(40)))
    assert len({reply.text for reply, _ in replies}) == 40


def test_the_same_source_gives_the_same_model():
    chat = ChatOpenAI(model="m", api_key="k")
    assert Model.of(chat) is Model.of(chat) is Model.of(Model.of(chat))
    assert Model.of("a") is Model.of("a") is not Model.of("b")


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Model(""), "A model is a name"),
        (lambda: Model(len), "A model is a name"),
        (lambda: Model("m", api="completions"), "'chat' or 'responses'"),
        (lambda: Model(ChatOpenAI(api_key="k"), temperature=0), "Set temperature on the ChatOpenAI"),
        (lambda: Model("m", api_key="k", temperature="hot").chat, "temperature"),
    ],
)
def test_a_bad_setting_is_refused_by_name(build, words):
    with pytest.raises(UsageError, match=words):
        build()


async def test_a_users_own_http_client_and_a_key_that_changes_are_honoured():
    seen, keys = [], iter(["first", "second"])

    async def note(request):
        seen.append(request.url.path)

    with ModelServer(lambda _: "Hi.") as server:
        async with httpx2.AsyncClient(event_hooks={"request": [note]}) as own:
            await Model("m", base_url=server.url, http_async_client=own).ask(Prompt("", [HumanMessage("Hi.")]))
        rotating = Model("m", base_url=server.url, api_key=lambda: next(keys))
        for _ in range(2):
            await rotating.ask(Prompt("", [HumanMessage("Hi.")]))
    assert seen == ["/v1/chat/completions"]
    assert [headers["Authorization"] for headers in server.headers[1:]] == ["Bearer first", "Bearer second"]


async def test_the_environments_proxy_is_used(monkeypatch):
    with ModelServer(["Through the proxy."]) as proxy, ModelServer() as origin:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        reply = await Model("m", base_url=origin.url).ask(Prompt("", [HumanMessage("Hi.")]))
    assert (reply.text, origin.requests) == ("Through the proxy.", [])


@pytest.mark.parametrize("name", ["gpt-5.5", "gemini-2.5-pro", "deepseek-chat", "claude-sonnet-4-5"])
@pytest.mark.parametrize(
    "usage", [(1, 1, 0), (1234, 56, 1000), (200_000, 7, 9), (200_001, 7, 9), (900_000, 5, 800_000)]
)
async def test_a_listed_price_is_the_catalogues_in_every_tier(name, usage):
    with ModelServer([say("Hi.").but(usage=usage)]) as server:
        reply = await Model(name, base_url=server.url).ask(Prompt("", [HumanMessage("Hi.")]))
    tokens = dict(zip(("input_tokens", "output_tokens", "cache_read_tokens"), usage, strict=True))
    assert reply.usage.cost == genai_prices.calc_price(genai_prices.Usage(**tokens), name).total_price
