"""The example that tells a team's chat what is waiting, against a webhook on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from examples.notify_chat import notify_chat
from signoff.testing import call


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def chat():
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.texts, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/hooks/secret"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_chat_hears_of_a_request_and_of_the_end_with_nothing_personal(make_agent, chat):
    agent = make_agent([call("send", to="li@example.com"), "Sent to li@example.com."])
    notify_chat(agent, chat.url)
    waiting = agent.invoke("`<!channel>` Pay li@example.com,\n(415) 555-2671.", "t 1")
    agent.resume("t 1", waiting.pending[0].approve())

    asked, finished = chat.texts
    assert asked.startswith("Sign-off needed for send: `'&lt;!channel&gt;' Pay ") and finished.startswith("Finished: ")
    assert asked.endswith("`\nhttp://127.0.0.1:8377/#thread=t%201")
    assert not any("li@example.com" in text or "555-2671" in text for text in chat.texts)


def test_a_chat_that_fails_stops_no_run_and_its_url_stays_out_of_the_log(make_agent, chat, caplog):
    agent, chat.status = make_agent(["Hello."]), 500
    notify_chat(agent, chat.url)
    assert agent.invoke("Hi.", "li@example.com").status == "done"
    assert chat.texts == ["Finished: `Hi.`\nhttp://127.0.0.1:8377/"]
    assert "answered with 500" in caplog.text and "hooks/secret" not in caplog.text
