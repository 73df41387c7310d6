"""What the three formats have in common, and how to take off what tracers wrap around an input or an output."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

Row: TypeAlias = Mapping[str, Any]
Kind: TypeAlias = Literal["step", "model", "tool"]

_INSTRUCTIONS = ("system", "developer")
# A LangChain message as `str` gives it: content='Hello' additional_kwargs={} …
_PRINTED_MESSAGE = re.compile(r"""content=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") additional_kwargs=""")


@dataclass
class Span:
    """A LangSmith run, a Langfuse trace or observation, or an OpenTelemetry span."""

    id: object
    parent: object
    """None for a root."""
    name: str
    input: Any
    output: Any
    fields: Row
    """All that was exported, for a user who names a column."""
    kind: Kind = "step"
    """A retriever or an embedding counts as a tool: its input is never the agent's."""
    start: Any = ""
    failed: bool = False
    error: str = ""
    unfinished: bool = False
    remote_parent: bool = False
    """Its parent is in another service, which the export may leave out."""


class Format(NamedTuple):
    """How to tell one tracer's export, and read its rows."""

    name: str
    recognises: Callable[[Row], bool]
    spans: Callable[[Row], Iterable[Span]]
    columns: tuple[str, str] = ("input", "output")
    tidy: Callable[[Any], Any] = lambda value: value
    """From a value as it was recorded to the value that the agent took or gave."""


def decoded(value: Any) -> Any:
    """Exports write JSON as text, some of them twice over. Text that would decode to a number stays text."""
    with suppress(ValueError, RecursionError):
        while isinstance(value, str) and value.startswith(("{", "[", '"')):
            value = json.loads(value)
    return value


def is_empty(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(is_empty, value.values()))
    return not value.strip() if isinstance(value, str) else value is None or (isinstance(value, list) and not value)


def unwrapped(value: Any) -> Any:
    """A decorated function's one argument, or chat messages as `role` and `content`. A lone message is its text."""
    match value:
        case {"args": [argument], "kwargs": dict() as named, **rest} if not named and not rest:
            return argument
        case {"args": [], "kwargs": dict() as named, **rest} if not rest:
            return next(iter(named.values())) if len(named) == 1 else named
        case {"messages": [str() as printed]} if found := _PRINTED_MESSAGE.match(printed):  # OpenInference's way.
            with suppress(SyntaxError, ValueError):
                return {**value, "messages": [{"role": "user", "content": ast.literal_eval(found[1])}]}
        case [_, *_] if all(map(_has_parts, value)):
            return _text_if_alone(list(map(_message, value)))
    return value


def users_part(prompt: Any) -> Any:
    """A model call's messages less its instructions, which the agent will add again."""
    prompt = unwrapped(prompt)
    if isinstance(prompt, Mapping):  # The whole request.
        prompt = unwrapped(prompt.get("messages") or prompt.get("contents") or prompt.get("input"))
    if not isinstance(prompt, list):
        return prompt
    messages = [
        item for item in prompt if isinstance(item, Mapping) and item.get("role", "system") not in _INSTRUCTIONS
    ]
    return _text_if_alone(messages)


def _has_parts(message: Any) -> bool:
    parts = message.get("parts") if isinstance(message, Mapping) and "role" in message else None
    return isinstance(parts, list) and all(isinstance(part, Mapping) for part in parts)


def _message(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """One with more than text in it stays as it is."""
    texts = [part.get("content") if part.get("type") == "text" else part.get("text") for part in message["parts"]]
    if not all(isinstance(text, str) for text in texts):
        return message
    role = message["role"]
    return {"role": "assistant" if role == "model" else role, "content": "\n".join(texts)}


def _text_if_alone(messages: list[Mapping[str, Any]]) -> Any:
    return messages[0]["content"] if len(messages) == 1 and isinstance(messages[0].get("content"), str) else messages
