"""A connection to PostgreSQL, and the format of the tables there."""

from __future__ import annotations

import contextlib
import os
import time
import weakref
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from signoff.core.errors import StorageError, UsageError
from signoff.storage.ledger import Ledger
from signoff.storage.schema import FORMAT_VERSION, TABLES, check_version

if TYPE_CHECKING:
    from langgraph.checkpoint.postgres import PostgresSaver

SAVER_VERSION = version("langgraph-checkpoint-postgres")
SET_UP_LOCK = int.from_bytes(b"Signoff")
SET_UP_SECONDS = 60

# A host that vanishes sends no word, so both ends look for it. The URL may override the client's side.
_DEFAULTS = {
    "application_name": "signoff",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_SESSION = """
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SET idle_in_transaction_session_timeout = '60s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_UNREADABLE_URL = (
    "The database URL cannot be read. Write it as postgresql://user:password@host:port/name, "
    "and percent-encode any @, / or % in the password."
)

_opened: weakref.WeakSet[psycopg.Connection[Any]] = weakref.WeakSet()


def disown_connections() -> None:
    """For a forked process. Closing its copies would end the parent's sessions; keeping them prolongs its locks."""
    with open(os.devnull) as nowhere:
        for connection in _opened:
            if not connection.closed:
                os.dup2(nowhere.fileno(), connection.fileno(), inheritable=False)


class Server:
    """Where a database is. Its text, which goes into messages, holds no password."""

    def __init__(self, url: str) -> None:
        try:
            self._parameters: dict[str, Any] = {**_DEFAULTS, **conninfo_to_dict(url), "client_encoding": "utf8"}
        except (psycopg.Error, UnicodeError):
            raise UsageError(_UNREADABLE_URL) from None  # the cause quotes the URL
        user, host, port, name = (self._parameters.get(key, "") for key in ("user", "host", "port", "dbname"))
        if "@" in host + port + name:  # the rest of a password that was cut short
            raise UsageError(_UNREADABLE_URL)
        self._text = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{name}"

    def __str__(self) -> str:
        return self._text

    def connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, **self._parameters)
        _opened.add(connection)
        connection.execute(_SESSION)
        return connection

    @contextlib.contextmanager
    def clear_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
            raise StorageError(f"Cannot use the database {self}: {cause}.") from error


class Connection:
    """What the ledger knows as a transaction."""

    def __init__(self, server: Server) -> None:
        self.raw = server.connect()
        self.ledger = Ledger(self)
        self._server = server

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> psycopg.Cursor[Any]:
        return self.raw.execute(sql.replace("%", "%%").replace("?", "%s"), parameters)

    @cached_property
    def saver(self) -> PostgresSaver:
        from langgraph.checkpoint.postgres import PostgresSaver  # LangGraph is slow to import
        from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

        # A row must not be able to name code to run.
        return PostgresSaver(self.raw, serde=JsonPlusSerializer(allowed_msgpack_modules=None))

    def set_up(self) -> None:
        """Any number of workers may call this at once. It changes nothing in a database that is ready."""
        deadline = time.monotonic() + SET_UP_SECONDS
        while self._saver_version() != SAVER_VERSION:
            if time.monotonic() > deadline:
                raise StorageError(f"Another program has been setting up {self._server} for {SET_UP_SECONDS} seconds.")
            # To wait inside PostgreSQL would deadlock with the saver's CREATE INDEX CONCURRENTLY.
            if not self.execute("SELECT pg_try_advisory_lock(?)", (SET_UP_LOCK,)).fetchall()[0][0]:
                time.sleep(0.05)
                continue
            # A server that shares the checkpoint tables creates them without this lock.
            with contextlib.suppress(
                errors.UniqueViolation, errors.DuplicateTable, errors.DuplicateObject, errors.DeadlockDetected
            ):
                self.saver.setup()
                self._create_ledger()
            self.execute("SELECT pg_advisory_unlock(?)", (SET_UP_LOCK,))

    def _saver_version(self) -> str | None:
        """Which release of LangGraph's saver last brought its tables up to date. `None` in a new database."""
        tables = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'signoff_format'"
        if not self.execute(tables).fetchall():
            return None
        [(format_version, saver_version)] = self.execute("SELECT version, saver FROM signoff_format")
        check_version(format_version, str(self._server))
        return str(saver_version)

    def _create_ledger(self) -> None:
        with self.raw.transaction():
            if self._saver_version() is None:
                for statement in (*TABLES, "CREATE TABLE signoff_format (version INTEGER NOT NULL, saver TEXT)"):
                    self.execute(statement)
                self.execute("INSERT INTO signoff_format VALUES (?)", (FORMAT_VERSION,))
            self.execute("UPDATE signoff_format SET saver = ?", (SAVER_VERSION,))
