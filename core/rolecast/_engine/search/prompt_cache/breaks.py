"""Finds where a role's prompts part although much of what follows is the same, such as at a timestamp."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rolecast._engine.calls.prompt_text import LONG_PREFIX, SentPrompt
from rolecast._engine.calls.redaction import redact
from rolecast._engine.search.health_volatile import around
from rolecast._engine.search.prompt_cache.tree import common_length

_COMPARISONS = 16
_PROBES, _PROBE_BYTES = 64, 48
_MOST_NOTES = 3


class _Break(NamedTuple):
    stranded: int
    """The tokens after it that repeat."""
    shared: int
    before: str
    after: str


class Breaks:
    """Compares a role's first few prompts, each with the one before it in its run or on another datapoint."""

    def __init__(self) -> None:
        self._found: defaultdict[str, list[_Break | None]] = defaultdict(list)
        self._openings: dict[tuple[str, str], tuple[int, SentPrompt]] = {}

    def add(self, position: int, prompts: Sequence[SentPrompt]) -> None:
        latest: dict[tuple[str, str], SentPrompt] = {}
        for prompt in prompts:
            if len(prompt.text) < LONG_PREFIX or len(found := self._found[prompt.call.role]) >= _COMPARISONS:
                continue
            place = (prompt.call.role, prompt.target)
            if place in latest:
                found.append(_break_between(latest[place], prompt))
            else:
                elsewhere, opening = self._openings.get(place, (position, prompt))
                if elsewhere != position:
                    found.append(_break_between(opening, prompt))
                self._openings[place] = (position, prompt)
            latest[place] = prompt

    def notes(self) -> list[str]:
        typical = []
        for role, found in self._found.items():
            breaks = sorted(filter(None, found))
            if 4 * len(breaks) >= len(found) > 0:
                typical.append((breaks[len(breaks) // 2], role))
        return [
            f"The prompts of role {role!r} part after about {each.shared:,} tokens, so no provider can cache the "
            f'{each.stranded:,} or so that repeat after that: "{each.before}" became "{each.after}". '
            "Move what changes to the end of the prompt."
            for each, role in sorted(typical, reverse=True)[:_MOST_NOTES]
        ]


def _break_between(earlier: SentPrompt, later: SentPrompt) -> _Break | None:
    shared = common_length(earlier.text, later.text)
    rest, text = earlier.text[shared:], later.text
    step = max((len(text) - shared) // _PROBES, _PROBE_BYTES)
    stranded = step * sum(text[at : at + _PROBE_BYTES] in rest for at in range(shared, len(text) - step + 1, step))
    if stranded < LONG_PREFIX / 2:
        return None
    # Whole, as a cut could leave part of a key.
    before, after = (redact(each.text.decode(errors="replace")) for each in (earlier, later))
    start = len(after.encode()[: common_length(before.encode(), after.encode())].decode(errors="ignore"))
    tokens_per_byte = later.call.usage.input / len(text)
    sizes = round(round(stranded * tokens_per_byte), -2), round(shared * tokens_per_byte)
    return _Break(*sizes, around(before, start), around(after, start))
