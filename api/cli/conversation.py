"""Takes a thread as far as it will go: runs it, asks when it waits, and reports how it ended."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from signoff.agent import Agent
from signoff.cli.cards import show_waiting
from signoff.cli.lines import check_warning, usage_line
from signoff.cli.progress import Progress
from signoff.cli.screen import Fix, Screen, carry_on_with, command_line
from signoff.cli.undoing import undo_command
from signoff.core.concurrency import run_sync
from signoff.core.errors import SignoffError, ThreadWaiting, UsageError
from signoff.core.requests import Decision, Request
from signoff.core.results import RunResult
from signoff.core.text import storable
from signoff.core.usage import Budget
from signoff.graph.run import Run
from signoff.records import Records
from signoff.server import resume_on_server
from signoff.storage.records import is_final

EXIT_CODES = {"done": 0, "waiting": 3, "stopped": 4}
Asker = Callable[[Records, Sequence[Request]], bool]
"""Records decisions on a batch, and returns whether the run should carry on."""


@dataclass
class Conversation:
    records: Records
    """An `Agent`, unless a LangGraph server runs the thread."""
    thread_id: str
    screen: Screen
    ask: Asker | None
    db_flag: list[str] = field(default_factory=list)
    budget: Budget | None = None
    """In place of the one that the turn began with."""
    pace: float = 0
    is_kept: bool = True
    """The database outlives the command, so an error can name the way to carry on."""
    _streamed: str = field(default="", init=False)

    def send(self, message: str, **options: Any) -> RunResult:
        assert isinstance(self.records, Agent)
        if storable(message) != message:
            raise UsageError("The task is not UTF-8. Convert it to that encoding, and give it again.")
        try:
            result = self._watch(self.records.stream(message, self.thread_id, **options))
        except ThreadWaiting:
            error = UsageError("This thread waits for a decision. Close it as not run with --supersede, or answer it:")
            error.add_note(Fix(self._resume_command()))
            raise error from None
        return self._see_through(result)

    def resume(self, decisions: Sequence[Decision] = ()) -> RunResult:
        return self._see_through(self._carry_on(decisions))

    def report(self, result: RunResult) -> int:
        """Shows the ending, and returns the exit code."""
        screen = self.screen
        if screen.as_json:
            screen.json(result)
            return EXIT_CODES[result.status]
        self.show_answer(result)
        if result.status == "waiting":
            show_waiting(screen, result.pending, self.db_flag, cards=self.ask is None)
        elif result.status == "stopped" and (command := self._command_after(result.stop_reason or "")):
            screen.note(f"To carry on: {command}")
        if result.status != "waiting" and (command := undo_command(self.records, result)):
            screen.note(f"To bring back what was deleted or overwritten: {command}", "dim")
        screen.note(usage_line(result))
        return EXIT_CODES[result.status]

    def show_answer(self, result: RunResult) -> None:
        if result.output.strip() != self._streamed.strip() and result.output:
            self.screen.say(result.output, "" if result.status == "done" else "yellow")
        if warning := check_warning(result):
            self.screen.note(warning)

    def _see_through(self, result: RunResult) -> RunResult:
        while result.status == "waiting" and self.ask:
            if not self.ask(self.records, result.pending):
                return result.model_copy(update={"pending": self.records.pending(self.thread_id)})
            result = self._carry_on(())
        return result

    def _carry_on(self, decisions: Sequence[Decision]) -> RunResult:
        if isinstance(self.records, Agent):
            return self._watch(self.records.stream_resume(self.thread_id, decisions, budget=self.budget))
        self.records.decide(*decisions)
        with self._naming_the_way_on():
            return run_sync(resume_on_server(self.records, self.thread_id))

    def _watch(self, run: Run) -> RunResult:
        progress = Progress(self.screen, self.pace)
        with self._naming_the_way_on():
            result = progress.watch(run)
        self._streamed = progress.streamed
        return result

    @contextlib.contextmanager
    def _naming_the_way_on(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with contextlib.suppress(SignoffError):  # there is nothing to resume unless the thread can be read
                is_resumable = self.is_kept and not isinstance(error, UsageError)
                if is_resumable and self.records.result(self.thread_id).status != "done":
                    error.add_note(carry_on_with(self._resume_command()))
            raise

    def _command_after(self, stop_reason: str) -> str | None:
        turn = self.records.database.read(lambda ledger: ledger.turns.find_current(self.thread_id))
        if turn is None or is_final(turn.progress):
            return None
        if stop_reason.startswith("max_") and not stop_reason.startswith("max_thread"):
            return f"{self._resume_command()} --{stop_reason.replace('_', '-')} LIMIT"
        return self._resume_command()

    def _resume_command(self) -> str:
        return command_line("resume", self.thread_id, *self.db_flag)
