"""Lets processes go at one thread, or one new database, at the same moment."""

import contextlib
import itertools
import random
import time
from multiprocessing.synchronize import Barrier, Event
from typing import Literal, NamedTuple

from langgraph.types import Command

from benchmarks.evidence import audit
from benchmarks.evidence.children import PATIENCE, child, context, exit_code
from benchmarks.evidence.findings import Broken, Findings, Setting, expect
from benchmarks.evidence.trial import SMALL_TALK, TASK, Script, Trial
from signoff import Agent, AlreadyDecided, Request, ThreadBusy

SCRIPT = Script([["pay contested"], ["pay unseen"]])
FULL_RACES, QUICK_RACES = 200, 36
STARTERS = 16
FULL_ROUNDS, QUICK_ROUNDS = 10, 1
HEAD_START = 0.01
"""The most, in seconds, by which one rival may be ahead of the other."""


class Rival(NamedTuple):
    move: Literal["approve", "reject", "supersede"]
    way: Literal["resume", "decide", "graph", "graph without an id"]


APPROVERS = [Rival("approve", way) for way in ("resume", "decide", "graph", "graph without an id")]
OPPONENTS = {
    "approve": APPROVERS,
    "reject": [Rival("reject", each.way) for each in APPROVERS],
    "supersede": [Rival("supersede", "resume"), Rival("supersede", "graph")],
}


def run(setting: Setting) -> Findings:
    findings, chance = Findings(), random.Random(setting.seed)
    for _ in range(QUICK_ROUNDS if setting.quick else FULL_ROUNDS):
        with findings.trial("starting together"):
            _start_together(setting)
            findings.figures[f"rounds of {STARTERS} processes starting together"] += 1
        with findings.trial("killing the holder of a lock"):
            _kill_the_holder(setting)
            findings.figures["threads free at the first try after their holder's kill"] += 1
    for move in itertools.islice(itertools.cycle(OPPONENTS), QUICK_RACES if setting.quick else FULL_RACES):
        rivals = [chance.choice(APPROVERS), chance.choice(OPPONENTS[move])]
        with findings.trial(rivals):
            ending = _race(Trial(SCRIPT, setting.new_db(), setting.folder), rivals, chance)
            findings.figures.update(["races", f"races of approve against {move}: {ending}"])
    return findings


def _race(trial: Trial, rivals: list[Rival], chance: random.Random) -> str:
    """Returns how it ended."""
    with trial.agent() as agent, contextlib.ExitStack() as stack:
        (request,) = agent.invoke(TASK, trial.thread_id).pending
        (card,) = agent.graph.get_state(trial.config).interrupts
        start = context.Barrier(len(rivals))
        processes = [
            stack.enter_context(
                child(_compete, trial, rival, str(name), request, card.id, start, chance.uniform(0, HEAD_START))
            )
            for name, rival in enumerate(rivals)
        ]
        expect((codes := list(map(exit_code, processes))) == [0, 0], "error", f"the rivals ended with {codes}")
        return _judge(trial, agent, rivals, agent.request(request.id))


def _judge(trial: Trial, agent: Agent, rivals: list[Rival], request: Request) -> str:
    decision, world = request.decision, trial.world
    if decision is None:
        raise Broken("lost decision", "neither rival's answer was stored")
    winner = rivals[-1] if decision.by is None else rivals[int(decision.by)]
    expect(decision.type.startswith(winner.move), "lost decision", f"{winner} is stored as {decision}")
    for told in world.entries("told"):
        expect(told["won"] == (told["by"] == decision.by), "lost decision", f"{told}, against {decision}")
    later = [each.decision for each in agent.requests(trial.thread_id)[1:] if each.decision]
    expect(all(each.type == "superseded" for each in later), "unapproved effect", f"nobody saw {later}")
    trial.chat(agent, "agent")
    audit.check_effects(trial)
    audit.check_transcript(trial, agent)
    happened = bool(world.effects("contested"))
    expect(decision.allows or not happened, "unapproved effect", decision)
    if decision.allows and not happened:  # `decide` only records, so a new message can come before the run
        expect((winner.way, rivals[-1].move) == ("decide", "supersede"), "lost decision", decision)
        return "approved, then superseded before it started"
    return {"approve": "approved", "reject": "rejected"}.get(decision.type, decision.type)


def _compete(
    trial: Trial, rival: Rival, name: str, request: Request, card_id: str, start: Barrier, delay: float
) -> None:
    agent = trial.agent()
    agent.graph.get_state(trial.config)  # connects, so that the race is not about who warms up first
    start.wait(PATIENCE)
    time.sleep(delay)
    while True:
        with contextlib.suppress(ThreadBusy):
            return _move(trial, agent, rival, name, request, card_id)


def _move(trial: Trial, agent: Agent, rival: Rival, name: str, request: Request, card_id: str) -> None:
    if rival.move == "supersede":
        trial.chat(agent, "agent" if rival.way == "resume" else "graph")
        return
    decision = trial.announce(request, request.answer(rival.move, by=name))
    if rival.way.startswith("graph"):
        answer = {"decisions": [{"type": rival.move, "by": name}]}
        agent.graph.invoke(Command(resume={card_id: answer} if rival.way == "graph" else answer), trial.config)
        return
    try:
        agent.decide(decision) if rival.way == "decide" else agent.resume(trial.thread_id, decision)
    except AlreadyDecided:
        trial.world.append("told", by=name, won=False)
        return
    trial.world.append("told", by=name, won=True)
    while rival.way == "decide":
        with contextlib.suppress(ThreadBusy):
            agent.resume(trial.thread_id)
            return


def _start_together(setting: Setting) -> None:
    db, start = setting.new_db(), context.Barrier(STARTERS)
    trials = [Trial(Script([["pay a"]]), db, setting.folder) for _ in range(STARTERS)]
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(child(_start, trial, start)) for trial in trials]
        expect(set(codes := list(map(exit_code, processes))) == {0}, "error", f"the processes ended with {codes}")
    for trial in trials:
        with trial.agent() as agent:
            audit.check_effects(trial)
            audit.check_complete(trial, agent)
            audit.check_transcript(trial, agent)


def _start(trial: Trial, start: Barrier) -> None:
    agent = trial.agent()
    assert agent.graph
    start.wait(PATIENCE)
    agent.invoke(TASK, trial.thread_id)
    trial.finish(agent, "agent")


def _kill_the_holder(setting: Setting) -> None:
    trial, is_in_tool = Trial(Script([["pay a"]]), setting.new_db(), setting.folder), context.Event()
    with trial.agent() as agent:
        with child(_hang_in_tool, trial, is_in_tool):
            expect(is_in_tool.wait(PATIENCE), "stuck thread", "the tool never started")
            before = agent.history(trial.thread_id)
            with contextlib.suppress(ThreadBusy):
                agent.invoke(SMALL_TALK, trial.thread_id, supersede=True)
                raise Broken("two runs at once", "a second run was let in")
            expect(agent.history(trial.thread_id) == before, "two runs at once", "a refused run left a trace")
        trial.finish(agent, "agent")  # a lock that was still held would raise `ThreadBusy`
        audit.check_effects(trial)
        audit.check_complete(trial, agent)


def _hang_in_tool(trial: Trial, is_in_tool: Event) -> None:
    def boundary(name: str) -> None:
        if name == "after effect":
            is_in_tool.set()
            time.sleep(PATIENCE)

    trial.finish(trial.agent(boundary), "agent")
