"""`run`, `chat` and `resume`."""

import contextlib
import secrets
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from signoff.cli.agents import agent_of, new_agent
from signoff.cli.answers import approver
from signoff.cli.config import LIMITS
from signoff.cli.conversation import Conversation
from signoff.cli.locations import db_flag, open_records, user_config_file
from signoff.cli.origin import check_flags_for_thread
from signoff.cli.prompt import Prompt
from signoff.cli.screen import Screen
from signoff.core.errors import SignoffError, UnknownThread, UsageError
from signoff.core.exact_json import read_edit
from signoff.records import Records


def run(args: Namespace, screen: Screen) -> int:
    is_piped = args.task == ["-"] or not (args.task or sys.stdin.isatty())
    task = sys.stdin.read().removeprefix("\ufeff") if is_piped else " ".join(args.task)
    if not task.strip():
        raise UsageError('Give a task, as in: signoff run "summarise notes.md".')
    options = _turn_options(args)
    with _ready_for_a_message(args, screen) as conversation:
        return conversation.report(conversation.send(task, **options))


def chat(args: Namespace, screen: Screen) -> int:
    options, code = _turn_options(args), 0
    with _ready_for_a_message(args, screen) as conversation:
        if screen.can_ask:
            screen.note(f"Thread {conversation.thread_id}. /resume carries on a turn; /exit or Ctrl-D leaves.", "dim")
        for message in _messages(screen):
            try:
                result = conversation.resume() if message == "/resume" else conversation.send(message, **options)
            except SignoffError as error:
                if not screen.can_ask:
                    raise
                screen.error(error)
                code = 1
                continue
            code, options["supersede"] = conversation.report(result), False
            if result.status == "waiting":
                break
    return code


def resume(args: Namespace, screen: Screen) -> int:
    with open_records(args) as records:
        check_flags_for_thread(args, records, args.thread)
        with continuing(args, screen, records, args.thread) as conversation:
            return conversation.report(conversation.resume())


@contextlib.contextmanager
def continuing(args: Namespace, screen: Screen, records: Records, thread_id: str) -> Iterator[Conversation]:
    conversation = _conversation(args, screen, records, thread_id)
    if "server" in records.origin_of(thread_id):
        yield conversation
        return
    with agent_of(args, records, thread_id) as agent:
        conversation.records = agent
        if any(vars(args).get(name) for name in LIMITS):
            conversation.budget = agent.settings.budget
        yield conversation


@contextlib.contextmanager
def _ready_for_a_message(args: Namespace, screen: Screen) -> Iterator[Conversation]:
    local = Path("signoff.toml").absolute()
    if local.is_file() and local != user_config_file() and not args.config:
        screen.note("The signoff.toml in this folder is not read unless you pass --config signoff.toml.", "yellow")
    thread_id = f"t_{secrets.token_hex(6)}" if args.thread is None else args.thread
    with open_records(args) as records:
        conversation = _conversation(args, screen, records, thread_id)
        try:
            if "server" in records.origin_of(thread_id):
                raise UsageError(f"A LangGraph server runs thread {thread_id!r}. Send the message through it.")
            opened = agent_of(args, records, thread_id)
        except UnknownThread:
            opened = new_agent(args, records, thread_id)
        with opened as conversation.records:
            yield conversation


def _conversation(args: Namespace, screen: Screen, records: Records, thread_id: str) -> Conversation:
    ask = Prompt(screen, approver(args.by)) if screen.can_ask else None
    return Conversation(records, thread_id, screen, ask, db_flag(args, records))


def _turn_options(args: Namespace) -> dict[str, Any]:
    try:
        context = read_edit(args.context) if args.context else None
    except UsageError:
        raise UsageError("""--context takes a JSON object, such as '{"user": "support"}'.""") from None
    return {"context": context, "supersede": args.supersede}


def _messages(screen: Screen) -> Iterator[str]:
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while (message := screen.read("\n> ").strip()) not in ("/exit", "/quit"):
            if message:
                yield message
