"""Small jobs on text."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import orjson
from pydantic import ValidationError

# Letters and marks that draw nothing, beside what `isprintable` refuses. One selector after an emoji is its style.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\uffa0\ufe00-\ufe0e\U000e0100-\U000e01ef]"
    r"|(?<![\u00a9\u00ae\u203c-\u2bff\U0001f000-\U0001faff])\ufe0f"
)
_UNSEEN = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


def clip(text: str, limit: int) -> str:
    """Shortens text to about `limit` characters, keeping its start and its end."""
    if len(text) <= limit:
        return text
    tail = limit // 4
    return f"{text[: limit - tail]} [… {len(text) - limit:,} characters left out …] {text[len(text) - tail :]}"


def visible(text: str, spell: Callable[[str], str] = ascii) -> str:
    """Spells out escapes, direction overrides and other characters that could hide text from its reader."""
    if not text.replace("\n", "").replace("\t", "").isprintable():
        unseen = (char for char in set(text) - {"\n", "\t"} if unicodedata.category(char) in _UNSEEN)
        text = text.translate({ord(char): spell(char)[1:-1] for char in unseen})
    return text if text.isascii() else _BLANK.sub(lambda blank: spell(blank[0])[1:-1], text)


def storable(text: str) -> str:
    """Replaces lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def numbered(lines: Iterable[str]) -> str:
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, 1))


def problem_in(finding: object, otherwise: str) -> str | None:
    """Reads what a user's check returned: its words, `False`, or that all is well."""
    return None if finding in (None, True, "") else str(finding or otherwise)


def without_credentials(url: str) -> str:
    return re.sub(r"[^/]*@|[?].*", "", url)


def to_json(value: Any) -> str:
    return orjson.dumps(value).decode()


def digest(*values: Any) -> str:
    """A short name for JSON values that ignores the order of their keys."""
    return hashlib.blake2b(orjson.dumps(values, option=orjson.OPT_SORT_KEYS), digest_size=10).hexdigest()


def estimate_tokens(text: str) -> int:
    """A count that needs no tokenizer: a token per 3.5 ASCII characters, and about one per Chinese character."""
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return int(size / 3.5) + 1


def explain(error: ValidationError) -> str:
    """A validation error on one line, without the values that caused it."""
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()[:10])
