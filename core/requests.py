"""What a person is asked, and what they answer."""

from __future__ import annotations

import secrets
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from signoff.core.errors import InvalidDecision
from signoff.core.limits import MAX_ARGUMENT_BYTES, check_json

Kind = Literal["task", "tool", "outcome"]
Answer = Literal["approve", "edit", "reject", "respond", "happened", "not_happened", "retry"]
Closing = Literal["expired", "superseded"]

ANSWERS: dict[Kind, tuple[Answer, ...]] = {
    "task": ("approve", "reject"),
    "tool": ("approve", "edit", "reject", "respond"),
    "outcome": ("happened", "not_happened", "retry"),
}


def now() -> datetime:
    return datetime.now(UTC)


class Decision(BaseModel, frozen=True):
    """The answer to one request. It takes effect when it is passed to `resume` or `decide`."""

    request_id: str
    type: Answer | Closing
    """`expired` and `superseded` are Signoff's own, for a request that nobody answered."""
    by: str | None = None
    args: dict[str, Any] | None = None
    """For `edit`: all the arguments that run instead."""
    message: str = ""
    """The reason for a rejection, the response, or the result of an effect that happened."""
    always: bool = False
    """Also allow this tool for the rest of the thread."""
    at: datetime = Field(default_factory=now)

    @property
    def allows(self) -> bool:
        return self.type in ("approve", "edit")

    @property
    def stated_reason(self) -> str:
        """A sentence to append to the news of a rejection."""
        return f" Their reason: {self.message}" if self.message else ""


class Request(BaseModel, frozen=True):
    """A question for a person: may this task start, may this tool run, or did this effect happen?"""

    id: str = Field(default_factory=lambda: f"req_{secrets.token_hex(8)}")
    thread_id: str
    kind: Kind
    tool: str | None = None
    agent: str | None = None
    """The sub-agent that asks, if one does."""
    args: dict[str, Any] = {}
    """Exactly what will run. For a task, its routing."""
    reason: str = ""
    preview: str = ""
    task: str = ""
    """The message that began the turn, shortened if it is long."""
    context: dict[str, Any] = Field(default_factory=dict)
    rule: str | None = None
    """The rule that asked, if one did."""
    created_at: datetime = Field(default_factory=now)
    expires_at: datetime | None = None
    decision: Decision | None = None

    turn_id: str = ""
    key: str = ""
    """Names the call or task that is asked about. For a call it is also the idempotency key."""
    proposal: str = ""
    """A digest of the call as the model wrote it, or of the task's message id."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """What the tool will take for the arguments that were left out."""
    fingerprint: str | None = None
    """The tool's fingerprint of what the preview shows."""
    attempt: int | None = None
    """For an outcome: the attempt that is asked about."""
    pinned: bool = False
    """Middleware has had its say on these arguments, and cannot change them again."""
    server_run: str | None = None
    """The server's id for the run that asked."""

    @property
    def is_overdue(self) -> bool:
        return self.decision is None and self.expires_at is not None and self.expires_at <= now()

    @property
    def closing(self) -> Closing:
        """How it ends if it is closed now, unanswered."""
        return "expired" if self.is_overdue else "superseded"

    @property
    def is_open(self) -> bool:
        return self.decision is None and not self.is_overdue

    @property
    def full_tool_name(self) -> str | None:
        """With the sub-agent that asks, as a grant names it."""
        return self.tool and grant_name(self.tool, self.agent)

    @property
    def approved_args(self) -> dict[str, Any] | None:
        """The arguments that the approver allowed, edits included."""
        if not (self.decision and self.decision.allows):
            return None
        return self.args if self.decision.args is None else self.decision.args

    def approve(self, *, by: str | None = None, always: bool = False) -> Decision:
        return self.answer("approve", by=by, always=always)

    def edit(self, args: dict[str, Any], *, by: str | None = None) -> Decision:
        """Approves the call with these arguments in place of the proposed ones."""
        return self.answer("edit", by=by, args=args)

    def reject(self, reason: str = "", *, by: str | None = None) -> Decision:
        return self.answer("reject", by=by, message=reason or "")

    def respond(self, text: str, *, by: str | None = None) -> Decision:
        """Answers the model in the tool's place. The tool does not run."""
        return self.answer("respond", by=by, message=text)

    def happened(self, result: str = "", *, by: str | None = None) -> Decision:
        return self.answer("happened", by=by, message=result)

    def not_happened(self, *, by: str | None = None) -> Decision:
        return self.answer("not_happened", by=by)

    def retry(self, *, by: str | None = None) -> Decision:
        """Says that the effect did not happen, and runs it again."""
        return self.answer("retry", by=by)

    def answer(self, type: Answer, **fields: Any) -> Decision:
        decision = Decision(request_id=self.id, type=type, **fields)
        self.check_fits(decision)
        return decision

    def check_fits(self, decision: Decision) -> None:
        if decision.type not in ANSWERS[self.kind]:
            takes = ", ".join(ANSWERS[self.kind])
            raise InvalidDecision(f"The {self.kind} request {self.id} takes one of {takes}; not {decision.type}.")
        if (decision.type == "edit") != (decision.args is not None):
            raise InvalidDecision("An edit, and only an edit, carries the arguments to run.")
        if decision.always and (self.kind, decision.type) != ("tool", "approve"):
            raise InvalidDecision("Only the approval of a tool can be given for always.")
        check_json([decision.args, decision.message, decision.by], "The decision", MAX_ARGUMENT_BYTES)


def grant_name(tool: str, agent: str | None) -> str:
    """Two agents' tools can share a name and nothing else."""
    return f"{agent}.{tool}" if agent else tool


class Grant(BaseModel, frozen=True):
    """An approver's "always" for one tool in one thread."""

    thread_id: str
    tool: str
    by: str | None = None
    at: datetime
