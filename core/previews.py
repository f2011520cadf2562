"""Reads a preview for display, the same way for the terminal and the inbox."""

_DIFF_LINES = {"+": "added", "-": "removed", "@": "place"}


def preview_lines(preview: str) -> list[tuple[str, str]]:
    """Each line's kind, and the line. Only what follows a diff's first hunk header is more than `plain`."""
    lines = preview.removesuffix("\n").split("\n") if preview else []
    start = next((index for index, line in enumerate(lines) if line.startswith("@@ -")), len(lines))
    kinds = ["plain"] * start + [_DIFF_LINES.get(line[:1], "plain") for line in lines[start:]]
    return list(zip(kinds, lines, strict=True))
