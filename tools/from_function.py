"""Reads a tool's signature from a function's type hints and docstring."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, create_model

from signoff.core.errors import UsageError
from signoff.tools.context import ToolContext
from signoff.tools.signature import Signature, parameters_of

_INJECTED = ("Injected", "ToolRuntime", "RunnableConfig")


def function_signature(function: Callable[..., Any]) -> Signature:
    if not callable(function):
        raise UsageError(f"A tool is a function or a LangChain tool, not {function!r:.60}.")
    written: Any = function.func if isinstance(function, partial) else function
    name = getattr(written, "__name__", type(written).__name__)
    docstring = docstring_parser.parse(inspect.getdoc(written) or "")
    if not (inspect.isroutine(written) or isinstance(written, type)):  # an object with `__call__`
        written = written.__call__
        function = partial(written, *function.args, **function.keywords) if isinstance(function, partial) else written
    if inspect.isgeneratorfunction(inspect.unwrap(written)) or inspect.isasyncgenfunction(inspect.unwrap(written)):
        raise UsageError(f"The tool {name} must return its result. A generator would not run when it is called.")
    fixed = function.keywords if isinstance(function, partial) else {}
    parameters = {key: each for key, each in inspect.signature(function).parameters.items() if key not in fixed}
    needs_instance = next(iter(parameters), None) == "self" and bool(parameters.pop("self"))
    described = {each.arg_name: each.description for each in docstring.params}
    try:
        hints = _hints(written, parameters)
        context_parameter = next((key for key, hint in hints.items() if ToolContext in _parts(hint)), None)
        fields: dict[str, Any] = {
            f"arg_{key}": _field(name, parameter, hints.get(key, Any), described.get(key))
            for key, parameter in parameters.items()
            if key != context_parameter
        }
        model = create_model(name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
        schema = parameters_of(model)
    except (NameError, PydanticUserError) as error:
        raise UsageError(f"The type hints of the tool {name} give no JSON schema: {error}") from error
    description = (docstring.description or "").strip()
    return Signature(name, description, schema, function, model, True, context_parameter, needs_instance)


def _hints(written: Any, parameters: dict[str, inspect.Parameter]) -> dict[str, Any]:
    """Of the parameters alone: the return type need not be importable."""
    annotations = {key: each.annotation for key, each in parameters.items() if each.annotation is not each.empty}
    names = getattr(inspect.unwrap(written), "__globals__", {})
    return get_type_hints(SimpleNamespace(__annotations__=annotations), names, include_extras=True)


def _field(tool: str, parameter: inspect.Parameter, hint: Any, description: str | None) -> tuple[Any, Any]:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise UsageError(f"The tool {tool} must take each argument by name, so it cannot have `{parameter}`.")
    if any(
        part is ToolContext or getattr(part, "__name__", type(part).__name__).startswith(_INJECTED)
        for part in _parts(hint)
    ):
        raise UsageError(f"The model could choose `{parameter.name}` of the tool {tool}. Use one ToolContext instead.")
    notes: dict[str, Any] = {"description": description} if description else {}
    # An alias lets a parameter have a name that pydantic keeps for itself, such as `json` or `_id`.
    field = Annotated[hint, Field(alias=parameter.name, **notes)]
    return field, ... if parameter.default is parameter.empty else parameter.default


def _parts(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in get_args(hint):
        yield from _parts(argument)
