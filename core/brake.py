"""Aborts a run at a point where it can still write down how far it came."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from signoff.core.errors import Stop


class Brake:
    def __init__(self) -> None:
        self.pulled = False
        self.nested: list[Brake] = []
        """The brakes of the runs inside this one."""
        self._target: asyncio.Task[Any] | None = None
        self._cancelled: asyncio.Task[Any] | None = None

    def pull(self) -> None:
        """May be called from any thread."""
        self.pulled = True
        for each in tuple(self.nested):
            each.pull()
        if target := self._target:
            target.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._target and not self._cancelled:
            self._cancelled = self._target
            self._target.cancel()

    def check(self) -> None:
        if self.pulled:
            raise Stop("cancelled", "The run was cancelled.")

    @contextlib.contextmanager
    def applies(self, to_this_task: bool = True) -> Iterator[None]:
        """Inside this block, pulling the brake cancels the current task, and the block then raises `Stop`."""
        task = asyncio.current_task() if to_this_task else None
        outer, self._target = self._target, task
        try:
            yield
        except asyncio.CancelledError:
            if task and task is self._cancelled and task.uncancel() == 0:
                self.check()
            raise
        finally:
            self._target = outer
