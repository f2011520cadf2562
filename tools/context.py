"""What a tool and its callbacks are told about a call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from signoff.core.results import ToolResult


@dataclass(frozen=True, slots=True)
class ToolContext:
    """A tool gets this through a parameter of this type, which the model does not see."""

    args: dict[str, Any]
    thread_id: str
    context: dict[str, Any]
    """The JSON that the caller passed with the turn, such as a user id."""
    idempotency_key: str
    """The same on every attempt at this call, in any process."""
    results: Sequence[ToolResult] = ()
    """For `check`: the results of this turn's earlier calls."""
    own_paths: Sequence[str] = ()
    """The files and folders in which this agent keeps its database and logs."""
