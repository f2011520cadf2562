"""A LangGraph agent that waits for a person before any side effect, and then acts once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from signoff.agent import Agent
    from signoff.core.errors import (
        AlreadyDecided,
        InvalidDecision,
        LimitExceeded,
        ModelError,
        OutcomeUnknown,
        RunError,
        SignoffError,
        StorageError,
        ThreadBusy,
        ThreadWaiting,
        ToolError,
        UnknownRequest,
        UnknownThread,
        UsageError,
    )
    from signoff.core.events import Event, root_emitter
    from signoff.core.requests import Decision, Grant, Request
    from signoff.core.results import RunResult, Step, ThreadInfo, ToolResult
    from signoff.core.rules import Rule
    from signoff.core.schemas import Check, Plan, TaskRouting
    from signoff.core.spans import Span, current_span, traced
    from signoff.core.usage import Budget, Price, Usage
    from signoff.graph.run import Run
    from signoff.middleware.settings import Answer
    from signoff.models import Model
    from signoff.records import Records
    from signoff.tools.context import ToolContext
    from signoff.tools.tool import Tool, tool

__all__ = [
    "Agent",
    "AlreadyDecided",
    "Answer",
    "Budget",
    "Check",
    "Decision",
    "Event",
    "Grant",
    "InvalidDecision",
    "LimitExceeded",
    "Model",
    "ModelError",
    "OutcomeUnknown",
    "Plan",
    "Price",
    "Records",
    "Request",
    "Rule",
    "Run",
    "RunError",
    "RunResult",
    "SignoffError",
    "Span",
    "Step",
    "StorageError",
    "TaskRouting",
    "ThreadBusy",
    "ThreadInfo",
    "ThreadWaiting",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "UnknownRequest",
    "UnknownThread",
    "Usage",
    "UsageError",
    "current_span",
    "root_emitter",
    "tool",
    "traced",
]

# Names load on first use, from the lightest module up, so that the command line need not import LangGraph.
_HOMES = (
    *("core.errors", "core.usage", "core.requests", "core.schemas", "core.results", "core.rules", "core.events"),
    *("core.spans", "records", "tools.context", "tools.tool", "middleware.settings", "graph.run", "agent"),
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            modules = (import_module(f"signoff.{home}") for home in _HOMES)
            return next(getattr(module, name) for module in modules if hasattr(module, name))
        raise AttributeError(f"module 'signoff' has no attribute {name!r}")
