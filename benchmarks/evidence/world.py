"""The world outside Signoff: three services, and an append-only file of all that really happened."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from signoff import Tool, ToolContext, tool

Entry = dict[str, Any]
Boundary = Callable[[str], None]
"""Told of each place where a process might die."""


def receipt(args: dict[str, Any]) -> str:
    return f"receipt {args['order']} for {args['amount']}"


@dataclass(frozen=True)
class World:
    path: Path

    def append(self, event: str, **fields: Any) -> None:
        """One system call, so neither a kill nor another process can tear the line."""
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(file, json.dumps({"event": event, **fields}).encode() + b"\n")
        os.close(file)

    def entries(self, *events: str) -> list[Entry]:
        self.path.touch()
        return [entry for entry in map(json.loads, self.path.read_text().splitlines()) if entry["event"] in events]

    def effects(self, order: str) -> list[Entry]:
        return [effect for effect in self.entries("effect") if effect["args"]["order"] == order]

    def tools(self, boundary: Boundary) -> list[Tool]:
        def perform(call: ToolContext) -> str:
            boundary("before effect")
            self.append("effect", key=call.idempotency_key, args=call.args)
            boundary("after effect")
            return receipt(call.args)

        def find(call: ToolContext) -> str | None:
            return next((receipt(e["args"]) for e in self.entries("effect") if e["key"] == call.idempotency_key), None)

        @tool
        def pay(order: str, amount: int, call: ToolContext) -> str:
            """A service with neither a key nor a lookup."""
            return perform(call)

        @tool(idempotent=True)
        def book(order: str, amount: int, call: ToolContext) -> str:
            """A service that acts once for each key."""
            return find(call) or perform(call)

        @tool(lookup=find)
        def ship(order: str, amount: int, call: ToolContext) -> str:
            """A service that acts every time, but can be asked whether it did."""
            return perform(call)

        @tool(read_only=True)
        def look(order: str, amount: int) -> str:
            """Changes nothing."""
            return "in stock"

        return [pay, book, ship, look]
