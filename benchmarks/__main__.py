"""Measures Signoff and its peers, and prints each figure against its target."""

import argparse
import os
import platform
import sqlite3
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed import BENCHMARKS
from benchmarks.speed.bench import Bench
from benchmarks.speed.server import serving
from benchmarks.speed.table import HEADER

PACKAGES = ("signoff", "langgraph", "langchain", "langchain-openai", "openai", "openai-agents")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"{', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="one round of smaller jobs, judged against no target")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
    print(machine(), end="\n\n")
    with serving() as url:
        failed = [name for name in options.names or BENCHMARKS if not report(name, Bench(url, options.quick))]
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")


def report(name: str, bench: Bench) -> bool:
    """Prints the rows as they come. A failure does not cost the other benchmarks their figures."""
    started = time.monotonic()
    print(f"### {name}", "", HEADER, sep="\n", flush=True)
    try:
        for row in BENCHMARKS[name](bench):
            print(row.markdown(judged=not bench.quick), flush=True)
    except Exception:
        traceback.print_exc()
        return False
    finally:
        print(f"\n({name} took {time.monotonic() - started:.0f} s)\n", flush=True)
    return True


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"{cpu}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}, load {os.getloadavg()[0]:.1f}. "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {versions}."
    )


if __name__ == "__main__":
    main()
