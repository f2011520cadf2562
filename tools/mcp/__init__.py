"""Tools from an MCP server. The SDK and LangChain load on first use, so a configuration can name a server cheaply."""

from signoff.tools.mcp.server import McpServer

__all__ = ["McpServer"]
