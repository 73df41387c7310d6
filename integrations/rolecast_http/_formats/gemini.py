"""Google's generateContent and Interactions, and embeddings, which are metered and never swapped."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic.alias_generators import to_camel

from rolecast._adapters import Item, Receipt, Usage, Wire
from rolecast_http._formats import Format, ReplyReader, Writer, media_tokens, name_in, tools_of, with_system
from rolecast_http._formats.openai import UNSIGNED
from rolecast_http._json import Body, counts, get, objects, pick, put

_CONFIG = "generationConfig"
_THINKING = f"{_CONFIG}.thinkingConfig"
THINKING_BUDGET = f"{_THINKING}.thinkingBudget"
_SAMPLING = ("top_p", "top_k", "temperature", "presence_penalty", "frequency_penalty", "seed")
# Every model that thinks takes a budget of tokens, and only some take a level.
THINKING_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}

_ROLE_OF_STEP = {"user_input": "user", "model_output": "assistant", "system_input": "system"}
_STEP_OF_ROLE = {role: step for step, role in _ROLE_OF_STEP.items()}
CONTENT_TYPES = ("text", "image", "audio", "video", "document")
_USAGE_NAMES = {
    "total_input_tokens": "promptTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
}
_MODALITY_NAMES = {
    "input_tokens_by_modality": "promptTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
}
"""An interaction's counts, and their names in generateContent."""


def _receipt(report: Body, usage: Usage) -> Receipt | None:
    details = (each for value in report.values() for each in objects(value))
    if all(name_in(each, "modality") in (None, "TEXT") for each in details):
        return None
    return Receipt(items=(Item(usage, media_tokens({"usageMetadata": report}, "google", "default")),))


def _service_tier(report: Body) -> str | None:
    """Vertex AI names it as a kind of traffic, such as `ON_DEMAND_FLEX`."""
    tier = name_in(report, "serviceTier") or name_in(report, "trafficType")
    return tier and tier.lower().removeprefix("on_demand_").removeprefix("traffic_type_")


class GeminiReader(ReplyReader):
    """A whole reply has the shape of a stream's event."""

    notable = re.compile(rb'"(?:finishReason|blockReason|webSearchQueries|error)"')
    _searches = 0

    def read(self, chunk: Body) -> None:
        self.error = self.error or chunk.get("error")
        self.model = self.model or name_in(chunk, "modelVersion")
        for candidate in objects(chunk.get("candidates")):
            for part in objects(get(candidate, "content.parts")):
                self.output += [part.get("text"), part.get("functionCall")]
                if not part.get("thought"):
                    self._add_text(part, "text", candidate.get("index") or 0)
                if "functionCall" in part:
                    self.call_pieces.append(part)
                    self._begin_call(part)
            if isinstance(queries := get(candidate, "groundingMetadata.webSearchQueries"), list):
                self._searches = max(self._searches, len(queries))
            self._stop(candidate.get("finishReason"))
        if get(chunk, "promptFeedback.blockReason"):
            self.unfinished = 0
        report: Any = chunk.get("usageMetadata")
        if (tokens := counts(report))["promptTokenCount"]:
            self.usage = Usage(
                input=tokens["promptTokenCount"] + tokens["toolUsePromptTokenCount"],
                output=tokens["candidatesTokenCount"] + tokens["thoughtsTokenCount"],
                cache_read=tokens["cachedContentTokenCount"],
                reasoning=tokens["thoughtsTokenCount"],
                web_searches=self._searches,
            )
            self.receipt, self.service_tier = _receipt(report, self.usage), _service_tier(report)

    def reasoning_state(self) -> Any:
        return self.call_pieces[0].get("thoughtSignature")


class _Google(Format):
    """What Google's two formats for chat share."""

    wire = "gemini"
    key_header = b"x-goog-api-key"
    portable_query = ("alt",)
    mime_paths: ClassVar[tuple[str, ...]]
    """Where a request gives the type of its answer."""

    def json_mode(self, body: Body) -> str | None:
        if "application/json" not in pick(body, self.mime_paths).values():
            return None
        return "json_schema" if self.json_schema(body) else "json_object"


class Gemini(_Google):
    title = "Gemini"
    reader = GeminiReader
    writer = Writer(
        turn=lambda role, text: {"role": "user" if role == "user" else "model", "parts": [{"text": text}]},
        call=lambda id, name, arguments: {"functionCall": {"name": name, "args": arguments}},
        result=lambda id, name, text: {"functionResponse": {"name": name, "response": {"output": text}}},
        round=lambda calls, results: [{"role": "model", "parts": calls}, {"role": "user", "parts": results}],
    )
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
    turns = "contents"
    system = "systemInstruction"
    schema_paths = (f"{_CONFIG}.responseJsonSchema", f"{_CONFIG}.responseSchema")
    mime_paths = (f"{_CONFIG}.responseMimeType",)
    json_paths = (*mime_paths, *schema_paths)
    plain_json: ClassVar[Mapping[str, Any]] = dict.fromkeys(schema_paths)
    model_in_path = True
    may_list_chunks = True  # Without `alt=sse`.

    def is_call(self, body: Body) -> bool:
        return "contents" in body

    def prompt(self, body: Body) -> Any:
        system, contents = body.get("systemInstruction") or body.get("system_instruction"), body["contents"]
        if isinstance(system, dict) and isinstance(contents, list):
            return [{**system, "role": "system"}, *contents]
        return contents

    def instruct(self, body: Body, words: str) -> None:
        body[self.system] = {"parts": [*objects(get(body, f"{self.system}.parts")), {"text": words}]}

    def calls_in(self, turn: Body) -> list[Body]:
        return [part for part in objects(turn.get("parts")) if "functionCall" in part]

    def with_reasoning(self, turn: Body, state: Any) -> Body:
        """Of parallel calls, only the first is signed."""
        if not (calls := self.calls_in(turn)):
            return turn
        parts = [{"thoughtSignature": state} | part if part is calls[0] else part for part in turn["parts"]]
        return turn | {"parts": parts}

    def with_stand_in(self, turn: Body, field: str) -> Body:
        return self.with_reasoning(turn, UNSIGNED)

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
        config = counts(body.get("generation_config") or body.get(_CONFIG))
        return config["candidateCount"] or config["candidate_count"] or 1

    def has_hidden_input(self, body: Body) -> bool:
        hosted = any(
            tool.keys() - {"functionDeclarations", "function_declarations"} for tool in objects(body.get("tools"))
        )
        return hosted or bool(body.get("cachedContent"))


class InteractionsReader(GeminiReader):
    notable = re.compile(rb'"(?:interaction\.complete|error")|\[DONE\]')

    def read(self, chunk: Body) -> None:
        kind, index = str(chunk.get("event_type")), chunk.get("index")
        self.error = self.error or chunk.get("error")
        self.model = name_in(chunk, "model") or name_in(chunk, "interaction.model") or self.model
        for piece in objects([chunk.get("step"), chunk.get("delta")]):
            self._read_step(piece, index)
        if kind.startswith("interaction.complete"):
            self._end(chunk.get("interaction"))
        elif "event_type" not in chunk:  # A whole reply. Early versions of the API call its steps outputs.
            for step in objects(chunk.get("steps") or chunk.get("outputs")):
                self._read_step(step, None)
            self._end(chunk)

    def _read_step(self, step: Body, index: object) -> None:
        """Or a piece of one."""
        kind = step.get("type")
        if kind == "function_call":
            self.call_pieces.append(step)
            self._begin_call(step, index)
        elif kind == "arguments_delta":
            self._continue_call(index, step.get("arguments"))
        for part in objects(step.get("content")) if kind == "model_output" else [step]:
            self.output += [part.get("text"), part.get("arguments")]
            self._add_text(part)

    def _end(self, interaction: Any) -> None:
        report, status = get(interaction, "usage"), name_in(interaction, "status") or "completed"
        metadata = {name: get(report, own) for own, name in _USAGE_NAMES.items()}
        for own, name in _MODALITY_NAMES.items():
            shares = objects(get(report, own))
            metadata[name] = [
                {"modality": str(s.get("modality")).upper(), "tokenCount": s.get("tokens")} for s in shares
            ]
        grounding = objects(get(report, "grounding_tool_count"))
        self._searches = sum(counts(each)["count"] for each in grounding if each.get("type") == "google_search")
        super().read({"usageMetadata": metadata | {"serviceTier": get(interaction, "service_tier")}})
        if status == "failed":
            self.error = self.error or get(interaction, "errors") or {"message": "The interaction failed."}
        self.id = name_in(interaction, "id")
        self.stop_reason, self.cut_off, self.done = status, status == "incomplete", True

    def reasoning_state(self) -> Any:
        return None


class Interactions(_Google):
    title = "Gemini Interactions"
    reader = InteractionsReader
    writer = Writer(
        turn=lambda role, text: {"type": _STEP_OF_ROLE[role], "content": [{"type": "text", "text": text}]},
        call=lambda id, name, arguments: {"type": "function_call", "id": id, "name": name, "arguments": arguments},
        result=lambda id, name, text: {"type": "function_result", "call_id": id, "name": name, "result": text},
    )
    limits = ("generation_config.max_output_tokens",)
    param_paths: ClassVar[Mapping[str, str]] = {
        **{name: f"generation_config.{name}" for name in (*_SAMPLING, "stop_sequences", "thinking_level")},
        "stop": "generation_config.stop_sequences",
        "reasoning_effort": "generation_config.thinking_level",
    }
    optional = (
        *(f"generation_config.{name}" for name in (*_SAMPLING, "thinking_summaries", "thinking_level")),
        *("labels", "service_tier"),
    )
    reasoning = ("generation_config.thinking_level",)
    turns = "input"
    system = "system_instruction"
    json_paths = ("response_format", "response_mime_type")
    schema_paths = ("response_format.schema",)
    mime_paths = ("response_format.mime_type", "response_mime_type")

    def is_call(self, body: Body) -> bool:
        return "input" in body and not self.is_unpriced(body)

    def is_unpriced(self, body: Body) -> bool:
        return bool(body.get("agent") or body.get("background"))

    def prompt(self, body: Body) -> Any:
        given = body["input"]
        steps = objects(given) or objects([given])
        return with_system(body.get(self.system), list(map(_as_message, steps)) or given)

    def cacheable(self, body: Body) -> bool:
        return not body.get("environment") and all(tool.get("type") != "mcp_server" for tool in tools_of(body))

    def has_hidden_input(self, body: Body) -> bool:
        hosted = any(tool.get("type") != "function" for tool in tools_of(body))
        return hosted or any(map(body.get, ("previous_interaction_id", "cached_content", "continuation_token")))


def _as_message(step: Body) -> Body:
    """A step of an interaction, or a piece of the user's content, with its speaker."""
    kind = str(step.get("type"))
    if kind in CONTENT_TYPES:
        return {"role": "user", "content": [step]}
    return step | {"role": _ROLE_OF_STEP[kind]} if kind in _ROLE_OF_STEP else step


class EmbeddingsReader(ReplyReader):
    def read(self, chunk: Body) -> None:
        openai, gemini = counts(chunk.get("usage")), counts(chunk.get("usageMetadata"))
        tokens = openai["prompt_tokens"] or openai["total_tokens"] or gemini["promptTokenCount"]
        self.usage = Usage(input=tokens) if tokens else None
        self.model, self.error = name_in(chunk, "model"), chunk.get("error")


class Embeddings(Format):
    title = "Embeddings"
    wire: ClassVar[Wire] = "chat"
    reader = EmbeddingsReader
    kind = "embedding"
    may_add_limit = False

    def is_call(self, body: Body) -> bool:
        return self.prompt(body) is not None

    def prompt(self, body: Body) -> Any:
        return body.get("input", body.get("content", body.get("requests")))


class GeminiEmbeddings(Embeddings):
    wire = "gemini"
    key_header = Gemini.key_header
    model_in_path = True
