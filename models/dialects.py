"""Chat Completions and Responses: how each one's replies are read, and how a message goes back in it.

Replies are read as plain JSON, because LangChain's readers repair cut-off arguments and drop reasoning.
"""

import json
from collections.abc import Iterator
from typing import Any, ClassVar, Protocol

from langchain_core.messages import AIMessage, BaseMessage
from langchain_openai.chat_models._compat import _convert_from_v1_to_chat_completions
from langchain_openai.chat_models.base import _construct_responses_api_input, _convert_message_to_dict

from signoff.models.draft import Draft
from signoff.models.failures import ServerFault

Json = dict[str, Any]


class Dialect(Protocol):
    """An instance reads one reply."""

    path: ClassVar[str]
    history_field: ClassVar[str]

    def __init__(self, draft: Draft) -> None: ...

    def read_whole(self, body: Json) -> None: ...

    def read_event(self, event: Json) -> None: ...

    def echo(self) -> Json:
        """What the server wants back with this reply, beside its text and its calls."""

    @staticmethod
    def write(message: BaseMessage, echo: Json, store: bool | None) -> list[Json]: ...


class ChatCompletions:
    path: ClassVar[str] = "/chat/completions"
    history_field: ClassVar[str] = "messages"

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._fields: Json = {}
        self._signatures: dict[str, Json] = {}

    def read_whole(self, body: Json) -> None:
        choice = self._choice(body)
        if not body.get("choices"):
            raise ServerFault(502, "the reply has no choices")
        message = choice.get("message") or {}
        calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls") or ())]
        self._details = message.pop("reasoning_details", None) or []
        self._read(message | {"tool_calls": calls})

    def read_event(self, event: Json) -> None:
        self._read(self._choice(event).get("delta") or {})

    def _choice(self, body: Json) -> Json:
        draft = self._draft
        choice: Json = (body.get("choices") or [{}])[0]
        draft.finish = choice.get("finish_reason") or draft.finish
        if error := body.get("error") or choice.get("error"):
            raise ServerFault.inside_reply(error)
        if draft.finish in ("error", "abort", "insufficient_system_resource"):
            raise ServerFault(502, f"the reply ended with {draft.finish!r}")
        if usage := body.get("usage") or choice.get("usage"):  # a running total, so the last one counts
            cached = (usage.get("prompt_tokens_details") or usage).get("cached_tokens")
            draft.cached_tokens = cached or usage.get("prompt_cache_hit_tokens") or 0
            draft.input_tokens = usage.get("prompt_tokens") or 0
            # Gemini counts thinking in the total only.
            rest = (usage.get("total_tokens") or 0) - draft.input_tokens
            draft.output_tokens = max(usage.get("completion_tokens") or 0, rest)
        return {} if choice.get("index") else choice

    def _read(self, delta: Json) -> None:
        if content := delta.get("content"):
            self._draft.add_text(content if isinstance(content, str) else AIMessage(content).text)
        self._draft.refusal += delta.get("refusal") or ""
        for name in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(name), str):
                self._thoughts.setdefault(name, []).append(thought)
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        if signature := delta.get("extra_content"):
            self._fields["extra_content"] = signature
        for piece in delta.get("tool_calls") or ():
            function = piece.get("function") or {}
            call = self._draft.add_call(
                piece.get("index"), piece.get("id"), function.get("name"), function.get("arguments")
            )
            if signature := piece.get("extra_content"):
                self._signatures[str(call.position)] = signature

    def _add_detail(self, detail: Json) -> None:
        """Joins the pieces of one block of reasoning, whose signature covers all of its text."""
        name = str(detail.get("type")).removeprefix("reasoning.")
        last = self._details[-1] if self._details else {}
        if name in ("text", "summary") and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = (last.get(name) or "") + (detail.get(name) or "")
            last |= {key: value for key, value in detail.items() if value} | {name: joined}
        else:
            self._details.append(detail)

    def echo(self) -> Json:
        fields = self._fields | {name: "".join(pieces) for name, pieces in self._thoughts.items()}
        if self._details:
            fields["reasoning_details"] = self._details
        return {key: value for key, value in {"fields": fields, "signatures": self._signatures}.items() if value}

    @staticmethod
    def write(message: BaseMessage, echo: Json, store: bool | None) -> list[Json]:
        if isinstance(message, AIMessage):
            message = _convert_from_v1_to_chat_completions(message)
        written = _convert_message_to_dict(message) | echo.get("fields", {})
        for position, call in enumerate(written.get("tool_calls", ())):
            if signature := echo.get("signatures", {}).get(str(position)):
                call["extra_content"] = signature
        return [written]


class Responses:
    path: ClassVar[str] = "/responses"
    history_field: ClassVar[str] = "input"

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._outline: list[Json] = []
        self._streamed: set[int] = set()
        self._done: set[int] = set()

    def read_whole(self, body: Json) -> None:
        draft = self._draft
        if body.get("error") or body.get("status") in ("failed", "cancelled"):
            raise ServerFault.inside_reply(body.get("error") or body["status"])
        for index, item in enumerate(body["output"] or ()):
            self._read_item(index, item)
        reason = (body.get("incomplete_details") or {}).get("reason")
        draft.finish = "stop" if body.get("status") != "incomplete" else reason or "length"
        usage = body.get("usage") or {}
        draft.input_tokens, draft.output_tokens = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
        draft.cached_tokens = (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0

    def read_event(self, event: Json) -> None:
        index = event.get("output_index", 0)
        match event.get("type", "error"):
            case "response.output_text.delta":
                self._streamed.add(index)
                self._draft.add_text(event["delta"])
            case "response.function_call_arguments.delta":
                self._streamed.add(index)
                self._draft.add_call(index, None, None, event["delta"])
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                self._draft.add_call(index, event["item"].get("call_id"), event["item"].get("name"), None)
            case "response.output_item.done":
                self._read_item(index, event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.read_whole({"output": []} | event["response"])
            case "error":
                raise ServerFault.inside_reply(event.get("error") or event)

    def _read_item(self, index: int, item: Json) -> None:
        """Takes what the deltas have not brought. The outline has a gap where the text or a call goes."""
        if index in self._done:
            return
        self._done.add(index)
        fresh = index not in self._streamed
        if item["type"] == "message":
            for part in item.get("content") or ():
                self._draft.add_text(part.get("text", "") if fresh else "")
                self._draft.refusal += part.get("refusal") or ""
            item = {"type": "text", "id": item.get("id"), "phase": item.get("phase")}
        elif item["type"] == "function_call":
            self._draft.add_call(index, item.get("call_id"), item["name"], item["arguments"] if fresh else None)
            item = item | dict.fromkeys(("call_id", "name", "arguments"))
        self._outline.append({key: value for key, value in item.items() if value is not None})

    def echo(self) -> Json:
        return {"outline": self._outline}

    @staticmethod
    def write(message: BaseMessage, echo: Json, store: bool | None) -> list[Json]:
        if isinstance(message, AIMessage) and "outline" in echo:
            message = message.model_copy(update={"content": list(_filled(echo["outline"], message))})
        return _construct_responses_api_input([message], store=store)


def _filled(outline: list[Json], message: AIMessage) -> Iterator[Json]:
    """The reply's items in their first order, with the message's present text and calls."""
    text, calls = str(message.text), iter(message.tool_calls)
    for item in outline:
        if item["type"] == "function_call":
            if call := next(calls, None):
                arguments = json.dumps(call["args"], ensure_ascii=False)
                yield item | {"call_id": call["id"], "name": call["name"], "arguments": arguments}
        elif item["type"] != "text":
            yield item
        elif text:
            yield item | {"text": text}
            text = ""
    if text:
        yield {"type": "text", "text": text}
