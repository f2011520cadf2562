"""The way in from Python."""

from __future__ import annotations

import inspect
import json
import os
import uuid
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any, TypedDict, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from signoff.core.concurrency import run_sync
from signoff.core.errors import ThreadOnServer, UsageError
from signoff.core.requests import Decision, Request
from signoff.core.results import RunResult
from signoff.core.rules import Rule, check_rules
from signoff.core.schemas import TaskRouting
from signoff.core.usage import Budget
from signoff.graph.build import build_graph
from signoff.graph.compiled import SignoffGraph
from signoff.graph.invocation import AbortSignal, Invocation, read_messages
from signoff.graph.output import output_class, with_output
from signoff.graph.records import decide
from signoff.graph.run import Run
from signoff.hooks import Hooks
from signoff.middleware.base import Middleware
from signoff.middleware.onion import check_layers
from signoff.middleware.settings import AnswerCheck, Gate, Settings
from signoff.models import Model
from signoff.nodes.calls.paging import read_result
from signoff.nodes.route import default_gate
from signoff.records import Decisions, Records, flattened
from signoff.server import resume_on_server
from signoff.storage.ledger import Ledger
from signoff.storage.records import Turn
from signoff.subagent import agent_tool
from signoff.tools.tool import Tool, tool

AnyModel = str | BaseChatModel | Model
Message = str | BaseMessage | list[Any]


class RunOptions(TypedDict, total=False):
    output: type[BaseModel] | None
    """The model of `result.structured`."""
    middleware: Sequence[Middleware]
    """Layers for this turn alone, inside the agent's. A resume must bring them again."""
    budget: Budget | None
    """For this turn, in place of the agent's."""
    signal: AbortSignal | None
    """An event that aborts the run when it is set."""


class TurnOptions(RunOptions, total=False):
    context: dict[str, Any] | None
    """JSON that is stored with the turn and reaches tools and middleware, but not the model."""
    message_id: str | None
    """Makes a retried call harmless: it carries on with the first call's turn, or returns its result."""
    supersede: bool
    """Closes the thread's waiting requests as not run. Without it, they make the call fail."""


class Agent(Records, Hooks):
    """Routes a task, plans, calls tools, waits for a person before any side effect, and checks its answer.

    Args:
        model: A name, served as `OPENAI_BASE_URL` and `OPENAI_API_KEY` say; a `Model`; or a LangChain chat model.
        tools: Functions, LangChain tools or `tool`s. Each needs a sign-off unless it is declared read-only.
        middleware: Layers around every run; the first is outermost.
        context_window: In tokens, for a model whose window Signoff does not know.
        db: A path or a PostgreSQL URL. By default, `.signoff/signoff.db` in the working folder.
        route_model, check_model: Cheaper models for the routing and the check.
        rules: Allow, ask or deny, by tool and argument.
        unattended: Denies whatever would be asked.
        gate: Says "go", "ask" or "refuse" for a task's routing.
        checks: Functions of an `Answer` that return what is wrong with it, or `None`.
        request_ttl: How long a request waits before it expires; seconds or a timedelta.
        early_start: Asks for the first reply beside the routing. Nothing of it is released before the gate opens.
    """

    def __init__(
        self,
        model: AnyModel,
        *,
        tools: Iterable[Any] = (),
        system_prompt: str = "",
        middleware: Iterable[Middleware] = (),
        budget: Budget = Budget(),  # noqa: B008  (it is frozen)
        context_window: int | None = None,
        db: str | os.PathLike[str] | None = None,
        name: str = "agent",
        route_model: AnyModel | None = None,
        check_model: AnyModel | None = None,
        rules: Iterable[Rule] = (),
        unattended: bool = False,
        gate: Gate = default_gate,
        checks: Iterable[AnswerCheck] = (),
        request_ttl: float | timedelta | None = None,
        early_start: bool = True,
    ) -> None:
        super().__init__(db)
        _check_kind(str, system_prompt=system_prompt, name=name)
        _check_kind(Budget, budget=budget)
        _check_kind(Iterable, tools=tools, middleware=middleware, rules=rules, checks=checks)
        ttl = request_ttl.total_seconds() if isinstance(request_ttl, timedelta) else request_ttl
        for setting, value in {"request_ttl": ttl, "context_window": context_window}.items():
            if value is not None and value <= 0:
                raise UsageError(f"{setting} must be above zero, or None.")
        main = Model.of(model)
        self.settings = settings = Settings(
            name=name,
            model=main,
            route_model=Model.of(route_model) if route_model else main,
            check_model=Model.of(check_model) if check_model else main,
            system_prompt=system_prompt,
            tools=_by_name(tools),
            middleware=check_layers(middleware),
            budget=budget,
            context_window=context_window,
            rules=list(rules),
            unattended=unattended,
            gate=gate,
            checks=list(checks),
            request_ttl=ttl,
            early_start=early_start and not getattr(model, "replies_in_order", False),
            database=self.database,
        )
        settings.check_priced(settings.budget)
        parameters: dict[str | None, Any] = {key: each.signature.properties for key, each in settings.tools.items()}
        check_rules(settings.rules, {None: TaskRouting.model_fields, **parameters})

    @property
    def origin(self) -> dict[str, Any]:
        """JSON that is stored with each new turn, so that a later process can tell which agent to resume it with."""
        return self.settings.origin

    @cached_property
    def graph(self) -> SignoffGraph:
        """The compiled LangGraph, with its checkpointer and every safeguard."""
        return build_graph(self.settings)

    def invoke(self, message: Message, thread_id: str | None = None, **options: Unpack[TurnOptions]) -> RunResult:
        """Runs a new turn until it is done, waits or stops. With no `thread_id`, it begins a new thread."""
        return self._turn(message, thread_id, options).result

    async def ainvoke(
        self, message: Message, thread_id: str | None = None, **options: Unpack[TurnOptions]
    ) -> RunResult:
        return await self._turn(message, thread_id, options)

    def stream(self, message: Message, thread_id: str | None = None, **options: Unpack[TurnOptions]) -> Run:
        """The same turn, streamed. Iterate it with `for` or `async for`; then read its `result`, or await it."""
        return self._turn(message, thread_id, options, streaming=True)

    def resume(self, thread_id: str, *decisions: Decisions, **options: Unpack[RunOptions]) -> RunResult:
        """Records the decisions and carries on. With none, it carries on a crashed, failed or stopped run."""
        return run_sync(self.aresume(thread_id, *decisions, **options))

    async def aresume(self, thread_id: str, *decisions: Decisions, **options: Unpack[RunOptions]) -> RunResult:
        answers = flattened(decisions)
        try:
            return await self._resumption(thread_id, answers, options)
        except ThreadOnServer:
            if any(options.values()):
                raise UsageError(f"A server runs thread {thread_id!r}, so this resume can take no options.") from None
        await self.database.awrite(lambda ledger: [decide(ledger, self.settings, each, thread_id) for each in answers])
        return await resume_on_server(self, thread_id)

    def stream_resume(self, thread_id: str, *decisions: Decisions, **options: Unpack[RunOptions]) -> Run:
        return self._resumption(thread_id, flattened(decisions), options, streaming=True)

    astream = stream
    astream_resume = stream_resume

    def as_tool(self, name: str | None = None, description: str | None = None) -> Tool:
        """This agent as another's tool. It spends from that agent's budget, and asks on that agent's thread."""
        name = name or self.settings.name
        return agent_tool(
            self.graph, name, description or f"Hands a task to {name}. {self.settings.system_prompt:.300}"
        )

    def replace(self, **changes: Any) -> Agent:
        """A new agent with these constructor arguments changed. It keeps the hooks and listeners added so far."""
        settings = self.settings
        kept: dict[str, Any] = {name: getattr(settings, name, None) for name in inspect.signature(Agent).parameters}
        kept |= {name: None for name in ("route_model", "check_model") if kept[name] is settings.model}
        kept |= {
            "tools": [each for each in settings.tools.values() if each is not read_result],
            "db": self.database.address,
        }
        agent = Agent(**kept | changes)
        agent.settings.events.listeners = list(settings.events.listeners)
        agent.origin.update(self.origin)
        return agent

    def _turn(self, message: Message, thread_id: str | None, options: TurnOptions, streaming: bool = False) -> Run:
        _check_options(options, TurnOptions)
        if thread_id is None:  # a retry must find the thread that its first attempt began, and no other user's
            sender = json.dumps([options.get("message_id"), options.get("context")], default=str)
            thread_id = str(uuid.uuid5(uuid.NAMESPACE_OID, sender) if options.get("message_id") else uuid.uuid4())
        invocation = Invocation(thread_id=thread_id, messages=read_messages(message), streaming=streaming, **options)
        return Run(self.graph, invocation)

    def _resumption(
        self, thread_id: str, decisions: list[Decision], options: RunOptions, streaming: bool = False
    ) -> Run:
        _check_options(options, RunOptions)
        return Run(self.graph, Invocation(thread_id=thread_id, decisions=decisions, streaming=streaming, **options))

    def _report(self, ledger: Ledger, turn: Turn) -> RunResult:
        return with_output(ledger.report(turn), output_class(turn))

    def _decide(self, ledger: Ledger, decision: Decision) -> Request:
        return decide(ledger, self.settings, decision)


def _by_name(sources: Iterable[Any]) -> dict[str, Tool]:
    tools = [tool(source) for source in sources]
    named: dict[str, Tool] = {}
    for each in [*tools, read_result] if tools else []:
        check_layers(each.middleware)
        if each.signature.needs_instance:
            raise UsageError(f"The tool {each.name} is a method. Take it from an instance of its class.")
        if named.setdefault(each.name, each) is not each:
            raise UsageError(f"Two tools are called {each.name}. Rename one with tool(existing, name=...).")
    return named


def _check_kind(kind: type, **arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, kind) or (kind is Iterable and isinstance(value, str | BaseModel)):
            raise UsageError(f"{name} must be a {'list' if kind is Iterable else kind.__name__}, not {value!r:.60}.")


def _check_options(options: Any, known: Any) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise UsageError(
            f"There is no option {min(unknown)!r} here. The options are: {', '.join(known.__annotations__)}."
        )
