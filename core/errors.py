"""A caller's mistake is a `UsageError`; a failure on the way is a `RunError`."""

from typing import Literal


class SignoffError(Exception):
    """The base of every error that Signoff raises."""


class UsageError(SignoffError):
    """The call was refused and changed nothing. The message names the fix."""


class LimitExceeded(UsageError):
    """A message or value is larger or deeper than Signoff's limits."""


class UnknownThread(UsageError):
    def __init__(self, thread_id: str) -> None:
        super().__init__(f"There is no thread {thread_id!r} in this database. `signoff threads` lists them.")


class UnknownRequest(UsageError):
    def __init__(self, request_id: str) -> None:
        super().__init__(f"There is no request {request_id!r} in this database. `signoff pending` lists them.")


class ThreadBusy(UsageError):
    def __init__(self, thread_id: str) -> None:
        super().__init__(f"Thread {thread_id!r} is busy with another run. Nothing was changed; try again when it ends.")


class ThreadWaiting(UsageError):
    """A new message arrived while the thread waits for a decision."""


class ThreadOnServer(UsageError):
    def __init__(self, thread_id: str) -> None:
        super().__init__(f"Thread {thread_id!r} belongs to a LangGraph server. Only `resume` reaches it from here.")


class AlreadyDecided(UsageError):
    """The request was answered, superseded or expired before this decision arrived."""


class InvalidDecision(UsageError):
    """The decision does not fit its request, which keeps waiting."""


class RunError(SignoffError):
    """The run failed. What it did is stored, and `resume(thread_id)` carries on."""

    thread_id: str | None = None


class StorageError(RunError):
    """The database cannot be read or written."""


ModelFailure = Literal[
    "auth", "quota", "rate_limit", "timeout", "connection", "server", "not_found", "bad_request", "overflow"
]


class ModelError(RunError):
    """A model call failed, after any retries and fallbacks."""

    def __init__(self, message: str, kind: ModelFailure = "server") -> None:
        super().__init__(message)
        self.kind = kind
        self.fallback = 0
        """For an overflow: which fallback refused the request, counted from 1, or 0 for the model itself."""


class UnreadableReply(RunError):
    """The model did not produce the structured output that it was asked for."""


class ToolError(Exception):
    """Raise this in a tool to tell the model, in your own words, that the call failed and did nothing."""


class OutcomeUnknown(Exception):
    """Raise this in a side-effect tool that cannot tell whether its effect happened."""


class Signal(BaseException):
    """Control flow that unwinds a node. It is no `Exception`, so a catch-all lets it pass."""


class Stop(Signal):
    """Ends the turn with the status `stopped`. Middleware may raise it; `resume` tries the step again."""

    def __init__(self, reason: str, detail: str = "", *, final: bool = False) -> None:
        """A `final` stop cannot be resumed, and its detail is the whole output."""
        super().__init__(reason, detail)
        self.final = final
        self.reason = reason
        self.detail = detail or reason


class Pause(Signal):
    """A tool call cannot go on until these requests are answered."""

    def __init__(self, *request_ids: str) -> None:
        super().__init__(*request_ids)
        self.request_ids = request_ids


def error_text(error: BaseException) -> str:
    """Not masked. Signoff's own messages stand alone; any other needs its type."""
    return str(error) if isinstance(error, SignoffError) else f"{type(error).__name__}: {error}"
