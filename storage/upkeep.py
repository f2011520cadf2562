"""Pruning and deletion. Each takes the thread's lock, so neither can cut into a run."""

import contextlib
from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.serde.types import _DeltaSnapshot

from signoff.core.errors import ThreadBusy, UnknownThread
from signoff.core.state import append_notes, merge_messages
from signoff.storage.database import Database, thread_lock
from signoff.storage.ledger import Ledger
from signoff.storage.transcript import latest_checkpoint, replay

DELTA_CHANNELS = {"messages": merge_messages, "notes": append_notes}


def prune(database: Database, thread_id: str | None) -> int:
    if thread_id is not None:
        dropped = _prune_thread(database, thread_id)
    else:
        dropped = 0
        for thread in database.read(lambda ledger: ledger.turns.threads()):
            with contextlib.suppress(ThreadBusy, UnknownThread):
                dropped += _prune_thread(database, thread.id)
    database.reclaim_space()
    return dropped


def _prune_thread(database: Database, thread_id: str) -> int:
    with _locked(database, thread_id):
        return database.write(lambda ledger: sum(_keep_latest(ledger, each) for each in _family(ledger, thread_id)))


def delete_thread(database: Database, thread_id: str) -> None:
    with _locked(database, thread_id):
        database.write(lambda ledger: _delete_family(ledger, thread_id))
    database.forget_deleted()


@contextlib.contextmanager
def _locked(database: Database, thread_id: str) -> Iterator[None]:
    database.read(lambda ledger: ledger.turns.current(thread_id))  # an unknown thread leaves no lock behind
    if (lock := database.try_lock(thread_lock(thread_id)).result()) is None:
        raise ThreadBusy(thread_id)
    try:
        yield
    finally:
        lock.release().result()


def _family(ledger: Ledger, root_id: str) -> list[str]:
    """The thread and those of its sub-agents."""
    return [
        each for (each,) in ledger.transaction.execute("SELECT id FROM signoff_threads WHERE root_id = ?", (root_id,))
    ]


def _keep_latest(ledger: Ledger, thread_id: str) -> int:
    """The latest checkpoint rests on the changes stored with all the others, so it is first made whole."""
    saver = ledger.transaction.saver
    (count,) = ledger.transaction.execute(
        "SELECT COUNT(*) FROM checkpoints WHERE thread_id = ?", (thread_id,)
    ).fetchone()
    if count < 2 or (saved := latest_checkpoint(ledger, thread_id)) is None:
        return 0
    checkpoint, versions = saved.checkpoint, saved.checkpoint["channel_versions"]
    whole = {name: replay(saver, saved, name, reducer) for name, reducer in DELTA_CHANNELS.items() if name in versions}
    checkpoint["channel_values"] |= {name: _DeltaSnapshot(value) for name, value in whole.items()}
    metadata: Any = {key: value for key, value in saved.metadata.items() if key != "counters_since_delta_snapshot"}
    saver.delete_thread(thread_id)
    config = saver.put({"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}, checkpoint, metadata, versions)
    writes = saved.pending_writes or []
    for task_id in {task_id for task_id, _, _ in writes}:
        saver.put_writes(config, [(channel, value) for task, channel, value in writes if task == task_id], task_id)
    return int(count) - 1


def _delete_family(ledger: Ledger, root_id: str) -> None:
    execute = ledger.transaction.execute
    for thread_id in _family(ledger, root_id):
        ledger.transaction.saver.delete_thread(thread_id)
        execute(
            "DELETE FROM signoff_steps WHERE turn_id IN (SELECT id FROM signoff_turns WHERE thread_id = ?)",
            (thread_id,),
        )
        execute("DELETE FROM signoff_turns WHERE thread_id = ?", (thread_id,))
    execute(
        "DELETE FROM signoff_decisions WHERE request_id IN (SELECT id FROM signoff_requests WHERE thread_id = ?)",
        (root_id,),
    )
    for table in ("requests", "effects", "grants", "pages"):
        execute(f"DELETE FROM signoff_{table} WHERE thread_id = ?", (root_id,))
    execute("DELETE FROM signoff_threads WHERE root_id = ?", (root_id,))
