"""Reads a tool's parameters from type hints and docstrings, and holds arguments to them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, get_type_hints

import docstring_parser
from langchain_core.tools import BaseTool
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from signoff.core.errors import ToolError, UsageError
from signoff.core.schemas import schema_problem
from signoff.core.text import explain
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

    def __post_init__(self) -> None:
        if self.model is None:
            schema_problem({}, None)  # imports the validator now, and not later on an event loop

    def validate(self, args: dict[str, Any]) -> dict[str, Any]:
        """Returns the arguments as the function will read them ("67" as 67), or raises `ToolError`."""
        if self.model is None:
            if problem := schema_problem(self.parameters, args):
                raise ToolError(f"Invalid arguments. {problem}")
            return args
        try:
            parsed = self.model.model_validate(args, extra=self.model.model_config.get("extra") or "forbid")
        except ValidationError as error:
            raise ToolError(f"Invalid arguments. {explain(error)}") from None
        plain = parsed.model_dump(mode="json", by_alias=True, exclude_unset=True)
        # They are read once more when the call runs, so only a spelling that reads the same may replace them.
        return plain if _reads_as(parsed, plain) else args

    def bind(self, call: ToolContext) -> Callable[[], Any]:
        keywords = dict(call.args)
        if self.model and self.converts:
            fields = self.model.model_fields
            keywords = {str(fields[key].alias): value for key, value in self.model.model_validate(call.args)}
        if self.context_parameter:
            keywords[self.context_parameter] = call
        return partial(self.function, **keywords)


def _reads_as(parsed: BaseModel, args: dict[str, Any]) -> bool:
    try:
        return parsed.model_validate(args) == parsed
    except ValidationError:
        return False


def read_signature(source: Any) -> Signature:
    if isinstance(source, BaseTool):
        return _from_langchain(source)
    if not callable(source):
        raise UsageError(f"A tool is a function or a LangChain tool, not {source!r:.60}.")
    try:
        return _from_function(source)
    except (NameError, PydanticUserError) as error:
        raise UsageError(f"The type hints of {source!r} give no JSON schema: {error}") from error


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _parameters(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    return {key: value for key, value in schema.items() if key not in ("title", "description")}


def _from_function(function: Callable[..., Any]) -> Signature:
    written = function.func if isinstance(function, partial) else function
    fixed = function.keywords if isinstance(function, partial) else {}
    name = getattr(written, "__name__", type(written).__name__)
    docstring = docstring_parser.parse(inspect.getdoc(written) or "")
    described = {each.arg_name: each.description for each in docstring.params}
    hints = get_type_hints(written if inspect.isroutine(written) else type(written).__call__, include_extras=True)
    fields: dict[str, Any] = {}
    context_parameter = None
    for key, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise UsageError(f"The tool {name} must take each argument by name, so it cannot have `{parameter}`.")
        if hints.get(key) is ToolContext:
            context_parameter = key
        elif key not in fixed:
            notes: dict[str, Any] = {"description": described[key]} if described.get(key) else {}
            default = ... if parameter.default is parameter.empty else parameter.default
            # An alias lets a parameter have a name that pydantic keeps for itself, such as `json` or `_id`.
            fields[f"arg_{key}"] = (Annotated[hints.get(key, Any), Field(alias=key, **notes)], default)
    model = create_model(name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
    description = (docstring.description or "").strip()
    return Signature(name, description, _parameters(model), function, model, True, context_parameter)


def _from_langchain(source: BaseTool) -> Signature:
    def run(**args: Any) -> Any:
        return source.invoke(args)

    async def arun(**args: Any) -> Any:
        return await source.ainvoke(args)

    # A plain function gets a thread of Signoff's own, so that Signoff knows when it has really ended.
    is_async = (
        source.coroutine is not None if hasattr(source, "coroutine") else type(source)._arun is not BaseTool._arun
    )
    function = arun if is_async else run
    schema: Any = source.tool_call_schema
    if isinstance(schema, dict):
        return Signature(source.name, source.description, schema, function)
    return Signature(source.name, source.description, _parameters(schema), function, schema)
