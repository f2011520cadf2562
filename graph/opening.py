"""Works out, under the thread's lock, which turn a call is for. It writes nothing, so a refusal loses nothing."""

import sys
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from pydantic import BaseModel

from signoff.core.errors import ThreadOnServer, ThreadWaiting, UnknownThread, UsageError
from signoff.core.limits import MAX_CALLS_PER_REPLY
from signoff.core.messages import new_id, turn_start
from signoff.core.requests import Request
from signoff.core.results import RunResult
from signoff.core.text import clip, digest, to_json
from signoff.graph.invocation import Invocation
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn

TASK_CHARS = 2000


@dataclass
class Opening:
    turn: Turn
    is_new: bool
    is_over: bool = False
    """There is nothing left to run, so the stored result is the answer."""
    previous: Turn | None = None
    """The turn that a new one follows."""
    superseded: list[Request] = field(default_factory=list)


def open_turn(ledger: Ledger, invocation: Invocation, saved: CheckpointTuple | None) -> Opening:
    thread_id, messages = invocation.thread_id, invocation.messages
    progress = _progress(saved, is_time_travel=bool(invocation.config["configurable"].get("checkpoint_id")))
    current = ledger.turns.find_current(thread_id)
    if current and "server" in current.origin and not invocation.server:
        raise ThreadOnServer(thread_id)
    if messages is None and not saved:
        raise UnknownThread(thread_id)
    if messages is None and progress:
        return _continuing(ledger, invocation, progress)

    turn_id = f"turn-{digest(thread_id, invocation.message_id)}" if invocation.message_id else new_id("turn-")
    if invocation.message_id and (earlier := ledger.turns.get(turn_id)) and earlier.sent != sent_digest(messages):
        raise UsageError(f"The message id {invocation.message_id!r} was already used for another message.")
    if progress.get("id") == turn_id:
        return _continuing(ledger, invocation, progress)
    if invocation.message_id and earlier:
        return Opening(earlier, is_new=False, is_over=True)

    undecided = [] if invocation.parent else ledger.requests.undecided(thread_id)
    if not invocation.supersede and (waiting := [each.id for each in undecided if each.is_open]):
        raise ThreadWaiting(
            f"Thread {thread_id!r} waits for a decision on {', '.join(waiting)}. "
            "Answer first, or pass supersede=True to close it as not run."
        )
    if not invocation.supersede and current and (approved := _approval_not_acted_on(ledger, current)):
        raise ThreadWaiting(
            f"Thread {thread_id!r} has yet to act on the approval of {approved.id}. "
            "Resume it first, or pass supersede=True to drop it."
        )
    turn = Turn(
        id=turn_id,
        thread_id=thread_id,
        task=task_text(messages),
        sent=sent_digest(messages) if invocation.message_id else None,
        context=invocation.context or {},
        budget=invocation.budget,
        middleware=[layer.name for layer in invocation.middleware],
        progress={"id": turn_id, "after_approved": bool(progress.get("approved"))},
        token_scale=current.token_scale if current else 1,
    )
    if output := invocation.output:
        turn.output_schema, turn.output_class = output.model_json_schema(), f"{output.__module__}:{output.__qualname__}"
    return Opening(turn, is_new=True, previous=current, superseded=undecided)


def _approval_not_acted_on(ledger: Ledger, turn: Turn) -> Request | None:
    if turn.status != "waiting" and turn.stop_reason not in ("unfinished", "error"):
        return None
    latest = {each.key: each for each in ledger.requests.in_thread(turn.thread_id, last=MAX_CALLS_PER_REPLY)}
    for request in latest.values():
        if request.created_at >= turn.started_at and request.decision and request.decision.allows:
            is_task = request.kind == "task"
            if (request.id in turn.progress.get("waiting", ())) if is_task else not ledger.effects.get(request.key):
                return request
    return None


def _continuing(ledger: Ledger, invocation: Invocation, progress: dict[str, Any]) -> Opening:
    turn = ledger.turns.get(progress["id"])
    if turn is None or turn.thread_id != invocation.thread_id:  # a server crashed early, or copied the thread
        turn_id = progress["id"] if turn is None else f"turn-{digest(invocation.thread_id, progress['id'])}"
        fresh = Turn(id=turn_id, thread_id=invocation.thread_id, context=invocation.context or {})
        turn = ledger.turns.get(turn_id) or fresh
    stop = progress.get("stop")
    has_ended = bool(progress.get("done") or (stop and not stop["node"]))
    moves_by_hand = bool(invocation.command and (invocation.command.goto or invocation.command.update))
    if has_ended and turn.stop_reason not in ("unfinished", "error") and not moves_by_hand:
        return Opening(turn, is_new=False, is_over=True)
    if missing := set(turn.middleware) - {layer.name for layer in invocation.middleware}:
        raise UsageError(
            f"This turn began with its own middleware. Resume it with middleware=[{', '.join(sorted(missing))}]."
        )
    turn.progress, turn.budget = progress, invocation.budget or turn.budget
    return Opening(turn, is_new=False)


def task_text(messages: list[BaseMessage] | None) -> str:
    return clip(str(messages[turn_start(messages)].text), TASK_CHARS) if messages else ""


def sent_digest(messages: list[BaseMessage] | None) -> str:
    return digest([message.content for message in messages or ()])


def output_class(turn: Turn) -> type[BaseModel] | None:
    """The turn's output model, if this process has it. A name from the database never causes an import."""
    module, _, path = (turn.output_class or "").partition(":")
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    is_model = isinstance(found, type) and issubclass(found, BaseModel)
    return found if is_model and found.model_json_schema() == turn.output_schema else None


def with_output(result: RunResult, output: type[BaseModel] | None) -> RunResult:
    """Turns the stored JSON of `structured` back into its model."""
    if output is None or result.structured is None:
        return result
    return result.model_copy(update={"structured": output.model_validate_json(to_json(result.structured))})


def _progress(saved: CheckpointTuple | None, is_time_travel: bool) -> dict[str, Any]:
    """The state's `turn`, read without loading the messages."""
    if saved is None:
        return {}
    values = saved.checkpoint["channel_values"]
    written = [value for _, channel, value in saved.pending_writes or () if channel == "turn"]
    progress = written[-1] if written and not is_time_travel else values.get(START, values).get("turn")
    return dict(progress or {})
