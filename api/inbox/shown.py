"""A request as the approver sees it. Every value is turned into text here, so the page has nothing to interpret."""

import itertools
from typing import Any

from signoff.core.exact_json import exact_json
from signoff.core.previews import preview_lines
from signoff.core.requests import ANSWERS, Request
from signoff.core.text import visible

_KINDS = {str: "text", bool: "true or false", int: "number", float: "number", list: "list", dict: "object"}


def all_visible(value: Any) -> Any:
    """Everything that the inbox sends passes through here."""
    if isinstance(value, dict):
        return {key: all_visible(item) for key, item in value.items()}
    if isinstance(value, list):
        return [all_visible(item) for item in value]
    return visible(value) if isinstance(value, str) else value


def card(request: Request) -> dict[str, Any]:
    return {
        **request.model_dump(include={"id", "kind", "agent", "reason", "rule", "task", "created_at", "expires_at"}),
        "tool": request.full_tool_name,
        "answers": list(ANSWERS[request.kind]),
        "args": [] if request.kind == "task" else [_argument(*item) for item in request.args.items()],
        "preview": _blocks(request.preview),
        "context": exact_json(request.context) if request.context else "",
    }


def _argument(name: str, value: Any) -> dict[str, Any]:
    """Text is edited as it stands, unless it holds something that a text box would hide or change."""
    parts = _parts(value) if isinstance(value, str) else [exact_json(value, indent=2)]
    is_plain = isinstance(value, str) and len(parts) == 1
    return {
        "name": name,
        "key": exact_json(name),
        "kind": _KINDS.get(type(value), "nothing"),
        "parts": parts,
        "json": None if is_plain else exact_json(value, indent=2),
    }


def _parts(text: str) -> list[str]:
    """Plain text and spelt-out characters by turns, so that the page can tell a real escape from a typed one."""
    if visible(text) == text:
        return [text]
    hidden = {char for char in set(text) if visible(char) != char}
    parts = [""] if text[0] in hidden else []
    for _, run in itertools.groupby(text, hidden.__contains__):
        parts.append(visible("".join(run)))
    return parts


def _blocks(preview: str) -> list[dict[str, Any]]:
    """Runs of lines of one kind."""
    return [
        {"kind": kind, "parts": _parts("".join(f"{line}\n" for _, line in run))}
        for kind, run in itertools.groupby(preview_lines(preview), lambda pair: pair[0])
    ]
