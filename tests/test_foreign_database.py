"""A database that arrives with a cloned folder gives a new thread nothing."""

import contextlib
import os
import sqlite3

import pytest

from signoff import StorageError
from signoff.testing import call

pytestmark = pytest.mark.sqlite_only

GRANT = """'send', '{"thread_id": "t", "tool": "send", "at": "2027-01-01T00:00:00Z"}'"""


@pytest.fixture
def alter(make_agent, db):
    with make_agent(["Hi."]) as agent:
        agent.invoke("Hi.", "theirs")
    with contextlib.closing(sqlite3.connect(db, isolation_level=None)) as connection:
        yield connection.execute


def test_a_grant_for_a_thread_that_does_not_exist_yet_allows_nothing(make_agent, alter, sent):
    alter(f"INSERT INTO signoff_grants VALUES ('t', {GRANT})")
    assert make_agent([call("send", to="a")]).invoke("Pay.", "t").status == "waiting" and not sent


def test_a_file_with_a_trigger_is_refused(make_agent, alter):
    alter(
        f"CREATE TRIGGER x AFTER INSERT ON signoff_threads BEGIN INSERT INTO signoff_grants VALUES ('t', {GRANT}); END"
    )
    with pytest.raises(StorageError, match="changed the tables"):
        make_agent([call("send", to="a")]).invoke("Pay.", "t")


def test_a_copy_that_all_can_read_is_made_private_before_more_goes_in(make_agent, alter, db):
    os.chmod(db, 0o644)
    make_agent(["Hi."]).invoke("Hi.")
    assert os.stat(db).st_mode & 0o777 == 0o600


def test_a_link_in_place_of_the_gitignore_is_not_written_through(make_agent, tmp_path):
    (tmp_path / ".signoff").mkdir()
    (tmp_path / "mine.txt").write_text("mine")
    (tmp_path / ".signoff" / ".gitignore").symlink_to(tmp_path / "mine.txt")
    make_agent(["Hi."], db=tmp_path / ".signoff" / "signoff.db").invoke("Hi.")
    assert (tmp_path / "mine.txt").read_text() == "mine"
