"""Throws faults at two Aegra workers, and measures their throughput. Run `eval "$(.ci/cluster)"` first."""

import argparse
import asyncio
import os
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product

from benchmarks.cluster import faults, throughput
from benchmarks.cluster.cluster import running_cluster
from benchmarks.cluster.programs import NOT_INSTALLED, PROGRAMS, postgres_server
from benchmarks.cluster.till import POINTS, TOOLS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument("part", nargs="?", choices=["faults", "throughput", "suite"], help="the first two by default")
    parser.add_argument("pytest_args", nargs=argparse.REMAINDER, help="for suite, which runs the tests on PostgreSQL")
    options = parser.parse_args()
    if not PROGRAMS:
        parser.error(NOT_INSTALLED)
    if options.part == "suite":
        return run_suite(options.pytest_args)
    if options.pytest_args:
        parser.error(f"unrecognized arguments: {' '.join(options.pytest_args)}")
    problems = asyncio.run(throw_faults()) if options.part != "throughput" else 0
    if options.part != "faults":
        asyncio.run(measure())
    return min(problems, 1)


def run_suite(arguments: list[str]) -> int:
    with postgres_server() as server:
        env = {**os.environ, "SIGNOFF_TEST_POSTGRES": server.url}
        return subprocess.run([sys.executable, "-m", "pytest", *arguments], env=env).returncode


def schedule() -> Iterator[tuple[str, faults.Fault, str]]:
    for point, tool, crash in product(POINTS, TOOLS, (False, True)):
        yield f"Worker killed {point}", partial(faults.kill_worker, point=point), tool
        yield f"PostgreSQL restarted {point}", partial(faults.restart_postgres, point=point, crash=crash), tool
    for point, tool in product(POINTS, TOOLS):
        yield f"Lock connection cut {point}", partial(faults.cut_lock, point=point), tool
    for tool, with_id, _ in product(TOOLS, (False, True), range(4)):
        yield "Two approvals at once", partial(faults.race, answers=("approve", "approve"), with_id=with_id), tool
        yield "Approval against rejection", partial(faults.race, answers=("approve", "reject"), with_id=with_id), tool
        yield "Id-less approval sent twice", faults.duplicate, tool


async def throw_faults() -> int:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    with running_cluster() as cluster:
        for name, fault, tool in schedule():
            task, problems = await faults.suffer(cluster, fault, tool)
            asked = any(request.kind == "outcome" for request in cluster.records.requests(task.id))
            counts[name].update(problems, faults=1, paid=bool(task.trace.read("payments")), asked=asked)
            print(f"{name}, {tool}: {', '.join(problems) or 'sound'}", file=sys.stderr)
    counts["All"] = total = sum(counts.values(), Counter())
    columns = ("faults", "paid", "asked", *faults.PROBLEMS)
    print_table(["Fault", *columns], ([name, *(count[each] for each in columns)] for name, count in counts.items()))
    return sum(total[problem] for problem in faults.PROBLEMS)


async def measure() -> None:
    one, two = [await throughput.measure(workers, tasks=200) for workers in (1, 2)]
    print_table(["", "One worker", "Two workers"], ([name, one[name], two[name]] for name in one))
    print_table(["1,000 runs at once in one process", ""], (await throughput.crowd(1000)).items())


def print_table(header: list[str], rows: Iterable[Iterable[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)


if __name__ == "__main__":
    sys.exit(main())
