"""Structured output: a forced tool call where the server allows it, and weaker ways where it does not."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeVar, overload

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel, TypeAdapter, ValidationError

from signoff.core.errors import ModelError, UnreadableReply, UsageError
from signoff.core.replies import Prompt, Reply
from signoff.core.schemas import schema_problem
from signoff.core.text import clip, explain, to_json
from signoff.models.draft import parse_object
from signoff.models.model import Model
from signoff.models.modes import IGNORED, REFUSED, Mode

T = TypeVar("T")
Send = Callable[[Prompt], Awaitable[Reply]]


@overload
async def ask_structured(model: Model, prompt: Prompt, schema: type[T], send: Send, attempts: int = 3) -> T: ...
@overload
async def ask_structured(
    model: Model, prompt: Prompt, schema: dict[str, Any], send: Send, attempts: int = 3
) -> Any: ...
async def ask_structured(
    model: Model, prompt: Prompt, schema: type[Any] | dict[str, Any], send: Send, attempts: int = 3
) -> Any:
    """Asks through `send` until a reply fits the schema. Stepping down to a weaker mode uses up no attempt."""
    form = await _form_of(schema)
    mode, *weaker = model.modes.worth_trying()
    failed: dict[Mode, int] = {}
    while True:
        try:
            reply = await send(form.request(prompt, mode))
        except ModelError as error:
            if error.kind != "bad_request" or not weaker:
                raise
            failed[mode], mode = REFUSED, weaker.pop(0)
            continue
        if reply.flaw in ("refusal", "content_filter"):
            raise UnreadableReply(f"The model gave no {form.name}: its reply was a {reply.flaw.replace('_', ' ')}.")
        found = _object_in(reply)
        try:
            value = form.validate(found)
        except ValueError as error:
            problem = explain(error) if isinstance(error, ValidationError) else str(error)
        else:
            model.modes.record(reply.model, mode, failed)
            return value
        if weaker and _ignored(mode, reply, found):
            failed[mode], mode = IGNORED, weaker.pop(0)
        elif (attempts := attempts - 1) > 0:
            prompt = _with_correction(prompt, to_json(found) if found else reply.text, form.name, problem)
        else:
            raise UnreadableReply(f"The model gave no valid {form.name}: {problem}")


@dataclass(frozen=True)
class _Form:
    function: dict[str, Any]
    convert: Callable[[dict[str, Any]], Any]

    @property
    def name(self) -> str:
        return str(self.function["name"])

    def validate(self, found: dict[str, Any] | None) -> Any:
        if found is None:
            raise ValueError("the reply held no complete JSON object")
        return self.convert(found)

    def request(self, prompt: Prompt, mode: Mode) -> Prompt:
        name, parameters = self.name, self.function["parameters"]
        tools = [{"type": "function", "function": self.function}]
        options: dict[str, Any] = {}
        note = ""
        if mode == "named tool":
            options = {"tool_choice": {"type": "function", "function": {"name": name}}}
        elif mode == "required tool":
            options = {"tool_choice": "required"}
        elif mode == "unforced tool":
            note = f"Reply only by calling {name}."
        else:
            tools = []
            note = f"Reply with only one JSON object, a {name}, that fits this JSON Schema: {to_json(parameters)}"
            if mode == "schema format":
                shape = {"name": name, "schema": parameters, "strict": False}
                options = {"response_format": {"type": "json_schema", "json_schema": shape}}
        return Prompt(f"{prompt.system}\n\n{note}".strip(), list(prompt.messages), tools, prompt.options | options)


async def _form_of(schema: Any) -> _Form:
    if isinstance(schema, dict):
        return await asyncio.to_thread(_form_of_json, json.dumps(schema))
    return _form_of_class(schema)


@lru_cache(maxsize=256)
def _form_of_class(schema: Any) -> _Form:
    adapter = TypeAdapter(schema)
    function = _function(schema if issubclass(schema, BaseModel) else adapter.json_schema())
    return _Form(function, lambda found: adapter.validate_json(to_json(found)))


@lru_cache(maxsize=256)
def _form_of_json(text: str) -> _Form:
    schema = json.loads(text)
    schema_problem({}, {})  # its first call reads files, so it is made here, off the event loop

    def convert(found: dict[str, Any]) -> Any:
        if problem := schema_problem(schema, found):
            raise ValueError(problem)
        return found

    return _Form(_function(schema), convert)


def _function(schema: type[BaseModel] | dict[str, Any]) -> dict[str, Any]:
    source = {"title": "Output", "properties": {}} | schema if isinstance(schema, dict) else schema
    function = convert_to_openai_function(source)
    if function["parameters"].get("type", "object") != "object":
        raise UsageError(f"The output {function['name']} must be an object. Put the value in a field of one.")
    return function | {"name": re.sub(r"[^A-Za-z0-9_-]", "_", function["name"])[:64]}


def _object_in(reply: Reply) -> dict[str, Any] | None:
    """The call's arguments, or the JSON inside any code fence or prose."""
    if reply.message.tool_calls:
        return reply.message.tool_calls[0]["args"]
    text = reply.text
    return parse_object(text[text.find("{") : text.rfind("}") + 1])


def _ignored(mode: Mode, reply: Reply, found: dict[str, Any] | None) -> bool:
    """Whether the model answered as if it had not been asked for the form, rather than filling it in badly."""
    tried = found is not None if mode == "schema format" else bool(reply.message.tool_calls)
    return not tried and reply.flaw != "bad_arguments"


def _with_correction(prompt: Prompt, said: str, name: str, problem: str) -> Prompt:
    """The attempt goes back as text, since a call would need its reasoning and signature too."""
    attempt = [AIMessage(clip(said, 4000))] if said.strip() else []
    correction = HumanMessage(f"That is not a valid {name}: {problem}. Send it again, corrected.")
    return replace(prompt, messages=[*prompt.messages, *attempt, correction])
