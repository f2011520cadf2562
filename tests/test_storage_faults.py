"""A database that cannot be used gives a clear error. No effect runs unrecorded, and nothing stored is damaged."""

import contextlib
import os
import pwd
import resource
import sqlite3
import tempfile
from pathlib import Path

import pytest

from benchmarks.evidence import audit
from benchmarks.evidence.children import child, exit_code
from benchmarks.evidence.trial import TASK, Script, Trial
from signoff import Agent, StorageError, UsageError
from signoff.middleware import Middleware
from signoff.testing import ScriptedModel

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def trial():
    """Not under `tmp_path`, which another user could not reach."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").mkdir()
        yield Trial(Script([["pay a"]]), f"{folder}/data/test.db", Path(folder))


@pytest.fixture
def waiting(trial):
    """A request that waits, in a file that nobody has open."""
    with trial.agent() as agent:
        return agent.invoke(TASK, trial.thread_id).pending[0]


def in_child(function, *args):
    with child(function, *args) as process:
        assert exit_code(process) == 0


def assert_recovers(trial):
    with contextlib.closing(sqlite3.connect(trial.db)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with trial.agent() as agent:
        trial.finish(agent, "agent")
        audit.check_effects(trial)
        audit.check_complete(trial, agent)
        audit.check_transcript(trial, agent)
        return [request.kind for request in agent.requests(trial.thread_id)]


def assert_refused(trial, words):
    """By every way in, and the file stays as it is."""
    before = Path(trial.db).read_bytes()
    with trial.agent() as agent:
        for attempt in (
            lambda: agent.resume(trial.thread_id),
            lambda: agent.invoke(TASK, trial.thread_id, supersede=True),
            lambda: agent.graph.invoke(None, trial.config),
            agent.pending,
        ):
            with pytest.raises(StorageError, match=words) as caught:
                attempt()
            assert trial.db in str(caught.value)
    assert Path(trial.db).read_bytes() == before
    assert trial.world.entries("effect") == []


def fill_disk(trial, room=0):
    """From now on no file of this process can grow past the log that commits are appended to."""
    size = Path(f"{trial.db}-wal").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, resource.RLIM_INFINITY))


def resume_on_a_full_disk(trial, moment):
    agent = trial.agent(lambda boundary: fill_disk(trial) if boundary == moment else None)
    (request,) = agent.pending()
    agent.decide(trial.announce(request, request.approve()))

    class FillsTheDisk(Middleware):
        async def on_acting(self, ctx, call_next):  # the claim is the next write
            fill_disk(trial)
            return await call_next(ctx)

    with pytest.raises(StorageError, match="disk may be full"):
        agent.resume(trial.thread_id, middleware=[FillsTheDisk()] if moment == "claim" else [])


def test_on_a_disk_that_is_full_at_the_claim_the_tool_does_not_start(trial, waiting):
    in_child(resume_on_a_full_disk, trial, "claim")
    assert trial.world.entries("effect") == []
    assert assert_recovers(trial) == ["tool"]


def test_on_a_disk_that_is_full_at_the_result_a_person_is_asked_what_happened(trial, waiting):
    in_child(resume_on_a_full_disk, trial, "after effect")
    assert len(trial.world.entries("effect")) == 1
    assert assert_recovers(trial) == ["tool", "outcome"]


def run_on_disks_of_every_size(folder):
    """The same agent carries on once there is room again."""
    for room in range(0, 10**7, 30_000):
        trial = Trial(Script([["pay a", "ship b"]]), str(folder / f"{room}.db"), folder)
        with trial.agent() as agent:
            agent.invoke(TASK, trial.thread_id)
            fill_disk(trial, room)
            with contextlib.suppress(StorageError):
                trial.finish(agent, "agent")
                assert room > 0
                return
            resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            trial.finish(agent, "agent")
        assert_recovers(trial)
    raise AssertionError("no disk was large enough")


def test_a_run_survives_the_disk_filling_up_at_any_write(tmp_path):
    in_child(run_on_disks_of_every_size, tmp_path)


def send_more_than_the_disk_holds(trial):
    with Agent(ScriptedModel(["Hello."]), db=trial.db) as agent:
        agent.invoke("Hi.", "t")
        fill_disk(trial, 500_000)
        with pytest.raises(StorageError):
            agent.invoke(os.urandom(2_000_000).hex(), "t")
        with pytest.raises(UsageError, match="never stored"):
            agent.resume("t")


def test_a_message_that_was_not_stored_is_not_answered_with_the_last_turns_result(trial):
    in_child(send_more_than_the_disk_holds, trial)


def approve_as_a_reader(trial, request, path):
    with (warm_up := Trial(trial.script, str(trial.folder / "warm.db"), trial.folder)).agent() as agent:
        warm_up.finish(agent, "agent")  # loads every module while Python's own files can still be read
    if os.getuid() == 0:  # root may write to any file
        nobody = pwd.getpwnam("nobody").pw_uid
        for each in (trial.folder, *trial.folder.rglob("*")):
            os.chown(each, nobody, -1)
        os.setuid(nobody)
    before = Path(trial.db).read_bytes()
    path.chmod(path.stat().st_mode & 0o555)
    with trial.agent() as agent, pytest.raises(StorageError, match=r"-wal and -shm files.* folder writable"):
        agent.resume(trial.thread_id, request.approve())
    assert Path(trial.db).read_bytes() == before
    assert trial.world.entries("effect") == []
    for each in path.parent.glob(f"{path.name}*"):  # SQLite gives its side files the database's mode
        each.chmod(each.stat().st_mode | 0o200)
    assert_recovers(trial)


@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_read_only_database_runs_nothing_until_it_is_made_writable(trial, waiting, what):
    in_child(approve_as_a_reader, trial, waiting, Path(trial.db) if what == "file" else Path(trial.db).parent)
    assert assert_recovers(trial) == ["tool"]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"\xff" * 100 + data[100:], id="header"),
        pytest.param(lambda data: data[:4096] + b"\xff" * (len(data) - 4096), id="pages"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut in half"),
        pytest.param(lambda data: data[:50], id="cut in the header"),
    ],
)
def test_a_damaged_file_is_refused_and_left_as_it_is(trial, waiting, damage):
    Path(trial.db).write_bytes(damage(Path(trial.db).read_bytes()))
    assert_refused(trial, "damaged")


@pytest.mark.parametrize(
    "column", ["signoff_turns.data", "signoff_requests.data", "signoff_steps.data", "checkpoints.checkpoint"]
)
def test_a_damaged_record_in_a_sound_file_is_a_storage_error(trial, waiting, column):
    table, name = column.split(".")
    execute(trial.db, f"UPDATE {table} SET {name} = substr({name}, 1, 9)")
    with trial.agent() as agent, pytest.raises(StorageError, match="damaged"):
        agent.resume(trial.thread_id, waiting.approve())
    assert trial.world.entries("effect") == []


def test_a_file_that_is_no_database_is_left_alone(trial):
    Path(trial.db).write_text("name,total\nann,67\n")
    assert_refused(trial, "not a Signoff database")


@pytest.mark.parametrize("sql", ["CREATE TABLE checkpoints (id)", "PRAGMA application_id = 7"])
def test_another_programs_database_is_left_alone(trial, sql):
    execute(trial.db, sql)
    assert_refused(trial, "another program's database")


def test_a_newer_format_asks_for_an_upgrade(trial, waiting):
    execute(trial.db, "PRAGMA user_version = 99")
    assert_refused(trial, "has format 99.*Upgrade Signoff")


def execute(db, sql):
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as connection:
        connection.execute(sql)
