"""LangGraph's checkpointer on a Signoff database, for plain and async callers alike."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

from signoff.core.errors import UnknownThread
from signoff.storage.database import Database, Job
from signoff.storage.journal import Journal
from signoff.storage.ledger import Ledger
from signoff.storage.upkeep import delete_thread


class Checkpoints(BaseCheckpointSaver[Any]):
    """Hands each call to the database's own saver."""

    def __init__(self, database: Database) -> None:
        super().__init__()
        self.database = database

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.database.next_version(current)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.database.read(_call("get_tuple", config))  # type: ignore[no-any-return]

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self.database.aread(_call("get_tuple", config))  # type: ignore[no-any-return]

    def list(self, config: RunnableConfig | None, **options: Any) -> Iterator[CheckpointTuple]:
        yield from self.database.read(_listing(config, options))

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        for each in await self.database.aread(_listing(config, options)):
            yield each

    def get_delta_channel_history(self, **query: Any) -> Mapping[str, DeltaChannelHistory]:
        return self.database.read(_call("get_delta_channel_history", **query))  # type: ignore[no-any-return]

    async def aget_delta_channel_history(self, **query: Any) -> Mapping[str, DeltaChannelHistory]:
        return await self.database.aread(_call("get_delta_channel_history", **query))  # type: ignore[no-any-return]

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return self.database.write(_call("put", *args, **kwargs))  # type: ignore[no-any-return]

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await self.database.awrite(_call("put", *args, **kwargs))  # type: ignore[no-any-return]

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self.database.write(_call("put_writes", config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self.database.awrite(_call("put_writes", config, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        """With its ledger, or the thread's requests would wait for ever."""
        with contextlib.suppress(UnknownThread):
            delete_thread(self.database, str(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)


class RunCheckpoints(Checkpoints):
    """For one run: a node's writes, its steps and the checkpoint after it are one transaction."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal.database)
        self._journal = journal
        self._held: builtins.list[Job[None]] = []

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        job = _call("put", config, checkpoint, metadata, new_versions)
        if metadata["source"] == "input":  # another checkpoint follows before the first node
            self._held.append(job)
            return {"configurable": config["configurable"] | {"checkpoint_id": checkpoint["id"]}}
        return await self._write_with_held(job)  # type: ignore[no-any-return]

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        job = _call("put_writes", config, builtins.list(writes), task_id, task_path)
        if any(channel in WRITES_IDX_MAP for channel, _ in writes):  # no checkpoint follows an interrupt or an error
            await self._write_with_held(job)
        else:
            self._held.append(job)

    async def _write_with_held(self, job: Job[Any]) -> Any:
        held, self._held = self._held, []
        return await self._journal.write(lambda ledger: [each(ledger) for each in (*held, job)][-1])


def _call(method: str, *args: Any, **kwargs: Any) -> Job[Any]:
    return lambda ledger: getattr(ledger.transaction.saver, method)(*args, **kwargs)


def _listing(config: RunnableConfig | None, options: dict[str, Any]) -> Job[list[CheckpointTuple]]:
    def job(ledger: Ledger) -> list[CheckpointTuple]:
        return list(ledger.transaction.saver.list(config, **options))

    return job
