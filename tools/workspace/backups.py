"""Every change to a file goes through here, so that it is atomic, can be undone, and can be looked up after a crash."""

import contextlib
import errno
import os
import secrets
import shlex
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from signoff.core.errors import ToolError
from signoff.core.text import digest

Action = Literal["created", "overwritten", "deleted"]


class Version(BaseModel, frozen=True):
    """A file or folder as it was before a change."""

    id: str = Field(pattern=r"^[0-9a-f]{8}$")
    path: str
    """Relative to the workspace."""
    action: Action
    """What then happened to it."""
    saved_at: AwareDatetime
    call: str = ""
    """Names the tool call that made the change."""


class Backups:
    """Keeps `<id>.json`, which describes a change, and `<id>`, which is what was there before it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / ".signoff" / "backups"

    def check_folder(self) -> None:
        """A link may have come with the workspace, and lead anywhere."""
        for folder in (self.folder.parent, self.folder):
            if folder.is_symlink() or folder.is_file():
                found = f"{folder.relative_to(self.root).as_posix()} is a {'link' if folder.is_symlink() else 'file'}"
                raise ToolError(f"{found}, but backups need a plain folder there. Remove it from {self.root} by hand.")

    def command(self, versions: Iterable[Version]) -> str:
        """What restores these versions, from any folder."""
        return shlex.join(["signoff", "restore", "--workspace", str(self.root), *(each.id for each in versions)])

    def with_undo(self, report: str, versions: Iterable[Version]) -> str:
        """It comes last, so that a summary of the result can leave it out."""
        return f"{report} The user can undo this with `{self.command(versions)}`."

    def versions(self) -> list[Version]:
        kept = [each for each in self._records() if os.path.lexists(self.folder / each.id)]
        return sorted(kept, key=lambda each: each.saved_at, reverse=True)

    def changes_by(self, key: str) -> list[Version]:
        """The changes that the call with this idempotency key completed."""
        return [each for each in self._records() if each.call == digest(key) and self._took_place(each)]

    def content_of(self, version: Version, path: Path) -> Path | None:
        """Where a version keeps `path`, which may lie inside a deleted folder."""
        top = self.root / version.path
        if not path.is_relative_to(top):
            return None
        content = self.folder / version.id / path.relative_to(top)
        through_link = os.path.realpath(content.parent) != str(content.parent)
        return content if os.path.lexists(content) and not through_link else None

    def write(self, target: Path, data: bytes, key: str) -> Version:
        exists = target.exists()
        version = self._new_version(target, "overwritten" if exists else "created", key)
        staged = self._staged(version)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            _write_durably(staged, data, 0o600 if exists else 0o666)
            if exists:
                shutil.copymode(target, staged)
                _keep_owner(target, staged)
                with open(shutil.copy2(target, self.folder / version.id), "rb+") as copy:
                    os.fsync(copy.fileno())
            self._record(version)
            staged.replace(target)
        except OSError:
            for leftover in (self.folder / f"{version.id}.json", self.folder / version.id, staged):
                with contextlib.suppress(OSError):
                    leftover.unlink()
            raise
        return version

    def delete(self, target: Path, key: str, action: Action = "deleted") -> Version:
        version = self._new_version(target, action, key)
        self._record(version)
        try:
            target.rename(self.folder / version.id)
        except OSError as error:
            if error.errno != errno.EXDEV:  # `shutil.move` would also copy what it then may not remove
                raise
            shutil.move(target, self.folder / version.id)
        return version

    def put_back(self, version: Version, path: Path, target: Path) -> None:
        content = self.content_of(version, path)
        assert content
        staged = target.with_name(f".signoff-{secrets.token_hex(4)}.tmp")
        target.parent.mkdir(parents=True, exist_ok=True)
        if content.is_dir() and not content.is_symlink():
            shutil.copytree(content, staged, symlinks=True)
        else:
            shutil.copy2(content, staged, follow_symlinks=False)
        if os.path.lexists(target):
            self.delete(target, "", "overwritten")
        staged.rename(target)

    def _new_version(self, target: Path, action: Action, key: str) -> Version:
        self.check_folder()
        self.folder.parent.mkdir(mode=0o700, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.folder.chmod(0o700)
        if not (ignore := self.folder / ".gitignore").exists():
            with contextlib.suppress(FileExistsError):
                _write_durably(ignore, b"*\n", 0o600)
        while (self.folder / f"{(name := secrets.token_hex(4))}.json").exists():
            pass
        path = target.relative_to(self.root).as_posix()
        return Version(id=name, path=path, action=action, saved_at=datetime.now(UTC), call=digest(key))

    def _record(self, version: Version) -> None:
        _write_durably(self.folder / f"{version.id}.json", version.model_dump_json().encode(), 0o600)

    def _records(self) -> list[Version]:
        self.check_folder()
        records = []
        for file in self.folder.glob("*.json"):
            with contextlib.suppress(ValidationError):  # cut short by a crash, so its change never began
                records.append(Version.model_validate_json(file.read_bytes()))
        return records

    def _staged(self, version: Version) -> Path:
        return (self.root / version.path).with_name(f".signoff-{version.id}.tmp")

    def _took_place(self, version: Version) -> bool:
        """A change is recorded first, and then made by one rename, which leaves its own evidence."""
        if version.action == "deleted":
            return os.path.lexists(self.folder / version.id)
        return not self._staged(version).exists()


def _write_durably(path: Path, data: bytes, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _keep_owner(original: Path, copy: Path) -> None:
    with contextlib.suppress(PermissionError, AttributeError):  # only root may give a file away; Windows has no chown
        os.chown(copy, original.stat().st_uid, original.stat().st_gid)
