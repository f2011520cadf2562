"""Works out, under the thread's lock, which turn a call is for. It writes nothing, so a refusal loses nothing."""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START

from signoff.core.errors import ThreadOnServer, ThreadWaiting, UnknownThread, UsageError
from signoff.core.limits import MAX_CALLS_PER_REPLY
from signoff.core.messages import new_id, turn_start
from signoff.core.requests import Request
from signoff.core.text import clip, digest
from signoff.graph.invocation import Invocation
from signoff.graph.output import remember_output
from signoff.middleware.settings import Settings
from signoff.storage.journal import Past
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn, is_final

TASK_CHARS = 2000


@dataclass
class Opening:
    turn: Turn
    is_new: bool = False
    is_over: bool = False
    """There is nothing left to run, so the stored result is the answer."""
    is_current: bool = True
    """False for a retry of a message that later turns have followed."""
    previous: Turn | None = None
    """The turn that a new one follows."""
    superseded: list[Request] = field(default_factory=list)
    left_at_gate: Request | None = None
    """The previous turn's task, if it got no sign-off and its history does not say so."""
    saved: CheckpointTuple | None = None
    past: Past = field(default_factory=Past)


def open_turn(ledger: Ledger, settings: Settings, invocation: Invocation, saved: CheckpointTuple | None) -> Opening:
    opening = _find_turn(ledger, invocation, saved)
    if opening.turn.agent not in (None, settings.name) and not opening.is_over:
        raise UsageError(f"This turn belongs to the agent named {opening.turn.agent!r}, not to {settings.name!r}.")
    opening.turn.agent = opening.turn.agent or settings.name
    budget = opening.turn.budget or settings.budget
    settings.check_priced(budget)
    opening.saved, opening.past = saved, Past.of(ledger, opening.turn, whole_thread=budget.limits_thread)
    return opening


def _find_turn(ledger: Ledger, invocation: Invocation, saved: CheckpointTuple | None) -> Opening:
    thread_id, message_id = invocation.thread_id, invocation.message_id
    is_time_travel = bool(invocation.config["configurable"].get("checkpoint_id"))
    progress = _progress(saved, is_time_travel)
    current = ledger.turns.find_current(thread_id)
    if current and "server" in current.origin and not invocation.server:
        raise ThreadOnServer(thread_id)
    if invocation.messages is None and current and not is_time_travel and _was_lost(current, progress):
        raise UsageError(f"The last message of thread {thread_id!r} was never stored. Send it again.")
    if invocation.messages is None and not saved:
        raise UnknownThread(thread_id)
    if invocation.messages is None and progress:
        return _continuing(ledger, invocation, progress)

    turn_id = f"turn-{digest(thread_id, message_id)}" if message_id else new_id("turn-")
    sent = (
        digest([each.content for each in invocation.messages or ()], invocation.context or {}) if message_id else None
    )
    earlier = ledger.turns.get(turn_id) if message_id else None
    if earlier and earlier.sent not in (None, sent):
        raise UsageError(f"The message id {message_id!r} was already used for another message or context.")
    if progress.get("id") == turn_id:
        return _continuing(ledger, invocation, progress)
    if earlier and not (current and current.id == turn_id):  # else its run died before the first checkpoint
        return Opening(earlier, is_over=True, is_current=False)

    undecided = [] if invocation.parent else ledger.requests.undecided(thread_id)
    if current and not invocation.supersede:
        _refuse_if_waiting(ledger, current, undecided)
    turn = Turn(
        id=turn_id,
        thread_id=thread_id,
        task=task_text(invocation.messages),
        sent=sent,
        context=invocation.context or {},
        budget=invocation.budget,
        middleware=[layer.name for layer in invocation.middleware],
        progress={"id": turn_id, "after_approved": bool(progress.get("approved"))},
        token_scale=current.token_scale if current else 1,
    )
    if invocation.output:
        remember_output(turn, invocation.output)
    return Opening(turn, is_new=True, previous=current, superseded=undecided, left_at_gate=_at_gate(ledger, progress))


def _at_gate(ledger: Ledger, progress: dict[str, Any]) -> Request | None:
    asked = ledger.requests.at_gate(progress["id"]) if progress and not _has_ended(progress) else []
    return asked[0] if asked and not (asked[0].decision and asked[0].decision.allows) else None


def _has_ended(progress: dict[str, Any]) -> bool:
    return bool(progress.get("done")) or is_final(progress)


def _was_lost(turn: Turn, progress: dict[str, Any]) -> bool:
    """Whether the turn broke off before its first checkpoint."""
    return progress.get("id") != turn.id and turn.progress.keys() <= {"id", "after_approved"}


def _refuse_if_waiting(ledger: Ledger, turn: Turn, undecided: list[Request]) -> None:
    if waiting := [each.id for each in undecided if each.is_open]:
        raise ThreadWaiting(
            f"Thread {turn.thread_id!r} waits for a decision on {', '.join(waiting)}. "
            "Answer first, or pass supersede=True to close it as not run."
        )
    # A cancel or a budget stop that came after an approval was the caller's own choice.
    if turn.status == "waiting" or turn.stop_reason in ("unfinished", "error"):
        decided = ledger.requests.in_thread(turn.thread_id, last=MAX_CALLS_PER_REPLY)
    else:
        decided = ledger.requests.unannounced(turn.thread_id)
    for request in {each.key: each for each in decided if each.created_at >= turn.started_at}.values():
        if _is_yet_to_run(ledger, turn, request):
            raise ThreadWaiting(
                f"Thread {turn.thread_id!r} has yet to act on the answer to {request.id}. "
                "Resume it first, or pass supersede=True to drop it."
            )


def _is_yet_to_run(ledger: Ledger, turn: Turn, request: Request) -> bool:
    if request.decision is None or not (request.decision.allows or request.decision.type == "retry"):
        return False
    if request.kind == "task":
        return request.turn_id == turn.id and not turn.progress.get("approved")
    effect = ledger.effects.get(request.key)
    return effect is None or (effect.outcome is None and effect.attempts == request.attempt)


def _continuing(ledger: Ledger, invocation: Invocation, progress: dict[str, Any]) -> Opening:
    turn = ledger.turns.get(progress["id"])
    if turn is None or turn.thread_id != invocation.thread_id:  # a server crashed early, or copied the thread
        turn_id = progress["id"] if turn is None else f"turn-{digest(invocation.thread_id, progress['id'])}"
        fresh = Turn(
            id=turn_id,
            thread_id=invocation.thread_id,
            task=task_text(invocation.messages),
            context=invocation.context or {},
        )
        turn = ledger.turns.get(turn_id) or fresh
    if _has_ended(progress) and turn.stop_reason not in ("unfinished", "error") and not invocation.steers:
        return Opening(turn, is_over=True)
    if missing := set(turn.middleware) - {layer.name for layer in invocation.middleware}:
        names = ", ".join(sorted(missing))
        raise UsageError(f"This turn began with its own middleware. Resume it with middleware=[{names}].")
    turn.progress, turn.budget = progress, invocation.budget or turn.budget
    return Opening(turn)


def task_text(messages: list[BaseMessage] | None) -> str:
    return clip(str(messages[turn_start(messages)].text), TASK_CHARS) if messages else ""


def _progress(saved: CheckpointTuple | None, is_time_travel: bool) -> dict[str, Any]:
    """The state's `turn`, read without loading the messages."""
    if saved is None:
        return {}
    values = saved.checkpoint["channel_values"]
    written = [value for _, channel, value in saved.pending_writes or () if channel == "turn"]
    progress = written[-1] if written and not is_time_travel else values.get(START, values).get("turn")
    if not written and any(channel.startswith("branch:to:") for channel in values):  # `update_state` has led on
        return {key: value for key, value in (progress or {}).items() if key != "done"}
    return dict(progress or {})
