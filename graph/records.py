"""What a run writes in the ledger as it begins and ends."""

import asyncio
from collections.abc import Sequence

from pydantic_core import to_jsonable_python

from signoff.core.errors import InvalidDecision, ToolError
from signoff.core.masking import excerpt
from signoff.core.requests import Decision, Request
from signoff.core.results import RunResult
from signoff.core.text import storable
from signoff.graph.opening import Opening
from signoff.middleware.session import Session
from signoff.middleware.settings import Settings
from signoff.storage.ledger import Ledger
from signoff.storage.tables import dump


def decide(ledger: Ledger, settings: Settings, decision: Decision, thread_id: str | None = None) -> Request:
    """An edit that the tool cannot take is refused here, while its request can still be answered again."""
    request = ledger.requests.decide(decision, thread_id)
    tool, turn = settings.tools.get(str(request.tool)), ledger.turns.get(request.turn_id)
    if decision.args is not None and tool and turn and turn.thread_id == request.thread_id:  # not a sub-agent's tool
        try:
            tool.signature.validate(decision.args)
        except ToolError as error:
            raise InvalidDecision(f"The edit was not taken, and the request still waits. {error}") from None
    return request


async def record_decisions(session: Session, decisions: Sequence[Decision]) -> None:
    """All of them, or none."""
    if decisions:
        settings, thread_id = session.settings, session.turn.thread_id
        await session.journal.write(lambda ledger: [decide(ledger, settings, each, thread_id) for each in decisions])


async def begin(session: Session, opening: Opening) -> None:
    journal, turn, previous = session.journal, session.turn, opening.previous
    if previous and previous.status == "waiting":
        data = dump(previous.model_copy(update={"status": "stopped", "stop_reason": "superseded"}))
        journal.defer(lambda ledger: ledger.turns.save(previous.id, previous.thread_id, data))
    if opening.is_new and not previous:  # whatever a file from elsewhere may hold, a new thread has granted nothing
        journal.defer(lambda ledger: ledger.requests.withdraw_all(turn.thread_id))
    if opening.superseded:
        await journal.write(lambda ledger: ledger.requests.close(opening.superseded))
    if not session.parent and (opening.superseded or not opening.is_new):
        await _announce(
            session, await journal.database.aread(lambda ledger: ledger.requests.unannounced(turn.thread_id))
        )
    turn.status, turn.stop_reason = "stopped", "unfinished"  # how it reads if this process is killed
    journal.save_as_current()


async def end(session: Session, error: BaseException | None = None) -> RunResult:
    journal, turn = session.journal, session.turn
    if error:
        turn.stop_reason = "cancelled" if isinstance(error, asyncio.CancelledError) else "error"
        turn.output = storable(excerpt(f"{type(error).__name__}: {error}", 2000))
    elif stop := turn.progress.get("stop"):
        turn.stop_reason = stop["reason"]
    elif session.asked:
        turn.status, turn.stop_reason, turn.output = "waiting", None, ""
    elif turn.progress.get("done"):
        turn.status, turn.stop_reason = "done", None
    journal.save_as_current()

    def close(ledger: Ledger) -> tuple[list[Request], list[Request]]:
        if session.parent:
            return session.asked, []
        if turn.status != "stopped":  # what the turn does not wait for was left behind by time travel
            waited_for = {request.id for request in session.asked}
            ledger.requests.close(
                each for each in ledger.requests.undecided(turn.thread_id) if each.id not in waited_for
            )
        return ledger.requests.pending(turn.thread_id), ledger.requests.unannounced(turn.thread_id)

    pending, decided = await journal.write(close)
    if decided:
        await _announce(session, decided)
        journal.save_turn()
        await journal.flush()
    return turn.report(list(journal.steps), pending)


async def keep_changes(session: Session, result: RunResult) -> None:
    """Stores what `on_reply` layers made of the result, so that `result(thread_id)` agrees with the caller's."""
    turn = session.turn
    turn.output = storable(result.output)
    turn.progress = {
        **turn.progress,
        "structured": to_jsonable_python(result.structured, by_alias=True, round_trip=True),
    }
    session.journal.save_turn()
    await session.journal.flush()


async def _announce(session: Session, decided: list[Request]) -> None:
    """Emits each decision once, whichever process recorded it."""
    for request in decided:
        await session.emit("decision", request)
        session.journal.defer(lambda ledger, request_id=request.id: ledger.requests.mark_announced(request_id))  # type: ignore[misc]
        session.turn.has_closed_request = True
