"""Which agent runs a thread: the one that is named, or the one that began it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from signoff import Records, testing
from tests.cli_support import OWN, OWN_AGENT, configure, paid, printed_command, write
from tests.model_server import ModelServer, call

pytest_plugins = ["tests.cli_support"]


def test_approve_uses_the_model_workspace_and_server_that_began_the_run(cli, model_server, folder, monkeypatch):
    write("notes/keep", "")
    model_server.replies = [call("write_file", path="a.md", content="x"), "Done."]
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "secret" * 5)
    ids = cli("run", "Write", "--workspace", "notes", "--model", "first", "--json", "--thread", "t").ids
    assert key not in json.dumps(Records().origin_of("t"))

    monkeypatch.chdir(folder.parent)
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setattr("signoff.models.source.OPENAI_URL", "no default")  # a failure here must stay on loopback
    configure('model = "second"\nworkspace = "."')
    db, asked = ("--db", "work/.signoff/signoff.db"), len(model_server.requests)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-server")
    assert "Set OPENAI_BASE_URL" in cli("approve", *ids, *db).error
    assert len(model_server.requests) == asked

    monkeypatch.setenv("OPENAI_API_KEY", key)
    assert cli("approve", *ids, *db).code == 0
    assert (folder / "notes/a.md").exists() and model_server.requests[-1]["model"] == "first"


def test_an_own_agent_is_continued_in_its_own_folder(cli, model_server, own, folder, monkeypatch):
    model_server.replies = [call("pay", to="a"), "Done."]
    waiting = cli("run", "Pay", "--agent", "own:agent")
    del sys.modules["own"]
    sys.path.remove(str(folder))
    monkeypatch.chdir(folder.parent)
    assert cli(*printed_command(waiting, "approve")).out == "Done.\n"
    assert paid(folder) == ["a 1"]


@pytest.mark.parametrize("foreign", ["another user's", "moved", "changed", "another thread's"])
def test_a_database_from_elsewhere_cannot_name_code_to_run(cli, model_server, own, monkeypatch, tmp_path, foreign):
    model_server.replies = [call("pay", to="a"), "Done."]
    ids, db = cli("run", "Pay", "--json", "--thread", "t", *OWN).ids, "own.db"
    del sys.modules["own"]
    if foreign == "another user's":
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
    elif foreign == "moved":
        db = Path(db).rename("clone.db")
    else:
        old, new = ("own.py", "./own.py") if foreign == "changed" else ('"t"', '"u"')
        with Records(db) as records:
            sql = "UPDATE signoff_turns SET data = replace(data, ?, ?)"
            records.database.write(lambda ledger: ledger.transaction.execute(sql, (old, new)))
            if foreign != "changed":
                records.database.write(lambda ledger: ledger.transaction.execute("UPDATE signoff_threads SET id = 'u'"))
    thread = "u" if foreign == "another thread's" else "t"
    for argv in (["resume", thread], ["run", "More", "--thread", thread], *[["approve", *ids]] * (thread == "t")):
        refused = cli(*argv, "--db", db)
        assert refused.code == 2 and "--agent" in refused.error
    assert "own" not in sys.modules and len(cli("pending", "--json", "--db", db).json) == 1
    if thread == "t":
        assert cli("approve", *ids, "--db", db, *OWN).code == 0


def test_a_servers_thread_is_continued_through_that_server(cli, make_agent, db, sent):
    agent = make_agent([testing.call("send", to="a")])
    agent.origin["server"] = {}
    (request,) = agent.invoke("Pay", "t").pending
    assert "Drop --model" in cli("approve", request.id, "--db", db, "--model", "x").error
    assert "Set SIGNOFF_SERVER_URL" in cli("approve", request.id, "--db", db).error
    assert agent.request(request.id).decision.allows and sent == []


@pytest.mark.parametrize(
    ("source", "named", "fix"),
    [
        (OWN_AGENT, "own:agnet", "--agent own:agent"),
        (OWN_AGENT, "own:Agent", "TypeError"),
        ("agent = 3", "own", "is a int"),
        ("\nimport missing_package", "own:agent", "missing_package' (own.py, line 2)"),
        ("def (", "own.py", "SyntaxError"),
        ("", "other:agent", "no module other"),
        ("", "other.py", "no file"),
    ],
)
def test_an_agent_that_cannot_be_loaded_is_explained(cli, source, named, fix):
    write("own.py", source)
    ended = cli("run", "Hi", "--agent", named)
    assert ended.code == 2 and fix in ended.error


def test_the_inbox_continues_a_thread_with_the_agent_that_began_it(cli, own, monkeypatch):
    import httpx2

    configure('[approvers]\nann = "0123456789abcdef0123"')
    with ModelServer([call("pay", to="a"), "Done."]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        (request_id,) = cli("run", "Pay", "--json", "--thread", "t", *OWN).ids
        command = [sys.executable, "-m", "signoff", "inbox", "--port", "0", "--db", "own.db"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as inbox:
            try:
                url = inbox.stdout.readline().split()[-1]
                answers = {"answers": [{"request_id": request_id, "type": "approve"}]}
                headers = {"Authorization": "Bearer 0123456789abcdef0123"}
                httpx2.post(f"{url}api/decide", json=answers, headers=headers, trust_env=False).raise_for_status()
            finally:
                inbox.terminate()  # it waits for the runs that it started
                inbox.communicate()
    records = Records("own.db")
    assert (records.result("t").output, records.request(request_id).decision.by, paid()) == ("Done.", "ann", ["a 1"])
