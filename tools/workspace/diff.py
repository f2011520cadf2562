"""A unified diff, in time that stays bounded for long files."""

import difflib
import operator
import re
from itertools import takewhile

CONTEXT_LINES = 3
_MAX_COMPARISONS = 10_000_000  # difflib is quadratic at best


def unified_diff(before: str, after: str, old_name: str, new_name: str) -> str:
    old, new = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (before, after))
    head = max(0, _shared_lines(old, new) - CONTEXT_LINES)
    old, new = old[head:], new[head:]
    room = min(len(old), len(new)) - _shared_lines(old, new)
    tail = max(0, min(room, _shared_lines(old[::-1], new[::-1])) - CONTEXT_LINES)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    if len(old) * len(new) <= _MAX_COMPARISONS:
        body = list(difflib.unified_diff(old, new, n=CONTEXT_LINES))[2:]
    else:
        body = _line_by_line(old, new)
    return f"--- {old_name}\n+++ {new_name}\n" + "".join(_finished(line, head) for line in body)


def _shared_lines(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, old, new)))


def _line_by_line(old: list[str], new: list[str]) -> list[str]:
    """A true diff, though not always the shortest."""
    if len(old) != len(new):
        return [f"@@ -1,{len(old)} +1,{len(new)} @@\n", *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    changed = ((number, pair) for number, pair in enumerate(zip(old, new, strict=True), 1) if pair[0] != pair[1])
    return [line for number, (was, now) in changed for line in (f"@@ -{number} +{number} @@\n", f"-{was}", f"+{now}")]


def _finished(line: str, skipped: int) -> str:
    if line.startswith("@@"):
        return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
    return line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
