"""Asks the person at the terminal. Each answer is stored as it is given, so leaving the prompt loses none."""

import contextlib
import unicodedata
from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.panel import Panel
from rich.segment import SegmentLines

from signoff.cli.answers import always, is_same_tool, read_value
from signoff.cli.cards import argument_name, card, subject
from signoff.cli.screen import Screen, brief
from signoff.core.errors import AlreadyDecided, InvalidDecision, LimitExceeded
from signoff.core.exact_json import exact_json
from signoff.core.requests import Decision, Request
from signoff.records import Records

LABELS = {
    "yes": "[y]es",
    "no": "[n]o REASON",
    "edit": "[e]dit",
    "respond": "[r]espond",
    "always": "[a]lways",
    "one": "[o]ne by one",
    "happened": "it [h]appened RESULT",
    "did": "it [d]id not",
    "try": "[t]ry it again",
    "later": "[l]ater",
}
CHOICES = {
    "task": ["yes", "no"],
    "tool": ["yes", "no", "edit", "respond", "always"],
    "outcome": ["happened", "did", "try"],
}
TAKE_TEXT = ("no", "respond", "happened")
"""Any other choice must stand alone: "yes, but smaller" is no approval."""
SPELT_OUT = {"approve": "yes", "reject": "no", "one by one": "one", "did not": "did", "try again": "try"}


class Later(Exception):
    """The person leaves the rest for another time."""


class Prompt:
    def __init__(self, screen: Screen, by: str) -> None:
        self._screen, self._by = screen, by

    def __call__(self, records: Records, batch: Sequence[Request]) -> bool:
        """Whether the whole batch is answered."""
        try:
            self._answer(records, batch)
        except (Later, EOFError, KeyboardInterrupt):
            return False
        return True

    def _answer(self, records: Records, batch: Sequence[Request]) -> None:
        labels = [f"{number}/{len(batch)} " if len(batch) > 1 else "" for number in range(1, len(batch) + 1)]
        self._show(*map(card, batch, labels))
        if len(batch) > 1 and all(each.kind != "outcome" for each in batch) and (decisions := self._at_one_go(batch)):
            self._record(records, decisions)
        for request, label in zip(batch, labels, strict=True):
            while records.request(request.id).is_open:
                if label:
                    self._show(card(request, label))
                still_open = [each for each in batch if records.request(each.id).is_open]
                with self._refusals_shown():
                    self._record(records, self._about_one(request, still_open))

    def _show(self, *cards: Panel) -> None:
        """Says so when the start has scrolled away, or padding could hide it."""
        console = self._screen.err
        lines = console.render_lines(Group(*cards))
        console.print(SegmentLines(lines, new_lines=True))
        if len(lines) >= console.height:
            self._screen.note(f"That is {len(lines):,} lines. Scroll up to read it from the start.", "bold yellow")

    def _at_one_go(self, batch: Sequence[Request]) -> list[Decision]:
        is_one_tool = all(is_same_tool(each, batch[0]) for each in batch)
        choice, text = self._choose(f"All {len(batch)}", ["yes", "no", *["always"] * is_one_tool, "one"])
        if choice == "one":
            return []
        if choice == "no":
            return [each.reject(text, by=self._by) for each in batch]
        return [each.approve(by=self._by, always=choice == "always") for each in batch]

    def _about_one(self, request: Request, waiting: Sequence[Request]) -> list[Decision]:
        """No decision means that the person thought better of it, and is asked again."""
        by = self._by
        match self._choose(subject(request).replace("this task", "This task"), CHOICES[request.kind]):
            case "yes", _:
                return [request.approve(by=by)]
            case "always", _:
                return always(request, waiting, by)
            case "no", reason:
                return [request.reject(reason, by=by)]
            case "edit", _:
                return self._edit(request)
            case "respond", text:
                text = text or self._screen.ask("Your answer to the model: ")
                return [request.respond(text, by=by)] if text else []
            case "happened", result:
                return [request.happened(result, by=by)]
            case choice, _:
                return [request.retry(by=by) if choice == "try" else request.not_happened(by=by)]

    def _edit(self, request: Request) -> list[Decision]:
        self._screen.note("Type a new value, as text or JSON. Enter keeps the old one.", "dim")
        args = {}
        for name, value in request.args.items():
            typed = self._screen.ask(f"  {argument_name(name)} [{brief(exact_json(value), 50)}]: ")
            args[name] = read_value(typed, value) if typed else value
        if args == request.args:
            return []
        draft = {"args": args, "preview": "", "reason": "With your edit, in place of the call above."}
        self._show(card(request.model_copy(update=draft)))
        choice, _ = self._choose("The edited call", ["yes", "no"], no="[n]o, go back")
        return [request.edit(args, by=self._by)] if choice == "yes" else []

    def _choose(self, about: str, choices: list[str], **labels: str) -> tuple[str, str]:
        """A choice, and the text that follows it. There is no default, so a stray Enter decides nothing."""
        choices = [*choices, "later"]
        menu = "  ".join((LABELS | labels)[choice] for choice in choices)
        while True:
            choice, text = _read_choice(self._screen.ask(f"{about}:  {menu} > "), choices)
            if choice == "later":
                raise Later
            if choice:
                return choice, text
            self._screen.note(f"Type one of {', '.join(each[0] for each in choices)}, then Enter.", "dim")

    def _record(self, records: Records, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            with self._refusals_shown():  # one that was answered elsewhere does not hold up the others
                records.decide(decision)

    @contextlib.contextmanager
    def _refusals_shown(self) -> Iterator[None]:
        try:
            yield
        except (AlreadyDecided, InvalidDecision, LimitExceeded) as error:
            self._screen.error(error)


def _read_choice(typed: str, choices: Sequence[str]) -> tuple[str | None, str]:
    first, *rest = SPELT_OUT.get(typed.lower(), typed).split(maxsplit=1) or [""]
    word, text = unicodedata.normalize("NFKC", first).lower().rstrip(",.:!"), "".join(rest)
    word = SPELT_OUT.get(word, word)
    choice = next((each for each in choices if word in (each, each[0])), None)
    return (choice, text) if not text or choice in TAKE_TEXT else (None, "")
