"""LangGraph's SQLite saver, made to work inside a transaction that its caller commits."""

import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager

from langgraph.checkpoint.sqlite import SqliteSaver


class TransactionSaver(SqliteSaver):
    @contextmanager
    def cursor(self, transaction: bool = True) -> Generator[sqlite3.Cursor, None, None]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor
