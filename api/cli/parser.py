"""The subcommands and their flags. A flag that is also a setting has that setting's name as its `dest`."""

from argparse import Action, ArgumentParser, BooleanOptionalAction, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import NoReturn

EPILOG = """Start with `signoff demo`, which needs no key.
Exit codes: 0 done, 1 failed, 2 wrong usage, 3 waiting for a sign-off, 4 stopped."""

Flags = Callable[[ArgumentParser], None]


class Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from signoff.core.masking import mask
        from signoff.core.text import visible

        self.exit(2, f"{self.prog}: {visible(mask(message))}. See `{self.prog} --help`.\n")


class ShowVersion(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # too slow to load for every command

        print(parser.prog, version("signoff"))
        parser.exit()


def build_parser() -> ArgumentParser:
    parser = Parser(
        prog="signoff",
        description="An agent that waits for a person before any side effect, and then acts once.",
        epilog=EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str, *groups: Flags) -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(handler=handler)
        for add_flags in groups:
            add_flags(sub)
        sub.add_argument("--debug", action="store_true", help="show the traceback of an error")
        return sub

    sub = command("run", "running:run", "carry out one task", _turn, _json, _records, _agent)
    sub.add_argument("task", nargs="*", help="what to do; read from standard input if left out")
    command("chat", "running:chat", "talk with the agent", _turn, _records, _agent)
    command("resume", "running:resume", "carry on with a thread", _thread, _json, _records, _agent)

    sub = command("pending", "reading:pending", "list the requests that wait", _json, _records)
    sub.add_argument("thread", nargs="?", help="only this thread's")
    deciding = (_decision, _json, _records, _agent)
    sub = command("approve", "deciding:approve", "allow requests, and carry on", *deciding)
    sub.add_argument("ids", nargs="+", metavar="ID", help="requests of one thread")
    either = sub.add_mutually_exclusive_group()
    either.add_argument("--edit", action="append", metavar="NAME=VALUE", help="change an argument; or a JSON object")
    either.add_argument("--always", action="store_true", help="allow this tool for the rest of the thread")
    sub = command("reject", "deciding:reject", "refuse requests, and carry on", *deciding)
    sub.add_argument("ids", nargs="+", metavar="ID", help="requests of one thread")
    sub.add_argument("--reason", default="", help="the model is told this")
    sub = command("respond", "deciding:respond", "answer the model in a tool's place, and carry on", *deciding)
    sub.add_argument("ids", nargs=1, metavar="ID")
    sub.add_argument("text")
    sub = command("outcome", "deciding:outcome", "say whether an interrupted action happened, and carry on", *deciding)
    sub.add_argument("ids", nargs=1, metavar="ID")
    sub.add_argument("answer", choices=["happened", "not-happened", "retry"])
    sub.add_argument("--result", default="", help="with `happened`: what the tool would have returned")
    sub = command("inbox", "serving:inbox", "serve a web page for approvers", _records)
    sub.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    sub.add_argument("--port", type=int, default=8377, help="default: %(default)s; 0 takes a free one")
    sub.add_argument("--allowed-host", action="append", default=[], metavar="NAME", help="a proxy's public name")

    sub = command("threads", "reading:threads", "list threads, most recent first", _json, _records)
    sub.add_argument("--limit", type=count, metavar="N")
    command("show", "reading:show", "show a thread's tasks, calls, decisions and answers", _thread, _json, _records)
    sub = command("grants", "upkeep:grants", 'list or withdraw a thread\'s "always" grants', _thread, _json, _records)
    sub.add_argument("--withdraw", metavar="TOOL")
    sub = command("restore", "upkeep:restore", "bring back a deleted or overwritten file", _json, _config, _workspace)
    sub.add_argument("versions", nargs="*", metavar="PATH_OR_ID", help="lists the saved versions if left out")
    sub = command("prune", "upkeep:prune", "drop old checkpoints, and give the space back", _json, _records)
    sub.add_argument("thread", nargs="?", help="only this thread's")
    sub = command("delete", "upkeep:delete", "remove everything about a thread", _thread, _json, _records)
    sub.add_argument("--yes", action="store_true", help="do not ask")

    sub = command("demo", "tour:demo", "watch a coffee shop take orders; needs no key", _model)
    sub.add_argument("order", nargs="*", help="an order of your own, in place of the tour")
    sub = command("init", "starter:init", "write a starter agent and its langgraph.json")
    sub.add_argument("folder", nargs="?", default=".")
    command("doctor", "checking:doctor", "try the model server, and report what it supports", _json, _records, _model)
    command("plugins", "checking:plugins", "list the installed middleware plugins", _json, _config)
    return parser


def count(text: str) -> int:
    if (number := int(text)) < 0:
        raise ValueError(text)
    return number


def _thread(parser: ArgumentParser) -> None:
    parser.add_argument("thread", help="a thread's id, from `signoff threads`")


def _json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, and never prompt")


def _config(parser: ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="in place of signoff.toml in your configuration folder")


def _model(parser: ArgumentParser) -> None:
    parser.add_argument("--model", metavar="NAME", help="served as OPENAI_BASE_URL and OPENAI_API_KEY say")


def _workspace(parser: ArgumentParser) -> None:
    parser.add_argument("--workspace", metavar="FOLDER", help="the assistant's folder (default: the current one)")


def _records(parser: ArgumentParser) -> None:
    parser.add_argument("--agent", metavar="MODULE:NAME", help="your own agent; also FILE.py or FILE.py:NAME")
    parser.add_argument("--db", metavar="PATH", help="or a PostgreSQL URL (default: .signoff/signoff.db)")
    _config(parser)


def _agent(parser: ArgumentParser) -> None:
    _model(parser)
    _workspace(parser)
    parser.add_argument("--commands", action=BooleanOptionalAction, help="give the assistant run_command")
    parser.add_argument("--unattended", action=BooleanOptionalAction, help="deny whatever would be asked")
    parser.add_argument("--audit", metavar="FILE", help="append a masked audit log to this file")
    for limit, unit in {"steps": "N", "tokens": "N", "cost": "DOLLARS", "seconds": "N", "repeats": "N"}.items():
        parser.add_argument(f"--max-{limit}", metavar=unit, help="for one turn; `none` lifts the limit")
    parser.add_argument("--by", metavar="NAME", help="the approver's name (default: your user name)")


def _turn(parser: ArgumentParser) -> None:
    parser.add_argument("--thread", metavar="ID", help="continue this thread, or begin one with this id")
    parser.add_argument("--context", metavar="JSON", help="an object that reaches tools, but not the model")
    parser.add_argument("--supersede", action="store_true", help="close the thread's waiting requests as not run")


def _decision(parser: ArgumentParser) -> None:
    parser.add_argument("--record-only", action="store_true", help="store the decision, and run nothing")
