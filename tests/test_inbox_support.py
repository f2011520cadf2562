"""A real inbox on a loopback port, for the inbox's tests."""

import contextlib
import socket
import threading
import time

import httpx2
import uvicorn

from signoff.inbox import create_app

TOKENS = {"finance": "finance-token-0123456789", "support": "support+token/0123456789="}


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


class Inbox:
    def __init__(self, url, http):
        self.url, self.http = url, http

    def post(self, name, by="finance", headers=None, **body):
        headers = {"Authorization": f"Bearer {TOKENS[by]}", **(headers or {})}
        return self.http.post(f"/api/{name}", json=body, headers=headers)

    def read(self, name, **body):
        return self.post(name, **body).raise_for_status().json()

    def decide(self, request, type="approve", by="finance", **fields):
        return self.post("decide", by, answers=[{"request_id": request.id, "type": type, **fields}])

    def reaches(self, state, thread_id="t"):
        return eventually(lambda: (view := self.read("thread", thread_id=thread_id))["state"] == state and view)


@contextlib.contextmanager
def serving(records, resume=None, **options):
    app = create_app(records, resume, **{"approvers": TOKENS, **options})
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with httpx2.Client(base_url=url, trust_env=False, timeout=20) as http:
                yield Inbox(url, http)
        finally:
            server.should_exit = True
            thread.join()
