"""One thread with a scripted task, and the people who see it through. Any process can pick it up."""

import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from benchmarks.evidence.findings import Broken, expect
from benchmarks.evidence.world import Boundary, World, receipt
from signoff import Agent, Check, Decision, Request, Rule, UnknownThread
from signoff.testing import ScriptedModel, call, is_note, routing
from tests.support import assert_valid

Way = Literal["agent", "graph"]
Replies = list[list[str]]
"""The calls of each reply, as "tool order". The approver edits the order "edited" and rejects "rejected"."""

TASK, SMALL_TALK, ANSWER = "See to my orders.", "Never mind. How are you?", "That is all."
HELPER = "helper"
MAX_RUNS = 12


@dataclass(frozen=True)
class Script:
    replies: Replies
    helper_replies: Replies = field(default_factory=list)
    risk: str = "low"
    allowed: tuple[str, ...] = ()
    """Tools that a rule allows."""

    @property
    def effects(self) -> dict[str, str]:
        """The tool of each order that is proposed."""
        calls = (each.split() for reply in (*self.replies, *self.helper_replies) for each in reply)
        return {order: tool for tool, order in calls if tool not in ("look", HELPER)}


@dataclass(frozen=True)
class Trial:
    script: Script
    db: str
    folder: Path
    thread_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def world(self) -> World:
        return World(self.folder / f"{self.thread_id}.jsonl")

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread_id}}

    def agent(self, boundary: Boundary = lambda _: None) -> Agent:
        """With default settings."""
        tools, script = self.world.tools(boundary), self.script
        if script.helper_replies:
            helper = Agent(_model(script.helper_replies, "low", boundary), tools=tools, db=self.db, name=HELPER)
            tools = [*tools, helper.as_tool()]
        rules = [Rule("allow", name) for name in script.allowed]
        return Agent(_model(script.replies, script.risk, boundary), tools=tools, rules=rules, db=self.db)

    def finish(self, agent: Agent, way: Way) -> None:
        """Takes the thread from wherever it stands to its answer."""
        advance = {"agent": self._advance_agent, "graph": self._advance_graph}[way]
        for _ in range(MAX_RUNS):
            if (status := self.status(agent)) == "done":
                return
            advance(agent, status is None)
        raise Broken("stuck thread", f"after {MAX_RUNS} runs: {agent.result(self.thread_id)!r:.600}")

    def chat(self, agent: Agent, way: Way) -> None:
        """A new message, which supersedes whatever waits."""
        if way == "agent":
            output = agent.invoke(SMALL_TALK, self.thread_id, supersede=True).output
        else:
            output = agent.graph.invoke({"messages": [SMALL_TALK]}, self.config)["messages"][-1].text
        expect(output == ANSWER, "stuck thread", f"a new message got {output!r}")

    def status(self, agent: Agent) -> str | None:
        try:
            return agent.result(self.thread_id).status
        except UnknownThread:
            return None

    def announce(self, request: Request, decision: Decision) -> Decision:
        """Tells the world of a decision before it is sent, with the arguments that the approver allows."""
        allowed = (decision.args or request.args) if request.kind == "tool" and decision.allows else None
        self.world.append("decision", request=request.id, kind=request.kind, type=decision.type, allowed=allowed)
        return decision

    def _advance_agent(self, agent: Agent, is_new: bool) -> None:
        if is_new:
            agent.invoke(TASK, self.thread_id)
        else:
            agent.resume(self.thread_id, [self._decide(each) for each in agent.pending(self.thread_id)])

    def _advance_graph(self, agent: Agent, is_new: bool) -> None:
        given: Any = {"messages": [TASK]} if is_new else None
        for card in agent.graph.get_state(self.config).interrupts:
            decisions = [self._decide(agent.request(action["id"])) for action in card.value["action_requests"]]
            answers = [decision.model_dump(include={"type", "args", "message"}) for decision in decisions]
            given = Command(resume={card.id: {"decisions": answers}})
        agent.graph.invoke(given, self.config)

    def _decide(self, request: Request) -> Decision:
        order = request.args.get("order", "")
        if request.decision:  # a card can outlive its answer
            return request.decision
        if request.kind == "outcome":
            found = self.world.effects(order)
            decision = request.happened(receipt(found[0]["args"])) if found else request.retry()
        elif order == "edited":
            decision = request.edit({**request.args, "amount": request.args["amount"] + 1})
        else:
            decision = request.reject() if order == "rejected" else request.approve()
        return self.announce(request, decision)


def _model(replies: Replies, risk: str, boundary: Boundary) -> ScriptedModel:
    def bounded(script: Callable[[list[BaseMessage]], Any]) -> Callable[[list[BaseMessage]], Any]:
        def run(messages: list[BaseMessage]) -> Any:
            boundary("before model")
            value = script(messages)
            boundary("after model")
            return value

        return run

    def reply(messages: list[BaseMessage]) -> Any:
        assert_valid(messages)
        if [each.text for each in messages if each.type == "human" and not is_note(each)][-1] == SMALL_TALK:
            return ANSWER
        if (given := sum(each.type == "ai" for each in messages)) < len(replies):
            return [_proposal(*each.split()) for each in replies[given]]
        return "\n".join(each.text for each in messages if each.type == "tool")

    return ScriptedModel(
        bounded(reply),
        routing=bounded(lambda messages: routing(risk="low" if SMALL_TALK in messages[-1].text else risk)),
        check=bounded(lambda _: Check(ok=True)),
    )


def _proposal(tool: str, order: str) -> BaseMessage:
    """A model that is asked again answers differently, so a reply that was lost cannot pass for the one shown."""
    return call(tool, task=order) if tool == HELPER else call(tool, order=order, amount=random.randrange(10**9))
