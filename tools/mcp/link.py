"""The lasting connection to a server, and the event loop that it lives on."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from signoff.core.errors import OutcomeUnknown, ToolError
from signoff.core.text import to_json
from signoff.tools.mcp.stderr import logged_stderr

if TYPE_CHECKING:
    from mcp import Client, types

    from signoff.tools.mcp.server import McpServer

T = TypeVar("T")


class Link:
    """The connection. Its coroutines run on the MCP loop alone."""

    def __init__(self, server: McpServer) -> None:
        self._server = server
        # A URL's path, query or user can hold a key.
        self.name = f"the MCP server {server.command or urlsplit(server.url or '').netloc.rpartition('@')[2]}"
        self._changing = asyncio.Lock()
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._release = asyncio.Event()

    async def list_tools(self) -> list[types.Tool]:
        client, tools, cursor = await self._live_client(), [], None
        async with self._reaching():
            while True:
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools

    async def call(self, name: str, args: dict[str, Any]) -> str:
        from mcp import MCPError, types

        client = await self._live_client()
        try:
            result = await client.call_tool(name, args)
        except Exception as error:
            if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise ToolError(f"The call was refused by {self.name}: {error}") from None
            raise OutcomeUnknown(f"No result came from {self.name}: {_cause(error)}") from error
        text = "\n".join(map(_as_text, result.content))
        if not text and result.structured_content is not None:
            text = to_json(result.structured_content)
        if result.is_error:
            raise ToolError(text or "The tool failed, and gave no reason.")
        return text

    def close(self) -> None:
        on_mcp_loop(self.disconnect()).result()

    async def disconnect(self) -> None:
        if holder := self._holder:
            self._client = self._holder = None
            self._release.set()
            await asyncio.wait([holder])

    async def _live_client(self) -> Client:
        """Asks something harmless first. Otherwise a server that died while idle would leave an outcome unknown."""
        if tried := self._client:
            with contextlib.suppress(Exception):
                await tried.list_tools()
                return tried
        async with self._changing:
            if self._client is None or self._client is tried:
                await self.disconnect()
                self._client = await self._connect()
            return self._client

    async def _connect(self) -> Client:
        opened: asyncio.Future[Client] = asyncio.Future()
        self._release = asyncio.Event()
        self._holder = holder = asyncio.create_task(self._hold(opened, self._release))
        try:
            async with self._reaching():
                return await opened
        except BaseException:
            if opened.cancelled():
                holder.cancel()
            await self.disconnect()
            raise
        finally:
            atexit.unregister(self.close)
            atexit.register(self.close)

    async def _hold(self, opened: asyncio.Future[Client], release: asyncio.Event) -> None:
        """The SDK's connections must be opened and closed by one task."""
        from mcp import Client

        try:
            async with contextlib.AsyncExitStack() as stack:
                client = Client(await self._transport(stack), cache=None, validate_tool_results=False)
                opened.set_result(await stack.enter_async_context(client))
                await release.wait()
        except Exception as error:
            if not opened.done():  # later failures reach the calls that they affect
                opened.set_exception(error)

    async def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        import httpx2
        from mcp import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        if server.command:
            program = StdioServerParameters(command=server.command, args=server.args, env=server.env, cwd=server.cwd)
            return stdio_client(program, await stack.enter_async_context(logged_stderr(server.command)))
        http = httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(server.connect_timeout, read=None))
        return streamable_http_client(str(server.url), http_client=await stack.enter_async_context(http))

    @contextlib.asynccontextmanager
    async def _reaching(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._server.connect_timeout):
                yield
        except TimeoutError:
            raise ToolError(f"No answer from {self.name} in {self._server.connect_timeout:g} seconds.") from None
        except Exception as error:
            raise ToolError(f"Cannot connect to {self.name}: {_cause(error)}") from error


def _as_text(block: types.ContentBlock) -> str:
    content = block.resource if block.type == "resource" else block
    if (text := getattr(content, "text", None)) is not None:
        return str(text)
    about = " ".join(str(each) for key in ("mime_type", "uri") if (each := getattr(content, key, None)))
    return f"[{block.type} not shown: {about}]"


def _cause(error: BaseException) -> str:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else str(error) or type(error).__name__


@functools.cache
def _mcp_loop(process_id: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="signoff-mcp", daemon=True).start()
    return loop


_starting = threading.Lock()


def on_mcp_loop(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Connections live on a loop of their own, since they outlast the loops and runs that use them."""
    with _starting:
        loop = _mcp_loop(os.getpid())
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, loop)
