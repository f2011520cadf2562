"""Faults, each thrown at a task with two payments: rent, which is being answered, and a tip that nobody approves."""

import asyncio
import contextlib
import signal
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from langgraph_sdk.errors import BadRequestError

from benchmarks.cluster.cluster import Cluster, Task, until, waiting_task
from signoff import Decision, Request, RunError
from signoff.server import resume_on_server

Fault = Callable[[Task], Awaitable[None]]
PROBLEMS = ("duplicate effect", "unapproved effect", "lost effect", "untrue transcript", "unanswerable request")
RIVAL_SECONDS = 5
"""Time for a second run to do its worst beside the first; longer than the locks' grace period."""


async def suffer(cluster: Cluster, fault: Fault, tool: str) -> tuple[Task, list[str]]:
    """Returns the task, taken to its end as a person would, and what went wrong."""
    async with waiting_task(cluster, f"{tool} rent tip") as task:
        await fault(task)
        await task.runs_ended()
        await _see_it_through(task)
        return task, await audit(task)


async def kill_worker(task: Task, point: str) -> None:
    """Aegra hands the dead worker's run, with its id-less approval, to the survivor."""
    pid = await _approve_and_halt(task, point)
    worker = next(each for each in task.cluster.workers if each.process.pid == pid)
    worker.stop(signal.SIGKILL)
    await task.runs_ended()
    await asyncio.to_thread(worker.start)


async def restart_postgres(task: Task, point: str, crash: bool = False) -> None:
    """The run is still alive afterwards, with no lock, and a second run is sent after it."""
    await _approve_and_halt(task, point)
    await asyncio.to_thread(task.cluster.postgres.restart, crash=crash)
    await _go_on_after(asyncio.create_task(_resume(task)), task)


async def cut_lock(task: Task, point: str) -> None:
    """Only the connection that holds the run's locks is cut, while a second run is waiting for the thread."""
    await _approve_and_halt(task, point)
    rival = asyncio.create_task(_resume(task))
    await asyncio.sleep(1)
    holders = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' GROUP BY pid ORDER BY count(*) DESC LIMIT 1"
    task.cluster.postgres.query(f"SELECT pg_terminate_backend(({holders}))")
    await _go_on_after(rival, task)


async def race(task: Task, answers: tuple[str, str], with_id: bool) -> None:
    """Two answers at once, through different workers."""
    async with task.cluster.client(1) as other:
        first, second = (task.answer(kind, with_id=with_id) for kind in answers)
        await asyncio.gather(_send(task, task.client, first), _send(task, other, second))


async def duplicate(task: Task) -> None:
    """An id-less approval arrives again when the next card is already up."""
    for _ in range(2):
        await task.run(command=task.answer("approve", with_id=False))
        await task.runs_ended()


async def audit(task: Task) -> list[str]:
    """Compares the payments that were made, the ledger's decisions and the transcript that the server shows."""
    records, paid = task.cluster.records, Counter(task.trace.read("payments"))
    requests = [each for each in records.requests(task.id) if each.kind == "tool"]
    approved = {each.args["item"] for each in requests if each.approved_args}
    state: Any = await task.client.threads.get_state(task.id)
    messages = state["values"]["messages"]
    calls = [(each["id"], each["args"]["item"]) for message in messages for each in message.get("tool_calls") or ()]
    results = [(message["tool_call_id"], message["content"]) for message in messages if message["type"] == "tool"]
    truth = [(call_id, item in paid) for call_id, item in calls]
    told = [(call_id, text.startswith("paid ")) for call_id, text in results]
    found = (
        any(count > 1 for count in paid.values()),
        "tip" in approved or paid.keys() - approved,
        approved - paid.keys(),
        told != truth or [item for _, item in calls] != ["rent", "tip"],
        records.pending(task.id) or state["next"] or records.result(task.id).status != "done",
    )
    return [problem for problem, is_found in zip(PROBLEMS, found, strict=True) if is_found]


async def _approve_and_halt(task: Task, point: str) -> int:
    """Returns the id of the process that stands at that point."""
    task.trace.add("halt", point)
    command: Any = task.answer("approve", with_id=False)
    await task.client.runs.create(task.id, "till", command=command)
    return int((await until(lambda: task.trace.read("halted"), f"a worker to come {point}"))[0])


async def _go_on_after(rival: asyncio.Task[None], task: Task) -> None:
    await asyncio.wait([rival], timeout=RIVAL_SECONDS)
    task.trace.add("go", 1)
    await rival


async def _send(task: Task, client: Any, command: dict[str, Any]) -> None:
    with contextlib.suppress(BadRequestError):  # Aegra turns down some of those that come second
        await task.run(client, command=command)


async def _resume(task: Task) -> None:
    with task.cluster.as_operator(), contextlib.suppress(RunError):  # the audit shows a thread that stays stuck
        await resume_on_server(task.cluster.records, task.id)


async def _see_it_through(task: Task) -> None:
    records = task.cluster.records
    for _ in range(6):
        records.decide(*(_truthful_answer(task, request) for request in records.pending(task.id)))
        await _resume(task)
        if records.result(task.id).status == "done":
            return


def _truthful_answer(task: Task, request: Request) -> Decision:
    item = request.args["item"]
    if request.kind == "outcome":
        return request.happened(f"paid {item}") if item in task.trace.read("payments") else request.retry()
    return request.approve() if item == "rent" else request.reject("No tip.")
