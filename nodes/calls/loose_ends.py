"""Gives calls that an earlier turn left open the results that the ledger bears out."""

from typing import cast

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from signoff.core.messages import is_forged, sub_thread_id
from signoff.core.results import ToolResult
from signoff.core.text import clip, to_json
from signoff.middleware.contexts import StepContext
from signoff.nodes.calls.call import Call
from signoff.nodes.calls.judge import declined
from signoff.nodes.calls.paging import fit
from signoff.nodes.calls.recover import HAD_NO_EFFECT, MAY_HAVE_RUN, Finding, conclude, investigate
from signoff.storage.ledger import Ledger
from signoff.storage.records import Effect, Outcome

NEVER_STARTED = "Not run: the turn ended before this call was started."
NO_RESULT = "No result: the turn ended before this call gave one."


async def close_open_calls(step: StepContext) -> None:
    """Afterwards each call is followed by exactly one result."""
    history: list[BaseMessage] = []
    unanswered: dict[str | None, ToolCall] = {}
    reply, reply_index = step.messages[0], 0
    for message in (*step.messages, None):
        if message and message.type == "tool":
            result = cast(ToolMessage, message)
            if result.tool_call_id in unanswered and not is_forged(result, reply):
                del unanswered[result.tool_call_id]
                history.append(result)
            continue
        for proposal in unanswered.values():
            call = Call(step, reply, proposal)
            call.enter(await _truth(call), history, reply_index)
        if message:
            calls = cast(AIMessage, message).tool_calls if message.type == "ai" else []
            reply, reply_index, unanswered = message, len(history), {each["id"]: each for each in calls}
            history.append(message)
    step.messages = history


async def _truth(call: Call) -> ToolResult:
    journal = call.session.journal
    await call.load()
    if call.case.effect and not call.case.effect.outcome:
        finding, _ = await investigate(call)
        if finding in (Finding.ABSENT, Finding.RETRY):
            await conclude(call, "not_run", HAD_NO_EFFECT)
    effect, request = call.case.effect, call.case.request
    if effect and (outcome := effect.told_outcome or effect.outcome):
        return call.ends(outcome.status, outcome.text if effect.told else await fit(call, outcome.text), effect.args)
    if effect:
        return call.ends("unknown", MAY_HAVE_RUN, effect.args)
    if request and request.decision and not request.decision.allows:
        return declined(call, request.decision)
    if call.tool and call.tool.delegates:
        return call.ends("unknown", await journal.database.aread(lambda ledger: _sub_agents_work(ledger, call)))
    if request:  # approved too late: time travel must not run it now that the transcript says it never ran
        outcome = Outcome(text=NEVER_STARTED, status="not_run")
        void = Effect(
            key=call.key, thread_id=journal.root_id, tool=call.name, args=request.args, outcome=outcome, told=True
        )
        await journal.write(lambda ledger: ledger.effects.claim(void))
    return call.ends("not_run", NO_RESULT if call.is_read else NEVER_STARTED)


def _sub_agents_work(ledger: Ledger, call: Call) -> str:
    turn = ledger.turns.find_current(sub_thread_id(call.key))
    effects = [step for step in ledger.turns.steps(turn.id) if step.effect] if turn else []
    listed = "".join(
        f"\n- {step.name} {clip(to_json(step.args), 200)}: {step.status}. {step.result}" for step in effects[-20:]
    )
    return (
        f"The sub-agent was interrupted, and may have done part of its task. Its effects on record:{listed or ' none'}"
    )
