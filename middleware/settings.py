"""What an agent was built with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from signoff.core.errors import UsageError
from signoff.core.events import Emitter
from signoff.core.results import ToolResult
from signoff.core.rules import Rule
from signoff.core.schemas import TaskRouting
from signoff.core.text import estimate_tokens, to_json
from signoff.core.usage import Budget
from signoff.models import Model
from signoff.storage.database import Database
from signoff.tools.tool import Tool

if TYPE_CHECKING:
    from signoff.middleware.base import Middleware

Gate = Callable[[TaskRouting], Literal["go", "ask", "refuse"]]


@dataclass(frozen=True)
class Answer:
    """What a check in code gets to look at."""

    text: str
    task: str
    results: Sequence[ToolResult]
    """This turn's tool results."""
    context: dict[str, Any]


AnswerCheck = Callable[[Answer], Any]
"""Returns what is wrong with the answer, or `None`. It may be `def` or `async def`."""


@dataclass(frozen=True)
class Settings:
    """`Agent` describes each of these."""

    name: str
    model: Model
    route_model: Model
    check_model: Model
    system_prompt: str
    tools: dict[str, Tool]
    middleware: list[Middleware]
    budget: Budget
    context_window: int | None
    rules: Sequence[Rule]
    unattended: bool
    gate: Gate
    checks: Sequence[AnswerCheck]
    request_ttl: float | None
    early_start: bool
    database: Database
    events: Emitter = field(default_factory=Emitter)
    origin: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def tool_schemas(self) -> tuple[dict[str, Any], ...]:
        return tuple(tool.schema for tool in self.tools.values())

    @cached_property
    def delegates(self) -> bool:
        return any(tool.delegates for tool in self.tools.values())

    @cached_property
    def tool_tokens(self) -> int:
        return estimate_tokens(to_json(self.tool_schemas))

    async def window(self, model: Model) -> int | None:
        return self.context_window if self.context_window and model is self.model else await model.window()

    def check_priced(self, budget: Budget) -> None:
        for model in (self.model, self.route_model, self.check_model) if budget.limits_cost else ():
            if not model.has_price():
                raise UsageError(
                    f"A cost limit needs a price, and none is known for {model.name} or one of its fallbacks. "
                    "Give one with Model(name, price=Price(...)) or `price` in signoff.toml, or limit tokens instead."
                )
