"""A reply while it arrives, and the checks that it must pass. Every kind of model fills in a `Draft`."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson
from langchain_core.messages import AIMessage
from langchain_core.messages.tool import tool_call

from signoff.core.replies import Delta, Flaw
from signoff.core.text import storable

_OPEN, _CLOSE = "<think>", "</think>"
_FINISH_FLAWS: dict[str, Flaw] = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"), "cut_off"),
    **dict.fromkeys(("content_filter", "safety", "prohibited_content", "recitation"), "content_filter"),
    "malformed_function_call": "bad_arguments",
    "refusal": "refusal",
}


def parse_object(text: str) -> dict[str, Any] | None:
    """The JSON object that the text holds, with no repair. What cannot be stored unchanged, such as NaN, is refused."""
    try:
        value = json.loads(text)
        return value if isinstance(value, dict) and orjson.loads(orjson.dumps(value)) == value else None
    except (ValueError, TypeError, RecursionError):
        return None


class _ThinkFilter:
    """Drops the think block that opens a text, wherever the pieces were cut."""

    def __init__(self) -> None:
        self._state: Literal["undecided", "thinking", "answering"] = "undecided"
        self._held = ""

    def feed(self, piece: str) -> str:
        if self._state == "answering":
            return piece
        self._held += piece
        if self._state == "thinking":
            _, closed, rest = self._held.partition(_CLOSE)
            self._state, self._held = ("undecided", "") if closed else ("thinking", self._held[-len(_CLOSE) :])
            return self.feed(rest) if closed else ""
        if (start := self._held.lstrip()).startswith(_OPEN):
            self._state = "thinking"
            return self.feed("")
        return "" if _OPEN.startswith(start) else self.flush()

    def flush(self) -> str:
        held = self._held.lstrip("\n") if self._state == "undecided" else ""
        self._state, self._held = "answering", ""
        return held


@dataclass(slots=True)
class DraftCall:
    position: int
    name: str = ""
    id: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)


class Draft:
    def __init__(self) -> None:
        self.calls: list[DraftCall] = []
        self.refusal = ""
        self.finish = ""
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self.kept: dict[str, Any] = {}
        """Fields of the message that hold what must go back to the provider."""
        self.deltas: list[Delta] = []
        """The pieces that nobody has taken yet."""
        self._text: list[str] = []
        self._filter = _ThinkFilter()
        self._open: dict[int | None, DraftCall] = {}

    def add_text(self, piece: str) -> None:
        self._show(self._filter.feed(piece))

    def add_call(self, index: int | None, call_id: str | None, name: str | None, arguments: Any) -> DraftCall:
        """Adds a call, or a piece of one. Servers omit and repeat both indexes and ids."""
        piece = arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
        call = self._open.get(index)
        if call is None or (name and call.name and _starts_another(call, index, call_id, name, piece)):
            call = self._open[index] = self._open[None] = DraftCall(len(self.calls))
            self.calls.append(call)
        call.name, call.id = call.name or storable(name or ""), call.id or call_id or ""
        if piece:
            call.pieces.append(piece)
            self.deltas.append(Delta("args", storable(piece), call.name, call.position))
        return call

    def end(self) -> None:
        self._show(self._filter.flush())

    def _show(self, text: str) -> None:
        if text := storable(text):
            self._text.append(text)
            self.deltas.append(Delta("text", text))

    @property
    def written(self) -> str:
        """All that the model wrote, for an estimate of its tokens."""
        calls = (call.name + call.arguments for call in self.calls)
        return "".join((*self._text, *calls, self.refusal, str(self.kept.get("additional_kwargs") or "")))

    def judge(self) -> tuple[AIMessage, Flaw | None]:
        text = "".join(self._text)
        arguments = [parse_object(call.arguments.strip() or "{}") for call in self.calls]
        if flaw := self._flaw(text, arguments):
            return AIMessage(storable(self.refusal) or text), flaw
        calls = [
            tool_call(name=call.name, args=args or {}, id=call.id or f"call_{call.position}")
            for call, args in zip(self.calls, arguments, strict=True)
        ]
        return AIMessage(**{"content": text, **self.kept}, tool_calls=calls), None

    def _flaw(self, text: str, arguments: list[dict[str, Any] | None]) -> Flaw | None:
        if self.refusal:
            return "refusal"
        if flaw := _FINISH_FLAWS.get(self.finish.lower()):
            return flaw
        if None in arguments or not all(call.name for call in self.calls):
            return "bad_arguments"
        return None if self.calls or text.strip() else "empty"


def _starts_another(call: DraftCall, index: int | None, call_id: str | None, name: str, piece: str) -> bool:
    """Whether a piece with a name begins a new call. Some servers repeat the name in every piece."""
    if name != call.name or (call_id and call.id and call_id != call.id):
        return True
    complete = bool(call.pieces) and call.pieces[-1].rstrip().endswith("}") and parse_object(call.arguments) is not None
    return complete and (index is None or bool(piece.strip()))
