"""Where the run goes after each node. A stop leads to the end from anywhere."""

from langgraph.constants import END

from signoff.core.messages import answer_index, open_calls
from signoff.core.state import State

EDGES = {
    "route": ["plan", "approve", END],
    "plan": ["call_model", END],
    "call_model": ["run_tools", "reflect", END],
    "run_tools": ["call_model", "approve", END],
    "approve": ["route", "run_tools", END],
    "reflect": ["call_model", END],
}


def next_node(node: str, state: State) -> str:
    turn, messages = state.get("turn", {}), state["messages"]
    if turn.get("stop"):
        return END
    match node:
        case "route":
            return "approve" if turn.get("waiting") else "plan"
        case "call_model":
            return "run_tools" if open_calls(messages) else "reflect"
        case "run_tools":
            return "approve" if turn.get("waiting") else "call_model"
        case "approve":
            return turn["asker"]
        case "reflect":
            return "call_model" if messages[answer_index(messages)].response_metadata.get("withdrawn") else END
        case _:
            return "call_model"
