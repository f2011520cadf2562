"""Reads what is stored, without running anything. It needs no model, and is quick to import."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from signoff.core.errors import UsageError
from signoff.core.limits import check_id
from signoff.core.requests import Decision, Grant, Request
from signoff.core.results import RunResult, ThreadInfo
from signoff.storage.database import open_database
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

Decisions = Decision | Iterable[Decision]


class Records:
    """The threads and requests in one database. An `Agent` is one too."""

    def __init__(self, db: str | os.PathLike[str] | None = None) -> None:
        self.database = open_database(db)

    def pending(
        self, thread_id: str | None = None, *, context: Mapping[str, Any] | None = None, limit: int | None = None
    ) -> list[Request]:
        """The requests that wait, oldest first: of one thread or all, whose context has the given items."""
        thread = None if thread_id is None else check_id(thread_id, "A thread id")
        _check_limit(limit)
        return self.database.read(lambda ledger: ledger.requests.pending(thread, context, limit))

    def request(self, request_id: str) -> Request:
        """Any request, with its `decision` if it has one."""
        return self.database.read(lambda ledger: ledger.requests.get(request_id))

    def result(self, thread_id: str) -> RunResult:
        """The thread's latest turn. One that is running or was killed is `stopped`, as `unfinished`."""
        return self.database.read(lambda ledger: self._report(ledger, ledger.turns.current(thread_id)))

    def results(self, thread_id: str) -> list[RunResult]:
        """Every turn of the thread, oldest first."""

        def read(ledger: Ledger) -> list[RunResult]:
            return [
                self._report(ledger, each) for each in ledger.turns.in_thread(ledger.turns.current(thread_id).thread_id)
            ]

        return self.database.read(read)

    def requests(self, thread_id: str) -> list[Request]:
        """Every request of the thread with its decision, oldest first."""
        return self.database.read(lambda ledger: ledger.requests.in_thread(ledger.turns.current(thread_id).thread_id))

    def origin_of(self, thread_id: str) -> dict[str, Any]:
        """The `Agent.origin` that the latest turn began with. Under `server`, the server that runs the thread."""
        return self.database.read(lambda ledger: ledger.turns.current(thread_id).origin)

    def history(self, thread_id: str) -> list[BaseMessage]:
        """The whole conversation, whatever has been summarised for the model."""
        from signoff.storage.transcript import read_messages

        def read(ledger: Ledger) -> list[BaseMessage]:
            return read_messages(ledger, ledger.turns.current(thread_id).thread_id)

        return self.database.read(read)

    def threads(self, limit: int | None = None) -> list[ThreadInfo]:
        """Most recently run first."""
        _check_limit(limit)
        return self.database.read(lambda ledger: ledger.turns.threads(limit))

    def decide(self, *decisions: Decisions) -> list[Request]:
        """Records decisions, all or none, even while the thread runs. `resume(thread_id)` acts on them."""
        answers = flattened(decisions)
        return self.database.write(lambda ledger: [self._decide(ledger, each) for each in answers])

    def grants(self, thread_id: str) -> list[Grant]:
        """The tools that an approver has allowed for the rest of this thread."""
        return self.database.read(lambda ledger: ledger.requests.grants(ledger.turns.current(thread_id).thread_id))

    def withdraw_grant(self, thread_id: str, tool: str) -> bool:
        """Returns whether there was one."""
        return self.database.write(lambda ledger: ledger.requests.withdraw(thread_id, tool))

    def prune(self, thread_id: str | None = None) -> int:
        """Drops all but the latest checkpoint of one thread or all, and returns how many went.

        The transcript, the ledger and waiting requests stay; time travel into the past does not. Pruning all
        threads passes over those that are running.
        """
        from signoff.storage.upkeep import prune

        return prune(self.database, thread_id)

    def delete_thread(self, thread_id: str) -> None:
        """Removes everything that the database holds about a thread and its sub-agents."""
        from signoff.storage.upkeep import delete_thread

        delete_thread(self.database, thread_id)

    def close(self) -> None:
        """Closes the database's connections. A script need not call it."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _report(self, ledger: Ledger, turn: Turn) -> RunResult:
        return ledger.report(turn)

    def _decide(self, ledger: Ledger, decision: Decision) -> Request:
        return ledger.requests.decide(decision)


def flattened(given: Sequence[Decisions]) -> list[Decision]:
    groups: list[Any] = [
        each if isinstance(each, Iterable) and not isinstance(each, BaseModel) else [each] for each in given
    ]
    decisions = [decision for group in groups for decision in group]
    if not all(isinstance(each, Decision) for each in decisions):
        raise UsageError("A decision is made from its request, as in agent.pending(thread_id)[0].approve().")
    return decisions


def _check_limit(limit: object) -> None:
    if limit is not None and not (isinstance(limit, int) and limit >= 0):
        raise UsageError(f"limit is a count, or None; not {limit!r}.")
