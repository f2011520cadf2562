"""A server's settings, and how its tools become Signoff's."""

from __future__ import annotations

import asyncio
import functools
import importlib.util
import re
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, Field, model_validator

from signoff.core.errors import OutcomeUnknown, ToolError, UsageError
from signoff.tools.mcp.link import Link, on_mcp_loop

if TYPE_CHECKING:
    from mcp import types

    from signoff.tools.tool import Tool


class McpServer(BaseModel, extra="forbid", hide_input_in_errors=True):
    """A server's settings, and one lasting connection to it, which opens when it is first needed."""

    command: str | None = None
    """The program of a stdio server."""
    args: list[str] = []
    env: dict[str, str] = Field(default={}, repr=False)
    """Added to the few variables that the program inherits, such as PATH and HOME."""
    cwd: str | None = None
    url: str | None = Field(default=None, pattern=r"^https?://", repr=False)
    """The address of a streamable HTTP server."""
    headers: dict[str, str] = Field(default={}, repr=False)
    read_only: list[str] = []
    """Tools, by the server's names for them, that run without a sign-off."""
    trust_hints: bool = False
    """Believe the server when it calls a tool read-only or idempotent."""
    prefix: str = Field(default="", pattern=r"^[A-Za-z0-9_-]{0,32}$")
    """Goes before each tool's name, as in `github_`."""
    timeout: float = Field(default=300, gt=0)
    """Seconds for a call."""
    connect_timeout: float = Field(default=60, gt=0)

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs either a command or a url")
        if (self.args or self.env or self.cwd) if self.url else self.headers:
            raise ValueError("args, env and cwd go with a command, and headers with a url")
        return self

    @functools.cached_property
    def _link(self) -> Link:
        if importlib.util.find_spec("mcp") is None:
            raise UsageError('MCP servers need an extra. In your clone of Signoff, run: pip install ".[mcp]"')
        return Link(self)

    def tools(self) -> list[Tool]:
        """Connects, and returns the server's tools. It works in async code too, where `atools` blocks nothing."""
        return on_mcp_loop(self._tools(self._link)).result()

    async def atools(self) -> list[Tool]:
        return await asyncio.wrap_future(on_mcp_loop(self._tools(self._link)))

    def close(self) -> None:
        """Ends the connection and a stdio server's process, as the exit of Python would. A later call reconnects."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await asyncio.wrap_future(on_mcp_loop(self._link.disconnect()))

    async def _tools(self, link: Link) -> list[Tool]:
        try:
            offered = await link.list_tools()
        except ToolError as error:
            raise UsageError(str(error)) from error.__cause__
        names = [each.name for each in offered]
        if unknown := set(self.read_only) - set(names):
            raise UsageError(f"read_only names {min(unknown)!r}, but {link.name} has only: {', '.join(names)}.")
        tools = [self._tool(link, each) for each in offered]
        if len({each.name for each in tools}) < len(tools):
            raise UsageError(f"Two tools of {link.name} get the same name once it is made fit for a model: {names}.")
        return tools

    def _tool(self, link: Link, offered: types.Tool) -> Tool:
        from signoff.tools.signature import Signature
        from signoff.tools.tool import Tool

        hints = offered.annotations if self.trust_hints else None
        read_only = offered.name in self.read_only or bool(hints and hints.read_only_hint)

        async def call(**args: Any) -> str:
            try:
                return await asyncio.wrap_future(on_mcp_loop(link.call(offered.name, args)))
            except OutcomeUnknown as error:
                if read_only:
                    raise ToolError(str(error)) from None
                raise

        name = re.sub(r"[^A-Za-z0-9_-]", "_", self.prefix + offered.name)[:64]
        description = offered.description or offered.title or ""
        signature = Signature(name, description, {"properties": {}, **offered.input_schema}, call)
        idempotent = bool(hints and hints.idempotent_hint)
        return Tool(name, description, signature, read_only=read_only, timeout=self.timeout, idempotent=idempotent)
