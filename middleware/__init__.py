"""Adds billing, masking, logging or policy from outside the loop."""

from signoff.core.errors import Stop
from signoff.core.replies import Prompt, Reply
from signoff.core.results import ToolResult
from signoff.core.rules import Verdict
from signoff.middleware.base import Middleware, Next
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

__all__ = [
    "CallContext",
    "CompressContext",
    "Context",
    "Middleware",
    "ModelContext",
    "Next",
    "Prompt",
    "ReasoningContext",
    "Reply",
    "ReplyContext",
    "StepContext",
    "StepResult",
    "Stop",
    "ToolResult",
    "Verdict",
]
