"""Makes decisions from what an approver typed, at a prompt or as flags."""

from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from signoff.core.environment import user_name
from signoff.core.errors import UsageError
from signoff.core.exact_json import read_edit
from signoff.core.requests import Decision, Request


def approver(name: str | None) -> str:
    return name or user_name()


def is_same_tool(one: Request, other: Request) -> bool:
    """Whether an "always" for one covers the other."""
    return one.kind == other.kind == "tool" and one.full_tool_name == other.full_tool_name


def always(request: Request, waiting: Iterable[Request], by: str) -> list[Decision]:
    """The grant, and approvals for the waiting calls that it would have let through."""
    covered = [each for each in waiting if is_same_tool(each, request) and each.rule is None and each.id != request.id]
    return [request.approve(by=by, always=True), *(each.approve(by=by) for each in covered)]


def edited(args: dict[str, Any], changes: Sequence[str]) -> dict[str, Any]:
    """Each change is `name=value`, or a JSON object of several."""
    for change in changes:
        name, equals, typed = change.partition("=")
        if change.lstrip().startswith("{"):
            args = args | read_edit(change)
        elif equals:
            args = args | {name.strip(): read_value(typed, args.get(name.strip()))}
        else:
            raise UsageError("--edit takes NAME=VALUE, or a JSON object.")
    return args


def read_value(typed: str, current: Any) -> Any:
    """JSON, or else text. An argument that is text stays text, so `1.10` and `true` are not turned into values."""
    try:
        value = orjson.loads(typed)
    except orjson.JSONDecodeError:
        return typed
    if isinstance(current, str) and not isinstance(value, str):
        return typed
    return read_edit(f'{{"value": {typed}}}')["value"]  # it refuses a number that would be rounded
