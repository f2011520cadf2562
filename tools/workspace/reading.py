"""`list_files` and `read_file`."""

from itertools import islice
from typing import Annotated

from pydantic import Field

from signoff.core.errors import ToolError
from signoff.tools.context import ToolContext
from signoff.tools.tool import Tool, tool
from signoff.tools.workspace.boundary import DIRECT_CALL, Boundary
from signoff.tools.workspace.callbacks import asks_for_secrets, true_path
from signoff.tools.workspace.files import PAGE_CHARS, describe, first_page, plain, plain_errors, read_text

Position = Annotated[int, Field(ge=1, le=10**9)]


def list_tool(boundary: Boundary) -> Tool:
    @tool(read_only=True, normalize=true_path(boundary))
    @plain_errors()
    def list_files(path: str = ".", start: Position = 1, call: ToolContext = DIRECT_CALL) -> str:
        """Lists the files in a folder of the workspace and in its subfolders, shallowest first.

        Args:
            path: Relative to the workspace.
            start: The entry to begin with, to continue a long list.
        """
        entries = islice(boundary.walk(boundary.resolve(path, call), call), start - 1, None)
        page, more = first_page(describe(boundary.name(each.path), each.path) for each in entries)
        if more:
            page.append(f"[There is more: continue with start={start + len(page)}, or list one subfolder.]")
        return "\n".join(page) or f"There are no {'more ' if start > 1 else ''}files in {path}."

    return list_files


def read_tool(boundary: Boundary) -> Tool:
    @tool(read_only=True, normalize=true_path(boundary), ask_if=asks_for_secrets(boundary))
    @plain_errors()
    def read_file(path: str, line: Position = 1, column: Position = 1, call: ToolContext = DIRECT_CALL) -> str:
        """Reads a text file. A long one comes a page at a time. To read several files, call this for all in one reply.

        Args:
            path: Relative to the workspace.
            line: The line to begin with.
            column: Where to begin in that line, if it is longer than a page.
        """
        text = plain(read_text(boundary.resolve(path, call), path))
        total = text.count("\n") + (not text.endswith("\n"))
        if line > total:
            raise ToolError(f"{path} ends at line {total:,}.")
        start = len(text) - len(text.split("\n", line - 1)[-1]) + column - 1
        if len(text) - start <= PAGE_CHARS:
            return text[start:]
        end = text.rfind("\n", start, start + PAGE_CHARS) + 1 or start + PAGE_CHARS
        next_line, next_column = text.count("\n", 0, end) + 1, end - text.rfind("\n", 0, end)
        place = f"line={next_line}" + (f", column={next_column}" if next_column > 1 else "")
        return f"{text[start:end]}\n[The file has {total:,} lines. Continue with {place}.]"

    return read_file
