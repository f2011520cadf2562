"""LangChain's callbacks and tracing for a model call."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager, AsyncCallbackManagerForLLMRun, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage, SystemMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.pregel._messages import StreamMessagesHandler

from signoff.core.replies import Prompt
from signoff.models.draft import Draft


def all_messages(prompt: Prompt) -> list[BaseMessage]:
    return [SystemMessage(prompt.system), *prompt.messages] if prompt.system else list(prompt.messages)


def quiet_config() -> RunnableConfig:
    """The caller's config without LangGraph's token handler, whose mere presence makes a model stream."""
    ambient = var_child_runnable_config.get() or {}
    callbacks = ambient.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager) and callbacks.handlers:
        callbacks = callbacks.copy()
        for handler in [each for each in callbacks.handlers if isinstance(each, StreamMessagesHandler)]:
            callbacks.remove_handler(handler)
    tags = [*(ambient.get("tags") or ()), TAG_NOSTREAM]
    return {"callbacks": callbacks, "tags": tags, "metadata": ambient.get("metadata") or {}}


@contextmanager
def quietly() -> Iterator[None]:
    """Makes the quiet config the ambient one. A bound model would merge the handler back into one passed to it."""
    token = var_child_runnable_config.set({**(var_child_runnable_config.get() or {}), **quiet_config()})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


async def report_start(
    chat: BaseChatModel, prompt: Prompt, options: dict[str, Any]
) -> AsyncCallbackManagerForLLMRun | None:
    """Tells the handlers of a call as `chat.ainvoke` would. Returns `None` when nobody listens."""
    config = quiet_config()
    manager = AsyncCallbackManager.configure(
        config["callbacks"], chat.callbacks, chat.verbose, config["tags"], chat.tags, config["metadata"], chat.metadata
    )
    if not manager.handlers:
        return None
    manager.add_metadata(dict(chat._get_ls_params(**options)))
    parameters = chat._get_invocation_params(**options)
    (run,) = await manager.on_chat_model_start(
        chat._serialized, [all_messages(prompt)], invocation_params=parameters, options={"stop": None}, batch_size=1
    )
    return run


async def report_tokens(run: AsyncCallbackManagerForLLMRun, draft: Draft) -> None:
    for delta in draft.deltas:
        if delta.kind == "text":
            chunk = ChatGenerationChunk(message=AIMessageChunk(content=delta.text))
            await run.on_llm_new_token(delta.text, chunk=chunk)


async def report_end(run: AsyncCallbackManagerForLLMRun, draft: Draft, model_name: str) -> None:
    message, _ = draft.judge()
    message.response_metadata = {"model_name": model_name, "finish_reason": draft.finish}
    message.usage_metadata = UsageMetadata(
        input_tokens=draft.input_tokens,
        output_tokens=draft.output_tokens,
        total_tokens=draft.input_tokens + draft.output_tokens,
        input_token_details={"cache_read": draft.cached_tokens},
    )
    await run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))
