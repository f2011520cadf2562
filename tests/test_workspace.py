"""The workspace tools, called as plain functions. test_workspace_agent.py drives them through an agent."""

import asyncio
import os
import random
import re
import stat
import subprocess
import unicodedata

import pytest

from signoff.core.errors import ToolError, UsageError
from signoff.tools.context import ToolContext
from signoff.tools.workspace import Workspace

KEY = "-----BEGIN PRIVATE KEY-----\nneedle\n-----END PRIVATE KEY-----\n"


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "work").mkdir()
    return Workspace(tmp_path / "work", commands=True, protected=["vault"])


def put(workspace, files):
    for name, content in files.items():
        (workspace.root / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def stored(workspace, name):
    return (workspace.root / name).read_bytes().decode()


def call(key="key", own=(), **args):
    return ToolContext(args, "thread", {}, key, own_paths=own)


def test_commands_are_off_unless_switched_on(tmp_path):
    effects = [each.name for each in Workspace(tmp_path).tools if not each.read_only]
    assert effects == ["write_file", "edit_file", "delete_file"]


@pytest.mark.parametrize("path", ["../other.txt", "{top}/other.txt", "out/other.txt", "loop/../out/other.txt"])
def test_no_tool_leaves_the_workspace(workspace, tmp_path, path):
    (tmp_path / "other.txt").write_text("needle")
    (workspace.root / "out").symlink_to(tmp_path)
    (workspace.root / "loop").symlink_to("loop")
    path = path.format(top=tmp_path)
    for attempt in (workspace.read_file, workspace.delete_file, lambda path: workspace.write_file(path, "x")):
        with pytest.raises(ToolError, match=r"outside the workspace|loop of links"):
            attempt(path)
    assert workspace.search_files("needle") == "No matches."
    assert (tmp_path / "other.txt").read_text() == "needle"


@pytest.mark.parametrize(
    "path", ["d/a.db", "d/a.db-wal", "d/a.db.locks/1", "d/Signoff.toml", "d/.signoff/x", "vault/x"]
)
def test_signoffs_own_files_are_out_of_reach(workspace, path):
    put(workspace, {path: "needle"})
    (workspace.root / "link").symlink_to(path)
    context = call(own=[str(workspace.root / "d/a.db")])
    for attempt in (
        lambda: workspace.read_file("link", call=context),
        lambda: workspace.write_file(path, "x", call=context),
        lambda: workspace.delete_file(path.split("/")[0], call=context),
    ):
        with pytest.raises(ToolError, match="protected"):
            attempt()
    assert workspace.search_files("needle", call=context) == "No matches."
    assert path not in workspace.list_files(call=context)


@pytest.mark.parametrize("name", [".env", "app/.env.local", ".ssh/config", "tls.pem", "innocent.txt"])
def test_secrets_need_a_signoff_and_are_not_searched(workspace, name):
    put(workspace, {name: KEY if name == "innocent.txt" else "needle", ".env.example": "fine"})
    for each in (workspace.read_file, workspace.search_files, workspace.search_docs, workspace.edit_file):
        assert name in each.ask_if(call(path=name))
        assert each.ask_if(call(path=".env.example")) is None
    for found in (workspace.search_files("needle"), workspace.search_docs("needle")):
        assert "needle" not in found
        assert "may hold secrets: 1" in found
    assert "needle" in workspace.search_files("needle", path=name)
    assert workspace.edit_file.check(call(path=name, old_text="a guess", new_text="")) is None


@pytest.mark.parametrize(("mark", "end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_files_read_the_same_and_keep_their_form_however_they_were_saved(workspace, mark, end):
    name = "会议 记录.md"
    put(workspace, {name: mark + "one\n二\nthree\n".replace("\n", end)})
    (workspace.root / name).chmod(0o750)
    assert workspace.read_file(name) == "one\n二\nthree\n"
    assert workspace.search_files("^(one|二)$", regex=True) == f"{name}:1: one\n{name}:2: 二"
    workspace.edit_file(name, "one\n二", "1\n2")
    assert stored(workspace, name) == mark + "1\n2\nthree\n".replace("\n", end)
    workspace.write_file(name, "a\nb\n")
    assert stored(workspace, name) == f"{mark}a{end}b{end}"
    assert stat.S_IMODE((workspace.root / name).stat().st_mode) == 0o750


def test_an_edit_changes_nothing_outside_its_passage(workspace):
    put(workspace, {"a": "‘a’\nit’s\u00a0b\r\nc\r\nd\ne\r\n"})
    workspace.edit_file("a", "it's b\nc", "x")
    assert stored(workspace, "a") == "‘a’\nx\r\nd\ne\r\n"


@pytest.mark.parametrize(("old", "cause"), [("a", "2 times"), ("z", "not in"), ("a\nb", "spaces"), ("", "empty")])
def test_an_edit_that_does_not_fit_is_refused_before_anyone_is_asked(workspace, old, cause):
    put(workspace, {"a": "a \nb a"})
    assert cause in workspace.edit_file.check(call(path="a", old_text=old, new_text="x"))


def test_accents_match_however_they_are_encoded(workspace):
    put(workspace, {unicodedata.normalize("NFD", "résumé.md"): unicodedata.normalize("NFD", "Café")})
    assert workspace.read_file("résumé.md").startswith("Cafe")
    assert ".md:1: Cafe" in workspace.search_files("café")
    assert ".md:1: Cafe" in workspace.search_files("^café$", regex=True)
    workspace.edit_file("résumé.md", "fé", "ke")
    assert workspace.read_file("résumé.md") == "Cake"


@pytest.mark.parametrize("data", [b"\x89PNG\0", "你好".encode("gbk"), "hello".encode("utf-16")])
def test_a_file_that_is_not_utf8_text_says_so(workspace, data):
    put(workspace, {"a": data})
    with pytest.raises(ToolError, match="binary, or in another encoding"):
        workspace.read_file("a")
    assert "not UTF-8 text" in workspace.search_files("hello")
    assert f"{len(data)} bytes that cannot be shown" in workspace.write_file.preview(call(path="a", content="x"))


def test_a_named_pipe_hangs_nothing(workspace):
    os.mkfifo(workspace.root / "a")
    with pytest.raises(ToolError, match="not an ordinary file"):
        workspace.read_file("a")
    assert workspace.search_files("x") == "No matches."


def test_the_pages_of_a_long_file_add_up_to_the_file(workspace):
    text = "short line\n" * 3000 + "长" * 30_000 + "\nthe end"
    put(workspace, {"a": text})
    read, place = "", {}
    while more := re.fullmatch(r"(?s)(.*)\n\[The file .* with (.*)\.\]", page := workspace.read_file("a", **place)):
        assert len(page) < 16_000
        read += more[1]
        place = {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", more[2])}
    assert read + page == text


def test_long_lists_and_searches_come_in_pages(workspace):
    put(workspace, {f"{'n' * 100}{number:03}": "needle " * 1000 for number in range(150)})
    *first, more = workspace.list_files().splitlines()
    rest = workspace.list_files(start=int(re.search(r"start=(\d+)", more)[1])).splitlines()
    assert len(set(first + rest)) == len(first + rest) == 150
    found = workspace.search_files("NEEDLE")
    assert len(found) < 16_000
    assert "more matches" in found


def test_search_takes_a_glob_finds_names_and_skips_generated_folders(workspace):
    put(workspace, {"d/a.md": "x\nf(x)", "b.txt": "f(x)", "node_modules/c.md": "f(x)"})
    assert workspace.search_files("f(x", glob="**/*.md") == "d/a.md:2: f(x)"
    assert workspace.search_files("b.txt") == "b.txt (the name matches)"


@pytest.mark.parametrize(("query", "cause"), [("(a|aa)+$", "too long"), ("(a{999}){999}", "too large"), ("(", "not a")])
def test_a_bad_regular_expression_is_refused_and_hangs_nothing(workspace, query, cause):
    put(workspace, {"x": "a" * 80 + "!"})
    with pytest.raises(ToolError, match=cause):
        workspace.search_files(query, regex=True)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("How are refunds paid?", "shop.md:4\n# Money\nA refund is paid within 14 days."),
        ("怎么办理退货", "政策.md:1\n七天内可以无理由退货。"),
        ("cat", "pets.md:1\nCats are welcome."),
        ("deliveries", "shop.md:1\n# Delivery\nWe are paid at the door."),
    ],
)
def test_search_docs_puts_the_best_passage_first(workspace, query, best):
    shop = "# Delivery\nWe are paid at the door.\n\n# Money\nA refund is paid within 14 days.\n"
    put(workspace, {"shop.md": shop, "政策.md": "七天内可以无理由退货。", "送货.md": "货物三天送到。"})
    put(workspace, {"pets.md": "Cats are welcome.", "code.md": "concatenate " * 9})
    assert workspace.search_docs(query).split("\n\n")[0] == best


@pytest.mark.parametrize("size", [0, 1, 12, 40, 4000])
def test_git_turns_the_old_file_into_the_new_one_with_the_previewed_diff(workspace, size):
    rng = random.Random(size)
    for _ in range(8):
        lines = [f"{rng.randrange(size)}\n" for _ in range(size)]
        put(workspace, {"a": "".join(lines)})
        for _ in range(3):
            place = rng.randrange(size + 1)
            lines[place : place + rng.randrange(2)] = ["new\n"]
        content = "".join(lines) + rng.choice(["", "no newline"])
        diff = workspace.write_file.preview(call(path="a", content=content))
        subprocess.run(["git", "apply", "-p0", "--unidiff-zero"], input=diff.encode(), cwd=workspace.root, check=True)
        assert stored(workspace, "a") == content


def test_deleting_a_link_leaves_its_target(workspace):
    put(workspace, {"keep/a": "a"})
    (workspace.root / "link").symlink_to("keep")
    assert workspace.delete_file.normalize(call(path="./link/")) == {"path": "link"}
    assert workspace.write_file.normalize(call(path="link/a")) == {"path": "keep/a"}
    workspace.delete_file("link")
    assert workspace.list_files() == "keep/\nkeep/a (1 bytes)"
    workspace.restore("link")
    assert os.readlink(workspace.root / "link") == "keep"


@pytest.mark.parametrize("path", [".", [], ["a", "missing"]])
def test_a_delete_with_a_bad_path_deletes_nothing(workspace, path):
    put(workspace, {"a": "a"})
    with pytest.raises(ToolError):
        workspace.delete_file(path)
    assert stored(workspace, "a") == "a"


def test_restoring_loses_nothing(workspace):
    put(workspace, {"d/a": "first", "d/b": "b"})
    workspace.write_file("d/a", "second")
    workspace.delete_file("d")
    assert [(each.path, each.action) for each in workspace.versions()] == [("d", "deleted"), ("d/a", "overwritten")]
    assert workspace.restore("d/b").path == "d/b"
    assert os.listdir(workspace.root / "d") == ["b"]
    put(workspace, {"d/a": "typed by hand"})
    Workspace(workspace.root).restore(workspace.versions()[-1].id)
    assert stored(workspace, "d/a") == "first"
    workspace.restore("d/a")
    assert stored(workspace, "d/a") == "typed by hand"
    assert stat.S_IMODE((workspace.root / ".signoff/backups").stat().st_mode) == 0o700
    with pytest.raises(UsageError, match="No saved version"):
        workspace.restore("never")


@pytest.mark.parametrize(("failure", "raised"), [(OSError(28, "No space left"), ToolError), (SystemExit(), SystemExit)])
def test_a_write_that_fails_or_is_cut_short_changes_nothing_and_is_looked_up_so(
    workspace, monkeypatch, failure, raised
):
    put(workspace, {"a": "old"})
    context = call(path="a", content="new")

    def fail(*paths):
        raise failure

    with monkeypatch.context() as patch, pytest.raises(raised):
        patch.setattr("pathlib.Path.replace", fail)
        workspace.write_file("a", "new", context)
    assert (stored(workspace, "a"), workspace.write_file.lookup(context)) == ("old", None)
    assert workspace.write_file("a", "new", context) == workspace.write_file.lookup(context)
    assert workspace.write_file.lookup(call(key="another", path="a", content="new")) is None


def test_a_delete_that_was_cut_short_is_looked_up_as_partial(workspace):
    put(workspace, {"a": "a", "b": "b"})
    context = call(path=["a", "b"])
    assert workspace.delete_file.lookup(context) is None
    workspace.delete_file("a", context)
    assert re.match("Deleted a.* NOT deleted: b", workspace.delete_file.lookup(context))


async def test_a_command_reports_its_exit_code_and_bounded_output_and_gets_no_key(workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-model-key")
    result = await workspace.run_command('cat; pwd; seq 200000; echo "[$OPENAI_API_KEY]" >&2; exit 3')
    assert result.startswith(f"Exit code 3.\n{workspace.root}\n1\n")
    assert result.endswith("200000\n[]\n")
    assert len(result) < 16_000


@pytest.mark.parametrize("ending", ["exit", "timeout", "cancel"])
async def test_a_commands_children_end_with_it(workspace, ending):
    os.mkfifo(workspace.root / "pipe")
    command = "exec 4>pipe; sleep 600 & echo started" + ("" if ending == "exit" else "; wait")
    running = asyncio.create_task(workspace.run_command(command, timeout=0.5 if ending == "timeout" else 600))
    with await asyncio.to_thread(open, workspace.root / "pipe") as pipe:
        if ending == "cancel":
            running.cancel()
        [result] = await asyncio.gather(running, return_exceptions=True)
        assert await asyncio.to_thread(pipe.read) == ""  # returns only when no process holds the other end
    expected = {"exit": "Exit code 0.*started", "timeout": "Stopped after 0.5.*started", "cancel": "Cancelled"}
    assert re.search(expected[ending], repr(result))
