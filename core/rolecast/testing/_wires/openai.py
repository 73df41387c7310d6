"""OpenAI's Chat Completions and Responses."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from typing import Any

from rolecast._engine.domain.records import Usage
from rolecast.testing import _wires as wires
from rolecast.testing._script import Answer, Completion, Fault, Message, Refused, Request, ToolCall
from rolecast.testing._wires import Check, field_at, one_of, required, unsupported

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CHAT_PARTS = ("text", "image_url", "input_audio", "refusal", "audio", "file")
_UNANSWERED = "An assistant message with 'tool_calls' must be followed by tool messages responding to each of them."

_RESPONSES_PARTS = ("input_text", "input_image", "input_file", "input_audio", "output_text", "refusal")
_LEAST_OUTPUT_BOUND = 16
_NO_SAMPLING = (unsupported("temperature", unless=1), unsupported("top_p", unless=1))


class Chat(wires.Wire):
    name = "chat"
    route = re.compile(r"/chat/completions$")
    checks = (
        Check(lambda request: not request.messages, "Invalid 'messages': empty array.", "messages", "empty_array"),
        *wires.foreign_to("chat"),
        Check(
            lambda request: request.body.get("max_tokens") and request.body.get("max_completion_tokens"),
            "Setting 'max_tokens' and 'max_completion_tokens' at the same time is not supported.",
        ),
    )
    reasoning_checks = (unsupported("max_tokens", advice=" Use 'max_completion_tokens' instead."), *_NO_SAMPLING)
    plain_checks = (unsupported("reasoning_effort"),)

    def read(self, request: Request) -> None:
        body = request.body
        wires.read_model(request)
        _read_messages(request)
        _read_chat_tools(request)
        request.max_tokens = wires.count(body, "max_completion_tokens") or wires.count(body, "max_tokens")
        request.n = wires.count(body, "n") or 1
        if form := body.get("response_format"):
            request.schema = _schema(form.get("type"), form.get("json_schema"), "response_format")

    def whole(self, request: Request, answer: Answer) -> dict[str, Any]:
        choices = []
        for index, choice in enumerate(answer.choices):
            message: dict[str, Any] = {"role": "assistant", "content": choice.text, "refusal": None}
            if choice.tool_calls:
                calls = [_call(call, call.as_text) for call in choice.tool_calls]
                message |= {"content": choice.text or None, "tool_calls": calls}
                _add_state(choice, message, calls[0])
            choices.append({"index": index, "message": message, "logprobs": None, "finish_reason": _finish(choice)})
        return _head(request, answer, "chat.completion") | {"choices": choices, "usage": _usage(answer.usage)}

    def events(self, request: Request, answer: Answer) -> list[bytes]:
        head = _head(request, answer, "chat.completion.chunk")
        if with_usage := (request.body.get("stream_options") or {}).get("include_usage"):
            head["usage"] = None
        chunks = []
        for index, choice in enumerate(answer.choices):
            deltas: list[dict[str, Any]] = [{"role": "assistant", "content": ""}]
            deltas += [{"content": piece} for piece in choice.pieces]
            for at, call in enumerate(choice.tool_calls):
                parts = [_call(call, ""), *({"function": {"arguments": half}} for half in wires.halves(call.as_text))]
                if at == 0:
                    _add_state(choice, deltas[0], parts[0])
                deltas += [{"tool_calls": [{"index": at, **part}]} for part in parts]
            chunks += [head | {"choices": [{"index": index, "delta": d, "finish_reason": None}]} for d in deltas]
            chunks.append(head | {"choices": [{"index": index, "delta": {}, "finish_reason": _finish(choice)}]})
        if with_usage:
            chunks.append(head | {"choices": [], "usage": _usage(answer.usage)})
        return [*map(wires.event, chunks), b"data: [DONE]\n\n"]


def _read_messages(request: Request) -> None:
    awaited: dict[str, str] = {}
    for message in required(request.body, "messages"):
        role = one_of(required(message, "role", "messages"), _ROLES, "messages.role")
        text = wires.text_of(message.get("content"), _CHAT_PARTS)
        if role == "tool":
            wires.answer_call(request, awaited, message.get("tool_call_id"), text)
        elif awaited:
            break
        else:
            awaited = {call["id"]: call["function"]["name"] for call in message.get("tool_calls") or ()}
            request.messages.append(Message({"developer": "system", "function": "tool"}.get(role, role), text))
    if awaited:
        raise Refused(_UNANSWERED, "messages")


def _schema(kind: object, definition: Any, where: str) -> Any:
    """For a format of this kind: None for text, and `{}` for any JSON."""
    if one_of(kind, ("text", "json_object", "json_schema"), f"{where}.type") != "json_schema":
        return None if kind == "text" else {}
    required(definition, "name", where)
    return definition.get("schema", {})


def _read_chat_tools(request: Request) -> None:
    for tool in request.body.get("tools") or ():
        kind = one_of(required(tool, "type", "tools"), ("function", "custom"), "tools.type")
        wires.add_tool(request, required(tool, kind, "tools").get("name"), tool[kind].get("parameters"))
    choice = request.body.get("tool_choice")
    if isinstance(choice, dict):
        kind = one_of(choice.get("type"), ("function", "custom"), "tool_choice.type")
        wires.choose_tool(request, None, required(required(choice, kind, "tool_choice"), "name", "tool_choice"))
    elif choice is not None:
        wires.choose_tool(request, one_of(choice, ("none", "auto", "required"), "tool_choice"))


def _head(request: Request, answer: Answer, kind: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{answer.id}", "object": kind, "created": int(time.time()), "model": request.model}


def _call(call: ToolCall, arguments: str) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _add_state(choice: Completion, message: dict[str, Any], first_call: dict[str, Any]) -> None:
    if choice.state_field == "thought_signature":
        first_call["extra_content"] = {"google": {"thought_signature": choice.state}}
    elif choice.state_field:
        message[choice.state_field] = choice.state


def _finish(choice: Completion) -> str:
    return "length" if choice.truncated else "tool_calls" if choice.tool_calls else "stop"


def _usage(usage: Usage, inputs: str = "prompt_tokens", outputs: str = "completion_tokens") -> dict[str, Any]:
    return {
        inputs: usage.input,
        outputs: usage.output,
        "total_tokens": usage.input + usage.output,
        f"{inputs}_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        f"{outputs}_details": {"reasoning_tokens": usage.reasoning},
    }


class Responses(wires.Wire):
    name = "responses"
    route = re.compile(r"/responses$")
    checks = (
        *wires.foreign_to("responses"),
        Check(
            lambda request: "include_usage" in (request.body.get("stream_options") or {}),
            "Unknown parameter: 'stream_options.include_usage'.",
            "stream_options",
            "unknown_parameter",
        ),
        Check(
            lambda request: (
                field_at(request.body, "text.format.type") == "json_schema"
                and field_at(request.body, "text.format.schema") is None
            ),
            "Missing required parameter: 'text.format.schema'.",
            "text.format.schema",
            "missing_required_parameter",
        ),
    )
    reasoning_checks = _NO_SAMPLING
    plain_checks = (unsupported("reasoning.effort"),)

    def __init__(self) -> None:
        self._conversations: dict[str, list[dict[str, Any]]] = {}

    def read(self, request: Request) -> None:
        body = request.body
        wires.read_model(request)
        if body.get("instructions"):
            request.messages.append(Message("system", body["instructions"]))
        _read_items(request, self._items(request))
        _read_responses_tools(request)
        request.max_tokens = wires.count(body, "max_output_tokens", _LEAST_OUTPUT_BOUND)
        if form := field_at(body, "text.format"):
            request.schema = _schema(form.get("type"), form, "text.format")

    def whole(self, request: Request, answer: Answer) -> dict[str, Any]:
        choice = answer.choices[0]
        output = _output(answer.id, choice)
        if request.body.get("store") is not False:
            self._conversations[f"resp_{answer.id}"] = self._items(request) + output
        return {
            "id": f"resp_{answer.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "incomplete" if choice.truncated else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if choice.truncated else None,
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": request.body.get("tool_choice", "auto"),
            "tools": request.body.get("tools", []),
            "text": {"format": {"type": "text"}} | (request.body.get("text") or {}),
            "usage": _usage(answer.usage, "input_tokens", "output_tokens"),
        }

    def events(self, request: Request, answer: Answer) -> list[bytes]:
        done = self.whole(request, answer)
        begun = done | dict.fromkeys(("usage", "incomplete_details")) | {"status": "in_progress", "output": []}
        events: list[tuple[str, dict[str, Any]]] = [(kind, {"response": begun}) for kind in ("created", "in_progress")]
        for index, item in enumerate(done["output"]):
            events += [(kind, {"output_index": index, **data}) for kind, data in _item_events(item, answer.choices[0])]
        events.append((done["status"], {"response": done}))
        return [
            wires.event({"type": f"response.{kind}", "sequence_number": number, **data}, named=True)
            for number, (kind, data) in enumerate(events)
        ]

    def error_event(self, fault: Fault) -> bytes:
        error = {"type": "server_error", "code": "server_error", "message": fault.message, "param": None}
        return wires.event({"type": "error", "sequence_number": 0, "error": error}, named=True)

    def _items(self, request: Request) -> list[dict[str, Any]]:
        given, previous = request.body.get("input"), request.body.get("previous_response_id")
        if previous and previous not in self._conversations:
            message = f"Previous response with id '{previous}' not found."
            raise Refused(message, "previous_response_id", "previous_response_not_found")
        if not previous:
            required(request.body, "input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given or []
        return self._conversations.get(previous or "", []) + items


def _read_items(request: Request, items: list[dict[str, Any]]) -> None:
    called: dict[str, str] = {}
    for item in items:
        kind = item.get("type", "message")
        if kind == "message":
            role = one_of(item.get("role"), ("system", "developer", "user", "assistant"), "input.role")
            text = wires.text_of(required(item, "content", "input"), _RESPONSES_PARTS)
            request.messages.append(Message("system" if role == "developer" else role, text))
        elif kind == "function_call":
            called[item["call_id"]] = item["name"]
        elif kind == "function_call_output":
            wires.answer_call(request, called, item["call_id"], wires.text_of(item["output"]))


def _read_responses_tools(request: Request) -> None:
    for tool in request.body.get("tools") or ():
        kind = required(tool, "type", "tools")
        name = required(tool, "name", "tools") if kind == "function" else tool.get("name", kind)
        wires.add_tool(request, name, tool.get("parameters"))
    choice = request.body.get("tool_choice")
    if isinstance(choice, dict):
        kind = required(choice, "type", "tool_choice")
        name = required(choice, "name", "tool_choice") if kind == "function" else choice.get("name", kind)
        wires.choose_tool(request, choice.get("mode"), None if kind == "allowed_tools" else name)
    elif choice is not None:
        wires.choose_tool(request, one_of(choice, ("none", "auto", "required"), "tool_choice"))


def _output(answer_id: str, choice: Completion) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    if choice.text or not choice.tool_calls:
        part = {"type": "output_text", "text": choice.text, "annotations": [], "logprobs": []}
        items.append({"type": "message", "id": f"msg_{answer_id}", "role": "assistant", "content": [part]})
    for call in choice.tool_calls:
        ids = {"id": f"fc_{call.id}", "call_id": call.id}
        items.append({"type": "function_call", **ids, "name": call.name, "arguments": call.as_text})
    return [item | {"status": "incomplete" if choice.truncated else "completed"} for item in items]


def _item_events(item: dict[str, Any], choice: Completion) -> Iterator[tuple[str, dict[str, Any]]]:
    if item["type"] == "message":
        where, part = {"item_id": item["id"], "content_index": 0}, item["content"][0]
        yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        yield "content_part.added", where | {"part": part | {"text": ""}}
        for piece in choice.pieces:
            yield "output_text.delta", where | {"delta": piece, "logprobs": []}
        yield "output_text.done", where | {"text": choice.text, "logprobs": []}
        yield "content_part.done", where | {"part": part}
    else:
        where = {"item_id": item["id"]}
        yield "output_item.added", {"item": item | {"status": "in_progress", "arguments": ""}}
        for half in wires.halves(item["arguments"]):
            yield "function_call_arguments.delta", where | {"delta": half}
        yield "function_call_arguments.done", where | {"name": item["name"], "arguments": item["arguments"]}
    yield "output_item.done", {"item": item}
