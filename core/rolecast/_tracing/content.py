"""Prompts and answers on spans, which are recorded only on opt-in."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from rolecast._engine.calls.redaction import redact
from rolecast._engine.domain.messages import Message
from rolecast._util.plain_data import as_list, fields_of, from_json

_OPTED_IN = ("true", "span_only", "span_and_event")
# Such as gen_ai.input.messages, tool_response, input.value and llm.input_messages.0.message.role.
_CONTENT = re.compile(
    r"""(^|[._])(message|messages|messages_events|content|prompt|completion|instructions|arguments|stacktrace)$
    | ^(final_result|tool_response|gen_ai\.tool\.call\.result|(input|output)\.value)$
    | ^(gen_ai\.(prompt|completion)|llm\.(input|output)_messages)\.""",
    re.VERBOSE,
)


def content_wanted() -> bool:
    return os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower() in _OPTED_IN


def holds_content(attribute: str) -> bool:
    """Whether another library's attribute, to judge by its name, holds what users or models wrote."""
    return _CONTENT.search(attribute) is not None


def encodable(text: str) -> str:
    """The text without keys, or lone surrogates, one of which would lose a whole batch of spans."""
    return redact(text).encode(errors="replace").decode()


def as_json(value: Any) -> str:
    return encodable(json.dumps(value, ensure_ascii=False, default=str))


def as_messages(messages: Sequence[Message]) -> str:
    """As the GenAI conventions' JSON. Media stay as the provider has them."""
    return as_json([_message(message) for message in messages])


def _message(message: Message) -> dict[str, Any]:
    parts: list[Any] = [{"type": "reasoning", "content": message.reasoning}] if message.reasoning else []
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.call_id or None, "response": message.text})
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    for part in map(fields_of, as_list(message.content)):
        if part and not part.get("text"):
            parts.append({"type": next(iter(part)), **part})  # In Gemini and Converse, a part's key is its type.
    for name, arguments, id in message.tool_calls:
        parts.append({"type": "tool_call", "id": id or None, "name": name, "arguments": from_json(arguments)})
    ending = {"finish_reason": message.stop_reason} if message.stop_reason else {}
    return {"role": message.role, "parts": parts, **ending}
