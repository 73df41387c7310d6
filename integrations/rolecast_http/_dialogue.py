"""Reads a request and a reply of any format as a `Prompt` and a `Message`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rolecast.plugin import Message, Prompt, ToolRequest
from rolecast_http._adapting.replies import ReplyBody, calls, messages_in
from rolecast_http._formats.base import Format
from rolecast_http._json import Body, dump, get, objects, parse

_ROLES = {"developer": "system", "model": "assistant", "function": "tool"}
_TOOL_LISTS = ("tools", "functions", "toolConfig.tools")
_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema", "inputSchema.json")
_OUTPUT_FORMATS = ("response_format", "text.format", "output_config.format", "output_format")
_ON_THE_PROVIDER = ("conversation", "background", "mcp_servers", "container", "web_search_options")
_CHOICES = {"any": "required", "validated": "auto", "allowed_tools": "auto", "mode_unspecified": "auto"}
# Most requests and messages have no other keys than these, and every call of a search is read.
_PLAIN_REQUEST = frozenset(
    {"model", "messages", "input", "system", "instructions", "stream", "stream_options", "temperature"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens"}
)
_PLAIN_MESSAGE = frozenset({"role", "content"})
_ANTHROPICS_CLIENT_TOOLS = ("bash", "text_editor", "computer", "memory")


def prompt_of(form: Format, body: Body) -> Prompt:
    turns = form.prompt(body)
    messages = [message for turn in objects(turns) for message in _messages(turn)]
    if _PLAIN_REQUEST.issuperset(body):
        return Prompt(messages, {}, None, None, False)
    offered = tools_in(body)
    tools = {str(tool.get("name")): _schema(tool) for tool in offered if is_the_agents(tool)}
    remote = not all(map(is_the_agents, offered)) or any(body.get(key) not in (None, False) for key in _ON_THE_PROVIDER)
    return Prompt(messages, tools, _choice(body), _output_schema(body), remote)


def tools_in(body: Body) -> list[Body]:
    return [tool for group in _TOOL_LISTS for entry in objects(get(body, group)) for tool in _tools(entry)]


def reply_of(body: ReplyBody) -> Message:
    chunks = body.chunks()
    if body.wire == "chat":
        made = _chat_calls(chunks)
    elif body.wire == "messages" and body.streamed:
        made = _streamed_blocks(chunks)
    elif body.wire == "converse" and body.streamed:
        made = _streamed_uses(chunks)
    elif body.wire == "responses" and body.streamed:
        made = [
            _request(call) for last in chunks if (whole := last.get("response")) for call in calls(whole, body.wire)
        ]
    else:
        made = [_request(call) for chunk in chunks for call in calls(chunk, body.wire)]
    return Message("assistant", body.text(chunks), made)


def _messages(turn: Body) -> Iterator[Message]:
    kind = str(turn.get("type"))
    if turn.keys() == _PLAIN_MESSAGE and isinstance(turn["role"], str) and isinstance(turn["content"], str):
        yield Message(_ROLES.get(turn["role"], turn["role"]), turn["content"], [])
    elif kind.endswith("_call_output"):
        yield Message("tool", _text(turn.get("output")))
    elif kind.endswith("_call"):
        yield Message("assistant", "", [_request(turn)])
    elif isinstance(role := turn.get("role", "user" if "parts" in turn else None), str):
        content = turn.get("content") or turn.get("parts")
        results = [result for part in objects(content) if (result := _result(part))]
        uses = [part for part in objects(content) if part.get("type") == "tool_use" or "functionCall" in part]
        uses += objects([part.get("toolUse") for part in objects(content)])
        made = [*objects(turn.get("tool_calls")), *objects([turn.get("function_call")]), *uses]
        yield from results
        if (text := _text(content)) or not results:
            yield Message(_ROLES.get(role, role), text, list(map(_request, made)))


def _result(part: Body) -> Message | None:
    if part.get("type") == "tool_result":
        return Message("tool", _text(part.get("content")), failed=bool(part.get("is_error")))
    if "toolResult" in part:
        blocks = objects(get(part, "toolResult.content"))
        said = "".join(dump(block["json"]).decode() if "json" in block else _text([block]) for block in blocks)
        return Message("tool", said, failed=get(part, "toolResult.status") == "error")
    if "functionResponse" in part:
        response = get(part, "functionResponse.response")
        said = next((text for key in ("output", "result") if isinstance(text := get(response, key), str)), "")
        return Message("tool", said or dump(response).decode())
    return None


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "".join(str(part.get("text") or "") for part in objects(content))


def _request(call: Body) -> ToolRequest:
    call = next(iter(objects([call.get(key) for key in ("function", "custom", "functionCall")])), call)
    arguments = next((call[key] for key in ("arguments", "input", "args") if key in call), None)
    return ToolRequest(str(call.get("name") or ""), arguments)


def _chat_calls(chunks: list[Body]) -> list[ToolRequest]:
    """A stream gives each in pieces. Some servers number them all alike, so a name begins a new one."""
    made: list[ToolRequest] = []
    places: dict[str, int] = {}
    for chunk in chunks:
        first = [choice for choice in objects(chunk.get("choices")) if not choice.get("index")]
        for message in messages_in({"choices": first}):
            if "tool_calls" not in message and "function_call" not in message:
                continue
            for piece in (*objects(message.get("tool_calls")), *objects([message.get("function_call")])):
                (name, more), index = _request(piece), str(piece.get("index"))
                if index not in places or (name and (piece.get("id") or "index" not in piece)):
                    places[index] = len(made)
                    made.append(ToolRequest(name, more))
                else:
                    begun = made[places[index]]
                    made[places[index]] = ToolRequest(begun.name or name, f"{begun.arguments or ''}{more or ''}")
    return made


def _streamed_blocks(events: list[Body]) -> list[ToolRequest]:
    made: dict[str, ToolRequest] = {}
    for event in events:
        index = str(event.get("index"))
        for block in calls(event, "messages"):
            made[index] = _request(block)
        if index in made and (more := get(event, "delta.partial_json")):
            made[index] = made[index]._replace(arguments=f"{made[index].arguments or ''}{more}")
    return list(made.values())


def _streamed_uses(events: list[Body]) -> list[ToolRequest]:
    """Converse names a tool as its block starts, and then gives the input in pieces."""
    made: list[ToolRequest] = []
    for name, more in (_request(piece) for event in events for piece in calls(event, "converse")):
        if name:
            made.append(ToolRequest(name, more or {}))
        elif made and more:
            made[-1] = made[-1]._replace(arguments=f"{made[-1].arguments or ''}{more}")
    return made


def _tools(entry: Body) -> list[Body]:
    declared = entry.get("functionDeclarations") or entry.get("function_declarations")
    if declared or entry.get("type") == "namespace":
        return objects(declared or entry.get("tools"))
    if "cachePoint" in entry:
        return []
    return objects([entry.get(key) for key in ("function", "custom", "toolSpec")]) or [entry]


def is_the_agents(tool: Body) -> bool:
    kind = tool.get("type") or "function"
    return "name" in tool and str(kind).startswith(("function", "custom", *_ANTHROPICS_CLIENT_TOOLS))


def _schema(tool: Body) -> Any:
    return next((schema for path in _SCHEMAS if (schema := get(tool, path)) is not None), None)


def _choice(body: Body) -> str | None:
    choice = body.get("tool_choice") or body.get("function_call") or get(body, "toolConfig.functionCallingConfig.mode")
    if isinstance(by_kind := get(body, "toolConfig.toolChoice"), dict):
        choice = by_kind.get("tool") or next(iter(by_kind), None)
    if isinstance(choice, dict):
        if name := _request(choice).name:
            return name
        choice = choice.get("type")
    return _CHOICES.get(choice.lower(), choice.lower()) if isinstance(choice, str) else None


def _output_schema(body: Body) -> Any:
    if get(config := body.get("generationConfig"), "responseMimeType") == "application/json":
        return get(config, "responseJsonSchema") or get(config, "responseSchema") or {}
    if isinstance(text := get(body, "outputConfig.textFormat.structure.jsonSchema.schema"), str):
        return parse(text.encode(errors="replace")) or {}
    for path in _OUTPUT_FORMATS:
        if get(asked := get(body, path), "type") in ("json_schema", "json_object"):
            return get(asked, "json_schema.schema") or asked.get("schema") or {}
    return None
