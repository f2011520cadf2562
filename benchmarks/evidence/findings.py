"""What a harness is given, what it counted, and the promises that it saw broken."""

import contextlib
import traceback
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Setting:
    folder: Path
    """For scratch files."""
    db: str | None = None
    """One database for all trials. Without it, each has a new SQLite file."""
    seed: int = 0
    quick: bool = False

    def new_db(self) -> str:
        return self.db or str(self.folder / f"{uuid.uuid4().hex}.db")


class Violation(NamedTuple):
    kind: str
    detail: str


class Broken(AssertionError):
    """A promise did not hold. The arguments are the kind of violation and its detail."""


def expect(holds: object, kind: str, detail: object) -> None:
    if not holds:
        raise Broken(kind, f"{detail!s:.1500}")


@dataclass
class Findings:
    figures: Counter[str] = field(default_factory=Counter)
    violations: list[Violation] = field(default_factory=list)

    @contextlib.contextmanager
    def trial(self, name: object) -> Iterator[None]:
        """Notes what goes wrong inside the block, so that the other trials still run."""
        try:
            yield
        except Broken as broken:
            kind, detail = broken.args
            self.violations.append(Violation(kind, "\n".join([f"{name}: {detail}", *getattr(broken, "__notes__", ())])))
        except Exception:
            self.violations.append(Violation("error", f"{name}: {traceback.format_exc(limit=-4)}"))

    def __str__(self) -> str:
        lines = [f"{count:>8,}  {name}" for name, count in sorted(self.figures.items())]
        lines.append(f"{len(self.violations):>8,}  violations")
        return "\n".join([*lines, *(f"          {kind}, in {detail}" for kind, detail in self.violations)])
