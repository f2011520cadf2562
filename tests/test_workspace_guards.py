"""What keeps a workspace's rules, secrets, previews and backups true, seen through an agent and the command line."""

import os
import re
import subprocess
import sys
import unicodedata

import pytest

from signoff import Rule
from signoff.core.errors import ToolError, UsageError
from signoff.testing import call
from signoff.tools.workspace import Workspace


@pytest.fixture
def root(tmp_path):
    (tmp_path / "Ann's notes").mkdir()
    return tmp_path / "Ann's notes"


@pytest.fixture
def start(root, make_agent):
    def start(*replies, **options):
        agent = make_agent([*replies, "Done."], tools=Workspace(root).tools, **options)
        return agent, agent.invoke("Tidy up.", thread_id="t").pending

    return start


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode())


def link(root, links):
    for name, target in links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)


def told(agent):
    return "\n".join(message.text for message in agent.history("t") if message.type == "tool")


@pytest.mark.parametrize("path", ["~/private/a", "./~/private/a"])
def test_a_tilde_is_not_the_home_folder(root, start, monkeypatch, path):
    monkeypatch.setenv("HOME", str(root))
    put(root, {"private/a": "teal"})
    calls = [call("read_file", path=path), call("write_file", path=path, content="x")]
    agent, pending = start(calls, rules=[Rule.deny("*", "path under private/"), Rule.allow("write_file")])
    assert (pending, told(agent).count("~ does not stand for the home folder")) == ([], 2)
    assert (os.listdir(root), (root / "private/a").read_text()) == (["private"], "teal")


def test_a_name_may_begin_with_a_tilde(root):
    put(root, {"~/a": "one", "~root": "two"})
    assert [Workspace(root).read_file(path) for path in ("~/a", "~root")] == ["one", "two"]


@pytest.mark.parametrize("on_disk", ["NFC", "NFD"])
@pytest.mark.parametrize("in_settings", ["NFC", "NFD"])
def test_a_protected_name_is_protected_however_its_accents_are_encoded(root, on_disk, in_settings):
    put(root, {unicodedata.normalize(on_disk, "Privé/a"): "teal"})
    workspace = Workspace(root, protected=[unicodedata.normalize(in_settings, "Privé")])
    for form in ("NFC", "NFD"):
        with pytest.raises(ToolError, match="protected"):
            workspace.read_file(unicodedata.normalize(form, "Privé/a"))
    assert workspace.search_files("teal") == "No matches."


def test_a_new_file_joins_a_folder_whose_accents_are_encoded_otherwise(root):
    folder = unicodedata.normalize("NFD", "été")
    put(root, {f"{folder}/a": ""})
    Workspace(root).write_file("été/b", "")
    assert sorted(os.listdir(root / folder)) == ["a", "b"]


SECRET_NAMES = (
    "secrets.py app/Secrets.prod.yaml .env2 .envs/prod .env.example.local .env.sample_real credentials_prod.csv "
    "client_secret_123.apps.json service-account.json tls.key.bak"
)


@pytest.mark.parametrize(
    ("stored", "links", "named"),
    [
        *((name, {}, name) for name in SECRET_NAMES.split()),
        ("dotfiles/aws/config", {".aws": "dotfiles/aws"}, ".aws/config"),
        ("dotfiles/aws/config", {".aws": "dotfiles/aws"}, "dotfiles/aws/config"),
        (".aws/config", {"cloud": ".aws"}, "cloud/config"),
        ("shared/prod", {"app/.env": "../shared/prod"}, "shared/prod"),
        ("prod", {"notes": ".env", ".env": "prod"}, "notes"),
        ("prod", {".aws": "dotfiles", "dotfiles/config": "../prod"}, "prod"),
    ],
)
def test_a_secret_is_neither_searched_nor_read_without_a_signoff(root, start, stored, links, named):
    put(root, {stored: "colour=teal"})
    link(root, links)
    searches = [call(tool, query="colour") for tool in ("search_files", "search_docs")]
    agent, [request] = start(searches, call("read_file", path=named))
    assert "teal" not in told(agent)
    assert request.args == {"path": stored}
    agent.resume("t", request.approve(by="editor"))
    assert told(agent).endswith("colour=teal")


def test_a_secret_link_that_no_search_would_find_still_asks_when_it_is_named(root, start):
    put(root, {"cloud/config": "teal"})
    link(root, {"node_modules/.aws": "../cloud"})
    _, [request] = start(call("read_file", path="node_modules/.aws/config"))
    assert "may hold secrets" in request.reason


def test_no_rule_lets_the_target_of_a_secret_link_be_changed(root, start):
    put(root, {"prod": "teal"})
    link(root, {".env": "prod"})
    _, pending = start(
        [call("write_file", path=".env", content=""), call("delete_file", path="prod")], rules=[Rule.allow("*")]
    )
    assert ["may hold secrets" in each.reason for each in pending] == [True, True]


@pytest.mark.parametrize("name", [".env.example", ".env.local.sample", "secrets.toml.template", "secretary.md"])
def test_examples_and_lookalikes_are_no_secrets(root, name):
    put(root, {name: "teal"})
    assert Workspace(root).search_files("teal") == f"{name}:1: teal"


@pytest.mark.parametrize(
    ("before", "tool", "args"),
    [
        (None, "write_file", {"content": "# note\rrun()\n"}),
        (None, "write_file", {"content": "\ufeffa\r\nb\n"}),
        ("", "write_file", {"content": "a\r\nb\r\n"}),
        ("a\r\nb\nc\r\n", "write_file", {"content": "a\nb\nc\nd\n"}),
        ("a\rb\nc\nd\n", "write_file", {"content": "a\nb\nc\nd\n"}),
        ("a\nb\n", "write_file", {"content": "a\rb\r\nc\n"}),
        ("a\r\nb\nc\r\n", "edit_file", {"old_text": "b\n", "new_text": "x\ry\n"}),
        ("a\rb\nc\n", "edit_file", {"old_text": "b", "new_text": ""}),
    ],
)
def test_the_diff_gives_the_very_bytes_that_are_written(root, tmp_path, start, before, tool, args):
    (copy := tmp_path / "copy").mkdir()
    for folder in (root, copy):
        put(folder, {} if before is None else {"a": before})
    agent, [request] = start(call(tool, path="a", **args))
    agent.resume("t", request.approve(by="editor"))
    subprocess.run(["git", "apply", "-p0"], input=request.preview.encode(), cwd=copy, check=True, capture_output=True)
    assert (root / "a").read_bytes() == (copy / "a").read_bytes()


def test_line_ends_that_stay_the_same_throughout_do_not_clutter_the_diff(root, start):
    put(root, {"a": "\ufeffa\r\nb\r\n"})
    _, [request] = start(call("write_file", path="a", content="a\nc\n"))
    assert request.preview.endswith("@@\n a\n-b\n+c\n")


@pytest.mark.parametrize("planted", [".signoff", ".signoff/backups"])
def test_backups_follow_no_link(root, tmp_path, start, planted):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    put(root, {"a": "a"})
    link(root, {planted: elsewhere})
    agent, pending = start([call("write_file", path="a", content="b"), call("delete_file", path="a")])
    assert (pending, told(agent).count(f"{planted} is a link")) == ([], 2)
    with pytest.raises(ToolError, match="is a link"):
        Workspace(root).delete_file("a")
    with pytest.raises(UsageError, match="is a link"):
        Workspace(root).restore("a")
    assert Workspace(root).versions() == []
    assert (os.listdir(elsewhere), (root / "a").read_text()) == ([], "a")


def test_the_restore_commands_work_when_pasted_in_another_folder(root, tmp_path, start):
    files = {"old drafts/one two.md": "1", "-b.md": "2", "my plan.md": "3"}
    put(root, files)
    changes = [call("delete_file", path=["old drafts", "-b.md"]), call("write_file", path="my plan.md", content="")]
    agent, pending = start(changes)
    agent.resume("t", [each.approve(by="editor") for each in pending])
    commands = re.findall(r"`(signoff .*?)`", told(agent))
    env = {**os.environ, "PATH": os.path.dirname(sys.executable)}
    pasted = subprocess.run(" && ".join(commands), shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert pasted.returncode == 0, pasted.stderr
    assert "Restored old drafts" in pasted.stderr
    assert {name: (root / name).read_text() for name in files} == files


@pytest.mark.parametrize(
    ("tool", "args", "change"),
    [
        ("write_file", {"path": "a", "content": "model"}, {"content": "ann"}),
        ("write_file", {"path": "new", "content": "model"}, {"content": "ann"}),
        ("edit_file", {"path": "a", "old_text": "same", "new_text": "model"}, {"new_text": "ann"}),
    ],
)
def test_an_approvers_edit_of_the_text_is_not_asked_about_again(root, start, tool, args, change):
    put(root, {"a": "same"})
    agent, [request] = start(call(tool, **args))
    assert agent.resume("t", request.edit(args | change, by="editor")).status == "done"
    assert (root / args["path"]).read_text() == "ann"


@pytest.mark.parametrize(
    ("tool", "args"),
    [("write_file", {"content": "x"}), ("edit_file", {"old_text": "same", "new_text": "x"}), ("delete_file", {})],
)
def test_an_approvers_edit_to_another_file_is_previewed_first(root, start, tool, args):
    put(root, {"first": "same", "second": "same"})
    agent, [request] = start(call(tool, path="first", **args))
    [again] = agent.resume("t", request.edit({"path": "second", **args}, by="editor")).pending
    assert "second" in again.preview
    assert (root / "second").read_text() == "same"
