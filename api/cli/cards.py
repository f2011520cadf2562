"""A request as its approver sees it: whole, with the exact arguments, and the commands that answer it."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.text import Text

from signoff.cli.screen import Screen, brief, command_line, plain
from signoff.core.exact_json import exact_json
from signoff.core.previews import preview_lines
from signoff.core.requests import Request

LINE_STYLES = {"added": "green", "removed": "red", "place": "cyan", "plain": ""}


def subject(request: Request) -> str:
    return brief(request.full_tool_name or "this task", 129)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def card(request: Request, label: str = "") -> Panel:
    """The frame is on every line, so nothing inside can pass for the terminal's own words."""
    questions = {"task": "Start {}?", "tool": "Run {}?", "outcome": "Did {} happen?"}
    return Panel(
        Group(*_contents(request)),
        title=plain(f"{label}{questions[request.kind].format(subject(request))}", "bold"),
        title_align="left",
        subtitle=plain(brief(request.id), "dim"),
        subtitle_align="right",
        border_style="magenta" if request.kind == "outcome" else "yellow",
    )


def show_waiting(screen: Screen, batch: Sequence[Request], db_flag: Sequence[str], cards: bool = True) -> None:
    """The requests of one thread, and the commands that answer them."""
    for request in batch if cards else ():
        screen.say(card(request))
    screen.say("Saved, and waiting for a decision:")
    for command in answer_commands(batch, db_flag):
        screen.say(f"  {command}", "bold")


def answer_commands(batch: Sequence[Request], db_flag: Sequence[str]) -> list[str]:
    ids = [each.id for each in batch if each.kind != "outcome"]
    commands = [[verb, *ids] for verb in ("approve", "reject") if ids]
    for request in (each for each in batch if each.kind == "outcome"):
        commands += [["outcome", request.id, answer] for answer in ("happened", "not-happened", "retry")]
    return [command_line(*words, *db_flag) for words in commands]


def _contents(request: Request) -> Iterator[RenderableType]:
    if request.kind == "task":
        yield plain(request.task, "bold")
    else:
        yield from map(_argument, request.args.items())
    if request.preview:
        yield ""
        yield from (plain(line, LINE_STYLES[kind]) for kind, line in preview_lines(request.preview))
    yield ""
    if request.agent:
        yield plain(f"Asked by the sub-agent {request.agent}.", "bold")
    yield plain(request.reason, "yellow")
    if request.context:
        yield plain(f"Context: {exact_json(request.context)}", "dim")
    if request.expires_at:
        yield plain(f"Expires at {local_time(request.expires_at)}.", "dim")


def _argument(item: tuple[str, object]) -> Text:
    name, value = item
    return plain("").append(plain(f"{argument_name(name)} = ", "cyan")).append(plain(exact_json(value)))


def argument_name(name: str) -> str:
    return name if name.isidentifier() and name.isprintable() else exact_json(name)
