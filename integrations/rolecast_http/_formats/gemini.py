"""Google's generateContent, on the Gemini API and on Vertex AI."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic.alias_generators import to_camel

from rolecast.plugin import Answer, Item, Receipt, Usage
from rolecast_http._formats.base import Format, StreamReader, name_in
from rolecast_http._formats.receipts import media_tokens
from rolecast_http._json import Body, count, get, objects, put, text_size

_CONFIG = "generationConfig"
_THINKING = f"{_CONFIG}.thinkingConfig"
THINKING_BUDGET = f"{_THINKING}.thinkingBudget"
_SAMPLING = ("top_p", "top_k", "temperature", "presence_penalty", "frequency_penalty", "seed")
# Every model that thinks takes a budget of tokens, and only some take a level.
THINKING_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}


def _parts(candidate: Body) -> list[Body]:
    return objects(get(candidate, "content.parts"))


def _receipt(report: Body, usage: Usage) -> Receipt | None:
    details = (each for value in report.values() for each in objects(value))
    if all(name_in(each, "modality") in (None, "TEXT") for each in details):
        return None
    return Receipt(items=(Item(usage, media_tokens({"usageMetadata": report}, "google", "default")),))


def _service_tier(report: Body) -> str | None:
    """Vertex AI names it as a kind of traffic, such as `ON_DEMAND_FLEX`."""
    tier = name_in(report, "serviceTier") or name_in(report, "trafficType")
    return tier and tier.lower().removeprefix("on_demand_").removeprefix("traffic_type_")


class GeminiReader(StreamReader):
    notable = re.compile(rb'"(?:finishReason|blockReason|webSearchQueries|error)"')

    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self._unfinished = count(body.get(_CONFIG), "candidateCount") or 1
        self._searches = 0

    def read(self, event: Body) -> None:
        for candidate in objects(event.get("candidates")):
            for part in _parts(candidate):
                self.chars += text_size(part.get("text")) + text_size(part.get("functionCall"))
                if not part.get("thought"):
                    self.add_text(part.get("text"))
            if isinstance(queries := get(candidate, "groundingMetadata.webSearchQueries"), list):
                self._searches = max(self._searches, len(queries))
            if candidate.get("finishReason"):
                self._unfinished -= 1
        self.ending = self.ending or self._unfinished <= 0 or bool(get(event, "promptFeedback.blockReason"))
        self.model = self.model or name_in(event, "modelVersion")
        usage: Any = event.get("usageMetadata")
        if prompt := count(usage, "promptTokenCount"):
            thoughts = count(usage, "thoughtsTokenCount")
            self.usage = Usage(
                input=prompt + count(usage, "toolUsePromptTokenCount"),
                output=count(usage, "candidatesTokenCount") + thoughts,
                cache_read=count(usage, "cachedContentTokenCount"),
                reasoning=thoughts,
                web_searches=self._searches,
            )
            self.receipt, self.service_tier = _receipt(usage, self.usage), _service_tier(usage)


class Gemini(Format):
    title = "Gemini"
    wire = "gemini"
    reader = GeminiReader
    limits = (f"{_CONFIG}.maxOutputTokens",)
    choices = f"{_CONFIG}.candidateCount"
    param_paths: ClassVar[Mapping[str, str]] = {
        **{name: f"{_CONFIG}.{to_camel(name)}" for name in (*_SAMPLING, "stop_sequences")},
        **{name: f"{_THINKING}.{to_camel(name)}" for name in ("thinking_budget", "thinking_level", "include_thoughts")},
        "stop": f"{_CONFIG}.stopSequences",
    }
    optional = (
        *(f"{_CONFIG}.{to_camel(name)}" for name in (*_SAMPLING, "logprobs", "response_logprobs", "media_resolution")),
        f"{_THINKING}.thinkingLevel",
        THINKING_BUDGET,
        _THINKING,
        "labels",
    )
    reasoning = (_THINKING,)
    terms: ClassVar[Mapping[str, str]] = {"service_tier": "serviceTier"}

    def is_call(self, body: Body) -> bool:
        return "contents" in body

    def prompt(self, body: Body) -> Any:
        system, contents = body.get("systemInstruction") or body.get("system_instruction"), body["contents"]
        if isinstance(system, dict) and isinstance(contents, list):
            return [{**system, "role": "system"}, *contents]
        return contents

    def tool_names(self, body: Body) -> list[str]:
        tools = objects(body.get("tools"))
        declared = (objects(tool.get("functionDeclarations") or tool.get("function_declarations")) for tool in tools)
        return [name for functions in declared for function in functions if (name := name_in(function, "name"))]

    def answer(self, reply: Any) -> Answer:
        reader = self._read(reply)
        reader.done = True
        return reader.answer()

    def ask(self, prompt: str, system: str | None) -> Body:
        body: Body = {"contents": [{"role": "user", "parts": [{"text": prompt}]}]}
        return {**body, "systemInstruction": {"parts": [{"text": system}]}} if system else body

    def ask_for_json(self, schema: Body) -> Body:
        return {_CONFIG: {"responseMimeType": "application/json", "responseJsonSchema": schema}}

    def text(self, reply: Any) -> str:
        return "".join(self._read(reply).texts)

    def _read(self, reply: Any) -> GeminiReader:
        """A reply has the shape of a chunk. Without `alt=sse`, a stream is a list of them."""
        reader = GeminiReader({})
        for chunk in objects(reply) or [reply]:
            reader.read(chunk)
        return reader

    def set_params(self, body: Body, params: Mapping[str, Any]) -> frozenset[str]:
        params = dict(params)
        if "reasoning_effort" in params:
            effort = params.pop("reasoning_effort")
            budget = THINKING_BUDGETS.get(effort) if isinstance(effort, str) else None
            params.update({"thinking_level": effort} if budget is None else {"thinking_budget": budget})
        if "thinking_budget" in params or "thinking_level" in params:
            # A request may hold only one of the two, in either spelling.
            for name in ("thinkingBudget", "thinkingLevel", "thinking_budget", "thinking_level"):
                put(body, f"{_THINKING}.{name}", None)
        return super().set_params(body, params)

    def limit_paths(self, body: Body) -> tuple[str, ...]:
        """The API takes each name in snake case too."""
        config = "generation_config" if "generation_config" in body else _CONFIG
        return f"{config}.maxOutputTokens", f"{config}.max_output_tokens"

    def choices_in(self, body: Body) -> int:
        config = body.get("generation_config") or body.get(_CONFIG)
        return count(config, "candidateCount") or count(config, "candidate_count") or 1

    def has_hidden_input(self, body: Body) -> bool:
        hosted = any(
            tool.keys() - {"functionDeclarations", "function_declarations"} for tool in objects(body.get("tools"))
        )
        return hosted or bool(body.get("cachedContent"))
