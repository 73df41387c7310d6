"""Amazon Bedrock's Converse. Each event of its stream is an object with the event's type as its one key."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic.alias_generators import to_camel

from rolecast.plugin import Usage
from rolecast_http._formats.base import LIMIT_NAMES, Format, ReplyReader, name_in, with_system
from rolecast_http._json import Body, counts, get, objects

_CONFIG = "inferenceConfig"
_EXTRAS = "additionalModelRequestFields"
_FIELDS = frozenset(
    f"{_CONFIG} {_EXTRAS} system toolConfig guardrailConfig performanceConfig serviceTier outputConfig requestMetadata "
    "additionalModelResponseFieldPaths".split()
)


def _usage(report: Any) -> Usage | None:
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

    def read(self, chunk: Body) -> None:
        self.error = self.error or chunk.get("error")
        message = get(chunk, "output.message")
        pieces = [get(chunk, "contentBlockStart.start"), get(chunk, "contentBlockDelta.delta")]
        for block in objects(get(message, "content") or pieces):
            self._read_block(block)
        if message:
            self.messages = [message]
        if "messageStop" in chunk or "stopReason" in chunk:
            self._stop(get(chunk.get("messageStop", chunk), "stopReason") or "end_turn")
        if "metadata" in chunk or "usage" in chunk:
            metadata = chunk.get("metadata", chunk)
            self.usage = _usage(get(metadata, "usage"))
            self.service_tier = name_in(metadata, "serviceTier.type")
            self.done = self.unfinished <= 0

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


class Converse(Format):
    title = "Bedrock Converse"
    wire = "converse"
    reader = ConverseReader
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

    def tool_names(self, body: Body) -> list[str]:
        tools = objects(get(body, "toolConfig.tools"))
        return [name for tool in tools if (name := name_in(tool, "toolSpec.name") or name_in(tool, "systemTool.name"))]

    def api_root(self, base_url: str, own: str) -> str:
        return base_url

    def _extended(self, system: Any, words: str) -> Any:
        return [*objects(system), {"text": words}]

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
