"""The command that brings back what the assistant deleted or overwrote in one turn."""

import os

from signoff.cli.origin import own_origin
from signoff.cli.screen import command_line
from signoff.core.results import RunResult
from signoff.records import Records
from signoff.tools.workspace import Workspace


def undo_command(records: Records, result: RunResult) -> str | None:
    """The newest version comes first, so a file that was changed twice ends as it was before the turn."""
    effects = [step for step in result.steps if step.effect]
    origin = own_origin(records, result.thread_id) if effects else None
    if not (origin and os.path.isdir(root := origin.settings["workspace"] or "")):
        return None
    ids = [
        version.id
        for version in Workspace(root).versions()
        if any(step.started_at <= version.saved_at <= step.ended_at for step in effects)
    ]
    return command_line("restore", "--workspace", root, *ids) if ids else None
