"""The shop: its handbook, its tools and its agent."""

import os
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from signoff.agent import Agent, AnyModel
from signoff.core.text import digest
from signoff.demo.script import scripted_barista
from signoff.tools.calculator import calculator
from signoff.tools.context import ToolContext
from signoff.tools.tool import Tool, tool
from signoff.tools.workspace import Workspace
from signoff.tools.workspace.ranking import best_passages, terms_of

HANDBOOK = {
    "menu.md": "Drink prices: oat latte 32, latte 28, flat white 30, americano 22, espresso 18.",
    "sizes.md": "Sizes: regular adds 0, large adds 4. There is no other size.",
    "points.md": "Loyalty: every 100 points take off 5.",
    "hours.md": "Opening hours: from 7:00 to 19:00, every day.",
}

PROMPT = """You take orders in a coffee shop. Look up prices, sizes and points with search_docs, work out the total \
with calculator, then call place_order. If something is not on the menu, say so and offer the nearest thing. \
Answer in a sentence or two, with the figures that the tools gave."""


@dataclass(frozen=True)
class Order:
    items: str
    total: float


@tool(read_only=True)
def search_docs(query: str) -> str:
    """Searches the shop's handbook: the menu, sizes, loyalty points and opening hours."""
    passages = best_passages(terms_of(query), HANDBOOK.items(), HANDBOOK.__getitem__, 3)
    return "\n".join(each.text for each in passages) or "No passage matches. Try other words."


def _total_was_calculated(call: ToolContext) -> str | None:
    sums = [each.text for each in call.results if each.tool == "calculator" and re.fullmatch(r"[\d.]+", each.text)]
    return None if call.args["total"] in map(float, sums) else "The total must be a result of calculator in this turn."


def _order_tool(till: dict[str, Order]) -> Tool:
    @tool(check=_total_was_calculated, preview=lambda call: f"The customer will be charged {call.args['total']:g}.")
    def place_order(items: str, total: Annotated[float, Field(ge=0)], call: ToolContext) -> str:
        """Places an order and charges the customer.

        Args:
            items: Such as "2 x large oat latte, with 100 points".
            total: What the customer pays.
        """
        number = digest(call.idempotency_key)[:4].upper()
        till[number] = Order(items, total)
        return f"Order {number} is placed: {items}. Charged {total:g}."

    return place_order


def _office_tools(office: str | os.PathLike[str]) -> list[Tool]:
    workspace = Workspace(office)

    @tool
    def send_text(to: str, text: str) -> str:
        """Puts a text message to a phone number in the shop's outbox."""
        with open(workspace.root / "outbox.txt", "a", encoding="utf-8") as outbox:
            outbox.write(f"{to}: {text}\n")
        return f"The text to {to} is in outbox.txt."

    return [workspace.list_files, workspace.delete_file, send_text]


def build_shop(
    model: AnyModel | None = None,
    db: str | os.PathLike[str] | None = None,
    *,
    till: dict[str, Order] | None = None,
    office: str | os.PathLike[str] | None = None,
) -> Agent:
    """The shop's agent, on the scripted model unless another is given.

    Args:
        till: Receives the orders, by number.
        office: A folder in which the agent may list and delete files. Without it, no tool touches a file.
    """
    tools = [search_docs, calculator, _order_tool({} if till is None else till)]
    tools += _office_tools(office) if office else []
    return Agent(model or scripted_barista(), tools=tools, system_prompt=PROMPT, db=db, name="coffee_shop")
