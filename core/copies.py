"""A deep copy for JSON, which every step makes several of. `copy.deepcopy` is too slow for that."""

from typing import Any, TypeVar

T = TypeVar("T")


def copy_json(value: T) -> T:
    """Copies dicts, lists and tuples, and shares all else."""
    copied: Any = value
    if isinstance(value, dict):
        copied = {key: copy_json(item) for key, item in value.items()}
    elif isinstance(value, list):
        copied = [copy_json(item) for item in value]
    elif isinstance(value, tuple):
        copied = tuple(map(copy_json, value))
    return copied  # type: ignore[no-any-return]
