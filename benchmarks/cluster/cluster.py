"""A running cluster with the configuration from deploy/, and a task on it."""

import asyncio
import contextlib
import json
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from langgraph_sdk import get_client
from langgraph_sdk.client import LangGraphClient

from benchmarks.cluster.programs import ROOT, PostgresServer, Redis, Worker, scratch_folder
from benchmarks.cluster.till import Trace
from signoff import Records

QUICK_RECOVERY = {"LEASE_DURATION_SECONDS": "5", "HEARTBEAT_INTERVAL_SECONDS": "2", "REAPER_INTERVAL_SECONDS": "1"}
TOKENS = {name: secrets.token_hex(16) for name in ("support", "finance", "operator")}


@dataclass
class Cluster:
    folder: Path
    postgres: PostgresServer
    redis: Redis
    workers: list[Worker]
    env: dict[str, str]
    """What each worker was started with."""
    records: Records

    def client(self, worker: int = 0, user: str = "support") -> LangGraphClient:
        headers = {"authorization": f"Bearer {TOKENS[user]}"}
        return get_client(url=self.workers[worker].url, api_key=None, headers=headers)

    def as_operator(self, worker: int = 0) -> Any:
        """A context in which this process resumes threads through the cluster."""
        variables = {"SIGNOFF_SERVER_URL": self.workers[worker].url, "SIGNOFF_SERVER_TOKEN": TOKENS["operator"]}
        return patch.dict(os.environ, variables)


@contextlib.contextmanager
def running_cluster(workers: int = 2, settings: dict[str, str] = QUICK_RECOVERY) -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        postgres, redis = PostgresServer(folder), Redis(folder)
        env = {
            "AEGRA_CONFIG": str(_write_config(folder)),
            "DATABASE_URL": postgres.url,
            "REDIS_BROKER_ENABLED": "true",
            "REDIS_URL": redis.url,
            "SIGNOFF_SERVER_USERS": json.dumps({name: TOKENS[name] for name in ("support", "finance")}),
            "SIGNOFF_SERVER_TOKEN": TOKENS["operator"],
            "LANGGRAPH_MIN_POOL_SIZE": "1",  # after a restart, Aegra waits twice as long for each dead connection
            "CRON_ENABLED": "false",
            "ENV_MODE": "PRODUCTION",
            "LOG_LEVEL": "WARNING",
            "TILL_FOLDER": str(folder),
            **settings,
        }
        started = [Worker(folder, env) for _ in range(workers)]
        for program in (postgres, redis, *started):  # one by one: Aegra's own first set-up is not safe in parallel
            stack.enter_context(program)
        yield Cluster(folder, postgres, redis, started, env, stack.enter_context(Records(postgres.url)))


def _write_config(folder: Path) -> Path:
    """The shipped configuration, with the till beside the shop."""
    config = json.loads((ROOT / "deploy/aegra.json").read_text().replace('"./', f'"{ROOT}/deploy/'))
    config["graphs"]["till"] = f"{Path(__file__).with_name('till.py')}:graph"
    (path := folder / "aegra.json").write_text(json.dumps(config))
    return path


@dataclass
class Task:
    """A thread of the till, as its client and the harness see it."""

    cluster: Cluster
    client: LangGraphClient
    id: str
    trace: Trace
    card_id: str = ""
    """The id of the interrupt that the last run ended with."""

    async def run(self, client: LangGraphClient | None = None, **options: Any) -> None:
        async for part in (client or self.client).runs.stream(self.id, "till", stream_mode="values", **options):
            if part.event == "error":
                raise RuntimeError(f"The run failed: {part.data}")
            if part.event == "values" and (cards := part.data.get("__interrupt__")):
                self.card_id = cards[0]["id"]

    def answer(self, kind: str, *, with_id: bool) -> dict[str, Any]:
        """The command that a chat UI sends."""
        decisions = {"decisions": [{"type": kind}]}
        return {"resume": {self.card_id: decisions} if with_id else decisions}

    async def runs_ended(self) -> None:
        active = f"SELECT 1 FROM runs WHERE thread_id = '{self.id}' AND status IN ('pending', 'running')"
        await until(lambda: not self.cluster.postgres.query(active), f"the runs of thread {self.id} to end")


async def start_task(cluster: Cluster, client: LangGraphClient, text: str) -> Task:
    """Runs until the first payment waits for its sign-off."""
    thread_id = (await client.threads.create())["thread_id"]
    task = Task(cluster, client, thread_id, Trace(cluster.folder, thread_id))
    await task.run(input={"messages": [{"role": "user", "content": text}]})
    return task


@contextlib.asynccontextmanager
async def waiting_task(cluster: Cluster, text: str) -> AsyncIterator[Task]:
    async with cluster.client() as client:
        yield await start_task(cluster, client, text)


async def until(condition: Callable[[], Any], what: str, seconds: float = 90) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        await asyncio.sleep(0.1)
    return found
