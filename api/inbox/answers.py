"""Reads an approver's answer. Edited arguments arrive as JSON text, because JavaScript would round their numbers."""

import json
from collections import Counter
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from signoff.core import requests
from signoff.core.errors import InvalidDecision


class Answer(BaseModel, extra="forbid", strict=True):
    request_id: str
    type: requests.Answer
    args_json: str | None = None
    message: str = ""
    always: bool = False

    def decision(self, by: str) -> requests.Decision:
        args = None if self.args_json is None else _arguments(self.args_json)
        return requests.Decision(by=by, args=args, **self.model_dump(exclude={"args_json"}))


def _arguments(text: str) -> dict[str, Any]:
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
