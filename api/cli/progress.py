"""Shows a run as it goes: the plan, each tool call, and the answer as it is written."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator, Sequence

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from signoff.cli.lines import plan_lines, routing_line, step_line
from signoff.cli.screen import Screen, brief, plain
from signoff.core.events import Event
from signoff.core.results import RunResult
from signoff.graph.run import Run

ACTIVITIES = {"plan": "Planning", "check": "Checking the answer", "summary": "Summarising"}


class Progress:
    """Watches one run. `pace` is a pause, in seconds, after each word, for a model that needs none."""

    def __init__(self, screen: Screen, pace: float = 0) -> None:
        self._screen, self._pace = screen, pace
        self._spinner = Spinner("dots", style="status.spinner")
        # Rich's own redirection would obey the escape sequences in what a tool prints.
        self._status = Live(
            self._spinner,
            console=screen.err,
            transient=True,
            refresh_per_second=12.5,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._tools: dict[str, str] = {}
        self._is_mid_line = False
        self.streamed = ""
        """The latest reply, as far as it was shown."""

    def watch(self, run: Run) -> RunResult:
        self._screen.stray.before_prompt = self._status.stop  # the spinner would wipe out what is typed
        try:
            with _ctrl_c_aborts(run), contextlib.closing(iter(run)) as events:
                for event in events:
                    self._show(event)
        finally:
            self._end_line()
            self._status.stop()
            self._screen.stray.before_prompt = None
            self._screen.stray.catch_up()
        return run.result

    def _show(self, event: Event) -> None:
        match event.span.kind, event.name:
            case "agent", "token" if not event.nested and self._screen.can_stream:
                self._write(event.data)
            case "agent", "withdraw" if not event.nested and self.streamed:
                self._lines([plain(f"↑ That answer is withdrawn: {event.data}", "yellow")])
                self.streamed = ""
            case "agent", "routing" if not event.nested:
                self._lines([routing_line(event.data)])
            case "agent", "plan" if not event.nested:
                self._lines(plan_lines(event.data))
            case "agent", "tool":
                self._lines([step_line(event.data, event.span.name if event.nested else None)])
                self.streamed = self.streamed if event.nested else ""
            case "model", "start":
                self._spin(ACTIVITIES.get(event.span.name, "Thinking"))
            case "tool", "start":
                self._tools[event.span.run_id] = event.span.name
                self._spin("Running " + ", ".join(self._tools.values()))
            case "tool", "finish":
                self._tools.pop(event.span.run_id, None)
                self._spin("Running " + ", ".join(self._tools.values()) if self._tools else "Working")

    def _spin(self, activity: str) -> None:
        self._end_line()
        if self._screen.err.is_terminal and not self._screen.as_json:
            self._spinner.update(text=plain(f"{brief(activity, 60)}…", "dim"))
            self._status.start(refresh=True)

    def _write(self, text: str) -> None:
        self._status.stop()
        if not self._is_mid_line:
            self._screen.say()
        self._screen.say(text, end="")
        self.streamed += text
        self._is_mid_line = True
        time.sleep(self._pace)

    def _lines(self, lines: Sequence[Text]) -> None:
        self._end_line()
        self._screen.stray.catch_up()
        for line in lines if not self._screen.as_json else ():
            self._screen.note(line)
            time.sleep(self._pace * 6)

    def _end_line(self) -> None:
        if self._is_mid_line:
            self._screen.say("\n" if not self.streamed.endswith("\n") else "")
        self._is_mid_line = False


@contextlib.contextmanager
def _ctrl_c_aborts(run: Run) -> Iterator[None]:
    """The run stops in good order, and can be resumed. A second Ctrl-C ends the process, which is safe too."""

    def abort(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        run.abort()

    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        yield
        return
    before = signal.signal(signal.SIGINT, abort)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
