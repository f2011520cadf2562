"""What happened in a thread, in order: routing, plan, calls, decisions, check, tokens and cost."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from signoff.core.exact_json import exact_json
from signoff.core.requests import Request
from signoff.core.results import RunResult, Step
from signoff.core.text import clip
from signoff.core.usage import Usage
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn

DETAIL_CHARS = 400
VERDICTS = {
    "approve": ("Approved", "good"),
    "edit": ("Edited and approved", "good"),
    "reject": ("Rejected", "bad"),
    "respond": ("Answered instead", "plain"),
    "happened": ("Confirmed as done", "good"),
    "not_happened": ("Confirmed as not done", "plain"),
    "retry": ("Sent to run again", "good"),
    "expired": ("Expired", "plain"),
    "superseded": ("Superseded", "plain"),
}
PURPOSES = {
    "route": "Routing",
    "plan": "Planning",
    "answer": "Model reply",
    "check": "Check",
    "summary": "Summary",
    "output": "Structured output",
}

Entry = dict[str, Any]


def verdict(request: Request) -> dict[str, str] | None:
    """How a request ended, if it has."""
    if request.is_open:
        return None
    decision = request.decision
    text, tone = VERDICTS[decision.type if decision else "expired"]
    if decision is None:
        return {"id": request.id, "text": text, "tone": tone, "detail": ""}
    text += " for the rest of the thread" * decision.always + (f" by {decision.by}" if decision.by else "")
    detail = decision.message if decision.args is None else exact_json(decision.args)
    return {"id": request.id, "text": text, "tone": tone, "detail": clip(detail, DETAIL_CHARS)}


def timeline(ledger: Ledger, turns: list[Turn], requests: list[Request]) -> list[dict[str, Any]]:
    """Requests are placed by time, because a sub-agent's carry the id of its own turn."""
    shown, left = [], sorted(requests, key=lambda request: request.created_at)
    for turn in reversed(turns):
        own = []
        while left and left[-1].created_at >= turn.started_at:
            own.append(left.pop())
        result = turn.report(ledger.turns.steps(turn.id), [])
        entries = [*_steps(result), *(entry for request in reversed(own) for entry in _asked(request))]
        shown.append(
            {
                "task": turn.task,
                "at": turn.started_at,
                "entries": sorted(entries, key=lambda entry: entry["at"]),
                "output": result.output,
                "usage": _spent(result.usage),
            }
        )
    return shown[::-1]


def _entry(at: datetime, title: str, tone: str = "plain", note: str = "", text: str = "", code: str = "") -> Entry:
    return {"at": at, "title": title, "tone": tone, "note": note, "text": text, "code": code}


def _steps(result: RunResult) -> Iterator[Entry]:
    """The turn keeps only its last routing, plan and check, so each is shown at the last step of its kind."""
    last = {step.name: step for step in result.steps if step.kind == "model" and not step.agent}
    for step in result.steps:
        entry = _step(step)
        if step is last.get("route") and (routing := result.routing):
            entry["text"] = f"{routing.level.capitalize()}, {routing.risk} risk. {routing.reason}"
        if step is last.get("check") and (check := result.check):
            entry["text"], entry["tone"] = ("Passed.", "good") if check.ok else (check.problem, "bad")
        yield entry
        if step is last.get("plan", last.get("route")) and result.plan:
            yield _entry(step.ended_at, "Plan", text="\n".join(f"{n}. {line}" for n, line in enumerate(result.plan, 1)))


def _step(step: Step) -> Entry:
    name = PURPOSES.get(step.name, step.name) if step.kind == "model" else step.name
    title = f"{step.agent}: {name}" if step.agent else name
    notes = [
        "" if step.status == "ok" else step.status.replace("_", " "),
        _spent(step.usage) if step.usage else "",
        f"{step.milliseconds / 1000:,.1f} s" if step.milliseconds >= 50 else "",
    ]
    tone = "bad" if step.status in ("error", "denied", "unknown") else "good" if step.effect else "plain"
    code = clip(exact_json(step.args), DETAIL_CHARS) if step.args else ""
    return _entry(step.ended_at, title, tone, " · ".join(filter(None, notes)), step.result, code)


def _asked(request: Request) -> Iterator[Entry]:
    subject = request.full_tool_name or "the task"
    question = f"Asked whether {subject} happened" if request.kind == "outcome" else f"Asked to sign off {subject}"
    yield _entry(request.created_at, question, "ask")
    if closed := verdict(request):
        at = request.decision.at if request.decision else request.expires_at or request.created_at
        yield _entry(max(at, request.created_at), closed["text"], closed["tone"], subject, closed["detail"])


def _spent(usage: Usage) -> str:
    if not usage.calls:
        return ""
    cost = "" if usage.cost is None else f", ${usage.cost:,.4f}"
    return f"{'about ' * usage.estimated}{usage.total_tokens:,} tokens{cost}"
