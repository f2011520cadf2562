"""What a job has to work with: a contender, the model server, a folder and two tools."""

import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from cProfile import Profile
from dataclasses import dataclass, field
from http.client import HTTPConnection
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from benchmarks.speed.script import prose

if TYPE_CHECKING:
    from signoff import Agent

MODEL = "gpt-5.5"
MAX_STEPS = 5000
SIGNOFF, AUDITED, AGENTS_SDK, CREATE_AGENT = CONTENDERS = ("signoff", "audited", "agents_sdk", "create_agent")

Function = Callable[..., Awaitable[str]]
Turn = Callable[[str, str], Awaitable[str]]
"""Takes a message and a thread's id, approves whatever is asked, and returns the answer."""


@dataclass(frozen=True)
class Setup:
    """The agent that every contender builds."""

    base_url: str
    db: Path
    reads: list[Function]
    effects: list[Function]
    system_prompt: str = "You are a careful assistant. Use the tools, then answer briefly."


@dataclass
class Clock:
    """Milliseconds. The CPU time is that of all the process's threads."""

    wall: float = 0
    cpu: float = 0


@dataclass
class Trial:
    contender: str
    url: str
    folder: Path
    ran: Counter[str] = field(default_factory=Counter)
    """How often each tool ran."""
    tally: Counter[str] = field(default_factory=Counter)
    """The server's counts of calls and tokens during the last measurement."""
    profiler: ClassVar[Profile | None] = None

    @property
    def db(self) -> Path:
        return self.folder / "agent.db"

    def setup(self, delay_ms: int = 0, page_size: int = 1024) -> Setup:
        async def read_page(page: int) -> str:
            """Reads one page of the manual."""
            self.ran["read"] += 1
            return prose(page_size)

        async def send_report(number: int) -> str:
            """Sends one report to the customer."""
            self.ran["send"] += 1
            return f"Sent report {number}."

        return Setup(f"{self.url}/{delay_ms}/task", self.db, [read_page], [send_report])

    def open(self, setup: Setup | None = None) -> AbstractAsyncContextManager[Turn]:
        module: Any = import_module(f"benchmarks.speed.contenders.{self.contender}")
        return module.open_agent(setup or self.setup())  # type: ignore[no-any-return]

    def signoff(self, setup: Setup | None = None) -> "Agent":
        """For the jobs that no peer takes part in."""
        from benchmarks.speed.contenders.signoff import build

        return build(setup or self.setup())

    @contextmanager
    def measure(
        self, *, reply: int = 0, read: int = 0, send: int = 0, route: int = 0, check: int = 0
    ) -> Iterator[Clock]:
        """Times the block, and fails unless exactly these model calls and tool calls were made in it."""
        self.ran.clear()
        self._read_tally()
        clock, wall, cpu = Clock(), time.perf_counter(), time.process_time()
        with self.profiler or nullcontext():
            yield clock
        clock.wall, clock.cpu = (time.perf_counter() - wall) * 1000, (time.process_time() - cpu) * 1000
        self.tally = self._read_tally()
        expected = Counter(reply=reply, read=read, send=send)
        if self.contender in (SIGNOFF, AUDITED):
            expected.update(route=route, check=check)
        calls = Counter({key: count for key, count in self.tally.items() if not key.endswith("tokens")})
        expect(f"{self.contender}'s calls", calls + self.ran, +expected)

    def megabytes(self) -> float:
        """Of every file in the folder: the database, its log and its locks."""
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file()) / 1e6

    def _read_tally(self) -> Counter[str]:
        connection = HTTPConnection(self.url.removeprefix("http://"))
        connection.request("GET", "/tally")
        tally: Counter[str] = Counter(json.load(connection.getresponse()))
        connection.close()
        return tally


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected}, found {found}")
