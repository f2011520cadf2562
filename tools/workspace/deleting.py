"""`delete_file`, which takes many paths so that one sign-off can cover them."""

import os
from itertools import islice
from pathlib import Path
from typing import Any

from signoff.core.errors import ToolError
from signoff.tools.context import ToolContext
from signoff.tools.tool import Tool, tool
from signoff.tools.workspace.backups import Backups, Version
from signoff.tools.workspace.boundary import DIRECT_CALL, Boundary
from signoff.tools.workspace.callbacks import delicate_reason, state_of, trial
from signoff.tools.workspace.files import describe, plain_errors
from signoff.tools.workspace.secrecy import Secrets

MAX_ENTRIES = 20_000


def delete_tool(boundary: Boundary, backups: Backups) -> Tool:
    def targets(call: ToolContext, path: str | list[str]) -> list[Path]:
        paths = [path] if isinstance(path, str) else path
        named = dict.fromkeys(boundary.resolve(each, call, follow_link=False) for each in paths)
        if not named or boundary.root in named:
            raise ToolError("Name the files or folders to delete. The workspace itself cannot be deleted.")
        return [each for each in named if not any(parent in named for parent in each.parents)]

    def doomed(call: ToolContext, path: str | list[str] | None = None) -> list[Path]:
        """Everything that would go, apart from what is gone already."""
        found: list[Path] = []
        for target in filter(os.path.lexists, targets(call, call.args["path"] if path is None else path)):
            found.append(target)
            if target.is_dir() and not target.is_symlink():
                found += map(Path, islice(boundary.walk(target, call, everything=True), MAX_ENTRIES))
            if len(found) > MAX_ENTRIES:
                raise ToolError(f"That is over {MAX_ENTRIES:,} files, too many to show for one sign-off.")
        return found

    def deletable(call: ToolContext, path: str | list[str]) -> list[Path]:
        backups.check_folder()
        named = targets(call, path)
        if missing := [boundary.name(each) for each in named if not os.path.lexists(each)]:
            raise ToolError(f"There is no {', '.join(missing[:20])}. Give exact paths, with no wildcards.")
        doomed(call, path)
        return named

    def normalize(call: ToolContext) -> dict[str, Any]:
        names = [boundary.name(each) for each in targets(call, call.args["path"])]
        return {"path": names if len(names) > 1 else names[0]}

    def ask_if(call: ToolContext) -> str | None:
        secrets = Secrets(boundary, call)
        return next(filter(None, (delicate_reason(boundary.name(each), secrets) for each in doomed(call))), None)

    def preview(call: ToolContext) -> str:
        lines = [f"- {describe(boundary.name(each), each)}" for each in sorted(doomed(call))]
        return "\n".join([f"Deletes {len(lines):,} in all:", *lines, "Copies are kept, and can be restored."])

    def report(deleted: list[Version], named: list[Path], cause: str = "") -> str:
        names = sorted(each.path for each in deleted)
        left = ", ".join(sorted(set(map(boundary.name, named)) - set(names)))
        done = f"Deleted {', '.join(names)}."
        return backups.with_undo(f"{done} NOT deleted: {left}. {cause}" if left else done, deleted)

    def lookup(call: ToolContext) -> str | None:
        deleted = backups.changes_by(call.idempotency_key)
        return report(deleted, targets(call, call.args["path"]), "The call was cut short.") if deleted else None

    @tool(
        normalize=normalize,
        ask_if=ask_if,
        check=trial(lambda call: deletable(call, call.args["path"])),
        preview=preview,
        fingerprint=lambda call: state_of(doomed(call)),
        lookup=lookup,
    )
    @plain_errors()
    def delete_file(path: str | list[str], call: ToolContext = DIRECT_CALL) -> str:
        """Deletes files, or folders with all that they hold. Every call interrupts the user for a sign-off, so name
        everything that should go in ONE call.

        Args:
            path: A file or folder, or a list of them, relative to the workspace. No wildcards.
        """
        named = deletable(call, path)
        deleted: list[Version] = []
        for target in named:
            try:
                deleted.append(backups.delete(target, call.idempotency_key))
            except OSError as error:
                if not deleted:
                    raise
                return report(deleted, named, f"{error.strerror}.")  # a `ToolError` would say that nothing went
        return report(deleted, named)

    return delete_file
