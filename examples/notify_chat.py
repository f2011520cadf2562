"""Tells a team's chat of new requests and finished runs, with personal data masked.

    CHAT_WEBHOOK_URL=https://chat.example.com/hooks/... python examples/notify_chat.py

The webhook gets `{"text": ...}`. The model here is scripted, so no key is needed.
"""

import html
import os
from collections.abc import Callable
from urllib.parse import quote

import httpx2

from signoff import Agent, Event, Request, RunResult, tool
from signoff.core.masking import mask, mask_clipped
from signoff.core.text import visible
from signoff.testing import ScriptedModel, call


def notify_chat(agent: Agent, webhook_url: str, inbox_url: str = "http://127.0.0.1:8377/") -> Callable[[], None]:
    """Returns the function that stops it. The listener runs beside the agent: a chat that is down fails no run."""

    async def post(event: Event) -> None:
        if text := message(event, inbox_url):
            async with httpx2.AsyncClient(timeout=10) as client:
                response = await client.post(webhook_url, json={"text": text})
            if response.is_error:  # `raise_for_status` would put the webhook's secret URL in the log
                raise RuntimeError(f"The chat answered with {response.status_code}.")

    return agent.on(lambda event: event.name in ("request", "result"), post)


def message(event: Event, inbox_url: str) -> str | None:
    match event.data:
        case Request(kind="outcome") as about:
            news = f"Did {about.tool} happen? Someone has to check"
        case Request() as about:
            news = f"Sign-off needed for {about.tool or 'a task'}"
        case RunResult(status="done" | "stopped") as about if not event.nested:
            news = "Finished" if about.status == "done" else f"Stopped ({about.stop_reason})"
        case _:
            return None
    # The link holds no token, and names the thread only if its id is nothing personal.
    thread = f"#thread={quote(about.thread_id, safe='')}" if mask(about.thread_id) == about.thread_id else ""
    return f"{news}: {quoted(about.task)}\n{inbox_url}{thread}"


def quoted(text: str) -> str:
    """Masked, and set as code, so that a customer's words can neither mention the channel nor pose as a link."""
    line = " ".join(visible(mask_clipped(text, 200)).replace("`", "'").split())
    return f"`{html.escape(line, quote=False)}`"


@tool
def refund(order: str) -> str:
    """Refunds an order."""
    return f"Order {order} is refunded."


if __name__ == "__main__":
    agent = Agent(ScriptedModel([call("refund", order="A-17"), "The refund is on its way."]), tools=[refund])
    notify_chat(agent, os.environ["CHAT_WEBHOOK_URL"])
    waiting = agent.invoke("Please refund order A-17, and write to me at customer@example.com.")
    print(agent.resume(waiting.thread_id, waiting.pending[0].approve(by="support")).output)
