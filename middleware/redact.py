"""Masks personal data in the arguments of tools that must not receive it."""

from collections.abc import Iterable
from typing import Any

from signoff.core.errors import UsageError
from signoff.core.masking import mask
from signoff.core.results import ToolResult
from signoff.core.rules import Verdict
from signoff.core.spans import Span
from signoff.middleware.base import Middleware, Next
from signoff.middleware.contexts import CallContext
from signoff.middleware.session import current_session
from signoff.tools.tool import Tool


class Redact(Middleware):
    """For the given `tools`, or all of them. The arguments named in `keep` pass as they are."""

    def __init__(
        self, tools: str | Tool | Iterable[str | Tool] | None = None, *, keep: str | Iterable[str] = ()
    ) -> None:
        tools = [tools] if isinstance(tools, str | Tool) else tools
        self._tools = None if tools is None else {each.name if isinstance(each, Tool) else each for each in tools}
        self._keep = {keep} if isinstance(keep, str) else set(keep)

    def bind(self, run: Span) -> None:
        """A misspelt name would leave its tool unprotected."""
        session = current_session.get()
        assert session
        if unknown := (self._tools or set()) - session.settings.tools.keys():
            known = ", ".join(session.settings.tools) or "none"
            raise UsageError(f"Redact names {min(map(str, unknown))!r}, which is no tool here. The tools are: {known}.")

    async def on_check_permission(self, ctx: CallContext, call_next: Next[CallContext, Verdict]) -> Verdict:
        """Masks before anyone is asked, so that the approver sees what the tool will get."""
        masked = self._masked(ctx)
        if ctx.request and ctx.request.pinned and masked != ctx.args:  # no layer can change these any more
            return Verdict("deny", f"{ctx.tool.name} must not receive personal data.", "Redact")
        ctx.args = masked
        return await call_next(ctx)

    async def on_acting(self, ctx: CallContext, call_next: Next[CallContext, ToolResult]) -> ToolResult:
        """Masks what an edit or another layer has put in since. The approver is then shown the call again."""
        ctx.args = self._masked(ctx)
        return await call_next(ctx)

    def _masked(self, ctx: CallContext) -> dict[str, Any]:
        if self._tools is not None and ctx.tool.name not in self._tools:
            return ctx.args
        return mask(ctx.args) | {name: ctx.args[name] for name in self._keep & ctx.args.keys()}
