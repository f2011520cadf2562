"""What the file tools tell Signoff about a call before it runs."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from signoff.core.errors import ToolError
from signoff.core.text import digest
from signoff.tools.context import ToolContext
from signoff.tools.tool import Callback
from signoff.tools.workspace.boundary import Boundary
from signoff.tools.workspace.files import MAX_FILE_BYTES, plain_errors
from signoff.tools.workspace.secrecy import Secrets, has_secret_name


def true_path(boundary: Boundary, *, reads: bool = True) -> Callback:
    """A `normalize` that resolves `path`."""

    def normalize(call: ToolContext) -> dict[str, Any]:
        given = call.args.get("path", ".")
        name = boundary.name(boundary.resolve(given, call))
        spelled = os.path.relpath(boundary.root / given, boundary.root)
        if reads and has_secret_name(spelled) and name not in Secrets(boundary, call):
            name = spelled  # a link that `Secrets` did not come across: only this spelling marks the secret
        return {**call.args, "path": name}

    return normalize


def asks_for_secrets(boundary: Boundary) -> Callback:
    return lambda call: Secrets(boundary, call).reason(call.args.get("path", "."))


def delicate_reason(name: str, secrets: Secrets) -> str | None:
    """Why a change to this path needs a person, whatever the rules allow."""
    if ".git" in name.lower().split("/"):
        return f"{name} belongs to Git, which keeps the history there and runs programs from it."
    return f"{name} may hold secrets." if name in secrets else None


def trial(attempt: Callable[[ToolContext], object]) -> Callback:
    """A `check` that reports what `attempt` raises."""

    def check(call: ToolContext) -> str | None:
        try:
            with plain_errors():
                attempt(call)
        except ToolError as error:
            return str(error)
        return None

    return check


def state_of(paths: Iterable[Path]) -> str:
    """A fingerprint of these paths and their contents."""
    return digest([(ascii(str(path)), _content_mark(path)) for path in paths])


def _content_mark(path: Path) -> str:
    if not os.path.lexists(path):
        return "missing"
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES and os.access(path, os.R_OK):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
