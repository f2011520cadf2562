"""Makes room in the context window. Only the model's view shrinks; storage keeps the whole history."""

from langchain_core.messages import BaseMessage

from signoff.core.errors import RunError, UnreadableReply
from signoff.core.state import Note
from signoff.core.text import clip, estimate_tokens, to_json
from signoff.middleware.contexts import CompressContext, ReasoningContext
from signoff.middleware.session import Session
from signoff.nodes.thinking.ask import consult
from signoff.nodes.thinking.history import render, token_counts
from signoff.storage.ledger import Ledger

INSTRUCTIONS = (
    "Summarise this conversation for an assistant that must carry on without it. Keep what the user wants, names, "
    "ids, figures, what was decided, what was done, what failed and what is still open. Use at most {words} words."
)
MAX_MATERIAL_TOKENS = 200_000
MAX_FACTS = 300


async def compress(ctx: ReasoningContext, view: list[BaseMessage], room: int) -> bool:
    """Adds a summary so that the view takes well under `room` tokens. A summary that fails changes nothing."""
    session = ctx.session
    cut = _cut(view, token_counts(session, view), room)
    last_covered = next((message for message in reversed(view[:cut]) if message.id), None)  # notes have no id
    if last_covered is None:
        return False
    try:
        request = CompressContext(session, view[:cut], min(room // 5, 2000))
        summary = await session.onion.run("on_compress_context", request, _summarise)
    except RunError:
        return False
    parts = [
        "Summary of the earlier conversation:",
        _fitted(summary, request.max_tokens),
        *await _facts(session, room // 4),
    ]
    ctx.notes.append(Note(after=str(last_covered.id), text="\n".join(parts), summary=True))
    return True


def _cut(view: list[BaseMessage], counts: list[int], room: int) -> int:
    """Where the part that is kept begins. It is never between a call and its results."""
    cut, kept = len(view), 0
    for index in reversed(range(len(view))):
        kept += counts[index]
        if view[index].type == "tool" or not view[index].id:
            continue
        # The user's own words are never summarised before the model has read them.
        is_needed = cut == len(view) and (view[index].type == "human" or kept <= room // 2)
        if kept > room // 4 and not is_needed:
            break
        cut = index
    return cut


async def _summarise(ctx: CompressContext) -> str:
    reply = await consult(
        ctx.session,
        "summary",
        ctx.settings.model,
        instructions=INSTRUCTIONS.format(words=ctx.max_tokens // 2),
        material=lambda tokens: render(ctx.messages, tokens),
        tokens=MAX_MATERIAL_TOKENS,
    )
    if reply.flaw not in (None, "cut_off") or not reply.text.strip():
        raise UnreadableReply("The model gave no summary.")
    return str(reply.text)


async def _facts(session: Session, tokens: int) -> list[str]:
    """What must not depend on a model's summary: the task, the plan, the decisions and the effects."""
    facts = [f"The current task: {_fitted(session.turn.task, tokens // 3)}"]
    if plan := session.turn.progress.get("plan"):
        facts.append(f"The plan: {_fitted('; '.join(plan), tokens // 6)}")
    events = await session.journal.database.aread(lambda ledger: _events(ledger, session.journal.root_id))
    tokens -= sum(map(estimate_tokens, facts))
    latest: list[str] = []
    while events and (tokens := tokens - estimate_tokens(events[-1])) > 0:
        latest.append(events.pop())
    if latest:
        facts.append(f"Decisions and effects on record{', the latest only' if events else ''}:")
    return facts + latest[::-1]


def _events(ledger: Ledger, thread_id: str) -> list[str]:
    effects = [
        (
            each.at,
            each.tool,
            each.args,
            f"{each.outcome.status}: {clip(each.outcome.text, 80)}" if each.outcome else "unknown",
        )
        for each in ledger.effects.latest(thread_id, MAX_FACTS)
    ]
    decisions = [
        (
            each.decision.at,
            each.tool,
            each.args if each.tool else each.task,
            f"{each.decision.type} {clip(each.decision.message, 80)}",
        )
        for each in ledger.requests.in_thread(thread_id, MAX_FACTS)
        if each.decision and not (each.kind == "tool" and each.decision.allows)  # those show as effects
    ]
    events = sorted([*effects, *decisions], key=lambda event: event[0])
    return [
        f"- {tool or 'task'} {clip(to_json(subject), 160)} -> {ending}".strip() for _, tool, subject, ending in events
    ]


def _fitted(text: str, tokens: int) -> str:
    return clip(text, max(len(text) * tokens // estimate_tokens(text), 80))
