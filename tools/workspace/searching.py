"""`search_files`, which finds exact text, and `search_docs`, which ranks passages."""

import math
import os
import re
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from signoff.core.errors import ToolError
from signoff.tools.context import ToolContext
from signoff.tools.tool import Tool, tool
from signoff.tools.workspace.boundary import DIRECT_CALL, Boundary
from signoff.tools.workspace.callbacks import asks_for_secrets, true_path
from signoff.tools.workspace.files import first_page, plain, plain_errors, read_text
from signoff.tools.workspace.ranking import best_passages, folded, terms_of
from signoff.tools.workspace.secrecy import Secrets, holds_private_key

MAX_PATTERN_CHARS = 1000
REGEX_SECONDS_PER_FILE = 1.0
REGEX_SECONDS = 20.0
LINE_CHARS = 300
PASSAGES = 5

Finder = Callable[[str], Iterator[tuple[int, int]]]
"""Gives the line and column, from 0, of the first match in each line of a text."""


class _Texts:
    """The text files under a path, with a count of those that were left out."""

    def __init__(self, boundary: Boundary, call: ToolContext, path: str, glob: str = "*") -> None:
        self._boundary, self._call, self._glob = boundary, call, glob.lower().replace("**/", "*")
        self._top = boundary.resolve(path, call)
        self._secrets = Secrets(boundary, call)
        # A call that names a secret has had its sign-off.
        self._with_secrets = self._secrets.reason(path) is not None
        self._left_out: Counter[str] = Counter()

    def __iter__(self) -> Iterator[tuple[str, str]]:
        if not self._top.is_dir():
            name = self._boundary.name(self._top)
            yield name, self.read(name)
            return
        for entry in self._boundary.walk(self._top, self._call):
            name = self._boundary.name(entry.path)
            if not (entry.is_file(follow_symlinks=False) and self._is_wanted(name.lower())):
                continue
            try:
                text = self.read(name)
            except (ToolError, OSError):
                self._left_out["are not UTF-8 text, too large or unreadable"] += 1
                continue
            if self._with_secrets or not (name in self._secrets or holds_private_key(text)):
                yield name, text
            else:
                self._left_out["may hold secrets"] += 1

    def read(self, name: str) -> str:
        return plain(read_text(os.path.join(self._boundary.root, name), name))

    def notes(self) -> list[str]:
        return [f"[Files not searched because they {why}: {count:,}.]" for why, count in self._left_out.items()]

    def _is_wanted(self, name: str) -> bool:
        return self._glob == "*" or fnmatchcase(name, self._glob) or fnmatchcase(name, f"*/{self._glob}")


def search_files_tool(boundary: Boundary) -> Tool:
    @tool(read_only=True, normalize=true_path(boundary), ask_if=asks_for_secrets(boundary))
    @plain_errors()
    def search_files(
        query: str, path: str = ".", glob: str = "*", regex: bool = False, call: ToolContext = DIRECT_CALL
    ) -> str:
        """Finds the lines that contain some text, ignoring case, and the files that have it in their name.

        Args:
            query: The exact text to find.
            path: The folder or file to search, relative to the workspace.
            glob: Search only files with such a name, as in `*.md`.
            regex: Read the query as a regular expression.
        """
        if not 0 < len(query) <= MAX_PATTERN_CHARS:
            raise ToolError(f"The query must have 1 to {MAX_PATTERN_CHARS:,} characters.")
        texts = _Texts(boundary, call, path, glob)
        page, more = first_page(_matching_lines(texts, _regex_finder(query) if regex else _text_finder(query)))
        if more:
            page.append("[There are more matches. Narrow the query, path or glob.]")
        return "\n".join([*(page or ["No matches."]), *texts.notes()])

    return search_files


def search_docs_tool(boundary: Boundary) -> Tool:
    @tool(read_only=True, normalize=true_path(boundary), ask_if=asks_for_secrets(boundary))
    @plain_errors()
    def search_docs(query: str, path: str = ".", call: ToolContext = DIRECT_CALL) -> str:
        """Finds the passages of the documents that best fit a question, best first, with their file and line.

        Args:
            query: A question or some keywords, in the documents' language.
            path: The folder or file to search. Leave it out to search everything.
        """
        if not (terms := terms_of(query[:MAX_PATTERN_CHARS])):
            raise ToolError("The query has no words to search for.")
        texts = _Texts(boundary, call, path)
        found, _ = first_page(
            f"{each.file}:{each.line}\n{each.text}" for each in best_passages(terms, texts, texts.read, PASSAGES)
        )
        return "\n\n".join([*(found or ["No passage matches. Try other words."]), *texts.notes()])

    return search_docs


def _matching_lines(texts: _Texts, find: Finder) -> Iterator[str]:
    for name, text in texts:
        if any(find(name)):
            yield f"{name} (the name matches)"
        lines: list[str] = []
        for number, column in find(text):
            lines = lines or text.split("\n")
            line = lines[number]
            start = max(0, min(column - LINE_CHARS // 3, len(line) - LINE_CHARS))
            end = start + LINE_CHARS
            yield f"{name}:{number + 1}: {'…' * (start > 0)}{line[start:end]}{'…' * (end < len(line))}"


def _places(text: str, search: Callable[[int], int]) -> Iterator[tuple[int, int]]:
    """`search` gives the next match from a position, or -1."""
    line = start = 0
    while start < len(text) and 0 <= (found := search(start)) < len(text) + (not text.endswith("\n")):
        line += text.count("\n", start, found)
        yield line, found - text.rfind("\n", 0, found) - 1
        line, start = line + 1, text.find("\n", found) + 1 or len(text)


def _text_finder(query: str) -> Finder:
    needle = folded(plain(query))

    def find(text: str) -> Iterator[tuple[int, int]]:
        haystack = folded(text)
        return _places(haystack, lambda start: haystack.find(needle, start))

    return find


def _regex_finder(query: str) -> Finder:
    import regex  # unlike `re`, it can be given a time limit, and lets other threads run

    # The library writes counted repeats out when it compiles them, which no time limit covers.
    if math.prod(int(count) or 1 for count in re.findall(r"\{\s*(\d+)", query)) > 100_000:
        raise ToolError("The counts in {} are too large. Use + or * instead.")
    try:
        pattern = regex.compile(unicodedata.normalize("NFC", query), regex.IGNORECASE | regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"The query is not a regular expression: {error}.") from None
    deadline = time.monotonic() + REGEX_SECONDS

    def search(text: str, start: int) -> int:
        seconds = min(REGEX_SECONDS_PER_FILE + len(text) / 1e7, deadline - time.monotonic())
        try:
            match = pattern.search(text, start, timeout=max(seconds, 0), concurrent=True)
        except (TimeoutError, MemoryError):
            raise ToolError("The regular expression takes too long. Simplify it, or search fewer files.") from None
        return match.start() if match else -1

    def find(text: str) -> Iterator[tuple[int, int]]:
        haystack = unicodedata.normalize("NFC", text)
        return _places(haystack, lambda start: search(haystack, start))

    return find
