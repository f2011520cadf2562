import asyncio
import gc
import re
import weakref

import pytest

from signoff import ModelError, tool, traced
from signoff.middleware import OpenTelemetry, Trajectory
from signoff.testing import call, routing


def shape(tree):
    return re.sub(r"[\d,]+ in, [\d,]+ out", "TOKENS", re.sub(r"[\d,]+ ms", "MS", tree))


def test_a_paused_run_is_drawn_with_marks_timings_and_tokens(make_agent, send, capsys):
    @traced
    def rank():
        return "first"

    search = tool(lambda: rank(), name="search", read_only=True)
    tools = [search, send]
    replies = [call("search"), [call("nope"), call("send", to="bob")]]
    make_agent(replies, tools=tools, middleware=[Trajectory()]).invoke("Pay.", "t")
    assert shape(capsys.readouterr().err).splitlines() == [
        "◆ agent (t)  MS  TOKENS  waiting",
        "  ▸ route  MS",
        "    ✦ route (scripted)  MS  TOKENS",
        "  ▸ plan  MS",
        "  ▸ call_model  MS",
        "    ✦ answer (scripted)  MS  TOKENS",
        "  ▸ run_tools  MS",
        "    ⚙ search {}  MS  → first",
        "      ƒ rank  MS",
        "  ▸ call_model  MS",
        "    ✦ answer (scripted)  MS  TOKENS",
        "  ▸ run_tools  MS",
        "    ⚙ nope {}  error  → Not run. There is no tool 'nope'. The tools are: search, send, read_result.",
        "  ▸ approve  MS  waiting",
    ]


def test_a_sub_agent_with_the_same_trajectory_is_drawn_once_inside_its_call(make_agent):
    trees = []
    layers = [Trajectory(trees.append)]
    child = make_agent(["Four."], name="sums", middleware=layers)
    make_agent([call("sums", task="2+2"), "Four."], tools=[child.as_tool()], middleware=layers).invoke("2+2?")
    assert len(trees) == 1 and trees[0].count("◆ sums") == 1 and re.search("\n    ⚙ sums.*\n      ◆ sums", trees[0])


async def test_runs_at_the_same_time_get_a_tree_each(make_agent):
    def reply(messages):
        return "Done." if messages[-1].type == "tool" else call("look", query=messages[-1].text)

    trees = []
    agent = make_agent(reply, routing=routing("simple"), middleware=[Trajectory(trees.append)])
    await asyncio.gather(*(agent.ainvoke(f"user{n}", f"user{n}") for n in range(5)))
    assert sorted(re.findall(r"user\d", tree) for tree in trees) == [[f"user{n}"] * 3 for n in range(5)]


def test_personal_data_is_masked_and_text_stays_text(make_agent):
    trees = []
    replies = [call("look", query="\x1b[2J\n\u202e" + "x " * 25 + "13812345678"), ValueError("li.wei@example.com")]
    with pytest.raises(ModelError):
        make_agent(replies, middleware=[Trajectory(trees.append)]).invoke("Go.", "13812345678")
    assert all(line.isprintable() and line.lstrip()[0] in "◆▸✦⚙" for line in trees[0].splitlines())
    assert "1381" not in trees[0] and "li.wei" not in trees[0]
    assert "138****5678" in trees[0] and "error ModelError" in trees[0]


async def test_observers_keep_nothing_of_a_finished_run(make_agent):
    spans = weakref.WeakSet()
    agent = make_agent(lambda _: "Hello.", middleware=[Trajectory(len), OpenTelemetry()])
    agent.settings.events.on("start", lambda event: spans.add(event.span), blocking=True)
    for _ in range(5):
        await agent.ainvoke("Hi")
    gc.collect()
    assert len(spans) <= 1  # an idle worker thread may still hold the last
