"""A tool's parameters, and the holding of arguments to them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from signoff.core.errors import ToolError, UsageError
from signoff.core.schemas import schema_problem
from signoff.core.text import explain, to_json
from signoff.tools.context import ToolContext


@dataclass(frozen=True)
class Signature:
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""
    function: Callable[..., Any]
    """Takes the arguments by keyword."""
    model: type[BaseModel] | None = None
    """Validates the arguments. Without one, `parameters` does."""
    converts: bool = False
    """Whether `function` wants the model's Python values, and not JSON."""
    context_parameter: str | None = None
    needs_instance: bool = False
    """`function` is a method that has not been bound yet."""

    def __post_init__(self) -> None:
        try:
            to_json(self.parameters)
        except TypeError as error:
            raise UsageError(f"The schema of the tool {self.name} cannot be sent as JSON: {error}.") from None
        if self.model is None:
            schema_problem({}, None)  # imports the validator now, and not later on an event loop

    @property
    def properties(self) -> dict[str, Any]:
        return dict(self.parameters.get("properties", {}))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {
            key: each["default"]
            for key, each in self.properties.items()
            if isinstance(each, dict) and "default" in each
        }

    def validate(self, args: dict[str, Any]) -> dict[str, Any]:
        """Returns the arguments as the function will read them ("67" as 67), or raises `ToolError`."""
        if self.model is None:
            if problem := schema_problem(self.parameters, args):
                raise ToolError(f"Invalid arguments. {problem}")
            return args
        try:
            parsed = _parse(self.model, args)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments. {explain(error)}") from None
        plain = parsed.model_dump(mode="json", by_alias=True, exclude_unset=True)
        # They are read once more when the call runs, so only a spelling that reads the same may replace them.
        return plain if to_json(plain) == to_json(args) or _reads_as(parsed, plain) else args

    def without_defaults(self, args: dict[str, Any]) -> dict[str, Any]:
        """A call that spells out a default is the same call."""
        defaults = self.defaults
        return {key: value for key, value in args.items() if key not in defaults or defaults[key] != value}

    def bind(self, call: ToolContext) -> Callable[[], Any]:
        keywords = dict(call.args)
        if self.model and self.converts:
            fields = self.model.model_fields
            keywords = {str(fields[key].alias): value for key, value in _parse(self.model, call.args)}
        if self.context_parameter:
            keywords[self.context_parameter] = call
        return partial(self.function, **keywords)


def _parse(model: type[BaseModel], args: dict[str, Any]) -> BaseModel:
    return model.model_validate_json(to_json(args), extra=model.model_config.get("extra") or "forbid")


def _reads_as(parsed: BaseModel, args: dict[str, Any]) -> bool:
    try:
        return _parse(type(parsed), args) == parsed
    except ValidationError:
        return False


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def parameters_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    return {key: value for key, value in schema.items() if key not in ("title", "description")}
