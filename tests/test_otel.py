import asyncio
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode, get_current_span

from signoff import Budget, ModelError, UsageError, tool, traced
from signoff.middleware import OpenTelemetry, export_run
from signoff.testing import call, routing


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def tracer(exporter, caplog):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    yield provider.get_tracer("test")
    # The SDK logs a bad attribute or context, and does not raise.
    assert not [record for record in caplog.get_records("call") if record.name != "asyncio"]


def named(exporter, name):
    return [span for span in exporter.get_finished_spans() if span.name == name]


def ancestry(exporter, span):
    parent = next((each for each in exporter.get_finished_spans() if span.parent == each.context), None)
    return [*(ancestry(exporter, parent) if parent else []), span.name]


def test_live_spans_join_the_callers_and_are_current_inside_tools(make_agent, tracer, exporter):
    @tool(read_only=True)
    def plain() -> None:
        tracer.start_span("query").end()

    @tool(read_only=True)
    async def awaited() -> None:
        tracer.start_span("fetch").end()

    replies = [[call("plain"), call("awaited")], "Done."]
    with tracer.start_as_current_span("request") as caller:
        make_agent(replies, tools=[plain, awaited], middleware=[OpenTelemetry(tracer)]).invoke("Go.")
        assert get_current_span() is caller
    above = ["request", "invoke_agent agent", "node run_tools"]
    assert ancestry(exporter, named(exporter, "query")[0]) == [*above, "execute_tool plain", "query"]
    assert ancestry(exporter, named(exporter, "fetch")[0]) == [*above, "execute_tool awaited", "fetch"]


def test_sub_agents_and_traced_functions_nest_once(make_agent, tracer, exporter):
    layers = [OpenTelemetry(tracer)]
    child = make_agent(["Four."], name="sums", middleware=layers)
    delegate = tool(traced(lambda: child.invoke("2+2").output), name="ask", read_only=True)
    make_agent([call("ask"), "Four."], tools=[delegate], middleware=layers).invoke("2+2?")
    [inner] = named(exporter, "invoke_agent sums")
    assert ancestry(exporter, inner)[2:] == ["execute_tool ask", "function <lambda>", "invoke_agent sums"]


def test_spans_follow_the_conventions_and_a_pause_is_no_error(make_agent, tracer, exporter):
    agent = make_agent([call("send", to="bob"), "Sent."], middleware=[OpenTelemetry(tracer, content=True)])
    result = agent.resume("t", agent.invoke("Pay.", "t").pending[0].approve())

    spans, runs, chats = (
        exporter.get_finished_spans(),
        *(named(exporter, n) for n in ("invoke_agent agent", "chat scripted")),
    )
    used = {key for span in spans for key in span.attributes if not key.startswith("signoff.")}
    assert len(used) > 10 and used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert {span.status.status_code for span in spans} == {StatusCode.UNSET}
    assert [run.attributes["signoff.status"] for run in runs] == ["waiting", "done"]
    assert {chat.kind for chat in chats} == {SpanKind.CLIENT}
    for level in (runs, chats):
        assert sum(span.attributes["gen_ai.usage.input_tokens"] for span in level) == result.usage.input_tokens
    assert named(exporter, "execute_tool send")[0].attributes["gen_ai.tool.call.result"] == "sent 1 to bob"


def test_a_rejected_call_has_a_span_and_content_is_left_out_by_default(make_agent, tracer, exporter):
    agent = make_agent([call("send", to="bobby"), "Not sent."], middleware=[OpenTelemetry(tracer)])
    agent.resume("t", agent.invoke("Pay.", "t").pending[0].reject())
    [span] = named(exporter, "execute_tool send")
    assert span.attributes["signoff.status"] == "rejected" and span.status.is_unset
    assert ancestry(exporter, span)[1] == "node run_tools" and "bobby" not in span.to_json()


async def test_runs_at_the_same_time_get_a_trace_each(make_agent, tracer, exporter):
    agent = make_agent(lambda _: "Hello.", routing=routing("simple"), middleware=[OpenTelemetry(tracer)])
    await asyncio.gather(*(agent.ainvoke("Hi") for _ in range(4)))
    traces = [run.context.trace_id for run in named(exporter, "invoke_agent agent")]
    assert len(set(traces)) == 4
    assert sorted(chat.context.trace_id for chat in named(exporter, "chat scripted")) == sorted(traces * 2)


@pytest.mark.parametrize("live", [True, False])
def test_errors_are_marked_and_personal_data_is_masked(make_agent, tracer, exporter, live):
    @tool(read_only=True)
    def dial(number: str) -> str:
        raise KeyError(number)

    replies = [call("dial", number="13812345678"), ValueError("no seat for li.wei@example.com")]
    agent = make_agent(replies, tools=[dial], middleware=[OpenTelemetry(tracer, content=True)] * live)
    with pytest.raises(ModelError):
        agent.invoke("Dial.", "13812345678")
    if not live:
        export_run(agent.result("13812345678"), tracer, content=True)

    spans = exporter.get_finished_spans()
    written = "".join(span.to_json() for span in spans)
    assert "13812345678" not in written and "li.wei" not in written
    for span in (named(exporter, "execute_tool dial")[0], named(exporter, "chat scripted")[-1], spans[-1]):
        assert span.status.status_code == StatusCode.ERROR and "***" in span.status.description
        assert span.attributes["error.type"]


def test_a_finished_run_is_exported_with_its_true_times(make_agent, tracer, exporter):
    result = make_agent([call("look", query="oat")], budget=Budget(max_steps=1)).invoke("Price?", "t")
    export_run(result, tracer)

    *children, parent = exporter.get_finished_spans()
    assert [child.name for child in children] == ["chat scripted", "chat scripted", "execute_tool look"]
    for child, step in zip(children, result.steps, strict=True):
        times = [step.started_at.timestamp(), step.ended_at.timestamp()]
        assert [child.start_time / 1e9, child.end_time / 1e9] == pytest.approx(times, abs=2e-6, rel=0)
        assert child.parent == parent.context
    assert (parent.start_time, parent.end_time) == (children[0].start_time, children[-1].end_time)
    assert (parent.attributes["signoff.status"], parent.attributes["signoff.stop_reason"]) == ("stopped", "max_steps")
    assert parent.attributes["gen_ai.usage.output_tokens"] == result.usage.output_tokens > 0


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(UsageError, match=r"\.\[otel\]"):
        OpenTelemetry()
