"""JSON as an approver reads and edits it: nothing in it is hidden, and nothing is silently changed."""

import json
from collections import Counter
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

from signoff.core.errors import InvalidDecision
from signoff.core.text import visible


def exact_json(value: Any, indent: int | None = None) -> str:
    """Chinese stays readable, and a character that cannot be seen is written as its JSON escape."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, default=to_jsonable_python)
    hidden = () if text.isprintable() else (char for char in set(text) if char != "\n" and not char.isprintable())
    escapes = {ord(char): json.dumps(char)[1:-1] for char in hidden}
    return visible(text.translate(escapes) if escapes else text, spell=json.dumps)


def read_edit(text: str) -> dict[str, Any]:
    """The arguments that an approver typed. Raises `InvalidDecision`."""
    try:
        args = json.loads(text, object_pairs_hook=_without_repeats, parse_float=_exact)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InvalidDecision(f"The edit is not valid JSON: {error}.") from None
    if not isinstance(args, dict):
        raise InvalidDecision('The edit must be a JSON object, such as {"name": "value"}.')
    return args


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise InvalidDecision(f"The edit gives {repeated[0]!r:.60} twice. Keep one.")
    return dict(pairs)


def _exact(text: str) -> float:
    number = float(text)
    if Decimal(repr(number)) != Decimal(text):
        raise InvalidDecision(f"The number {text:.60} would reach the tool as {number!r}. Give fewer digits.")
    return number
