"""Calls to any other LangChain chat model."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import Runnable

from signoff.core.replies import Prompt
from signoff.models.callbacks import all_messages, quiet_config, quietly
from signoff.models.draft import Draft


class LangChainBackend:
    def __init__(self, chat: BaseChatModel) -> None:
        self._chat = chat

    async def generate(self, prompt: Prompt, draft: Draft, stream: bool) -> AsyncGenerator[None, None]:
        bound, messages = self._bind(prompt), all_messages(prompt)
        if stream:
            parts: list[Any] = []
            chunks = cast("AsyncGenerator[AIMessage, None]", bound.astream(messages, quiet_config()))
            async with aclosing(chunks):
                async for part in chunks:
                    parts.append(part)
                    _read_part(part, draft)
                    yield
            whole = add_ai_message_chunks(*parts) if len(parts) > 1 else parts[0]
        else:
            with quietly():
                whole = await bound.ainvoke(messages)
            _read_part(whole, draft)
        _read_rest(whole, draft)
        draft.end()
        yield

    def _bind(self, prompt: Prompt) -> Runnable[LanguageModelInput, AIMessage]:
        options = dict(prompt.options)
        if "response_format" in options:
            raise NotImplementedError("response_format is for OpenAI-compatible servers")
        if not prompt.tools:
            return self._chat.bind(**options) if options else self._chat
        if isinstance(choice := options.get("tool_choice"), dict):
            options["tool_choice"] = choice["function"]["name"]
        elif choice == "required":
            options["tool_choice"] = "any"
        return self._chat.bind_tools(prompt.tools, **options)


def _read_part(part: AIMessage, draft: Draft) -> None:
    draft.add_text(str(part.text))
    if isinstance(part, AIMessageChunk):  # its `tool_calls` are repaired guesses, so the raw pieces are read
        for piece in part.tool_call_chunks:
            draft.add_call(piece.get("index"), piece.get("id"), piece.get("name"), piece.get("args"))
        return
    for call in part.tool_calls:
        draft.add_call(len(draft.calls), call["id"], call["name"], call["args"])
    if part.invalid_tool_calls:
        draft.add_call(len(draft.calls), None, None, part.invalid_tool_calls[0]["args"])  # nameless, so a flaw


def _read_rest(message: AIMessage, draft: Draft) -> None:
    metadata, extras = message.response_metadata, message.additional_kwargs
    reason = metadata.get("finish_reason") or metadata.get("stop_reason") or metadata.get("done_reason")
    draft.finish = str(reason or (metadata.get("incomplete_details") or {}).get("reason"))
    draft.refusal = extras.get("refusal") or ""
    if usage := message.usage_metadata:
        draft.input_tokens, draft.output_tokens = usage["input_tokens"], usage["output_tokens"]
        draft.cached_tokens = usage.get("input_token_details", {}).get("cache_read") or 0
    # Raw copies of the calls are left out, because they would outlive an edit.
    draft.kept = {
        "additional_kwargs": {
            key: value for key, value in extras.items() if value and key not in ("tool_calls", "function_call")
        },
        "response_metadata": {key: metadata[key] for key in ("model_provider", "output_version") if key in metadata},
    }
    if isinstance(message.content, list):
        blocks = message.content
        draft.kept["content"] = [
            each for each in blocks if isinstance(each, str) or each.get("type") != "function_call"
        ]
