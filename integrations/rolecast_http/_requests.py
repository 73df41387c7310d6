"""Reads a request of any format: its messages, its tools and a bound on its tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from rolecast._adapters import Prompt, read_messages
from rolecast.plugin import Tool
from rolecast_http._formats import Format, name_in, tool_request, tools_of
from rolecast_http._json import Body, dump, get, objects, pick

_TOOL_LISTS = ("tools", "functions", "toolConfig.tools")
_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema", "inputSchema.json")
_ON_THE_PROVIDER = ("conversation", "background", "mcp_servers", "container", "web_search_options", "environment")
_TOOL_CHOICES = (
    "tool_choice",
    "function_call",
    "toolConfig.functionCallingConfig.mode",
    "generation_config.tool_choice",
)
_CHOICES = {"any": "required", "validated": "auto", "allowed_tools": "auto", "mode_unspecified": "auto"}
# Most requests have no other keys than these, and every call of a search is read.
_PLAIN_REQUEST = frozenset(
    {"model", "messages", "input", "system", "instructions", "stream", "stream_options", "temperature"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens"}
)
_ANTHROPICS_CLIENT_TOOLS = ("bash", "text_editor", "computer", "memory")
_HOSTED = "the provider runs it. Take it out of the agent for the search, or point it at a test account"
_BUILT_IN = "it is no function tool. Take it out of the agent for the search, or give it a sandbox"
# The providers' own kinds of tool that only read, or that work in a sandbox of the provider's.
_HARMLESS_KIND = re.compile(
    r"search|retrieval|web_fetch|url_?context|maps|grounding|code_?(interpreter|execution)|image_generation"
    r"|programmatic_tool_calling|advisor",
    re.IGNORECASE,
)

_TEMPLATE_TOKENS = 64  # What a chat template adds, such as a default system prompt.
_TOOL_PROMPT_TOKENS = 700  # The instructions that providers put before tool definitions.
_DOCUMENT_TOKENS = 3000
_IMAGE_GUESS = 5000  # Providers scale an image before they count it, so its size in bytes says little.
# The most that one image counts as, by each vendor's guide to vision or media resolution. The first match holds.
_IMAGE_LIMITS = (
    (re.compile(r"gpt-4o-mini"), 2833 + 8 * 5667),  # A base, and at most eight tiles.
    # At most 1,536 patches at up to 2.46 tokens each, or fewer tokens in tiles. Later models take larger images.
    (re.compile(r"gpt-4o|gpt-4\.[15]|gpt-5(\.2)?(-|$)|gpt-5\.4-(mini|nano)|(^|/)o[134](-|$)"), 3779),
    (re.compile(r"claude"), 4784),
    (re.compile(r"gemini-3"), 2240),
)
_KIND_OF_LINK = {"image_url": "image/", "audio_url": "audio/", "video_url": "video/", "file_data": "application/pdf"}
_KIND_OF_BLOCK = {"image": "image/", "audio": "audio/", "video": "video/", "document": "application/"}  # Converse
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)[^,]{0,100};base64,[\w+/=\r\n-]*")
_REMOTE_FILE = re.compile(rb'"(?:file_id|file_url|fileUri|file_uri|uri)": ?"|"type": ?"url"|"audio": ?\{ ?"id"')


def prompt_of(form: Format, body: Body) -> Prompt:
    messages = read_messages(objects(form.prompt(body)), strict=False)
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
                Tool(
                    str(tool.get("server_label") or tool.get("mcp_server_name") or tool.get("name") or "mcp"),
                    out_of_reach=_HOSTED,
                )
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


def tool_names(body: Body) -> list[str]:
    """A tool of the provider's own may have only a type."""
    if _PLAIN_REQUEST.issuperset(body):
        return []
    names = (
        name_in(tool, "name") or name_in(tool, "type") or name_in(tool, "systemTool.name") for tool in _tools_in(body)
    )
    return list(filter(None, names))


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
    choice = next(filter(None, pick(body, _TOOL_CHOICES).values()), None)
    if isinstance(by_kind := get(body, "toolConfig.toolChoice"), dict):
        choice = by_kind.get("tool") or next(iter(by_kind), None)
    if isinstance(choice, dict):
        if name := tool_request(choice).name:
            return name
        choice = choice.get("type")
    return _CHOICES.get(choice.lower(), choice.lower()) if isinstance(choice, str) else None


class InputSize:
    """How many tokens a request's input may count as. `content` is its body as the agent sent it."""

    def __init__(self, body: Body, content: bytes, model: str = "") -> None:
        self._body, self._model = body, model
        # Most requests have no media, which their text shows at less cost than a walk.
        may_have_media = b'data"' in content or b'url"' in content or b'"source"' in content
        self._media = list(_media_under(body)) if may_have_media else []
        may_refer = b'"file' in content or b'"ur' in content or b'"audio"' in content
        self.is_bounded = not (may_refer and _REMOTE_FILE.search(content)) and b'"s3Location"' not in content
        """Not if the provider fetches part of the input, or it has media other than images."""
        self.presumed = 0
        """What images may count as beyond our guess, where their model documents no limit: the most that any does."""
        for kind, _ in self._media:
            if not kind.startswith(("text/", "image/")):
                self.is_bounded = False
            elif kind.startswith("image/") and not _image_limit(model):
                self.presumed += max(tokens for _, tokens in _IMAGE_LIMITS) - _IMAGE_GUESS

    def bound(self) -> int:
        """Only an estimate unless it `is_bounded` and nothing is `presumed`."""
        tokens = len(dump(self._body)) + _TEMPLATE_TOKENS
        if tools_of(self._body) or self._body.get("functions"):
            tokens += _TOOL_PROMPT_TOKENS
        for kind, size in self._media:
            tokens += _media_tokens(kind, size, self._model) - size
        return tokens


def _image_limit(model: str) -> int | None:
    return next((tokens for name, tokens in _IMAGE_LIMITS if name.search(model)), None)


def _media_under(data: Any) -> Iterator[tuple[str, int]]:
    if isinstance(data, dict) and (medium := _media_in(data)):
        yield medium
    elif isinstance(data, (dict, list)):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _media_under(item)


def _media_in(part: Body) -> tuple[str, int] | None:
    """The type of the medium that this part holds, and its length in base64."""
    if isinstance(encoded := part.get("data"), str):
        kind = part.get("media_type") or part.get("mimeType") or part.get("mime_type")
        kind = kind or ("audio/" if isinstance(part.get("format"), str) else None)
        return (kind, len(encoded)) if isinstance(kind, str) else None
    for key, kind in _KIND_OF_BLOCK.items():
        if isinstance(encoded := get(part, f"{key}.source.bytes"), str):
            return kind + str(part[key].get("format")), len(encoded)
    for key in (*_KIND_OF_LINK, "url"):
        value = part.get(key)
        link = value.get("url") if isinstance(value, dict) else value
        if isinstance(link, str):
            if found := _DATA_URL.fullmatch(link):
                return found[1], len(link)
            if key != "url":
                return _KIND_OF_LINK[key], len(link) if key == "file_data" else 0
    return None


def _media_tokens(kind: str, size: int, model: str) -> int:
    if kind.startswith("image/"):
        return _image_limit(model) or _IMAGE_GUESS
    if kind.startswith(("audio/", "video/")):
        return _DOCUMENT_TOKENS + size // 100
    return _DOCUMENT_TOKENS + size // 4 if kind == "application/pdf" else size
