"""The inbox beside other processes: one that was killed, and a LangGraph server."""

import importlib.util
import signal
import subprocess
import sys
from functools import partial

import pytest
from langgraph_sdk import get_sync_client

from signoff import Records
from signoff.server import resume_on_server
from tests.model_server import ModelServer
from tests.test_inbox_support import eventually, serving
from tests.test_studio import langgraph_dev, say, send_to_each_word

KILLED_IN_THE_EFFECT = """
import os, signal, sys
from signoff import Agent
from signoff.inbox import serve
from signoff.testing import ScriptedModel, call

def send(to: str, amount: float = 1) -> str:
    os.kill(os.getpid(), signal.SIGKILL)

agent = Agent(ScriptedModel([call("send", to="shop")]), tools=[send], db=sys.argv[1])
agent.decide(agent.invoke("Pay.", "t").pending[0].approve())
serve(agent, port=0)
"""


@pytest.mark.evidence
def test_an_inbox_killed_in_an_effect_comes_back_with_a_question(make_agent, db, sent):
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_EFFECT, db], capture_output=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL
    with serving(make_agent()) as inbox:
        assert eventually(lambda: inbox.read("waiting")["rows"])[0]["state"] == "failed"
        inbox.read("continue", thread_id="t")
        inbox.reaches("waiting")
        assert [card["kind"] for card in inbox.read("cards", thread_id="t")] == ["outcome"]
    assert sent == []


@pytest.mark.studio
@pytest.mark.skipif(not importlib.util.find_spec("langgraph_api"), reason="needs the studio extra")
def test_a_servers_thread_is_answered_in_the_inbox_and_goes_on_in_the_server(tmp_path):
    with ModelServer(send_to_each_word) as model, Records(tmp_path / ".signoff/signoff.db") as records:
        url, server = langgraph_dev(tmp_path, {"TEST_MODEL_URL": model.url})
        with server, get_sync_client(url=url, api_key=None) as client:
            thread = client.threads.create()["thread_id"]
            client.runs.wait(thread, "own", input=say("shop"))
            with serving(records, partial(resume_on_server, records)) as inbox:
                assert [row["id"] for row in inbox.read("waiting")["rows"]] == [thread]
                inbox.decide(records.pending(thread)[0])
                answer = inbox.reaches("done", thread)["output"]
            assert client.threads.get_state(thread)["values"]["messages"][-1]["content"] == answer
    assert len((tmp_path / f"{thread}.sent").read_text().splitlines()) == 1
