"""Says why a turn stopped, at which step, and what it had achieved."""

from signoff.core.errors import Stop
from signoff.core.messages import turn_start
from signoff.core.text import clip, to_json
from signoff.middleware.contexts import StepContext

MAX_LISTED = 20
ENDINGS = {"ok": "done", "unknown": "may have run", "not_run": "not run", "error": "failed"}


def stop_report(stop: Stop, step: StepContext) -> str:
    if stop.final:
        return stop.detail
    lines = [f"Stopped at step {step.session.turn.rounds}. {stop.detail}"]
    calls = [each for each in step.session.journal.steps if each.kind == "tool"]
    if calls:
        lines.append("So far:" if len(calls) <= MAX_LISTED else f"So far, the last {MAX_LISTED} of {len(calls)} calls:")
    for call in calls[-MAX_LISTED:]:
        lines.append(
            f"- {call.name} {clip(to_json(call.args), 200)}: {ENDINGS.get(call.status, call.status)}. {call.result}"
        )
    last = step.messages[-1] if len(step.messages) > turn_start(step.messages) + 1 else None
    if last and last.type == "ai" and last.text and not last.response_metadata.get("withdrawn"):
        lines += ["The reply so far:", str(last.text)]
    return "\n".join(lines)
