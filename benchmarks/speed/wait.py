"""How long a simple question waits for its answer."""

from collections.abc import Iterator

from benchmarks.speed.bench import Bench, Figures
from benchmarks.speed.script import task
from benchmarks.speed.table import Row, times
from benchmarks.speed.trial import AGENTS_SDK, CREATE_AGENT, SIGNOFF, Trial

DELAY_MS = 400


async def wait(trial: Trial, delay_ms: int) -> Figures:
    async with trial.open(trial.setup(delay_ms)) as turn:
        await turn(task(), "opening")
        with trial.measure(reply=1, route=1) as clock:
            await turn(task(), "thread")
    return {"wall": clock.wall}


def compare(bench: Bench) -> Iterator[Row]:
    with bench.field(SIGNOFF, AGENTS_SDK, CREATE_AGENT) as field:
        field.once(wait, 0)
        wall = {name: run["wall"] for name, run in field.rounds(bench.size(5), wait, DELAY_MS).items()}
    yield times("A simple question, against one model wait", wall[SIGNOFF], DELAY_MS, "ms", at_most=1.15)
    yield times("A simple question, against the Agents SDK", wall[SIGNOFF], wall[AGENTS_SDK], "ms")
    yield times("A simple question, against `create_agent`", wall[SIGNOFF], wall[CREATE_AGENT], "ms")
