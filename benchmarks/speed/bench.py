"""Runs jobs in rounds, with each contender in a process of its own."""

import asyncio
import gc
import multiprocessing
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.trial import Trial

Figures = dict[str, float]
Job = Callable[..., Coroutine[Any, Any, Figures]]
"""Takes a `Trial` and some sizes, checks that the work was done, and returns what it measured."""

QUIET = {
    **dict.fromkeys(["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"], "false"),
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "OPENAI_API_KEY": "unused",
}


def perform(url: str, contender: str, job: Job, *sizes: int) -> Figures:
    """Runs one job in this process, in a fresh folder."""
    os.environ.update(QUIET)
    gc.collect()
    with TemporaryDirectory(prefix="signoff-benchmark-") as folder:
        return _runner().run(job(Trial(contender, url, Path(folder)), *sizes))


@cache
def _runner() -> asyncio.Runner:
    """One event loop for all of a process's jobs, as in a server: libraries keep connections that belong to it."""
    return asyncio.Runner()


@dataclass(frozen=True)
class Field:
    """The contenders' processes. Only one works at a time."""

    url: str
    processes: dict[str, ProcessPoolExecutor]

    def only(self, contender: str) -> "Field":
        return Field(self.url, {contender: self.processes[contender]})

    def once(self, job: Job, *sizes: int) -> dict[str, Figures]:
        return self.rounds(1, job, *sizes)

    def rounds(self, count: int, job: Job, *sizes: int) -> dict[str, Figures]:
        """Each contender's median figures."""
        return {name: combined(median, runs) for name, runs in self.in_turn(job, [sizes] * count).items()}

    def in_turn(self, job: Job, rounds: Iterable[Sequence[int]]) -> dict[str, list[Figures]]:
        runs: dict[str, list[Figures]] = {name: [] for name in self.processes}
        order = list(self.processes)
        for sizes in rounds:
            for name in order:
                runs[name].append(self.processes[name].submit(perform, self.url, name, job, *sizes).result())
            order.append(order.pop(0))  # nobody always goes first
        return runs


def combined(combine: Callable[[list[float]], float], runs: list[Figures]) -> Figures:
    return {key: combine([run[key] for run in runs]) for key in runs[0]}


@dataclass(frozen=True)
class Bench:
    url: str
    quick: bool

    def size(self, full: int, quick: int = 1) -> int:
        return quick if self.quick else full

    @contextmanager
    def field(self, *contenders: str) -> Iterator[Field]:
        spawn = multiprocessing.get_context("spawn")
        with ExitStack() as stack:
            yield Field(self.url, {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in contenders})
