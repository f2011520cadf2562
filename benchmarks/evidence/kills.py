"""Sends SIGKILL to a process at each boundary of its run, and at random moments. Another process then takes over."""

import os
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.evidence import audit
from benchmarks.evidence.children import PATIENCE, child, context, exit_code
from benchmarks.evidence.findings import Findings, Setting, expect
from benchmarks.evidence.trial import Script, Trial, Way
from benchmarks.evidence.world import Boundary
from signoff import Agent
from signoff.storage.effects import Effects

SCRIPTS = {
    "plain": Script([["look a"], ["pay a"]]),
    "idempotent": Script([["book a"]]),
    "lookup": Script([["ship a"]]),
    "batch": Script([["pay a", "look a", "book edited", "pay rejected", "ship b"]]),
    "task gate": Script([["pay a"]], risk="high"),
    "sub-agent": Script([["pay a", "helper rest"]], helper_replies=[["pay b"]]),
    "rule": Script([["pay a"]], allowed=("pay",)),
}
WAYS: tuple[Way, ...] = ("agent", "graph")
FULL_RANDOM_KILLS, QUICK_RANDOM_KILLS = 300, 20
QUICK_OTHER_BOUNDARIES = 60
"""The quick form kills on both sides of every effect, and at this many of the other boundaries."""


class Point(NamedTuple):
    boundary: str
    occurrence: int


@dataclass(frozen=True)
class Case:
    script: str
    way: Way
    deaths: tuple[Point | float, ...]
    """Where each process in turn is killed: at a boundary, or that many seconds into its work."""
    moves_on: bool = False
    """The user then sends a new message, and does not resume."""
    has_claim: bool = True


class Survey(NamedTuple):
    """What one more process met, after the deaths of a case, when nobody killed it."""

    case: Case
    points: list[Point]
    seconds: float

    @property
    def cases(self) -> list[Case]:
        return [replace(self.case, deaths=(*self.case.deaths, point)) for point in self.points]


def run(setting: Setting) -> Findings:
    findings, chance = Findings(), random.Random(setting.seed)
    runs = [_survey(setting, Case(script, way, ())) for script in SCRIPTS for way in WAYS]
    at_effects = [case for each in runs for case in each.cases if "effect" in str(case.deaths)]
    recoveries = [_survey(setting, case) for case in at_effects if case.script in ("plain", "idempotent", "lookup")]
    others = [case for each in (*runs, *recoveries) for case in each.cases if case not in at_effects]
    if setting.quick:
        others = chance.sample(others, QUICK_OTHER_BOUNDARIES)
    for case in (*at_effects, *(replace(each, moves_on=True) for each in at_effects), *others):
        _try(setting, case, findings)
    wanted = QUICK_RANDOM_KILLS if setting.quick else FULL_RANDOM_KILLS
    while findings.figures["kills at a random moment"] < wanted and len(findings.violations) < wanted:
        _try(setting, _at_random(chance.choice(runs), chance), findings)
    return findings


def run_without_claim(setting: Setting) -> Findings:
    """The control: with the ledger's claim taken out, a kill after the effect must show as a duplicate."""
    findings = Findings()
    for script in sorted(SCRIPTS.keys() - {"idempotent"}):  # that service drops duplicates by itself
        for way in WAYS:
            seen = Findings()
            _try(setting, case := Case(script, way, (Point("after effect", 1),), has_claim=False), seen)
            with findings.trial(case):
                findings.figures["kills after an effect that had no claim"] += 1
                expect([each.kind for each in seen.violations] == ["duplicate effect"], "blind harness", seen)
                findings.figures["duplicates caught"] += 1
    return findings


def _at_random(survey: Survey, chance: random.Random) -> Case:
    """Half the time, the process that takes over is killed too."""
    first = chance.uniform(0, survey.seconds)
    second = chance.uniform(0, survey.seconds - first)
    return replace(survey.case, deaths=(first, second)[: chance.randint(1, 2)], moves_on=chance.random() < 0.3)


def _survey(setting: Setting, case: Case) -> Survey:
    trial = Trial(SCRIPTS[case.script], setting.new_db(), setting.folder)
    for death in (*case.deaths, None):
        _live(trial, case, death)
    (finish,) = trial.world.entries("finish")
    points = [Point(name, number + 1) for name, count in finish["passed"].items() for number in range(count)]
    return Survey(case, sorted(points), finish["seconds"])


def _try(setting: Setting, case: Case, findings: Findings) -> None:
    trial = Trial(SCRIPTS[case.script], setting.new_db(), setting.folder)
    with findings.trial(case):
        for death in case.deaths:
            was_killed = _live(trial, case, death)
            expect(was_killed or not isinstance(death, Point), "blind harness", "the boundary was never reached")
            where = death.boundary if isinstance(death, Point) else "at a random moment"
            findings.figures.update({"kills": was_killed, f"kills {where}": was_killed})
        with trial.agent() as agent:
            audit.check_decisions(trial, agent)
            trial.world.append("start")
            if not case.moves_on:
                trial.finish(agent, case.way)
            trial.chat(agent, case.way)
            audit.check_effects(trial)
            audit.check_decisions(trial, agent)
            audit.check_transcript(trial, agent, may_doubt=case.moves_on)
            if not case.moves_on:
                audit.check_complete(trial, agent)
            expect(not agent.pending(trial.thread_id), "stuck thread", "a request outlived its turn")
            inquiries = [each for each in agent.requests(trial.thread_id) if each.kind == "outcome"]
            findings.figures["outcomes put to a person"] += len(inquiries)


def _live(trial: Trial, case: Case, death: Point | float | None) -> bool:
    """Runs one process until it dies. Returns whether it was killed with work left to do."""
    is_ready, ready = context.Pipe(duplex=False)
    with is_ready, ready, child(_work, trial, case, death, ready) as process:
        if isinstance(death, float) and is_ready.poll(PATIENCE):
            process.join(death)
            process.kill()
        code = exit_code(process)
    expect(code in (0, -signal.SIGKILL), "stuck thread", f"the process ended with {code}")
    return not trial.world.entries("finish")


def _work(trial: Trial, case: Case, death: Point | float | None, ready: Connection) -> None:
    passed: Counter[str] = Counter()

    def boundary(name: str) -> None:
        passed[name] += 1
        if (name, passed[name]) == death:
            os.kill(os.getpid(), signal.SIGKILL)

    if not case.has_claim:
        mock.patch.object(Effects, "claim").start()
    agent = trial.agent(boundary)
    _watch_writes(agent, boundary, lambda: trial.world.append("commit"))
    trial.world.append("start")
    assert agent.graph  # built before the clock starts
    ready.send(None)
    started = time.monotonic()
    trial.finish(agent, case.way)
    trial.world.append("finish", passed=passed, seconds=time.monotonic() - started)


def _watch_writes(agent: Agent, boundary: Boundary, on_commit: Callable[[], None]) -> None:
    """Every transaction passes through `submit`, on any database."""
    submit = agent.database.submit

    def watched(job: Callable[[Any], Any], *, write: bool) -> Future[Any]:
        def uncommitted(ledger: Any) -> Any:
            value = job(ledger)
            boundary("inside write")
            return value

        def ended(future: Future[Any]) -> None:
            if not future.exception():
                on_commit()
            boundary("after write")

        if not write:
            return submit(job, write=False)
        boundary("before write")
        future = submit(uncommitted, write=True)
        future.add_done_callback(ended)  # ahead of Signoff's own callbacks
        return future

    mock.patch.object(agent.database, "submit", watched).start()
