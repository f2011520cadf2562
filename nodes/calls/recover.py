"""Finds out what became of an effect that was started and left no result. It is never guessed."""

from enum import Enum

from signoff.core.errors import ToolError
from signoff.core.requests import Request
from signoff.core.results import CallStatus
from signoff.middleware.permission import callback, rule_verdict
from signoff.nodes.calls.attempt import as_text, attempt_lock
from signoff.nodes.calls.call import Call
from signoff.storage.records import Effect, Outcome

MAX_AUTOMATIC_ATTEMPTS = 3
MAY_HAVE_RUN = "This call was started, and whether it took effect is unknown. Do not assume either; tell the user."
HAD_NO_EFFECT = "This call was interrupted, and was found to have had no effect."


class Finding(Enum):
    SETTLED = "It has an outcome."
    ABSENT = "It was not found, but it has failed too often to be tried again unasked."
    RETRY = "A person said that it did not happen, and asked for another attempt."
    RUNNING = "It is still running, so it cannot be tried again yet."
    UNKNOWN = ""


async def recover(call: Call) -> Request | None:
    """Returns the question for a person. Otherwise the effect now has its outcome, or may be attempted again."""
    finding, failure = await investigate(call)
    effect, inquiry = call.case.effect, _inquiry(call)
    assert effect
    if finding in (Finding.SETTLED, Finding.RETRY):
        return None
    if inquiry and inquiry.decision is None:  # once a person has been asked, only they start another attempt
        return inquiry
    if inquiry and inquiry.decision and inquiry.decision.type == "superseded":
        await conclude(call, "unknown", MAY_HAVE_RUN)
        return None
    is_safe = finding is Finding.ABSENT or (finding is Finding.UNKNOWN and _can_run_again(call, effect))
    if is_safe and effect.attempts < MAX_AUTOMATIC_ATTEMPTS:
        return None
    question = f"{effect.tool} was started at {effect.at:%Y-%m-%d %H:%M:%S} UTC and gave no result. Did it happen?"
    return await call.session.raise_request(
        kind="outcome",
        tool=effect.tool,
        args=effect.args,
        reason=f"{question} {failure or finding.value}".strip(),
        key=call.key,
        attempt=effect.attempts,
    )


async def investigate(call: Call) -> tuple[Finding, str]:
    """Asks the ledger, a person's answer and the tool's lookup, and runs nothing. The text says why a lookup failed."""
    # No other run can start an attempt, so once the last one has let go of this lock it is over for good.
    ended = await call.session.journal.database.is_let_go(attempt_lock(call.key), wait=0.5)
    await call.load()
    effect, inquiry = call.case.effect, _inquiry(call)
    answer = inquiry.decision if inquiry else None
    assert effect
    if effect.outcome:
        return Finding.SETTLED, ""
    if answer and answer.type == "happened":
        return await conclude(call, "ok", answer.message or "A person confirmed that this call took effect."), ""
    if not ended:
        return Finding.RUNNING, ""
    if answer and answer.type == "not_happened":
        return await conclude(call, "not_run", HAD_NO_EFFECT), ""
    if answer and answer.type == "retry":
        return Finding.RETRY, ""
    if not (call.tool and call.tool.lookup):
        return Finding.UNKNOWN, ""
    try:
        found = await callback(call.tool.lookup, call.context(effect.args))
    except ToolError as error:
        return Finding.UNKNOWN, f"Looking it up failed: {error}"
    if found:
        return await conclude(call, "ok", as_text(found)), ""
    if found is not None and found is not False:
        return Finding.UNKNOWN, f"Looking it up gave {found!r}, which is neither a result nor None."
    if effect.cut_short:
        return Finding.UNKNOWN, "It was not found, but it was cut short and may still be under way."
    return Finding.ABSENT, ""


async def conclude(call: Call, status: CallStatus, text: str) -> Finding:
    assert call.case.effect
    effect = call.case.effect = call.case.effect.model_copy(update={"outcome": Outcome(text=text, status=status)})
    await call.session.journal.write(lambda ledger: ledger.effects.update(effect))
    return Finding.SETTLED


def _inquiry(call: Call) -> Request | None:
    """An answer holds only for the attempt that it was asked about."""
    effect, inquiry = call.case.effect, call.case.inquiry
    return inquiry if effect and inquiry and inquiry.attempt == effect.attempts else None


def _can_run_again(call: Call, effect: Effect) -> bool:
    """An idempotent call that could no longer run would be reported as not run, which may be untrue."""
    if not (call.tool and call.tool.idempotent):
        return False
    try:
        call.tool.signature.validate(effect.args)
    except ToolError:
        return False
    ruled = rule_verdict(call.context(effect.args))
    return not (ruled and ruled.action == "deny")
