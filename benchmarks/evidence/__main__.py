"""python -m benchmarks.evidence [HARNESS ...] [--quick] [--seed N] [--db URL]"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import airline
from benchmarks.evidence import kills, machine, races, replay
from benchmarks.evidence.findings import Setting

# The races come first, to find a database given with --db still new.
HARNESSES = {
    "races": races.run,
    "kills": kills.run,
    "control": kills.run_without_claim,
    "machine": machine.run,
    "airline": replay.run,
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.evidence", description="Tries to break the promises.")
    parser.add_argument("harnesses", nargs="*", metavar="HARNESS", help=f"{', '.join(HARNESSES)}; all by default")
    parser.add_argument("--quick", action="store_true", help="the small form that CI runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--db", help="a scratch database, as a path or PostgreSQL URL; by default, new SQLite files")
    options = parser.parse_args()
    if unknown := set(options.harnesses) - HARNESSES.keys():
        parser.error(f"There is no harness {min(unknown)!r}. They are: {', '.join(HARNESSES)}.")
    if "airline" in options.harnesses and not airline.DATA.exists():
        parser.error(airline.ABSENT)

    violations = 0
    for name in options.harnesses or HARNESSES:
        if name == "airline" and not airline.DATA.exists():
            print(f"airline: skipped. {airline.ABSENT}")
            continue
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            findings = HARNESSES[name](Setting(Path(folder), options.db, options.seed, options.quick))
        print(f"{name}: seed {options.seed}, {time.monotonic() - started:.0f} s\n{findings}\n", flush=True)
        violations += len(findings.violations)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
