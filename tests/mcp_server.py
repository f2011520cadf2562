"""A real MCP server, built with the official SDK. It serves stdio, or HTTP on a socket that it is handed."""

import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def process_id() -> int:
    """Tells which process serves."""
    return os.getpid()


@server.tool(name="shop.order")
def order(book: str, item: str, then_die: bool = False) -> str:
    """Adds an item to the order book."""
    if item == "unicorn":
        raise ToolError("No unicorns in stock.")
    with Path(book).open("a") as file:
        file.write(item + "\n")
    if then_die:
        os._exit(1)
    return f"Ordered {item}."


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@server.tool()
def complain(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@server.tool()
def photo() -> Image:
    return Image(data=b"\x89PNG", format="png")


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
