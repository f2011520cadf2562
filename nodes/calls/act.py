"""Runs a cleared call inside its middleware. What runs is what was cleared, whatever the layers do."""

import asyncio

from signoff.core.copies import copy_json
from signoff.core.errors import OutcomeUnknown, Pause, SignoffError, ToolError
from signoff.core.requests import Request
from signoff.core.results import ToolResult
from signoff.core.rules import Verdict
from signoff.core.spans import Span
from signoff.core.text import digest
from signoff.middleware.contexts import CallContext
from signoff.middleware.permission import ask_a_person, final_args, standing_verdict
from signoff.nodes.calls.attempt import attempt_effect, attempt_read
from signoff.nodes.calls.call import Call, Clearance
from signoff.nodes.calls.failures import failure_text
from signoff.nodes.calls.judge import Standing, ask, current_fingerprint, follow


class Act:
    def __init__(self, call: Call, clearance: Clearance) -> None:
        self._call, self._clearance = call, clearance
        self._earlier = call.case.effect
        self._one_at_a_time = asyncio.Lock()
        self._tool_errors: list[Exception] = []
        self._args = clearance.args
        call.rule = clearance.rule

    @property
    def is_in_doubt(self) -> bool:
        """An effect was started here and has no outcome."""
        effect = self._call.case.effect
        return effect is not None and effect is not self._earlier and effect.outcome is None

    async def run(self) -> ToolResult:
        """Raises `Pause` if a person must look again. The result is not to be trusted if `is_in_doubt`."""
        call = self._call
        ctx = call.context(self._args, self._clearance.request)
        try:
            async with Span("tool", call.name, {"call_id": call.id, "args": copy_json(self._args)}) as span:
                span.output = result = await call.session.onion.run(
                    "on_acting", ctx, self._innermost, ctx.tool.middleware
                )
        except Exception as error:
            # A layer's own failure is the run's: to call it the tool's could deny an effect that happened.
            effect = call.case.effect
            is_refusal = isinstance(error, ToolError) and not (effect and effect.outcome)
            if not (error in self._tool_errors or is_refusal or self.is_in_doubt):
                raise
            return call.ends("error", failure_text(error), self._args)
        return call.ends(result.status, result.text, self._args, result.replayed)

    async def _innermost(self, ctx: CallContext) -> ToolResult:
        call = self._call
        async with self._one_at_a_time:
            if (effect := call.case.effect) and effect.outcome:
                return call.ends(effect.outcome.status, effect.outcome.text, effect.args, replayed=True)
            if self.is_in_doubt:
                raise OutcomeUnknown(f"{call.name} may have run already.")
            standing = await self._last_look(ctx)
            if isinstance(standing, Request):
                raise Pause(standing.id)
            if isinstance(standing, ToolResult):
                return standing
            self._args = standing.args
            cleared = call.context(standing.args)
            call.session.brake.check()
            try:
                outcome = await (
                    attempt_effect(call, cleared, standing.rule) if cleared.tool.is_effect else attempt_read(cleared)
                )
            except Exception as error:
                if self._is_the_tools(error):
                    self._tool_errors.append(error)
                raise
            return call.ends(outcome.status, outcome.text, standing.args)

    def _is_the_tools(self, error: Exception) -> bool:
        """A failure of Signoff's storage, or of a sub-agent's run, fails this run too, so that it can be resumed."""
        assert self._call.tool
        if self._call.tool.is_effect:
            return bool((effect := self._call.case.effect) and effect.outcome) or not isinstance(error, SignoffError)
        return isinstance(error, ToolError) or not self._call.tool.delegates

    async def _last_look(self, ctx: CallContext) -> Standing:
        call, clearance, request = self._call, self._clearance, self._clearance.request
        if not clearance.pinned and ctx.args != clearance.args:
            changed = call.context(ctx.args)
            args = await final_args(changed)
            if digest(args) != digest(clearance.args):
                verdict = await standing_verdict(changed) or await ask_a_person(changed)
                if request and verdict.action != "deny":
                    verdict = Verdict("ask", "Middleware changed the arguments after the sign-off. These will run.")
                return await follow(call, args, verdict, pinned=True)
        # An idempotent tool's own first attempt may be what changed things.
        previewed = request.fingerprint if request and not (self._earlier and ctx.tool.idempotent) else None
        if previewed and await current_fingerprint(call, clearance.args) != previewed:
            stale = Verdict("ask", "What this call acts on has changed since the preview that was approved.")
            return await ask(call, clearance.args, stale, clearance.pinned)
        return clearance
