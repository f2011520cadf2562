"""Reading text files, and handing text to a model a page at a time."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from signoff.core.errors import ToolError
from signoff.core.text import storable, visible

MAX_FILE_BYTES = 50_000_000
PAGE_CHARS = 12_000
_AS_TYPED = dict(zip("‘’“”\u00a0，：；！？（）", "''\"\" ,:;!?()", strict=True))


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turns the system's errors into ones that tell a model the cause."""
    try:
        yield
    except OSError as error:
        name = f": {os.path.basename(error.filename)}" if error.filename else ""
        raise ToolError(f"{error.strerror or error}{name}.") from None


def read_text(path: str | Path, name: str) -> str:
    """A file's text as it is stored, with its byte-order mark and line endings."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        raise ToolError(f"There is no file {name}. list_files shows what there is.") from None
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{name} is {'a folder' if stat.S_ISDIR(status.st_mode) else 'not an ordinary file'}.")
    if status.st_size > MAX_FILE_BYTES:
        raise ToolError(f"{name} has {status.st_size:,} bytes, over the limit of {MAX_FILE_BYTES:,}.")
    with open(path, "rb", buffering=0) as file, contextlib.suppress(UnicodeDecodeError):
        start = file.read(65_536)  # enough to turn a photo or a film away without reading it all
        if b"\0" not in start:
            return (start + file.read()).decode()
    raise ToolError(f"{name} is not UTF-8 text: it is binary, or in another encoding such as UTF-16 or GBK.")


def plain(text: str) -> str:
    """Text as a model sees it: no byte-order mark, and `\\n` at the end of a line."""
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def as_typed(text: str) -> str:
    """Text of the same length, with a keyboard's quotes, spaces and punctuation, as models tend to retype them."""
    for printed, typed in _AS_TYPED.items():  # many times quicker than `translate`
        text = text.replace(printed, typed)
    return text


def describe(name: str, path: str | os.PathLike[str]) -> str:
    """One line about a file, folder or link, which no name can break in two."""
    name = visible(name).replace("\n", "\\n")
    if os.path.islink(path):
        return f"{name} (link)"
    return f"{name}/" if os.path.isdir(path) else f"{name} ({os.path.getsize(path):,} bytes)"


def first_page(lines: Iterable[str]) -> tuple[list[str], bool]:
    """As many lines as fit on a page, and whether more follow."""
    page: list[str] = []
    size = 0
    for line in lines:
        if (size := size + len(line) + 1) > PAGE_CHARS:
            return page, True
        page.append(storable(line))
    return page, False
