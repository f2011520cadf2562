"""`grants`, `restore`, `prune` and `delete`."""

import contextlib
from argparse import Namespace

from signoff.cli.cards import local_time
from signoff.cli.locations import open_records
from signoff.cli.screen import Screen, brief
from signoff.core.errors import UsageError


def grants(args: Namespace, screen: Screen) -> None:
    with open_records(args) as records:
        tools = [each.tool for each in records.grants(args.thread)]
        if args.withdraw and not records.withdraw_grant(args.thread, args.withdraw):
            raise UsageError(f"This thread has no grant for {args.withdraw}. It has: {', '.join(tools) or 'none'}.")
        left = records.grants(args.thread)
    if screen.as_json:
        screen.json(left)
    elif args.withdraw:
        screen.say(f"{args.withdraw} needs a sign-off again.")
    elif left:
        screen.table(("TOOL", "GRANTED BY", "AT"), [(each.tool, each.by or "", local_time(each.at)) for each in left])
    else:
        screen.note("This thread has no grants.")


def restore(args: Namespace, screen: Screen) -> None:
    from signoff.cli.agents import open_workspace
    from signoff.cli.config import load_config

    workspace = open_workspace(load_config(args))
    versions = [] if args.versions else workspace.versions()
    for wanted in args.versions:
        inside = [] if workspace.versions(wanted) else workspace.deleted_under(wanted)
        for id_or_path in [each.id for each in inside] or [wanted]:
            versions.append(version := workspace.restore(id_or_path))
            screen.note(f"Restored {version.path}, as it was at {local_time(version.saved_at)}.")
    if screen.as_json:
        screen.json(versions)
    elif not versions:
        screen.note(f"Nothing was deleted or overwritten in {workspace.root}.")
    elif not args.versions:
        rows = [(each.id, local_time(each.saved_at), each.action, each.path) for each in versions]
        screen.table(("ID", "AT", "WAS", "PATH"), rows)


def prune(args: Namespace, screen: Screen) -> None:
    with open_records(args) as records:
        dropped = records.prune(args.thread)
    if screen.as_json:
        screen.json({"dropped_checkpoints": dropped})
    else:
        count = f"{dropped:,} old checkpoint{'s' * (dropped != 1)}"
        screen.say(f"Dropped {count}. Transcripts, decisions and waiting requests are kept.")


def delete(args: Namespace, screen: Screen) -> None:
    from signoff.cli.undoing import kept_versions

    with open_records(args) as records:
        latest = records.result(args.thread)
        is_on_server = "server" in records.origin_of(args.thread)
        if not (args.yes or _confirmed(screen, f'Delete "{brief(latest.task, 50)}" and its whole thread for good?')):
            raise UsageError("Nothing was deleted. Pass --yes to delete the thread, which cannot be undone.")
        kept = None
        with contextlib.suppress(UsageError):  # a state folder that cannot be used must not keep the thread alive
            kept = kept_versions(records, records.results(args.thread))
        records.delete_thread(args.thread)
    if screen.as_json:
        screen.json({"deleted": args.thread})
    else:
        screen.say(f"Deleted thread {args.thread}.")
    if kept:
        screen.note(f"Copies of the files that it deleted or overwrote remain in {kept[0].backup_folder}.", "yellow")
    if is_on_server:
        screen.note("The LangGraph server that ran it still keeps the conversation. Delete it there too.", "yellow")


def _confirmed(screen: Screen, question: str) -> bool:
    with contextlib.suppress(EOFError):
        return screen.can_ask and screen.ask(f"{question} [y]es [n]o > ").lower() in ("y", "yes")
    return False
