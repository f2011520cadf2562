"""CPU per step: one model call, and one tool that returns 1 KB."""

from collections.abc import Iterator

from benchmarks.speed.bench import Bench, Figures
from benchmarks.speed.script import task
from benchmarks.speed.table import Row, less
from benchmarks.speed.trial import AGENTS_SDK, AUDITED, CONTENDERS, CREATE_AGENT, SIGNOFF, Trial

TARGETS = {5: (1, None), 50: (2, 6), 200: (4, 10)}
"""By steps: how many times less than the Agents SDK, and than `create_agent`."""


async def steps(trial: Trial, count: int) -> Figures:
    """A run of `count` steps makes that many tool calls, and then answers. Short runs are repeated on new threads."""
    runs = max(30 // count, 1)
    async with trial.open() as turn:
        await turn(task(read=1), "opening")  # creates the tables and opens the connections
        with trial.measure(reply=runs * (count + 1), read=runs * count, route=runs, check=runs) as clock:
            for run in range(runs):
                await turn(task(read=count), f"thread-{run}")
    return {"cpu": clock.cpu / runs / count}


def compare(bench: Bench) -> Iterator[Row]:
    with bench.field(*CONTENDERS) as field:
        field.once(steps, 16)
        for count, (sdk_target, langchain_target) in list(TARGETS.items())[: bench.size(3, 2)]:
            runs = field.rounds(bench.size(5 if count > 50 else 15), steps, count)
            cpu = {name: run["cpu"] for name, run in runs.items()}
            what = f"CPU per step at {count} steps"
            yield less(f"{what}, against the Agents SDK", cpu[SIGNOFF], cpu[AGENTS_SDK], "ms", sdk_target)
            what += " with `Audit` and `Redact`, against `create_agent`"
            yield less(what, cpu[AUDITED], cpu[CREATE_AGENT], "ms", langchain_target)
