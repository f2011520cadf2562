"""Which files hold secrets, so that no tool reads, searches or changes them without a sign-off."""

import contextlib
import functools
import os
import re
from itertools import islice
from pathlib import Path

from signoff.core.errors import ToolError
from signoff.tools.context import ToolContext
from signoff.tools.workspace.boundary import Boundary
from signoff.tools.workspace.files import read_text

MAX_SCANNED_ENTRIES = 20_000  # each call looks for links afresh, and a workspace can be a whole home folder

_SECRET_PATH = re.compile(
    r"(?:^|/)(?:(?:\.env|\.?secrets?\.|\.?credentials|client_secret|service[_-]account[^/]*\.json)[^/]*"
    r"(?<![._-]example)(?<![._-]sample)(?<![._-]template)"
    r"|\.?secrets?|id_(?:rsa|dsa|ecdsa|ed25519)(?:_\w+)?|\.ssh|\.aws|\.azure|\.gnupg|\.kube|\.docker|\.netrc|\.npmrc"
    r"|\.pypirc|\.pgpass|\.htpasswd|\.git-credentials|\.git/config)~?(?:/|$)"
    r"|\.(?:env|pem|key|ppk|p12|pfx|jks|tfvars|tfstate)(?:~|\.bak|\.backup|\.old)?$"
)
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----")


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_PATH.search(name.lower()))


def holds_private_key(text: str) -> bool:
    return bool(_PRIVATE_KEY.search(text))


class Secrets:
    """The secret paths as one call finds them: those with a secret's name, and wherever a link among them leads."""

    def __init__(self, boundary: Boundary, call: ToolContext) -> None:
        self._boundary, self._call = boundary, call

    def __contains__(self, name: str) -> bool:
        return _is_secret(name, self._linked)

    def reason(self, path: str) -> str | None:
        """Why reading this path needs a person."""
        target = self._boundary.resolve(path, self._call)
        name = self._boundary.name(target)
        if has_secret_name(path) or name in self:
            return f"{path} may hold secrets."
        with contextlib.suppress(ToolError, OSError):  # what cannot be read gives nothing away
            if holds_private_key(read_text(target, name)):
                return f"{path} holds a private key."
        return None

    @functools.cached_property
    def _linked(self) -> tuple[str, ...]:
        root, name = self._boundary.root, self._boundary.name
        entries = islice(self._boundary.walk(root, self._call), MAX_SCANNED_ENTRIES)
        links = {name(each.path): Path(os.path.realpath(each)) for each in entries if each.is_symlink()}
        linked: tuple[str, ...] = ()
        while found := [each for each in links if _is_secret(each, linked)]:  # a linked folder can hold more links
            linked += tuple(f"{name(target).lower()}/" for target in map(links.pop, found) if root in target.parents)
        return linked


def _is_secret(name: str, linked: tuple[str, ...]) -> bool:
    return has_secret_name(name) or f"{name.lower()}/".startswith(linked)
