"""Anthropic's Messages, and Amazon Bedrock's Converse."""

from __future__ import annotations

import binascii
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from rolecast._engine.domain.records import Usage
from rolecast.testing import _wires as wires
from rolecast.testing._script import Answer, Fault, Message, Refused, Request, error_response
from rolecast.testing._wires import Check, field_at, one_of, required

_FOREIGN_BLOCKS = ("image_url", "input_text", "output_text", "function_call", "reasoning")
_UNANSWERED = "messages: `tool_use` ids were found without `tool_result` blocks immediately after."

_FOREIGN = {"model", "stream", "tools", "tool_choice", "max_tokens", "temperature", "top_p", "thinking", "contents"}


class Messages(wires.Wire):
    name = "messages"
    vendor = "anthropic"
    route = re.compile(r"/v1/messages$")
    checks = (
        Check(
            lambda request: not any(role in ("user", "tool") for role, _ in request.messages),
            "messages: at least one message with the user role is required",
        ),
        *wires.foreign_to("messages"),
        Check(lambda request: request.max_tokens is None, "max_tokens: Field required"),
        Check(lambda request: (request.body.get("temperature") or 0) > 1, "temperature: range: 0..1"),
        Check(
            lambda request: _thinks(request.body) and request.body.get("temperature") not in (None, 1),
            "`temperature` may only be set to 1 when thinking is enabled.",
        ),
        Check(
            lambda request: (
                _thinks(request.body) and request.body["thinking"].get("budget_tokens", 0) >= request.max_tokens
            ),
            "`max_tokens` must be greater than `thinking.budget_tokens`.",
        ),
    )
    reasoning_checks = (wires.unsupported("temperature", unless=1),)
    plain_checks = (
        Check(
            lambda request: _thinks(request.body) or field_at(request.body, "output_config.effort"),
            "This model does not support thinking or the effort parameter.",
        ),
    )

    def read(self, request: Request) -> None:
        body = request.body
        wires.read_model(request)
        if body.get("system"):
            request.messages.append(Message("system", wires.text_of(body["system"], ("text",))))
        _read_turns(request, map(_turn, required(body, "messages")))
        _read_tools(request)
        request.max_tokens = wires.count(body, "max_tokens")
        if form := field_at(body, "output_config.format") or body.get("output_format"):
            request.schema = required(form, "schema", "output_config.format")

    def reportable(self, usage: Usage) -> Usage:
        return usage

    def whole(self, request: Request, answer: Answer) -> dict[str, Any]:
        choice = answer.choices[0]
        content: list[dict[str, Any]] = [{"type": "text", "text": choice.text}] if choice.text else []
        if choice.state_field:
            content.insert(0, {"type": "thinking", "thinking": "Let me see.", "signature": choice.state})
        for call in choice.tool_calls:
            content.append({"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.as_text)})
        return {
            "id": f"msg_{answer.id}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            "stop_reason": "max_tokens" if choice.truncated else "tool_use" if choice.tool_calls else "end_turn",
            "stop_sequence": None,
            "usage": _usage(answer.usage),
        }

    def events(self, request: Request, answer: Answer) -> list[bytes]:
        done = self.whole(request, answer)
        so_far = _usage(answer.usage._replace(output=min(1, answer.usage.output), reasoning=0, web_searches=0))
        begun: dict[str, Any] = done | {"content": [], "stop_reason": None, "usage": so_far}
        events: list[dict[str, Any]] = [{"type": "message_start", "message": begun}, {"type": "ping"}]
        for index, block in enumerate(done["content"]):
            if block["type"] == "text":
                empty = block | {"text": ""}
                deltas = [{"type": "text_delta", "text": piece} for piece in answer.choices[0].pieces]
            elif block["type"] == "thinking":
                empty = block | {"thinking": "", "signature": ""}
                deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
            else:
                empty, parts = block | {"input": {}}, wires.halves(json.dumps(block["input"]))
                deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": done["stop_reason"], "stop_sequence": None}
        totals = {name: value for name, value in done["usage"].items() if name != "cache_creation"}
        events += [{"type": "message_delta", "delta": stop, "usage": totals}, {"type": "message_stop"}]
        return [wires.event(event, named=True) for event in events]

    def error_event(self, fault: Fault) -> bytes:
        return wires.event(error_response(Fault.overloaded(), self.vendor, "")[2], named=True)


def _thinks(body: dict[str, Any]) -> bool:
    return bool(body.get("thinking")) and body["thinking"].get("type") != "disabled"


def _turn(message: dict[str, Any]) -> tuple[Any, list[dict[str, Any]]]:
    if extra := sorted(message.keys() & {"name", "tool_calls", "tool_call_id"}):
        raise Refused(f"messages.{extra[0]}: Extra inputs are not permitted")
    content = required(message, "content", "messages")
    return message.get("role"), [{"type": "text", "text": content}] if isinstance(content, str) else content


def _read_turns(request: Request, turns: Iterable[tuple[Any, list[dict[str, Any]]]]) -> None:
    """Each turn is a role and its blocks, as Anthropic writes them."""
    awaited: dict[str, str] = {}
    for role, blocks in turns:
        one_of(role, ("user", "assistant"), "messages.role")
        for block in blocks:
            if block["type"] in _FOREIGN_BLOCKS:
                raise Refused(f"messages.content: Input tag '{block['type']}' does not match any of the expected tags")
            if block["type"] == "tool_use":
                awaited[block["id"]] = block["name"]
            elif block["type"] == "tool_result":
                wires.answer_call(request, awaited, block["tool_use_id"], wires.text_of(block.get("content")))
        if role == "assistant" or any(block["type"] != "tool_result" for block in blocks):
            request.messages.append(Message(role, wires.text_of(blocks)))
    if awaited:
        raise Refused(_UNANSWERED)


def _read_tools(request: Request) -> None:
    for tool in request.body.get("tools") or ():
        kind = tool.get("type") or "custom"
        # Anthropic's own tools have dated types, such as `web_search_20250305`.
        if not re.search(r"_\d{8}$", kind):
            one_of(kind, ("custom",), "tools.type")
            required(tool, "input_schema", "tools")
        wires.add_tool(request, required(tool, "name", "tools"), tool.get("input_schema"))
    if (choice := request.body.get("tool_choice")) is not None:
        kind = one_of(required(choice, "type", "tool_choice"), ("auto", "any", "none", "tool"), "tool_choice.type")
        name = required(choice, "name", "tool_choice") if kind == "tool" else None
        wires.choose_tool(request, "required" if kind == "any" else kind, name)


def _usage(usage: Usage) -> dict[str, Any]:
    counts: dict[str, Any] = {
        "input_tokens": usage.input - usage.cache_read - usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_1h,
            "ephemeral_1h_input_tokens": usage.cache_write_1h,
        },
        "output_tokens": usage.output,
    }
    if usage.reasoning:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning}
    if usage.web_searches:
        counts["server_tool_use"] = {"web_search_requests": usage.web_searches, "web_fetch_requests": 0}
    return counts


class Converse(wires.Wire):
    name = "converse"
    vendor = "aws"
    route = re.compile(r"/model/([^/]+)/converse(-stream)?$")
    stream_type = "application/vnd.amazon.eventstream"
    checks = (
        *wires.refusing(_FOREIGN, "Malformed input request: extraneous key [{}] is not permitted."),
        Check(
            lambda request: [message["role"] for message in request.body["messages"][:1]] != ["user"],
            "A conversation must start with a user message.",
        ),
    )

    def read(self, request: Request) -> None:
        body, (*_, model, action) = request.body, request.path.partition("?")[0].split("/")
        request.model, request.stream = unquote(model), action == "converse-stream"
        if body.get("system"):
            request.messages.append(Message("system", wires.text_of(body["system"])))
        messages = required(body, "messages")
        _read_turns(request, ((each["role"], list(map(_as_anthropics, each["content"]))) for each in messages))
        _read_converse_tools(request)
        request.max_tokens = wires.count(body.get("inferenceConfig") or {}, "maxTokens")
        if form := (body.get("outputConfig") or {}).get("textFormat"):
            request.schema = json.loads(form["structure"]["jsonSchema"]["schema"])

    def reportable(self, usage: Usage) -> Usage:
        return usage._replace(reasoning=0, web_searches=0)

    def whole(self, request: Request, answer: Answer) -> dict[str, Any]:
        choice = answer.choices[0]
        content: list[dict[str, Any]] = [{"text": choice.text}] if choice.text else []
        for call in choice.tool_calls:
            content.append({"toolUse": {"toolUseId": call.id, "name": call.name, "input": json.loads(call.as_text)}})
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "max_tokens" if choice.truncated else "tool_use" if choice.tool_calls else "end_turn",
            "usage": _converse_usage(answer.usage),
            "metrics": {"latencyMs": 0},
        }

    def events(self, request: Request, answer: Answer) -> list[bytes]:
        done = self.whole(request, answer)
        events = [_event("messageStart", role="assistant")]
        for index, block in enumerate(done["output"]["message"]["content"]):
            deltas: list[dict[str, Any]] = [{"text": piece} for piece in answer.choices[0].pieces]
            if use := block.get("toolUse"):
                deltas = [{"toolUse": {"input": part}} for part in wires.halves(json.dumps(use.pop("input")))]
                events.append(_event("contentBlockStart", contentBlockIndex=index, start=block))
            events += [_event("contentBlockDelta", contentBlockIndex=index, delta=delta) for delta in deltas]
            events.append(_event("contentBlockStop", contentBlockIndex=index))
        events.append(_event("messageStop", stopReason=done["stopReason"]))
        return [*events, _event("metadata", usage=done["usage"], metrics=done["metrics"])]

    def error_event(self, fault: Fault) -> bytes:
        return _frame("exception", "internalServerException", {"message": fault.message})


def _as_anthropics(block: Any) -> dict[str, Any]:
    """One of Converse's blocks, whose kind is its one key."""
    if not isinstance(block, dict) or len(block) != 1:
        raise Refused("Each block of messages.content must set exactly one key.")
    if use := block.get("toolUse"):
        return {"type": "tool_use", "id": use["toolUseId"], "name": use["name"]}
    if result := block.get("toolResult"):
        text = "".join(part.get("text") or json.dumps(part.get("json")) for part in result["content"])
        return {"type": "tool_result", "tool_use_id": result["toolUseId"], "content": text}
    return {"type": "text", "text": block.get("text")}


def _read_converse_tools(request: Request) -> None:
    config = request.body.get("toolConfig") or {}
    for spec in (tool["toolSpec"] for tool in config.get("tools") or () if "toolSpec" in tool):
        wires.add_tool(request, required(spec, "name", "toolSpec"), required(spec, "inputSchema", "toolSpec")["json"])
    for kind, choice in (config.get("toolChoice") or {}).items():
        one_of(kind, ("auto", "any", "tool"), "toolConfig.toolChoice")
        wires.choose_tool(request, "required" if kind == "any" else kind, choice.get("name"))


def _converse_usage(usage: Usage) -> dict[str, Any]:
    counts: dict[str, Any] = {
        "inputTokens": usage.input - usage.cache_read - usage.cache_write,
        "outputTokens": usage.output,
        "totalTokens": usage.input + usage.output,
    }
    if usage.cache_read or usage.cache_write:
        lives = {"1h": usage.cache_write_1h, "5m": usage.cache_write - usage.cache_write_1h}
        counts |= {"cacheReadInputTokens": usage.cache_read, "cacheWriteInputTokens": usage.cache_write}
        counts["cacheDetails"] = [{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in lives.items() if tokens]
    return counts


def _event(kind: str, **payload: Any) -> bytes:
    return _frame("event", kind, payload)


def _frame(sort: str, kind: str, payload: dict[str, Any]) -> bytes:
    """smithy.io/2.0/aws/amazon-eventstream.html: two lengths, their CRC, the headers, the payload, and a CRC of all."""
    headers = b""
    for name, value in {f":{sort}-type": kind, ":content-type": "application/json", ":message-type": sort}.items():
        headers += len(name).to_bytes(1) + name.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
    rest = headers + json.dumps(payload).encode()
    frame = (len(rest) + 16).to_bytes(4) + len(headers).to_bytes(4)
    frame += binascii.crc32(frame).to_bytes(4) + rest
    return frame + binascii.crc32(frame).to_bytes(4)
