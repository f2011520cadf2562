"""Runs one contender's job in this process, to time it alone or to profile it."""

import argparse
import cProfile
from functools import partial
from statistics import median

from benchmarks.speed import JOBS
from benchmarks.speed.bench import combined, perform
from benchmarks.speed.server import serving
from benchmarks.speed.trial import CONTENDERS, Trial


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.contender", description=__doc__)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("sizes", nargs="+", type=int, metavar="size", help="the job's arguments")
    parser.add_argument("--job", choices=JOBS, default="steps")
    parser.add_argument("--rounds", type=int, default=3, help="after one to warm up")
    parser.add_argument("--profile", metavar="FILE", help="saves a cProfile of the measured parts, main thread only")
    options = parser.parse_args()
    with serving() as url:
        run_once = partial(perform, url, options.contender, JOBS[options.job], *options.sizes)
        run_once()
        Trial.profiler = cProfile.Profile() if options.profile else None
        runs = [run_once() for _ in range(options.rounds)]
    for name, value in combined(median, runs).items():
        print(f"{name}: {value:.3f}  ({', '.join(f'{run[name]:.3f}' for run in runs)})")
    if Trial.profiler:
        Trial.profiler.dump_stats(options.profile)


if __name__ == "__main__":
    main()
