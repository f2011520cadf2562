"""How soon the command line answers."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.bench import Bench, Figures
from benchmarks.speed.fixtures import fill
from benchmarks.speed.table import Row, times
from benchmarks.speed.trial import SIGNOFF, Trial, expect

COMMAND = Path(sys.executable).with_name("signoff")


async def startup(trial: Trial, waiting: int) -> Figures:
    await fill(trial, 0, waiting)
    return {
        "import": _timed(trial, "ChatOpenAI", sys.executable, "-c", "import langchain_openai as m; print(m.__all__)"),
        "--help": _timed(trial, "pending", COMMAND, "--help"),
        "pending": _list_requests(trial),
    }


async def command_line(trial: Trial, waiting: int) -> Figures:
    await fill(trial, 0, waiting)
    return {"wall": _list_requests(trial)}


def _list_requests(trial: Trial) -> float:
    return _timed(trial, "send_report", COMMAND, "pending", "--db", trial.db)


def _timed(trial: Trial, printed: str, *command: str | Path) -> float:
    with trial.measure() as clock:
        done = subprocess.run(command, cwd=trial.folder, capture_output=True, text=True)
    expect(f"{printed!r} from {done}", printed in done.stdout, True)
    return clock.wall


def compare(bench: Bench) -> Iterator[Row]:
    with bench.field(SIGNOFF) as field:
        field.once(startup, 3)
        wall = field.rounds(bench.size(5), startup, 3)[SIGNOFF]
    for command in ("--help", "pending"):
        what = f"`signoff {command}`, against importing `langchain_openai`"
        yield times(what, wall[command], wall["import"], "ms", at_most=0.25)
