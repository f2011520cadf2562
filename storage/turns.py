"""Threads, their turns, the steps of each turn, and tool results too long for the conversation."""

import time
from datetime import UTC, datetime

import orjson

from signoff.core.errors import UnknownThread
from signoff.core.limits import check_id
from signoff.core.results import Step, ThreadInfo
from signoff.core.text import to_json
from signoff.core.usage import Usage
from signoff.storage.records import Turn, total_usage
from signoff.storage.tables import Tables, dump

_CURRENT = "FROM signoff_threads h JOIN signoff_turns t ON t.id = h.turn_id"


class Turns(Tables):
    def get(self, turn_id: str) -> Turn | None:
        return self._one(Turn, "SELECT data FROM signoff_turns WHERE id = ?", turn_id)

    def find_current(self, thread_id: str) -> Turn | None:
        return self._one(Turn, f"SELECT data {_CURRENT} WHERE h.id = ?", thread_id)

    def current(self, thread_id: str) -> Turn:
        turn = self.find_current(check_id(thread_id, "A thread id"))
        if turn is None:
            raise UnknownThread(thread_id)
        return turn

    def in_thread(self, thread_id: str) -> list[Turn]:
        """Oldest first."""
        turns = self._all(Turn, "SELECT data FROM signoff_turns WHERE thread_id = ?", thread_id)
        return sorted(turns, key=lambda turn: turn.started_at)

    def save(self, turn_id: str, thread_id: str, data: str) -> None:
        """`data` is a dumped `Turn`: the run goes on changing the record while this waits to be written."""
        sql = "INSERT INTO signoff_turns VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET data = excluded.data"
        self._execute(sql, (turn_id, thread_id, data))

    def make_current(self, turn: Turn, root_id: str) -> None:
        """`root_id` differs from the thread's own id for a sub-agent's thread."""
        self._execute(
            "INSERT INTO signoff_threads VALUES (?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET turn_id = excluded.turn_id, updated_at = excluded.updated_at",
            (turn.thread_id, turn.id, root_id, time.time()),
        )

    def threads(self, limit: int | None = None) -> list[ThreadInfo]:
        """Most recently run first."""
        sql = f"SELECT updated_at, data {_CURRENT} WHERE h.id = root_id ORDER BY updated_at DESC LIMIT ?"
        rows = [
            (at, Turn.model_validate_json(data))
            for at, data in self._execute(sql, (2**62 if limit is None else limit,))
        ]
        return [
            ThreadInfo(
                id=turn.thread_id,
                status=turn.status,
                stop_reason=turn.stop_reason,
                task=turn.task,
                updated_at=datetime.fromtimestamp(at, UTC),
            )
            for at, turn in rows
        ]

    def add_step(self, turn_id: str, position: int, step: Step) -> None:
        self._execute(
            "INSERT INTO signoff_steps VALUES (?, ?, ?) ON CONFLICT DO NOTHING", (turn_id, position, dump(step))
        )

    def steps(self, turn_id: str) -> list[Step]:
        return self._all(Step, "SELECT data FROM signoff_steps WHERE turn_id = ? ORDER BY position", turn_id)

    def spent_before(self, turn: Turn) -> Usage:
        """What the thread's other turns have used."""
        sql = "SELECT s.data FROM signoff_turns JOIN signoff_steps s ON turn_id = id WHERE thread_id = ? AND id != ?"
        return total_usage(self._all(Step, sql, turn.thread_id, turn.id))

    def save_pages(self, thread_id: str, result_id: str, pages: list[str]) -> None:
        self._execute("DELETE FROM signoff_pages WHERE thread_id = ? AND id = ?", (thread_id, result_id))
        for number, page in enumerate(pages, 1):
            self._execute(
                "INSERT INTO signoff_pages VALUES (?, ?, ?, ?)", (thread_id, result_id, number, to_json(page))
            )

    def page(self, thread_id: str, result_id: str, number: int) -> str | None:
        sql = "SELECT data FROM signoff_pages WHERE thread_id = ? AND id = ? AND page = ?"
        return next((orjson.loads(data) for (data,) in self._execute(sql, (thread_id, result_id, number))), None)
