"""Runs work inside its layers."""

import asyncio
import difflib
import functools
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

from signoff.core.concurrency import resolved
from signoff.core.errors import Signal, UsageError
from signoff.core.replies import Reply
from signoff.core.results import RunResult, ToolResult
from signoff.core.rules import Verdict
from signoff.middleware.base import C, Middleware, Next, R
from signoff.middleware.contexts import Context

RETURNS: dict[str, type] = {
    "on_reply": RunResult,
    "on_step": object,
    "on_reasoning": Reply,
    "on_model_call": Reply,
    "on_check_permission": Verdict,
    "on_acting": ToolResult,
    "on_compress_context": str,
    "on_system_prompt": str,
}


class Onion:
    def __init__(self, layers: Sequence[Middleware]) -> None:
        self.layers = layers
        self._hooks = {hook: _overriding(layers, hook) for hook in RETURNS}

    def has(self, hook: str) -> bool:
        return bool(self._hooks[hook])

    async def run(self, hook: str, ctx: C, innermost: Next[C, R], inside: Sequence[Middleware] = ()) -> R:
        """`inside` are further layers for this one piece of work."""
        call_next = innermost
        for method in reversed(self._hooks[hook] + _overriding(inside, hook)):
            call_next = functools.partial(_through, method, RETURNS[hook], call_next)
        return await call_next(ctx)

    async def system_prompt(self, ctx: Context, prompt: str) -> str:
        for method in self._hooks["on_system_prompt"]:
            prompt = _checked(method, str, await resolved(method(ctx, prompt)))
        return prompt


async def _through(method: Any, returns: type, inner: Any, ctx: Context) -> Any:
    """One layer. Whatever it catches, a stop, a pause or a cancel goes on outwards."""
    signal: Signal | None = None

    def raise_if_halted() -> None:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError
        if signal:
            raise signal

    async def call_next(ctx: Context) -> Any:
        nonlocal signal
        raise_if_halted()
        try:
            return await inner(ctx)
        except Signal as raised:
            signal = raised
            raise

    try:
        result = await method(ctx, call_next)
    finally:
        raise_if_halted()
    return _checked(method, returns, result)


def _checked(method: Any, returns: type, result: Any) -> Any:
    if not isinstance(result, returns):
        raise UsageError(
            f"{method.__qualname__} must return a {returns.__name__}, not {type(result).__name__}. "
            "Is a `return` or an `await` missing?"
        )
    return result


def _overriding(layers: Iterable[Middleware], hook: str) -> list[Any]:
    methods = (getattr(layer, hook) for layer in layers)
    return [method for method in methods if getattr(method, "__func__", None) is not getattr(Middleware, hook)]


def check_layers(layers: Iterable[Any]) -> list[Middleware]:
    """Refuses a layer whose hooks would never be called, or would fail when they are."""
    layers = list(layers)
    for layer in layers:
        if not isinstance(layer, Middleware):
            fix = f"Write {layer.__name__}()." if isinstance(layer, type) else "For a function, use @agent.middleware."
            raise UsageError(f"{layer!r} is not an instance of Middleware. {fix}")
        _check_class(type(layer))  # type: ignore[arg-type]
    return layers


@functools.cache
def _check_class(layer: type[Middleware]) -> None:
    for name, method in inspect.getmembers(layer, inspect.isfunction):
        where = f"{layer.__name__}.{name}"
        if name in RETURNS:
            second = "prompt" if name == "on_system_prompt" else "call_next"
            if second == "call_next" and not inspect.iscoroutinefunction(method):
                raise UsageError(f"{where} must be `async def`, and return `await call_next(ctx)`.")
            try:
                inspect.signature(method).bind("self", "ctx", second)
            except TypeError:
                raise UsageError(f"{where} must take (self, ctx, {second}).") from None
        elif name == "bind" and inspect.iscoroutinefunction(method):
            raise UsageError(f"{where} must be a plain `def`.")
        elif name.startswith(("on_", "wrap_", "before_", "after_")) or (
            not name.startswith("_") and difflib.get_close_matches(name, RETURNS, 1, 0.87)
        ):
            closest = difflib.get_close_matches(name, RETURNS, 1, 0)[0]
            raise UsageError(
                f"{where} is not a hook. Did you mean {closest}? If it is a helper, start its name with _."
            )
