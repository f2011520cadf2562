"""A real `langgraph dev`, without --allow-blocking, driven as Studio and the chat UIs drive it."""

import asyncio
import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from langgraph_sdk import get_client

from benchmarks.cluster.cluster import until
from benchmarks.cluster.programs import ROOT, Program, free_port
from signoff import Records, RunError
from signoff.server import resume_on_server
from tests.model_server import ModelServer, call, fail

pytestmark = [
    pytest.mark.studio,
    pytest.mark.skipif(not importlib.util.find_spec("langgraph_api"), reason="needs the studio extra"),
]

ORDER = "Two large oat lattes; use 100 points."
APPROVE = {"decisions": [{"type": "approve"}]}
OFFLINE = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}


def send_to_each_word(body):
    messages = body["messages"]
    names = next(each["content"] for each in messages if each["role"] == "user").split()
    done = sum(each["role"] == "tool" for each in messages)
    return call("send", to=names[done]) if done < len(names) else "All of it is dealt with."


def langgraph_dev(folder, env):
    """Serves the project's langgraph.json, and a user's agent beside it, from a folder of the test's own."""
    config = json.loads((ROOT / "langgraph.json").read_text().replace('"./', f'"{ROOT}/'))
    config["graphs"]["own"] = f"{ROOT}/tests/studio_graph.py:graph"
    (folder / "langgraph.json").write_text(json.dumps(config))
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--port", port, "--no-browser", "--no-reload"]
    return url, Program(command, folder / "log", lambda: httpx.get(f"{url}/ok", trust_env=False), OFFLINE | env)


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studio")
    with ModelServer(send_to_each_word) as model, Records(folder / ".signoff/signoff.db") as records:
        url, server = langgraph_dev(folder, {"TEST_MODEL_URL": model.url})
        with server:
            yield SimpleNamespace(url=url, folder=folder, model=model, records=records)
    assert not model.rejected
    assert "Blocking" not in server.log.read_text()


@pytest.fixture
async def client(studio):
    async with get_client(url=studio.url, api_key=None) as client:
        yield client


@pytest.fixture
async def thread(client):
    return (await client.threads.create())["thread_id"]


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def action(state):
    """The one action on the card that a run ended with."""
    (interrupt,) = state["__interrupt__"]
    (shown,) = interrupt["value"]["action_requests"]
    return shown


def sent(studio, thread):
    path = studio.folder / f"{thread}.sent"
    return path.read_text().splitlines() if path.exists() else []


async def test_the_schemas_offer_a_chat(client):
    (shop,) = await client.assistants.search(graph_id="shop")
    schemas = await client.assistants.get_schemas(shop["assistant_id"])
    assert list(schemas["input_schema"]["properties"]) == ["messages"]
    assert "HumanMessage" in schemas["input_schema"]["$defs"]
    assert "messages" in schemas["state_schema"]["properties"]
    assert "messages" in schemas["output_schema"]["properties"]


async def test_the_drawing_shows_the_nodes_and_their_edges(client):
    drawing = await client.assistants.get_graph("shop")
    nodes = {"route", "plan", "call_model", "run_tools", "approve", "reflect"}
    assert {node["id"] for node in drawing["nodes"]} == nodes | {"__start__", "__end__"}
    edges = {(edge["source"], edge["target"]) for edge in drawing["edges"]}
    assert {("__start__", "route"), ("run_tools", "approve"), ("approve", "run_tools"), ("reflect", "__end__")} <= edges


async def test_an_order_pauses_on_a_card_and_goes_on_when_approved(client, thread):
    state = await client.runs.wait(thread, "shop", input=say(ORDER))
    assert (action(state)["name"], action(state)["args"]["total"]) == ("place_order", 67)
    assert {"approve", "edit", "reject"} <= set(
        state["__interrupt__"][0]["value"]["review_configs"][0]["allowed_decisions"]
    )
    assert (await client.threads.get(thread))["status"] == "interrupted"

    state = await client.runs.wait(thread, "shop", command={"resume": APPROVE})
    assert "67" in state["messages"][-1]["content"]
    assert (await client.threads.get(thread))["status"] == "idle"


async def test_a_risky_task_pauses_before_any_tool(client, thread):
    state = await client.runs.wait(thread, "shop", input=say("Delete every .md file and text a summary."))
    assert (action(state)["name"], len(state["messages"])) == ("task", 1)
    state = await client.runs.wait(thread, "shop", command={"resume": {"decisions": [{"type": "reject"}]}})
    assert "__interrupt__" not in state
    assert not any(message["type"] == "tool" for message in state["messages"])


async def test_an_edit_from_a_chat_ui_may_hold_numbers_as_text(client, thread):
    shown = action(await client.runs.wait(thread, "shop", input=say(ORDER)))
    edit = {"type": "edit", "edited_action": {"name": "place_order", "args": {**shown["args"], "total": "60"}}}
    state = await client.runs.wait(thread, "shop", command={"resume": {"decisions": [edit]}})
    assert any("Charged 60" in each["content"] for each in state["messages"] if each["type"] == "tool")


@pytest.mark.parametrize("modes", [["messages-tuple"], ["messages-tuple", "events", "debug", "updates"]])
async def test_only_the_answer_streams_as_chat(client, thread, modes):
    await client.runs.wait(thread, "own", input=say("bo"))
    parts = [part async for part in client.runs.stream(thread, "own", command={"resume": APPROVE}, stream_mode=modes)]
    chunks = [part.data[0] for part in parts if part.event == "messages" and part.data[0]["type"] != "tool"]
    assert len(chunks) > 1
    assert "".join(chunk["content"] for chunk in chunks) == "All of it is dealt with."


async def test_middleware_and_the_context_work_across_the_pause(studio, client, thread):
    state = await client.runs.wait(thread, "own", input=say("BO@EXAMPLE.COM"), context={"tenant": "acme"})
    assert action(state)["args"] == {"to": "bo@example.com"}
    await client.runs.wait(thread, "own", command={"resume": APPROVE})
    assert sent(studio, thread) == ["bo@example.com for acme"]
    audit = (studio.folder / "audit.jsonl").read_text()
    assert thread in audit and "bo@example.com" not in audit.lower()


@pytest.mark.parametrize("at_once", [True, False])
async def test_a_duplicated_idless_approval_leaves_the_next_action_waiting(studio, client, thread, at_once):
    await client.runs.wait(thread, "own", input=say("ann bo"))
    twice = [client.runs.wait(thread, "own", command={"resume": APPROVE}, multitask_strategy="enqueue") for _ in "12"]
    states = await asyncio.gather(*twice) if at_once else [await each for each in twice]
    assert [action(state)["args"] for state in states] == [{"to": "bo"}] * 2
    assert sent(studio, thread) == ["ann for None"]

    await client.runs.wait(thread, "own", command={"resume": {states[-1]["__interrupt__"][0]["id"]: APPROVE}})
    assert sent(studio, thread) == ["ann for None", "bo for None"]


async def test_an_unreadable_answer_shows_the_card_again(studio, client, thread):
    await client.runs.wait(thread, "own", input=say("ann"))
    assert (
        "could not be read" in action(await client.runs.wait(thread, "own", command={"resume": "yes"}))["description"]
    )
    assert not sent(studio, thread)
    await client.runs.wait(thread, "own", command={"resume": APPROVE})
    assert sent(studio, thread) == ["ann for None"]


async def test_typing_past_a_card_closes_its_request(studio, client, thread):
    shown = action(await client.runs.wait(thread, "shop", input=say(ORDER)))
    state = await client.runs.wait(thread, "shop", input=say("What is on the menu?"))
    assert "__interrupt__" not in state
    assert studio.records.request(shown["id"]).decision.type == "superseded"


async def test_a_decision_from_outside_goes_on_through_the_server(studio, client, thread):
    await client.runs.wait(thread, "own", input=say("ann bo"))
    studio.records.decide(studio.records.pending(thread)[0].approve(by="cy"))
    result = await resume_on_server(studio.records, thread)
    assert (result.status, result.pending[0].args, sent(studio, thread)) == ("waiting", {"to": "bo"}, ["ann for None"])
    (card,) = (await client.threads.get_state(thread))["interrupts"]
    assert card["value"]["action_requests"][0]["id"] == result.pending[0].id


async def test_the_command_line_lists_and_approves_a_servers_request(studio, client, thread):
    def signoff(*arguments):
        return subprocess.check_output(
            [Path(sys.executable).with_name("signoff"), *arguments], cwd=studio.folder, text=True
        )

    request_id = action(await client.runs.wait(thread, "own", input=say("ann")))["id"]
    assert request_id in await asyncio.to_thread(signoff, "pending")
    assert "All of it is dealt with." in await asyncio.to_thread(signoff, "approve", request_id)
    assert sent(studio, thread) == ["ann for None"]
    assert (await client.threads.get(thread))["status"] == "idle"


async def test_the_inbox_shows_a_servers_request_and_resumes_it_there(studio, client, thread):
    request_id = action(await client.runs.wait(thread, "own", input=say("ann")))["id"]
    command = [Path(sys.executable).with_name("signoff"), "inbox", "--port", "0"]
    with subprocess.Popen(command, cwd=studio.folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, token = process.stdout.readline().split()[-1].split("#token=")
            with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as inbox:
                assert thread in inbox.post("api/waiting", json={}).text
                inbox.post("api/decide", json={"answers": [{"request_id": request_id, "type": "approve"}]})
            await until(lambda: studio.records.result(thread).status == "done", "the thread to go on", 30)
        finally:
            process.terminate()
    assert sent(studio, thread) == ["ann for None"]
    assert (await client.threads.get_state(thread))["values"]["messages"][-1]["content"] == "All of it is dealt with."


async def test_an_agent_resumes_a_servers_thread_through_that_server(studio, client, thread, make_agent):
    await client.runs.wait(thread, "own", input=say("ann"))
    agent = make_agent(db=studio.records.database.address)
    assert (await agent.aresume(thread, agent.pending(thread)[0].approve())).status == "done"
    assert sent(studio, thread) == ["ann for None"]


async def test_a_failed_run_is_reported_and_can_be_carried_on(studio, client, thread, monkeypatch):
    await client.runs.wait(thread, "own", input=say("ann"))
    studio.records.decide(studio.records.pending(thread)[0].approve())
    with monkeypatch.context() as patch, pytest.raises(RunError, match="failed on the server"):
        patch.setattr(studio.model, "replies", lambda body: fail(401, "No such key"))
        await resume_on_server(studio.records, thread)
    assert (await resume_on_server(studio.records, thread)).status == "done"
    assert sent(studio, thread) == ["ann for None"]


async def test_with_a_key_the_shop_asks_a_model_server(tmp_path):
    with ModelServer(["We open at eight."]) as model:
        env = {"TEST_MODEL_URL": model.url, "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "k", "SIGNOFF_MODEL": "m"}
        url, server = langgraph_dev(tmp_path, env)
        with server:
            async with get_client(url=url, api_key=None) as client:
                thread = (await client.threads.create())["thread_id"]
                state = await client.runs.wait(thread, "shop", input=say("When do you open?"))
    assert state["messages"][-1]["content"] == "We open at eight."
