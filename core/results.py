"""What a run reports."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from signoff.core.requests import Request
from signoff.core.schemas import Check, TaskRouting
from signoff.core.usage import Usage

Status = Literal["done", "waiting", "stopped"]
CallStatus = Literal["ok", "error", "denied", "rejected", "responded", "not_run", "unknown"]


class ToolResult(BaseModel, frozen=True):
    """How one tool call ended. The model reads `text`."""

    text: str
    status: CallStatus = "ok"
    tool: str = ""
    args: dict[str, Any] = {}
    call_id: str = ""
    replayed: bool = False
    """The result comes from the ledger: the effect ran earlier, and did not run again."""


class Step(BaseModel, frozen=True):
    """One model call or tool call, as it happened."""

    kind: Literal["model", "tool"]
    name: str
    """A tool's name, or a model call's purpose: route, plan, answer, check, summary or output."""
    started_at: datetime
    ended_at: datetime
    status: CallStatus = "ok"
    model: str | None = None
    usage: Usage | None = None
    call_id: str = ""
    args: dict[str, Any] | None = None
    """Long values are shortened; the transcript has them whole."""
    result: str = ""
    """The start of a tool's result, or the error."""
    rule: str | None = None
    """What allowed or denied the call: a rule, a grant or a request."""
    effect: bool = False
    digest: str = ""
    """Equal for two tool steps that are the same call with the same result."""
    agent: str | None = None
    """The sub-agent that took this step."""

    @property
    def milliseconds(self) -> float:
        return (self.ended_at - self.started_at).total_seconds() * 1000


class RunResult(BaseModel, frozen=True):
    """A turn so far, over all the runs that worked on it."""

    thread_id: str
    status: Status = "done"
    output: str = ""
    """The answer. After a stop: why, at which step, and what was achieved."""
    structured: Any = None
    stop_reason: str | None = None
    pending: list[Request] = []
    routing: TaskRouting | None = None
    plan: list[str] = []
    check: Check | None = None
    """The last finding on the answer, or `None` if no check ran."""
    steps: list[Step] = []
    usage: Usage = Usage()
    task: str = ""
    """The message that began the turn, shortened if it is long."""


class ThreadInfo(BaseModel, frozen=True):
    id: str
    status: Status
    stop_reason: str | None
    task: str
    updated_at: datetime
