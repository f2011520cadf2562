"""Reading and resuming in a database of many threads."""

from collections.abc import Iterator
from statistics import median

from benchmarks.speed.bench import Bench, Figures
from benchmarks.speed.fixtures import fill
from benchmarks.speed.script import task
from benchmarks.speed.table import Row, amount
from benchmarks.speed.trial import SIGNOFF, Trial, expect

REPEATS = 5
FEW = 20


async def pending(trial: Trial, threads: int, waiting: int) -> Figures:
    from signoff import Records

    await fill(trial, threads - waiting, waiting)
    with Records(trial.db) as records:
        expect("threads", len(records.threads()), threads)
        expect("waiting threads", len({request.thread_id for request in records.pending()}), waiting)
        return {
            "all": trial.typical(records.pending),
            "page": trial.typical(lambda: records.pending(limit=50)),
        }


async def resume(trial: Trial, messages: int, other_threads: int = 0) -> Figures:
    """From the approval to the checked answer, on a thread that was built step by step by another `Agent`."""
    await fill(trial, other_threads, 0)
    setup = trial.setup(page_size=256)  # so that the whole history fits the model's window
    walls = []
    for read in [messages // 2 - 1] + [0] * (REPEATS - 1):
        with trial.signoff(setup) as agent:
            (request,) = (await agent.ainvoke(task(read=read, send=1), "long")).pending
            expect("the thread is long enough", len(agent.history("long")) >= messages, True)
        with trial.signoff(setup) as agent:
            await agent.ainvoke(task(read=1))
            with trial.measure(send=1, reply=1, check=1) as clock:
                await agent.aresume("long", request.approve(by="benchmark"))
        walls.append(clock.wall)
    return {"wall": median(walls)}


def compare(bench: Bench) -> Iterator[Row]:
    threads, messages = bench.size(10_000, 500), bench.size(2000, 100)
    with bench.field(SIGNOFF) as field:
        for waiting in (FEW, threads):
            wall = field.once(pending, threads, waiting)[SIGNOFF]
            where = f"{waiting:,} of {threads:,} threads waiting"
            yield amount(f"`pending()`, {where}", wall["all"], "ms", at_most=50)
            yield amount(f"`pending(limit=50)`, {where}", wall["page"], "ms", at_most=50)
        wall = field.once(resume, messages, threads)[SIGNOFF]
    yield amount(f"Resuming {messages:,} messages, among {threads:,} threads", wall["wall"], "ms", at_most=250)
