"""`approve`, `reject`, `respond` and `outcome`: each records decisions, and carries on with the thread."""

from argparse import Namespace
from collections.abc import Callable, Sequence

from signoff.cli.answers import always, approver, edited
from signoff.cli.cards import answer_commands
from signoff.cli.lines import decision_line
from signoff.cli.locations import open_records
from signoff.cli.screen import Fix, Screen
from signoff.core.errors import InvalidDecision, UsageError
from signoff.core.requests import Decision, Request
from signoff.records import Records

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
    with open_records(args) as records:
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

        from signoff.cli.running import continuing

        with continuing(args, screen, records, requests[0].thread_id) as conversation:
            return conversation.report(conversation.resume(decisions))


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
