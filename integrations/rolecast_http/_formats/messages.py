"""Anthropic's Messages, and Amazon Bedrock's Converse."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic.alias_generators import to_camel

from rolecast._adapters import Item, Receipt, Usage
from rolecast_http._formats import (
    LIMIT_NAMES,
    Format,
    ReplyReader,
    Writer,
    is_reasoning,
    name_in,
    plain_turn,
    with_system,
)
from rolecast_http._json import Body, counts, get, objects

_HOSTED_TOOLS = ("web_search", "web_fetch", "code_execution", "mcp_toolset", "tool_search", "advisor")

_CONFIG = "inferenceConfig"
_EXTRAS = "additionalModelRequestFields"
_FIELDS = frozenset(
    f"{_CONFIG} {_EXTRAS} system toolConfig guardrailConfig performanceConfig serviceTier outputConfig requestMetadata "
    "additionalModelResponseFieldPaths".split()
)


def _usage(report: Body) -> Usage:
    tokens = counts(report)
    read, written = tokens["cache_read_input_tokens"], tokens["cache_creation_input_tokens"]
    return Usage(
        input=tokens["input_tokens"] + read + written,
        output=tokens["output_tokens"],
        cache_read=read,
        cache_write=written,
        reasoning=counts(report.get("output_tokens_details"))["thinking_tokens"],
        cache_write_1h=counts(report.get("cache_creation"))["ephemeral_1h_input_tokens"],
        web_searches=counts(report.get("server_tool_use"))["web_search_requests"],
    )


def _read_bill(report: Body) -> tuple[Usage | None, Receipt | None]:
    """Compaction and an advisor's tokens are billed, but left out of the top-level counts."""
    steps = objects(report.get("iterations"))
    own = [_usage(report), *(_usage(step) for step in steps if step.get("type") == "compaction")]
    usage = Usage(*map(sum, zip(*own, strict=True)))
    if not (usage.input or usage.output):
        return None, None
    advice = [Item(_usage(s), model=name_in(s, "model")) for s in steps if s.get("type") == "advisor_message"]
    unpriced = ["code execution"] if counts(report.get("server_tool_use"))["code_execution_requests"] else []
    if any(step.get("type") == "fallback_message" for step in steps):
        unpriced.append("attempts that a model declined")
    terms = {name: name_in(report, name) for name in ("speed", "inference_geo")}
    items = (*map(Item, own), *advice) if steps else ()
    return usage, Receipt(items=items, terms=terms, unpriced=tuple(unpriced))


def _is_call(block: Body) -> bool:
    return str(block.get("type")).endswith("tool_use")


def _round(calls: list[Body], results: list[Body]) -> list[Body]:
    return [plain_turn("assistant", calls), plain_turn("user", results)]


class _InBlocks(Format):
    """A format whose turns hold their reasoning as blocks of content."""

    def with_reasoning(self, turn: Body, state: Any) -> Body:
        content = objects(turn["content"])
        return turn if any(map(is_reasoning, content)) else turn | {"content": [*state, *content]}


class MessagesReader(ReplyReader):
    notable = re.compile(rb'"(?:message_|error")')

    def __init__(self, choices: int = 1) -> None:
        super().__init__(choices)
        self._counts: Body = {}
        self._thinking: list[Body] = []

    def read(self, chunk: Body) -> None:
        self.error = self.error or chunk.get("error")
        kind = chunk.get("type")
        if kind == "content_block_delta":
            self._read_delta(chunk.get("delta"), chunk.get("index"))
        elif kind == "content_block_start":
            for block in objects([chunk.get("content_block")]):
                self._read_block(block, chunk.get("index"))
        elif kind == "message_start":
            self.model = name_in(chunk, "message.model")
            self._count(get(chunk, "message.usage"))
        elif kind == "message_delta":
            self._end(chunk.get("usage"), get(chunk, "delta.stop_reason"))
        elif kind == "message_stop":
            self.done = True
        elif "content" in chunk or "usage" in chunk:  # A whole reply.
            self.model = name_in(chunk, "model")
            self.output.append(chunk.get("content"))
            for block in objects(chunk.get("content")):
                self._add_text(block)
                self._read_block(block, None)
            self._end(chunk.get("usage"), chunk.get("stop_reason"))

    def reasoning_state(self) -> Any:
        return self._thinking

    def _read_block(self, block: Body, index: object) -> None:
        if _is_call(block):
            self.call_pieces.append(block)
            self._begin_call(block, index)
        elif is_reasoning(block):
            self._thinking.append(dict(block))

    def _read_delta(self, delta: Any, index: object) -> None:
        if not isinstance(delta, dict):
            return
        self._add_text(delta)
        self.output += map(delta.get, ("text", "thinking", "partial_json"))
        if delta.get("partial_json"):
            self._continue_call(index, delta["partial_json"])
        for key in ("thinking", "signature"):
            if self._thinking and isinstance(delta.get(key), str):
                self._thinking[-1][key] = (self._thinking[-1].get(key) or "") + delta[key]

    def _end(self, usage: Any, stop_reason: Any) -> None:
        self._count(usage)
        self.usage, self.receipt = _read_bill(self._counts)
        self.service_tier = name_in(self._counts, "service_tier")
        self._stop(stop_reason)

    def _count(self, usage: Any) -> None:
        """Each report is a running total, and may leave out the counts that haven't changed."""
        if isinstance(usage, dict):
            # Some servers send 0 for a count that they leave out. After a compaction, a count may truly fall to 0.
            absent = (None,) if usage.get("iterations") else (None, 0)
            self._counts |= {key: value for key, value in usage.items() if value not in absent}


class Messages(_InBlocks):
    title = "Anthropic Messages"
    wire = "messages"
    reader = MessagesReader
    writer = Writer(
        turn=plain_turn,
        call=lambda id, name, arguments: {"type": "tool_use", "id": id, "name": name, "input": arguments},
        result=lambda id, name, text: {"type": "tool_result", "tool_use_id": id, "content": text},
        round=_round,
    )
    limits = ("max_tokens",)
    may_add_limit = False  # It demands one.
    param_paths: ClassVar[Mapping[str, str]] = {"reasoning_effort": "output_config.effort", "stop": "stop_sequences"}
    optional = ("top_p", "top_k", "temperature", "output_config.effort", "thinking", "service_tier", "speed")
    reasoning = ("thinking", "output_config.effort")
    terms: ClassVar[Mapping[str, str]] = {"service_tier": "service_tier", "speed": "speed"}
    json_paths = ("output_config.format", "output_format")
    schema_paths = ("output_config.format.schema", "output_format.schema")
    any_tool: ClassVar[Any] = {"type": "any"}
    key_header = b"x-api-key"
    portable_query = ("beta",)

    def calls_in(self, turn: Body) -> list[Body]:
        return list(filter(_is_call, objects(turn.get("content"))))

    def cacheable(self, body: Body) -> bool:
        return not (body.get("container") or body.get("mcp_servers"))

    def has_hidden_input(self, body: Body) -> bool:
        additions = [*objects(body.get("tools")), *objects(get(body, "context_management.edits"))]
        return any(body.get(key) for key in ("mcp_servers", "fallbacks", "compaction")) or any(
            str(each.get("type")).startswith((*_HOSTED_TOOLS, "compact")) for each in additions
        )


def _converse_usage(report: Any) -> Usage | None:
    """`inputTokens` leaves out those that were read from the cache or written to it."""
    tokens = counts(report)
    read, written = tokens["cacheReadInputTokens"], tokens["cacheWriteInputTokens"]
    for_an_hour = (each for each in objects(get(report, "cacheDetails")) if each.get("ttl") == "1h")
    usage = Usage(
        input=tokens["inputTokens"] + read + written,
        output=tokens["outputTokens"],
        cache_read=read,
        cache_write=written,
        cache_write_1h=sum(counts(each)["inputTokens"] for each in for_an_hour),
    )
    return usage if usage.input or usage.output else None


class ConverseReader(ReplyReader):
    notable = re.compile(rb'"(?:messageStop|metadata|error)"')

    def __init__(self, choices: int = 1) -> None:
        super().__init__(choices)
        self._thinking: dict[object, Body] = {}
        """A stream's, by each block's index."""
        self._blocks: list[Body] = []
        """Those of a reply that came whole."""

    def read(self, chunk: Body) -> None:
        self.error = self.error or chunk.get("error")
        self._blocks = objects(get(chunk, "output.message.content"))
        pieces = [get(chunk, "contentBlockStart.start"), get(chunk, "contentBlockDelta.delta")]
        for block in self._blocks or objects(pieces):
            self._read_block(block)
        if isinstance(piece := get(chunk, "contentBlockDelta.delta.reasoningContent"), dict):
            so_far = self._thinking.setdefault(get(chunk, "contentBlockDelta.contentBlockIndex"), {})
            so_far |= {key: f"{so_far.get(key, '')}{text}" for key, text in piece.items()}
        if "messageStop" in chunk or "stopReason" in chunk:
            self._stop(get(chunk.get("messageStop", chunk), "stopReason") or "end_turn")
        if "metadata" in chunk or "usage" in chunk:
            metadata = chunk.get("metadata", chunk)
            self.usage = _converse_usage(get(metadata, "usage"))
            self.service_tier = name_in(metadata, "serviceTier.type")
            self.done = self.unfinished <= 0

    def reasoning_state(self) -> Any:
        return list(filter(is_reasoning, self._blocks)) or [
            {"reasoningContent": each if "redactedContent" in each else {"reasoningText": {"text": ""} | each}}
            for each in self._thinking.values()
        ]

    def _read_block(self, block: Body) -> None:
        self._add_text(block)
        thought = get(block, "reasoningContent.text") or get(block, "reasoningContent.reasoningText.text")
        self.output += [block.get("text"), block.get("toolUse"), thought]
        for use in objects([block.get("toolUse")]):
            self.call_pieces.append(use)
            if use.get("name"):  # A stream names a tool as its block starts, and then gives the input in pieces.
                self._begin_call({"input": {}} | use)
            elif use.get("input"):
                self._continue_call(None, use["input"])


class Converse(_InBlocks):
    title = "Bedrock Converse"
    wire = "converse"
    reader = ConverseReader
    writer = Writer(
        turn=lambda role, text: plain_turn(role, [{"text": text}]),
        call=lambda id, name, arguments: {"toolUse": {"toolUseId": id, "name": name, "input": arguments}},
        result=lambda id, name, text: {"toolResult": {"toolUseId": id, "content": [{"text": text}]}},
        round=_round,
    )
    limits = (f"{_CONFIG}.maxTokens",)
    param_paths: ClassVar[Mapping[str, str]] = {
        **{name: f"{_CONFIG}.{to_camel(name)}" for name in ("temperature", "top_p", "stop_sequences")},
        **{name: f"{_CONFIG}.{name}" for name in ("maxTokens", "topP", "stopSequences")},
        "stop": f"{_CONFIG}.stopSequences",
        "reasoning_effort": "outputConfig.effort",
        "service_tier": "serviceTier.type",
    }
    optional = (
        *(f"{_CONFIG}.{name}" for name in ("topP", "temperature")),
        *(f"{_EXTRAS}.{name}" for name in ("top_k", "thinking", "reasoningConfig", "anthropic_beta")),
        *("outputConfig.effort", "performanceConfig", "serviceTier"),
    )
    reasoning = (f"{_EXTRAS}.thinking", f"{_EXTRAS}.reasoningConfig", "outputConfig.effort")
    terms: ClassVar[Mapping[str, str]] = {"service_tier": "serviceTier.type"}
    json_paths = ("outputConfig.textFormat",)
    schema_paths = ("outputConfig.textFormat.structure.jsonSchema.schema",)
    signed_for = "bedrock"
    model_in_path = True

    def is_call(self, body: Body) -> bool:
        return True

    def prompt(self, body: Body) -> Any:
        return with_system(body.get("system"), body.get("messages", []))

    def instruct(self, body: Body, words: str) -> None:
        body[self.system] = [*objects(body.get(self.system)), {"text": words}]

    def calls_in(self, turn: Body) -> list[Body]:
        return objects([block.get("toolUse") for block in objects(turn.get("content"))])

    def set_params(self, body: Body, params: Mapping[str, Any]) -> frozenset[str]:
        """A name that Converse doesn't have is one of the model's own, such as `thinking`."""

        def path(name: str) -> str:
            if name in self.param_paths or name in LIMIT_NAMES or name.partition(".")[0] in _FIELDS:
                return name
            return to_camel(name) if to_camel(name) in _FIELDS else f"{_EXTRAS}.{name}"

        return super().set_params(body, {path(name): value for name, value in params.items()})

    def has_hidden_input(self, body: Body) -> bool:
        """A stored prompt, which the model's id then names, or a tool that Bedrock runs."""
        hosted = any("systemTool" in tool for tool in objects(get(body, "toolConfig.tools")))
        return hosted or "promptVariables" in body or not body.get("messages")
