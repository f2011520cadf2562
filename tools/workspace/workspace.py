"""The tools for one folder, and the way back from what they deleted or overwrote."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from signoff.core.errors import ToolError, UsageError
from signoff.tools.calculator import calculator
from signoff.tools.tool import Tool
from signoff.tools.workspace.backups import Backups, Version
from signoff.tools.workspace.boundary import DIRECT_CALL, Boundary
from signoff.tools.workspace.commands import command_tool
from signoff.tools.workspace.deleting import delete_tool
from signoff.tools.workspace.files import plain_errors
from signoff.tools.workspace.reading import list_tool, read_tool
from signoff.tools.workspace.searching import search_docs_tool, search_files_tool
from signoff.tools.workspace.writing import edit_tool, write_tool


class Workspace:
    """`Agent(model, tools=Workspace("notes").tools)`. Each tool is also an attribute."""

    def __init__(
        self, root: str | os.PathLike[str], *, commands: bool = False, protected: Sequence[str | os.PathLike[str]] = ()
    ) -> None:
        """`commands` adds `run_command`. `protected` names files and folders that the file tools must not touch."""
        self.root = Path(os.path.realpath(os.path.expanduser(root)))
        if not self.root.is_dir():
            raise UsageError(f"The workspace {os.fspath(root)!r} is not a folder.")
        if isinstance(protected, str):
            raise UsageError(f"protected= takes a list of paths: [{protected!r}].")
        self._backups = Backups(self.root)
        self._boundary = Boundary(self.root, [self._backups.folder, *protected])
        self.list_files = list_tool(self._boundary)
        self.read_file = read_tool(self._boundary)
        self.search_files = search_files_tool(self._boundary)
        self.search_docs = search_docs_tool(self._boundary)
        self.calculator = calculator
        self.write_file = write_tool(self._boundary, self._backups)
        self.edit_file = edit_tool(self._boundary, self._backups)
        self.delete_file = delete_tool(self._boundary, self._backups)
        if commands:
            self.run_command = command_tool(self.root)
        self.tools = [each for each in vars(self).values() if isinstance(each, Tool)]

    def versions(self, path: str | None = None) -> list[Version]:
        """What was deleted or overwritten, newest first: everything, or the versions of one path."""
        try:
            versions = self._backups.versions()
        except ToolError:  # a linked folder, in which Signoff keeps nothing
            return []
        if path is None:
            return versions
        wanted = Path(os.path.normpath(self.root / path))
        return [each for each in versions if self._backups.content_of(each, wanted)]

    def deleted_under(self, folder: str) -> list[Version]:
        """The newest version of each path that was deleted inside a folder and is still missing, newest first."""
        top = Path(os.path.normpath(self.root / folder))
        found: dict[Path, Version] = {}
        for version in self.versions():
            path = self.root / version.path
            if version.action != "deleted" or top not in path.parents or os.path.lexists(path):
                continue
            if not any(self._backups.content_of(found[each], path) for each in (path, *path.parents) if each in found):
                found[path] = version
        return list(found.values())

    @property
    def backup_folder(self) -> Path:
        return self._backups.folder

    def restore_command(self, versions: Iterable[Version]) -> str:
        """The shell command that restores these versions, from any folder."""
        return self._backups.command(versions)

    def restore(self, id_or_path: str) -> Version:
        """Puts back a version, or a path's newest one. Whatever is there now becomes a version itself."""
        try:
            with plain_errors():
                self._backups.check_folder()
                by_id = [each for each in self.versions() if each.id == id_or_path]
                if not (found := by_id or self.versions(id_or_path)):
                    inside = self.deleted_under(id_or_path)
                    hint = f" What was deleted inside it comes back with `{self.restore_command(inside)}`." * bool(
                        inside
                    )
                    raise UsageError(f"No saved version in {self.root} has the id or path {id_or_path!r}.{hint}")
                wanted = Path(os.path.normpath(self.root / (found[0].path if by_id else id_or_path)))
                target = self._boundary.resolve(str(wanted), follow_link=False)
                if target.is_dir() and not target.is_symlink():  # it makes way, so it must hold nothing protected
                    list(self._boundary.walk(target, DIRECT_CALL, everything=True))
                self._backups.put_back(found[0], wanted, target)
        except ToolError as error:
            raise UsageError(f"Nothing was restored. {error}") from None
        return found[0].model_copy(update={"path": self._boundary.name(target)})
