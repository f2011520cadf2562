"""A history on its way to a model: one system message, its size, and its bytes."""

import json
import weakref
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from signoff.core.replies import Prompt
from signoff.core.text import estimate_tokens

_TOKENS_AROUND_A_MESSAGE = 4


def with_one_system_message(prompt: Prompt) -> Prompt:
    """Moves any system messages into `prompt.system`. Many chat templates refuse one that is not first."""
    if not (found := [message.text for message in prompt.messages if message.type == "system"]):
        return prompt
    rest = [message for message in prompt.messages if message.type != "system"]
    return replace(prompt, system="\n\n".join(filter(None, [prompt.system, *found])), messages=rest)


def estimate_prompt(prompt: Prompt) -> int:
    texts = (f"{message.text}{vars(message).get('tool_calls') or ''}" for message in prompt.messages)
    fixed = estimate_tokens(f"{prompt.system}{prompt.tools or ''}")
    return fixed + sum(estimate_tokens(text) + _TOKENS_AROUND_A_MESSAGE for text in texts)


def encode_items(items: list[dict[str, Any]]) -> bytes:
    """JSON values with commas between them. A lone surrogate is replaced."""
    return json.dumps(items, ensure_ascii=False, separators=(",", ":"))[1:-1].encode(errors="replace")


class _Encoded(NamedTuple):
    source: tuple[Any, ...]
    data: bytes
    watcher: weakref.ref[BaseMessage]


class MessageCache:
    """Encodes each message once, for as long as it lives and stays the same."""

    def __init__(self, write: Callable[[BaseMessage], list[dict[str, Any]]]) -> None:
        self._write = write
        self._entries: dict[int, _Encoded] = {}

    def encode(self, message: BaseMessage) -> bytes:
        fields = message.__dict__
        source = (
            fields["content"],
            fields["name"],
            fields["additional_kwargs"],
            fields.get("tool_calls") or fields.get("tool_call_id"),
        )
        entry = self._entries.get(id(message))
        # A deep copy shares its strings, so this notices any change without reading the text.
        if entry is None or entry.source != source:
            entry = self._add(message, deepcopy(source))
        return entry.data

    def _add(self, message: BaseMessage, source: tuple[Any, ...]) -> _Encoded:
        key, entries = id(message), self._entries
        watcher = weakref.ref(message, lambda _: entries.pop(key, None))
        entries[key] = entry = _Encoded(source, encode_items(self._write(message)), watcher)
        return entry
