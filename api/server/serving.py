"""Hands an agent's graph to a server."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from signoff.core.errors import UsageError
from signoff.storage.sqlite import Sqlite

if TYPE_CHECKING:
    from signoff.agent import Agent
    from signoff.graph.compiled import SignoffGraph


def served(agent: Agent, url: str | None = None) -> SignoffGraph:
    """The graph for a server, which brings its own checkpointer. The ledger and the locks stay in the agent's `db`.

    `url` is where the server can be reached, if it does not tell the graph itself.
    """
    if isinstance(agent.database, Sqlite) and _may_have_many_workers():
        raise UsageError(
            "This server can run several workers, and they cannot share the SQLite ledger "
            f'{agent.database.location}. Build the agent with db="postgresql://...".'
        )
    return agent.graph.copy({"checkpointer": None, "server_url": url})


def _may_have_many_workers() -> bool:
    """Aegra and LangGraph's production server keep their threads in PostgreSQL, for any worker to pick up."""
    return "aegra_api" in sys.modules or os.environ.get("LANGGRAPH_RUNTIME_EDITION", "inmem") != "inmem"
