"""`write_file` and `edit_file`."""

import os
import re
import unicodedata
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from signoff.core.errors import ToolError
from signoff.core.text import clip
from signoff.tools.context import ToolContext
from signoff.tools.tool import Tool, ToolOptions, tool
from signoff.tools.workspace.backups import Backups, Version
from signoff.tools.workspace.boundary import DIRECT_CALL, Boundary
from signoff.tools.workspace.callbacks import delicate_reason, state_of, trial, true_path
from signoff.tools.workspace.diff import unified_diff
from signoff.tools.workspace.files import MAX_FILE_BYTES, as_typed, plain, plain_errors, read_text
from signoff.tools.workspace.secrecy import Secrets

MAX_PREVIEW_CHARS = 1_000_000
_LINE_END = re.compile(r"\r\n|\r|\n")


def write_tool(boundary: Boundary, backups: Backups) -> Tool:
    def revised(target: Path, path: str, content: str) -> str:
        before = _text_if_any(target)
        return _in_form_of(before, content) if before else content

    @tool(**_callbacks(boundary, backups, revised))
    @plain_errors()
    def write_file(path: str, content: str, call: ToolContext = DIRECT_CALL) -> str:
        """Creates a text file, with any missing folders, or replaces all of its text.

        Args:
            path: Relative to the workspace.
            content: The whole text of the file.
        """
        target = _writable(boundary, call, path)
        return _report(backups, backups.write(target, revised(target, path, content).encode(), call.idempotency_key))

    return write_file


def edit_tool(boundary: Boundary, backups: Backups) -> Tool:
    def revised(target: Path, path: str, old_text: str, new_text: str, replace_all: bool = False) -> str:
        return _replace(read_text(target, path), plain(old_text), plain(new_text), replace_all)

    @tool(**_callbacks(boundary, backups, revised))
    @plain_errors()
    def edit_file(
        path: str, old_text: str, new_text: str, replace_all: bool = False, call: ToolContext = DIRECT_CALL
    ) -> str:
        """Replaces one passage of a text file. For many changes to a short file, use write_file once instead.

        Args:
            path: Relative to the workspace.
            old_text: The passage, exactly as read_file shows it, and long enough to occur only once.
            new_text: What takes its place.
            replace_all: Replace every occurrence.
        """
        target = _writable(boundary, call, path)
        after = revised(target, path, old_text, new_text, replace_all)
        return _report(backups, backups.write(target, after.encode(), call.idempotency_key))

    return edit_file


def _callbacks(boundary: Boundary, backups: Backups, revised: Callable[..., str]) -> ToolOptions:
    """`revised` takes the target and the call's arguments, and returns the file's new text."""

    def ask_if(call: ToolContext) -> str | None:
        secrets = Secrets(boundary, call)
        return delicate_reason(call.args["path"], secrets) or secrets.reason(call.args["path"])

    def attempt(call: ToolContext) -> None:
        backups.check_folder()
        target = _writable(boundary, call, call.args["path"])
        if not ask_if(call):  # whether an edit fits would tell the model what a secret file holds
            revised(target, **call.args)

    def preview(call: ToolContext) -> str:
        target = boundary.resolve(call.args["path"], call)
        name, before = boundary.name(target), _text_if_any(target)
        try:
            after = revised(target, **call.args)
        except ToolError as error:
            return f"This call will fail. {error}"
        diff = unified_diff(*_as_shown(before or "", after), "/dev/null" if before is None else name, name)
        if before is None and target.exists():
            diff = f"This replaces {target.stat().st_size:,} bytes that cannot be shown as text.\n{diff}"
        return clip(diff, MAX_PREVIEW_CHARS)

    return ToolOptions(
        normalize=true_path(boundary, reads=False),
        ask_if=ask_if,
        check=trial(attempt),
        preview=preview,
        fingerprint=lambda call: state_of([boundary.resolve(call.args["path"], call)]),
        lookup=lambda call: next((_report(backups, each) for each in backups.changes_by(call.idempotency_key)), None),
    )


def _writable(boundary: Boundary, call: ToolContext, path: str) -> Path:
    target = boundary.resolve(path, call)
    nearest = next(each for each in (target, *target.parents) if os.path.lexists(each))
    if nearest == target and not target.is_file():
        raise ToolError(f"{path} is not an ordinary file. Give the path of a file.")
    if nearest != target and not nearest.is_dir():
        raise ToolError(f"{boundary.name(nearest)} is not a folder.")
    if not os.access(nearest, os.W_OK):  # a rename would replace a read-only file all the same
        raise ToolError(f"{boundary.name(nearest)} is read-only.")
    return target


def _text_if_any(target: Path) -> str | None:
    try:
        return read_text(target, target.name)
    except ToolError:
        return None


def _in_form_of(stored: str, text: str) -> str:
    """With the byte-order mark and the usual line ending of `stored`."""
    return "\ufeff" * stored.startswith("\ufeff") + plain(text).replace("\n", _usual_line_end(stored))


def _as_shown(before: str, after: str) -> tuple[str, str]:
    """A diff leaves out the mark and the line endings only if both texts have the same ones throughout."""
    if all(_in_form_of(before, text) == text for text in (before, after)):
        return plain(before), plain(after)
    return before, after


def _usual_line_end(text: str) -> str:
    both = text.count("\r\n")
    counts = {"\n": text.count("\n") - both, "\r\n": both, "\r": text.count("\r") - both}
    return max(counts, key=counts.__getitem__)


def _replace(stored: str, old: str, new: str, replace_all: bool) -> str:
    """Matches as the model saw the text, and keeps every byte outside the matches, mixed line endings included."""
    if not old:
        raise ToolError("old_text is empty. To add text, replace a neighbouring line with itself and the addition.")
    kept = _around(plain(stored), old)
    if len(kept) > 2 and not replace_all:
        raise ToolError(f"old_text occurs {len(kept) - 1:,} times. Include more around it, or set replace_all.")
    if len(stored) + (len(kept) - 1) * (len(new) - len(old)) > MAX_FILE_BYTES:
        raise ToolError(f"The file would grow beyond the limit of {MAX_FILE_BYTES:,} bytes.")
    line_ends = iter(_LINE_END.findall(stored))
    pieces = []
    for piece in kept:
        pieces.append(re.sub("\n", lambda _: next(line_ends), piece))
        list(islice(line_ends, old.count("\n")))  # these go with the passage
    return "\ufeff" * stored.startswith("\ufeff") + new.replace("\n", _usual_line_end(stored)).join(pieces)


def _around(text: str, old: str) -> list[str]:
    """The text between the occurrences of `old`. Failing an exact one, quotes and accents may be retyped."""
    if old in text:
        return text.split(old)
    typed = as_typed(text)
    for spelling in (old, unicodedata.normalize("NFC", old), unicodedata.normalize("NFD", old)):
        kept, start = [], 0
        for piece in typed.split(as_typed(spelling)):
            kept.append(text[start : start + len(piece)])
            start += len(piece) + len(spelling)
        if len(kept) > 1:
            return kept
    if "".join(old.split()) in "".join(text.split()):
        raise ToolError("old_text differs from the file in its spaces, indentation or line ends. Copy them exactly.")
    raise ToolError("old_text is not in the file. Read the file, and copy the passage exactly.")


def _report(backups: Backups, change: Version) -> str:
    if change.action == "created":
        return f"Created {change.path}."
    return backups.with_undo(f"Changed {change.path}.", [change])
