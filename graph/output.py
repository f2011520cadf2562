"""A turn's structured output is stored as JSON, and handed back as the caller's model."""

import sys
from typing import Any

from pydantic import BaseModel

from signoff.core.results import RunResult
from signoff.core.text import to_json
from signoff.storage.records import Turn


def remember_output(turn: Turn, output: type[BaseModel]) -> None:
    turn.output_schema, turn.output_class = output.model_json_schema(), f"{output.__module__}:{output.__qualname__}"


def output_class(turn: Turn) -> type[BaseModel] | None:
    """The turn's output model, if this process has it. A name from the database never causes an import."""
    module, _, path = (turn.output_class or "").partition(":")
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    is_model = isinstance(found, type) and issubclass(found, BaseModel)
    return found if is_model and found.model_json_schema() == turn.output_schema else None


def with_output(result: RunResult, output: type[BaseModel] | None) -> RunResult:
    if output is None or result.structured is None:
        return result
    return result.model_copy(update={"structured": output.model_validate_json(to_json(result.structured))})
