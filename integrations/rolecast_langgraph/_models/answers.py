"""Reads usage from a LangChain reply, and writes the reply down for the cache."""

from __future__ import annotations

import json
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_to_dict, messages_from_dict
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic_core import to_json

from rolecast.plugin import Answer, Usage

_VERSION = 1
_STOP_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")


def answer_of(result: ChatResult, *, streamed: bool) -> Answer:
    """`result` holds the choices of a reply or, if `streamed`, its chunks."""
    messages = [generation.message for generation in result.generations]
    reports = [report for message in messages if (report := getattr(message, "usage_metadata", None))]
    total: Any = None
    for report in reports if streamed else reports[:1]:  # Each choice carries the whole call's usage.
        total = add_usage(total, report)
    metadata = (generation.message.response_metadata for generation in result.generations)
    return Answer(
        usage=_usage(total) or _legacy_usage(result.llm_output or {}),
        model=next((name for one in metadata if (name := one.get("model_name"))), None),
        output_chars=sum(map(length, messages)),
        messages=lambda: [{"role": "assistant", "content": "".join(message.text for message in messages)}],
        cut_off=any(stop_reasons(generation) & {"length", "max_tokens"} for generation in result.generations),
    )


def stop_reasons(generation: ChatGeneration) -> set[str]:
    facts = (generation.generation_info or {}) | generation.message.response_metadata
    return {str(facts[key]).lower() for key in _STOP_REASONS if facts.get(key)}


def _usage(report: Any) -> Usage | None:
    if not report or not (report["input_tokens"] or report["output_tokens"]):
        return None
    given, made = report.get("input_token_details") or {}, report.get("output_token_details") or {}
    for_an_hour = given.get("ephemeral_1h_input_tokens") or 0
    return Usage(
        input=report["input_tokens"],
        output=report["output_tokens"],
        cache_read=given.get("cache_read") or 0,
        cache_write=given.get("cache_creation") or (given.get("ephemeral_5m_input_tokens") or 0) + for_an_hour,
        reasoning=made.get("reasoning") or 0,
        cache_write_1h=for_an_hour,
    )


def _legacy_usage(output: dict[str, Any]) -> Usage | None:
    counts = output.get("token_usage") or output.get("usage")
    if not isinstance(counts, dict) or "prompt_tokens" not in counts:
        return None
    return Usage(counts["prompt_tokens"] or 0, counts.get("completion_tokens") or 0)


def length(message: BaseMessage) -> int:
    calls = getattr(message, "tool_call_chunks", None) or getattr(message, "tool_calls", ())
    return len(message.text) + sum(len(str(call["args"] or "")) for call in calls)


def payload_of(result: ChatResult) -> bytes | None:
    generations = [[_stored(one.message), _without_headers(one.generation_info)] for one in result.generations]
    data = {"version": _VERSION, "generations": generations, "output": _without_headers(result.llm_output)}
    try:
        return json.dumps(data, default=_as_json).encode()
    except (TypeError, ValueError):
        return None


def _as_json(value: object) -> object:
    if isinstance(value, bytes):  # It would come back as text.
        raise TypeError("bytes")
    return json.loads(to_json(value))


def _stored(message: BaseMessage) -> dict[str, Any]:
    stored = message_to_dict(message)
    stored["data"]["response_metadata"] = _without_headers(message.response_metadata)
    return stored


def _without_headers(metadata: dict[str, Any] | None) -> dict[str, Any] | None:
    if metadata is None:
        return None
    kept = {name: value for name, value in metadata.items() if name not in ("headers", "HTTPHeaders")}
    return {name: _without_headers(value) if name == "ResponseMetadata" else value for name, value in kept.items()}


def replayed(payload: bytes) -> ChatResult:
    data = json.loads(payload)
    generations = []
    for stored, info in data["generations"]:
        (message,) = messages_from_dict([stored])
        kind = ChatGenerationChunk if isinstance(message, AIMessageChunk) else ChatGeneration
        generations.append(kind(message=message, generation_info=info))  # type: ignore[arg-type]
    return ChatResult(generations=generations, llm_output=data["output"])


def as_chunk(result: ChatResult) -> ChatGenerationChunk:
    """A whole reply as a stream of one chunk."""
    generation = result.generations[0]
    fields = {name: value for name, value in vars(generation.message).items() if name in AIMessage.model_fields}
    message = AIMessageChunk(**{**fields, "type": "AIMessageChunk"}, chunk_position="last")
    return ChatGenerationChunk(message=message, generation_info=generation.generation_info)
