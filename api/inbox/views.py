"""The lists and the thread view. They read the ledger alone, because a server may hold the checkpoints."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from signoff.core.requests import Request
from signoff.core.text import clip
from signoff.inbox.backlog import is_stalled
from signoff.inbox.continuations import INTERRUPTED, Continuations
from signoff.inbox.timeline import timeline, verdict
from signoff.storage.database import Database
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn, is_final

ROW_CHARS = 200
ASKS = {"task": "start this task", "tool": "{}", "outcome": "did {} happen?"}


def waiting(ledger: Ledger, failed: list[Turn], limit: int) -> dict[str, Any]:
    """The threads that failed to continue, then those of the `limit` oldest requests."""
    requests, count = ledger.requests.pending(limit=limit), ledger.requests.count_pending()
    by_thread: dict[str, list[Request]] = defaultdict(list)
    for request in requests:
        by_thread[request.thread_id].append(request)
    rows = {turn.thread_id: _row(turn.thread_id, turn.task, "failed", turn.started_at) for turn in failed}
    for thread_id, own in by_thread.items():
        asks = ", ".join(dict.fromkeys(ASKS[each.kind].format(each.full_tool_name) for each in own))
        detail = asks if len(own) == 1 else f"{len(own)} requests: {asks}"
        rows.setdefault(thread_id, _row(thread_id, own[0].task, "waiting", own[0].created_at, detail))
    return {"count": count, "rows": list(rows.values()), "more": count > len(requests) or len(failed) == limit}


def recent(ledger: Ledger, limit: int) -> dict[str, Any]:
    threads = ledger.turns.threads(limit + 1)
    rows = [_row(each.id, each.task, each.status, each.updated_at, each.stop_reason or "") for each in threads[:limit]]
    return {"count": ledger.requests.count_pending(), "rows": rows, "more": len(threads) > limit}


def _row(thread_id: str, task: str, state: str, at: datetime, detail: str = "") -> dict[str, Any]:
    return {"id": thread_id, "task": clip(task, ROW_CHARS), "state": state, "at": at, "detail": detail}


async def thread(database: Database, continuations: Continuations, thread_id: str, turns: int) -> dict[str, Any]:
    # Asked before the view is read: a run that ends in between must not look as if it was killed.
    was_running = await continuations.is_running(await database.aread(lambda ledger: ledger.turns.current(thread_id)))
    turn, view = await database.aread(lambda ledger: _thread(ledger, thread_id, turns))
    if was_running or await continuations.is_running(turn):
        return {**view, "state": "running", "output": "", "can_continue": False}
    if failure := continuations.failure(turn):
        return {**view, "state": "failed", "output": failure, "can_continue": True}
    return view


def _thread(ledger: Ledger, thread_id: str, shown: int) -> tuple[Turn, dict[str, Any]]:
    turn, turns = ledger.turns.current(thread_id), ledger.turns.in_thread(thread_id)
    requests, result = ledger.requests.in_thread(thread_id), ledger.report(turn)
    stalled = result.status == "waiting" and is_stalled(ledger, thread_id)
    return turn, {
        "id": thread_id,
        "task": turn.task,
        "state": "paused" if stalled and not result.pending else result.status,
        "output": INTERRUPTED if result.stop_reason == "unfinished" else result.output,
        "can_continue": stalled or (result.status == "stopped" and not is_final(turn.progress)),
        "open": [each.id for each in result.pending],
        "verdicts": list(filter(None, map(verdict, requests))),
        "grants": [each.model_dump() for each in ledger.requests.grants(thread_id)],
        "earlier": max(len(turns) - shown, 0),
        "turns": timeline(ledger, turns[-shown:], requests),
    }
