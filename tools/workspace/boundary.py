"""Which paths the tools may reach, and which of those hold secrets."""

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
_SECRET_PATH = re.compile(
    r"(?:^|/)(?:\.env(?:rc|[._-](?!example|sample|template)[^/]*)?|id_(?:rsa|dsa|ecdsa|ed25519)(?:_\w+)?|\.ssh|\.aws"
    r"|\.gnupg|\.kube|\.docker|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.htpasswd|\.git-credentials|\.git/config"
    r"|\.?(?:secrets?|credentials)(?:\.(?:json|ya?ml|toml|ini|txt))?)~?(?:/|$)"
    r"|\.(?:env|pem|key|ppk|p12|pfx|jks|tfvars|tfstate)~?$"
)
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----")


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_PATH.search(name.lower()))


def holds_private_key(text: str) -> bool:
    return bool(_PRIVATE_KEY.search(text))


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
        given = self.root / os.path.expanduser(path)
        decomposed = Path(unicodedata.normalize("NFD", str(given)))  # as macOS spells accented names
        if not os.path.lexists(given) and os.path.lexists(decomposed):
            given = decomposed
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
        # Many disks ignore case. A protected link is barred together with its target.
        return {spell(path).lower() for path in paths for spell in (os.path.realpath, os.path.abspath)}


def _is_barred(path: str, barred: set[str]) -> bool:
    path = path.lower()
    return path in barred or bool(_OWN_NAME.fullmatch(os.path.basename(path)))
