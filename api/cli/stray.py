"""Catches what tools, their libraries and their child processes print, so that none of it reaches the terminal raw."""

import codecs
import contextlib
import io
import os
import queue
import secrets
import sys
import threading
from collections.abc import Callable, Iterator

from rich.console import Console

STDOUT, STDERR = 1, 2
PROMPT_PAUSE = 0.2
"""Seconds after which an unfinished line is shown, as its writer may be waiting for an answer."""


class _Stdout(io.TextIOWrapper):
    """Writes to standard error."""

    def fileno(self) -> int:
        return STDOUT  # `input` offers line editing only if this is so


class StrayOutput:
    """While it is entered, descriptors 1 and 2 lead to a pipe whose lines go to `show`. The consoles go round it."""

    def __init__(self, consoles: tuple[Console, Console], show: Callable[[str], None]) -> None:
        self._consoles, self._show = consoles, show
        self.before_prompt: Callable[[], None] | None = None
        self._mark = f"\0{secrets.token_hex(16)}"
        self._reached_mark = threading.Semaphore(0)

    def __enter__(self) -> None:
        while (spare := os.open(os.devnull, os.O_RDWR)) <= STDERR:  # one that the caller closed cannot be copied
            pass
        os.close(spare)
        with contextlib.ExitStack() as undo:
            self._terminal = os.dup(STDERR)
            undo.callback(os.close, self._terminal)
            for console in self._consoles:
                undo.enter_context(_on_its_own_descriptor(console))
            source, self._pipe = os.pipe()
            undo.callback(os.close, self._pipe)
            threading.Thread(target=self._relay, args=(source,), daemon=True).start()
            for descriptor in (STDOUT, STDERR):
                undo.enter_context(_leading_to(self._pipe, descriptor))
            raw = io.FileIO(STDERR, "w", closefd=False)
            self._printed = _Stdout(io.BufferedWriter(raw), "utf-8", "backslashreplace", line_buffering=True)
            undo.enter_context(contextlib.redirect_stdout(self._printed))
            undo.callback(self.catch_up)
            self._undo = undo.pop_all()

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def catch_up(self) -> None:
        """Returns when all that was printed so far has been shown. A child process may keep the pipe open for good."""
        for stream in (self._printed, sys.__stdout__, sys.__stderr__):
            if stream and not stream.closed:
                stream.flush()
        os.write(self._pipe, f"{self._mark}\n".encode())
        self._reached_mark.acquire()

    def for_line_editing(self) -> contextlib.AbstractContextManager[None]:
        """Readline writes to descriptor 1. What Python prints meanwhile is still caught."""
        return _leading_to(self._terminal, STDOUT)

    def _relay(self, source: int) -> None:
        pieces: queue.Queue[str | None] = queue.Queue(maxsize=16)
        threading.Thread(target=_read, args=(source, pieces), daemon=True).start()  # Windows cannot poll a pipe
        rest, is_shown = "", False
        while True:
            try:
                piece = pieces.get(timeout=PROMPT_PAUSE if rest else None)
            except queue.Empty:
                if not self._mark.startswith(rest[rest.rfind("\0") :]):  # or else the mark is half read
                    self._pass_on(rest, is_prompt=True)
                    rest, is_shown = "", True
                continue
            *lines, rest = (rest + (f"{self._mark}\n" if piece is None else piece)).split("\n")
            for line in lines:
                text, mark, _ = line.partition(self._mark)
                if text or not (mark or is_shown):
                    self._pass_on(text)
                is_shown = False
                if mark:
                    self._reached_mark.release()
            if piece is None:
                return

    def _pass_on(self, text: str, is_prompt: bool = False) -> None:
        with contextlib.suppress(OSError, ValueError):  # a pipe that nobody empties would block its writers
            if is_prompt and (make_room := self.before_prompt):
                make_room()
            self._show(text)


def _read(source: int, pieces: queue.Queue[str | None]) -> None:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("backslashreplace"), translate=True)
    while data := os.read(source, 65_536):
        pieces.put(decoder.decode(data))
    os.close(source)
    pieces.put(None)


@contextlib.contextmanager
def _leading_to(target: int, descriptor: int) -> Iterator[None]:
    before = os.dup(descriptor)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        os.dup2(before, descriptor)
        os.close(before)


@contextlib.contextmanager
def _on_its_own_descriptor(console: Console) -> Iterator[None]:
    stream = console.file = console.file  # or one that has no file would follow `sys.stdout` into the pipe
    if stream not in (sys.__stdout__, sys.__stderr__):
        yield
        return
    if not os.isatty(0):  # rich measures the terminal through the standard descriptors, and none will be left
        console.size = console.size
    with open(os.dup(stream.fileno()), "w", encoding="utf-8", errors="backslashreplace") as console.file:
        try:
            yield
        finally:
            console.file = stream
