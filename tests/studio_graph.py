"""A user's own agent, with middleware and a model that is reached over HTTP, for `langgraph dev` to serve."""

import os

from signoff import Agent, Model, ToolContext, tool
from signoff.middleware import Audit, Middleware
from signoff.server import served


@tool
def send(to: str, call: ToolContext) -> str:
    """Sends money."""
    with open(f"{call.thread_id}.sent", "a") as file:
        file.write(f"{to} for {call.context.get('tenant')}\n")
    return f"sent to {to}"


class Lowercase(Middleware):
    async def on_check_permission(self, ctx, call_next):
        ctx.args["to"] = ctx.args["to"].lower()
        return await call_next(ctx)


model = Model("m", base_url=os.environ["TEST_MODEL_URL"])
graph = served(Agent(model, tools=[send], middleware=[Audit("audit.jsonl"), Lowercase()]))
