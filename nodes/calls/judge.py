"""Decides whether a call runs, waits for a person, or ends without running.

It rests on the ledger alone, so it comes to the same end after a pause, a crash or time travel.
"""

from typing import Any

from signoff.core.errors import ToolError
from signoff.core.messages import turn_results
from signoff.core.requests import Decision, Request
from signoff.core.results import CallStatus, ToolResult
from signoff.core.rules import Verdict
from signoff.core.text import digest, problem_in, storable
from signoff.middleware.permission import Permission, ask_a_person, callback, final_args, rule_verdict
from signoff.nodes.calls.call import Call, Clearance
from signoff.nodes.calls.recover import recover

Standing = ToolResult | Request | Clearance

_REPEAT_WARNINGS: dict[CallStatus, str] = {
    "ok": "was already performed",
    "unknown": "may already have been performed",
    "error": "ran and failed",
}


async def judge(call: Call) -> Standing:
    await call.load()
    if call.case.effect and not call.case.effect.outcome and (inquiry := await recover(call)):
        return inquiry
    effect, request = call.case.effect, call.case.request
    if effect and effect.outcome:
        call.rule = effect.rule
        if effect.told or call.tool is None:
            told = effect.told_outcome or effect.outcome
            return call.ends(told.status, told.text, effect.args, replayed=True)
        return Clearance(effect.args, effect.rule, request, pinned=True)  # middleware has yet to see the result
    if request and request.decision and not request.decision.allows:
        call.rule = request.id
        return declined(call, request.decision)
    if request and request.proposal != call.proposal:  # the stored call was changed by hand
        request = None
    if request and request.decision is None:
        return request
    try:
        return await _judge_arguments(call, request)
    except ToolError as error:
        return call.ends("error", f"Not run. {error}")


def declined(call: Call, decision: Decision) -> ToolResult:
    if decision.type == "respond":
        return call.ends("responded", f"Not run. The approver answered instead: {decision.message}")
    if decision.type == "reject":
        return call.ends("rejected", f"Not run: the approver rejected this call.{decision.stated_reason}")
    ending = "expired" if decision.type == "expired" else "was superseded"
    return call.ends("not_run", f"Not run: the request for a sign-off {ending} before anyone answered it.")


async def _judge_arguments(call: Call, request: Request | None) -> Standing:
    if call.tool is None:
        raise ToolError(
            f"There is no tool {call.name!r}. The tools are: {', '.join(call.step.settings.tools) or 'none'}."
        )
    effect = call.case.effect
    if effect:  # a further attempt is the same call as the first
        return await _confirm(call, Clearance(effect.args, effect.rule, request, pinned=True))
    if request and request.decision and request.approved_args is not None:
        call.digest = digest(call.name, call.tool.signature.without_defaults(request.args))
        args = request.approved_args
        if request.decision.type == "edit":
            try:
                args = await final_args(call.context(args))
            except ToolError as error:
                return await ask(call, request.args, Verdict("ask", f"The edit cannot run. {error}"), request.pinned)
        return await _confirm(call, Clearance(args, request.id, request, request.pinned))
    args = await final_args(call.context(call.proposed))
    call.digest = digest(call.name, call.tool.signature.without_defaults(args))
    if await _was_turned_down(call):
        return call.ends("rejected", "Not run: the approver already turned this exact call down. Do not repeat it.")
    return await follow(call, *await _verdict(call, args))


async def _confirm(call: Call, clearance: Clearance) -> Standing:
    """An approval holds, unless the tool no longer takes the arguments or something now denies them."""
    assert call.tool
    try:
        call.tool.signature.validate(clearance.args)
    except ToolError as error:
        raise ToolError(f"The tool has changed since this call was approved. {error}") from None
    now, then = call.tool.signature.defaults, clearance.request.defaults if clearance.request else {}
    for key in (now.keys() & then.keys()) - clearance.args.keys():
        if digest(now[key]) != digest(then[key]):
            raise ToolError(f"The tool has changed since this call was approved: {key} has another default.")
    _, verdict = await _verdict(call, clearance.args, clearance)
    return await follow(call, clearance.args, verdict) if verdict.action == "deny" else clearance


async def _verdict(
    call: Call, args: dict[str, Any], approval: Clearance | None = None
) -> tuple[dict[str, Any], Verdict]:
    """What the middleware and the rules say, and the arguments that they say it about."""
    ctx = call.context(args, approval.request if approval else None)
    permission = Permission(args, approved=approval is not None)
    verdict = await call.session.onion.run("on_check_permission", ctx, ask_a_person, [*ctx.tool.middleware, permission])
    args = permission.args if permission.reached or approval else await final_args(ctx)
    if verdict.action != "deny" and any(each.settings.rules for each in call.session.lineage()):
        ruled = rule_verdict(call.context(args))  # no layer overrules a deny
        verdict = ruled if ruled and ruled.action == "deny" else verdict
    return args, verdict


async def follow(call: Call, args: dict[str, Any], verdict: Verdict, pinned: bool = False) -> Standing:
    assert call.tool
    call.rule = verdict.rule
    if verdict.action == "deny":
        return call.ends("denied", f"Not run: this call is not allowed. {verdict.reason}".strip(), args)
    if call.tool.check:
        finding = await callback(call.tool.check, call.context(args), results=turn_results(call.step.messages))
        if problem := problem_in(finding, "The call did not pass the tool's own check."):
            raise ToolError(problem)
    return Clearance(args, verdict.rule) if verdict.action == "allow" else await ask(call, args, verdict, pinned)


async def ask(call: Call, args: dict[str, Any], verdict: Verdict, pinned: bool) -> Request | ToolResult:
    if call.session.unattended:
        call.rule = "unattended"
        return call.ends("denied", "Not run: it needs a sign-off, and this run has nobody to ask.", args)
    ctx = call.context(args)
    # Taken first: a change between the two then shows as a stale preview.
    fingerprint = await current_fingerprint(call, args)
    preview = await callback(ctx.tool.preview, ctx) if ctx.tool.preview else ""
    call.case.request = await call.session.raise_request(
        _proposal_in_turn(call),
        kind="tool",
        tool=call.name,
        args=args,
        reason=storable(f"{verdict.reason} {await _repeat_warning(call, args)}".strip()),
        preview=storable(str(preview or "")),
        rule=verdict.rule,
        key=call.key,
        proposal=call.proposal,
        defaults={key: value for key, value in ctx.tool.signature.defaults.items() if key not in args},
        fingerprint=fingerprint,
        pinned=pinned,
    )
    return call.case.request


async def current_fingerprint(call: Call, args: dict[str, Any]) -> str | None:
    ctx = call.context(args)
    return digest(storable(str(await callback(ctx.tool.fingerprint, ctx)))) if ctx.tool.fingerprint else None


def _proposal_in_turn(call: Call) -> str:
    """The same for a sub-agent as for its caller, so that delegating does not get round a rejection."""
    return digest(call.session.root.turn.id, call.digest)


async def _was_turned_down(call: Call) -> bool:
    journal = call.session.journal
    if not (journal.has_requests or call.session.root.settings.delegates):
        return False
    proposal = _proposal_in_turn(call)
    earlier = await journal.database.aread(lambda ledger: ledger.requests.alike(journal.root_id, proposal))
    return any(
        each.decision.type == "reject" or (each.decision.type == "edit" and each.decision.args != each.args)
        for each in earlier
        if each.decision
    )


async def _repeat_warning(call: Call, args: dict[str, Any]) -> str:
    journal = call.session.journal
    earlier = await journal.database.aread(lambda ledger: ledger.effects.identical(journal.root_id, call.name, args))
    statuses = {
        each.outcome.status if each.outcome else "unknown": each for each in reversed(earlier) if each.key != call.key
    }
    for status, what in _REPEAT_WARNINGS.items():
        if effect := statuses.get(status):
            return f"Warning: an identical call {what} in this thread, at {effect.at:%Y-%m-%d %H:%M:%S} UTC."
    return ""
