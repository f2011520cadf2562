"""A stdio server's standard error. It shares a terminal with approvers, so it is treated as a log of Signoff's."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import AsyncIterator
from itertools import islice, takewhile
from typing import TextIO

from signoff.core.concurrency import in_thread
from signoff.core.masking import mask_clipped
from signoff.core.text import visible

_MAX_CHARS = 4000
_MAX_KEY_LINES = 200
_LAST_WORDS_SECONDS = 1
_COLOUR = re.compile(r"\x1b\[[\d;]*m")  # it would join the word after it, and so hide a key from masking
_OPEN_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----$")


@contextlib.asynccontextmanager
async def logged_stderr(command: str) -> AsyncIterator[TextIO]:
    """A pipe whose lines go to the logger `signoff.mcp`."""
    reading, writing = os.pipe()
    relay = asyncio.wrap_future(in_thread(_relay, reading, os.path.basename(command)))
    try:
        with open(writing, "w", encoding="utf-8") as pipe:
            yield pipe
    finally:
        await asyncio.wait([relay], timeout=_LAST_WORDS_SECONDS)  # a child of the server can keep the pipe open


def _relay(reading: int, name: str) -> None:
    with open(reading, encoding="utf-8", errors="replace") as pipe:
        lines = (_COLOUR.sub("", line).rstrip() for line in pipe)
        for line in filter(None, lines):
            if _OPEN_KEY.search(line):  # masking knows a key's lines only by their heading
                line += "".join(takewhile(lambda each: "-----END" not in each, islice(lines, _MAX_KEY_LINES)))
            logging.getLogger("signoff.mcp").warning("[MCP %s] %s", name, visible(mask_clipped(line, _MAX_CHARS)))
