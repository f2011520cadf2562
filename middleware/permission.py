"""The innermost layer of every verdict. Nothing that the model says enters into it."""

import asyncio
from typing import Any

from signoff.core.concurrency import call_off_loop
from signoff.core.copies import copy_json
from signoff.core.errors import ToolError, UsageError
from signoff.core.limits import MAX_ARGUMENT_BYTES, check_json
from signoff.core.requests import grant_name
from signoff.core.rules import Verdict, apply_rules
from signoff.middleware.base import Middleware, Next
from signoff.middleware.contexts import CallContext


class Permission(Middleware):
    """Made for one call. `args` ends up as the arguments that the verdict is about."""

    def __init__(self, args: dict[str, Any], approved: bool) -> None:
        self.args = args
        self.reached = False
        self._approved = approved

    async def on_check_permission(self, ctx: CallContext, call_next: Next[CallContext, Verdict]) -> Verdict:
        self.reached = True
        if not self._approved and ctx.args != self.args:
            self.args = await final_args(ctx)
        ctx.args = copy_json(self.args)
        return await standing_verdict(ctx) or await call_next(ctx)


async def final_args(ctx: CallContext) -> dict[str, Any]:
    """The arguments, validated and in their one spelling. Raises `ToolError`."""
    try:
        check_json(ctx.args, "The arguments", MAX_ARGUMENT_BYTES)
    except UsageError as error:
        raise ToolError(str(error)) from None
    ctx.args = ctx.tool.signature.validate(ctx.args)
    if ctx.tool.normalize:
        ctx.args = await callback(ctx.tool.normalize, ctx)
    return copy_json(ctx.args)


async def callback(function: Any, ctx: CallContext, **fields: Any) -> Any:
    """Runs one of a tool's callbacks. If that fails, so does the call."""
    try:
        async with asyncio.timeout(ctx.tool.timeout):
            return await call_off_loop(function, ctx.for_tool(**fields))
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(f"{type(error).__name__}: {error}") from error


def rule_verdict(ctx: CallContext) -> Verdict | None:
    """A sub-agent is also bound by what its callers' rules forbid or ask about."""
    rules = [
        rule
        for session in ctx.session.lineage()
        for rule in session.settings.rules
        if session is ctx.session or rule.action != "allow"
    ]
    return apply_rules(rules, ctx.tool.name, ctx.args, ctx.tool.signature.properties)


async def standing_verdict(ctx: CallContext) -> Verdict | None:
    """The verdict of the rules, the tool and the thread's grants. `None` leaves it to a person."""
    tool, ruled = ctx.tool, rule_verdict(ctx)
    if ruled and ruled.action != "allow":
        return ruled
    if tool.ask_if and (reason := await callback(tool.ask_if, ctx)):
        return Verdict("ask", str(reason), f"ask_if of {tool.name}")
    if ruled or not tool.is_effect:
        return ruled or Verdict("allow")
    grants = await ctx.session.journal.database.aread(lambda ledger: ledger.requests.grants(ctx.thread_id))
    if grant := next((grant for grant in grants if grant.tool == grant_name(tool.name, ctx.session.sub_agent)), None):
        return Verdict("allow", rule=f"always {grant.tool}" + (f", granted by {grant.by}" if grant.by else ""))
    return None


async def ask_a_person(ctx: CallContext) -> Verdict:
    return Verdict("ask", f"{ctx.tool.name} has side effects, so it needs a sign-off.")
