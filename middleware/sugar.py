"""Layers made from single functions, by the agent's decorators. Each function may be `def` or `async def`."""

import inspect
from collections.abc import Callable
from typing import Any

from signoff.core.concurrency import resolved
from signoff.core.errors import Stop, UsageError
from signoff.core.replies import Reply
from signoff.core.results import ToolResult
from signoff.middleware.base import Middleware, Next
from signoff.middleware.contexts import CallContext, ReasoningContext, StepContext, StepResult

MAX_SKIPPED_ROUNDS = 3


class FunctionLayer(Middleware):
    parameters: tuple[str, ...] = ("ctx",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            inspect.signature(function).bind(*self.parameters)
        except TypeError:
            raise UsageError(f"{self.name} must take ({', '.join(self.parameters)}).") from None

    @property
    def name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    async def _call(self, *args: Any) -> Any:
        return await resolved(self._function(*args))


class AroundStep(FunctionLayer):
    parameters = ("ctx", "call_next")

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"{self.name} must be `async def`, and return `await call_next(ctx)`.")

    async def on_step(self, ctx: StepContext, call_next: Next[StepContext, StepResult]) -> Any:
        return await self._call(ctx, call_next)


class BeforeModel(FunctionLayer):
    async def on_reasoning(self, ctx: ReasoningContext, call_next: Next[ReasoningContext, Reply]) -> Reply:
        if await self._call(ctx) is False:
            raise Stop("skipped", f"{self.name} skipped the model call.")
        return await call_next(ctx)


class AfterModel(FunctionLayer):
    parameters = ("ctx", "reply")

    async def on_reasoning(self, ctx: ReasoningContext, call_next: Next[ReasoningContext, Reply]) -> Reply:
        reply = await call_next(ctx)
        changed = await self._call(ctx, reply)
        return changed if isinstance(changed, Reply) else reply


class BeforeTool(FunctionLayer):
    async def on_acting(self, ctx: CallContext, call_next: Next[CallContext, ToolResult]) -> ToolResult:
        if await self._call(ctx) is not False:
            self._skipped_rounds(ctx).clear()
            return await call_next(ctx)
        self._skipped_rounds(ctx).add(ctx.session.turn.rounds)
        return ToolResult(text=f"Not run: {self.name} skipped this call.", status="not_run")

    async def on_reasoning(self, ctx: ReasoningContext, call_next: Next[ReasoningContext, Reply]) -> Reply:
        if len(self._skipped_rounds(ctx)) >= MAX_SKIPPED_ROUNDS:
            raise Stop("skipped", f"{self.name} skipped every tool call of {MAX_SKIPPED_ROUNDS} replies in a row.")
        return await call_next(ctx)

    def _skipped_rounds(self, ctx: CallContext | ReasoningContext) -> set[int]:
        rounds: set[int] = ctx.session.memo.setdefault(self, set())
        return rounds


class AfterTool(FunctionLayer):
    parameters = ("ctx", "result")

    async def on_acting(self, ctx: CallContext, call_next: Next[CallContext, ToolResult]) -> ToolResult:
        result = await call_next(ctx)
        changed = await self._call(ctx, result)
        return changed if isinstance(changed, ToolResult) else result
