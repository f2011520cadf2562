"""An agent on a LangGraph server: `langgraph dev`, which Studio talks to, or Aegra."""

from signoff.server.resuming import resume_on_server
from signoff.server.serving import served

__all__ = ["resume_on_server", "served"]
