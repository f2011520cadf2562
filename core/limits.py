"""The largest things that Signoff stores or sends."""

import math
from typing import Any
from uuid import UUID

import orjson

from signoff.core.errors import LimitExceeded

MAX_MESSAGE_BYTES = 20_000_000
MAX_ARGUMENT_BYTES = 5_000_000
MAX_CONTEXT_BYTES = 250_000
MAX_RESULT_CHARS = 10_000_000
MAX_CALLS_PER_REPLY = 500
MAX_DEPTH = 64
MAX_ID_CHARS = 200


def check_json(value: Any, what: str, max_bytes: int) -> None:
    """Refuses a value that would not come back from storage as it went in."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below.extend(item.values())
            elif isinstance(item, list | tuple):
                below.extend(item)
            elif isinstance(item, float) and not math.isfinite(item):
                raise LimitExceeded(f"{what} must be plain JSON, which has no {item}.")
            elif not isinstance(item, str | int | float | None):
                raise LimitExceeded(f"{what} must be plain JSON, but holds a {type(item).__name__}.")
        if len(below) > max_bytes:
            raise LimitExceeded(f"{what}: over the limit of {max_bytes:,} bytes.")
        if not (level := below):
            break
    else:
        raise LimitExceeded(f"{what}: nested deeper than the limit of {MAX_DEPTH} levels.")
    try:
        size = len(orjson.dumps(value))
    except TypeError as error:
        raise LimitExceeded(f"{what} must be plain JSON: {error}.") from None
    if size > max_bytes:
        raise LimitExceeded(f"{what}: {size:,} bytes, over the limit of {max_bytes:,}.")


def check_id(value: object, what: str) -> str:
    value = str(value) if isinstance(value, UUID) else value
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARS or not value.isprintable():
        raise LimitExceeded(f"{what} must be printable text of 1 to {MAX_ID_CHARS} characters, not {value!r:.60}.")
    return value
