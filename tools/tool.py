"""A function that the model may call, with all that Signoff needs to know to call it safely."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypedDict, Unpack, overload

from langchain_core.tools import BaseTool

from signoff.core.errors import UsageError
from signoff.tools.context import ToolContext
from signoff.tools.from_function import function_signature
from signoff.tools.from_langchain import langchain_signature
from signoff.tools.signature import Signature

Callback = Callable[[ToolContext], Any]


@dataclass(frozen=True, eq=False)
class Tool:
    """Made by `tool`. Each callback takes a `ToolContext`, and may be `def` or `async def`."""

    name: str
    description: str
    signature: Signature = field(repr=False)
    read_only: bool = False
    """The tool changes nothing, so it runs without a sign-off."""
    timeout: float | None = 300
    """Seconds. A side effect that times out has an unknown outcome."""
    idempotent: bool = False
    """Running it again with the same `idempotency_key` does no harm."""
    lookup: Callback | None = None
    """After a crash or timeout: returns the result if the effect happened, and `None` if it did not."""
    check: Callback | None = None
    """Runs before anyone is asked: returns what is wrong with the call, or `None`."""
    preview: Callback | None = None
    """Returns text for the approver, such as a diff."""
    fingerprint: Callback | None = None
    """Returns text that changes whenever the preview goes out of date; the approver is then asked again."""
    normalize: Callback | None = None
    """Returns the arguments in the one spelling that rules and approvers should see, such as a resolved path."""
    ask_if: Callback | None = None
    """Returns the reason why this call needs a sign-off even if the tool is read-only or allowed, or `None`."""
    middleware: Sequence[Any] = ()
    """Layers around this tool's calls alone, inside the agent's."""
    delegates: bool = False
    """The tool is an agent, whose own tools ask for their sign-offs."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise UsageError(f"Models cannot call {self.name!r}: give it a name= of letters, digits, _ and -.")
        if not (isinstance(self.read_only, bool) and isinstance(self.idempotent, bool)):
            raise UsageError(f"read_only and idempotent of the tool {self.name} must be True or False.")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise UsageError(f"The timeout of the tool {self.name} is a number of seconds above zero, or None.")

    def __get__(self, instance: object, owner: object = None) -> Tool:
        """A method that was decorated in its class becomes a tool of the instance."""
        if instance is None or not self.signature.needs_instance:
            return self
        bound = partial(self.signature.function, instance)
        return replace(self, signature=replace(self.signature, function=bound, needs_instance=False))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the plain function, with no sign-off, as its author's unit tests would."""
        return self.signature.function(*args, **kwargs)

    @property
    def is_effect(self) -> bool:
        return not (self.read_only or self.delegates)

    @cached_property
    def schema(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.signature.parameters}
        return {"type": "function", "function": function}


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    read_only: bool
    timeout: float | None
    idempotent: bool
    lookup: Callback
    check: Callback
    preview: Callback
    fingerprint: Callback
    normalize: Callback
    ask_if: Callback
    middleware: Sequence[Any]


@overload
def tool(function: Any, /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Any], Tool]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Tool | Callable[[Any], Tool]:
    """Wraps a function, a LangChain tool or another `Tool`. It needs a sign-off unless `read_only=True`."""
    if unknown := options.keys() - ToolOptions.__annotations__.keys():
        raise UsageError(f"tool() has no option {min(unknown)!r}. It takes: {', '.join(ToolOptions.__annotations__)}.")
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, Tool):
        return replace(function, **options) if options else function
    signature = langchain_signature(function) if isinstance(function, BaseTool) else function_signature(function)
    settings: dict[str, Any] = {"name": signature.name, "description": signature.description, **options}
    return Tool(signature=signature, **settings)
