"""What a caller asks for, by whichever way it came in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command
from pydantic import BaseModel

from signoff.core.errors import UsageError
from signoff.core.limits import MAX_CONTEXT_BYTES, MAX_MESSAGE_BYTES, check_id, check_json
from signoff.core.messages import new_id
from signoff.core.requests import Decision, now
from signoff.core.usage import Budget
from signoff.middleware.base import Middleware
from signoff.middleware.onion import check_layers
from signoff.middleware.session import Session


class AbortSignal(Protocol):
    """A `threading.Event` or an `asyncio.Event`."""

    def is_set(self) -> bool: ...


@dataclass(kw_only=True)
class Invocation:
    thread_id: str
    messages: list[BaseMessage] | None = None
    """A new turn's input. `None` carries on with the current turn."""
    decisions: Sequence[Decision] = ()
    message_id: str | None = None
    supersede: bool = False
    context: dict[str, Any] | None = None
    output: type[BaseModel] | None = None
    middleware: Sequence[Middleware] = ()
    budget: Budget | None = None
    signal: AbortSignal | None = None
    streaming: bool = False
    parent: Session | None = None
    sent_at: datetime = field(default_factory=now)

    # From callers of the graph itself:
    command: Command[Any] | None = None
    config: RunnableConfig = field(default_factory=RunnableConfig)
    stream_options: dict[str, Any] = field(default_factory=lambda: {"stream_mode": []})
    shows_model_calls: bool = False
    """The caller uses `astream_events`, which follows each model call as it happens."""
    server: dict[str, Any] | None = None
    """The server that holds the checkpoints, if one does."""
    server_run: str | None = None
    user: str | None = None
    """Whom that server authenticated."""

    @property
    def steers(self) -> bool:
        """Whether a LangGraph caller changes the state or picks the next node by hand."""
        return bool(self.command and (self.command.goto or self.command.update))

    def __post_init__(self) -> None:
        self.thread_id = check_id(self.thread_id, "A thread id")
        if self.message_id is not None:
            self.message_id = check_id(self.message_id, "A message id")
        if self.context is not None and not isinstance(self.context, dict):
            raise UsageError(f"context must be a dict of JSON values, not a {type(self.context).__name__}.")
        check_json(self.context, "The context", MAX_CONTEXT_BYTES)
        if self.output and not (isinstance(self.output, type) and issubclass(self.output, BaseModel)):
            raise UsageError(f"output must be a pydantic model class, not {self.output!r}.")
        if not isinstance(self.budget, Budget | None):
            raise UsageError(f"budget must be a Budget, not a {type(self.budget).__name__}.")
        self.middleware = check_layers(self.middleware)
        self.config = {
            **self.config,
            "configurable": {**self.config.get("configurable", {}), "thread_id": self.thread_id},
        }


def read_messages(value: Any) -> list[BaseMessage]:
    """Text, a message or a list of messages, in any form that LangChain reads, as checked copies with ids."""
    try:
        messages = convert_to_messages(value if isinstance(value, list) else [value])
    except (ValueError, NotImplementedError, TypeError) as error:
        raise UsageError(f"The input is neither text nor chat messages: {str(error).splitlines()[0]:.200}") from None
    for message in messages:
        check_json(message.content, "A message", MAX_MESSAGE_BYTES)
    if not messages or (messages[-1].type == "human" and not (messages[-1].text.strip() or _has_blocks(messages[-1]))):
        raise UsageError("The message is empty.")
    if all(message.type in ("tool", "remove") for message in messages):
        raise UsageError("A turn begins with a message from the user.")
    return [message.model_copy(update={"id": message.id or new_id()}) for message in messages]


def _has_blocks(message: BaseMessage) -> bool:
    return any(block["type"] != "text" for block in message.content_blocks)
