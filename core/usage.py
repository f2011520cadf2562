"""What a turn spends, and what it may spend."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, computed_field
from pydantic.dataclasses import dataclass

Dollars = Annotated[Decimal, Field(ge=0)]


class Usage(BaseModel, frozen=True):
    """Tokens and money, for one model call or a sum of them."""

    calls: int = 0
    input_tokens: int = 0
    """Cached tokens included."""
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: Decimal | None = Decimal(0)
    """US dollars; `None` when a model has no known price."""
    estimated: bool = False
    """Whether any count is Signoff's estimate, because the server sent none."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @staticmethod
    def total(parts: Sequence[Usage]) -> Usage:
        costs = [part.cost for part in parts if part.cost is not None]
        return Usage(
            calls=sum(part.calls for part in parts),
            input_tokens=sum(part.input_tokens for part in parts),
            output_tokens=sum(part.output_tokens for part in parts),
            cached_tokens=sum(part.cached_tokens for part in parts),
            cost=sum(costs, Decimal(0)) if len(costs) == len(parts) else None,
            estimated=any(part.estimated for part in parts),
        )

    def __add__(self, other: Usage) -> Usage:
        return Usage.total((self, other))


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Price:
    """US dollars per million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    """The price of `input` when left out."""


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Budget:
    """Limits on one turn, checked before each model call. `None` lifts a limit."""

    max_steps: NonNegativeInt | None = 100
    """Rounds of the loop: the model's replies, not counting routing, plans, checks and summaries."""
    max_tokens: NonNegativeInt | None = 5_000_000
    max_cost: Dollars | None = None
    max_seconds: NonNegativeFloat | None = 3600
    """Time spent running. Waiting for a person is free."""
    max_repeats: Annotated[int, Field(ge=2)] | None = 3
    """How often one call may give one result. The model is reminded before that."""
    max_thread_tokens: NonNegativeInt | None = None
    """A cap on all turns of the thread together."""
    max_thread_cost: Dollars | None = None

    @property
    def limits_thread(self) -> bool:
        return self.max_thread_tokens is not None or self.max_thread_cost is not None

    @property
    def limits_cost(self) -> bool:
        return self.max_cost is not None or self.max_thread_cost is not None
