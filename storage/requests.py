"""Requests and their decisions. A request has one decision at most, and the first wins."""

import itertools
import time
from collections.abc import Iterable, Mapping
from typing import Any

import orjson
from pydantic import TypeAdapter

from signoff.core.errors import AlreadyDecided, InvalidDecision, UnknownRequest
from signoff.core.requests import Decision, Grant, Request
from signoff.core.text import to_json
from signoff.storage.tables import Tables, dump

_MANY = TypeAdapter(list[Request])
_NOT_OVERDUE = "state = 'open' AND (expires_at IS NULL OR expires_at > ?)"


class Requests(Tables):
    """A request's `state` goes from `open` to `decided`, and to `announced` once a run has emitted the decision."""

    def add(self, request: Request, digest: str = "") -> None:
        """`digest` is equal for calls that count as the same proposal, and empty for other questions."""
        self._execute(
            "INSERT INTO signoff_requests VALUES (?, ?, (SELECT COALESCE(MAX(position), 0) + 1 FROM signoff_requests"
            " WHERE thread_id = ?), ?, ?, ?, 'open', ?, ?, ?, ?)",
            (
                *(request.id, request.thread_id, request.thread_id, request.turn_id, request.key, digest),
                request.created_at.timestamp(),
                request.expires_at and request.expires_at.timestamp(),
                to_json(request.context),
                dump(request),
            ),
        )

    def get(self, request_id: str) -> Request:
        found = self._select("id = ?", request_id) if isinstance(request_id, str) and request_id.isprintable() else []
        if not found:
            raise UnknownRequest(request_id)
        return found[0]

    def find(self, request_ids: Iterable[str]) -> list[Request]:
        return [request for request_id in request_ids for request in self._select("id = ?", request_id)]

    def about(self, key: str) -> list[Request]:
        return self._select("key = ?", key)

    def alike(self, thread_id: str, digest: str) -> list[Request]:
        return self._select("r.thread_id = ? AND digest = ?", thread_id, digest)

    def at_gate(self, turn_id: str) -> list[Request]:
        """Newest first."""
        return [each for each in reversed(self._select("turn_id = ? AND digest = ''", turn_id)) if each.kind == "task"]

    def any_in_turn(self, turn_id: str) -> bool:
        return bool(self._execute("SELECT 1 FROM signoff_requests WHERE turn_id = ? LIMIT 1", (turn_id,)).fetchall())

    def in_thread(self, thread_id: str, last: int | None = None) -> list[Request]:
        if last is None:
            return self._select("r.thread_id = ?", thread_id)
        newest = "SELECT MAX(position) FROM signoff_requests WHERE thread_id = ?"
        return self._select(f"r.thread_id = ? AND position > ({newest}) - ?", thread_id, thread_id, last)

    def undecided(self, thread_id: str) -> list[Request]:
        """Overdue ones included."""
        return self._select("r.thread_id = ? AND state = 'open'", thread_id)

    def pending(
        self, thread_id: str | None = None, context: Mapping[str, Any] | None = None, limit: int | None = None
    ) -> list[Request]:
        """The open requests, oldest first."""
        where, order = ("", "created_at, position") if thread_id is None else (" AND thread_id = ?", "position")
        rows = self._execute(
            f"SELECT context, data FROM signoff_requests WHERE {_NOT_OVERDUE}{where} ORDER BY {order}",
            (time.time(), *([] if thread_id is None else [thread_id])),
        )
        wanted = (data for own, data in rows if not context or context.items() <= orjson.loads(own).items())
        return _MANY.validate_json(f"[{','.join(itertools.islice(wanted, limit))}]")

    def count_pending(self) -> int:
        return int(
            self._execute(f"SELECT COUNT(*) FROM signoff_requests WHERE {_NOT_OVERDUE}", (time.time(),)).fetchone()[0]
        )

    def overdue(self) -> dict[str, str]:
        """The thread of each request that has expired and is not closed yet, by request id."""
        sql = "SELECT id, thread_id FROM signoff_requests WHERE state = 'open' AND expires_at <= ?"
        return dict(self._execute(sql, (time.time(),)).fetchall())

    def thread_ids(self, after: str, limit: int) -> list[str]:
        """A page of the threads that have ever asked."""
        sql = "SELECT DISTINCT thread_id FROM signoff_requests WHERE thread_id > ? ORDER BY thread_id LIMIT ?"
        return [thread_id for (thread_id,) in self._execute(sql, (after, limit))]

    def decide(self, decision: Decision, thread_id: str | None = None) -> Request:
        """Records a person's decision, or raises and leaves everything as it was."""
        request = self.get(decision.request_id)
        if thread_id not in (None, request.thread_id):
            raise InvalidDecision(f"The request {request.id} belongs to another thread than {thread_id!r}.")
        request.check_fits(decision)
        if request.is_overdue or not self._record(request, decision):
            raise AlreadyDecided(_too_late(self.get(request.id)))
        if decision.always:
            grant = Grant(thread_id=request.thread_id, tool=str(request.full_tool_name), by=decision.by, at=decision.at)
            row = (grant.thread_id, grant.tool, dump(grant))
            self._execute("INSERT INTO signoff_grants VALUES (?, ?, ?) ON CONFLICT DO NOTHING", row)
        return request.model_copy(update={"decision": decision})

    def close(self, requests: Iterable[Request]) -> None:
        """Ends requests that nobody answered. One that was answered meanwhile keeps its answer."""
        for request in requests:
            self._record(request, Decision(request_id=request.id, type=request.closing))

    def unannounced(self, thread_id: str) -> list[Request]:
        return self._select("r.thread_id = ? AND state = 'decided'", thread_id)

    def mark_announced(self, request_id: str) -> None:
        self._execute("UPDATE signoff_requests SET state = 'announced' WHERE id = ?", (request_id,))

    def grants(self, thread_id: str) -> list[Grant]:
        return self._all(Grant, "SELECT data FROM signoff_grants WHERE thread_id = ? ORDER BY tool", thread_id)

    def withdraw(self, thread_id: str, tool: str) -> bool:
        return bool(
            self._execute("DELETE FROM signoff_grants WHERE thread_id = ? AND tool = ?", (thread_id, tool)).rowcount
        )

    def withdraw_all(self, thread_id: str) -> None:
        self._execute("DELETE FROM signoff_grants WHERE thread_id = ?", (thread_id,))

    def _record(self, request: Request, decision: Decision) -> bool:
        row = (request.id, dump(decision))
        if not self._execute("INSERT INTO signoff_decisions VALUES (?, ?) ON CONFLICT DO NOTHING", row).rowcount:
            return False
        self._execute("UPDATE signoff_requests SET state = 'decided' WHERE id = ?", (request.id,))
        return True

    def _select(self, where: str, *parameters: Any) -> list[Request]:
        rows = self._execute(
            "SELECT r.data, d.data FROM signoff_requests r LEFT JOIN signoff_decisions d ON d.request_id = r.id"
            f" WHERE {where} ORDER BY position",
            parameters,
        )
        return [
            Request.model_validate({**orjson.loads(request), "decision": decision and orjson.loads(decision)})
            for request, decision in rows
        ]


def _too_late(request: Request) -> str:
    decision = request.decision
    if decision is None or decision.type == "expired":
        what = "has expired"
    elif decision.type == "superseded":
        what = "was superseded"
    else:
        what = f"was already decided ({decision.type}{f' by {decision.by}' if decision.by else ''})"
    return f"The request {request.id} {what}, so this answer changes nothing. Resume with no decision to carry on."
