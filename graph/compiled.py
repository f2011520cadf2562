"""The compiled graph. Every LangGraph way of running it ends in `astream`, and that goes through `Execution`."""

import contextlib
import dataclasses
import uuid
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.event_stream import _AstreamEventsCallbackHandler
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from pydantic import BaseModel, TypeAdapter

from signoff.core.concurrency import iterate_sync
from signoff.core.errors import UsageError
from signoff.core.messages import new_reply_id
from signoff.core.state import Input, State
from signoff.graph.chunks import values_chunk, values_in
from signoff.graph.driver import CHECKPOINTER
from signoff.graph.invocation import Invocation, read_messages
from signoff.graph.run import Run
from signoff.middleware.settings import Settings
from signoff.storage.checkpoints import Checkpoints


class SignoffGraph(CompiledStateGraph[State, Any, State, State]):
    def __init__(self, *, settings: Settings, server_url: str | None = None, **fields: Any) -> None:
        super().__init__(**fields)
        self.settings = settings
        self.server_url = server_url
        """Where the server that runs this graph can be reached, if it does not say so itself."""

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        """Callers give messages only; the rest of the state is Signoff's own."""
        return TypeAdapter(Input).json_schema()

    def saver_for(self, config: RunnableConfig) -> BaseCheckpointSaver[Any]:
        saver = config["configurable"].get(CHECKPOINTER, self.checkpointer)
        if not isinstance(saver, BaseCheckpointSaver):
            raise UsageError(
                "This graph has no checkpointer. On a server, run it on a thread; elsewhere, use `agent.graph`."
            )
        return saver

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        return iterate_sync(self.astream(input, config, **options))  # type: ignore[arg-type]

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        options["stream_mode"] = options.get("stream_mode") or self.stream_mode
        invocation = self._invocation(input, config or {}, options)
        run, values = Run(self, invocation), {"messages": invocation.messages or []}
        async with contextlib.aclosing(run.chunks()) as chunks:
            async for chunk in chunks:
                values = values_in(chunk, options) or values
                yield chunk
        stored = run.graph_result
        if "values" in options["stream_mode"] and (stored is None or stored.output != run.result.output):
            # What an `on_reply` layer answered in the graph's place is the last word here too.
            kept = values["messages"][:-1] if stored and stored.status == "done" else values["messages"]
            answer = AIMessage(run.result.output, id=new_reply_id())
            yield values_chunk({**values, "messages": [*kept, answer]}, options)

    def _invocation(self, input: Any, config: RunnableConfig, options: dict[str, Any]) -> Invocation:
        configurable = {**(self.config or {}).get("configurable", {}), **config.get("configurable", {})}
        if configurable.get("checkpoint_ns"):
            raise UsageError(
                "A Signoff graph cannot be a node of another graph. Call it from a node, with its own thread_id."
            )
        if configurable.get("thread_id") is None:
            raise UsageError('The graph needs a thread: pass config={"configurable": {"thread_id": ...}}.')
        config = {**config, "configurable": configurable}
        fields: dict[str, Any] = {}
        if isinstance(input, Command):
            fields["command"] = input
        elif input is not None:
            if not isinstance(input, dict) or "messages" not in input:
                raise UsageError('The graph takes {"messages": [...]}, a Command or None.')
            fields["messages"] = read_messages(input["messages"])
        if not isinstance(self.saver_for(config), Checkpoints):
            fields |= self._server_fields(config)
        return Invocation(
            thread_id=str(configurable["thread_id"]),
            supersede=True,  # chat UIs send new input past an approval card
            context=_as_json(options.pop("context", None)),
            shows_model_calls=_has_event_stream(config),
            config=config,
            stream_options=options,
            **fields,
        )

    def _server_fields(self, config: RunnableConfig) -> dict[str, Any]:
        given = {**config.get("metadata", {}), **config["configurable"]}
        fields: dict[str, Any] = {"server": {"url": self.server_url or given.get("langgraph_api_url")}}
        if user := getattr(given.get("langgraph_auth_user"), "identity", None):
            fields["user"] = fields["server"]["user"] = str(user)
        if run_id := config["configurable"].get("run_id"):
            # A server that recovers from a crash sends the same run again.
            fields["server_run"] = fields["message_id"] = str(run_id)
            with contextlib.suppress(ValueError):
                if (parsed := uuid.UUID(str(run_id))).version == 7:  # it holds the time at which the run was sent
                    fields["sent_at"] = datetime.fromtimestamp((parsed.int >> 80) / 1000, UTC)
        return fields


def _has_event_stream(config: RunnableConfig) -> bool:
    callbacks = config.get("callbacks") or []
    handlers = callbacks if isinstance(callbacks, list) else callbacks.handlers
    return any(isinstance(each, _AstreamEventsCallbackHandler) for each in handlers)


def _as_json(context: Any) -> Any:
    if isinstance(context, BaseModel):
        return context.model_dump(mode="json")
    return (
        dataclasses.asdict(context) if dataclasses.is_dataclass(context) and not isinstance(context, type) else context
    )
