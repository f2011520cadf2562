import io
import json
import shlex
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from signoff import Request, testing
from tests.cli_support import OWN, OWN_AGENT, configure, paid, printed_command, process, write
from tests.model_server import call, fail, say

pytest_plugins = ["tests.cli_support"]

HOSTILE = "[red]x[/red] \x1b[2J\x1b]0;title\x07 \u202eevil\r\x9b"


def test_a_run_with_no_terminal_waits_and_its_printed_command_finishes_it(cli, model_server, monkeypatch):
    model_server.replies = [call("write_file", path="a.md", content="hello\n"), "Written."]
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\ny\n"))
    waiting = cli("run", "Write", "a.md")
    assert waiting.code == 3
    assert 'content = "hello\\n"' in waiting.out and "+hello" in waiting.out
    assert not Path("a.md").exists()

    done = cli(*printed_command(waiting, "approve"))
    assert (done.code, done.out) == (0, "Written.\n")
    assert Path("a.md").read_text() == "hello\n"

    again = cli(*printed_command(waiting, "approve"))
    assert again.code == 2 and "already decided" in again.error


def test_merging_five_drafts_takes_three_answers_and_can_be_undone(cli, model_server):
    drafts = [str(write(f"drafts/{number}.md", f"note {number}")) for number in range(5)]
    model_server.routing = {"risk": "high"}
    deletions = sum((call("delete_file", path=each) for each in drafts), say(""))
    model_server.replies = [call("write_file", path="summary.md", content="all"), deletions, "Merged."]
    ended = cli("run", "merge these notes into summary.md and delete the drafts")
    for _ in range(3):
        assert ended.code == 3
        ended = cli(*printed_command(ended, "approve"))
    assert ended.code == 0 and not list(Path("drafts").iterdir())

    assert "drafts/3.md" in cli("restore").out
    assert cli("restore", "drafts/3.md").code == 0
    assert Path("drafts/3.md").read_text() == "note 3"
    assert cli("restore", "never.md").code == 2


def test_each_kind_of_answer_reaches_its_own_call(cli, model_server, own, monkeypatch):
    monkeypatch.setenv("LOGNAME", "os-user")
    model_server.replies = [call("pay", to="a") + call("pay", to="b") + call("pay", to="c"), "Done."]
    first, second, third = cli("run", "Pay", "--json", "--thread", "t", *OWN).ids
    db = ("--db", "own.db", "--json")
    assert cli("approve", first, "--edit", "amount=lots", *db).code == 2
    assert cli("approve", first, "--edit", "to=007", "--edit", '{"amount": 5}', *db).ids == [second, third]
    assert cli("reject", second, "--reason", "not b", "--by", "ann", *db).code == 3
    assert cli("respond", third, "c was paid in cash", *db).json["output"] == "Done."

    assert paid() == ["007 5"]
    told = json.dumps(model_server.asked("answer")[-1])
    assert "not b" in told and "paid in cash" in told
    shown = cli("show", "t", "--db", "own.db").out
    assert "edited and approved by os-user" in shown and "rejected by ann (not b)" in shown and "Done." in shown


def test_always_answers_the_batch_and_holds_until_it_is_withdrawn(cli, model_server, own):
    model_server.replies = [
        call("pay", to="a") + call("pay", to="b"),
        call("pay", to="c"),
        "Done.",
        call("pay", to="d"),
    ]
    first, _ = cli("run", "Pay", "--json", "--thread", "t", *OWN).ids
    assert cli("approve", first, "--always", "--by", "ann", *OWN).code == 0
    assert paid() == ["a 1", "b 1", "c 1"]
    assert [(each["tool"], each["by"]) for each in cli("grants", "t", "--json", *OWN).json] == [("pay", "ann")]

    assert "It has: pay" in cli("grants", "t", "--withdraw", "pya", *OWN).error
    assert cli("grants", "t", "--withdraw", "pay", *OWN).code == 0
    assert cli("run", "More", "--thread", "t", *OWN).code == 3


@pytest.mark.parametrize(("answer", "effects"), [("happened", 1), ("not-happened", 1), ("retry", 2)])
def test_an_unknown_outcome_takes_its_own_answers_and_no_approval(cli, model_server, own, answer, effects):
    model_server.replies = [call("pay", to="flaky"), "Done."]
    (inquiry,) = cli("approve", *cli("run", "Pay", "--json", *OWN).ids, "--json", *OWN).ids
    assert f"signoff outcome {inquiry} {answer}" in cli("pending", *OWN).out
    refused = cli("approve", inquiry, *OWN)
    assert refused.code == 2 and f"signoff outcome {inquiry}" in refused.error

    assert cli("outcome", inquiry, answer, *OWN).code == (3 if answer == "retry" else 0)
    assert len(paid()) == effects


def test_a_recorded_decision_runs_only_at_the_resume(cli, model_server, own):
    model_server.replies = [call("pay", to="a"), "Done."]
    ids = cli("run", "Pay", "--json", "--thread", "t", *OWN).ids
    assert cli("approve", *ids, "--record-only", *OWN).code == 0
    assert paid() == []
    assert cli("resume", "t", *OWN).code == 0
    assert paid() == ["a 1"]


def test_a_stop_exits_4_and_a_larger_budget_carries_on(cli, model_server):
    model_server.replies = [call("calculator", expression="1 + 1"), "Two."]
    stopped = cli("run", "Add", "--max-steps", 1, "--thread", "t")
    assert stopped.code == 4 and "signoff resume t --max-steps" in stopped.err
    assert cli("resume", "t").code == 4
    assert cli("resume", "t", "--max-steps", "none").out == "Two.\n"


def test_a_failed_run_names_the_command_that_carries_on(cli, model_server):
    model_server.replies = [fail(404, "No such model."), call("write_file", path="a", content=""), "Done."]
    failed = cli("run", "Hi", "--model", "typo", "--json")
    assert (failed.code, failed.out) == (1, "")
    waiting = cli(*shlex.split(failed.error.partition("carry on with: signoff")[2]), "--model", "right", "--json")
    assert cli("approve", *waiting.ids).code == 0
    assert model_server.requests[-1]["model"] == "right"


def test_a_missing_key_and_an_unreachable_server_get_one_line(cli, monkeypatch):
    missing = cli("run", "Hi")
    assert missing.code == 1 and "Set OPENAI_API_KEY" in missing.error
    monkeypatch.setattr("signoff.models.model.DEFAULT_RETRIES", 0)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        unreachable = cli("run", "Hi")
    assert unreachable.code == 1 and "OPENAI_BASE_URL" in unreachable.error


@pytest.mark.parametrize(
    ("argv", "fix"),
    [
        (["resume", "nope"], "signoff threads"),
        (["pending", "nope"], "signoff threads"),
        (["show", "13812345678"], "signoff threads"),
        (["approve", "req_x"], "signoff pending"),
        (["run", " "], "Give a task"),
        (["run", "Hi", "--max-steps", "-3"], "budget.max_steps"),
        (["run", "Hi", "--context", "[1]"], "JSON object"),
        (["run", "Hi", "--workspace", "missing"], "not a folder"),
        (["run", "Hi", "--db", ""], "db"),
        (["pending", "--db", ""], "db"),
        (["run", "Hi", "--modle", "x"], "--help"),
        ([], "--help"),
    ],
)
def test_a_mistake_gets_one_masked_line_and_changes_nothing(cli, folder, argv, fix):
    ended = cli(*argv)
    assert ended.code == 2 and fix in ended.error and "13812345678" not in ended.error
    assert not list(folder.iterdir())


def test_a_new_message_does_not_displace_a_waiting_request_unless_told_to(cli, model_server):
    model_server.replies = [call("write_file", path="a", content=""), "Fine."]
    cli("run", "Write", "--thread", "t")
    assert "--supersede" in cli("run", "Any news?", "--thread", "t").error
    (request,) = [Request(**each) for each in cli("pending", "--json").json]
    assert request.tool == "write_file"
    assert cli("run", "Never mind", "--thread", "t", "--supersede").code == 0
    assert cli("pending", "--json").json == []


def test_piped_input_is_a_task_or_a_chat_and_never_an_answer(cli, model_server, monkeypatch):
    model_server.replies = ["One.", "Two.", call("write_file", path="a", content="")]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\ufeffFirst\nof all"))
    assert cli("run", "--json", "--thread", "t").json["task"] == "First\nof all"
    monkeypatch.setattr(sys, "stdin", io.StringIO("Second\n\nWrite\ny\n"))
    chat = cli("chat", "--thread", "t")
    assert chat.code == 3 and chat.out.startswith("Two.\n") and not Path("a").exists()
    assert [turn["task"] for turn in cli("show", "t", "--json").json["turns"]] == ["First\nof all", "Second", "Write"]


def test_model_and_tool_text_stays_text_in_every_view(cli, model_server):
    model_server.routing = {"reason": HOSTILE, "steps": [HOSTILE]}
    model_server.replies = [call("write_file", path="a", content=HOSTILE), HOSTILE]
    views = [cli("run", HOSTILE, "--thread", "t"), cli("pending"), listed := cli("pending", "--json")]
    assert listed.json[0]["args"]["content"] == HOSTILE
    views += [cli("reject", listed.json[0]["id"], "--reason", HOSTILE), cli("show", "t"), cli("threads")]
    for view in [*views, cli("show", HOSTILE)]:
        shown = view.out + view.err
        assert "[red]x[/red]" in shown and shown.replace("\n", "").isprintable()


def test_a_card_shows_long_arguments_whole(cli, model_server, own):
    model_server.replies = [call("pay", to="x" * 5000 + "END")]
    assert "x" * 5000 + "END" in "".join(filter(str.isalpha, cli("run", "Pay", *OWN).out))


def test_prune_keeps_a_waiting_thread_and_delete_needs_a_yes(cli, model_server):
    model_server.replies = [call("write_file", path="a", content=""), "Done."]
    ids = cli("run", "Write", "--thread", "t", "--json").ids
    assert cli("prune", "--json").json["dropped_checkpoints"] > 0
    assert cli("approve", *ids).code == 0

    assert "--yes" in cli("delete", "t").error
    assert [each["id"] for each in cli("threads", "--json").json] == ["t"]
    assert cli("delete", "t", "--yes").code == 0
    assert cli("threads", "--json").json == []


def test_the_doctor_reports_and_fails_only_for_what_an_agent_needs(cli, model_server, monkeypatch):
    model_server.replies = lambda body: call("get_weather", city="Paris") if body.get("tools") else "Hello."
    healthy = cli("doctor", "--model", "local")
    assert healthy.code == 0 and "✓ tools" in healthy.out and "! price" in healthy.out
    model_server.quirks.api_key = "right"
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "wrong" * 6)
    sick = cli("doctor", "--json")
    assert sick.code == 1 and not sick.json[0]["ok"] and key not in sick.out


def test_init_writes_an_agent_that_runs_and_overwrites_nothing(cli, model_server):
    begun = cli("init")
    assert begun.code == 0 and 'pip install ".[studio]"' in begun.out
    assert "nothing was written" in cli("init").error
    model_server.replies = [call("refund", order_id="A-17", amount=25), "Refunded."]
    assert cli("approve", *cli("run", "Refund A-17", "--agent", "agent.py", "--json").ids).code == 0
    assert Path("refunds.log").read_text() == "A-17 25.0\n"
    assert json.loads(Path("langgraph.json").read_text())["graphs"] == {"agent": "./agent.py:graph"}
    assert sys.modules["agent"].graph.checkpointer is None


def test_reading_loads_no_model_library_and_nothing_from_the_working_folder(folder, make_agent, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    for name in ("rich", "platformdirs", "argparse"):
        write(f"{name}.py", "raise SystemExit('imported from the working folder')")
    configure('model = "m"\n[budget]\nmax_steps = 5')
    command = [sys.executable, "-X", "importtime", "-m", "signoff", "pending", "--json"]
    make_agent([testing.call("send", to="张三")], db=".signoff/signoff.db").invoke("Pay")
    ended = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert '"to": "张三"' in ended.stdout and "pydantic_settings" in ended.stderr
    assert not any(name in ended.stderr for name in ("langgraph", "langchain", "openai"))


@pytest.mark.parametrize("link", [".signoff", ".signoff/signoff.db", ".signoff/signoff.db.locks"])
def test_the_default_database_is_not_reached_through_a_link(cli, model_server, tmp_path, link):
    model_server.replies = lambda body: "Hello."
    (elsewhere := tmp_path / "elsewhere").mkdir()
    Path(link).parent.mkdir(exist_ok=True)
    Path(link).symlink_to(elsewhere / "new.db" if link.endswith(".db") else elsewhere)
    write("own.py", OWN_AGENT.replace('db="own.db", ', ""))
    for argv in (["run", "Hi"], ["run", "Hi", *OWN], ["pending"]):
        refused = cli(*argv)
        assert refused.code == 2 and f"{link} is a link" in refused.error
    assert not list(elsewhere.iterdir())
    assert cli("run", "Hi", "--db", elsewhere / "named.db").code == 0


def test_the_printed_restore_command_undoes_a_turn_from_any_folder(cli, model_server, folder, monkeypatch):
    note, draft = write(folder / "my notes/it's a.md", "old"), write(folder / "my notes/old drafts/b.md", "draft")
    rewrites = [call("write_file", path=note.name, content=text) for text in ("new", "newer")]
    model_server.replies = [*rewrites, call("delete_file", path="old drafts"), "Done.", "Hello."]
    ended = cli("run", "Tidy", "--workspace", "my notes", "--thread", "t")
    for _ in range(3):
        ended = cli(*printed_command(ended, "approve"))
    assert (note.read_text(), draft.exists()) == ("newer", False)
    assert ended.err.count("signoff restore") == 1
    assert "signoff restore" not in cli("run", "Hi", "--thread", "t").err

    monkeypatch.chdir(folder.parent)
    assert cli(*printed_command(ended, "restore")).code == 0
    assert (note.read_text(), draft.read_text()) == ("old", "draft")


@pytest.mark.parametrize(
    ("argv", "piped"), [(["run"], b"caf\xe9"), (["chat"], b"caf\xe9"), (["run", "caf\udce9"], b"")]
)
def test_a_task_that_is_not_utf_8_is_refused(cli, model_server, monkeypatch, argv, piped):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped), encoding="utf-8"))
    ended = cli(*argv)
    assert ended.code == 2 and "not UTF-8" in ended.error and not model_server.requests


def test_one_checkpoint_is_counted_in_the_singular(cli, monkeypatch):
    monkeypatch.setattr("signoff.Records.prune", lambda *_: 1)
    assert "1 old checkpoint." in cli("prune").out


def test_what_a_tools_child_process_prints_stays_out_of_the_json(folder, model_server):
    write("own.py", OWN_AGENT.replace("""print("a tool's own output")""", """__import__("os").system("echo child")"""))
    configure('rules = [{action = "allow", tool = "pay"}]')
    model_server.replies = [call("pay", to="a"), "Done."]
    ended = process("run", "Pay", "--json", *OWN)
    assert (ended.json["output"], ended.err) == ("Done.", "child\n")


@pytest.mark.parametrize(("closed", "out"), [("2>&-", "[]\n"), ("<&- >&- 2>&-", "")])
def test_a_command_works_with_standard_streams_closed(folder, closed, out):
    command = f"{shlex.quote(sys.executable)} -m signoff threads --json {closed}"
    assert subprocess.check_output(command, shell=True, text=True) == out


def test_a_folders_path_restores_its_deleted_files_and_backups_outlive_their_thread(cli, model_server, folder):
    files = [write(name, "old") for name in ("drafts/a.md", "drafts/deep/b.md", "drafts/c.md", "other.md")]
    model_server.replies = [call("delete_file", path=[each.as_posix() for each in files]), "Done."]
    assert cli("approve", *cli("run", "Tidy", "--thread", "t", "--json").ids).code == 0
    assert f"remain in {folder / '.signoff' / 'backups'}" in cli("delete", "t", "--yes").err
    files[2].write_text("new")
    assert cli("restore", "drafts").code == 0
    assert [each.exists() and each.read_text() for each in files] == ["old", "old", "new", False]


def test_the_version_is_printed(cli):
    assert cli("--version").out == f"signoff {version('signoff')}\n"
