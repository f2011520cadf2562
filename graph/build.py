"""Wires the nodes into a graph."""

from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._runnable import RunnableCallable
from langgraph.constants import START
from langgraph.graph import StateGraph
from langgraph.pregel._read import ChannelRead

from signoff.core.state import State
from signoff.graph.compiled import SignoffGraph
from signoff.graph.edges import EDGES, next_node
from signoff.graph.step import Changes, as_graph_node
from signoff.middleware.settings import Settings
from signoff.nodes.approve import approve
from signoff.nodes.call_model import call_model
from signoff.nodes.plan import plan
from signoff.nodes.reflect import reflect
from signoff.nodes.route import route
from signoff.nodes.run_tools import run_tools
from signoff.storage.checkpoints import Checkpoints

NODES = [route, plan, call_model, run_tools, approve, reflect]
STEP_LIMIT = 10**9
"""The budget limits a turn, with a result that can be resumed; LangGraph's own limit would raise."""


def build_graph(settings: Settings) -> SignoffGraph:
    builder = StateGraph(State)
    builder.add_edge(START, "route")
    for node in NODES:
        builder.add_node(node.__name__, as_graph_node(node))
        builder.add_conditional_edges(node.__name__, _edge(node.__name__), list(EDGES[node.__name__]))
    compiled = builder.compile(Checkpoints(settings.database), name=settings.name)
    for name, branches in builder.branches.items():  # without LangGraph's own reading of the state for each edge
        compiled.nodes[name].writers.pop()
        compiled.attach_branch(name, *next(iter(branches.items())), with_reader=False)
    fields = {key: value for key, value in vars(compiled).items() if key != "__orig_class__"}
    return SignoffGraph(settings=settings, **fields).with_config(recursion_limit=STEP_LIMIT)


def _edge(node: str) -> Any:
    def choose(update: Any, config: RunnableConfig) -> str:
        """A node hands over the state that it made. After `update_state`, that has to be read."""
        if isinstance(update, Changes):
            return next_node(node, update.state)
        return next_node(node, ChannelRead.do_read(config, select=list(State.__annotations__), fresh=True))

    async def achoose(update: Any, config: RunnableConfig) -> str:
        return choose(update, config)

    return RunnableCallable(choose, achoose, name=f"after_{node}", trace=False)
