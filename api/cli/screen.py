"""The terminal. Whatever is shown goes through `plain`, so no text can pass for markup or an escape sequence."""

import copy
import os
import shlex
import shutil
import sys
import traceback
from collections.abc import Iterable, Sequence
from typing import Any, Self

from rich.console import Console, RenderableType
from rich.text import Text

from signoff.cli.stray import StrayOutput
from signoff.core.errors import SignoffError, error_text
from signoff.core.exact_json import exact_json
from signoff.core.text import visible


def plain(text: str, style: str = "") -> Text:
    """Text that is shown whole, as it is written."""
    return Text(visible(text), style, overflow="fold")


def brief(text: str, limit: int = 100) -> str:
    """The start of a text on one line, for a summary. Never use it for what an approver signs."""
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else f"{line[: limit - 1]}…"


def command_line(*words: str) -> str:
    return shlex.join(["signoff", *words])


def program() -> str:
    """How a newcomer's shell can start this command. `uv run` puts it on the path for one command only."""
    is_on_path = shutil.which("signoff") and not os.getenv("UV_RUN_RECURSION_DEPTH")
    return "signoff" if is_on_path else shlex.join([sys.executable, "-m", "signoff"])


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means that a run failed


class Screen:
    """Results go to standard output. Progress, prompts and errors go to standard error."""

    def __init__(self, *, as_json: bool = False, debug: bool = False) -> None:
        self.as_json, self._debug = as_json, debug
        self.out = _Console(file=sys.stdout, markup=False, highlight=False, emoji=False)
        self.err = _Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        self.stray = StrayOutput((self.out, self.err), self.note)
        self.can_ask = not as_json and bool(sys.stdin) and sys.stdin.isatty() and self.err.file.isatty()
        self.can_stream = not as_json and self.out.file.isatty()

    def as_one_story(self) -> Self:
        """A screen that puts everything on standard output, in order, as a terminal would show it."""
        story = copy.copy(self)
        story.err, story.can_stream, story.can_ask = self.out, True, self.can_ask and self.can_stream
        return story

    def say(self, shown: str | RenderableType = "", style: str = "", end: str = "\n") -> None:
        _print(self.out, shown, style, end)

    def note(self, shown: str | RenderableType = "", style: str = "") -> None:
        _print(self.err, shown, style, "\n")

    def json(self, value: Any) -> None:
        print(exact_json(value, indent=2), file=self.out.file, flush=True)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """No cell is cut or wrapped, so an id can be copied and a row found with grep."""
        lines = [[plain(cell.replace("\n", "\\n")) for cell in row] for row in (headings, *rows)]
        widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
        for number, line in enumerate(lines):
            padded = [cell.plain + " " * (width - cell.cell_len) for cell, width in zip(line, widths, strict=True)]
            self.say("  ".join(padded).rstrip(), "" if number else "bold")

    def error(self, error: BaseException) -> None:
        from signoff.core.masking import mask

        message = error_text(error)
        if self._debug:
            self.note(mask("".join(traceback.format_exception(error))), "dim")
        elif not isinstance(error, SignoffError):
            message += " (--debug shows where)"
        fix = [note for note in getattr(error, "__notes__", ()) if isinstance(note, Fix)]
        self.note(" ".join(["signoff:", *mask(message).split(), *fix]), "red")

    def ask(self, prompt: str) -> str:
        """An answer that was typed after the question was shown. Raises `EOFError` or `KeyboardInterrupt`."""
        _discard_typed_ahead()
        return self.read(prompt).strip()

    def read(self, prompt: str) -> str:
        self.stray.catch_up()
        try:
            return self._read_edited(prompt) if self.can_ask else input()
        except (EOFError, KeyboardInterrupt):
            self.note()
            raise

    def _read_edited(self, prompt: str) -> str:
        with self.stray.for_line_editing():
            try:
                import readline  # noqa: F401  (`input` uses it once it is loaded)
            except ImportError:  # Windows has its own line editing
                _print(self.err, prompt, "", "")
                return input()
            return input(visible(prompt))


class Fix(str):
    """A note on an error with a command to type. It is shown unmasked, since a masked command would not work."""


def carry_on_with(command: str) -> Fix:
    return Fix(f"Then carry on with: {command}")


def _print(console: Console, shown: str | RenderableType, style: str, end: str) -> None:
    shown = plain(shown, style) if isinstance(shown, str) else shown
    console.print(shown, end=end, soft_wrap=isinstance(shown, Text))


def _discard_typed_ahead() -> None:
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
