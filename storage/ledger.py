"""The record of what was asked, decided and done, as one transaction sees it."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import TypeVar

from signoff.core.errors import StorageError
from signoff.core.results import RunResult
from signoff.storage.effects import Effects
from signoff.storage.records import Case, Turn
from signoff.storage.requests import Requests
from signoff.storage.tables import Transaction
from signoff.storage.turns import Turns

T = TypeVar("T")


class Ledger:
    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.requests = Requests(transaction)
        self.effects = Effects(transaction)
        self.turns = Turns(transaction)

    def run(self, job: Callable[[Ledger], T]) -> T:
        try:
            return job(self)
        except (ValueError, zlib.error) as error:  # the decoders' errors, whose text would quote the record
            raise StorageError("A stored record is damaged. Restore the database from a backup.") from error

    def case(self, key: str) -> Case:
        requests = self.requests.about(key)
        latest = {request.kind: request for request in requests}
        edited = any(request.decision and request.decision.type == "edit" for request in requests)
        return Case(latest.get("tool"), latest.get("outcome"), self.effects.get(key), edited)

    def report(self, turn: Turn) -> RunResult:
        """A turn as it stands, without running anything."""
        current = self.turns.find_current(turn.thread_id)
        pending = self.requests.pending(turn.thread_id) if current and current.id == turn.id else []
        if pending and turn.stop_reason == "unfinished":  # the run asked, and has not ended or was killed
            turn = turn.model_copy(update={"status": "waiting", "stop_reason": None})
        return turn.report(self.turns.steps(turn.id), pending)
