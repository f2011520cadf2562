"""Takes a call from its judgement to its result, and puts that result on record."""

from datetime import datetime
from typing import Any

from signoff.core.errors import Pause
from signoff.core.masking import excerpt
from signoff.core.requests import Request, now
from signoff.core.results import Step, ToolResult
from signoff.core.text import digest, storable
from signoff.nodes.calls.act import Act
from signoff.nodes.calls.call import Call, Clearance
from signoff.nodes.calls.judge import judge
from signoff.nodes.calls.paging import fit
from signoff.storage.records import Outcome

EXCERPT_CHARS = 120
ARGUMENT_CHARS = 500
ARGUMENT_ITEMS = 50


async def settle(call: Call) -> None:
    """Afterwards the call has its `result`, or the requests that it `waits_for`."""
    while call.result is None and not call.waits_for:
        started = now()
        standing, call.standing = call.standing or await judge(call), None
        if isinstance(standing, Request):
            call.waits_for = (standing.id,)
        elif isinstance(standing, ToolResult) and standing.replayed:  # it was put on record when it ran
            call.result = standing
        else:
            try:
                if result := standing if isinstance(standing, ToolResult) else await _act(call, standing, started):
                    await _finish(call, result, started)
            except Pause as pause:
                call.waits_for = pause.request_ids


async def _act(call: Call, clearance: Clearance, started: datetime) -> ToolResult | None:
    """`None` if the outcome is unknown, for the next judgement to deal with."""
    act, result = Act(call, clearance), None
    try:
        result = await act.run()
    except BaseException:  # the run ends here, and may never be resumed
        if (effect := call.case.effect) and effect.outcome:
            await _record(
                call, call.ends(effect.outcome.status, effect.outcome.text, effect.args), started, repeats=False
            )
        raise
    finally:
        if act.is_in_doubt:
            detail = result.text if result and result.status == "error" else "It was interrupted."
            await _record(call, call.ends("unknown", detail, clearance.args), started, repeats=False)
    return None if act.is_in_doubt else result


async def _finish(call: Call, result: ToolResult, started: datetime) -> None:
    whole = result.model_copy(update={"text": storable(result.text)})
    told = Outcome(text=await fit(call, whole.text), status=whole.status)
    if effect := call.case.effect:
        outcome = effect.outcome or told
        ended = effect.model_copy(update={"outcome": outcome, "told": True if told == outcome else told})
        call.session.journal.defer(lambda ledger: ledger.effects.update(ended))
    call.result = whole.model_copy(update={"text": told.text})
    await _record(call, whole, started, repeats=True)


async def _record(call: Call, result: ToolResult, started: datetime, repeats: bool) -> None:
    step = Step(
        kind="tool",
        name=call.name,
        started_at=started,
        ended_at=now(),
        status=result.status,
        call_id=call.id,
        args=_shortened(result.args),
        result=excerpt(result.text, EXCERPT_CHARS),
        rule=call.rule,
        effect=call.case.effect is not None,
        digest=f"{call.proposal[:12]}:{digest(result.text)[:12]}" if repeats else "",
    )
    await call.session.record(step)


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item) for item in value[:ARGUMENT_ITEMS]] + (["…"] if len(value) > ARGUMENT_ITEMS else [])
    return excerpt(value, ARGUMENT_CHARS) if isinstance(value, str) else value
