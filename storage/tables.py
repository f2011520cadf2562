"""What the parts of the ledger need from a database: one transaction that speaks SQL."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from pydantic import BaseModel

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

M = TypeVar("M", bound=BaseModel)


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Any:
        """Runs SQL with `?` placeholders, and returns a DB-API cursor whose rows are tuples."""

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        """LangGraph's checkpoint saver, working inside this transaction."""


class Tables:
    def __init__(self, transaction: Transaction) -> None:
        self._execute = transaction.execute

    def _all(self, record: type[M], sql: str, *parameters: Any) -> list[M]:
        return [record.model_validate_json(data) for (data,) in self._execute(sql, parameters)]

    def _one(self, record: type[M], sql: str, *parameters: Any) -> M | None:
        return next(iter(self._all(record, sql, *parameters)), None)


def dump(record: BaseModel) -> str:
    return record.model_dump_json(exclude_defaults=True, exclude_computed_fields=True)
