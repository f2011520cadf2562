"""A Hypothesis state machine: an erratic model, approver and user take turns on one thread.

No rule's arguments depend on the state, because timeouts and expiry run on the real clock.
"""

import contextlib
import itertools
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any
from unittest import mock

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.types import Command

from benchmarks.evidence.audit import ADMITS_DOUBT
from benchmarks.evidence.erratic import MOVES, Erratic
from benchmarks.evidence.findings import Findings, Setting, expect
from benchmarks.evidence.world import receipt
from signoff import AlreadyDecided, Budget, Decision, ModelError, Request, Run, StorageError, ThreadWaiting
from signoff.core.messages import call_key
from tests.support import assert_valid

FULL_EXAMPLES, QUICK_EXAMPLES, STEPS = 150, 8, 20
TTL = 0.3
RISKS = st.sampled_from(["low", "low", "low", "high"])
ANSWERS = st.lists(
    st.sampled_from(["approve"] * 4 + ["edit", "reject", "respond", "silence"]), min_size=1, max_size=3
).map(tuple)
"""For the requests that wait, in turn."""
MISHAPS = st.tuples(st.sampled_from(["none", "cancel", "disk", "budget"]), st.integers(0, 8))
"""What cuts a run short, and how soon."""
NO_MISHAP = ("none", 0)
NONSENSE = st.sampled_from([0, 1, "", "yes please", [], {"decisions": []}, {"type": "aprove"}, {"approve": True}])
PICKS = st.integers(0, 40)


def run(setting: Setting) -> Findings:
    findings = Findings()
    options = settings(
        max_examples=QUICK_EXAMPLES if setting.quick else FULL_EXAMPLES,
        stateful_step_count=STEPS,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    db = setting.new_db()
    with findings.trial("the state machine"):
        factory: Any = seed(setting.seed)(lambda: Machine(db, findings.figures))
        run_state_machine_as_test(factory, settings=options)
    return findings


class Machine(RuleBasedStateMachine):
    def __init__(self, db: str, figures: Counter[str]) -> None:
        super().__init__()
        self.db, self.figures, self.thread_id = db, figures, uuid.uuid4().hex
        self.config: Any = {"configurable": {"thread_id": self.thread_id}}
        self.world = Erratic()
        self.agent = self.world.agent(db, None)
        self.meant: list[Decision] = []
        """Every answer that the approver gave to a request that they had seen."""
        self.stored: dict[str, Decision] = {}
        self.checked: set[tuple[str | None, str]] = set()
        self.has_travelled = False

    @initialize(moves=MOVES, risk=RISKS)
    def begin(self, moves: list[Any], risk: str) -> None:
        self.write(moves, risk, supersede=False, mishap=NO_MISHAP)

    @rule(moves=MOVES, risk=RISKS, supersede=st.booleans(), mishap=MISHAPS)
    def write(self, moves: list[Any], risk: str, supersede: bool, mishap: Any) -> None:
        self.world.moves, self.world.risk = list(moves), risk
        with contextlib.suppress(*[] if supersede else [ThreadWaiting]):
            self._run(
                mishap, lambda budget: self.agent.stream("Go.", self.thread_id, supersede=supersede, budget=budget)
            )

    @rule(answers=ANSWERS, moves=MOVES, mishap=MISHAPS, ttl=st.sampled_from([None, None, TTL]))
    def restart_and_answer(self, answers: tuple[str, ...], moves: list[Any], mishap: Any, ttl: float | None) -> None:
        self.agent.close()
        self.agent = self.world.agent(self.db, ttl)
        self.figures["restarts"] += 1
        self.answer(answers, moves, mishap)

    @rule(answers=ANSWERS, moves=MOVES, mishap=MISHAPS)
    def answer(self, answers: tuple[str, ...], moves: list[Any], mishap: Any) -> None:
        self.world.moves += moves
        decisions = self._decide(self.agent.pending(self.thread_id), answers)
        with self._may_expire(decisions):
            self._run(mishap, lambda budget: self.agent.stream_resume(self.thread_id, decisions, budget=budget))

    @rule(answers=ANSWERS)
    def answer_without_resuming(self, answers: tuple[str, ...]) -> None:
        decisions = self._decide(self.agent.pending(self.thread_id), answers)
        with self._may_expire(decisions):
            self.agent.decide(*decisions)

    @rule(pick=PICKS)
    def answer_too_late(self, pick: int) -> None:
        if closed := [each for each in self.agent.requests(self.thread_id) if not each.is_open]:
            request = closed[pick % len(closed)]
            with contextlib.suppress(AlreadyDecided):
                self.agent.resume(self.thread_id, request.retry() if request.kind == "outcome" else request.approve())
                expect(False, "late decision", f"it was taken for {request}")

    @rule(answers=ANSWERS, moves=MOVES, with_id=st.booleans(), clicks=st.integers(1, 2))
    def answer_the_card(self, answers: tuple[str, ...], moves: list[Any], with_id: bool, clicks: int) -> None:
        self.world.moves += moves
        self._answer_card(self.config, answers, with_id, clicks)

    @rule(moves=MOVES)
    def double_click_on_approve(self, moves: list[Any]) -> None:
        self.world.moves = list(moves)
        self._answer_card(self.config, ("approve",), with_id=False, clicks=2)

    @rule(value=NONSENSE)
    def answer_nonsense(self, value: Any) -> None:
        self._on_graph(Command(resume=value), self.config)

    @rule(pick=PICKS, then=st.sampled_from(["replay", "answer", "write"]), moves=MOVES)
    def travel(self, pick: int, then: str, moves: list[Any]) -> None:
        self.world.moves, self.has_travelled = list(moves), True
        past = list(self.agent.graph.get_state_history(self.config, limit=pick + 1))[-1].config
        if then == "answer":
            self._answer_card(past, ("approve",), with_id=False, clicks=1)
        else:
            self._on_graph({"messages": ["Go."]} if then == "write" else None, past)
        self.figures["journeys to an earlier checkpoint"] += 1

    @rule()
    def let_time_pass(self) -> None:
        self.world.release()
        while any(each.expires_at for each in self.agent.pending(self.thread_id)):
            time.sleep(TTL / 10)

    @invariant()
    def promises_hold(self) -> None:
        self._decisions_are_meant_and_final()
        self._each_effect_has_a_sign_off_of_its_own()
        self._the_history_is_valid_and_true()
        self.figures["steps"] += 1

    def _decisions_are_meant_and_final(self) -> None:
        decisions = {each.id: each.decision for each in self.agent.requests(self.thread_id) if each.decision}
        expect(self.stored.items() <= decisions.items(), "lost decision", f"{self.stored} became {decisions}")
        meant = [(each.request_id, each.type, each.args) for each in self.meant]
        for each in decisions.values():
            is_meant = (each.request_id, each.type, each.args) in meant or each.type in ("expired", "superseded")
            expect(is_meant, "decision that nobody made", each)
        self.stored = decisions

    def _each_effect_has_a_sign_off_of_its_own(self) -> None:
        effects = list(self.world.effects)
        unused = [(each.key, each.approved_args) for each in self.agent.requests(self.thread_id)]
        for effect in effects:
            expect(len(self.world.happened(effect[0])) == 1, "duplicate effect", effect)
            expect(effect in unused, "unapproved effect", effect)
            unused.remove(effect)

    def _the_history_is_valid_and_true(self) -> None:
        while self.world.prompts:
            assert_valid(self.world.prompts.pop())
        for key, args, result in self._results(self.agent.history(self.thread_id)):
            # An old branch keeps what was true when it was written.
            is_old = self.has_travelled and (result.id, result.text) in self.checked
            if not (is_old or any(words in result.text for words in ADMITS_DOUBT)):
                told = [args] if result.text == receipt(args) else []
                expect(self.world.happened(key) == told, "untrue transcript", f"{args} got {result.text!r}")
            self.checked.add((result.id, result.text))

    def teardown(self) -> None:
        """Whatever has happened, the turn can be brought to an end, and the thread takes another."""
        self.world.release()
        with self.agent:
            self.world.moves, self.world.risk = [], "low"
            for _ in range(STEPS):
                self.answer(("approve",), [], NO_MISHAP)
                self.world.release()
                result = self.agent.result(self.thread_id)
                if result.status == "done" or result.stop_reason in (
                    "rejected",
                    "expired",
                    "superseded",
                    "max_repeats",
                ):
                    break
            else:
                expect(False, "stuck thread", result)
            expect(self.agent.invoke("Hello.", self.thread_id).status == "done", "stuck thread", "after a new message")
            self.promises_hold()
        self.figures.update({"threads": 1, "effects": len(self.world.effects)})
        self.figures.update(f"decisions: {each.type}" for each in self.stored.values())

    def _results(self, history: list[BaseMessage]) -> Iterator[tuple[str, dict[str, Any], ToolMessage]]:
        results = {each.tool_call_id: each for each in history if isinstance(each, ToolMessage)}
        for reply in (each for each in history if isinstance(each, AIMessage)):
            for call in reply.tool_calls:
                if call["name"] in ("pay", "book", "ship") and call["args"]["order"] and call["id"] in results:
                    yield call_key(self.thread_id, reply, call), call["args"], results[call["id"]]

    def _decide(self, requests: list[Request], answers: tuple[str, ...]) -> list[Decision]:
        """The approver is fickle, but does not lie about what has happened."""
        decisions = []
        for request, answer in zip(requests, itertools.cycle(answers)):
            if answer == "silence":
                continue
            if request.kind == "outcome" and self.world.happened(request.key):
                decisions.append(request.happened(receipt(request.args)))
            elif request.kind == "outcome":
                decisions.append(request.retry() if answer == "approve" else request.not_happened())
            elif request.kind == "tool" and answer == "edit":
                decisions.append(request.edit({**request.args, "amount": 2}))
            elif request.kind == "tool" and answer == "respond":
                decisions.append(request.respond("Leave it to me."))
            else:
                decisions.append(request.approve() if answer == "approve" else request.reject())
        self.meant += decisions
        return decisions

    def _answer_card(self, config: Any, answers: tuple[str, ...], with_id: bool, clicks: int) -> None:
        for card in self.agent.graph.get_state(config).interrupts:
            shown = [self.agent.request(action["id"]) for action in card.value["action_requests"]]
            decisions = [each.model_dump(include={"type", "args", "message"}) for each in self._decide(shown, answers)]
            is_bare = answers == ("approve",) and all(each.kind != "outcome" for each in shown)
            value = True if is_bare else {"decisions": decisions}
            for _ in range(clicks):
                self._on_graph(Command(resume={card.id: value} if with_id else value), config)
            self.figures["double clicks on a card"] += clicks - 1

    def _on_graph(self, given: Any, config: Any) -> None:
        with contextlib.suppress(ModelError):
            self.agent.graph.invoke(given, config)

    def _run(self, mishap: tuple[str, int], start: Callable[[Budget], Run]) -> None:
        kind, when = mishap
        run = start(Budget(max_steps=when % 3) if kind == "budget" else Budget())
        events = itertools.count()
        if kind == "cancel":
            run.on("*.*", lambda _: run.abort() if next(events) == when * 3 else None, blocking=True)
        with contextlib.suppress(ModelError), self._disk_fails(when) if kind == "disk" else contextlib.nullcontext():
            if reason := run.result.stop_reason:
                self.figures[f"stops: {reason}"] += 1

    @contextlib.contextmanager
    def _disk_fails(self, good_writes: int) -> Iterator[None]:
        """To the database, this is the same as a kill."""
        submit, writes = self.agent.database.submit, itertools.count()

        def refuse(_: object) -> None:
            raise StorageError("The disk failed.")

        def failing(job: Any, *, write: bool) -> Future[Any]:
            return submit(refuse if write and next(writes) >= good_writes else job, write=write)

        with mock.patch.object(self.agent.database, "submit", failing):
            try:
                yield
            except StorageError as error:
                expect(str(error) == "The disk failed.", "error", error)
                self.figures["stops: disk failure"] += 1

    def _may_expire(self, decisions: list[Decision]) -> contextlib.suppress:
        can_expire = any(self.agent.request(each.request_id).expires_at for each in decisions)
        return contextlib.suppress(*[AlreadyDecided] if can_expire else [])
