"""Reads a tool's signature from a LangChain tool."""

from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, Tool
from langchain_core.tools.base import get_all_basemodel_annotations

from signoff.core.errors import ToolError, UsageError
from signoff.tools.context import ToolContext
from signoff.tools.signature import Signature, parameters_of


def langchain_signature(source: BaseTool) -> Signature:
    def as_call(call: ToolContext) -> ToolCall:
        return ToolCall(name=source.name, args=call.args, id=call.idempotency_key, type="tool_call")

    def run(_call: ToolContext | None = None, **args: Any) -> Any:
        return _content(source.invoke(as_call(_call) if _call else args))

    async def arun(_call: ToolContext | None = None, **args: Any) -> Any:
        return _content(await source.ainvoke(as_call(_call) if _call else args))

    # A plain function gets a thread of Signoff's own, so that Signoff knows when it has really ended.
    is_async = getattr(source, "coroutine", type(source)._arun is not BaseTool._arun)
    schema: Any = source.tool_call_schema
    if isinstance(source, Tool) and not source.args_schema:  # it takes one string
        schema = {
            "type": "object",
            "properties": source.args,
            "required": list(source.args),
            "additionalProperties": False,
        }
    model = None if isinstance(schema, dict) else schema
    if model:
        _refuse_injection(source, set(model.model_fields))
    parameters = parameters_of(model) if model else schema
    return Signature(
        source.name, source.description, parameters, arun if is_async else run, model, context_parameter="_call"
    )


def _content(result: Any) -> Any:
    """A tool that handles its own errors reports them only through the message's status."""
    if not isinstance(result, ToolMessage):
        return result
    if result.status == "error":
        raise ToolError(result.text)
    return result.content


def _refuse_injection(source: BaseTool, from_model: set[str]) -> None:
    whole: Any = source.get_input_schema()
    for key, hint in get_all_basemodel_annotations(whole).items():
        is_required = key in whole.model_fields and whole.model_fields[key].is_required()
        if is_required and key not in from_model and InjectedToolCallId.__name__ not in repr(hint):
            raise UsageError(
                f"Signoff cannot inject `{key}` into the tool {source.name}. "
                "Wrap it in a function that takes a ToolContext, and pass the value from there."
            )
