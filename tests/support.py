"""Small readers that many tests share."""

import os
import shutil

from signoff.testing import is_note

UV = os.environ.get("UV") or shutil.which("uv")
"""The one that started the tests need not be on the path."""


def config(thread_id="t"):
    return {"configurable": {"thread_id": thread_id}}


def results(agent, thread_id="t"):
    """The tool results in a thread's transcript."""
    return [message.text for message in agent.history(thread_id) if message.type == "tool"]


def prompts(agent):
    """What a scripted model was sent, for each reply."""
    return agent.settings.model.chat.prompts


def notes(agent):
    """The notes in the last of those."""
    return [message.text for message in prompts(agent)[-1] if is_note(message)]


def assert_valid(messages):
    """Each call is followed by exactly one result, as providers demand."""
    unanswered = set()
    for message in messages:
        if message.type == "tool":
            assert message.tool_call_id in unanswered, f"a result without a call: {message}"
            unanswered.remove(message.tool_call_id)
        else:
            assert not unanswered, f"calls without a result: {unanswered}"
            unanswered = {call["id"] for call in getattr(message, "tool_calls", [])}
    assert not unanswered, f"calls without a result: {unanswered}"
