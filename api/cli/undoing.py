"""What the assistant's workspace keeps of the files that a thread deleted or overwrote."""

import os
from collections.abc import Sequence

from signoff.cli.origin import own_origin
from signoff.core.results import RunResult
from signoff.records import Records
from signoff.tools.workspace import Version, Workspace


def undo_command(records: Records, result: RunResult) -> str | None:
    """The newest version comes first, so a file that was changed twice ends as it was before the turn."""
    kept = kept_versions(records, [result])
    return kept[0].restore_command(kept[1]) if kept else None


def kept_versions(records: Records, turns: Sequence[RunResult]) -> tuple[Workspace, list[Version]] | None:
    """`turns` are of one thread."""
    effects = [step for turn in turns for step in turn.steps if step.effect]
    origin = own_origin(records, turns[0].thread_id) if effects else None
    if not (origin and os.path.isdir(root := origin.settings["workspace"] or "")):
        return None
    workspace = Workspace(root)
    versions = [
        version
        for version in workspace.versions()
        if any(step.started_at <= version.saved_at <= step.ended_at for step in effects)
    ]
    return (workspace, versions) if versions else None
