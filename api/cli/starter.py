"""`init`: the files of a first agent."""

import os
from argparse import Namespace
from pathlib import Path

from signoff.cli.screen import Screen, program
from signoff.core.errors import UsageError

AGENT = '''"""Try it with: signoff run --agent agent.py "Refund order A-17." """

import os

from signoff import Agent, ToolError, tool
from signoff.server import served

ORDERS = {"A-17": 25.0, "B-42": 140.0}


@tool(read_only=True)
def find_order(order_id: str) -> str:
    """Looks up what was paid for an order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return f"{ORDERS[order_id]:.2f} was paid for order {order_id}."


@tool  # not declared read-only, so each call waits for a person
def refund(order_id: str, amount: float) -> str:
    """Pays money back to the customer."""
    with open("refunds.log", "a", encoding="utf-8") as log:  # call your payment service here
        print(order_id, amount, file=log)
    return f"Refunded {amount:.2f} for order {order_id}."


agent = Agent(
    os.getenv("SIGNOFF_MODEL", "gpt-5.5"),  # served as OPENAI_BASE_URL and OPENAI_API_KEY say
    tools=[find_order, refund],
    system_prompt="You handle refunds. Look an order up before you refund it.",
)

graph = served(agent)  # what langgraph.json points at
'''
FILES = {
    "agent.py": AGENT,
    "langgraph.json": '{\n  "dependencies": ["."],\n  "graphs": { "agent": "./agent.py:graph" }\n}\n',
}
NEXT = """In that folder, with OPENAI_API_KEY set:
  {signoff} run --agent agent.py "Refund order A-17."
  langgraph dev    # opens Studio; first run pip install ".[studio]" in your clone of Signoff"""


def init(args: Namespace, screen: Screen) -> None:
    folder = Path(args.folder).expanduser().absolute()
    if taken := next((name for name in FILES if os.path.lexists(folder / name)), None):
        raise UsageError(f"{folder / taken} exists, so nothing was written. Name a new folder: signoff init FOLDER.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in FILES.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Name another folder.") from None
    screen.say(f"Wrote {' and '.join(FILES)} in {folder}.\n{NEXT.format(signoff=program())}")
