"""Calls to an OpenAI-compatible server, with a `ChatOpenAI`'s settings, converters and client."""

import asyncio
import functools
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

import aiohttp
import httpx2
import orjson
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_openai import ChatOpenAI

from signoff.core.concurrency import pace
from signoff.core.replies import Prompt
from signoff.core.text import storable
from signoff.models.callbacks import report_end, report_start, report_tokens
from signoff.models.connections import Endpoint
from signoff.models.dialects import ChatCompletions, Dialect, Responses
from signoff.models.draft import Draft
from signoff.models.failures import ServerFault
from signoff.models.history import MessageCache, encode_items

ECHO = "provider_echo"
"""The key in a message's `additional_kwargs` for reasoning and signatures, and the host that wants them back."""


class OpenAIBackend:
    """Build it off the event loop: it reads files."""

    def __init__(self, chat: ChatOpenAI, on_openai: bool) -> None:
        client = chat.root_async_client
        self._host = client.base_url.host
        responses = on_openai if chat.use_responses_api is None else chat.use_responses_api
        # A thread may wait longer than the provider keeps a response, so reasoning travels with the history.
        store = False if responses and chat.store is None else chat.store
        self._chat = chat.model_copy(update={"use_responses_api": responses, "store": store})
        self._dialect: type[Dialect] = Responses if responses else ChatCompletions
        self._knows_new_limit = on_openai or bool(re.match(r"gpt-\d|o\d", chat.model_name))
        self._cache = MessageCache(self._write)
        self._preamble = functools.lru_cache(16)(self._build_preamble)
        self._endpoint = Endpoint(chat, self._dialect.path)

    async def generate(self, prompt: Prompt, draft: Draft, stream: bool) -> AsyncGenerator[None, None]:
        options = {"tools": list(prompt.tools), **prompt.options} if prompt.tools else prompt.options
        run = await report_start(self._chat, prompt, options)
        try:
            async with aclosing(self._exchange(prompt, options, draft, stream)) as events:
                async for _ in events:
                    if run and stream:
                        await report_tokens(run, draft)
                    yield
        except BaseException as error:
            if run:
                await run.on_llm_error(error)
            raise
        if run:
            await report_end(run, draft, self._chat.model_name)

    async def _exchange(
        self, prompt: Prompt, options: dict[str, Any], draft: Draft, stream: bool
    ) -> AsyncGenerator[None, None]:
        if self._chat.rate_limiter:
            await self._chat.rate_limiter.aacquire()
        reader = self._dialect(draft)
        response = await self._endpoint.post(*self._request(prompt, options, stream), stream)
        if isinstance(response, bytes):
            await pace()
            reader.read_whole(_parse(response, 404 if response.strip() else 502))
        else:
            async with aclosing(response):
                events = aiter(httpx2.EventSource(response, max_event_size=None))
                async for event in events:
                    if event.data.startswith("[DONE]"):
                        await _drain(events)
                        break
                    if event.data:
                        reader.read_event(_parse(event.data, 502))
                        yield
                else:
                    if not draft.finish:
                        raise ConnectionError("the stream ended before the reply did")
        if echo := reader.echo():
            draft.kept = {"additional_kwargs": {ECHO: {"host": self._host, **echo}}}
        draft.end()
        yield

    def _request(self, prompt: Prompt, options: dict[str, Any], stream: bool) -> tuple[bytes, Any, Any]:
        """The body, headers and query that `ChatOpenAI` would send, with the history last and taken from the cache."""
        settings = [storable(prompt.system), {**options, "stream": stream}]
        head, system, headers, query = self._preamble(orjson.dumps(settings, option=orjson.OPT_NON_STR_KEYS))
        parts = [*filter(None, [system, *self._cache.encode(prompt.messages)])] or [b""]
        parts[0] = b'%b,"%b":[%b' % (head, self._dialect.history_field.encode(), parts[0])
        parts[-1] += b"]}"
        return b",".join(parts), headers, query  # the history is copied only once

    def _build_preamble(self, settings: bytes) -> tuple[bytes, bytes, Any, Any]:
        """All that stays the same from step to step."""
        chat, (system, options) = self._chat, orjson.loads(settings)
        fields = chat._get_request_payload([SystemMessage(system)] if system else [], **options)
        if options["stream"] and self._dialect is ChatCompletions and chat.stream_usage is not False:
            fields.setdefault("stream_options", {"include_usage": True})
        if "max_completion_tokens" in fields and not self._knows_new_limit:
            fields["max_tokens"] = fields.pop("max_completion_tokens")
        headers, query = fields.pop("extra_headers", None) or {}, fields.pop("extra_query", None) or {}
        fields |= fields.pop("extra_body", None) or {}
        opening = encode_items(fields.pop(self._dialect.history_field))
        return orjson.dumps(fields, option=orjson.OPT_NON_STR_KEYS)[:-1], opening, headers, query

    def _write(self, message: BaseMessage) -> list[dict[str, Any]]:
        echo = message.additional_kwargs.get(ECHO, {})
        # After a fallback, one provider would refuse another's fields.
        return self._dialect.write(message, echo if echo.get("host") == self._host else {}, self._chat.store)


async def _drain(events: AsyncIterator[object]) -> None:
    """Reads on to the end, so that the connection can be used again. The reply is whole, whatever happens now."""
    with suppress(TimeoutError, httpx2.TransportError, aiohttp.ClientError):
        async with asyncio.timeout(1):
            await anext(events, None)


def _parse(data: str | bytes, status_if_foreign: int) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except ValueError:
        raise ServerFault(status_if_foreign, f"the reply is not JSON: {data[:80]!r}") from None
    if not isinstance(value, dict):
        raise ServerFault.inside_reply(value)
    return value
