"""Carries threads on in the background once their requests are decided or have expired."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial

from signoff.core.errors import StorageError, ThreadBusy, error_text
from signoff.core.masking import mask
from signoff.core.results import RunResult
from signoff.core.text import clip, visible
from signoff.inbox.backlog import CUT_SHORT, Expiries, all_left_behind, left_behind
from signoff.records import Records
from signoff.storage.database import thread_lock
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn

Resume = Callable[[str], Awaitable[RunResult]]

BUSY_PAUSE = 0.25
SHUTDOWN_GRACE = 30
"""Seconds. Cancelling a tool in mid-effect would leave its outcome unknown."""
BACKLOG_WORKERS = 4
EXPIRY_PAUSE = 1
INTERRUPTED = "The run was interrupted before it finished."

log = logging.getLogger("signoff")


@dataclass(frozen=True)
class Failure:
    message: str
    turn: Turn | None
    """The turn as the failure left it. Once that changes, someone has carried on and the failure is history."""


class Continuations:
    def __init__(self, records: Records, resume: Resume) -> None:
        self._database, self._resume = records.database, resume
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._wanted: set[str] = set()
        self._backlog: asyncio.Queue[str] = asyncio.Queue()
        self._failures: dict[str, Failure] = {}

    def start(self, thread_id: str) -> asyncio.Task[None]:
        """A thread that is being continued already goes round once more, so that no late decision is left lying."""
        self._wanted.add(thread_id)
        self._failures.pop(thread_id, None)
        if thread_id not in self._tasks:
            self._tasks[thread_id] = asyncio.create_task(self._carry_on(thread_id))
        return self._tasks[thread_id]

    async def is_running(self, turn: Turn) -> bool:
        """Here or in any other process. Only the lock tells a running turn from one that was killed."""
        thread_id = turn.thread_id
        return thread_id in self._tasks or (turn.stop_reason == "unfinished" and await self._is_locked(thread_id))

    def failure(self, turn: Turn) -> str | None:
        failure = self._failures.get(turn.thread_id)
        return failure.message if failure and failure.turn in (None, turn) else None

    async def current_failures(self, limit: int) -> list[Turn]:
        """The turns that failed, and that nobody has carried on since."""
        if not (known := dict(itertools.islice(self._failures.items(), limit))):
            return []
        turns = await self._database.aread(lambda ledger: [ledger.turns.find_current(each) for each in known])
        for (thread_id, failure), turn in zip(known.items(), turns, strict=True):
            if self._failures.get(thread_id) is failure and not (turn and self.failure(turn)):
                del self._failures[thread_id]
        return [turn for turn in turns if turn and self.failure(turn)]

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        jobs = [self._pick_up, self._watch_expiries, *[self._work_off_backlog] * BACKLOG_WORKERS]
        background = [asyncio.create_task(job()) for job in jobs]
        try:
            yield
        finally:
            for task in background:
                task.cancel()
            if self._tasks:
                log.warning("Waiting up to %d s for %d running threads.", SHUTDOWN_GRACE, len(self._tasks))
                await asyncio.wait(self._tasks.values(), timeout=SHUTDOWN_GRACE)
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*background, *self._tasks.values(), return_exceptions=True)

    async def _carry_on(self, thread_id: str) -> None:
        try:
            is_first = True
            while thread_id in self._wanted:
                self._wanted.remove(thread_id)
                await self._attempt(thread_id, is_first)
                is_first = False
        finally:
            del self._tasks[thread_id]

    async def _attempt(self, thread_id: str, is_first: bool) -> None:
        try:
            if is_first or await self._is_still_needed(thread_id):
                self._failures.pop(thread_id, None)
                await self._resume(thread_id)
        except ThreadBusy:
            self._wanted.add(thread_id)
            await asyncio.sleep(BUSY_PAUSE)
        except Exception as error:
            message = error_text(error)
            log.error("The inbox could not continue a thread. %s", visible(mask(message)))
            turn = None
            with contextlib.suppress(StorageError):
                turn = await self._database.aread(lambda ledger: ledger.turns.find_current(thread_id))
            self._failures[thread_id] = Failure(clip(message, 2000), turn)

    async def _is_still_needed(self, thread_id: str) -> bool:
        """Waits out the run that was in the way. If that saw the decision and was then stopped, it stays stopped."""
        while await self._is_locked(thread_id):
            await asyncio.sleep(BUSY_PAUSE)

        def read(ledger: Ledger) -> bool:
            turn = ledger.turns.current(thread_id)
            is_open = turn.status == "waiting" or turn.stop_reason in CUT_SHORT
            return is_open or bool(ledger.requests.unannounced(thread_id))

        return await self._database.aread(read)

    async def _is_locked(self, thread_id: str) -> bool:
        return not await self._database.is_let_go(thread_lock(thread_id))

    async def _pick_up(self) -> None:
        """Continues what was decided and left lying. What broke off after a decision is put to a person."""
        with _storage_errors_logged():
            async for turn in all_left_behind(self._database):
                if turn.status == "waiting":
                    self._backlog.put_nowait(turn.thread_id)
                elif not await self.is_running(turn):
                    self._failures.setdefault(turn.thread_id, Failure(turn.output or INTERRUPTED, turn))

    async def _watch_expiries(self) -> None:
        expiries = Expiries(self._database)
        while True:
            await asyncio.sleep(EXPIRY_PAUSE)
            with _storage_errors_logged():
                async for thread_id in expiries.new():
                    self._backlog.put_nowait(thread_id)

    async def _work_off_backlog(self) -> None:
        while True:
            thread_id = await self._backlog.get()
            with _storage_errors_logged():
                turn = await self._database.aread(partial(left_behind, thread_id))  # it may have gone on meanwhile
                if turn and turn.status == "waiting" and not (thread_id in self._tasks or self.failure(turn)):
                    await asyncio.shield(self.start(thread_id))


@contextlib.contextmanager
def _storage_errors_logged() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        log.error("The inbox could not look for threads to continue. %s", mask(str(error)))
