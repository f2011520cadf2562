"""What Signoff needs from a database: transactions off the event loop, and locks that die with their holder."""

from __future__ import annotations

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from signoff.core.concurrency import pace, to_the_end
from signoff.core.errors import UsageError
from signoff.storage.ledger import Ledger

T = TypeVar("T")
Job = Callable[[Ledger], T]

DEFAULT_PATH = os.path.join(".signoff", "signoff.db")


class Lock(Protocol):
    def confirm(self, ledger: Ledger) -> None:
        """Raises `StorageError` if the lock was lost, so that the transaction writes nothing."""

    def release(self) -> Future[None]:
        """Does not block, and may be called from any thread."""


class Database(ABC):
    """Building one touches nothing. A job may be run more than once, so it does nothing but use its ledger."""

    address: str
    """The path or URL that opens this database again."""
    location: str
    """For messages: it holds no password."""
    own_paths: Sequence[str] = ()

    @abstractmethod
    def submit(self, job: Job[T], *, write: bool) -> Future[T]:
        """Runs a job in one transaction. A write is safe against power loss when its future is done."""

    @abstractmethod
    def try_lock(self, name: str) -> Future[Lock | None]:
        """Takes a lock across all processes, unless it is held."""

    @abstractmethod
    def next_version(self, current: Any) -> Any:
        """The version that this database's checkpoint saver gives a changed channel."""

    @abstractmethod
    def reclaim_space(self) -> None:
        """Gives back to the disk what deleted rows took."""

    def forget_deleted(self) -> None:  # noqa: B027
        """Removes any copies of deleted rows, where the database lets its users do that."""

    @abstractmethod
    def close(self) -> None:
        """Closes the connections. They open again when they are needed."""

    def read(self, job: Job[T]) -> T:
        return self.submit(job, write=False).result()

    def write(self, job: Job[T]) -> T:
        return self.submit(job, write=True).result()

    async def aread(self, job: Job[T]) -> T:
        result = await asyncio.wrap_future(self.submit(job, write=False))
        await pace()
        return result

    async def awrite(self, job: Job[T]) -> T:
        """A cancel waits for the write, so none can land after its lock was given up."""
        result = await to_the_end(asyncio.wrap_future(self.submit(job, write=True)))
        await pace()
        return result

    async def lock(self, name: str, wait: float = 0) -> Lock | None:
        """Returns `None` if the lock is still held after `wait` seconds."""
        deadline = time.monotonic() + wait
        while True:
            attempt = self.try_lock(name)
            try:
                lock = await to_the_end(asyncio.wrap_future(attempt))
            except asyncio.CancelledError:
                if not attempt.exception() and (taken := attempt.result()):
                    taken.release()
                raise
            if lock or time.monotonic() >= deadline:
                return lock
            await asyncio.sleep(0.02)

    async def is_let_go(self, name: str, wait: float = 0) -> bool:
        """Whether a lock's last holder has released it or died, within `wait` seconds."""
        if lock := await self.lock(name, wait):
            await release(lock)
        return lock is not None


def thread_lock(thread_id: str) -> str:
    """The name of the lock that a run holds from start to end."""
    return f"thread {thread_id}"


async def release(lock: Lock) -> None:
    await to_the_end(asyncio.wrap_future(lock.release()))


def open_database(db: str | os.PathLike[str] | None) -> Database:
    """`db` is a path or a PostgreSQL URL."""
    location = os.fspath(DEFAULT_PATH if db is None else db)
    if location.startswith(("postgresql://", "postgres://")):
        from signoff.storage.postgres import Postgres

        return Postgres(location)
    if "://" in location or location in ("", ":memory:"):
        raise UsageError("db is the path of a file, or a URL that starts with postgresql://.")
    from signoff.storage.sqlite import Sqlite

    return Sqlite(location)
