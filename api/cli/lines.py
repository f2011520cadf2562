"""One-line accounts of what a run did, the same while it runs and when it is shown later."""

from collections.abc import Sequence

from rich.text import Text

from signoff.cli.cards import subject
from signoff.cli.screen import brief, plain
from signoff.core.exact_json import exact_json
from signoff.core.requests import Request
from signoff.core.results import RunResult, Step
from signoff.core.schemas import TaskRouting

MARKS = {"ok": ("✓", "green"), "error": ("✗", "red"), "unknown": ("?", "magenta")}
NOT_RUN = ("–", "yellow")
DECIDED = {
    "approve": "approved",
    "edit": "edited and approved",
    "reject": "rejected",
    "respond": "answered in the tool's place",
    "happened": "confirmed as done",
    "not_happened": "confirmed as not done",
    "retry": "told to run again",
}


def routing_line(routing: TaskRouting) -> Text:
    return plain(f"A {routing.level} task, {routing.risk} risk. {brief(routing.reason, 300)}", "dim")


def plan_lines(steps: Sequence[str]) -> list[Text]:
    lines = [plain(f"  {number}. {brief(step, 300)}", "dim") for number, step in enumerate(steps, 1)]
    return [plain("Plan:", "dim"), *lines] if lines else []


def step_line(step: Step, agent: str | None = None) -> Text:
    mark, colour = MARKS.get(step.status, NOT_RUN)
    name = "/".join(filter(None, [agent or step.agent, step.name]))
    arguments = " ".join(f"{key}={exact_json(value)}" for key, value in (step.args or {}).items())
    result = _before_any_command(step.result)
    return Text.assemble(
        plain(f"{mark} ", colour),
        plain(brief(name), "bold"),
        plain(f" {brief(arguments, 76 - min(len(name), 40))}"),
        plain(f"\n  {brief(result, 76 if step.status == 'ok' else 200)}" if result else "", "dim"),
    )


def _before_any_command(result: str) -> str:
    """The sentences before it. A command that is cut short would not work, and the whole one follows the turn."""
    start, command, _ = result.partition("`signoff ")
    sentences, stop, _ = start.rpartition(". ")
    return f"{sentences}." if command and stop else result


def decision_line(request: Request) -> Text:
    decision = request.decision
    assert decision
    line = f"· {subject(request)}: {DECIDED.get(decision.type, decision.type)}"
    line += f" by {brief(decision.by)}" if decision.by else ""
    line += ", always in this thread" if decision.always else ""
    line += f" ({brief(decision.message, 200)})" if decision.message else ""
    return plain(line, "cyan")


def check_warning(result: RunResult) -> Text | None:
    if result.check is None or result.check.ok:
        return None
    return plain(f"The check still finds a problem with this answer: {result.check.problem}", "yellow")


def usage_line(result: RunResult) -> Text:
    usage = result.usage
    parts = [f"thread {brief(result.thread_id)}", f"{'about ' * usage.estimated}{usage.total_tokens:,} tokens"]
    parts += [f"${usage.cost:.4f}"] if usage.cost else []
    parts += ["checked" if result.check else "not checked"] if result.status == "done" else []
    return plain(" · ".join(parts), "dim")
