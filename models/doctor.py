"""Trying a model server, to tell its user what it supports."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from signoff.core.errors import ModelError, UnreadableReply
from signoff.core.replies import Delta, Prompt
from signoff.core.schemas import Check
from signoff.models.model import Model
from signoff.models.structured import ask_structured

_GREETING = Prompt("", [HumanMessage("Say hello, in one word.")])
_WEATHER = {
    "name": "get_weather",
    "description": "Gets the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


@dataclass(frozen=True)
class Finding:
    topic: str
    ok: bool
    detail: str
    advice: str = ""


async def examine(model: Model) -> list[Finding]:
    """Makes about five small requests. Nothing more is tried when the server cannot be used at all."""
    findings = [await _run("connection", _connection, model)]
    if findings[0].ok:
        findings += [await _run(topic, probe, model) for topic, probe in _PROBES.items()]
    return findings


_Outcome = tuple[bool, str, str]
"""Whether it works, what was seen, and what to do if it does not."""
_Probe = Callable[[Model], Awaitable[_Outcome]]


async def _run(topic: str, probe: _Probe, model: Model) -> Finding:
    try:
        ok, detail, advice = await probe(model)
    except ModelError as error:
        return Finding(topic, False, str(error))
    return Finding(topic, ok, detail, "" if ok else advice)


async def _connection(model: Model) -> _Outcome:
    reply = await model.ask(_GREETING)
    detail = f"{reply.model} answered." if reply.model == model.name else f"Only the fallback {reply.model} answered."
    return reply.model == model.name, detail, f"Try {model.name} without fallbacks to see its error."


async def _tools(model: Model) -> _Outcome:
    advice = "Use a model that is trained for tools. llama.cpp needs --jinja, and vLLM --enable-auto-tool-choice."
    history: list[BaseMessage] = [HumanMessage("Call get_weather for Paris.")]
    tools = [{"type": "function", "function": _WEATHER}]
    try:
        message = (await model.ask(Prompt("", history, tools))).message
        if not message.tool_calls:
            return False, "The model was asked to call a tool and did not.", advice
        results = [ToolMessage("Sunny.", tool_call_id=call["id"]) for call in message.tool_calls]
        await model.ask(Prompt("", [*history, message, *results], tools))
    except ModelError as error:
        if error.kind != "bad_request":
            raise
        return False, str(error), advice
    return True, "The model called a tool and took its result.", advice


async def _structured_output(model: Model) -> _Outcome:
    advice = "Routings that cannot be read count as high risk. Pass a stronger route_model and check_model."
    try:
        await ask_structured(model, Prompt("", [HumanMessage("Check this answer: 2 + 2 = 4.")]), Check, model.ask)
    except UnreadableReply as error:
        return False, str(error), advice
    return True, f"Works as: {model.modes.last_worked}.", advice


async def _streaming_usage(model: Model) -> _Outcome:
    async def discard(_: Delta) -> None:
        pass

    usage = (await model.ask(_GREETING, discard)).usage
    detail = "The server reports no usage in a stream." if usage.estimated else "The server reports usage in a stream."
    return not usage.estimated, detail, "Budgets count estimated tokens, so leave a margin."


async def _context_window(model: Model) -> _Outcome:
    window = await model.window()
    advice = "Pass context_window=. Some servers, such as Ollama, cut a long prompt without an error."
    return window is not None, f"{window:,} tokens." if window else "Unknown.", advice


async def _price(model: Model) -> _Outcome:
    known = (await model.estimate(_GREETING)).cost is not None
    return known, "Known." if known else "Unknown.", "To limit cost, pass price=Price(input=..., output=...) to Model."


_PROBES: dict[str, _Probe] = {
    "tools": _tools,
    "structured output": _structured_output,
    "streaming usage": _streaming_usage,
    "context window": _context_window,
    "price": _price,
}
