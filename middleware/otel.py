"""OpenTelemetry spans by the GenAI semantic conventions, live or from a finished run. Personal data is masked."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from signoff.core.errors import UsageError
from signoff.core.masking import mask
from signoff.core.requests import now
from signoff.core.results import RunResult, Step
from signoff.core.spans import Span
from signoff.core.text import clip, storable, to_json
from signoff.middleware.base import Middleware
from signoff.middleware.watch import TEXT_CHARS, Ending, TreeListener, Watched, run_ending, step_ending

if TYPE_CHECKING:
    from opentelemetry import trace
    from opentelemetry.context import Context

OPERATIONS = {"agent": "invoke_agent", "model": "chat", "tool": "execute_tool"}


class OpenTelemetry(Middleware):
    """A live span for each part of the run tree, under the caller's current span.

    Args:
        tracer: By default, one from the global provider.
        content: Also records tools' arguments and results, which the conventions leave to the user's choice.
        provider: The value of `gen_ai.provider.name`.
    """

    def __init__(self, tracer: trace.Tracer | None = None, *, content: bool = False, provider: str = "openai") -> None:
        self._spans, self._watched = _Spans(tracer, content, provider), Watched()

    def bind(self, run: Span) -> None:
        if self._watched.claim(run):
            _Live(run, self._spans)


def export_run(
    result: RunResult, tracer: trace.Tracer | None = None, *, content: bool = False, provider: str = "openai"
) -> None:
    """Records a turn afterwards: one span from its first step to its last, and a child for each step."""
    spans, steps = _Spans(tracer, content, provider), result.steps
    began = min((step.started_at for step in steps), default=now())
    parent = spans.start("agent", "", {"thread_id": result.thread_id}, began)
    for step in steps:
        spans.add_step(step, spans.trace.set_span_in_context(parent))
    spans.end(parent, "agent", run_ending(result, steps), max((step.ended_at for step in steps), default=began))


class _Spans:
    """Puts Signoff's work into the conventions' words."""

    def __init__(self, tracer: trace.Tracer | None, content: bool, provider: str) -> None:
        try:
            from opentelemetry import context, trace
        except ImportError:
            raise UsageError('OpenTelemetry is missing. In a clone of Signoff: pip install ".[otel]"') from None
        self.trace, self.context = trace, context
        self._tracer, self._content, self._provider = tracer or trace.get_tracer("signoff"), content, provider

    def start(self, kind: str, name: str, given: Any, at: datetime, parent: Context | None = None) -> trace.Span:
        """`given` is what a `Span` of that kind has as its input."""
        subject, attributes = name, {"gen_ai.operation.name": OPERATIONS.get(kind)}
        if kind == "agent":
            attributes |= {"gen_ai.agent.name": name, "gen_ai.conversation.id": given["thread_id"]}
        elif kind == "model":
            subject = given["model"]
            attributes |= {"gen_ai.request.model": subject, "signoff.purpose": name}
        elif kind == "tool":
            attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.type": "function"}
            attributes["gen_ai.tool.call.id"] = given["call_id"]
        if kind in ("agent", "model"):
            attributes["gen_ai.provider.name"] = self._provider
        attributes = {key: mask(value) for key, value in attributes.items()}
        if kind == "tool" and self._content:
            attributes["gen_ai.tool.call.arguments"] = clip(to_json(mask(given["args"])), 4 * TEXT_CHARS)
        return self._tracer.start_span(
            f"{OPERATIONS.get(kind, kind)} {mask(subject)}".strip(),
            parent,
            self.trace.SpanKind.CLIENT if kind == "model" else self.trace.SpanKind.INTERNAL,
            _present(attributes),
            start_time=_nanoseconds(at),
        )

    def end(self, span: trace.Span, kind: str, ending: Ending, at: datetime) -> None:
        attributes: dict[str, Any] = {
            "signoff.status": ending.status,
            "signoff.stop_reason": ending.stop_reason,
            "gen_ai.response.model": mask(ending.model),
        }
        if usage := ending.usage:
            attributes |= {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
                "signoff.cost": None if usage.cost is None else float(usage.cost),
            }
        if ending.failed:  # not `record_exception`, whose message and stack trace would go out unmasked
            attributes["error.type"] = ending.error_type or "_OTHER"
            span.set_status(self.trace.StatusCode.ERROR, storable(ending.text or ending.error_type))
        elif kind == "tool" and self._content:
            attributes["gen_ai.tool.call.result"] = ending.text
        span.set_attributes(_present(attributes))
        span.end(_nanoseconds(at))

    def add_step(self, step: Step, parent: Context | None = None) -> None:
        given = {"model": step.model, "call_id": step.call_id, "args": step.args}
        span = self.start(step.kind, step.name, given, step.started_at, parent)
        span.set_attributes(_present({"gen_ai.agent.name": mask(step.agent), "signoff.rule": mask(step.rule)}))
        self.end(span, step.kind, step_ending(step), step.ended_at)


@dataclass(frozen=True)
class _Open:
    span: trace.Span
    outside: Context


class _Live(TreeListener):
    """Blocking listeners run in the context of the work itself, so a span made current here is current there."""

    def __init__(self, run: Span, spans: _Spans) -> None:
        super().__init__(run)
        self._spans = spans
        self._open: dict[Span | None, _Open] = {}

    def started(self, span: Span) -> None:
        trace, context = self._spans.trace, self._spans.context
        # A plain traced function emits from another thread, so its span never became current.
        above = self._open.get(span.parent) if span.parent and span.parent.kind == "function" else None
        parent = trace.set_span_in_context(above.span) if above else None
        live = self._spans.start(span.kind, span.name, span.input, span.started_at, parent)
        self._open[span] = _Open(live, context.get_current())
        context.attach(trace.set_span_in_context(live))

    def ended(self, span: Span, ending: Ending) -> None:
        opened = self._open.pop(span)
        self._spans.context.attach(opened.outside)  # `detach` would fail for such a function
        self._spans.end(opened.span, span.kind, ending, span.ended_at or now())

    def passed_over(self, step: Step) -> None:
        self._spans.add_step(step)


def _present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value not in (None, "")}


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
