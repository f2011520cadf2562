"""A file of JSON lines that many runs and processes append to, written off the event loop."""

import asyncio
import os
from collections import deque
from typing import Any, BinaryIO

from filelock import FileLock

from signoff.core.concurrency import Worker, to_the_end
from signoff.core.errors import StorageError
from signoff.core.exact_json import exact_json

RECENT_BYTES = 2 * 1024 * 1024
"""How far back a line is looked for, so that the cost of adding one does not grow with the file."""
LOCK_SECONDS = 60
BATCH_SECONDS = 0.1


class AuditFile:
    def __init__(self, path: str) -> None:
        self.path, self.lock_path = path, f"{path}.lock"
        self._lock = FileLock(self.lock_path, timeout=LOCK_SECONDS, mode=0o600, poll_interval=0.002)
        self._writer = Worker("audit")
        self._queued: deque[tuple[bytes, bytes]] = deque()

    def add(self, entry: dict[str, Any], unless: dict[str, Any] | None = None) -> None:
        """Writes a line shortly, `unless` a recent one has these fields, side by side."""
        self._queued.append((exact_json(entry).encode() + b"\n", exact_json(unless)[1:-1].encode() if unless else b""))
        if len(self._queued) == 1:
            asyncio.get_running_loop().call_later(BATCH_SECONDS, self._write_batch)

    async def flush(self, *, sync: bool = True) -> None:
        """Waits for every line so far, or raises `StorageError`. Lines that failed are kept for the next try."""
        try:
            await to_the_end(asyncio.wrap_future(self._writer.submit(self._write, sync)))
        except OSError as error:
            raise StorageError(f"The audit log {self.path} cannot be written: {error.strerror or error}.") from error

    def _write_batch(self) -> None:
        if self._queued:
            self._writer.submit(self._write, sync=False)  # if this fails, `flush` tries again and reports it

    def _write(self, sync: bool) -> None:
        # The file is opened anew each time, so that it can be rotated by renaming.
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        with self._lock, open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            self._append_queued(file)
            if sync:
                os.fsync(file.fileno())

    def _append_queued(self, file: BinaryIO) -> None:
        if _tail(file, 1) not in (b"", b"\n"):  # a full disk or a power cut left half a line
            file.write(b"\n")
        while self._queued:
            line, mark = self._queued[0]
            if not (mark and mark in _tail(file, RECENT_BYTES)):
                file.write(line)
            file.flush()
            self._queued.popleft()


def _tail(file: BinaryIO, size: int) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read()
