"""What the layers that report on a run tree have in common."""

import asyncio
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from signoff.core.events import Event
from signoff.core.masking import mask, mask_clipped
from signoff.core.results import RunResult, Step, ToolResult
from signoff.core.spans import Span
from signoff.core.usage import Usage

TEXT_CHARS = 1000


class Watched:
    """The runs that one observer listens to. It hears their sub-agents too, so those need no listener of their own."""

    def __init__(self) -> None:
        self._runs: WeakSet[Span] = WeakSet()

    def __contains__(self, span: Span | None) -> bool:
        return span is not None and (span in self._runs or span.parent in self)

    def claim(self, run: Span) -> bool:
        """Whether the observer has yet to listen to this run."""
        if is_new := run not in self:
            self._runs.add(run)
        return is_new


@dataclass(frozen=True)
class Ending:
    """How a piece of work ended. Its text is masked."""

    status: str = "ok"
    """That of a run or a call, or `cancelled`."""
    text: str = ""
    """A tool's result, or what went wrong."""
    error_type: str = ""
    stop_reason: str | None = None
    usage: Usage | None = None
    model: str | None = None

    @property
    def failed(self) -> bool:
        return self.status in ("error", "unknown")


def span_ending(span: Span) -> Ending:
    output, error = span.output, span.error
    if isinstance(error, asyncio.CancelledError):
        return Ending("cancelled")
    if error:
        return Ending("error", mask_clipped(str(error), TEXT_CHARS), type(error).__name__)
    if span.kind == "agent" and isinstance(output, RunResult):  # a resumed turn's earlier steps were another run's
        return run_ending(output, [step for step in output.steps if step.started_at >= span.started_at])
    if span.kind == "tool" and isinstance(output, ToolResult):
        return Ending(output.status, mask_clipped(output.text, TEXT_CHARS))
    if span.kind == "model" and output:
        flaw = output["flaw"] or ""
        return Ending("error" if flaw else "ok", "", flaw, usage=output["usage"], model=output["model"])
    if span.paused:
        return Ending("waiting")
    return Ending("ok" if span.kind in ("node", "function") else "stopped")


def run_ending(result: RunResult, steps: list[Step]) -> Ending:
    usage = sum((step.usage for step in steps if step.usage), Usage())
    if result.stop_reason == "error":
        return Ending("error", mask_clipped(result.output, TEXT_CHARS), stop_reason="error", usage=usage)
    return Ending(result.status, stop_reason=mask(result.stop_reason), usage=usage)


def step_ending(step: Step) -> Ending:
    status = "cancelled" if (step.kind, step.result) == ("model", "cancelled") else step.status
    return Ending(status, mask(step.result), usage=step.usage, model=step.model)


class TreeListener:
    """Follows one run and all that is nested in it. Only that run refers to it, so it goes when the run does."""

    def __init__(self, run: Span) -> None:
        self._acted: set[str] = set()
        # Ahead of users' listeners, whose failure would keep an event from those behind them.
        run.on(lambda event: event.name in ("start", "finish", "tool"), self._hear, priority=100, blocking=True)

    def started(self, span: Span) -> None:
        raise NotImplementedError

    def ended(self, span: Span, ending: Ending) -> None:
        raise NotImplementedError

    def passed_over(self, step: Step) -> None:
        """A call that has no span, because it was denied, rejected or invalid."""
        raise NotImplementedError

    def _hear(self, event: Event) -> None:
        data: Any = event.data
        if event.name == "start":
            if event.span.kind == "tool":
                self._acted.add(data["call_id"])
            self.started(event.span)
        elif event.name == "finish":
            self.ended(event.span, span_ending(event.span))
        elif isinstance(data, Step) and data.call_id not in self._acted:
            self.passed_over(data)
