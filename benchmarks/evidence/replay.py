"""Replays the recorded airline conversations through a loopback server, and compares everything with the record."""

import random
import uuid
from collections.abc import Callable
from typing import Any

from langchain_core.messages import convert_to_openai_messages

from benchmarks import airline
from benchmarks.airline import Airline, Conversation
from benchmarks.evidence.findings import Findings, Setting, expect
from signoff import Agent, Budget, Model, tool
from signoff.nodes.thinking.history import NOTE_MARK
from tests.model_server import ModelServer

QUICK_SAMPLE = 20
"""The quick form replays every conversation plainly, and this many with fresh agents."""


def run(setting: Setting) -> Findings:
    findings, conversations = Findings(), airline.load()
    sample = random.Random(setting.seed).sample(conversations, QUICK_SAMPLE) if setting.quick else conversations
    for form, chosen in {"plain": conversations, "fresh agents": sample}.items():
        db = setting.new_db()
        for conversation in chosen:
            with findings.trial(f"{conversation.name} ({form})"):
                counts = _replay(conversation, db, is_fresh=form != "plain")
                findings.figures.update({f"{form}: {name}": count for name, count in counts.items()})
    return findings


def _replay(conversation: Conversation, db: str, is_fresh: bool) -> dict[str, int]:
    backend, thread_id = Airline(conversation), f"{conversation.name}-{uuid.uuid4().hex}"
    with ModelServer(airline.recorded_model([conversation]), routing={"steps": ["Help the customer."]}) as server:

        def new_agent() -> Agent:
            return Agent(
                Model(conversation.name, base_url=server.url),
                tools=[tool(each, read_only=not airline.has_side_effects(each.__name__)) for each in backend.functions],
                system_prompt=airline.policy(),
                budget=Budget(max_repeats=None),
                db=db,
            )

        with _converse(new_agent, backend, thread_id, is_fresh) as agent:
            history, requests = agent.history(thread_id), agent.requests(thread_id)

    recorded = _comparable(conversation.messages)
    effects = [call for call in conversation.calls if airline.has_side_effects(call.tool)]
    expect(not server.rejected, "invalid history", server.rejected)
    expect(backend.calls == conversation.calls, "other calls than recorded", backend.calls)
    expect([(each.tool, each.args) for each in requests] == effects, "other requests than recorded effects", requests)
    stored = _comparable(convert_to_openai_messages(history))
    expect(stored == [*recorded, ("assistant", airline.CLOSING, [])], "other transcript than recorded", stored)
    sent = [_comparable(server.messages(body)[1:]) for body in server.asked("answer")]
    replies = [index for index, (role, _, _) in enumerate(stored) if role == "assistant"]
    expect(sent == [recorded[:index] for index in replies], "other prompts than recorded", sent[-1])
    return {
        "conversations": 1,
        "answers": len(conversation.answers),
        "tool calls": len(backend.calls),
        "requests for a sign-off": len(requests),
    }


def _converse(new_agent: Callable[[], Agent], backend: Airline, thread_id: str, is_fresh: bool) -> Agent:
    """Plays the customer, and an approver who approves everything. Returns the last agent."""
    agent, conversation = new_agent(), backend.conversation
    for message, answer in zip(conversation.customer_messages, conversation.answers, strict=True):
        result = agent.invoke(message, thread_id)
        while result.status == "waiting":
            if is_fresh:
                agent.close()
                agent = new_agent()
            (request,) = agent.pending(thread_id)
            upcoming = conversation.calls[len(backend.calls) :][:1]
            expect(upcoming == [(request.tool, request.args)], "a request is not for the next call", request)
            result = agent.resume(thread_id, request.approve(by="agent desk"))
        expect((result.status, result.output) == ("done", answer), "other answer than recorded", result.output)
    return agent


def _comparable(messages: list[dict[str, Any]]) -> list[tuple[str, str, list[airline.Call]]]:
    """Without what Signoff adds: its notes to the model, and call ids of its own."""
    entries = [(each["role"], each.get("content") or "", airline.calls_in(each)) for each in messages]
    return [entry for entry in entries if not (entry[0] == "user" and entry[1].startswith(NOTE_MARK))]
