"""What a reply does, whether it can be taken as it is, and how far its run has come."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from rolecast._engine.domain.dialogue import Message, Prompt, ToolRequest
from rolecast._engine.domain.records import Call, Progress, Reading
from rolecast._inputs.scoring.text import normal

# Most formats have no mark for a tool's failure, so frameworks and tools say it in words.
_TOOL_ERROR = re.compile(
    r'\s*(\w*(error|exception)\b|an error occurred|traceback \(|\{\s*"error"\s*:\s*["{t])', re.IGNORECASE
)
_NOT_JSON = object()


def read_call(prompt: Prompt, reply: Message, earlier: Sequence[Call]) -> Reading:
    """`earlier` are the role's calls in this run."""
    done = action(prompt, reply)
    digest = done and hashlib.blake2b(done.encode(errors="replace"), digest_size=6).hexdigest()
    return Reading(digest, flaw(prompt, reply), progress(prompt, earlier))


def action(prompt: Prompt, reply: Message) -> str:
    """Equal for two replies that agree."""
    if reply.tool_calls:
        return "\n".join(sorted(map(_spelt, reply.tool_calls)))
    if prompt.tools and prompt.tool_choice != "none":
        return ""
    data = _NOT_JSON if prompt.schema is None else _parsed(reply.text)
    return normal(reply.text if data is _NOT_JSON else json.dumps(data, sort_keys=True, ensure_ascii=False))


def flaw(prompt: Prompt, reply: Message) -> str | None:
    """Why the reply is in doubt, whatever other drafts say."""
    calls, choice = reply.tool_calls, prompt.tool_choice or "auto"
    if not calls:
        if not reply.text.strip():
            return "empty"
        fits = choice in ("auto", "none") and (prompt.schema is None or _fits(_parsed(reply.text), prompt.schema))
        return None if fits else "schema"
    if any(call.name not in prompt.tools or choice not in ("auto", "required", call.name) for call in calls):
        return "unknown tool"
    if not all(prompt.tools[call.name] is None or _fits(_arguments(call), prompt.tools[call.name]) for call in calls):
        return "schema"
    earlier = {_spelt(call) for message in prompt.messages for call in message.tool_calls}
    return "repeat" if earlier.intersection(map(_spelt, calls)) else None


def progress(prompt: Prompt, earlier: Sequence[Call]) -> Progress:
    calls: list[ToolRequest] = []
    turns, tool_errors, speaker = {"assistant": 0, "user": 0}, 0, None
    for message in prompt.messages:
        calls += message.tool_calls
        # Some formats give each part of one reply as a message of its own.
        if message.role != speaker and message.role in turns:
            turns[message.role] += 1
        speaker = message.role
        if speaker == "tool" and (message.failed or _TOOL_ERROR.match(message.text)):
            tool_errors += 1
    answered = [call for call in earlier if call.kind == "chat" and call.error is None]
    replies = {call.escalation.step if call.escalation else -1 - at for at, call in enumerate(answered)}
    return Progress(
        steps=max(turns["assistant"], len(replies)),
        user_turns=turns["user"],
        tool_errors=tool_errors,
        repeats=len(calls) - len(set(map(_spelt, calls))),
        tools=dict(Counter([call.name for call in calls])) if calls else {},
    )


def _spelt(call: ToolRequest) -> str:
    data = _arguments(call)
    return json.dumps([call.name, str(call.arguments) if data is _NOT_JSON else data], sort_keys=True)


def _arguments(call: ToolRequest) -> Any:
    given = call.arguments or {}
    return _parsed(given if isinstance(given, str) else json.dumps(given, default=str))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_float=_number)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _number(text: str) -> float:
    """2.0 is 2."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _fits(data: Any, schema: Any) -> bool:
    if data is _NOT_JSON:
        return False
    try:
        return bool(_validator(json.dumps(schema)).is_valid(data))
    except Exception:  # A schema that can't be applied is no fault of the reply's.
        return True


@functools.lru_cache(maxsize=512)
def _validator(text: str) -> Any:
    from jsonschema.validators import Draft202012Validator, validator_for  # Slow to import, and only tools need it.
    from referencing import Registry

    schema = json.loads(text, object_hook=_from_openapi)
    # With a registry of its own, a `$ref` to a URL is never fetched.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def _from_openapi(schema: dict[str, Any]) -> dict[str, Any]:
    """Gemini's schemas have types in capitals, and `nullable`."""
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = [kind.lower(), "null"] if schema.get("nullable") is True else kind.lower()
    return schema
