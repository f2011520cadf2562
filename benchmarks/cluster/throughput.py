"""Runs per second, and what each run costs. A task is two runs: one to the pause, and one from the approval."""

import asyncio
import contextlib
import os
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from benchmarks.cluster.cluster import Cluster, running_cluster, start_task
from benchmarks.cluster.programs import Program, postgres_server
from benchmarks.cluster.till import build_till

CLIENTS = 24
STATISTICS_SECONDS = 11
"""An idle connection reports its counts within ten seconds."""

_ROWS = """
    SELECT CASE WHEN relname LIKE 'signoff%' THEN 'ledger' WHEN relname LIKE 'checkpoint%' THEN 'checkpoints'
        ELSE 'Aegra' END, sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables GROUP BY 1
"""
_WRITES = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint, pg_current_wal_lsn() - '0/0'"
_CONNECTIONS = """
    SELECT count(*) FILTER (WHERE application_name = 'signoff'), count(*) FILTER (WHERE application_name != 'signoff')
    FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid != pg_backend_pid()
"""


async def measure(workers: int, tasks: int) -> dict[str, float]:
    with running_cluster(workers, settings={}) as cluster:
        await _work(cluster, CLIENTS)  # fills the pools
        before = await _totals(cluster)
        load, started = os.getloadavg()[0], time.monotonic()
        work, peaks = asyncio.create_task(_work(cluster, tasks)), []
        while not (await asyncio.wait([work], timeout=1))[0]:
            peaks += await asyncio.to_thread(cluster.postgres.query, _CONNECTIONS)
        seconds = time.monotonic() - started
        await work
        after = await _totals(cluster)
    return {
        "Runs per second": 2 * tasks / seconds,
        **{f"{name} per run": (after[name] - before[name]) / (2 * tasks) for name in after},
        "Peak connections, Signoff": max((own for own, _ in peaks), default=0),
        "Peak connections, Aegra": max((others for _, others in peaks), default=0),
        "Load average at the start": load,
    }


async def crowd(runs: int) -> dict[str, float]:
    """So many runs of one process, with no Aegra, all inside their effects at once with both their locks."""
    with postgres_server() as postgres, patch.dict(os.environ, TILL_FOLDER=str(postgres.log.parent)):
        arrived = asyncio.Barrier(runs + 1)

        async def pay_plain(item: str) -> str:
            await arrived.wait()
            return f"paid {item}"

        with build_till(postgres.url).replace(tools=[pay_plain], middleware=[]) as agent:
            started = time.monotonic()
            waiting = await asyncio.gather(*(agent.ainvoke("pay_plain rent") for _ in range(runs)))
            resumed = asyncio.gather(*(agent.aresume(each.thread_id, each.pending[0].approve()) for each in waiting))
            while arrived.n_waiting < runs and not resumed.done():
                await asyncio.sleep(0.1)
            [(connections, _)] = postgres.query(_CONNECTIONS)
            [(locks,)] = postgres.query("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")
            results, _ = await asyncio.gather(resumed, arrived.wait())
            return {
                "Tasks done": sum(result.status == "done" for result in results),
                "Connections": connections,
                "Advisory locks": locks,
                "Runs per second": 2 * runs / (time.monotonic() - started),
            }


async def _work(cluster: Cluster, tasks: int) -> None:
    left = iter(range(tasks))

    async def one_client(number: int) -> None:
        async with cluster.client(number % len(cluster.workers)) as client:
            for _ in left:
                task = await start_task(cluster, client, "pay_plain rent")
                await task.run(command=task.answer("approve", with_id=True))
                if task.trace.read("payments") != ["rent"]:
                    raise RuntimeError(f"Thread {task.id} did not pay exactly once.")

    await asyncio.gather(*map(one_client, range(CLIENTS)))


async def _totals(cluster: Cluster) -> Counter[str]:
    await asyncio.sleep(STATISTICS_SECONDS)
    [(transactions, log_bytes)] = cluster.postgres.query(_WRITES)
    return Counter(
        {
            "Write transactions": transactions,
            **{f"Rows written ({owner})": int(rows) for owner, rows in sorted(cluster.postgres.query(_ROWS))},
            "Write-ahead log, KB": int(log_bytes) // 1000,
            "Worker CPU, ms": sum(map(_cpu_milliseconds, cluster.workers)),
            "PostgreSQL CPU, ms": _cpu_milliseconds(cluster.postgres),
            "Redis CPU, ms": _cpu_milliseconds(cluster.redis),
            "Clients' CPU, ms": int(time.process_time() * 1000),
        }
    )


def _cpu_milliseconds(program: Program) -> int:
    """With its children, living and dead."""
    ticks = 0
    pid = program.process.pid
    for each in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            fields = Path(f"/proc/{each}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return ticks * 1000 // os.sysconf("SC_CLK_TCK")
