"""Adds billing, masking, logging or policy from outside the loop."""

from signoff.core.errors import Stop
from signoff.core.masking import add_detector, mask
from signoff.core.replies import Prompt, Reply
from signoff.core.results import ToolResult
from signoff.core.rules import Verdict
from signoff.middleware.audit import Audit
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
from signoff.middleware.otel import OpenTelemetry, export_run
from signoff.middleware.plugins import Plugins, load_plugins, plugin_names
from signoff.middleware.prompt_stamp import PromptStamp
from signoff.middleware.redact import Redact
from signoff.middleware.trajectory import Trajectory

__all__ = [
    "Audit",
    "CallContext",
    "CompressContext",
    "Context",
    "Middleware",
    "ModelContext",
    "Next",
    "OpenTelemetry",
    "Plugins",
    "Prompt",
    "PromptStamp",
    "ReasoningContext",
    "Redact",
    "Reply",
    "ReplyContext",
    "StepContext",
    "StepResult",
    "Stop",
    "ToolResult",
    "Trajectory",
    "Verdict",
    "add_detector",
    "export_run",
    "load_plugins",
    "mask",
    "plugin_names",
]
