"""Two Aegra workers with PostgreSQL and Redis, configured as in deploy/. The model is scripted."""

import asyncio
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from langgraph_sdk import get_client
from langgraph_sdk.errors import AuthenticationError, NotFoundError

from benchmarks.cluster import faults
from benchmarks.cluster.cluster import running_cluster, waiting_task
from benchmarks.cluster.programs import NOT_INSTALLED, PROGRAMS, Worker
from signoff import RunError
from signoff.server import resume_on_server

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not PROGRAMS, reason=NOT_INSTALLED)]


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as cluster:
        yield cluster


async def survive(cluster, fault, tool="pay_plain"):
    """Returns the payments that were made, and whether a person had to say what became of one."""
    task, problems = await faults.suffer(cluster, fault, tool)
    assert not problems
    return task.trace.read("payments"), any(each.kind == "outcome" for each in cluster.records.requests(task.id))


async def test_the_shipped_entry_point_takes_an_order(cluster):
    async with cluster.client() as client:
        thread_id = (await client.threads.create())["thread_id"]
        await client.runs.wait(thread_id, "shop", input={"messages": ["Two large oat lattes; use 100 points."]})
        state = await client.runs.wait(thread_id, "shop", command={"resume": {"decisions": [{"type": "approve"}]}})
    assert "67" in state["messages"][-1]["content"]
    assert cluster.records.requests(thread_id)[0].decision.by == "support"


async def test_a_thread_needs_its_owners_token(cluster):
    async with waiting_task(cluster, "pay_plain rent") as task:
        async with get_client(url=cluster.workers[0].url, api_key=None) as nobody:
            with pytest.raises(AuthenticationError):
                await nobody.threads.get(task.id)
        async with cluster.client(user="finance") as finance:
            with pytest.raises(NotFoundError):
                await finance.threads.get(task.id, headers={"x-signoff-owner": "support"})


def test_a_worker_whose_authentication_did_not_load_does_not_start(cluster):
    with pytest.raises(RuntimeError, match="Authentication did not load"):
        Worker(cluster.folder, {**cluster.env, "SIGNOFF_SERVER_TOKEN": "short"}).start()


def test_a_sqlite_ledger_is_refused(cluster):
    (cluster.folder / "on_sqlite.py").write_text(
        "from signoff.demo import build_shop\nfrom signoff.server import served\ngraph = served(build_shop())"
    )
    (config := cluster.folder / "on_sqlite.json").write_text('{"graphs": {"shop": "./on_sqlite.py:graph"}}')
    with pytest.raises(RuntimeError, match="cannot share the SQLite ledger"):
        Worker(cluster.folder, {**cluster.env, "AEGRA_CONFIG": str(config)}).start()


async def test_a_pause_on_one_worker_is_resumed_on_the_other(cluster):
    for _ in range(20):  # the queue chooses the worker
        async with waiting_task(cluster, "pay_plain rent") as task, cluster.client(1) as other:
            await task.run(other, command=task.answer("approve", with_id=True))
        assert task.trace.read("payments") == ["rent"]
        if len(set(task.trace.read("workers"))) == 2:
            return
    pytest.fail("No task was handled by both workers.")


async def test_a_decision_from_outside_goes_on_through_the_server(cluster, monkeypatch):
    async with waiting_task(cluster, "pay_plain rent") as task:
        (request,) = cluster.records.pending(task.id)
        listing = [Path(sys.executable).with_name("signoff"), "pending", "--db", cluster.postgres.url]
        assert request.id in await asyncio.to_thread(subprocess.check_output, listing, text=True)
        cluster.records.decide(request.approve(by="cy"))

        monkeypatch.setenv("SIGNOFF_SERVER_URL", cluster.workers[1].url)
        with pytest.raises(RunError, match=r"answered 401.*SIGNOFF_SERVER_TOKEN"):
            await resume_on_server(cluster.records, task.id)
        with cluster.as_operator():
            result = await resume_on_server(cluster.records, task.id)

        assert (result.status, task.trace.read("payments")) == ("done", ["rent"])
        assert (await task.client.threads.get(task.id))["status"] == "idle"
        shown = (await task.client.threads.get_state(task.id))["values"]["messages"]
        assert [each["content"] for each in shown] == [each.text for each in cluster.records.history(task.id)]
        assert shown[-1]["content"] == result.output == "That is all."


async def test_a_pruned_thread_can_still_be_approved_on_the_server(cluster):
    async def prune(task):
        await task.runs_ended()
        assert cluster.records.prune(task.id)
        await task.run(command=task.answer("approve", with_id=True))

    assert await survive(cluster, prune) == (["rent"], False)


@pytest.mark.parametrize(
    ("point", "tool", "asks"),
    [
        ("before the claim", "pay_plain", False),
        ("before the effect", "pay_lookup", False),
        ("after the effect", "pay_plain", True),
        ("after the record", "pay_plain", False),
    ],
)
async def test_a_killed_workers_effect_happens_once(cluster, point, tool, asks):
    assert await survive(cluster, partial(faults.kill_worker, point=point), tool) == (["rent"], asks)


@pytest.mark.parametrize("point", ["before the claim", "before the effect"])
async def test_a_restart_of_postgresql_in_mid_run_repeats_nothing(cluster, point):
    paid, _ = await survive(cluster, partial(faults.restart_postgres, point=point), "pay_lookup")
    assert paid == ["rent"]


async def test_a_run_that_waits_for_the_thread_repeats_nothing_when_the_lock_is_cut(cluster):
    paid, _ = await survive(cluster, partial(faults.cut_lock, point="before the effect"), "pay_lookup")
    assert paid == ["rent"]


@pytest.mark.parametrize("with_id", [False, True])
async def test_two_approvals_at_once_pay_once(cluster, with_id):
    fault = partial(faults.race, answers=("approve", "approve"), with_id=with_id)
    assert await survive(cluster, fault) == (["rent"], False)


@pytest.mark.parametrize("with_id", [False, True])
async def test_an_approval_against_a_rejection_leaves_one_story(cluster, with_id):
    paid, _ = await survive(cluster, partial(faults.race, answers=("approve", "reject"), with_id=with_id))
    assert paid in ([], ["rent"])


async def test_a_duplicated_idless_approval_does_not_approve_the_next_action(cluster):
    assert await survive(cluster, faults.duplicate) == (["rent"], False)


async def test_the_audit_notices_payments_that_the_ledger_did_not_allow(cluster):
    async def pay_behind_its_back(task):
        await task.run(command=task.answer("approve", with_id=True))
        for item in ("rent", "tip"):
            task.trace.add("payments", item)

    _, problems = await faults.suffer(cluster, pay_behind_its_back, "pay_plain")
    assert problems == ["duplicate effect", "unapproved effect", "untrue transcript"]
