"""Each run's tree as indented text, with personal data masked."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from signoff.core.concurrency import call_off_loop
from signoff.core.masking import mask
from signoff.core.results import Step
from signoff.core.spans import Span, current_span
from signoff.core.text import to_json, visible
from signoff.middleware.base import Middleware
from signoff.middleware.watch import Ending, TreeListener, Watched, step_ending

MARKS = {"agent": "◆", "node": "▸", "model": "✦", "tool": "⚙", "function": "ƒ"}
SHOWN_CHARS = 80


def _to_stderr(tree: str) -> None:
    sys.stderr.write(tree + "\n")


class Trajectory(Middleware):
    """Hands `write` the whole tree as each run ends or pauses, so that runs at the same time never mix."""

    def __init__(self, write: Callable[[str], Any] = _to_stderr) -> None:
        self._write, self._watched = write, Watched()

    def bind(self, run: Span) -> None:
        if self._watched.claim(run):
            tree = _Tree(run)
            run.on("finish", lambda _: call_off_loop(self._write, "\n".join(tree.lines(run.parent_id))), blocking=True)


@dataclass
class _Row:
    text: str
    run_id: str = ""


class _Tree(TreeListener):
    def __init__(self, run: Span) -> None:
        super().__init__(run)
        self._children: defaultdict[str | None, list[_Row]] = defaultdict(list)
        self._open: dict[str, _Row] = {}

    def started(self, span: Span) -> None:
        row = self._open[span.run_id] = _Row(f"{_title(span.kind, span.name, span.input)}  unfinished", span.run_id)
        self._children[span.parent_id].append(row)

    def ended(self, span: Span, ending: Ending) -> None:
        assert span.ended_at
        milliseconds = (span.ended_at - span.started_at).total_seconds() * 1000
        row = self._open.pop(span.run_id)
        row.text = f"{row.text.removesuffix('unfinished')}{milliseconds:,.0f} ms{_outcome(ending)}"

    def passed_over(self, step: Step) -> None:
        node = current_span()
        text = _title("tool", step.name, {"args": step.args}) + _outcome(step_ending(step))
        self._children[node.run_id if node else None].append(_Row(text))

    def lines(self, parent_id: str | None, depth: int = 0) -> Iterator[str]:
        for row in self._children.get(parent_id, ()):
            yield "  " * depth + visible(row.text).replace("\n", "\\n")
            yield from self.lines(row.run_id, depth + 1)


def _title(kind: str, name: str, given: Any) -> str:
    title = f"{MARKS[kind]} {_short(mask(name))}"
    if kind == "tool":
        return f"{title} {_short(to_json(mask(given['args'])))}"
    if kind in ("agent", "model"):
        return f"{title} ({mask(given['thread_id' if kind == 'agent' else 'model'])})"
    return title


def _outcome(ending: Ending) -> str:
    usage = ending.usage
    parts = [
        f"{usage.input_tokens:,} in, {usage.output_tokens:,} out" if usage else "",
        "" if ending.status == "ok" else " ".join(filter(None, [ending.status, ending.stop_reason, ending.error_type])),
        f"→ {_short(ending.text)}" if ending.text else "",
    ]
    return "".join(f"  {part}" for part in parts if part)


def _short(masked: str) -> str:
    return masked if len(masked) <= SHOWN_CHARS else masked[:SHOWN_CHARS] + "…"
