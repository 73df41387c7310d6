"""What the three formats have in common."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

Row: TypeAlias = Mapping[str, Any]
Kind: TypeAlias = Literal["step", "model", "tool"]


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
