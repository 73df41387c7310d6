"""Reads a request of any format: its messages, the tools that it offers, and the form that the answer must have."""

from __future__ import annotations

import re

from rolecast.plugin import Message, Prompt, Tool
from rolecast_http._formats.base import Format, text_of, tool_request
from rolecast_http._json import Body, dump, get, objects, pick

_ROLES = {"developer": "system", "model": "assistant", "function": "tool"}
_TOOL_LISTS = ("tools", "functions", "toolConfig.tools")
_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema", "inputSchema.json")
_ON_THE_PROVIDER = ("conversation", "background", "mcp_servers", "container", "web_search_options")
_CHOICES = {"any": "required", "validated": "auto", "allowed_tools": "auto", "mode_unspecified": "auto"}
# Most requests and messages have no other keys than these, and every call of a search is read.
_PLAIN_REQUEST = frozenset(
    {"model", "messages", "input", "system", "instructions", "stream", "stream_options", "temperature"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens"}
)
_PLAIN_MESSAGE = frozenset({"role", "content"})
_ANTHROPICS_CLIENT_TOOLS = ("bash", "text_editor", "computer", "memory")
_HOSTED = "the provider runs it. Take it out of the agent for the search, or point it at a test account"
_BUILT_IN = "it is no function tool. Take it out of the agent for the search, or give it a sandbox"
# The providers' own kinds of tool that only read, or that work in a sandbox of the provider's.
_HARMLESS_KIND = re.compile(
    r"search|retrieval|web_fetch|url_?context|maps|grounding|code_?(interpreter|execution)|image_generation"
    r"|programmatic_tool_calling|advisor",
    re.IGNORECASE,
)


def prompt_of(form: Format, body: Body) -> Prompt:
    messages = []
    for turn in objects(form.prompt(body)):
        if turn.keys() == _PLAIN_MESSAGE and isinstance(turn["role"], str) and isinstance(turn["content"], str):
            messages.append(Message(_ROLES.get(turn["role"], turn["role"]), turn["content"], []))
        else:
            messages += _messages(turn)
    if _PLAIN_REQUEST.issuperset(body):
        return Prompt(messages, {})
    offered = _tools_in(body)
    own = list(filter(_is_the_agents, offered))
    tools = {str(tool["name"]): next(iter(pick(tool, _SCHEMAS).values()), None) for tool in own}
    remote = own != offered or any(value is not False for value in pick(body, _ON_THE_PROVIDER).values())
    schema = (form.json_schema(body) or {}) if form.json_mode(body) else None
    return Prompt(messages, tools, _choice(body), schema, remote)


def offered_in(body: Body) -> list[Tool | str]:
    """The names of the agent's own tools, and a description of each other one that may write."""
    if _PLAIN_REQUEST.issuperset(body):
        return []
    offered: list[Tool | str] = []
    for tool in _tools_in(body):
        # Gemini's entries have no type: the key is the kind.
        kind = str(tool.get("type") or get(tool, "systemTool.name") or next(iter(tool), ""))
        if _is_the_agents(tool):
            offered.append(str(tool["name"]))
        elif kind.startswith("mcp"):
            offered.append(
                Tool(str(tool.get("server_label") or tool.get("mcp_server_name") or "mcp"), out_of_reach=_HOSTED)
            )
        elif kind and not _HARMLESS_KIND.search(kind):
            offered.append(Tool("computer" if kind.startswith("computer") else kind, out_of_reach=_BUILT_IN))
    for server in objects(body.get("mcp_servers")):
        offered.append(Tool(str(server.get("name")), out_of_reach=_HOSTED))
    if isinstance(stored := get(body, "prompt.id"), str):
        offered.append(
            Tool(stored, out_of_reach="it is a stored prompt, which may hold tools that the request doesn't show")
        )
    return offered


def _messages(turn: Body) -> list[Message]:
    kind, role = str(turn.get("type")), turn.get("role", "user" if "parts" in turn else None)
    if kind.endswith("_call_output"):
        return [Message("tool", text_of(turn.get("output")))]
    if kind.endswith("_call"):
        return [Message("assistant", "", [tool_request(turn)])]
    if not isinstance(role, str):
        return []
    content = turn.get("content") or turn.get("parts")
    calls = objects(turn.get("tool_calls")) + objects([turn.get("function_call")])
    messages = []
    for part in objects(content):
        if part.get("type") == "tool_use" or "functionCall" in part or "toolUse" in part:
            calls += objects([part.get("toolUse", part)])
        elif result := _result(part):
            messages.append(result)
    if (text := text_of(content)) or not messages:
        messages.append(Message(_ROLES.get(role, role), text, list(map(tool_request, calls))))
    return messages


def _result(part: Body) -> Message | None:
    if part.get("type") == "tool_result":
        return Message("tool", text_of(part.get("content")), failed=bool(part.get("is_error")))
    if "toolResult" in part:
        blocks = objects(get(part, "toolResult.content"))
        said = "".join(dump(block["json"]).decode() if "json" in block else text_of([block]) for block in blocks)
        return Message("tool", said, failed=get(part, "toolResult.status") == "error")
    if "functionResponse" in part:
        response = get(part, "functionResponse.response")
        said = next((text for key in ("output", "result") if isinstance(text := get(response, key), str)), "")
        return Message("tool", said or dump(response).decode())
    return None


def _tools_in(body: Body) -> list[Body]:
    tools = []
    for entries in pick(body, _TOOL_LISTS).values():
        for entry in objects(entries):
            declared = entry.get("functionDeclarations") or entry.get("function_declarations")
            if declared or entry.get("type") == "namespace":
                tools += objects(declared or entry.get("tools"))
            elif "cachePoint" not in entry:
                tools += objects([entry.get("function"), entry.get("custom"), entry.get("toolSpec")]) or [entry]
    return tools


def _is_the_agents(tool: Body) -> bool:
    kind = tool.get("type") or "function"
    return "name" in tool and str(kind).startswith(("function", "custom", *_ANTHROPICS_CLIENT_TOOLS))


def _choice(body: Body) -> str | None:
    choice = body.get("tool_choice") or body.get("function_call") or get(body, "toolConfig.functionCallingConfig.mode")
    if isinstance(by_kind := get(body, "toolConfig.toolChoice"), dict):
        choice = by_kind.get("tool") or next(iter(by_kind), None)
    if isinstance(choice, dict):
        if name := tool_request(choice).name:
            return name
        choice = choice.get("type")
    return _CHOICES.get(choice.lower(), choice.lower()) if isinstance(choice, str) else None
