"""The prompt, in a real pty. A process is slow to start, so each test takes one through several turns."""

import io
import sys
import threading

import pexpect
import pytest

from signoff import Records
from tests.cli_support import FAMILY, OWN_AGENT, paid, write
from tests.model_server import call, say

pytest_plugins = ["tests.cli_support"]

ASKS, NEXT_MESSAGE = r"\[l\]ater > ", r"\n\S*> "


@pytest.fixture
def terminal(folder, monkeypatch):
    write("own.py", OWN_AGENT)
    monkeypatch.setenv("TERM", "xterm-256color")
    children = []

    def start(*argv):
        command = ["-m", "signoff", *argv, "--agent", "own.py", "--by", "ann"]
        children.append(child := pexpect.spawn(sys.executable, command, encoding="utf-8", dimensions=(40, 100)))
        child.timeout, child.delaybeforesend, child.logfile_read = 60, None, io.StringIO()
        return child

    yield start
    for child in children:
        print(child.logfile_read.getvalue()[-2000:])  # pytest shows it after a failure
        child.close(force=True)


def answer(child, *steps):
    """Each step is a line to type at a request's prompt, or a pair of another prompt and a line."""
    for step in steps:
        prompt, line = (ASKS, step) if isinstance(step, str) else step
        child.expect(prompt)
        child.sendline(line)


def turn(child, server, calls, *steps):
    server.replies = [calls, "Turn over."]
    answer(child, (NEXT_MESSAGE, "Pay"), *steps)
    child.expect("tokens")


def exit_code(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def pay(*names):
    return sum((call("pay", to=name, amount=1) for name in names), say(""))


def test_a_chat_takes_every_kind_of_answer_and_survives_ctrl_c_and_ctrl_d(terminal, model_server):
    model_server.routing = {"steps": ["Pay them."]}
    child = terminal("chat", "--thread", "t")

    turn(child, model_server, pay("a", "b"), ('(?s)Pay them.*"a".*"b".*All 2.*' + ASKS, "y"))
    turn(child, model_server, pay("c", "d"), "n too many")
    turn(child, model_server, pay("e"), "", "yes but less", "ok", "n")
    assert paid() == ["a 1", "b 1"]

    edit = ("e", (r"to \[.*\]: ", "真"), (r"amount \[.*\]: ", "7"), "y")
    bad_edit = ("e", (r"to \[.*\]: ", ""), (r"amount \[.*\]: ", "lots"), "y")
    turn(child, model_server, pay("f", "g", "h"), "o", *bad_edit, *edit, "r paid in cash", "ｙ")
    assert paid()[2:] == ["真 7", "h 1"]

    turn(child, model_server, pay("flaky"), "y", "y", "h it went through")
    turn(child, model_server, pay("i", "j", "k"), "o", "n", "a")
    Records("own.db").withdraw_grant("t", "pay")
    assert paid()[4:] == ["flaky 1", "j 1", "k 1"]

    model_server.check = [{"ok": False, "problem": "Wrong sum."}, {}]
    model_server.replies = ["[bold]one\x1b[2J\u202e", "Put right."]
    answer(child, (NEXT_MESSAGE, "Add"))
    child.expect(r"(?s)withdrawn: Wrong sum.*right\.")

    model_server.replies = [say("word " * 500).but(chunk_delay=0.1)]
    answer(child, (NEXT_MESSAGE, "Talk"))
    child.expect("word")
    child.sendintr()
    child.expect("To carry on: signoff resume t")
    model_server.replies = [pay("z")]
    answer(child, (NEXT_MESSAGE, "/resume"))
    child.expect(ASKS)
    child.sendeof()
    assert exit_code(child) == 3 and "z 1" not in paid()

    shown = child.logfile_read.getvalue()
    assert "[bold]one\\x1b[2J\\u202e" in shown and "\x1b[2J" not in shown and shown.count("Put right.") == 1
    decisions = [each.decision for each in Records("own.db").requests("t")]
    assert decisions.pop() is None
    assert {each.by for each in decisions} == {"ann"}
    assert [each.message for each in decisions if each.message] == [
        *["too many"] * 2,
        "paid in cash",
        "it went through",
    ]


def test_typing_ahead_and_ctrl_c_approve_nothing_and_lose_nothing(terminal, model_server, cli):
    arrived, typed = threading.Event(), threading.Event()

    def after_the_typing(body):
        arrived.set()
        typed.wait(60)
        return pay("a", "b")

    model_server.replies = after_the_typing
    child = terminal("run", "Pay", "--thread", "t")
    arrived.wait(60)
    child.send("y\ny\ny")
    child.expect(r"(?s)y.*y.*y")
    typed.set()
    answer(child, "", "o", "y")
    child.expect(ASKS)
    child.sendintr()
    assert exit_code(child) == 3
    (left,) = Records("own.db").pending()
    assert left.args["to"] == "b" and f"signoff approve {left.id}" in child.before and paid() == []

    model_server.replies = ["Done."]
    assert cli("approve", left.id, "--db", "own.db").code == 0
    assert paid() == ["a 1", "b 1"]


NOISY = f"""{OWN_AGENT}
import logging, subprocess, sys

logging.basicConfig()

@tool(read_only=True)
def look(text: str) -> str:
    print("print", text)
    print("stderr", text, file=sys.stderr)
    logging.warning("log %s", text)
    subprocess.run(["echo", "child", text])
    print("unfinished", text, end="")
    return "Seen."

agent = agent.replace(tools=[pay, look])
"""


def test_what_a_tool_prints_is_spelt_out_before_the_prompt(terminal, model_server):
    write("own.py", NOISY)
    model_server.replies = [call("look", text="\x1b[8m\u202e"), pay("a"), "Done."]
    child = terminal("run", "Pay")
    child.expect("Run pay")
    for source in ("print", "stderr", "log", "child", "unfinished"):
        assert f"{source} \\x1b[8m\\u202e" in child.before
    answer(child, "n\x01\x0by")  # Ctrl-A and Ctrl-K: the line can still be edited
    assert exit_code(child) == 0 and paid() == ["a 1"]
    assert "\x1b[8m" not in child.logfile_read.getvalue()


def test_always_at_the_prompt_covers_one_agents_tool(terminal, model_server):
    write("own.py", FAMILY)
    model_server.replies = [call("clerk", task="Pay b.") + pay("a"), pay("b")]
    child = terminal("run", "Pay", "--thread", "t")
    child.expect("All 2:")
    child.expect(ASKS)
    assert "[a]lways" not in child.before
    child.sendline("o")
    answer(child, "a", "l")
    assert exit_code(child) == 3
    assert len(Records("own.db").pending()) == len(Records("own.db").grants("t")) == 1


def test_a_prompt_from_the_agents_own_code_is_shown_before_it_is_answered(terminal, model_server):
    asking = OWN_AGENT.replace("""print("a tool's own output")""", 'to = input("Whose account? ")')
    write("own.py", f'input("Shop password\\x1b: ")\n{asking}')
    model_server.replies = [pay("a"), "Done."]
    child = terminal("run", "Pay")
    answer(child, (r"Shop password\\x1b: ", "secret"), "y", (r"Whose account\? ", "finance"))
    assert exit_code(child) == 0 and paid() == ["finance 1"]
