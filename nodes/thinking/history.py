"""The conversation as a model reads it: with notes, and with a summary in place of its oldest part."""

from collections import defaultdict
from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage

from signoff.core.state import Note
from signoff.core.text import clip, estimate_tokens, to_json
from signoff.middleware.session import Session

NOTE_MARK = "[Note from the system, not from the user] "
SMALLEST_ENTRY = 120


def model_view(session: Session, messages: list[BaseMessage], notes: list[Note]) -> list[BaseMessage]:
    """Between summaries each view extends the one before, so that providers' prompt caches hit."""
    if not notes:
        return list(messages)
    position = {message.id: index for index, message in enumerate(messages)}
    notes = [note for note in notes if note["after"] in position]
    summary = next((note for note in reversed(notes) if note.get("summary")), None)
    start = position[summary["after"]] + 1 if summary else 0
    messages = list(messages)
    before: dict[int, list[BaseMessage]] = defaultdict(list)
    for note in notes:
        index = position[note["after"]] + 1
        if note.get("replaces"):
            messages[index - 1] = messages[index - 1].model_copy(update={"content": NOTE_MARK + note["text"]})
        elif index > start and not note.get("summary"):
            while index < len(messages) and messages[index].type == "tool":  # never between a call and its result
                index += 1
            before[index].append(_as_message(session, note))
    view = [_as_message(session, summary)] if summary else []
    for index in sorted(before):
        view += (*messages[start:index], *before[index])
        start = index
    return view + messages[start:]


def _as_message(session: Session, note: Note) -> BaseMessage:
    """The same object each time, so that it is encoded for the wire only once."""
    key = ("note", note["after"], note["text"])
    if key not in session.memo:
        session.memo[key] = HumanMessage(NOTE_MARK + note["text"])
    message: BaseMessage = session.memo[key]
    return message


def token_counts(session: Session, messages: list[BaseMessage]) -> list[int]:
    known: dict[object, int] = session.memo.setdefault("tokens", {})
    counts = []
    for message in messages:
        key = message.id or str(message.content)
        counts.append(known.get(key) or known.setdefault(key, 4 + sum(map(estimate_tokens, _entries(message)))))
    return counts


def render(messages: Sequence[BaseMessage], tokens: int) -> str:
    """The messages as text of about `tokens` at most. The longest are shortened first, then the oldest left out."""
    entries = [entry for message in messages for entry in _entries(message)]
    total = sum(map(estimate_tokens, entries))
    if total > tokens:
        room = sum(map(len, entries)) * tokens // total
        if (dropped := len(entries) - max(room // SMALLEST_ENTRY, 2)) > 0:
            entries = [entries[0], f"[{dropped} entries left out]", *entries[dropped + 1 :]]
        share = _fair_share(list(map(len, entries)), room)
        entries = [clip(entry, share) for entry in entries]
    # Indenting keeps a line inside a tool result from passing for the user's words.
    return "\n".join(entry.replace("\n", "\n  ") for entry in entries)


def _fair_share(lengths: list[int], room: int) -> int:
    """The length at which to cut so that all fit, when short entries give up the room they do not need."""
    for done, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - done)
        if length > share:
            return max(share, 40)
        room -= length
    return max(lengths)


def _entries(message: BaseMessage) -> list[str]:
    if message.type == "tool":
        return [f"{'Result' if getattr(message, 'status', '') == 'success' else 'Failure'}: {message.text}"]
    speaker = {"human": "User", "ai": "Assistant"}.get(message.type, "System")
    if message.response_metadata.get("withdrawn"):
        speaker = "Withdrawn draft"
    calls = [f"Call: {call['name']} {to_json(call['args'])}" for call in getattr(message, "tool_calls", ())]
    return [f"{speaker}: {message.text}", *calls] if message.text or not calls else calls
