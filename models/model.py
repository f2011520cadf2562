"""A model with its retries, fallbacks, price and context window."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import Future
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Generic, Literal, TypeVar

from langchain_core.language_models import BaseChatModel

from signoff.core.concurrency import in_thread
from signoff.core.errors import ModelError, SignoffError, UsageError
from signoff.core.replies import Delta, Prompt, Reply, Sink
from signoff.core.text import estimate_tokens
from signoff.core.usage import Price, Usage
from signoff.models.draft import Draft
from signoff.models.failures import Failure
from signoff.models.history import estimate_prompt, with_one_system_message
from signoff.models.modes import ModeMemory
from signoff.models.prices import flat_tariff, look_up
from signoff.models.source import Source, default_url

T = TypeVar("T")

DEFAULT_TIMEOUT = 300
DEFAULT_RETRIES = 2
_MOST_REMEMBERED = 64

_remembered: dict[object, Model] = {}
_lock = threading.RLock()


class Model:
    """A model's name on an OpenAI-compatible server, or any LangChain chat model.

    Args:
        source: A name, which honours `OPENAI_BASE_URL` and `OPENAI_API_KEY`, or a chat model.
        api: By default Responses on OpenAI's own host, and Chat Completions elsewhere.
        fallbacks: Tried in turn when this model fails. A name among them shares this model's server and settings.
        price: For a model that genai-prices does not list, or lists at another price.
        timeout: Seconds to wait for a reply or, in a stream, for its next piece.
        settings: Any other arguments of `ChatOpenAI`, such as `temperature`.
    """

    def __init__(
        self,
        source: str | BaseChatModel,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["chat", "responses"] | None = None,
        fallbacks: Sequence[str | BaseChatModel | Model] = (),
        price: Price | None = None,
        context_window: int | None = None,
        timeout: float | None = None,
        max_retries: int | None = None,
        max_tokens: int | None = None,
        **settings: Any,
    ) -> None:
        if api not in ("chat", "responses", None):
            raise UsageError(f"api is 'chat' or 'responses', not {api!r}.")
        settings |= {"base_url": base_url, "api_key": api_key, "max_tokens": max_tokens}
        if api:
            settings["use_responses_api"] = api == "responses"
        self._source = Source(source, settings)
        self.name, self.url = self._source.name, self._source.url
        self.timeout = _first_number(timeout, getattr(source, "request_timeout", None), DEFAULT_TIMEOUT)
        self.max_retries = _first_number(max_retries, getattr(source, "max_retries", None), DEFAULT_RETRIES)
        self.fallbacks: list[Model] = [
            Model(each, timeout=timeout, max_retries=max_retries, **settings)
            if isinstance(each, str)
            else Model.of(each)
            for each in ([fallbacks] if isinstance(fallbacks, str) else fallbacks)
        ]
        self.modes = ModeMemory()
        self._tariff = flat_tariff(price) if price else None
        self._given_window = context_window
        self._learnt_window: int | None = None
        name, url = self.name, self.url
        self._listing = _Once(lambda: look_up(name, url))
        self._backend = _Once(self._source.connect)

    @staticmethod
    def of(source: str | BaseChatModel | Model) -> Model:
        """The `Model` for a source. A recent source gets the same one again, with all that it has learnt."""
        if isinstance(source, Model):
            return source
        key = (source, default_url(), os.getenv("OPENAI_API_KEY")) if isinstance(source, str) else id(source)
        with _lock:
            model = _remembered[key] = _remembered.pop(key) if key in _remembered else Model(source)
            if len(_remembered) > _MOST_REMEMBERED:
                del _remembered[next(iter(_remembered))]
        return model

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    @property
    def chat(self) -> BaseChatModel:
        return self._source.chat

    async def ask(self, prompt: Prompt, sink: Sink | None = None) -> Reply:
        """Gets one reply, streamed into `sink` if there is one. Raises `ModelError` when all else has failed."""
        prompt = with_one_system_message(prompt)
        errors: list[ModelError] = []
        lost: list[Usage] = []
        for position, model in enumerate(self._chain()):
            try:
                if position and model._given_window and estimate_prompt(prompt) > model._given_window:
                    # The prompt was fitted to another window, and some servers would cut it without a word.
                    raise ModelError(f"The prompt is too long for the fallback {model.name}.", "overflow")
                reply = await model._ask_with_retries(prompt, sink, lost)
                return replace(reply, usage=Usage.total([*lost, reply.usage])) if lost else reply
            except ModelError as error:
                # The caller mends these by changing the request.
                if error.kind in ("bad_request", "overflow") or not self.fallbacks:
                    error.fallback = position
                    raise
                errors.append(error)
        raise ModelError(" Its fallback failed too: ".join(map(str, errors)), errors[0].kind)

    def has_price(self) -> bool:
        """Whether every model that may answer has a price. The first call may block while the catalogue loads."""
        return all(model._tariff or model._listing.start().result().tariff for model in self._chain())

    async def window(self) -> int | None:
        return self._given_window or self._learnt_window or (await self._listing.get()).window

    def learn_window(self, tokens: int) -> None:
        self._learnt_window = min(tokens, self._learnt_window or tokens)

    async def estimate(self, prompt: Prompt, text: str = "") -> Usage:
        """The usage of a call that wrote `text` and was never reported."""
        return await self._usage(estimate_prompt(prompt), estimate_tokens(text) if text else 0, 0, estimated=True)

    def overflowed(self, error: ModelError) -> Model:
        """This model, or the fallback whose window was too small."""
        return (self._chain()[error.fallback :] or [self])[0]

    def _chain(self) -> list[Model]:
        return [self, *(model for fallback in self.fallbacks for model in fallback._chain())]

    async def _ask_with_retries(self, prompt: Prompt, sink: Sink | None, lost: list[Usage]) -> Reply:
        """An attempt that broke off in mid-reply is billed by the server, so its estimate is added to `lost`."""
        retries = 0
        while isinstance(outcome := await self._attempt(prompt, sink, draft := Draft()), Exception):
            if draft.written:
                lost.append(await self.estimate(prompt, draft.written))
            failure = Failure.of(outcome)
            if failure.window:
                self.learn_window(failure.window)
            if not failure.transient or retries >= self.max_retries:
                # A server's own error may quote the key, so it stays out of the traceback.
                secrets = self._source.secrets
                raise failure.error(str(self._source), secrets) from (None if secrets else outcome)
            await asyncio.sleep(failure.delay(retries))
            retries += 1
        return await self._reply(prompt, outcome)

    async def _attempt(self, prompt: Prompt, sink: Sink | None, draft: Draft) -> Draft | Exception:
        """Returns the model's failure, and raises only the sink's."""
        backend = await self._backend.get()
        if not self._tariff:
            self._listing.start()  # loads while the model thinks
        shown = False
        async with aclosing(backend.generate(prompt, draft, sink is not None)) as progress:
            while (more := await self._advance(progress)) is True:
                deltas, draft.deltas = draft.deltas, []
                if sink:
                    for delta in deltas:
                        shown = True
                        await sink(delta)
        if more is False:
            return draft
        if sink and shown:
            await sink(Delta("restart"))
        return more

    async def _advance(self, progress: AsyncGenerator[None, None]) -> bool | Exception:
        try:
            async with asyncio.timeout(self.timeout):
                return await anext(progress, False) is None
        except TimeoutError:
            return TimeoutError(f"nothing came for {self.timeout:g} s")
        except (SignoffError, AssertionError):  # raised on purpose, as by a scripted model
            raise
        except Exception as error:
            return error

    async def _reply(self, prompt: Prompt, draft: Draft) -> Reply:
        message, flaw = draft.judge()
        read = draft.input_tokens or estimate_prompt(prompt)
        written = draft.output_tokens or estimate_tokens(draft.written)
        estimated = not (draft.input_tokens and draft.output_tokens)
        usage = await self._usage(read, written, min(draft.cached_tokens, read), estimated=estimated)
        return Reply(message, usage, self.name, flaw)

    async def _usage(self, read: int, written: int, cached: int, *, estimated: bool) -> Usage:
        tariff = self._tariff or (await self._listing.get()).tariff
        cost = tariff(read, written, cached) if tariff else None
        return Usage(
            calls=1, input_tokens=read, output_tokens=written, cached_tokens=cached, cost=cost, estimated=estimated
        )


class _Once(Generic[T]):
    """Slow set-up, done on a thread and shared by every loop. After a failure it is tried afresh."""

    def __init__(self, build: Callable[[], T]) -> None:
        self._build = build
        self._future: Future[T] | None = None

    def start(self) -> Future[T]:
        with _lock:
            if self._future is None or (self._future.done() and self._future.exception()):
                self._future = in_thread(self._build)
            return self._future

    async def get(self) -> T:
        future = self.start()
        return future.result() if future.done() else await asyncio.wrap_future(future)


def _first_number(*values: object) -> float:
    return next(value for value in values if isinstance(value, int | float))
