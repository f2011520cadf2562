"""A lean Chat Completions server on the loopback interface. Its replies follow from the request alone."""

import asyncio
import itertools
import multiprocessing
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson

from benchmarks.speed import replay, script

BYTES_PER_TOKEN = 4
SCRIPTS = {"task": script.reply, "airline": replay.reply}


class Server:
    """`POST /<delay in ms>/<script>/chat/completions` asks the model; `GET /tally` reads and clears the counts."""

    def __init__(self) -> None:
        self.tally: Counter[str] = Counter()
        self.ids = itertools.count()

    async def serve(self, listener: socket.socket) -> None:
        await (await asyncio.start_server(self.converse, sock=listener, backlog=2048)).serve_forever()

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
                headers = dict(line.split(": ", 1) for line in lines)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                try:
                    status, (kind, reply) = b"200 OK", await self.answer(first.split()[1], body)
                except LookupError as error:
                    status, kind = b"400 Bad Request", b"application/json"
                    reply = orjson.dumps({"error": {"message": f"The script has no reply: {error!r}"}})
                head = b"HTTP/1.1 %b\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n" % (status, kind, len(reply))
                writer.write(head + reply)
        writer.close()

    async def answer(self, path: str, body: bytes) -> tuple[bytes, bytes]:
        if path == "/tally":
            tally, self.tally = self.tally, Counter()
            return b"application/json", orjson.dumps(tally)
        request = orjson.loads(body or b"{}")
        messages = request["messages"]
        _, delay, name, *_ = path.split("/")
        choice = request.get("tool_choice")
        form = choice["function"]["name"] if isinstance(choice, dict) else None
        purpose, message = SCRIPTS[name](messages, form)
        for call in message.get("tool_calls", []):
            call["id"] = f"call_{next(self.ids):024}"
        asked, said = len(body) // BYTES_PER_TOKEN, len(orjson.dumps(message)) // BYTES_PER_TOKEN
        self.tally.update({purpose: 1, f"{purpose} tokens": asked + said})
        usage = {"prompt_tokens": asked, "completion_tokens": said, "total_tokens": asked + said}
        shared = {"id": f"chatcmpl-{next(self.ids)}", "created": 0, "model": request["model"]}
        ending = {"index": 0, "finish_reason": "tool_calls" if message.get("tool_calls") else "stop"}
        await asyncio.sleep(int(delay) / 1000)
        if request.get("stream"):
            chunks: list[Any] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas(message)]
            chunks += [{"choices": [ending | {"delta": {}}]}, {"choices": [], "usage": usage}]
            events = [orjson.dumps(shared | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
            return b"text/event-stream", b"".join(b"data: %b\n\n" % event for event in [*events, b"[DONE]"])
        whole = {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": usage}
        return b"application/json", orjson.dumps(shared | whole)


def deltas(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant"}
    text = message.get("content") or ""
    for start in range(0, len(text), script.CHUNK):
        yield {"content": text[start : start + script.CHUNK]}
    for index, call in enumerate(message.get("tool_calls", [])):
        yield {"tool_calls": [call | {"index": index}]}


def _serve(listener: socket.socket) -> None:
    asyncio.run(Server().serve(listener))


@contextmanager
def serving() -> Iterator[str]:
    """Runs the server in another process, and gives its address."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener,), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()
            process.join()
