"""What the model says. A task states its own script, as in "Do this: read=50 send=0 chunks=40"."""

import json
import random
import re
from typing import Any

Message = dict[str, Any]

CHUNK = 4
"""Characters in a streamed chunk."""

_ALPHABET = (b"      eeeetttaaaooiinnsshhrrdlcumwfgypbvkjxqz,.\n" * 6)[:256]
_TASK = re.compile(r"Do this:((?: \w+=\d+)*)")
_random = random.Random(0)


def prose(length: int) -> str:
    """Random words that never repeat, and that compress less than English does."""
    return f"A{_random.randbytes(length - 2).translate(_ALPHABET).decode()}."


def task(read: int = 0, send: int = 0, chunks: int = 40) -> str:
    """Has the model read pages one by one, then send some reports in one batch, then answer at that length."""
    return f"Do this: read={read} send={send} chunks={chunks}"


def reply(messages: list[Message], form: str | None) -> tuple[str, Message]:
    """The call's purpose, and the reply to it. `form` names the structured output that is asked for."""
    if form == "Check":
        return "check", calling(form, {"ok": True, "problem": ""})
    if form == "TaskRouting":
        wanted, _ = _progress(messages)
        return "route", routing(needs_tools=bool(wanted["read"] or wanted["send"]))
    wanted, results = _progress(messages)
    if results < wanted["read"]:
        return "reply", calling("read_page", {"page": results})
    if results < wanted["read"] + wanted["send"]:
        return "reply", calling("send_report", *({"number": number} for number in range(wanted["send"])))
    return "reply", {"role": "assistant", "content": prose(wanted["chunks"] * CHUNK)}


def routing(needs_tools: bool) -> Message:
    level, steps = ("normal", ["Look up what is needed", "Act on it", "Report"]) if needs_tools else ("simple", [])
    fields = {"level": level, "needs_tools": needs_tools, "risk": "low", "reason": "A routine task.", "steps": steps}
    return calling("TaskRouting", fields)


def calling(name: str, *batch: dict[str, Any]) -> Message:
    calls = [{"type": "function", "function": {"name": name, "arguments": json.dumps(args)}} for args in batch]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _progress(messages: list[Message]) -> tuple[dict[str, int], int]:
    """The latest task, and how many results follow it. A contender that drops history would never finish."""
    results = 0
    for message in reversed(messages):
        results += message["role"] == "tool"
        if message["role"] == "user" and (found := _TASK.findall(str(message["content"]))):
            return {key: int(count) for key, count in re.findall(r"(\w+)=(\d+)", found[-1])}, results
    raise LookupError("no task")
