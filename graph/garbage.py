"""Keeps runs out of the garbage collector's way.

A run in flight holds some 700 objects. With many runs these outlive the young generation, which sets off one collection
of the whole heap after another: a third of the CPU, in stalls of 300 ms. So the collector is told to expect them, and a
run undoes the reference cycles that would pile up meanwhile.
"""

import contextlib
import gc
import threading
import traceback
from collections.abc import Iterator

from langchain_core.runnables import RunnableConfig

from signoff.middleware.session import Session

OBJECTS_PER_RUN = 2000
"""With room for its messages."""
MOST_OBJECTS = 500_000
"""The program's own cyclic garbage waits this long too."""

_lock = threading.RLock()  # a collection inside it can end an abandoned run
_runs = _programs_threshold = _last_set = 0


@contextlib.contextmanager
def room_for_a_run() -> Iterator[None]:
    """Raises the collector's first threshold for each run beside the first, and lowers it again afterwards."""
    _count(+1)
    try:
        yield
    finally:
        _count(-1)


def _count(change: int) -> None:
    global _runs, _programs_threshold, _last_set
    with _lock:
        _runs += change
        if (threshold := gc.get_threshold()[0]) != _last_set:
            _programs_threshold = threshold
        room = min(max(_runs - 1, 0) * OBJECTS_PER_RUN, MOST_OBJECTS)
        _last_set = _programs_threshold and _programs_threshold + room  # 0 means never
        gc.set_threshold(_last_set)


def note_cycles(session: Session, config: RunnableConfig, interrupt: BaseException | None) -> None:
    """Only a node can reach the two objects by which LangGraph keeps a finished run, messages and all, in memory."""
    schedule = getattr(config["configurable"].get("__pregel_call"), "keywords", {}).get("schedule_task")
    session.memo[note_cycles] = (getattr(schedule, "__self__", None), interrupt)


def break_cycles(session: Session) -> None:
    loop, interrupt = session.memo.pop(note_cycles, (None, None))
    if loop:
        loop._checkpointer_put_after_previous = None
    if interrupt:
        traceback.clear_frames(interrupt.__traceback__)
