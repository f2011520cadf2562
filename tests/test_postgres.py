"""What is particular to PostgreSQL. The rest of the suite runs on it too, with SIGNOFF_TEST_POSTGRES set."""

import asyncio
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from benchmarks.cluster.programs import NOT_INSTALLED, PROGRAMS, free_port, postgres_server
from signoff import Records, StorageError, ThreadBusy, UsageError, tool
from signoff.middleware import Middleware
from signoff.storage import postgres, postgres_locks
from signoff.testing import call
from tests.postgres_support import fresh_schema
from tests.support import results

FORKING = """
import os, sys
from signoff import Records

records = Records(sys.argv[1])
records.pending()
lock = records.database.try_lock("held").result()
if os.fork():
    os.wait()
    records.database.write(lock.confirm)
else:
    assert records.pending() == [] and not records.database.try_lock("held").result()
"""


def whole_story(error):
    return "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("password", ["hunter2@hunter3", "hunter2/hunter3", "hunter2%hunter3", "hunter2%ff"])
def test_a_password_that_breaks_the_url_is_explained_and_not_shown(password):
    with pytest.raises(UsageError, match="percent-encode") as error:
        Records(f"postgresql://ann:{password}@127.0.0.1/shop")
    assert "hunter" not in whole_story(error)


@pytest.mark.parametrize("url", ["postgresql://ann:hunter2@{}/shop", "postgres://ann@{}/shop?password=hunter2"])
def test_a_server_that_is_not_there_gets_one_line_without_the_password(url):
    host = f"127.0.0.1:{free_port()}"
    with pytest.raises(StorageError) as error:
        Records(url.format(host)).pending()
    assert str(error.value) == f"Cannot use the database postgresql://ann@{host}/shop: Connection refused."
    assert "hunter" not in whole_story(error)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "signoff.storage.postgres")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=r"\.\[postgres\]"):
        Records("postgresql:///shop")


@pytest.fixture(scope="module")
def server():
    with postgres_server() as server:
        yield server


class Gate(Middleware):
    """Holds a run at the point where it is awaited, or just before its tool."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    async def wait(self):
        self.reached.set()
        await self.opened.wait()

    async def on_acting(self, ctx, call_next):
        await self.wait()
        return await call_next(ctx)


@pytest.mark.cluster
@pytest.mark.skipif(not PROGRAMS, reason=NOT_INSTALLED)
class TestOnAServer:
    @pytest.fixture
    def db(self, server):
        with fresh_schema(server.url) as url:
            yield url

    def cut_lock_connections(self, server):
        assert server.query("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'")

    def test_many_workers_can_set_up_at_once(self, db):
        together = threading.Barrier(12)

        def start(_):
            with Records(db) as records:
                together.wait()
                return records.pending()

        with ThreadPoolExecutor(12) as pool:
            assert list(pool.map(start, range(12))) == [[]] * 12

    def test_checkpoint_tables_that_a_server_made_are_shared(self, db, make_agent):
        with PostgresSaver.from_conn_string(db) as saver:
            saver.setup()
            make_agent(["Hello."]).invoke("Hi.", "t")
            assert saver.get_tuple({"configurable": {"thread_id": "t"}})

    def test_a_newer_format_is_refused(self, db):
        Records(db).pending()
        with psycopg.connect(db) as connection:
            connection.execute("UPDATE signoff_format SET version = 99")
        with pytest.raises(StorageError, match=r"format 99.*Upgrade"):
            Records(db).pending()

    def test_an_unknown_database_is_named(self, server):
        with pytest.raises(StorageError, match=r'/nowhere: database "nowhere" does not exist\.$'):
            Records(server.url.removesuffix("postgres") + "nowhere").pending()

    def test_text_that_looks_like_sql_stays_text(self, make_agent, sent):
        odd = "100% of ? and %s'; --"
        agent = make_agent([call("send", to=odd + "\0"), "Done."])
        (request,) = agent.invoke(odd, odd, context={"k": "\0"}).pending
        assert agent.resume(odd, request.approve(by=odd)).status == "done"
        assert sent == [(odd + "\0", 1)]

    async def test_hundreds_of_runs_share_a_few_connections(self, server, make_agent):
        together, counts = asyncio.Barrier(200), []

        @tool(read_only=True)
        async def meet() -> str:
            if await together.wait() == 0:
                counts.extend(server.query("SELECT count(*) FROM pg_stat_activity WHERE application_name ~ 'test_'"))
            return "met"

        agent = make_agent(lambda prompt: "Done." if prompt[-1].type == "tool" else call("meet"), tools=[meet])
        done = await asyncio.gather(*(agent.ainvoke("Meet.") for _ in range(200)))
        assert {result.output for result in done} == {"Done."}
        assert 1 < counts[0][0] <= postgres.POOL_SIZE + 1

    async def test_a_run_that_lost_its_lock_starts_no_effect(self, server, make_agent, sent):
        gate = Gate()
        agent = make_agent([call("send", to="bo"), "Sent."], middleware=[gate])
        (request,) = (await agent.ainvoke("Pay.", "t")).pending
        run = asyncio.ensure_future(agent.aresume("t", request.approve()))
        await gate.reached.wait()
        self.cut_lock_connections(server)
        gate.opened.set()
        with pytest.raises(StorageError, match="lost its lock"):
            await run
        assert not sent
        assert ((await agent.aresume("t")).status, sent) == ("done", [("bo", 1)])

    @pytest.fixture
    async def paying(self, make_agent, sent):
        """A run that stands inside its effect, the event that lets it go on, and another worker's agent."""
        gate = Gate()

        @tool(lookup=lambda _: "paid" if sent else None)
        async def pay() -> str:
            if not gate.reached.is_set():
                await gate.wait()
            sent.append("paid")
            return "paid"

        first, second = make_agent([call("pay")], tools=[pay]), make_agent(["Paid."], tools=[pay])
        (request,) = (await first.ainvoke("Pay.", "t")).pending
        run = asyncio.ensure_future(first.aresume("t", request.approve()))
        await gate.reached.wait()
        yield run, gate.opened, second
        gate.opened.set()

    @pytest.mark.parametrize("crash", [False, True])
    async def test_a_tool_that_runs_through_a_restart_is_not_run_again(self, server, paying, sent, crash):
        run, may_pay, second = paying
        server.restart(crash=crash)
        with pytest.raises(ThreadBusy):
            await asyncio.wait_for(second.aresume("t"), 30)
        may_pay.set()
        with pytest.raises(StorageError, match="lost its lock"):
            await run
        assert (await second.aresume("t")).status == "done"
        assert sent == results(second) == ["paid"]

    @pytest.fixture
    def slow_watch(self, monkeypatch):
        monkeypatch.setattr(postgres_locks, "WATCH_SECONDS", 1.5)
        monkeypatch.setattr(postgres, "TAKE_BACK_SECONDS", 3)

    async def test_a_run_that_slips_in_after_a_cut_finds_the_tool_still_running(self, server, slow_watch, paying, sent):
        run, may_pay, second = paying
        self.cut_lock_connections(server)
        (question,) = (await second.aresume("t")).pending
        assert "still running" in question.reason
        may_pay.set()
        with pytest.raises(StorageError, match="lost its lock"):
            await run
        assert ((await second.aresume("t", question.retry())).status, sent) == ("done", ["paid"])

    def test_a_lock_passes_on_only_when_its_last_holders_write_has_ended(self, server, db, monkeypatch):
        monkeypatch.setattr(postgres_locks, "WATCH_SECONDS", 600)  # the holder is slow to take its lock back
        old, new = Records(db).database, Records(db).database
        confirmed, may_end = threading.Event(), threading.Event()
        lock = old.try_lock("x").result()
        write = old.submit(lambda ledger: (lock.confirm(ledger), confirmed.set(), may_end.wait(30)), write=True)
        confirmed.wait(30)
        server.query(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE application_name ~ 'test_' AND state = 'idle'"
        )
        assert new.try_lock("x").result() is None
        may_end.set()
        write.result()
        assert new.try_lock("x").result()
        with pytest.raises(StorageError, match="lost its lock"):
            old.write(lock.confirm)

    def test_an_idle_agent_carries_on_after_a_restart(self, server, make_agent, sent):
        agent = make_agent([call("send", to="bo"), "Sent."])
        (request,) = agent.invoke("Pay.", "t").pending
        server.restart()
        assert (agent.resume("t", request.approve()).status, sent) == ("done", [("bo", 1)])

    def test_a_server_that_stays_away_is_an_error_and_no_hang(self, server, make_agent, monkeypatch):
        monkeypatch.setattr(postgres, "RESTART_SECONDS", 0.3)
        agent = make_agent(["Hello."])
        agent.invoke("Hi.", "t")
        server.stop()
        try:
            for use in (agent.pending, lambda: agent.invoke("Again.", "t")):
                with pytest.raises(StorageError, match="Connection refused"):
                    use()
        finally:
            server.start()
        assert agent.result("t").output == "Hello."

    def test_a_script_that_forks_and_never_closes_keeps_its_lock_and_exits_quietly(self, db):
        command = [
            sys.executable,
            "-W",
            "error::ResourceWarning",
            "-W",
            "ignore::DeprecationWarning",
            "-c",
            FORKING,
            db,
        ]
        done = subprocess.run(command, capture_output=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, b"")
