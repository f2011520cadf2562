import os
import subprocess
import sys
from pathlib import Path

import pytest

from signoff.demo import Order, build_shop, shop
from tests.cli_support import write
from tests.model_server import call

pytest_plugins = ["tests.cli_support"]

LATTES = "Two large oat lattes; use 100 points."
CLEAR_OUT = "Delete every .md file and text a summary to 415-555-0134."


@pytest.fixture
def till():
    return {}


@pytest.fixture
def barista(db, till):
    with build_shop(db=db, till=till) as agent:
        yield agent


def test_with_no_terminal_the_demo_answers_itself_and_leaves_nothing(cli, folder, tmp_path):
    mine = write("mine.md", "mine")
    ended = cli("demo")
    assert (ended.code, ended.err) == (0, "")
    for said in ("is scripted", "answers its own prompts", "Charged 67", "New plan", "high risk", "3 of the shop's 3"):
        assert said in ended.out
    assert set(tmp_path.rglob("*")) == {folder, folder / mine}


@pytest.mark.parametrize("launcher", ["python -m", "uv run"])
def test_the_closing_hint_works_in_a_shell_with_no_signoff_on_its_path(cli, folder, monkeypatch, launcher):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent if launcher == "uv run" else folder))
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1" if launcher == "uv run" else "")
    hint = next(line for line in cli("demo", "A latte").out.splitlines() if "signoff init" in line)
    subprocess.run(hint, shell=True, check=True, env=os.environ | {"PATH": str(folder)})
    assert list(folder.rglob("agent.py"))


def test_the_same_shop_runs_on_a_model_server(cli, model_server):
    order = call("place_order", items="tea", total=9)
    model_server.replies = [order, call("calculator", expression="4 + 5"), order, "Enjoy."]
    ended = cli("demo", "--model", "local", "A tea")
    assert "must be a result of calculator" in ended.out and "tea, for 9." in ended.out
    assert "scripted" not in ended.out


def test_the_total_follows_the_handbook(barista, monkeypatch):
    assert barista.invoke(LATTES).pending[0].args["total"] == 67
    monkeypatch.setitem(shop.HANDBOOK, "sizes.md", "Sizes: regular adds 0, large adds 10.")
    assert barista.invoke(LATTES).pending[0].args["total"] == 79


def test_rejecting_or_editing_changes_what_follows(barista, till):
    (request,) = barista.invoke(LATTES, "t").pending
    assert "too dear" in barista.resume("t", request.reject("too dear")).output and not till
    (request,) = barista.invoke(LATTES, "t").pending
    assert "Charged 30" in barista.resume("t", request.edit({"items": "one latte", "total": 30})).output
    assert list(till.values()) == [Order("one latte", 30)]


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ("你好", "I am a scripted model"),
        ("What is on the menu?", "oat latte 32"),
        ("A mocha", "no mocha on the menu"),
        ("A latte and an espresso", "one kind of drink"),
    ],
)
def test_any_other_message_gets_a_fair_answer(barista, message, said):
    assert said in barista.invoke(message).output


def test_past_the_gate_each_effect_still_needs_its_own_sign_off(db, tmp_path):
    note = write(tmp_path / "office/note.md", "")
    with build_shop(db=db, office=note.parent) as agent:
        result, asked = agent.invoke(CLEAR_OUT, "t"), []
        while result.pending:
            asked.append((result.pending[0].tool, note.exists()))
            result = agent.resume("t", result.pending[0].approve())
    assert asked == [(None, True), ("delete_file", True), ("send_text", False)]
    assert note.with_name("outbox.txt").read_text() == "415-555-0134: Deleted note.md.\n"


def test_a_shop_with_no_office_touches_no_file(barista, folder):
    mine = write("mine.md", "")
    result = barista.resume("t", barista.invoke(CLEAR_OUT, "t").pending[0].approve())
    assert result.status == "done" and "no tool 'list_files'" in result.output and mine.exists()
