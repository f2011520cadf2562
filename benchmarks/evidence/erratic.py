"""A model that does whatever it is told next, and services that fail in every way."""

import itertools
import threading
from typing import Any

from hypothesis import strategies as st
from langchain_core.messages import AIMessage, BaseMessage

from benchmarks.evidence.world import receipt
from signoff import Agent, Check, ModelError, Tool, ToolContext, ToolError, tool
from signoff.testing import ScriptedModel, call, routing

TIMEOUT = 0.2
FAULTS = st.sampled_from(["none"] * 6 + ["refuses", "loses the request", "loses the answer"] * 2 + ["hangs"])
CALLS = st.tuples(st.sampled_from(["pay", "pay", "book", "ship", "look", "helper", "missing", "again"]), FAULTS)
BATCHES = st.lists(CALLS, min_size=1, max_size=3)
SLIPS = st.sampled_from(["words", "empty", "fails", "bad arguments"])
MOVES = st.builds(lambda first, rest: [first, *rest], BATCHES, st.lists(BATCHES | SLIPS, max_size=3))
"""The model's next replies. After them it answers in words."""


class Erratic:
    def __init__(self) -> None:
        self.moves: list[Any] = []
        self.risk = "low"
        self.prompts: list[list[BaseMessage]] = []
        self.effects: list[tuple[str, dict[str, Any]]] = []
        """The key and arguments of all that happened."""
        self._faults: dict[str, str] = {}
        self._orders = map(str, itertools.count())
        self._last = call("look", order="first", amount=1)
        self._hanging: list[tuple[threading.Event, threading.Thread]] = []

    def agent(self, db: str, request_ttl: float | None) -> Agent:
        model = ScriptedModel(self._reply, routing=lambda _: routing(risk=self.risk), check=Check(ok=True))
        helper = Agent(model, tools=self._tools(), db=db, name="helper")
        return Agent(model, tools=[*self._tools(), helper.as_tool()], db=db, request_ttl=request_ttl)

    def happened(self, key: str) -> list[dict[str, Any]]:
        return [args for own, args in self.effects if own == key]

    def release(self) -> None:
        """The calls that hang take effect after all."""
        while self._hanging:
            go_on, thread = self._hanging.pop()
            go_on.set()
            thread.join()

    def _reply(self, messages: list[BaseMessage]) -> Any:
        self.prompts.append(messages)
        match self.moves.pop(0) if self.moves else "words":
            case "words":
                return "That is all."
            case "empty":
                return ""
            case "fails":
                return ModelError("The server is down.")
            case "bad arguments":
                return call("pay", order=None)
            case batch:
                calls = [{**self._call(*each).tool_calls[0], "id": "same"} for each in batch]
                return AIMessage("", tool_calls=calls)

    def _call(self, name: str, fault: str) -> AIMessage:
        if name == "helper":
            return call(name, task="See to the rest.")
        if name != "again":
            self._faults[order := next(self._orders)] = fault
            self._last = call(name, order=order, amount=1)
        return self._last

    def _perform(self, call: ToolContext) -> str:
        fault = self._faults.pop(call.args["order"], "none")
        if fault == "refuses":
            raise ToolError("The service refused.")
        if fault == "loses the request":
            raise ConnectionError
        if fault == "hangs":
            self._hanging.append((go_on := threading.Event(), threading.current_thread()))
            go_on.wait()
        self.effects.append((call.idempotency_key, call.args))
        if fault == "loses the answer":
            raise ConnectionError
        return receipt(call.args)

    def _find(self, call: ToolContext) -> str | None:
        return next(map(receipt, self.happened(call.idempotency_key)), None)

    def _tools(self) -> list[Tool]:
        def every_time(order: str, amount: int, call: ToolContext) -> str:
            return self._perform(call)

        def once(order: str, amount: int, call: ToolContext) -> str:
            return self._find(call) or self._perform(call)

        return [
            tool(every_time, name="pay", timeout=TIMEOUT),
            tool(once, name="book", timeout=TIMEOUT, idempotent=True),
            tool(every_time, name="ship", timeout=TIMEOUT, lookup=self._find),
            tool(lambda order, amount: "in stock", name="look", read_only=True),
        ]
