"""Where a resume is sent, and with which secrets. The server here only notes what it was sent, and turns it down."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from signoff import RunError, UsageError
from signoff.server import resume_on_server, served
from signoff.server.auth import token_auth
from signoff.testing import call
from tests.support import config


@pytest.fixture(autouse=True)
def _secrets(monkeypatch):
    monkeypatch.delenv("SIGNOFF_SERVER_URL", raising=False)
    monkeypatch.setenv("SIGNOFF_SERVER_TOKEN", "secret-token\n")
    monkeypatch.setenv("LANGSMITH_API_KEY", "secret-key")


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(str(self.headers))
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def paused_at(make_agent):
    async def pause(url):
        agent = make_agent([call("send", to="bo")])
        await served(agent, url).copy({"checkpointer": InMemorySaver()}).ainvoke({"messages": ["Pay."]}, config())
        return agent

    return pause


async def test_a_recorded_loopback_url_gets_no_secret(paused_at, server):
    with pytest.raises(RunError, match="401") as error:
        await resume_on_server(await paused_at(server.url), "t")
    assert "secret" not in server.seen[0]
    assert error.value.thread_id == "t"


async def test_the_configured_url_outranks_the_recorded_one_and_gets_the_token(paused_at, server, monkeypatch):
    monkeypatch.setenv("SIGNOFF_SERVER_URL", server.url)
    with pytest.raises(RunError, match="401"):
        await resume_on_server(await paused_at(None), "t")
    assert "Bearer secret-token" in server.seen[0] and "secret-key" not in server.seen[0]


@pytest.mark.parametrize("url", [None, "http://shop.invalid", "http://localhost@shop.invalid", "http://[", "localhost"])
async def test_any_other_recorded_url_is_not_used(paused_at, monkeypatch, url):
    monkeypatch.setattr("langgraph_sdk.get_client", lambda **_: pytest.fail("It tried to connect."))
    with pytest.raises(UsageError, match="Set SIGNOFF_SERVER_URL"):
        await resume_on_server(await paused_at(url), "t")


async def test_a_thread_of_no_server_is_refused(make_agent):
    agent = make_agent(["Hello."])
    await agent.ainvoke("Hi.", "t")
    with pytest.raises(UsageError, match="does not belong to a server"):
        await resume_on_server(agent, "t")


@pytest.mark.sqlite_only
def test_a_server_with_many_workers_refuses_sqlite(make_agent, monkeypatch):
    monkeypatch.setenv("LANGGRAPH_RUNTIME_EDITION", "postgres")
    with pytest.raises(UsageError, match="postgresql://"):
        served(make_agent())


@pytest.mark.parametrize("users", [{"ann": "short"}, {"ann": "o" * 16}, {"ann": "a" * 16, "bo": "a" * 16}])
def test_a_weak_or_shared_token_is_refused(users):
    with pytest.raises(UsageError, match="Each token"):
        token_auth(users, "o" * 16)


def test_importing_it_loads_no_langgraph():
    script = "import sys, signoff.server; print([name for name in sys.modules if name.startswith('lang')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
