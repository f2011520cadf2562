"""The ways to ask for structured output, and which of them a server has proved to lack."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, get_args

Mode = Literal["named tool", "required tool", "schema format", "unforced tool", "prompted JSON"]
MODES: tuple[Mode, ...] = get_args(Mode)

IGNORED, REFUSED = 1, 2
"""Strikes against a mode. It is out at two, so one junk reply changes nothing."""


class ModeMemory:
    """Strikes are kept by the name of the model that answered, which may be a fallback."""

    def __init__(self) -> None:
        self._strikes: Counter[tuple[str, Mode]] = Counter()
        self._answering = ""
        self.last_worked: Mode | None = None

    def worth_trying(self) -> list[Mode]:
        return [mode for mode in MODES if self._strikes[self._answering, mode] < REFUSED]

    def record(self, model: str, worked: Mode, failed: Mapping[Mode, int]) -> None:
        """Only a success shows that the modes before it were at fault, and not the request."""
        self._answering, self.last_worked = model, worked
        self._strikes.update({(model, mode): strikes for mode, strikes in failed.items()})
        self._strikes[model, worked] = 0
