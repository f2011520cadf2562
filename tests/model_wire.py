"""What `ModelServer` accepts and sends on the wire, for both APIs."""

import json

THOUGHT = "Let me think it over."
SIGNATURE = {"google": {"thought_signature": "c2lnbmF0dXJl"}}
ENCRYPTED = "gAAAAencrypted"


def messages_of(body):
    """A request's history in the Chat Completions form."""
    if "messages" in body:
        return body["messages"]
    messages = []
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        elif item.get("role", "assistant") != "assistant":
            messages.append({"role": item["role"], "content": item["content"]})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            if kind == "message":
                messages[-1]["content"] += "".join(part.get("text", "") for part in item["content"])
            elif kind == "reasoning":
                messages[-1]["encrypted_content"] = item.get("encrypted_content")
            else:
                function = {"name": item["name"], "arguments": item["arguments"]}
                messages[-1].setdefault("tool_calls", []).append({"id": item["call_id"], "function": function})
    return messages


def history_problem(body, quirks):
    messages, waiting, seen = messages_of(body), set(), set()
    if not any(message["role"] == "user" for message in messages):
        return "There is no user message."
    if body.get("tools") == [] or ("tool_choice" in body and "tools" not in body):
        return "'tools' must not be empty."
    for position, message in enumerate(messages):
        role, calls = message["role"], message.get("tool_calls", [])
        if role in ("system", "developer") and position:
            return "A system message must be the first message."
        if role == "tool":
            if message["tool_call_id"] not in waiting:
                return f"The tool message at {position} answers no open tool call."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        if role == "assistant" and not (message.get("content") or calls):
            return f"The assistant message at {position} is empty."
        for each in calls:
            if not each["id"] or each["id"] in seen:
                return f"The tool call id {each['id']!r} is empty or repeated."
            if not _is_object(each["function"]["arguments"]):
                return f"The arguments of {each['id']} are not a JSON object."
            waiting.add(each["id"])
            seen.add(each["id"])
        if calls and (lost := _lost_reasoning(body, message, quirks)):
            return f"The assistant message at {position} must carry its {lost}."
    return f"Tool calls have no result: {sorted(waiting)}." if waiting else None


def _is_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False


def _lost_reasoning(body, message, quirks):
    needed = quirks.reasoning_field and ("encrypted_content" if "input" in body else quirks.reasoning_field)
    if needed and not message.get(needed):
        return needed
    return "signature" if quirks.signatures and message["tool_calls"][0].get("extra_content") != SIGNATURE else None


def _pieces(text, quirks):
    return [text[start : start + quirks.chunk_size] for start in range(0, len(text), quirks.chunk_size)]


def _thought(reply, quirks):
    return reply.reasoning or (THOUGHT if quirks.reasoning_field else "")


def _reasoning(text, quirks):
    if quirks.reasoning_field == "reasoning_details":
        return {"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "text": text, "index": 0}]}
    return {quirks.reasoning_field or "reasoning_content": text} if text else {}


def _calls(reply, quirks, serial):
    for position, (name, arguments) in enumerate(reply.calls):
        ids = {"unique": {"id": f"call_{serial}_{position}"}, "same": {"id": f"{name}:0"}, "none": {}}
        signature = {"extra_content": SIGNATURE} if quirks.signatures and not position else {}
        yield (
            {"type": "function", "function": {"name": name, "arguments": arguments}} | ids[quirks.call_ids] | signature
        )


def _chat_usage(reply, quirks):
    read, written, cached = (0, 0, 0) if quirks.usage == "zero" else reply.usage
    cache = {quirks.cache_field: cached} if quirks.cache_field else {"prompt_tokens_details": {"cached_tokens": cached}}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written} | cache
    return {} if quirks.usage == "none" else {"usage": usage}


def _finish(reply):
    return reply.finish or ("tool_calls" if reply.calls else "stop")


def chat_body(body, reply, quirks, serial):
    message = {"role": "assistant", "content": reply.text or None, "refusal": reply.refusal or None}
    message |= _reasoning(_thought(reply, quirks), quirks)
    if reply.calls:
        message["tool_calls"] = list(_calls(reply, quirks, serial))
    head = {"id": f"chatcmpl-{serial}", "object": "chat.completion", "created": 1, "model": body["model"]}
    choice = {"index": 0, "message": message, "finish_reason": _finish(reply)}
    return head | {"choices": [choice]} | _chat_usage(reply, quirks)


def chat_events(body, reply, quirks, serial):
    head = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    running = _chat_usage(reply, quirks) if quirks.usage == "every_chunk" else {}

    def chunk(delta, finish=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]} | running

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk(_reasoning(piece, quirks)) for piece in _pieces(_thought(reply, quirks), quirks))
    yield from (chunk({"content": piece}) for piece in _pieces(reply.text, quirks))
    yield from (chunk({"refusal": piece}) for piece in _pieces(reply.refusal, quirks))
    for position, each in enumerate(_calls(reply, quirks, serial)):
        index, function = {"index": position} if quirks.call_index else {}, each["function"]
        yield chunk({"tool_calls": [each | index | {"function": function | {"arguments": ""}}]})
        for piece in _pieces(function["arguments"], quirks):
            yield chunk({"tool_calls": [index | {"function": {"arguments": piece}}]})
    yield chunk({}, _finish(reply))
    if body.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": []} | _chat_usage(reply, quirks)
    yield "[DONE]"


def responses_body(body, reply, quirks, serial):
    output = []
    if thought := _thought(reply, quirks):
        summary = [{"type": "summary_text", "text": thought}]
        output.append({"type": "reasoning", "id": f"rs_{serial}", "summary": summary, "encrypted_content": ENCRYPTED})
    if reply.text or reply.refusal:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        content = [{"type": "refusal", "refusal": reply.refusal} if reply.refusal else part]
        output.append({"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": content})
    for position, each in enumerate(_calls(reply, quirks, serial)):
        ids = {"id": f"fc_{serial}_{position}", "call_id": each.get("id", "")}
        output.append({"type": "function_call", "status": "completed"} | ids | each["function"])
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reply.finish)
    read, written, cached = (0, 0, 0) if quirks.usage == "zero" else reply.usage
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    details = {"input_tokens_details": {"cached_tokens": cached}, "output_tokens_details": {"reasoning_tokens": 0}}
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "error": None,
        "output": output,
        "usage": None if quirks.usage == "none" else usage | details,
    }


def responses_events(body, reply, quirks, serial):
    response = responses_body(body, reply, quirks, serial)
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}}
    for position, item in enumerate(response["output"]):
        where = {"output_index": position, "item_id": item["id"], "content_index": 0, "summary_index": 0}
        kind, text, blank = {
            "reasoning": ("reasoning_summary_text", _thought(reply, quirks), {"summary": []}),
            "message": ("refusal" if reply.refusal else "output_text", reply.refusal or reply.text, {"content": []}),
            "function_call": ("function_call_arguments", item.get("arguments"), {"arguments": ""}),
        }[item["type"]]
        yield {"type": "response.output_item.added", "output_index": position, "item": item | blank}
        yield from ({"type": f"response.{kind}.delta", "delta": piece} | where for piece in _pieces(text, quirks))
        yield {"type": "response.output_item.done", "output_index": position, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}
