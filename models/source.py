"""From a model's name, or a LangChain chat model, to something that can be called."""

import os
import re
from collections.abc import AsyncGenerator
from functools import cached_property
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr, ValidationError

from signoff.core.environment import base_url_variable
from signoff.core.errors import ModelError, UsageError
from signoff.core.replies import Prompt
from signoff.core.text import explain, without_credentials
from signoff.models.draft import Draft
from signoff.models.langchain_backend import LangChainBackend

OPENAI_URL = "https://api.openai.com/v1"


class Backend(Protocol):
    def generate(self, prompt: Prompt, draft: Draft, stream: bool) -> AsyncGenerator[None, None]:
        """Makes one request and fills in the draft, yielding after each addition."""


def default_url() -> str:
    return base_url_variable() or OPENAI_URL


def is_openai(url: str) -> bool:
    return bool(re.match(r"https://([\w-]+\.)?api\.openai\.com(/|:|$)", url))


class Source:
    """Cheap to build. The slow work, importing `langchain_openai` included, waits for `chat` or `connect`."""

    def __init__(self, source: str | BaseChatModel, settings: dict[str, Any]) -> None:
        self._settings = {key: value for key, value in settings.items() if value is not None}
        self.url: str | None
        if isinstance(source, str) and source.strip():
            self.name = source.strip()
            self.url = str(self._settings.pop("base_url", None) or default_url()).strip()
            self._settings.setdefault("api_key", os.getenv("OPENAI_API_KEY"))
        elif not isinstance(source, BaseChatModel):
            raise UsageError(f"A model is a name, such as 'gpt-5.5', or a LangChain chat model, not {source!r:.60}.")
        elif self._settings:
            raise UsageError(f"Set {', '.join(self._settings)} on the {type(source).__name__} itself.")
        else:
            self.chat = source
            names = (getattr(source, field, None) for field in ("model_name", "model", "model_id"))
            self.name = next((name for name in names if name and isinstance(name, str)), type(source).__name__)
            client = getattr(source, "root_async_client", None)
            self.url = str(client.base_url) if client else None

    def __str__(self) -> str:
        if self.url is None:
            return f"The model {self.name!r}"
        return f"The model {self.name!r} at {without_credentials(self.url).rstrip('/')}"

    @property
    def secrets(self) -> list[str]:
        key = getattr(vars(self).get("chat"), "openai_api_key", None)
        return [key.get_secret_value()] if isinstance(key, SecretStr) else []

    @cached_property
    def chat(self) -> BaseChatModel:
        from langchain_openai import ChatOpenAI

        url = self.url or OPENAI_URL
        if not re.match(r"https?://([^/]*@)?(\[[^/]+\]|[^/:]+)(:([0-5]?\d{1,4}|6[0-5]\d{3}))?(/|\?|$)", url):
            raise ModelError(
                f"{self} needs a URL that starts with http:// or https://, a host and any port.", "connection"
            )
        settings = {"use_responses_api": is_openai(url), **self._settings, "api_key": self._key(url)}
        try:
            return ChatOpenAI(model=self.name, base_url=url, **settings)
        except ValidationError as error:
            raise UsageError(f"{self} has a bad setting. {explain(error)}") from None

    def _key(self, url: str) -> Any:
        key = self._settings["api_key"] or os.getenv("OPENAI_API_KEY", "")
        if not isinstance(key, str):
            return key
        key = key.strip()
        if not key and is_openai(url):
            fix = "Set OPENAI_API_KEY, or set OPENAI_BASE_URL to use another server."
            raise ModelError(f"{self} needs a key. {fix}", "auth")
        if not (key.isascii() and key.isprintable()):
            raise ModelError(f"{self} has a key with a character that no key has. Copy OPENAI_API_KEY again.", "auth")
        return key or "no-key"  # the client insists on one

    def connect(self) -> Backend:
        chat = self.chat
        if self.url is None:
            return LangChainBackend(chat)
        from langchain_openai import ChatOpenAI

        from signoff.models.openai_backend import OpenAIBackend

        # A subclass, a cache or a history kept on the server changes what a call means, so LangChain makes it.
        if type(chat) is ChatOpenAI and not (chat.cache or chat.use_previous_response_id):
            return OpenAIBackend(chat, is_openai(self.url))
        return LangChainBackend(chat)
