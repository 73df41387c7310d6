"""The output of a trial that is a conversation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Ending: TypeAlias = Literal["script", "user", "agent", "max_turns"]


@dataclass(frozen=True)
class Transcript:
    """What was said in a conversation, and how it ended."""

    messages: list[dict[str, Any]]
    """What each side said, as `role` and `content`. Where the agent stopped to ask, `interrupt` has its question."""
    result: Any
    """What the agent returned last, as its framework returns it."""
    ended: Ending


def messages_of(output: Any) -> list[dict[str, Any]] | None:
    """Those of a transcript, also of one that was stored. None for any other output."""
    fields = vars(output) if isinstance(output, Transcript) else output
    return fields["messages"] if isinstance(fields, dict) and fields.keys() == {"messages", "result", "ended"} else None
