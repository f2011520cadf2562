"""An order that waits for a sign-off. The model is scripted, so this runs without a key."""

import tempfile
from pathlib import Path

from signoff import Agent, tool
from signoff.testing import ScriptedModel, call


@tool(read_only=True)
def price(item: str) -> float:
    """Looks up the price of an item."""
    return {"oat latte": 32}[item]


@tool
def place_order(item: str, total: float) -> str:
    """Places an order and charges the customer."""
    return f"Ordered one {item} for {total:g}."


model = ScriptedModel(
    [call("price", item="oat latte"), call("place_order", item="oat latte", total=32), "It is on its way."]
)

with (
    tempfile.TemporaryDirectory() as folder,
    Agent(model, tools=[price, place_order], db=Path(folder, "shop.db")) as agent,
):
    result = agent.invoke("One oat latte, please.", thread_id="t1")
    request = agent.pending("t1")[0]
    print(result.status, request.tool, request.args)

    for event in agent.stream_resume("t1", request.approve(by="barista")):
        if event.name == "tool":
            print(event.data.result)
        elif event.name == "token":
            print(event.data, end="")
    print()
