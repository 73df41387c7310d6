"""OpenAI's Responses."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from rolecast.plugin import Item, Receipt, Usage
from rolecast_http._formats.base import AT_THE_LIMIT, Format, ReplyReader, TextSlot, name_in
from rolecast_http._formats.receipts import media_tokens, openai_receipt, openai_usage
from rolecast_http._json import Body, get, objects

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_HOSTED_TOOLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp", "x_search", "tool_search")


def _read_bill(response: Body) -> tuple[Usage | None, Receipt | None]:
    output = objects(response.get("output"))
    done = [item.get("type") for item in output]
    # Opening a page and searching within it are free; a search is billed.
    actions = [get(item, "action.type") or "search" for item in output if item.get("type") == "web_search_call"]
    usage = openai_usage(response.get("usage"), "input_tokens", "output_tokens", actions.count("search"))
    images = _images_made(response)
    unpriced = ["generated images"] if "image_generation_call" in done and images is None else []
    if "code_interpreter_call" in done:
        unpriced.append("code interpreter sessions")
    items: tuple[Item, ...] = ()
    if usage and (images or "file_search_call" in done):
        items = (Item(usage, {"storage_searches": done.count("file_search_call")}), *([images] if images else []))
    return usage, openai_receipt(response.get("usage"), items, tuple(unpriced))


def _images_made(response: Any) -> Item | None:
    """The work of the image tool's own model, where the response counts it."""
    report = get(response, "tool_usage.image_gen")
    if (usage := openai_usage(report, "input_tokens", "output_tokens")) is None:
        return None
    tools = (tool for tool in objects(response.get("tools")) if tool.get("type") == "image_generation")
    model = name_in(next(tools, None), "model")
    return Item(usage, media_tokens({"usage": report}, "openai", "images"), model) if model else None


def _tool_types(body: Body) -> list[str]:
    return [str(tool.get("type")) for tool in objects(body.get("tools"))]


def _texts_in(items: Any) -> list[TextSlot]:
    parts = [part for item in objects(items) for part in objects(item.get("content"))]
    return [TextSlot(p, "text") for p in parts if p.get("type") == "output_text" and isinstance(p.get("text"), str)]


def _calls_in(items: Any) -> list[Body]:
    return [item for item in objects(items) if str(item.get("type")).endswith("_call")]


class ResponsesReader(ReplyReader):
    notable = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)"|error"(?!: ?null))|\[DONE\]')

    def read(self, chunk: Body) -> None:
        kind = str(chunk.get("type"))
        self.error = self.error or chunk.get("error") or (chunk if kind == "error" else None)
        if kind == "response.failed":
            self.error = get(chunk, "response.error") or {"code": "server_error", "message": "The response failed."}
        if isinstance(chunk.get("delta"), str):
            self.output.append(chunk["delta"])
            if kind == "response.output_text.delta":
                self._add_text(chunk, "delta")
        elif kind.startswith("response."):
            self._read_event(chunk, kind)
        elif "output" in chunk or "usage" in chunk:  # A whole reply.
            self.messages = objects(chunk.get("output"))
            self.output.append(self.messages)
            self.slots += _texts_in(self.messages)
            self._end(chunk)

    def _read_event(self, event: Body, kind: str) -> None:
        """A stream gives the whole text again as each part, item and response ends."""
        response = event.get("response")
        self.model = name_in(response, "model") or self.model
        self.call_pieces += _calls_in([event.get("item")])
        self.repeats += _texts_in(get(response, "output") or [event.get("item"), {"content": [event.get("part")]}])
        if kind == "response.output_text.done" and isinstance(event.get("text"), str):
            self.repeats.append(TextSlot(event, "text"))
        if kind in _LAST_EVENTS and isinstance(response, dict):
            self._end(response)

    def _end(self, response: Body) -> None:
        self.model = name_in(response, "model") or self.model
        self.usage, self.receipt = _read_bill(response)
        self.service_tier = name_in(response, "service_tier")
        self.cut_off = get(response, "incomplete_details.reason") in AT_THE_LIMIT
        for call in (calls := _calls_in(response.get("output"))):
            self._begin_call(call)
        self.call_pieces = calls or self.call_pieces
        self.done = True


class Responses(Format):
    title = "Responses"
    wire = "responses"
    reader = ResponsesReader
    limits = ("max_output_tokens",)
    param_paths: ClassVar[Mapping[str, str]] = {"reasoning_effort": "reasoning.effort", "verbosity": "text.verbosity"}
    optional = (
        *("top_p", "temperature", "reasoning.effort", "reasoning.summary", "reasoning", "text.verbosity", "include"),
        *("parallel_tool_calls", "top_logprobs", "truncation", "user", "metadata", "service_tier", "stream_options"),
        *("prompt_cache_key", "prompt_cache_retention", "safety_identifier"),
    )
    reasoning = ("reasoning",)
    turns = "input"
    system = "instructions"
    text_part = "input_text"
    json_paths = ("text.format",)
    schema_paths = ("text.format.schema",)
    plain_json: ClassVar[Mapping[str, Any]] = {"text.format": {"type": "json_object"}}

    def is_call(self, body: Body) -> bool:
        return any(body.get(key) is not None for key in ("input", "prompt", "previous_response_id", "conversation"))

    def cacheable(self, body: Body) -> bool:
        # A previous response never changes, so its id stands for it. A conversation and an unpinned stored prompt do
        # change, an MCP server may act, and a background call returns before it has an answer.
        if body.get("conversation") or body.get("background") or "mcp" in _tool_types(body):
            return False
        return not body.get("prompt") or bool(get(body, "prompt.version"))

    def has_hidden_input(self, body: Body) -> bool:
        return (
            any(body.get(key) for key in ("previous_response_id", "conversation", "prompt"))
            or any(kind.startswith(_HOSTED_TOOLS) for kind in _tool_types(body))
            or any(item.get("type") == "item_reference" for item in objects(body.get("input")))
        )
