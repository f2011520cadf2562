"""The workspace tools under an agent with a scripted model."""

import pytest

from signoff import Agent, Rule
from signoff.testing import ScriptedModel, call, routing
from signoff.tools.workspace import Workspace

DRAFTS = [f"drafts/{number}.md" for number in range(5)]


@pytest.fixture
def root(tmp_path):
    (tmp_path / "drafts").mkdir()
    for name in [*DRAFTS, "plan.md"]:
        (tmp_path / name).write_text(f"{name}\n")
    return tmp_path


def start(root, *replies, risk="low", **options):
    model = ScriptedModel([*replies, "Done."], routing=routing(risk=risk))
    agent = Agent(model, tools=Workspace(root, commands=True).tools, db=root / "agent.db", **options)
    return agent, agent.invoke("Tidy up.", thread_id="t")


def approve(agent, result):
    return agent.resume("t", [request.approve(by="ann") for request in result.pending])


def told(agent):
    return [message.text for message in agent.history("t") if message.type == "tool"]


@pytest.mark.parametrize(
    "deletes",
    [
        call("delete_file", path="drafts"),
        call("delete_file", path=DRAFTS),
        [call("delete_file", path=p) for p in DRAFTS],
    ],
    ids=["folder", "list", "batch"],
)
def test_merging_and_deleting_five_drafts_takes_three_answers_and_can_be_undone(root, deletes):
    reads = [call("read_file", path=name) for name in DRAFTS]
    agent, result = start(root, reads, call("write_file", path="summary.md", content="all\n"), deletes, risk="high")
    previews = []
    while result.status == "waiting":
        previews.append("\n".join(request.preview for request in result.pending))
        result = approve(agent, result)
    assert (result.status, len(previews)) == ("done", 3)
    assert "+all" in previews[1]
    assert all(name in previews[2] and not (root / name).exists() for name in DRAFTS)
    Workspace(root).restore(DRAFTS[0])
    assert (root / DRAFTS[0]).read_text() == f"{DRAFTS[0]}\n"


@pytest.mark.parametrize(
    ("proposal", "changed", "shown"),
    [
        (call("write_file", path="plan.md", content="new\n"), "plan.md", "-typed meanwhile"),
        (call("delete_file", path="drafts"), "drafts/late.md", "drafts/late.md"),
    ],
)
def test_a_change_after_the_preview_is_asked_about_again(root, proposal, changed, shown):
    agent, result = start(root, proposal)
    (root / changed).write_text("typed meanwhile\n")
    result = approve(agent, result)
    assert shown in result.pending[0].preview
    assert (root / changed).read_text() == "typed meanwhile\n"
    assert approve(agent, result).status == "done"
    assert len(Workspace(root).versions()) == 1


def test_a_rule_for_a_folder_sees_the_true_target(root):
    (root / "drafts/link.md").symlink_to("../plan.md")
    writes = [call("write_file", path=path, content="x") for path in ("drafts/../other.md", "drafts/link.md")]
    deletes = call("delete_file", path=[DRAFTS[0], "./plan.md"])
    allowed = call("write_file", path=str(root / "drafts/new.md"), content="x")
    _, result = start(root, allowed, [*writes, deletes], rules=[Rule.allow("*_file", "path under drafts/")])
    assert (root / "drafts/new.md").read_text() == "x"
    assert [each.args["path"] for each in result.pending] == ["other.md", "plan.md", [DRAFTS[0], "plan.md"]]


def test_a_secret_reaches_the_model_only_after_a_signoff_even_through_a_link(root):
    (root / ".env").write_text("colour=teal")
    (root / "settings").symlink_to(".env")
    agent, result = start(root, call("search_files", query="colour"), call("read_file", path="settings"))
    assert result.pending[0].args == {"path": ".env"}
    assert "teal" not in "".join(told(agent))
    approve(agent, result)
    assert told(agent)[-1] == "colour=teal"


def test_calls_that_cannot_work_fail_without_asking_anyone(root):
    doomed = [
        call("delete_file", path="agent.db"),
        call("write_file", path="agent.db-wal", content=""),
        call("write_file", path="drafts", content=""),
        call("edit_file", path="plan.md", old_text="absent", new_text=""),
    ]
    agent, result = start(root, doomed, call("list_files"))
    assert result.status == "done"
    *failures, listing = told(agent)
    for failure, cause in zip(failures, ["protected", "protected", "not an ordinary file", "not in"], strict=True):
        assert cause in failure
    assert "agent.db" not in listing


def test_a_command_asks_and_its_timeout_is_a_definite_result(root):
    agent, result = start(root, call("run_command", command="touch ran; sleep 600", timeout=0.3))
    assert "$ touch ran" in result.pending[0].preview
    assert not (root / "ran").exists()
    assert approve(agent, result).status == "done"
    assert told(agent)[0].startswith("Stopped after 0.3 seconds")
