"""`pending`, `threads` and `show`. They read the ledger, and load neither LangGraph nor a model."""

from argparse import Namespace
from collections.abc import Sequence
from datetime import datetime

from rich.text import Text

from signoff.cli.cards import local_time, show_waiting
from signoff.cli.lines import check_warning, decision_line, plan_lines, routing_line, step_line, usage_line
from signoff.cli.locations import db_flag, open_records
from signoff.cli.screen import Screen, brief, plain
from signoff.core.requests import Request
from signoff.core.results import RunResult, ThreadInfo


def pending(args: Namespace, screen: Screen) -> None:
    with open_records(args) as records:
        if args.thread:
            records.origin_of(args.thread)  # so that a mistyped id is an error, and not an empty list
        requests = records.pending(args.thread)
    if screen.as_json:
        return screen.json(requests)
    if not requests:
        return screen.note(f"Nothing waits for a decision in {records.database.location}.")
    by_thread: dict[str, list[Request]] = {}
    for request in requests:
        by_thread.setdefault(request.thread_id, []).append(request)
    for thread_id, batch in by_thread.items():
        screen.say(f"{brief(thread_id)} · {local_time(batch[0].created_at)} · {brief(batch[0].task, 200)}", "bold")
        show_waiting(screen, batch, db_flag(args, records))
        screen.say()
    return None


def threads(args: Namespace, screen: Screen) -> None:
    with open_records(args) as records:
        found = records.threads(args.limit)
    if screen.as_json:
        screen.json(found)
    elif found:
        rows = [(each.id, _status(each), local_time(each.updated_at), brief(each.task, 60)) for each in found]
        screen.table(("THREAD", "STATUS", "LAST RUN", "TASK"), rows)
    else:
        screen.note(f"There are no threads in {records.database.location}.")


def show(args: Namespace, screen: Screen) -> None:
    with open_records(args) as records:
        turns, requests = records.results(args.thread), records.requests(args.thread)
        latest = records.result(args.thread)
    if screen.as_json:
        return screen.json({**latest.model_dump(mode="json"), "turns": turns, "requests": requests})
    decided = sorted((each for each in requests if each.decision), key=lambda each: each.created_at)
    starts = [turn.steps[0].started_at if turn.steps else None for turn in turns]
    for number, turn in enumerate(turns):
        until = next(filter(None, starts[number + 1 :]), None)
        own = [each for each in decided if until is None or each.created_at < until] if turn.steps else []
        del decided[: len(own)]
        _show_turn(screen, turn, own)
    if latest.pending:
        show_waiting(screen, latest.pending, db_flag(args, records))
    return None


def _show_turn(screen: Screen, turn: RunResult, decided: Sequence[Request]) -> None:
    screen.say("> " + turn.task.replace("\n", "\n> "), "bold")
    timeline: list[tuple[datetime, Text]] = [
        (each.ended_at, step_line(each)) for each in turn.steps if each.kind == "tool"
    ]
    timeline += [(each.decision.at, decision_line(each)) for each in decided if each.decision]
    lines = [*([routing_line(turn.routing)] if turn.routing else []), *plan_lines(turn.plan)]
    for line in (*lines, *(line for _, line in sorted(timeline, key=lambda entry: entry[0]))):
        screen.say(line)
    if turn.output:
        screen.say(f"\n{turn.output}\n")
    if warning := check_warning(turn):
        screen.say(warning)
    screen.say(Text.assemble(plain(f"{_status(turn)} · ", "dim"), usage_line(turn), "\n"))


def _status(ended: RunResult | ThreadInfo) -> str:
    return f"{ended.status} ({brief(ended.stop_reason, 30)})" if ended.stop_reason else ended.status
