"""The hooks that a layer can override."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from signoff.core.replies import Reply
from signoff.core.results import RunResult, ToolResult
from signoff.core.rules import Verdict
from signoff.core.spans import Span
from signoff.middleware.contexts import (
    CallContext,
    CompressContext,
    Context,
    ModelContext,
    ReasoningContext,
    ReplyContext,
    StepContext,
    StepResult,
)

C = TypeVar("C", bound=Context)
R = TypeVar("R")
Next = Callable[[C], Awaitable[R]]


class Middleware:
    """Override the hooks that you need. In `[a, b, c]`, `a` is outermost.

    One instance serves many runs at once, so a run's state belongs in `ctx.store`.
    """

    own_paths: Sequence[str] = ()
    """Files that this layer writes, which file tools must leave alone."""

    @property
    def name(self) -> str:
        """A turn that began with this layer as its own can only be resumed with a layer of the same name."""
        return type(self).__name__

    def bind(self, run: Span) -> None:
        """Called as each run starts, to add listeners with `run.on(...)`."""

    async def on_reply(self, ctx: ReplyContext, call_next: Next[ReplyContext, RunResult]) -> RunResult:
        """One run, until it ends or pauses."""
        return await call_next(ctx)

    async def on_step(self, ctx: StepContext, call_next: Next[StepContext, StepResult]) -> StepResult | None:
        """One graph node."""
        return await call_next(ctx)

    async def on_reasoning(self, ctx: ReasoningContext, call_next: Next[ReasoningContext, Reply]) -> Reply:
        """One round of thinking: prompt, compression and model call."""
        return await call_next(ctx)

    async def on_model_call(self, ctx: ModelContext, call_next: Next[ModelContext, Reply]) -> Reply:
        """One request to a model, whatever its purpose."""
        return await call_next(ctx)

    async def on_check_permission(self, ctx: CallContext, call_next: Next[CallContext, Verdict]) -> Verdict:
        """One verdict. The approver sees the arguments as they are passed on here."""
        return await call_next(ctx)

    async def on_acting(self, ctx: CallContext, call_next: Next[CallContext, ToolResult]) -> ToolResult:
        """One tool call. Calling `call_next` again never repeats an effect."""
        return await call_next(ctx)

    async def on_compress_context(self, ctx: CompressContext, call_next: Next[CompressContext, str]) -> str:
        """One summary of older messages."""
        return await call_next(ctx)

    def on_system_prompt(self, ctx: Context, prompt: str) -> str | Awaitable[str]:
        """Text in, text out, through each layer in turn. It may be `def` or `async def`."""
        return prompt
