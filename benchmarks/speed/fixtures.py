"""Large databases, made quickly from copies of the rows that real runs wrote."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.speed.script import task
from benchmarks.speed.trial import Trial, expect

Rows = dict[str, set[tuple[Any, ...]]]


async def fill(trial: Trial, done: int, waiting: int) -> None:
    """Gives the trial's database this many threads of each kind. The copies can be read, not resumed."""
    seen: Rows = {}
    for name, count, message in [("done", done, task(read=1)), ("waiting", waiting, task(read=1, send=1))]:
        if not count:
            continue
        with trial.signoff() as agent:
            result = await agent.ainvoke(message, thread_id := f"original-{name}")
            turn_id = agent.database.read(lambda ledger: ledger.turns.current(thread_id).id)
        expect("the original's status", result.status, name)
        ids = [thread_id, turn_id, *(each for request in result.pending for each in (request.id, request.key))]
        seen = _copy_new_rows(trial.db, seen, re.compile("|".join(map(re.escape, ids))), count - 1)


def _copy_new_rows(db: Path, seen: Rows, ids: re.Pattern[str], copies: int) -> Rows:
    """Copies the rows that are not among `seen`, with a suffix on their ids. Returns all the rows there are then."""
    rows: Rows = {}
    with closing(sqlite3.connect(db)) as connection, connection:
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            rows[table] = set(connection.execute(f"SELECT * FROM {table}"))
            new = [row for row in rows[table] - seen.get(table, set()) if ids.search(str(row))]
            marked = [[ids.sub("\\g<0>\0", cell) if isinstance(cell, str) else cell for cell in row] for row in new]
            made = [
                tuple(cell.replace("\0", f"-{copy}") if isinstance(cell, str) else cell for cell in row)
                for copy in range(copies)
                for row in marked
            ]
            if made:
                connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(made[0]))})", made)
            rows[table].update(made)
    return rows
