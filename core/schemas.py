"""The structured outputs that the graph asks models for. Their docstrings and descriptions are prompts."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _at_most(count: int) -> BeforeValidator:
    """Too much of a good answer is cut, not refused."""
    return BeforeValidator(lambda value: value[:count] if isinstance(value, str | list) else value)


Sentence = Annotated[str, Field(max_length=300), _at_most(300)]


class TaskRouting(BaseModel, frozen=True):
    """How to handle the user's latest message."""

    # Models are asked for every field, and forgiven if they leave out one that has a default.
    model_config = ConfigDict(json_schema_extra=lambda schema: schema.update(required=list(schema["properties"])))

    level: Literal["simple", "normal", "complex"]
    needs_tools: bool
    risk: Literal["low", "medium", "high"]
    reason: Sentence
    steps: Annotated[list[Sentence], Field(max_length=4), _at_most(4)] = []
    follow_up: bool | None = Field(None, description="It only continues the previous task, adding no new risk.")


class Plan(BaseModel, frozen=True):
    """The steps that complete the task, in order."""

    steps: Annotated[list[Sentence], Field(min_length=2, max_length=5), _at_most(5)]


class Check(BaseModel, frozen=True):
    """Whether the answer can go to the user."""

    ok: bool
    problem: Annotated[str, Field(max_length=600), _at_most(600), BeforeValidator(lambda text: text or "")] = ""


def schema_problem(schema: dict[str, Any], value: Any) -> str | None:
    """What keeps a value from fitting a JSON Schema, if anything."""
    from jsonschema import exceptions, validators  # slow to import, and most agents have type hints instead
    from referencing import Registry

    # An empty registry keeps a `$ref` in someone else's schema from being fetched.
    error = exceptions.best_match(validators.validator_for(schema)(schema, registry=Registry()).iter_errors(value))
    return f"{'.'.join(map(str, error.absolute_path)) or 'value'}: {error.message:.300}" if error else None
