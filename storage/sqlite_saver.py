"""LangGraph's SQLite saver, made to work inside a transaction that its caller commits."""

import sqlite3
import zlib
from collections.abc import Generator
from contextlib import closing, contextmanager
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

COMPRESS_FROM = 16_384
_COMPRESSED = "+zlib"


class _Compressing(JsonPlusSerializer):
    """For what is large, such as the whole transcript in a pruned thread's one checkpoint."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind, data = super().dumps_typed(obj)
        return (kind, data) if len(data) < COMPRESS_FROM else (kind + _COMPRESSED, zlib.compress(data, 1))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, stored = data
        if kind.endswith(_COMPRESSED):
            data = kind.removesuffix(_COMPRESSED), zlib.decompress(stored)
        return super().loads_typed(data)


class TransactionSaver(SqliteSaver):
    serde = _Compressing(allowed_msgpack_modules=None)  # a file must not be able to name code to run

    @contextmanager
    def cursor(self, transaction: bool = True) -> Generator[sqlite3.Cursor, None, None]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor
