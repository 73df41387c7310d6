"""Carries a Chat Completions call through the Responses API, for a model that takes it, or its tools, only there."""

from __future__ import annotations

import functools
from typing import Any

from rolecast_http._formats import AT_THE_LIMIT, is_reasoning, text_of
from rolecast_http._json import Body, dump, get, objects, parse, pick, put, without
from rolecast_http._replies import ReplyBody
from rolecast_http._routes import ApiRoute, route_of

_MOVED = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "verbosity": "text.verbosity",
}
_FLATTENED = {"tool_choice": "tool_choice", "response_format": "text.format"}
_USAGE_NAMES = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens_details": "completion_tokens_details",
}
_PART_TYPES = {"text": "input_text", "image_url": "input_image", "file": "input_file"}


@functools.lru_cache(maxsize=256)
def route_for(chat: ApiRoute) -> ApiRoute:
    # Azure's paths with a deployment have no Responses, and its v1 API needs no api-version.
    url = f"{chat.base}/v1/responses" if chat.holder else chat.url.replace(chat.action, "/responses")
    return route_of(url) or chat


def request(chat: Body, model: str) -> Body:
    """A setting with no counterpart goes as it is, so that the provider's refusal decides what becomes of it."""
    body = without(chat, "messages", "stream", "stream_options", *_MOVED, *_FLATTENED)
    body = {name: value for name, value in body.items() if value is not None and (name, value) != ("n", 1)}
    body |= {"model": model, "input": [item for message in objects(chat["messages"]) for item in _items(message)]}
    # The two APIs have opposite defaults for storing the call and for strict tools.
    body |= {"store": bool(chat.get("store")), "include": ["reasoning.encrypted_content"]}
    if tools := objects(chat.get("tools")):
        body["tools"] = [({"strict": False} if "function" in tool else {}) | _flat(tool) for tool in tools]
    for name, value in pick(chat, _MOVED).items():
        put(body, _MOVED[name], value)
    for name, value in pick(chat, _FLATTENED).items():
        put(body, _FLATTENED[name], _flat(value))
    return body


def _flat(value: Any) -> Any:
    """Chat Completions nests the details under the name of the type: {"type": "file", "file": {...}}."""
    if isinstance(value, dict) and isinstance(details := value.get(str(value.get("type"))), dict):
        return without(value, value["type"]) | details
    return value


def _items(message: Body) -> list[Body]:
    role, content = message.get("role"), message.get("content")
    if isinstance(content, list):
        content = text_of(content) if role == "assistant" else list(map(_part, objects(content)))
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": content or ""}]
    items = [item for item in objects(message.get("reasoning_details")) if item.get("encrypted_content")]
    if content:
        items.append({"role": role, "content": content})
    for call in objects(message.get("tool_calls")):
        named = {key: get(call, f"function.{key}") for key in ("name", "arguments")}
        items.append({"type": "function_call", "call_id": call.get("id"), **named})
    return items


def _part(part: Body) -> Body:
    flat: Body = _flat(part) | {"type": _PART_TYPES.get(str(part.get("type")), part.get("type"))}
    if "url" in flat:
        flat["image_url"] = flat.pop("url")
    return flat


def reply(chat: ApiRoute, content: bytes, *, as_stream: bool) -> ReplyBody:
    """A response, as Chat Completions would have sent it."""
    if not isinstance(response := parse(content), dict):
        return ReplyBody(chat.format, content, streamed=False)
    output = objects(response.get("output"))
    message = _message(output)
    reason = get(response, "incomplete_details.reason") or ("tool_calls" if "tool_calls" in message else "stop")
    end = {"index": 0, "finish_reason": "length" if reason in AT_THE_LIMIT else reason}
    head = pick(response, ("id", "model", "service_tier", "error")) | {"created": int(response.get("created_at") or 0)}
    usage = {_USAGE_NAMES.get(name, name): count for name, count in (response.get("usage") or {}).items()}
    # The reasoning goes beside the message, where the agent won't copy it into its history.
    tail = {"usage": usage, "reasoning_details": list(filter(is_reasoning, output))}
    if not as_stream or "error" in head:
        whole = head | tail | {"object": "chat.completion", "choices": [end | {"message": message}]}
        return ReplyBody(chat.format, dump(whole), streamed=False)
    for index, call in enumerate(message.get("tool_calls", ())):
        call["index"] = index
    head["object"] = "chat.completion.chunk"
    first = head | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]}
    last: Body = head | tail | {"choices": [end | {"delta": {}}]}
    return ReplyBody(
        chat.format, b"data: %s\n\ndata: %s\n\ndata: [DONE]\n\n" % (dump(first), dump(last)), streamed=True
    )


def _message(output: list[Body]) -> Body:
    parts = [part for item in output if item.get("type") == "message" for part in objects(item.get("content"))]
    refusal = "".join(part.get("refusal") or "" for part in parts)
    calls = [
        {"id": item.get("call_id"), "type": "function", "function": pick(item, ("name", "arguments"))}
        for item in output
        if item.get("type") == "function_call"
    ]
    message: Body = {"role": "assistant", "content": text_of(parts) or (None if calls or refusal else "")}
    return message | {"refusal": refusal or None} | ({"tool_calls": calls} if calls else {})
