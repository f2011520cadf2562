"""Child processes, forked from a server that has done the slow imports and has started no thread."""

import contextlib
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

PATIENCE = 60
"""Seconds after which a child counts as hung."""
WARM = [
    *("signoff.agent", "signoff.storage.sqlite", "signoff.storage.sqlite_saver", "genai_prices.data"),
    *("benchmarks.evidence.kills", "benchmarks.evidence.races"),
    "signoff.storage.postgres",  # passed over where it cannot be imported
    *({"pytest"} & sys.modules.keys()),  # each child imports its parent's main script again
]

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(WARM)


@contextlib.contextmanager
def child(function: Callable[..., object], *args: Any) -> Iterator[BaseProcess]:
    """Runs a function in a process of its own, which does not outlive the block."""
    process = context.Process(target=function, args=args)
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            process.kill()
        process.join()


def exit_code(process: BaseProcess) -> int | None:
    """`None` if it hangs."""
    process.join(PATIENCE)
    return process.exitcode
