"""Prompts and answers on spans, which are recorded only on opt-in."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from rolecast._engine.calls.redaction import redact
from rolecast._util.plain_data import as_list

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


def as_messages(messages: Any, role: str) -> str:
    """Messages of any wire format as the conventions' JSON. Parts other than text stay as the provider has them."""
    return as_json([_message(message, role) for message in as_list(messages)])


def _message(message: Any, role: str) -> dict[str, Any]:
    if not isinstance(message, dict) or not {"role", "parts"} & message.keys():
        return {"role": role, "parts": [_part(message)]}
    parts = [*as_list(message.get("content") or message.get("parts")), *as_list(message.get("tool_calls"))]
    role = message.get("role") or role
    return {"role": "assistant" if role == "model" else role, "parts": list(map(_part, parts))}


def _part(part: Any) -> Any:
    text = part.get("text") if isinstance(part, dict) else part
    return {"type": "text", "content": text} if isinstance(text, str) else part
