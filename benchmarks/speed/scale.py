"""Reading and resuming in a database of many threads."""

import secrets
from collections.abc import Iterator
from statistics import median

from benchmarks.speed.bench import Bench, Figures, combined
from benchmarks.speed.fixtures import fill
from benchmarks.speed.script import task
from benchmarks.speed.table import Row, amount
from benchmarks.speed.trial import SIGNOFF, Trial, expect

REPEATS = 5
FEW = 20


async def pending(trial: Trial, threads: int, waiting: int) -> Figures:
    """The inbox is asked for its first page as a browser asks, through the whole ASGI application."""
    from httpx2 import ASGITransport, AsyncClient

    from signoff.inbox.app import create_app

    await fill(trial, threads - waiting, waiting)
    with trial.signoff() as agent:
        expect("threads", len(agent.threads()), threads)
        token = secrets.token_hex(16)
        transport = ASGITransport(create_app(agent, approvers={"benchmark": token}))
        headers = {"Authorization": f"Bearer {token}"}
        runs = []
        async with AsyncClient(transport=transport, base_url="http://localhost", headers=headers) as inbox:
            for _ in range(REPEATS):
                with trial.measure() as direct:
                    requests = agent.pending()
                with trial.measure() as served:
                    page = await inbox.post("/api/waiting")
                expect("waiting threads", len({request.thread_id for request in requests}), waiting)
                expect("the inbox's count", page.raise_for_status().json()["count"], waiting)
                runs.append({"pending": direct.wall, "inbox": served.wall})
                del requests  # or freeing them would count towards the next round
    return combined(median, runs)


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
            yield amount(f"`pending()`, {where}", wall["pending"], "ms", at_most=50)
            yield amount(f"The inbox, {where}", wall["inbox"], "ms", at_most=50)
        wall = field.once(resume, messages, threads)[SIGNOFF]
    yield amount(f"Resuming {messages:,} messages, among {threads:,} threads", wall["wall"], "ms", at_most=250)
