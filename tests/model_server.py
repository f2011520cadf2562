"""A strict imitation of an OpenAI-compatible server, on loopback: Chat Completions and Responses, streamed and not.

    with ModelServer([call("search", query="oat"), say("It costs 32.")]) as server:
        Agent(Model("m", base_url=server.url), tools=[search], db=path).invoke("How much?")

`replies` is a list, used in order, or a function of the request body. A reply is a string or one of:

    say("text")                         call("tool", key="value")         call("a") + call("b") + say("text")
    raw_call("tool", '{"cut": ')        fail(429, "Slow down", headers={"Retry-After": "1"})
    say("text").but(delay=0.4, finish="length", reasoning="hmm", break_after=2)     (see `Scripted`)

Requests for `TaskRouting`, `Plan` and `Check`, in any structured mode, do not use up `replies`. They are answered from
`routing`, `plan` and `check`: a dict laid over the default (normal, low risk, needs tools; two steps; ok), a reply as
above, a list of those (its last one repeats) or a function of the body. All can be set on a running server.

    server.requests            every parsed body, in order of arrival; `server.raw` has the bytes
    server.asked("answer")     those of one purpose: "route", "plan", "check" or "answer" (all the rest)
    server.purpose(body)       server.messages(body)   the history in the Chat Completions form, for either API
    server.rejected            why requests got a 400 for an invalid history, or found no reply left

The agent sends its routing request and its first answer request together, so their order is not fixed.
Other keywords are `Quirks`, such as `context_window=8000` or `delay=0.4`; `**PROVIDERS["deepseek"]` sets a provider's.
"""

import contextlib
import itertools
import json
import re
import socket
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.model_wire import chat_body, chat_events, history_problem, messages_of, responses_body, responses_events

PURPOSES = {"TaskRouting": "route", "Plan": "plan", "Check": "check"}
DEFAULTS = {
    "route": {"level": "normal", "needs_tools": True, "risk": "low", "reason": "Routine.", "steps": []},
    "plan": {"steps": ["Look up the facts.", "Act on them."]},
    "check": {"ok": True, "problem": ""},
}


@dataclass(frozen=True)
class Scripted:
    text: str = ""
    calls: tuple = ()
    """Pairs of a tool's name and its arguments as text."""
    reasoning: str = ""
    refusal: str = ""
    finish: str | None = None
    usage: tuple | None = None
    """Input, output and cached tokens, in place of the server's own count."""
    delay: float = 0
    chunk_delay: float = 0
    break_after: int | None = None
    """Drops the connection after this many events of a stream, or inside a plain body."""
    end_after: int | None = None
    """Ends a stream cleanly after this many events, with no finish reason."""
    status: int = 200
    body: object = None
    """Sent as it is, in place of a completion."""
    headers: dict = field(default_factory=dict)

    def but(self, **changes):
        return replace(self, **changes)

    def __add__(self, other):
        return self.but(text=self.text + other.text, calls=self.calls + other.calls)


def say(text):
    return Scripted(text=text)


def call(tool, /, **args):
    return raw_call(tool, json.dumps(args, ensure_ascii=False))


def raw_call(tool, arguments):
    return Scripted(calls=((tool, arguments),))


def fail(status, message="It failed.", *, headers=None, **fields):
    return Scripted(status=status, body={"error": {"message": message, **fields}}, headers=headers or {})


@dataclass
class Quirks:
    delay: float = 0
    """Seconds before every reply."""
    chunk_size: int = 4
    api_key: str | None = None
    context_window: int | None = None
    """In tokens, which are four bytes of the request here."""
    overflow: str = "This model's maximum context length is {limit} tokens. However, you requested {size} tokens."
    refuses: tuple = ()
    """Answered with a 400: any of "named", "required", "json_schema", "tools", or a field such as "temperature"."""
    ignores: tuple = ()
    """Answered with prose, as if not asked: "named", "required", "json_schema" or "auto" (an unforced tool)."""
    wraps_json: str = "{}"
    """What surrounds JSON that is sent as text."""
    reasoning_field: str | None = None
    """Every reply has reasoning in this field, and a call that comes back without it is refused."""
    signatures: bool = False
    """The first call of a reply has `extra_content`, and is refused when it comes back without it."""
    call_ids: str = "unique"
    """Or "same" or "none"."""
    call_index: bool = True
    usage: str = "asked"
    """Or "none", "zero" or "every_chunk". With "asked", a stream has usage only on request."""
    cache_field: str | None = None
    list_errors: bool = False


PROVIDERS = {
    "openai": {"refuses": ("max_tokens",)},
    "deepseek": {
        "refuses": ("named", "required", "json_schema"),
        "reasoning_field": "reasoning_content",
        "cache_field": "prompt_cache_hit_tokens",
    },
    "qwen": {"refuses": ("named", "required"), "overflow": "Range of input length should be [1, {limit}]"},
    "kimi": {
        "refuses": ("named",),
        "reasoning_field": "reasoning_content",
        "call_ids": "same",
        "overflow": "Your request exceeded model token limit: {limit} (requested: {size})",
    },
    "gemini": {
        "signatures": True,
        "usage": "every_chunk",
        "call_index": False,
        "call_ids": "none",
        "list_errors": True,
        "overflow": "The input token count ({size}) exceeds the maximum number of tokens allowed ({limit}).",
    },
    "openrouter": {"reasoning_field": "reasoning_details"},
    "vllm": {"reasoning_field": "reasoning"},
    "ollama": {"ignores": ("named", "required", "auto"), "wraps_json": "<think>Hmm {}.</think>\n```json\n{}\n```"},
    "llama.cpp": {
        "ignores": ("named",),
        "overflow": "request ({size} tokens) exceeds the available context size ({limit} tokens), try increasing it",
    },
}


class ModelServer:
    messages = staticmethod(messages_of)

    def __init__(self, replies=(), *, routing=None, plan=None, check=None, **quirks):
        self.replies = replies if callable(replies) else list(replies)
        self.routing, self.plan, self.check = routing, plan, check
        self.quirks = Quirks(**quirks)
        self.requests, self.raw, self.headers, self.rejected = [], [], [], []
        self.connections = []
        self.serials = itertools.count(1)
        self.closing = threading.Event()
        self._lock = threading.Lock()
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def purpose(body):
        return PURPOSES.get(structured_mode(body)[1], "answer")

    def asked(self, purpose):
        return [body for body in self.requests if self.purpose(body) == purpose]

    def all_closed(self):
        """Whether the clients close every connection within a few seconds."""
        for _ in range(500):
            if all(connection.fileno() < 0 for connection in self.connections):
                return True
            self.closing.wait(0.01)
        return False

    def answer(self, raw, headers):
        """Records a request, and returns its body and its reply."""
        body = json.loads(raw)
        with self._lock:
            self.requests.append(body)
            self.raw.append(raw)
            self.headers.append(headers)
        return body, self._refusal(body, len(raw) // 4, headers) or self._reply(body)

    def _refusal(self, body, size, headers):
        quirks, given = self.quirks, headers.get("Authorization", "").removeprefix("Bearer ")
        if quirks.api_key and given != quirks.api_key:
            return fail(401, f"Incorrect API key provided: {given}.", code="invalid_api_key")
        if problem := history_problem(body, quirks):
            return self._reject(problem)
        if quirks.context_window and size > quirks.context_window:
            return fail(400, quirks.overflow.format(limit=quirks.context_window, size=size))
        for feature in quirks.refuses:
            if feature in body or feature == structured_mode(body)[0]:
                return fail(400, f"This model does not support '{feature}'.")
        return None

    def _reject(self, problem):
        self.rejected.append(problem)
        return fail(400, problem, type="invalid_request_error")

    def _reply(self, body):
        mode, name = structured_mode(body)
        purpose = self.purpose(body)
        if mode in self.quirks.ignores and (mode != "auto" or purpose != "answer"):
            return say("Happy to help!")
        script = {"route": self.routing, "plan": self.plan, "check": self.check, "answer": self.replies}[purpose]
        if callable(script):
            script = script(body)
        with self._lock:
            if script is self.replies:
                script = script.pop(0) if script else self._reject("The test scripted no reply for this request.")
            elif isinstance(script, list):
                script = script.pop(0) if len(script) > 1 else script[0]
        if purpose != "answer" and not isinstance(script, Scripted | str):
            script = call(name, **DEFAULTS[purpose] | (script or {}))
        reply = say(script) if isinstance(script, str) else script
        if mode in ("json_schema", "prompted") and reply.calls:
            before, _, after = self.quirks.wraps_json.rpartition("{}")
            return reply.but(calls=(), text=before + reply.calls[0][1] + after)
        return reply


def structured_mode(body):
    """How a request asks for structured output, and under what name."""
    form = body.get("response_format", {}).get("json_schema") or body.get("text", {}).get("format")
    if form:
        return "json_schema", form.get("name")
    if len(tools := body.get("tools", [])) == 1:
        choice = body.get("tool_choice", "auto")
        return "named" if isinstance(choice, dict) else choice, tools[0].get("function", tools[0])["name"]
    first = (body.get("messages") or body.get("input") or [{}])[0]
    prompted = re.search(r"one JSON object, a (\S+), that fits", str(first.get("content")))
    return ("prompted", prompted[1]) if prompted else (None, None)


class _Http(ThreadingHTTPServer):
    request_queue_size = 1024
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.model.connections.append(self.connection)
        with contextlib.suppress(ConnectionError):  # a client may leave at any moment
            super().handle()

    def do_POST(self):
        model, length = self.server.model, int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(length)) < length:
            raise ConnectionResetError
        if urlsplit(self.path).path not in ("/v1/chat/completions", "/v1/responses"):
            return self._send(Scripted(status=404), "404 page not found")
        body, reply = model.answer(raw, self.headers)
        if model.closing.wait(reply.delay + model.quirks.delay):
            raise ConnectionAbortedError
        if reply.body is not None:
            return self._send(reply, [reply.body] if model.quirks.list_errors else reply.body)
        written = len(reply.text) + sum(len(name + arguments) for name, arguments in reply.calls)
        reply = reply.but(usage=reply.usage or (len(raw) // 4, written // 4 + 1, 0))
        whole, events = (responses_body, responses_events) if "input" in body else (chat_body, chat_events)
        if body.get("stream"):
            return self._stream(reply, events(body, reply, model.quirks, next(model.serials)))
        return self._send(reply, whole(body, reply, model.quirks, next(model.serials)))

    def _start(self, reply, headers):
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, reply, body):
        data = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        self._start(reply, {"Content-Type": "application/json", "Content-Length": len(data)})
        self.close_connection = reply.break_after is not None
        self.wfile.write(data[: reply.break_after])

    def _stream(self, reply, events):
        self._start(reply, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for count, event in enumerate(itertools.islice(events, reply.end_after)):
            if count == reply.break_after or (reply.chunk_delay and self.server.model.closing.wait(reply.chunk_delay)):
                raise ConnectionAbortedError
            data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
