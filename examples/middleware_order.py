"""Swapping two layers changes what the audit records. The model is scripted, so no key is needed.

python examples/middleware_order.py
"""

import json
import tempfile
from pathlib import Path

from signoff import Agent, tool
from signoff.middleware import Audit, Middleware
from signoff.testing import ScriptedModel, call


@tool(read_only=True)
def list_orders(phone: str, limit: int) -> str:
    """Lists a customer's latest orders."""
    return f"{limit} orders"


class CapLimit(Middleware):
    async def on_acting(self, ctx, call_next):
        ctx.args["limit"] = min(ctx.args["limit"], 20)
        return await call_next(ctx)


with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "audit.jsonl")
    for layers in ([Audit(log), CapLimit()], [CapLimit(), Audit(log)]):
        model = ScriptedModel([call("list_orders", phone="13812345678", limit=500), "Here they are."])
        agent = Agent(model, tools=[list_orders], middleware=layers, db=Path(folder, "orders.db"))
        agent.invoke("Show all my orders.")
        agent.close()

        entries = map(json.loads, log.read_text(encoding="utf-8").splitlines())
        recorded = [entry for entry in entries if entry["type"] == "tool"][-1]
        print(f"[{layers[0].name}, {layers[1].name}] records {recorded['args']} -> {recorded['result']}")
