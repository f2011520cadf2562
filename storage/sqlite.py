"""A database in one SQLite file, shared safely by any number of processes on one machine."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from signoff.core.concurrency import Worker
from signoff.core.errors import StorageError
from signoff.core.text import digest
from signoff.storage.database import Database, Job, Lock, T
from signoff.storage.ledger import Ledger
from signoff.storage.sqlite_file import BUSY_SECONDS, Connection

_ADVICE = {
    "SQLITE_FULL": "The disk is full. Free some space, then resume.",
    "SQLITE_IOERR": "The disk may be full or failing.",
    "SQLITE_READONLY": "Make the file, its -wal and -shm files and its folder writable.",
    "SQLITE_CANTOPEN": "Check that it is a file, and that you may write to it and to its folder.",
    "SQLITE_CORRUPT": "The file is damaged. Restore it from a backup.",
    "SQLITE_NOTADB": "It is not a Signoff database, or it is damaged. Name another file.",
    "SQLITE_BUSY": f"Another program has kept it locked for {BUSY_SECONDS} seconds.",
}


class Sqlite(Database):
    """One thread writes and one reads, so neither a slow disk nor another process's lock stalls an event loop."""

    def __init__(self, path: str) -> None:
        self.address = self.location = os.path.abspath(os.path.expanduser(path))
        self.own_paths = [self.location + suffix for suffix in ("", "-wal", "-shm", "-journal", ".locks")]
        self._writer = Worker("write")
        self._reader = Worker("read")
        self._queued: deque[tuple[Job[Any], Future[Any]]] = deque()
        self._connections: dict[bool, Connection] = {}
        _in_use.add(self)

    def submit(self, job: Job[T], *, write: bool) -> Future[T]:
        if not write:
            return self._reader.submit(lambda: self._transact([job], write=False)[0])
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._queued.append((job, future))
        self._writer.submit(self._write_queued)
        return future

    def try_lock(self, name: str) -> Future[Lock | None]:
        return self._reader.submit(self._try_lock, name)

    def next_version(self, current: Any) -> int:
        return int(current or 0) + 1

    def reclaim_space(self) -> None:
        self._writer.submit(self._maintain, "VACUUM").result()
        self.forget_deleted()

    def forget_deleted(self) -> None:
        self._writer.submit(self._maintain, "PRAGMA wal_checkpoint(TRUNCATE)").result()

    def close(self) -> None:
        for write, thread in ((False, self._reader), (True, self._writer)):
            if write in self._connections:
                thread.submit(self._disconnect, write).result()

    def _maintain(self, statement: str) -> None:
        if os.path.exists(self.location):
            with self._clear_errors():
                (self._connections.get(True) or self._connect(write=True)).execute(statement)

    def _write_queued(self) -> None:
        """Commits all that has queued up at once: many runs then share one wait for the disk."""
        if batch := [self._queued.popleft() for _ in range(len(self._queued))]:
            self._write(batch)

    def _write(self, batch: list[tuple[Job[Any], Future[Any]]]) -> None:
        try:
            results = self._transact([job for job, _ in batch], write=True)
        except BaseException as error:
            if len(batch) > 1 and getattr(error.__cause__, "sqlite_errorname", "") != "SQLITE_BUSY":
                for entry in batch:  # one job's failure is not the others'
                    self._write([entry])
            else:
                for _, future in batch:
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)

    def _transact(self, jobs: Sequence[Job[T]], *, write: bool) -> list[T]:
        with self._clear_errors():
            connection = self._connections.get(write) or self._connect(write)
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with connection:
                return [connection.ledger.run(job) for job in jobs]

    def _connect(self, write: bool) -> Connection:
        path = Path(self.location)
        if not write and not path.exists():  # looking creates nothing
            return Connection(":memory:").set_up()
        if not path.exists():
            with self._lock_file("set-up"), contextlib.suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        if path.stat().st_size == 1:  # SQLite takes such a file for an empty one
            raise StorageError(f"{path} is not a Signoff database, and was left alone. Name another file.")
        connection = Connection(self.location)
        if not connection.is_set_up():
            with self._lock_file("set-up"):  # switching to WAL does not wait for other processes by itself
                if not connection.is_set_up():
                    path.chmod(0o600)
                    connection.set_up()
        for name in (self.location, f"{self.location}-wal", f"{self.location}-shm") if write else ():
            _make_private(name)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA wal_autocheckpoint = 256")  # a log is cheaper to sync once it has stopped growing
        self._connections[write] = connection
        return connection

    def _disconnect(self, write: bool) -> None:
        if connection := self._connections.pop(write, None):
            connection.close()

    @cached_property
    def _lock_folder(self) -> Path:
        folder = Path(os.path.realpath(self.location) + ".locks")
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        if folder.parent.name == ".signoff":
            with contextlib.suppress(FileExistsError), open(folder.parent / ".gitignore", "x") as file:
                file.write("*\n")
        return folder

    def _lock_file(self, name: str) -> BaseFileLock:
        path = self._lock_folder / digest(name)
        return FileLock(path, BUSY_SECONDS, thread_local=False, fallback_to_soft=False)

    def _try_lock(self, name: str) -> Lock | None:
        with self._clear_errors():
            if False not in self._connections and os.path.exists(self.location):
                self._connect(write=False)  # so that nothing is put beside a file that is not ours
            file = self._lock_file(name)
            try:
                file.acquire(blocking=False)
            except Timeout:
                return None
        return _FileLock(file, self._reader)

    @contextlib.contextmanager
    def _clear_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            advice = _ADVICE.get("_".join(getattr(error, "sqlite_errorname", "").split("_")[:2]), "")
            raise StorageError(f"Cannot use the database {self.location}: {error}. {advice}".strip()) from error


def _make_private(path: str) -> None:
    """A copy or a checkout is usually readable by all. A file that a group may write was shared on purpose."""
    with contextlib.suppress(FileNotFoundError, PermissionError):
        if (mode := os.stat(path).st_mode) & 0o077 and not mode & 0o020:
            os.chmod(path, mode & 0o700)


_in_use: weakref.WeakSet[Sqlite] = weakref.WeakSet()


def _close_all() -> None:
    for database in list(_in_use):
        database.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all)  # a connection that crosses a fork can corrupt the file


class _FileLock:
    """The operating system frees it when its process dies, and nothing else can take it away."""

    def __init__(self, file: BaseFileLock, thread: Worker) -> None:
        self._file, self._thread = file, thread

    def confirm(self, ledger: Ledger) -> None:
        pass

    def release(self) -> Future[None]:
        return self._thread.submit(self._remove)

    def _remove(self) -> None:
        with contextlib.suppress(OSError):  # whoever has opened it meanwhile sees that it is gone, and starts afresh
            os.unlink(self._file.lock_file)
        self._file.release()
