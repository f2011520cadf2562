"""The `signoff` command. Each subcommand's module is imported only when it runs, to keep start-up quick."""

import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from signoff.cli.parser import build_parser
from signoff.core.errors import UsageError

FAILED, MISUSED, INTERRUPTED, READER_GONE = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows, or an ASCII locale, could not carry the text
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape")  # as in `argv`, so that one check serves both
    try:
        args = build_parser().parse_args(argv)
    except SystemExit as ending:
        return int(ending.code or 0)

    from signoff.cli.screen import Screen

    screen = Screen(as_json=getattr(args, "json", False), debug=args.debug)
    try:
        with screen.stray:
            return pkgutil.resolve_name(f"signoff.cli.{args.handler}")(args, screen) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return READER_GONE
    except Exception as error:
        screen.error(error)
        return MISUSED if isinstance(error, UsageError) else FAILED
