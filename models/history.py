"""A history on its way to a model: one system message, its size, and its bytes."""

import json
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from signoff.core.copies import copy_json
from signoff.core.replies import Prompt
from signoff.core.text import estimate_tokens

_TOKENS_AROUND_A_MESSAGE = 4
_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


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
    return _encode_json(items)[1:-1].encode(errors="replace")


class _Encoded(NamedTuple):
    source: dict[str, Any]
    data: bytes
    watcher: weakref.ref[BaseMessage]


class MessageCache:
    """Encodes each message once, for as long as it lives and stays the same."""

    def __init__(self, write: Callable[[BaseMessage], list[dict[str, Any]]]) -> None:
        self._write = write
        self._entries: dict[int, _Encoded] = {}

    def encode(self, messages: list[BaseMessage]) -> list[bytes]:
        known = self._entries.get
        # The copy shares the message's strings, so this notices any change without reading the text.
        return [
            entry.data if (entry := known(id(message))) and entry.source == message.__dict__ else self._add(message)
            for message in messages
        ]

    def _add(self, message: BaseMessage) -> bytes:
        key, entries, data = id(message), self._entries, encode_items(self._write(message))
        entries[key] = _Encoded(
            copy_json(message.__dict__), data, weakref.ref(message, lambda _: entries.pop(key, None))
        )
        return data
