"""Anthropic's Messages."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from rolecast.plugin import Answer, Item, Receipt, Usage
from rolecast_http._formats.base import Format, StreamReader, name_in, with_system
from rolecast_http._json import Body, count, get, objects, text_size

_HOSTED_TOOLS = ("web_search", "web_fetch", "code_execution", "mcp_toolset", "tool_search", "advisor")
_QUESTION_LIMIT = 4096  # The format demands a limit, and every model accepts this one.


def _counts(report: Body) -> Usage:
    read, written = count(report, "cache_read_input_tokens"), count(report, "cache_creation_input_tokens")
    return Usage(
        input=count(report, "input_tokens") + read + written,
        output=count(report, "output_tokens"),
        cache_read=read,
        cache_write=written,
        reasoning=count(report.get("output_tokens_details"), "thinking_tokens"),
        cache_write_1h=count(report.get("cache_creation"), "ephemeral_1h_input_tokens"),
        web_searches=count(report.get("server_tool_use"), "web_search_requests"),
    )


def _read_usage(report: Any) -> tuple[Usage | None, Receipt | None]:
    """Compaction and an advisor's tokens are billed, but left out of the top-level counts."""
    if not isinstance(report, dict):
        return None, None
    steps = objects(report.get("iterations"))
    own = [_counts(report), *(_counts(step) for step in steps if step.get("type") == "compaction")]
    usage = Usage(*map(sum, zip(*own, strict=True)))
    if not (usage.input or usage.output):
        return None, None
    advice = [Item(_counts(s), model=name_in(s, "model")) for s in steps if s.get("type") == "advisor_message"]
    unpriced = ["code execution"] if count(report.get("server_tool_use"), "code_execution_requests") else []
    if any(step.get("type") == "fallback_message" for step in steps):
        unpriced.append("attempts that a model declined")
    terms = {name: name_in(report, name) for name in ("speed", "inference_geo")}
    items = (*map(Item, own), *advice) if steps else ()
    return usage, Receipt(items=items, terms=terms, unpriced=tuple(unpriced))


class MessagesReader(StreamReader):
    notable = re.compile(rb'"(?:message_|error")')

    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self._counts: Body = {}

    def read(self, event: Body) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self.add_text(get(event, "delta.text"))
            self.chars += sum(text_size(get(event, f"delta.{key}")) for key in ("text", "thinking", "partial_json"))
        elif kind == "message_start":
            self.model = name_in(event.get("message"), "model")
            self._update(get(event, "message.usage"))
        elif kind == "message_delta":
            self._update(event.get("usage"))
            self.usage, self.receipt = _read_usage(self._counts)
            self.service_tier = name_in(self._counts, "service_tier")
            self.ending = bool(get(event, "delta.stop_reason"))
        elif kind == "message_stop":
            self.done = True

    def _update(self, usage: Any) -> None:
        """Each report is a running total, and may leave out the counts that haven't changed."""
        if isinstance(usage, dict):
            # Some servers send 0 for a count that they leave out. After a compaction, a count may truly fall to 0.
            absent = (None,) if usage.get("iterations") else (None, 0)
            self._counts.update((key, value) for key, value in usage.items() if value not in absent)


class Messages(Format):
    title = "Anthropic Messages"
    wire = "messages"
    reader = MessagesReader
    limits = ("max_tokens",)
    may_add_limit = False  # It demands one.
    param_paths: ClassVar[Mapping[str, str]] = {"reasoning_effort": "output_config.effort", "stop": "stop_sequences"}
    optional = ("top_p", "top_k", "temperature", "output_config.effort", "thinking", "service_tier", "speed")
    reasoning = ("thinking", "output_config.effort")
    terms: ClassVar[Mapping[str, str]] = {"service_tier": "service_tier", "speed": "speed"}

    def is_call(self, body: Body) -> bool:
        return isinstance(body.get("messages"), list)

    def prompt(self, body: Body) -> Any:
        return with_system(body.get("system"), body.get("messages"))

    def answer(self, reply: Any) -> Answer:
        usage, receipt = _read_usage(reply.get("usage"))
        return Answer(
            usage,
            model=name_in(reply, "model"),
            output_chars=0 if usage else text_size(reply.get("content")),
            messages=lambda: [{"role": "assistant", "content": reply.get("content")}],
            service_tier=name_in(reply.get("usage"), "service_tier"),
            receipt=receipt,
        )

    def ask(self, prompt: str, system: str | None) -> Body:
        body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": _QUESTION_LIMIT}
        return {**body, "system": system} if system else body

    def ask_for_json(self, schema: Body) -> Body:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def text(self, reply: Any) -> str:
        return "".join(name_in(block, "text") or "" for block in objects(reply.get("content")))

    def cacheable(self, body: Body) -> bool:
        return not (body.get("container") or body.get("mcp_servers"))

    def has_hidden_input(self, body: Body) -> bool:
        additions = [*objects(body.get("tools")), *objects(get(body, "context_management.edits"))]
        return any(body.get(key) for key in ("mcp_servers", "fallbacks", "compaction")) or any(
            str(each.get("type")).startswith((*_HOSTED_TOOLS, "compact")) for each in additions
        )
