"""What the ledger keeps about turns and effects. Unlike checkpoints, none of it is undone by time travel."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from signoff.core.requests import Request, now
from signoff.core.results import CallStatus, RunResult, Status, Step
from signoff.core.usage import Budget, Usage


class Doubt(BaseModel):
    """An answer that named no request was set aside, as it may have been meant for an earlier card."""

    request_id: str
    at: datetime
    server_run: str | None = None


class Turn(BaseModel):
    """One message from the user, and everything that a later process needs to carry on with it."""

    id: str
    thread_id: str
    agent: str | None = None
    """The name of the agent that began it."""
    started_at: datetime = Field(default_factory=now)
    task: str = ""
    sent: str | None = None
    """A digest of the input, to tell a retry from another message under the same message id."""
    context: dict[str, Any] = {}
    budget: Budget | None = None
    """The caller's own budget for this turn, in place of the agent's."""
    middleware: list[str] = []
    """The names of the layers given for this turn alone."""
    output_schema: dict[str, Any] | None = None
    output_class: str | None = None
    origin: dict[str, Any] = {}
    """Where the turn was run from: `Agent.origin`, and under `server` the server that holds its checkpoints."""

    status: Status = "stopped"
    stop_reason: str | None = "unfinished"
    output: str = ""
    progress: dict[str, Any] = {}
    """A copy of the state's `turn`, for readers that do not have the checkpoints."""
    rounds: int = 0
    seconds: float = 0
    store: dict[str, Any] = {}
    """Middleware's own state."""
    held_reply: dict[str, Any] | None = None
    """A first reply that arrived beside the routing, and waits behind the task gate."""
    token_scale: float = 1
    """The model's count of a prompt's tokens, as a multiple of Signoff's estimate."""
    has_closed_request: bool = False
    doubt: Doubt | None = None

    def report(self, steps: list[Step], pending: list[Request]) -> RunResult:
        return RunResult(
            thread_id=self.thread_id,
            status=self.status,
            output=self.output,
            stop_reason=self.stop_reason,
            pending=pending,
            steps=steps,
            usage=total_usage(steps),
            task=self.task,
            **{key: self.progress[key] for key in ("routing", "plan", "check", "structured") if key in self.progress},
        )


def is_final(progress: dict[str, Any]) -> bool:
    """Whether a turn's stop left no step to come back to, so that a resume would change nothing."""
    return bool(progress.get("stop") and not progress["stop"]["node"])


def total_usage(steps: list[Step]) -> Usage:
    return Usage.total([step.usage for step in steps if step.usage])


class Outcome(BaseModel, frozen=True):
    text: str
    status: CallStatus = "ok"


class Effect(BaseModel, frozen=True):
    """A side effect that was claimed. Until it has an outcome, it may or may not have happened."""

    key: str
    thread_id: str
    tool: str
    args: dict[str, Any]
    rule: str | None = None
    """The request or rule that allowed it."""
    attempts: int = 1
    at: datetime = Field(default_factory=now)
    cut_short: bool = False
    """Its coroutine was cancelled, which does not stop a thread or a request that it had started."""
    outcome: Outcome | None = None
    told: Outcome | Literal[True] | None = None
    """What the model was told, after middleware; `True` if that is the outcome itself."""

    @property
    def told_outcome(self) -> Outcome | None:
        return self.outcome if self.told is True else self.told


@dataclass(slots=True)
class Case:
    """All that the ledger knows about one call."""

    request: Request | None = None
    """The latest request for a sign-off."""
    inquiry: Request | None = None
    """The latest request about its outcome."""
    effect: Effect | None = None
    edited: bool = False
