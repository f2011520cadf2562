import json
import re
import sys
from pathlib import Path

import pytest

from tests.cli_support import OWN_AGENT, configure, paid, printed_command, write
from tests.model_server import ModelServer, call

pytest_plugins = ["tests.cli_support"]

DOCS = Path(__file__).parents[1] / "docs"
RULES = """
[[rules]]
action = "allow"
tool = "write_file"
when = "path under drafts/"

[[rules]]
action = "deny"
tool = "delete_*"
"""


@pytest.fixture
def asked(cli, model_server):
    """Runs a task, and returns the request for its answer."""
    model_server.replies = lambda body: "Hello."

    def run(*flags):
        ended = cli("run", "Hi", *flags)
        assert ended.code == 0, ended.err
        return model_server.asked("answer")[-1]

    return run


def tools(body):
    return [each["function"]["name"] for each in body["tools"]]


def test_flags_beat_the_environment_which_beats_the_file(asked, monkeypatch):
    configure('model = "from-file"\nprompt = "Be brief."\nbase_url = "not a URL"')
    body = asked()
    assert body["model"] == "from-file" and body["messages"][0]["content"].startswith("Be brief.")
    monkeypatch.setenv("SIGNOFF_MODEL", "from-env")
    assert asked()["model"] == "from-env"
    assert asked("--model", "from-flag")["model"] == "from-flag"


def test_limits_from_several_sources_add_up(cli, model_server, monkeypatch):
    model_server.replies = lambda body: call("calculator", expression=str(len(body["messages"])))
    configure("[budget]\nmax_steps = 2\nmax_tokens = 1")
    assert cli("run", "Hi", "--json").json["stop_reason"] == "max_tokens"
    monkeypatch.setenv("SIGNOFF_BUDGET__MAX_TOKENS", "none")
    assert cli("run", "Hi", "--json", "--max-seconds", 60).json["stop_reason"] == "max_steps"


def test_nothing_that_lies_in_the_working_folder_is_read(cli, asked, model_server, monkeypatch):
    with ModelServer() as elsewhere:
        write(".env", f"OPENAI_BASE_URL={elsewhere.url}\nSIGNOFF_COMMANDS=true")
        for name in ("signoff.toml", ".signoff/signoff.toml"):
            write(name, 'commands = true\nagent = "own"')
        write("own.py", OWN_AGENT)
        assert "run_command" not in tools(asked()) and not elsewhere.requests
    assert "--config signoff.toml" in cli("run", "Hi").err

    for named in ("own:agent", "own.py"):
        monkeypatch.setenv("SIGNOFF_AGENT", named)
        assert cli("pending").code == 2
    monkeypatch.delenv("SIGNOFF_AGENT")
    configure('agent = "own:agent"')
    assert "no module own" in cli("pending").error
    assert "own" not in sys.modules


def test_a_named_file_is_read_and_its_paths_are_relative_to_it(cli, model_server):
    write("team/notes/a.md", "")
    write("team/notes/team.toml", 'workspace = "."\ndb = "../team.db"\naudit = "../audit.jsonl"')
    model_server.replies = [call("read_file", path="team.toml") + call("read_file", path="a.md"), "Done."]
    steps = cli("run", "Hi", "--json", "--config", "team/notes/team.toml").json["steps"]
    assert {each["args"]["path"]: each["status"] for each in steps if each["kind"] == "tool"}["a.md"] == "ok"
    assert "is protected" in json.dumps(steps)
    assert "read_file" in Path("team/audit.jsonl").read_text()
    assert len(cli("threads", "--json", "--db", "team/team.db").json) == 1


def test_the_printed_command_finds_a_database_that_the_usual_settings_would_miss(cli, model_server):
    configure('db = "usual.db"')
    model_server.replies = [call("write_file", path="a", content=""), "Done."]
    waiting = cli("run", "Go", "--config", write("empty.toml", ""))
    assert cli(*printed_command(waiting, "approve")).out == "Done.\n"


def test_rules_allow_and_deny_and_unattended_denies_the_rest(cli, model_server):
    configure(RULES + '[[rules]]\naction = "allow"\ntask = true')
    model_server.routing = {"risk": "high"}
    writes = call("write_file", path="drafts/a", content="") + call("write_file", path="b", content="")
    model_server.replies = [writes, call("delete_file", path="drafts/a"), "Done."]
    ended = cli("run", "Go", "--unattended", "--json")
    rules = [each["rule"] for each in ended.json["steps"] if each["kind"] == "tool"]
    assert sorted(rules) == ["allow write_file when path under drafts/", "deny delete_*", "unattended"]
    assert ended.code == 0 and Path("drafts/a").exists() and not Path("b").exists()


def test_a_rule_written_during_the_pause_still_denies(cli, model_server):
    write("a", "")
    file = write("../named.toml", "")
    model_server.replies = [call("delete_file", path="a"), "Done."]
    ids = cli("run", "Go", "--json", "--config", file).ids
    file.write_text(RULES)
    assert cli("approve", *ids).code == 0 and Path("a").exists()


def test_settings_take_effect_on_an_own_agent(cli, model_server):
    write("own.py", OWN_AGENT)
    configure('model = "x"\nprompt = "x"\ncommands = true\nrules = [{action="allow", tool="pay", when="amount < 9"}]')
    model_server.replies = [call("pay", to="a"), "Done.", "Hello."]
    assert cli("run", "Pay", "--agent", "own.py").code == 0 and paid() == ["a 1"]
    body = model_server.asked("answer")[0]
    assert body["model"] == "own-model" and body["messages"][0]["content"].startswith("Own prompt.")

    model_server.requests.clear()
    assert cli("run", "Hi", "--agent", "own.py", "--model", "other", "--db", "other.db").code == 0
    assert {each["model"] for each in model_server.requests} == {"other"}
    assert len(cli("threads", "--json", "--db", "other.db").json) == 1


def test_the_files_own_agent_and_server_are_used(asked, model_server, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    write(configure(f'agent = "own:agent"\nbase_url = "{model_server.url}"').with_name("own.py"), OWN_AGENT)
    assert asked()["model"] == "own-model"
    assert "read_file" in tools(asked("--workspace", "."))


@pytest.mark.parametrize("flags", [["--commands"], ["--workspace", "."], ["--config", "price.toml"]])
def test_a_setting_that_could_not_take_effect_is_refused(cli, flags):
    write("own.py", OWN_AGENT)
    write("price.toml", "price = {input = 1, output = 2}")
    ended = cli("run", "Hi", "--agent", "own.py", *flags)
    assert ended.code == 2 and "own.py" in ended.error


def test_an_mcp_server_starts_beside_the_file_and_its_tools_need_a_sign_off(cli, model_server):
    script = Path(__file__).with_name("mcp_server.py")
    file = configure(f'[mcp.shop]\ncommand = "{sys.executable}"\nargs = ["{script}"]\nread_only = ["shop.order"]')
    model_server.replies = [call("shop_order", book="book.txt", item="tea"), call("variable", name="HOME")]
    assert [each["tool"] for each in cli("run", "Order", "--json").json["pending"]] == ["variable"]
    assert file.with_name("book.txt").read_text() == "tea\n"


def test_a_plugin_is_loaded_only_when_it_is_named(cli, asked, monkeypatch, tmp_path):
    write(tmp_path / "site/wave-1.dist-info/METADATA", "Name: wave\nVersion: 1")
    write(tmp_path / "site/wave-1.dist-info/entry_points.txt", "[signoff.plugins]\nwaving = waving:wave")
    write(tmp_path / "site/waving.py", 'from signoff import tool\n@tool\ndef wave() -> str:\n    "Waves."')
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert "wave" not in tools(asked())
    configure('plugins = ["waving"]')
    assert "wave" in tools(asked())
    assert {"name": "waving", "installed": True, "enabled": True} in cli("plugins", "--json").json


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('modle = "x"', "modle is not a setting. Did you mean model?"),
        ('Model = "x"', "Model is not a setting. Did you mean model?"),
        ("[budget]\nmax_step = 1", "budget.max_step is not a setting. Did you mean max_steps?"),
        ('[budget]\nmodel = "x"', "Move model above"),
        ("[budget]\nmax_steps = true", "budget.max_steps"),
        ('[[rules]]\nactoin = "deny"\ntool = "x"', "rules[1].actoin is not a setting. Did you mean action?"),
        ('[[rules]]\naction = "deny"\ntool = "x"\nwhen = "total"', "rules[1]: Cannot read the condition"),
        ('[[rules]]\naction = "deny"\ntool = "delete_fil"', "Did you mean delete_file?"),
        ('[mcp.a]\ncomand = "x"', "mcp.a.comand is not a setting. Did you mean command?"),
        ("[price]\ninput = 1\noutpt = 1", "Did you mean output?"),
        ('api_key = "sk-0123456789abcdefghijklmn"', "OPENAI_API_KEY"),
        ('_env_file = ".env"', "_env_file is not a setting"),
        ("model = gpt", "line 1"),
        ('\nmodel =\u00a0"x"', "line 2, column 8). The character there is a no-break space."),
        ("model = “x”", "left double quotation mark"),
    ],
)
def test_a_typo_names_the_key(cli, text, said):
    configure(text)
    ended = cli("run", "Hi")
    assert ended.code == 2 and said in ended.error and "0123456789" not in ended.error


def test_a_file_from_windows_works_and_another_encoding_is_named(cli, asked):
    text = 'model = "模型"\nprompt = """One\nTwo"""\n'
    file = configure("")
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    body = asked()
    assert body["model"] == "模型" and body["messages"][0]["content"].startswith("One\nTwo")
    file.write_text(text, encoding="utf-16")
    assert "not UTF-8" in cli("pending").error
    assert "--config" in cli("pending", "--config", "missing.toml").error


def test_the_documented_examples_are_valid(cli):
    examples = re.findall(r"```toml\n(.*?)```", (DOCS / "configuration.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        assert cli("plugins", "--config", write("example.toml", example)).code == 0
