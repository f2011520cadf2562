"""The agent's decorators. Each makes a layer of a function, inside the layers that are there already."""

from collections.abc import Callable
from typing import Any, TypeVar

from signoff.core.events import Handler, Matcher
from signoff.middleware.settings import Settings
from signoff.middleware.sugar import AfterModel, AfterTool, AroundStep, BeforeModel, BeforeTool, FunctionLayer

F = TypeVar("F", bound=Callable[..., Any])


class Hooks:
    settings: Settings

    def middleware(self, function: F) -> F:
        """`async def layer(ctx, call_next)`, around every node."""
        return self._add(AroundStep, function)

    def before_model(self, function: F) -> F:
        """`hook(ctx)`, before each round of thinking. `False` stops the turn."""
        return self._add(BeforeModel, function)

    def after_model(self, function: F) -> F:
        """`hook(ctx, reply)`. It may return another `Reply`."""
        return self._add(AfterModel, function)

    def before_tool(self, function: F) -> F:
        """`hook(ctx)`, just before a tool runs. `False` skips the call, and tells the model so."""
        return self._add(BeforeTool, function)

    def after_tool(self, function: F) -> F:
        """`hook(ctx, result)`, after a tool has returned. It may return another `ToolResult`."""
        return self._add(AfterTool, function)

    def on(
        self, matcher: Matcher, handler: Handler, *, priority: int = 0, once: bool = False, blocking: bool = False
    ) -> Callable[[], None]:
        """Listens to every run of this agent, as `Emitter.on` describes, and returns the function that undoes it."""
        return self.settings.events.on(matcher, handler, priority=priority, once=once, blocking=blocking)

    def _add(self, layer: type[FunctionLayer], function: F) -> F:
        self.settings.middleware.append(layer(function))
        return function
