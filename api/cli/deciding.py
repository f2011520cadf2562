"""`approve`, `reject`, `respond` and `outcome`: each records decisions, and carries on with the thread."""

import contextlib
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence

from signoff.cli.answers import always, approver, edited
from signoff.cli.cards import answer_commands
from signoff.cli.lines import decision_line
from signoff.cli.locations import db_flag, open_records
from signoff.cli.screen import Fix, Screen, carry_on_with, command_line
from signoff.core.errors import InvalidDecision, SignoffError, UsageError
from signoff.core.requests import Decision, Request
from signoff.records import Records
from signoff.storage.database import DEFAULT_PATH

Decide = Callable[[Request, Records, str], Sequence[Decision]]


def approve(args: Namespace, screen: Screen) -> int:
    if args.edit and len(args.ids) > 1:
        raise UsageError("--edit changes one request. Approve the others in a command of their own.")

    def decide(request: Request, records: Records, by: str) -> Sequence[Decision]:
        if args.always:
            return always(request, records.pending(request.thread_id), by)
        return [request.edit(edited(request.args, args.edit), by=by) if args.edit else request.approve(by=by)]

    return _answer(args, screen, decide)


def reject(args: Namespace, screen: Screen) -> int:
    return _answer(args, screen, lambda request, _, by: [request.reject(args.reason, by=by)])


def respond(args: Namespace, screen: Screen) -> int:
    return _answer(args, screen, lambda request, _, by: [request.respond(args.text, by=by)])


def outcome(args: Namespace, screen: Screen) -> int:
    if args.result and args.answer != "happened":
        raise UsageError("--result goes with `happened`.")
    answer = args.answer.replace("-", "_")
    return _answer(args, screen, lambda request, _, by: [request.answer(answer, by=by, message=args.result)])


def _answer(args: Namespace, screen: Screen, decide: Decide) -> int:
    with _open_records(args) as records:
        requests = [records.request(each.strip()) for each in args.ids]
        if len({each.thread_id for each in requests}) > 1:
            raise UsageError("Those requests belong to different threads. Answer one thread's at a time.")
        decisions = _decisions(requests, records, approver(args.by), decide)
        if args.record_only:
            decided = records.decide(*decisions)
            if screen.as_json:
                screen.json(decided)
            for request in decided if not screen.as_json else ():
                screen.say(decision_line(request))
            return 0

        from signoff.cli.origin import check_flags_for_thread

        thread_id = requests[0].thread_id
        check_flags_for_thread(args, records, thread_id)
        if any(each.type == "edit" for each in decisions):  # only the agent knows whether its tool can take it
            return _carry_on(args, screen, records, thread_id, decisions)
        records.decide(*decisions)  # first, so that a rejection holds even if the agent cannot be built
        with _said_to_be_recorded(command_line("resume", thread_id, *db_flag(args, records))):
            return _carry_on(args, screen, records, thread_id, ())


def _carry_on(args: Namespace, screen: Screen, records: Records, thread_id: str, decisions: Sequence[Decision]) -> int:
    from signoff.cli.running import continuing

    with continuing(args, screen, records, thread_id) as conversation:
        return conversation.report(conversation.resume(decisions))


def _open_records(args: Namespace) -> Records:
    """An agent that cannot be imported cannot name its database, but the request may be in the default one."""
    try:
        return open_records(args)
    except UsageError as error:
        if args.db is None and os.path.exists(DEFAULT_PATH):
            with contextlib.suppress(SignoffError), contextlib.ExitStack() as cleanup:
                records = cleanup.enter_context(open_records(Namespace(db=DEFAULT_PATH)))
                records.request(args.ids[0].strip())
                cleanup.pop_all()
                return records
        error.add_note(Fix("Nothing was recorded." + " To decide all the same, add --db." * (args.db is None)))
        raise


@contextlib.contextmanager
def _said_to_be_recorded(resume: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        way_on = carry_on_with(resume)
        others = [note for note in getattr(error, "__notes__", ()) if note != way_on]
        error.__notes__ = [*others, Fix("Your decision is recorded."), way_on]
        raise


def _decisions(requests: Sequence[Request], records: Records, by: str, decide: Decide) -> list[Decision]:
    """One for each request, even if it is named twice or a grant covers it too."""
    decisions: dict[str, Decision] = {}
    for request in requests:
        try:
            decisions = {each.request_id: each for each in decide(request, records, by)} | decisions
        except InvalidDecision as error:
            error.add_note(Fix(f"Use: {' or '.join(answer_commands([request], []))}"))
            raise
    return list(decisions.values())
