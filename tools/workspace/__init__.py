"""Tools for the files in one folder."""

from signoff.tools.workspace.backups import Version
from signoff.tools.workspace.workspace import Workspace

__all__ = ["Version", "Workspace"]
