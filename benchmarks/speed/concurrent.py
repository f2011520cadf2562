"""Many threads at once in one process: their throughput, and how long they keep the event loop from other work."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median

from benchmarks.speed.bench import Bench, Figures, combined
from benchmarks.speed.script import task
from benchmarks.speed.table import Row, amount, less, times
from benchmarks.speed.trial import AGENTS_SDK, SIGNOFF, Trial, expect

STEPS = 10
DELAY_MS = 50
TICK = 0.005

HOLD_THE_LOCK = """
import select, sqlite3, sys, time
connection = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)
while True:
    connection.execute("BEGIN IMMEDIATE")
    print("held", flush=True)
    time.sleep(1)
    connection.execute("COMMIT")
    if select.select([sys.stdin], [], [], 1)[0]:
        break
"""


async def concurrent(trial: Trial, threads: int, locked: int = 0, turns: int = 1) -> Figures:
    """Each of the `threads` workers begins a new thread when its last has ended, `turns` times in all."""

    async def work(worker: int) -> None:
        for number in range(turns):
            await turn(task(read=STEPS), f"thread-{worker}-{number}")

    runs = threads * turns
    async with trial.open(trial.setup(DELAY_MS)) as turn:
        await turn(task(read=1), "opening")
        stalls = [0.0]
        with (
            _another_writer(trial.db) if locked else nullcontext(),
            trial.measure(reply=runs * (STEPS + 1), read=runs * STEPS, route=runs, check=runs) as clock,
        ):
            ticker = asyncio.create_task(_tick(stalls))
            await asyncio.gather(*map(work, range(threads)))
            await asyncio.sleep(TICK)  # lets the ticker report a last stall
            ticker.cancel()
    return {"rate": runs * STEPS / clock.wall * 1000, "stall": max(stalls) * 1000}


async def _tick(stalls: list[float]) -> None:
    """Notes how late a timer fires, whether one long callback or many short ones held it up."""
    while True:
        due = time.perf_counter() + TICK
        await asyncio.sleep(TICK)
        stalls.append(time.perf_counter() - due)


@contextmanager
def _another_writer(db: Path) -> Iterator[None]:
    """A process that holds the write lock as the block begins, and then for every other second."""
    command = [sys.executable, "-c", HOLD_THE_LOCK, str(db)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        assert writer.stdout
        expect("the other writer", writer.stdout.readline(), "held\n")
        yield
        writer.communicate()
    expect("the other writer's exit status", writer.returncode, 0)


def compare(bench: Bench) -> Iterator[Row]:
    threads, rounds = bench.size(200, 20), bench.size(3)
    with bench.field(SIGNOFF, AGENTS_SDK) as field:
        field.once(concurrent, 5)
        runs = field.in_turn(concurrent, [(threads,)] * rounds)
        locked = field.only(SIGNOFF).once(concurrent, threads, True)[SIGNOFF]
        lasting = field.only(SIGNOFF).once(concurrent, threads, False, turns := bench.size(10, 2))[SIGNOFF]
    rates = [combined(median, each)["rate"] for each in runs.values()]
    ours, theirs = (combined(max, each)["stall"] for each in runs.values())
    yield times(f"{threads} threads at once, against the Agents SDK", rates[0], rates[1], "steps/s", at_least=2)
    yield amount("Longest stall of the event loop", ours, "ms", at_most=100)
    yield amount("Longest stall while another process holds the write lock", locked["stall"], "ms", at_most=100)
    yield amount(
        f"Longest stall over {threads * turns:,} runs, {threads} at a time", lasting["stall"], "ms", at_most=100
    )
    yield less("Longest stall, against the Agents SDK", ours, theirs, "ms")
