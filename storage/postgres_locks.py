"""A process's advisory locks. They all live on one connection, so a thousand runs cost no more than one."""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import psycopg

from signoff.core.errors import StorageError
from signoff.storage.database import Lock
from signoff.storage.ledger import Ledger
from signoff.storage.postgres_connection import Server

WATCH_SECONDS = 0.25
TAKE_BACK_SECONDS = 1
"""Enough for a holder to notice a broken connection and open another."""
GRACE_SECONDS = 3
"""A restart frees every lock, while tools may still be running. For this long, only their holders can take them."""

# Advisory locks span a database, so their keys include the schema.
_KEY = "hashtextextended(concat(current_schema(), ' ', ?::text), 0)"
_FENCE = "hashtextextended(concat(current_schema(), ' ', ?::text), 1)"


class Locks:
    """One thread uses the connection. Another has it checked, for as long as any lock is in use."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._thread = ThreadPoolExecutor(1, "signoff-locks")
        self._connection: psycopg.Connection[Any] | None = None
        self._session = 0
        """A random lock that this connection holds while it lives, for other connections to test."""
        self._in_use: set[str] = set()
        self._lost: set[str] = set()
        """In use, and not yet taken back since the connection broke."""
        self._grace_ends = 0.0
        self._is_watched = False

    def try_lock(self, name: str) -> Future[Lock | None]:
        return self._thread.submit(self._try_lock, name)

    def release(self, name: str) -> Future[None]:
        return self._thread.submit(self._release, name)

    def close(self) -> None:
        """A tool that outlives its run keeps its lock."""
        self._thread.submit(lambda: None if self._in_use else self._disconnect()).result()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _try_lock(self, name: str) -> Lock | None:
        if name in self._in_use:  # PostgreSQL would grant it to the same connection again
            return None
        with self._server.clear_errors():
            try:
                is_taken = self._take_new(name)
            except psycopg.OperationalError:
                if not (self._connection and self._connection.broken):
                    raise
                is_taken = self._take_new(name)
        if not is_taken:
            return None
        self._in_use.add(name)
        if not self._is_watched:
            self._is_watched = True
            threading.Thread(target=self._watch, name="signoff-lock-watch", daemon=True).start()
        return _AdvisoryLock(self, name, self._session)

    def _take_new(self, name: str) -> bool:
        self._connect()
        time.sleep(max(0, self._grace_ends - time.monotonic()))
        # The fence is closed while a former holder's write is still under way.
        sql = f"CASE WHEN pg_try_advisory_xact_lock({_FENCE}) THEN pg_try_advisory_lock({_KEY}) END"
        return bool(self._select(sql, name, name))

    def _release(self, name: str) -> None:
        if name in self._in_use and name not in self._lost:
            with contextlib.suppress(psycopg.OperationalError):  # the lock went with the connection
                self._select(f"pg_advisory_unlock({_KEY})", name)
        self._in_use.discard(name)
        self._lost.discard(name)

    def _connect(self) -> None:
        """Opens the connection if need be, and takes back the locks that are still in use."""
        if self._connection is None or self._connection.closed:
            was_broken, self._lost = self._connection is not None, set(self._in_use)
            self._connection, self._session = self._server.connect(), secrets.randbits(63)
            weakref.finalize(self, self._connection.close)
            self._select("pg_advisory_lock(?)", self._session)
            uptime = 0 if was_broken else self._select("extract(epoch FROM now() - pg_postmaster_start_time())")
            self._grace_ends = time.monotonic() + GRACE_SECONDS - max(0, float(uptime))
        self._lost = {name for name in self._lost if not self._select(f"pg_try_advisory_lock({_KEY})", name)}

    def _watch(self) -> None:
        with contextlib.suppress(RuntimeError):  # the interpreter is exiting
            while self._thread.submit(self._check).result():
                time.sleep(WATCH_SECONDS)

    def _check(self) -> bool:
        self._is_watched = bool(self._in_use)
        if self._is_watched:
            with contextlib.suppress(psycopg.Error):  # the next check tries again
                self._connect()
                self._select("1")
        return self._is_watched

    def _select(self, expression: str, *parameters: Any) -> Any:
        assert self._connection
        return self._connection.execute(f"SELECT {expression}".replace("?", "%s"), parameters).fetchall()[0][0]


@dataclass
class _AdvisoryLock:
    locks: Locks
    name: str
    session: int

    def confirm(self, ledger: Ledger) -> None:
        """A lock that was taken back is still lost to its run: another run may have come in between."""
        sql = f"SELECT pg_try_advisory_xact_lock_shared(?) FROM pg_advisory_xact_lock({_FENCE})"
        (session_is_gone,) = ledger.transaction.execute(sql, (self.session, self.name)).fetchone()
        if session_is_gone:
            raise StorageError("The run lost its lock with its database connection, and stopped. Resume the thread.")

    def release(self) -> Future[None]:
        return self.locks.release(self.name)
