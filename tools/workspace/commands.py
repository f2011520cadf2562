"""`run_command`."""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from pathlib import Path
from typing import Annotated

from pydantic import Field

from signoff.core.concurrency import in_thread, to_the_end
from signoff.core.errors import ToolError, UsageError
from signoff.tools.tool import Tool, tool
from signoff.tools.workspace.files import PAGE_CHARS, plain_errors

# A list of what may pass, since keys go by any name.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE", "VIRTUAL_ENV")
# A watcher holds the far end of a pipe, and ends the process group when it closes: even if Signoff itself is killed.
_WATCHED = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -9 0) >/dev/null 2>&1 & exec /bin/sh -c "$1" 3<&-'
_POLL_SECONDS = 0.05


def command_tool(root: Path) -> Tool:
    if os.name != "posix":
        raise UsageError("run_command needs Linux, macOS or WSL. Leave commands switched off here.")

    @tool(timeout=None, preview=lambda call: f"In {root}, with your user's full rights:\n$ {call.args['command']}")
    async def run_command(command: str, timeout: Annotated[float, Field(gt=0, le=3600)] = 60) -> str:
        """Runs a shell command in the workspace, and returns its exit code and output. It gets no input, and nothing
        that it starts outlives it. Prefer the file tools, whose changes can be undone.

        Args:
            command: For /bin/sh.
            timeout: Seconds after which it is stopped.
        """
        if "\0" in command:
            raise ToolError("A command cannot hold a NUL character.")
        cancelled = threading.Event()
        running = asyncio.wrap_future(in_thread(_run, command, root, timeout, cancelled))
        try:
            return await asyncio.shield(running)
        finally:
            cancelled.set()
            await to_the_end(running)

    return run_command


class _Output:
    """The start and the end of a stream of any length."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._left_out = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        excess = max(0, len(self._kept) - PAGE_CHARS)
        del self._kept[PAGE_CHARS // 2 : PAGE_CHARS // 2 + excess]
        self._left_out += excess

    def __str__(self) -> str:
        gap = f"\n[… {self._left_out:,} bytes left out …]\n" if self._left_out else ""
        return (self._kept[: PAGE_CHARS // 2] + gap.encode() + self._kept[PAGE_CHARS // 2 :]).decode(errors="replace")


def _run(command: str, root: Path, timeout: float, cancelled: threading.Event) -> str:
    with plain_errors():
        process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "sh", command],
            cwd=root,
            env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    output, deadline = _Output(), time.monotonic() + timeout
    with process:
        assert process.stdout
        pipe = select.poll()
        pipe.register(process.stdout, select.POLLIN)
        code = None
        while time.monotonic() < deadline and not cancelled.is_set():
            code = process.poll()  # before the read, which then gets all that the command wrote
            data = os.read(process.stdout.fileno(), 1 << 20) if pipe.poll(_POLL_SECONDS * 1000) else b""
            output.add(data)
            if code is not None:
                break
            if not data:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    if code is None:
        return f"Stopped after {timeout:g} seconds, unfinished. What it had done by then stays done.\n{output}"
    return f"Exit code {code}.\n{output}"
