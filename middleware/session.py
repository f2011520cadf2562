"""What every node and hook of one run shares."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from signoff.core.brake import Brake
from signoff.core.requests import Request, now
from signoff.core.results import Step
from signoff.core.spans import Span
from signoff.core.usage import Budget
from signoff.middleware.settings import Settings
from signoff.storage.journal import Journal
from signoff.storage.records import Turn

if TYPE_CHECKING:
    from signoff.middleware.onion import Onion

current_session: ContextVar[Session | None] = ContextVar("signoff_session", default=None)


@dataclass(eq=False)
class Session:
    settings: Settings
    journal: Journal
    onion: Onion
    span: Span
    brake: Brake
    parent: Session | None = None
    """For a sub-agent: the run that called it."""
    output: type[BaseModel] | None = None
    streaming: bool = False
    feeds_graph_stream: bool = False
    """The caller asked for LangGraph's `messages` stream."""
    can_hold_reply: bool = True
    """A reply that is asked for before the gate opens can be kept from the caller."""
    on_server: bool = False
    """The checkpoints are a server's, not Signoff's."""
    server_run: str | None = None
    notice: str = ""
    """Why the answer that came with this run was not taken."""
    asked: list[Request] = field(default_factory=list)
    """The requests on which this run has paused."""
    shown: tuple[str, str] | None = None
    """The id and the text of the last reply that was streamed, unless it has been withdrawn."""
    head_start: Any = None
    """The first reply, begun beside the routing."""
    background: list[asyncio.Task[Any]] = field(default_factory=list)
    """Work that outlives its node. It is ended before the run ends."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """For whoever needs to remember something for the length of this run, under a key of their own."""

    def __post_init__(self) -> None:
        self._rounds_before = self.turn.rounds

    @property
    def has_replied(self) -> bool:
        """The last reply was made in this run, so no earlier run can have touched its calls."""
        return self.turn.rounds > self._rounds_before

    @property
    def turn(self) -> Turn:
        return self.journal.turn

    @property
    def budget(self) -> Budget:
        return self.turn.budget or self.settings.budget

    def lineage(self) -> Iterator[Session]:
        """This run, and each run that it works for."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    @property
    def root(self) -> Session:
        return self.parent.root if self.parent else self

    @property
    def sub_agent(self) -> str | None:
        """For a sub-agent: its name, after those of any sub-agents above it."""
        return ".".join(reversed([each.settings.name for each in self.lineage() if each.parent])) or None

    @property
    def unattended(self) -> bool:
        return any(each.settings.unattended for each in self.lineage())

    @cached_property
    def own_paths(self) -> list[str]:
        tools = self.settings.tools.values()
        layers = [*self.onion.layers, *(layer for tool in tools for layer in tool.middleware)]
        above = self.parent.own_paths if self.parent else self.journal.database.own_paths
        return [*above, *(path for layer in layers for path in layer.own_paths)]

    async def emit(self, name: str, data: Any = None) -> None:
        await self.span.emit(name, data)

    async def record(self, step: Step) -> None:
        """A sub-agent's step is also a step of the runs above it, and so counts against their budgets."""
        for each in self.lineage():
            each.journal.add_step(step if each is self else step.model_copy(update={"agent": self.settings.name}))
        await self.emit("step", step)
        await (self.emit("tool", step) if step.kind == "tool" else self.emit("usage", self.journal.usage))

    async def raise_request(self, digest: str = "", **fields: Any) -> Request:
        """Puts a question into the ledger, where anyone can find it from now on."""
        root = self.root
        ttl = self.settings.request_ttl or root.settings.request_ttl
        expires = ttl and fields["kind"] != "outcome"  # an unknown outcome does not become known by waiting
        request = Request(
            thread_id=self.journal.root_id,
            turn_id=self.turn.id,
            agent=self.sub_agent,
            task=self.turn.task,
            context=self.turn.context,
            server_run=root.server_run,
            expires_at=now() + timedelta(seconds=ttl) if ttl and expires else None,
            **fields,
        )
        self.journal.has_requests = True
        await self.journal.write(lambda ledger: ledger.requests.add(request, digest))
        await self.emit("request", request.model_copy(deep=True))
        return request
