"""Stands in for a model. Each reply is a function of the prompt alone, and every price comes from a tool's result."""

import re
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from signoff.core.schemas import TaskRouting
from signoff.testing import ScriptedModel, call, is_note, routing

ABILITIES = (
    "I am a scripted model, so I follow only a few requests. Try:\n"
    "- Two large oat lattes; use 100 points.\n"
    "- One giant flat white.\n"
    "- What is on the menu?\n"
    "- Delete every .md file and text a summary to 415-555-0134."
)
ONE_AT_A_TIME = "I am a scripted model, and can follow one kind of drink at a time. Which would you like first?"
_COUNTS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_DRINK = re.compile(
    rf"(?:\b(?P<count>[1-9]\d{{0,2}}|{'|'.join(_COUNTS)}) (?:x )?)?"
    r"(?:\b(?P<size>tiny|small|regular|medium|extra large|large|huge|giant|tall|grande|venti) )?"
    r"\b(?P<drink>(?:oat |soy |almond |iced )?latte|flat white|americano|espresso|cappuccino|mocha|tea)s?\b"
)
_QUESTION = re.compile(r"\b(menu|prices?|cost|how much|sizes?|hours|open)\b")
_CLEAR_OUT = re.compile(r"\bdelete\b.{0,40}\.md\b")

Reply = str | AIMessage | list[str | AIMessage]


@dataclass(frozen=True)
class Turn:
    """The user's latest message, and the result of each tool that was called since."""

    task: str
    results: dict[str, ToolMessage]


def scripted_barista() -> ScriptedModel:
    return ScriptedModel(_reply, routing=_route, model_name="scripted-barista")


def _route(prompt: list[BaseMessage]) -> TaskRouting:
    task = _plain(prompt[-1].text.rpartition("Latest:\n")[2])
    if _CLEAR_OUT.search(task):
        steps = ["List the files.", "Delete those that end in .md.", "Text a summary."]
        return routing("normal", "high", reason="It deletes files and sends a message out.", steps=steps)
    if _QUESTION.search(task):
        return routing("simple", needs_tools=True, reason="A question about the shop.")
    if _DRINK.search(task):
        steps = ["Look up the prices.", "Work out the total.", "Place the order."]
        return routing("normal", "medium", reason="An order charges the customer.", steps=steps)
    return routing("simple", reason="No tool is needed.")


def _reply(prompt: list[BaseMessage]) -> Reply:
    turn = _latest_turn(prompt)
    if failed := next((name for name, result in turn.results.items() if result.status == "error"), None):
        return f"I stopped, as {failed} did not go through.\n{turn.results[failed].text}"
    if _CLEAR_OUT.search(turn.task):
        return _clear_out(turn)
    if _QUESTION.search(turn.task):
        found = turn.results.get("search_docs")
        return found.text if found else call("search_docs", query=turn.task[:200])
    if drinks := list(_DRINK.finditer(turn.task)):
        return _order(turn, drinks[0]) if len(drinks) == 1 else ONE_AT_A_TIME
    return ABILITIES


def _latest_turn(prompt: list[BaseMessage]) -> Turn:
    task, names, results = "", {}, dict[str, ToolMessage]()
    for message in prompt:
        if isinstance(message, AIMessage):
            names = {each["id"]: each["name"] for each in message.tool_calls}
        elif isinstance(message, ToolMessage):
            results[names[message.tool_call_id]] = message
        elif message.type == "human" and not is_note(message):
            task, results = _plain(message.text), {}
    return Turn(task, results)


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _order(turn: Turn, wanted: re.Match[str]) -> Reply:
    drink, size, written = wanted["drink"], wanted["size"] or "regular", wanted["count"] or "1"
    count = int(written) if written.isdigit() else _COUNTS.index(written) + 1
    points = int(found[1].replace(",", "")) if (found := re.search(r"\b(\d[\d,]{0,8}) points", turn.task)) else 0
    if placed := turn.results.get("place_order"):
        return placed.text if placed.text.startswith("Not run") else f"{placed.text}\nEnjoy!"
    if "search_docs" not in turn.results:
        return call("search_docs", query=f"{drink} price, {size} size" + (", points" if points else ""))

    handbook = turn.results["search_docs"].text
    prices = dict(re.findall(r"[:,] ([a-z ]+) (\d+)(?=[,.])", handbook.partition("Drink prices")[2].split("\n")[0]))
    extras = dict(re.findall(r"(\w+) adds (\d+)", handbook))
    if drink not in prices:
        return f"There is no {drink} on the menu. Would you like one of these: {', '.join(prices)}?"
    revision = []
    if size not in extras:
        asked, size = size, "regular" if size in ("tiny", "small", "medium", "tall") else "large"
        revision = [f"There is no {asked} size, only {' and '.join(extras)}. New plan: offer a {size}."]
    if "calculator" not in turn.results:
        expression = f"{count} * ({prices[drink]} + {extras[size]})"
        if rate := re.search(r"(\d+) points take off (\d+)", handbook):
            expression = f"max(0, {expression} - {points} // {rate[1]} * {rate[2]})" if points else expression
        return [*revision, call("calculator", expression=expression)]
    items = f"{count} x {size} {drink}" + (f", with {points} points" if points else "")
    return call("place_order", items=items, total=float(turn.results["calculator"].text))


def _clear_out(turn: Turn) -> Reply:
    if "list_files" not in turn.results:
        return call("list_files")
    if not (names := re.findall(r"^\S+\.md\b", turn.results["list_files"].text, re.MULTILINE)):
        return "There is no .md file to delete."
    if "delete_file" not in turn.results:
        return call("delete_file", path=names)
    summary = turn.results["delete_file"].text.partition(" The user can undo")[0]
    number = re.search(r"[+(]?\d[\d() -]{5,20}\d", turn.task)
    if not number:
        return f"{summary} Which number should I text?"
    if "send_text" not in turn.results:
        return call("send_text", to=number[0], text=summary)
    return f"{summary} {turn.results['send_text'].text}"
