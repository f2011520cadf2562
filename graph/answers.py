"""Binds LangGraph's resume values to requests, so that no answer can land on an action that it was not meant for."""

import re
from datetime import timedelta
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Interrupt

from signoff.core.cards import EXPECTED, card_request_ids, named_request, read_answers, to_decision
from signoff.core.errors import AlreadyDecided, InvalidDecision
from signoff.core.requests import Decision, Request, now
from signoff.graph.invocation import Invocation
from signoff.graph.opening import Opening
from signoff.storage.ledger import Ledger
from signoff.storage.records import Doubt, Turn

DOUBLE_CLICK = timedelta(seconds=1)
STALE = "That answer was for a request that is already decided, so it changed nothing."
CONFIRM = (
    "That answer named no request and may have been meant for the previous one, so it changed nothing. "
    "Read this request, then answer again. An answer with the interrupt's id is taken at once."
)


def read_resume(ledger: Ledger, invocation: Invocation, opening: Opening) -> list[Decision]:
    """Raises a `UsageError` that says why the value is not taken. It may note a doubt on the turn."""
    assert invocation.command
    value, card = invocation.command.resume, _card(opening.saved)
    is_bound = bool(invocation.config["configurable"].get("checkpoint_id"))
    if isinstance(value, dict) and value and all(re.fullmatch("[0-9a-f]{32}", str(key)) for key in value):
        if card is None or card.id not in value:
            raise AlreadyDecided(STALE)
        value, is_bound = value[card.id], True
    answers = read_answers(value)
    if isinstance(answers, list) and all(map(named_request, answers)):
        return [to_decision(each, ledger.requests.get(str(named_request(each))), invocation.user) for each in answers]
    if card is None:
        raise AlreadyDecided(STALE)
    shown = ledger.requests.find(card_request_ids(card.value))
    if isinstance(answers, bool):
        answers = [{"type": "approve" if answers else "reject"}] * len(shown)
    if len(answers) != len(shown) or any(
        named_request(a) not in (None, r.id) for a, r in zip(answers, shown, strict=False)
    ):
        raise InvalidDecision(f"The card has {len(shown)} requests, and that answer does not match them. {EXPECTED}")
    decisions = [to_decision(answer, request, invocation.user) for answer, request in zip(answers, shown, strict=True)]
    if not is_bound:
        _make_sure_it_was_seen(invocation, opening.turn, shown)
    return decisions


def _make_sure_it_was_seen(invocation: Invocation, turn: Turn, shown: list[Request]) -> None:
    """A duplicate of the last answer and a real answer to this card look the same, so the first is set aside."""
    newest, run = max(shown, key=lambda request: request.created_at), invocation.server_run
    if invocation.sent_at < newest.created_at or (run and run == newest.server_run):
        raise AlreadyDecided(STALE)
    if not turn.has_closed_request:
        return
    if turn.doubt is None or turn.doubt.request_id != newest.id:
        turn.doubt = Doubt(request_id=newest.id, at=now(), server_run=run)
        raise InvalidDecision(CONFIRM)
    if invocation.sent_at < turn.doubt.at + DOUBLE_CLICK or (run and run == turn.doubt.server_run):
        raise InvalidDecision(CONFIRM)


def _card(saved: CheckpointTuple | None) -> Interrupt | None:
    writes: Any = (saved and saved.pending_writes) or ()
    return next((value[0] for _, channel, value in writes if channel == "__interrupt__" and value), None)
