"""Which paths the tools may reach."""

import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from signoff.core.errors import ToolError
from signoff.tools.context import ToolContext

DIRECT_CALL = ToolContext({}, thread_id="", context={}, idempotency_key="")
"""The context of a tool that is called as a plain function."""

_OWN_NAME = re.compile(r"\.signoff|signoff\.toml|\.signoff-\w+\.tmp")
_DATABASE_SIBLINGS = ("", "-wal", "-shm", "-journal", ".locks", ".lock")
_GENERATED = frozenset({".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__", ".mypy_cache", ".ruff_cache"})


class Boundary:
    def __init__(self, root: Path, protected: Iterable[str | os.PathLike[str]]) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")
        self._protected = [os.path.join(root, os.path.expanduser(each)) for each in protected]

    def name(self, path: str | Path) -> str:
        """The one spelling of a resolved path that models, rules and approvers see."""
        return os.fspath(path)[len(self._prefix) :].replace(os.sep, "/") or "."

    def resolve(self, path: str, call: ToolContext = DIRECT_CALL, *, follow_link: bool = True) -> Path:
        """The true place of a path. With `follow_link=False`, a link at its end stands for itself."""
        if "\0" in path or len(path) > 4096:
            raise ToolError(f"{path!r:.80} is not a path.")
        if Path(path).parts[:1] == ("~",) and not os.path.lexists(self.root / "~"):
            raise ToolError(f"In {path}, ~ does not stand for the home folder. Give a path relative to the workspace.")
        given = _as_on_disk(self.root / path)
        followed, last = (given, "") if follow_link or given.name == ".." else (given.parent, given.name)
        real = os.path.realpath(followed)
        if os.path.realpath(real) != real:  # `realpath` gives up at a loop, and leaves later links unresolved
            raise ToolError(f"{path} leads through a loop of links.")
        target = Path(real, last)
        if not target.is_relative_to(self.root):
            raise ToolError(f"{path} is outside the workspace. Give a path inside it, relative to its top folder.")
        barred = self._barred(call)
        if any(_is_barred(str(each), barred) for each in (target, *target.parents) if each.is_relative_to(self.root)):
            raise ToolError(f"{path} is protected, as are Signoff's own database, logs and configuration.")
        return target

    def walk(self, top: Path, call: ToolContext, *, everything: bool = False) -> Iterator[os.DirEntry[str]]:
        """What a folder holds, shallowest first, following no link.

        Protected paths, unreadable folders and the insides of generated ones are left out, unless the caller needs
        `everything`: then the first two are errors.
        """
        barred = self._barred(call)
        folders = deque([str(top)])
        while folders:
            folder = folders.popleft()
            if not everything and folder != str(top) and not os.access(folder, os.R_OK | os.X_OK):
                continue
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                if not _is_barred(entry.path, barred):
                    yield entry
                    if entry.is_dir(follow_symlinks=False) and (everything or entry.name not in _GENERATED):
                        folders.append(entry.path)
                elif everything:
                    raise ToolError(f"{self.name(top)} holds {self.name(entry.path)}, which is protected.")

    def _barred(self, call: ToolContext) -> set[str]:
        paths = [*self._protected, *(own + sibling for own in call.own_paths for sibling in _DATABASE_SIBLINGS)]
        paths += [os.path.realpath(own) + sibling for own in call.own_paths for sibling in _DATABASE_SIBLINGS]
        # A protected link is barred together with its target.
        return {
            _comparable(spell(_as_on_disk(Path(path))))
            for path in paths
            for spell in (os.path.realpath, os.path.abspath)
        }


def _as_on_disk(path: Path) -> Path:
    """With each accented name spelled as it is stored: macOS decomposes accents, and keyboards do not."""
    if str(path).isascii():
        return path
    found = Path()
    for part in path.parts:
        spellings = (part, unicodedata.normalize("NFC", part), unicodedata.normalize("NFD", part))
        found /= next((each for each in spellings if os.path.lexists(found / each)), part)
    return found


def _comparable(path: str) -> str:
    """Many disks ignore case, and how an accent is encoded."""
    return unicodedata.normalize("NFC", path.lower())


def _is_barred(path: str, barred: set[str]) -> bool:
    path = _comparable(path)
    return path in barred or bool(_OWN_NAME.fullmatch(os.path.basename(path)))
