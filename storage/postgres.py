"""A database on a PostgreSQL server, shared safely by any number of machines."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from queue import Empty, LifoQueue
from typing import TYPE_CHECKING, Any

from signoff.core.errors import StorageError, UsageError
from signoff.storage.database import Database, Job, Lock, T

try:
    import psycopg

    from signoff.storage.postgres_connection import Connection, Server, disown_connections
    from signoff.storage.postgres_locks import TAKE_BACK_SECONDS, Locks
except ImportError as error:
    raise UsageError('PostgreSQL needs an extra. In a clone of Signoff: pip install ".[postgres]"') from error

if TYPE_CHECKING:
    from langgraph.checkpoint.postgres.base import BasePostgresSaver

POOL_SIZE = 8
RESTART_SECONDS = 15
"""How long a job waits for a server that has been reached before."""


class Postgres(Database):
    """Each thread of the pool has one job and one connection at a time, so no job ever waits for a second one."""

    def __init__(self, url: str) -> None:
        self.address, self._server = url, Server(url)
        self.location = str(self._server)
        self._is_set_up = False
        self.begin_afresh()
        _in_use.add(self)

    def begin_afresh(self) -> None:
        self._threads = ThreadPoolExecutor(POOL_SIZE, "signoff-postgres")
        self._idle: LifoQueue[Connection] = LifoQueue()
        self._locks = Locks(self._server)
        weakref.finalize(self, _close_all, self._idle)

    def submit(self, job: Job[T], *, write: bool) -> Future[T]:
        return self._threads.submit(self._transact, job, write, time.monotonic() + RESTART_SECONDS)

    def try_lock(self, name: str) -> Future[Lock | None]:
        return self._locks.try_lock(name)

    async def is_let_go(self, name: str, wait: float = 0) -> bool:
        """A holder that only lost its connection takes its lock back, so this looks twice."""
        if not await super().is_let_go(name, wait):
            return False
        await asyncio.sleep(TAKE_BACK_SECONDS)
        return await super().is_let_go(name)

    def next_version(self, current: Any) -> str:
        return self._versions.get_next_version(current, None)

    def reclaim_space(self) -> None:
        """PostgreSQL's autovacuum does it, without holding up other workers."""

    def close(self) -> None:
        self._locks.close()
        _close_all(self._idle)

    @cached_property
    def _versions(self) -> BasePostgresSaver:
        from langgraph.checkpoint.postgres.base import BasePostgresSaver

        return BasePostgresSaver()

    def _transact(self, job: Job[T], write: bool, deadline: float) -> T:
        with self._server.clear_errors():
            while True:
                may_have_committed = False
                try:
                    with self._connection() as connection:
                        # A write must see the decision that it lost a race to; a read, one moment in time.
                        isolation = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
                        connection.raw.execute(f"BEGIN ISOLATION LEVEL {isolation}")
                        result = connection.ledger.run(job)
                        may_have_committed = write
                        connection.raw.commit()
                        return result
                except psycopg.OperationalError as error:
                    if may_have_committed or not (self._is_set_up and _may_pass(error)):
                        raise
                    _close_all(self._idle)  # a restart has broken them all
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            connection = self._idle.get_nowait()
        except Empty:
            connection = Connection(self._server)
        try:
            if not self._is_set_up:
                self._set_up(connection)
            yield connection
        finally:
            with contextlib.suppress(psycopg.OperationalError):
                connection.raw.rollback()
                self._idle.put(connection)

    def _set_up(self, connection: Connection) -> None:
        try:
            connection.set_up()
        except (psycopg.Error, StorageError):
            connection.raw.close()  # it may hold the set-up's lock
            raise
        self._is_set_up = True


def _may_pass(error: psycopg.OperationalError) -> bool:
    """A lost connection, a deadlock, or a server that is stopping or starting."""
    return error.sqlstate is None or error.sqlstate.startswith(("08", "40", "57P"))


def _close_all(idle: LifoQueue[Connection]) -> None:
    with contextlib.suppress(Empty):
        while True:
            idle.get_nowait().raw.close()


_in_use: weakref.WeakSet[Postgres] = weakref.WeakSet()


def _after_fork() -> None:
    disown_connections()
    for database in _in_use:
        database.begin_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
