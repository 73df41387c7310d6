"""What a run did to the world, which is part of its answer, and whether two runs did the same."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

from rolecast._engine.domain.records import ToolUse

Writes: TypeAlias = list[dict[str, Any]]
"""The `name` and `arguments` of each, in the order in which they began."""

# A text with this many words is free text. So is a longer one, for scripts that have no spaces.
_FREE_TEXT_WORDS = 3
_FREE_TEXT_LENGTH = 30


def writes_of(uses: Sequence[ToolUse]) -> Writes:
    """Those that ran, were skipped or had a stand-in. Left out are failed ones, and the inner steps of another."""
    done = [use for use in uses if use.effect == "write" and use.error is None]
    names = {use.name for use in done}
    return [{"name": use.name, "arguments": use.arguments} for use in done if use.parent not in names]


def same_writes(one: Writes, other: Writes, *, free_text: bool = True) -> bool:
    """Whether both call the same tools as often, with the same arguments. Without `free_text`, any wording will do.

    Order doesn't count, since calls that run side by side have none.
    """

    def counted(writes: Writes) -> Counter[str]:
        return Counter(json.dumps([each["name"], _plain(each["arguments"], free_text)]) for each in writes)

    return counted(one) == counted(other)


def _plain(value: Any, free_text: bool) -> Any:
    """One form for values that mean the same: 5 and 5.0, "Oslo" and " oslo", a field that is null and none."""
    if isinstance(value, dict):
        return {name: _plain(value[name], free_text) for name in sorted(value) if value[name] is not None}
    if isinstance(value, list):
        return [_plain(item, free_text) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        words = value.casefold().split()
        is_free_text = len(words) >= _FREE_TEXT_WORDS or len(value) > _FREE_TEXT_LENGTH
        return "…" if is_free_text and not free_text else " ".join(words)
    return value
