"""Finds out what became of an effect that was started and left no result. It is never guessed."""

from signoff.core.errors import ToolError
from signoff.core.requests import Request
from signoff.core.results import CallStatus
from signoff.middleware.permission import callback, rule_verdict
from signoff.nodes.calls.attempt import as_text, attempt_lock
from signoff.nodes.calls.call import Call
from signoff.storage.database import release
from signoff.storage.records import Effect, Outcome

MAX_AUTOMATIC_ATTEMPTS = 3
MAY_HAVE_RUN = "This call was started, and whether it took effect is unknown. Do not assume either; tell the user."


async def recover(call: Call) -> Request | None:
    """Returns the question for a person. Otherwise the effect now has its outcome, or may be attempted again."""
    # No other run can start an attempt, so once the last one has let go of this lock it is over for good.
    if ended := await call.session.journal.database.lock(attempt_lock(call.key), wait=0.5):
        await release(ended)
    await call.load()
    effect, inquiry = call.case.effect, call.case.inquiry
    assert effect
    if effect.outcome:
        return None
    if inquiry and inquiry.fingerprint == str(effect.attempts):
        if (decision := inquiry.decision) is None:
            return inquiry
        if decision.type == "happened":
            return await _conclude(call, "ok", decision.message or "A person confirmed that this call took effect.")
        if decision.type == "superseded":
            return await _conclude(call, "unknown", MAY_HAVE_RUN)
        if ended and decision.type == "not_happened":
            return await _conclude(call, "not_run", "This call was interrupted; a person found that it had no effect.")
        if ended and decision.type == "retry":
            return None
    if not ended:
        return await _inquire(call, effect, "It is still running, so it cannot be tried again yet.")
    may_repeat = effect.attempts < MAX_AUTOMATIC_ATTEMPTS
    if call.tool and call.tool.lookup:
        try:
            found = await callback(call.tool.lookup, call.context(effect.args))
        except ToolError as error:
            return await _inquire(call, effect, f"Looking it up failed: {error}")
        if found is not None and found is not False:
            return await _conclude(call, "ok", as_text(found))
        if may_repeat:
            return None
    if may_repeat and _is_safe_to_repeat(call, effect):
        return None
    return await _inquire(call, effect, "")


def _is_safe_to_repeat(call: Call, effect: Effect) -> bool:
    """An idempotent call that could no longer run would be reported as not run, which may be untrue."""
    if not (call.tool and call.tool.idempotent):
        return False
    try:
        call.tool.signature.validate(effect.args)
    except ToolError:
        return False
    ruled = rule_verdict(call.context(effect.args))
    return not (ruled and ruled.action == "deny")


async def _conclude(call: Call, status: CallStatus, text: str) -> Request | None:
    """Records the outcome. Nothing is left to ask."""
    assert call.case.effect
    effect = call.case.effect = call.case.effect.model_copy(update={"outcome": Outcome(text=text, status=status)})
    await call.session.journal.write(lambda ledger: ledger.effects.update(effect))
    return None


async def _inquire(call: Call, effect: Effect, detail: str) -> Request:
    reason = (
        f"{effect.tool} was started at {effect.at:%Y-%m-%d %H:%M:%S} UTC and gave no result. Did it happen? {detail}"
    )
    return await call.session.raise_request(
        kind="outcome",
        tool=effect.tool,
        args=effect.args,
        reason=reason.strip(),
        key=call.key,
        fingerprint=str(effect.attempts),
    )
