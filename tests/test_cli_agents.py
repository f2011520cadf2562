"""Which agent runs a thread: the one that is named, or the one that began it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from signoff import Records, testing
from tests.cli_support import FAMILY, OWN, OWN_AGENT, configure, paid, printed_command, write
from tests.model_server import ModelServer, call

pytest_plugins = ["tests.cli_support"]

TOKEN = "0123456789abcdef0123"


@pytest.mark.usefixtures("no_default_server")
def test_approve_uses_the_model_workspace_and_server_that_began_the_run(cli, model_server, folder, monkeypatch):
    write("notes/keep", "")
    model_server.replies = [call("write_file", path="a.md", content="x"), "Done."]
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "secret" * 5)
    ids = cli("run", "Write", "--workspace", "notes", "--model", "first", "--json", "--thread", "t").ids
    assert key not in json.dumps(Records().origin_of("t"))

    monkeypatch.chdir(folder.parent)
    monkeypatch.delenv("OPENAI_BASE_URL")
    configure('model = "second"\nworkspace = "."')
    db, asked = ("--db", "work/.signoff/signoff.db"), len(model_server.requests)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-server")
    assert "Set OPENAI_BASE_URL" in cli("approve", *ids, *db).error
    assert len(model_server.requests) == asked

    monkeypatch.setenv("OPENAI_API_KEY", key)
    assert cli("resume", "t", *db).code == 0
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
    assert "own" not in sys.modules and paid() == []
    if thread == "t":
        assert cli("resume", "t", "--db", db, *OWN).code == 0 and paid() == ["a 1"]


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


def approve_in_the_inbox(request_ids, *flags):
    """The settings must name an approver with `TOKEN`."""
    command = [sys.executable, "-m", "signoff", "inbox", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as inbox:
        try:
            url = inbox.stdout.readline().split()[-1]
            headers = {"Authorization": f"Bearer {TOKEN}"}
            for request_id in request_ids:
                answers = {"answers": [{"request_id": request_id, "type": "approve"}]}
                httpx2.post(f"{url}api/decide", json=answers, headers=headers, trust_env=False).raise_for_status()
        finally:
            inbox.terminate()  # it waits for the runs that it started
            inbox.communicate()


def test_the_inbox_continues_a_thread_with_the_agent_that_began_it(cli, own, model_server):
    configure(f'[approvers]\nsupport = "{TOKEN}"')
    model_server.replies = [call("pay", to="a"), "Done."]
    (request_id,) = cli("run", "Pay", "--json", "--thread", "t", *OWN).ids
    approve_in_the_inbox([request_id], "--db", "own.db")
    records = Records("own.db")
    assert (records.result("t").output, records.request(request_id).decision.by, paid()) == (
        "Done.",
        "support",
        ["a 1"],
    )


def test_the_inboxs_own_settings_do_not_reach_a_thread(cli, model_server, monkeypatch):
    kept = write("kept.md", "")
    begun = write("../begun.toml", 'prompt = "Begun."\nrules = [{action = "deny", tool = "delete_file"}]')
    inboxs = write("../inbox.toml", f'prompt = "Inbox."\n[approvers]\nsupport = "{TOKEN}"')
    model_server.replies = [call("write_file", path="a", content=""), call("delete_file", path="kept.md"), "Done."]
    (request_id,) = cli("run", "Go", "--json", "--thread", "t", "--config", begun).ids
    origin = Records().origin_of("t")

    monkeypatch.setenv("SIGNOFF_RULES", '[{"action": "allow", "tool": "delete_file"}]')
    approve_in_the_inbox([request_id], "--config", inboxs)
    assert Records().result("t").output == "Done." and kept.exists()
    assert model_server.asked("answer")[-1]["messages"][0]["content"].startswith("Begun.")
    assert Records().origin_of("t") == origin


@pytest.fixture
def no_default_server(monkeypatch):
    """A test that fails must still stay on loopback."""
    monkeypatch.setattr("signoff.models.source.OPENAI_URL", "no default")


def test_a_thread_keeps_its_server_until_another_is_given(cli, model_server, monkeypatch, no_default_server):
    model_server.replies = [call("write_file", path=name, content="") for name in "abc"]
    ids = cli("run", "Write", "--json").ids
    monkeypatch.delenv("OPENAI_BASE_URL")
    ids = cli("approve", *ids, "--model", "other", "--json").ids
    assert model_server.requests[-1]["model"] == "other"

    with ModelServer(["Done."]) as usual:
        configure(f'base_url = "{usual.url}"')
        ids = cli("approve", *ids, "--json").ids
        assert not usual.requests
        monkeypatch.setenv("OPENAI_BASE_URL", usual.url)
        assert cli("approve", *ids).out == "Done.\n"


def test_a_thread_follows_a_correction_to_the_files_server(cli, no_default_server):
    configure('base_url = "a typo"')
    assert cli("run", "Hi", "--thread", "t").code == 1
    with ModelServer(["Hello."]) as server:
        configure(f'base_url = "{server.url}"')
        assert cli("resume", "t").out == "Hello.\n"


def test_another_model_does_not_take_an_own_agent_off_the_server_in_its_code(cli, no_default_server, monkeypatch):
    with ModelServer([call("pay", to="a"), "Done."]) as server:
        source = OWN_AGENT.replace('"own-model"', f'Model("own-model", base_url="{server.url}")')
        write("own.py", f"from signoff.models import Model\n{source}")
        ids = cli("run", "Pay", "--json", *OWN).ids
        refused = cli("approve", *ids, "--db", "own.db", "--model", "other")
        assert refused.code == 2 and "Set OPENAI_BASE_URL" in refused.error and paid() == []
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert cli(*printed_command(refused, "resume"), "--model", "other").out == "Done.\n"


def test_deleting_a_servers_thread_says_what_the_server_keeps(cli, make_agent, db):
    agent = make_agent(["Hello.", "Hello."])
    agent.invoke("Hi", "here")
    agent.origin["server"] = {}
    agent.invoke("Hi", "there")
    assert "server" not in cli("delete", "here", "--yes", "--db", db).err
    assert "still keeps the conversation" in cli("delete", "there", "--yes", "--json", "--db", db).err


def test_always_for_a_sub_agents_tool_leaves_its_namesake_waiting(cli, model_server):
    write("own.py", FAMILY)
    model_server.replies = [call("clerk", task="Pay b.") + call("pay", to="a"), call("pay", to="b"), "Paid b."]
    waiting = {each["agent"]: each["id"] for each in cli("run", "Pay", "--json", *OWN).json["pending"]}
    shown = cli("pending", *OWN).out
    assert "Run pay?" in shown and "Run clerk.pay?" in shown and shown.count("Asked by the sub-agent clerk.") == 1
    assert cli("approve", waiting["clerk"], "--always", "--json", *OWN).ids == [waiting[None]]


@pytest.mark.parametrize("named_by", ["flag", "variable", "a module that it imports", "code with a .env"])
def test_naming_the_agent_again_keeps_a_thread_on_its_server(cli, own, model_server, monkeypatch, named_by):
    with ModelServer(["Wrong server."]) as default:
        monkeypatch.setattr("signoff.models.source.OPENAI_URL", default.url)
        if named_by == "a module that it imports":
            write("inner.py", FAMILY)
            write("own.py", "from inner import agent")
        elif named_by == "code with a .env":
            write("own.py", f"import os\nos.environ.setdefault('OPENAI_BASE_URL', '{default.url}')\n{OWN_AGENT}")
        model_server.replies = [call("pay", to="a"), "Done."]
        ids = cli("run", "Pay", "--json", *OWN).ids
        for name in ("own", "inner"):  # as in a new process
            sys.modules.pop(name, None)
        monkeypatch.delenv("OPENAI_BASE_URL")
        if named_by == "variable":
            monkeypatch.setenv("SIGNOFF_AGENT", os.path.abspath("own.py"))
        assert cli("approve", *ids, *OWN * (named_by != "variable")).out == "Done.\n"
        assert not default.requests


def test_a_server_that_the_agents_code_sets_serves_another_model_too(cli, no_default_server):
    with ModelServer(["Hello."]) as server:
        setting = f"import os\nos.environ.setdefault('OPENAI_BASE_URL', '{server.url}')\nprint('imported')"
        write("own.py", f"{setting}\n{OWN_AGENT}")
        ended = cli("run", "Hi", "--model", "other", *OWN)
    assert ended.out == "Hello.\n" and ended.err.count("imported") == 1


def test_a_model_that_a_library_keeps_for_another_server_is_refused(cli, model_server, monkeypatch, tmp_path):
    keeper = "import functools, signoff.models\nmodel = functools.cache(lambda: signoff.models.Model('kept'))"
    monkeypatch.syspath_prepend(write(tmp_path / "site-packages/keeper.py", keeper).parent)
    write("own.py", "import keeper\n" + OWN_AGENT.replace('"own-model"', "keeper.model()"))
    model_server.replies = [call("pay", to="a")]
    ids = cli("run", "Pay", "--json", *OWN).ids
    del sys.modules["own"], sys.modules["keeper"]
    monkeypatch.delenv("OPENAI_BASE_URL")
    with ModelServer(["Wrong server."]) as default:
        monkeypatch.setattr("signoff.models.source.OPENAI_URL", default.url)
        assert f"OPENAI_BASE_URL={model_server.url}" in cli("approve", *ids, *OWN).error
        assert not default.requests


def test_the_inbox_keeps_two_threads_of_one_agent_on_their_own_servers(cli, own, monkeypatch):
    ids = []
    with ModelServer([call("pay", to="a"), "From a."]) as a, ModelServer([call("pay", to="b"), "From b."]) as b:
        for thread, server in {"a": a, "b": b}.items():
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            ids += cli("run", "Pay", "--json", "--thread", thread, *OWN).ids
        monkeypatch.delenv("OPENAI_BASE_URL")
        configure(f'base_url = "{a.url}"\n[approvers]\nsupport = "{TOKEN}"')
        approve_in_the_inbox(ids, *OWN)
    assert [Records("own.db").result(thread).output for thread in "ab"] == ["From a.", "From b."]


def test_another_agent_keeps_the_usual_files_server_but_not_its_model(cli, own, no_default_server):
    with ModelServer(["Hello."]) as server:
        configure(f'model = "usual"\nbase_url = "{server.url}"')
        assert cli("run", "Hi", *OWN).out == "Hello.\n"
    assert {each["model"] for each in server.requests} == {"own-model"}


@pytest.mark.parametrize("flags", [(), OWN])
def test_a_rejection_holds_though_the_agent_cannot_be_built(cli, model_server, flags):
    file = write("own.py", OWN_AGENT.replace('db="own.db", ', ""))
    model_server.replies = [call("pay", to="a"), "Not paid."]
    ids = cli("run", "Pay", "--json", *OWN).ids
    file.rename("moved.py")
    failed = cli("reject", *ids, *flags)
    assert "no file" in failed.error and "decision is recorded" in failed.error
    Path("moved.py").rename(file)
    assert cli("approve", *ids).code != 0
    assert cli(*printed_command(failed, "resume")).out == "Not paid.\n" and paid() == []


def test_a_decision_that_cannot_be_recorded_leaves_the_request_waiting(cli, own, model_server):
    model_server.replies = [call("pay", to="a")]
    ids = cli("run", "Pay", "--json", *OWN).ids
    assert "max_steps" in cli("approve", *ids, "--max-steps", "few", "--db", "own.db").error
    assert "still waits" in cli("approve", *ids, "--edit", "amount=lots", *OWN).error
    assert "Nothing was recorded" in cli("reject", *ids, "--agent", "gone.py").error
    assert len(Records("own.db").pending()) == 1


def test_only_a_named_file_gives_its_agent_to_a_thread_that_names_none(cli, own, model_server, folder):
    model_server.replies = [call("pay", to="a"), "Done."]
    exec(OWN_AGENT, names := {})
    (request,) = names["agent"].invoke("Pay", "t").pending
    settings = f'agent = "{folder.as_posix()}/own.py"\n[approvers]\nsupport = "{TOKEN}"'
    configure(settings)
    assert "not begun by your" in cli("resume", "t").err
    approve_in_the_inbox([request.id], "--config", write("named.toml", settings))
    assert Records("own.db").result("t").output == "Done."


def test_a_stop_that_middleware_makes_final_offers_no_way_on(cli, model_server):
    closing = """
from signoff.middleware import Middleware, Stop

class Closed(Middleware):
    async def on_model_call(self, call, next):
        raise Stop("closed", "The shop is closed.", final=True)

agent = agent.replace(middleware=[Closed()])
"""
    write("own.py", OWN_AGENT + closing)
    ended = cli("run", "Hi", *OWN)
    assert ended.code == 4 and "signoff resume" not in ended.err
