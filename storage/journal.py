"""One run's pen in the ledger. It exists while the run holds the thread's lock."""

import time
from dataclasses import dataclass, field
from typing import Any, Self

from signoff.core.copies import copy_json
from signoff.core.errors import LimitExceeded, RunError
from signoff.core.limits import MAX_CONTEXT_BYTES, check_json
from signoff.core.results import Step
from signoff.core.usage import Usage
from signoff.storage.database import Database, Job, Lock, T
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn, total_usage
from signoff.storage.tables import dump


@dataclass
class Past:
    """What earlier runs have recorded about a turn."""

    steps: list[Step] = field(default_factory=list)
    has_requests: bool = False
    spent_before: Usage = field(default_factory=Usage)
    """By the thread's other turns. It is read only for a budget that caps the thread."""

    @classmethod
    def of(cls, ledger: Ledger, turn: Turn, whole_thread: bool) -> Self:
        spent_before = ledger.turns.spent_before(turn) if whole_thread else Usage()
        return cls(ledger.turns.steps(turn.id), ledger.requests.any_in_turn(turn.id), spent_before)


class Journal:
    def __init__(self, database: Database, lock: Lock, turn: Turn, root_id: str, past: Past) -> None:
        self.database = database
        self.turn = turn
        self.root_id = root_id
        """The thread that people see. A sub-agent files its requests and effects there."""
        self.steps, self.has_requests, self.spent_before = past.steps, past.has_requests, past.spent_before
        self.usage = total_usage(self.steps)
        self._lock = lock
        self._stored = copy_json(turn.store)
        self._deferred: list[Job[Any]] = []
        self._clock_start = time.monotonic() - turn.seconds

    @property
    def seconds(self) -> float:
        """How long the turn has been running, in this run and earlier ones."""
        return time.monotonic() - self._clock_start

    def defer(self, job: Job[Any]) -> None:
        """Saves a transaction: the job is written with whatever this run writes next."""
        self._deferred.append(job)

    def add_step(self, step: Step) -> None:
        position = len(self.steps)
        self.steps.append(step)
        if step.usage:
            self.usage += step.usage
        self.defer(lambda ledger: ledger.turns.add_step(self.turn.id, position, step))

    def save_turn(self) -> None:
        turn = self.turn
        if turn.store:
            try:
                check_json(turn.store, "Middleware's ctx.store", MAX_CONTEXT_BYTES)
            except LimitExceeded as error:
                turn.store = self._stored  # so that the run can still record how it ended
                raise RunError(str(error)) from None
            self._stored = copy_json(turn.store)
        turn.seconds = self.seconds
        data = dump(turn)
        self.defer(lambda ledger: ledger.turns.save(turn.id, turn.thread_id, data))

    def save_as_current(self) -> None:
        self.save_turn()
        self.defer(lambda ledger: ledger.turns.make_current(self.turn, self.root_id))

    async def write(self, job: Job[T]) -> T:
        deferred, self._deferred = self._deferred, []

        def with_deferred(ledger: Ledger) -> T:
            self._lock.confirm(ledger)
            for each in deferred:
                each(ledger)
            return job(ledger)

        try:
            return await self.database.awrite(with_deferred)
        except Exception:
            self._deferred[:0] = deferred
            raise

    async def flush(self) -> None:
        await self.write(lambda ledger: None)
