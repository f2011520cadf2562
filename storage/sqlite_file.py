"""A connection to a SQLite file, and the format of that file."""

from __future__ import annotations

import sqlite3
from functools import cached_property
from typing import TYPE_CHECKING, Any

from signoff.core.errors import StorageError
from signoff.storage.ledger import Ledger
from signoff.storage.schema import FORMAT_VERSION, TABLES, check_version

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

APPLICATION_ID = int.from_bytes(b"SgnO")
BUSY_SECONDS = 60


class Connection(sqlite3.Connection):
    def __init__(self, path: str) -> None:
        super().__init__(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.path = path
        self.ledger = Ledger(self)

    @cached_property
    def saver(self) -> BaseCheckpointSaver[Any]:
        from signoff.storage.sqlite_saver import TransactionSaver  # LangGraph is slow to import

        return TransactionSaver(self)

    def is_set_up(self) -> bool:
        application, version, tables = self.execute(
            "SELECT *, (SELECT COUNT(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and (application or tables):
            raise StorageError(f"{self.path} is another program's database, and was left alone. Name another file.")
        check_version(version, self.path)
        if application:
            self._check_schema()
        return bool(application)

    def _check_schema(self) -> None:
        """A file can come with a cloned folder, and a trigger in it could grant what nobody approved."""
        entries = self.execute("SELECT type, sql FROM sqlite_master").fetchall()
        found = {" ".join(str(sql).split()) for _, sql in entries}
        tables = {" ".join(sql.split()) for sql in (*TABLES, *CHECKPOINT_TABLES) if sql.startswith("CREATE TABLE")}
        if not tables <= found or any(kind in ("trigger", "view") for kind, _ in entries):
            raise StorageError(f"Another program has changed the tables of {self.path}. Name another file.")

    def set_up(self) -> Connection:
        self.execute("PRAGMA page_size = 2048")  # a step touches a few small rows in many tables
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("BEGIN IMMEDIATE")
        with self:
            for statement in (*TABLES, *CHECKPOINT_TABLES):
                self.execute(statement)
            self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        return self


# The tables of LangGraph's SQLite saver. They are made here so that the whole format is created in one transaction.
CHECKPOINT_TABLES = [
    """CREATE TABLE checkpoints (
        thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
        parent_checkpoint_id TEXT, type TEXT, checkpoint BLOB, metadata BLOB,
        PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id))""",
    """CREATE TABLE writes (
        thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL DEFAULT '', checkpoint_id TEXT NOT NULL,
        task_id TEXT NOT NULL, task_path TEXT NOT NULL DEFAULT '', idx INTEGER NOT NULL, channel TEXT NOT NULL,
        type TEXT, value BLOB, PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx))""",
]
