"""Notices text that keeps trials from sharing calls, and stops a search that it makes much dearer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rolecast._engine.calls.redaction import redact, short_line
from rolecast._engine.calls.volatile import texts_in
from rolecast._engine.domain.records import Trial
from rolecast._engine.search.executor import HARNESS as HARNESS
from rolecast._engine.search.executor import Prompt as Prompt

_WASTED_DOLLARS, _WASTED_SHARE = 0.10, 1 / 3  # It stops past both.
_TRIALS, _TRIALS_PER_DATAPOINT = 200, 12
_MOST_BYTES = 50_000_000
_CONTEXT, _LONGEST_SHOWN = 24, 72
_SHAPES = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,+Z-]*",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\d\d?:\d\d:\d\d(?:\.\d+)?",
    r"\b1\d{9}(?:\.?\d+)?\b",
    r"\b[0-9a-f]{16,}\b",
)
"""Times and ids, whose patterns can be offered."""


class VolatileWatch:
    """Two trials whose earlier calls were the same got the same answers, so their next request should be the same.

    It compares the first trials on each datapoint. A role with one cause may still send several requests side by side,
    so a request counts as changed only if each of the two trials lacks the other's.
    """

    def __init__(self) -> None:
        self._watched: Counter[str] = Counter()
        self._seen: dict[bytes, tuple[bytes, frozenset[int]]] = {}
        self._bytes = 0
        self._found = False
        self._curable: str | None = None
        """The finding, if the text is a time or an id of the agent's own, which one setting would take care of."""
        self._paths: set[int] = set()
        self._spent = self._wasted = 0.0

    def wants(self, datapoint: str) -> bool:
        if self._found or self._watched.total() >= _TRIALS or self._watched[datapoint] >= _TRIALS_PER_DATAPOINT:
            return False
        self._watched[datapoint] += 1
        return True

    def hear(self, prompts: Sequence[Prompt]) -> str | None:
        """Of a trial that succeeded. Returns what to tell the user, once."""
        prompts = [prompt for prompt in prompts if prompt.role != HARNESS]
        for prompt, before, after in () if self._found else self._changes(prompts):
            self._found, self._seen = True, {}
            found = describe(prompt.role, before, after)
            if not prompt.results and _blanked(before) == _blanked(after):
                self._curable = found
            return found
        return None

    def reason_to_stop(self, trial: Trial) -> str | None:
        """A call is wasted if another trial had come to it with the same models, and so has paid for it already."""
        if self._curable is None and (self._found or self._watched.total() >= _TRIALS):
            return None
        path = hash((trial.datapoint, trial.repeat))
        for call in trial.calls:
            if call.kind == "chat" and not call.scoring and call.error is None:
                path = hash((path, call.role, call.model))
                self._wasted += call.spent if path in self._paths else 0.0
                self._paths.add(path)
        self._spent += trial.spent
        if self._curable is None or self._wasted <= max(_WASTED_DOLLARS, _WASTED_SHARE * self._spent):
            return None
        return (
            f"The search stopped after ${self._wasted:.2f} had gone on calls that were bought before. {self._curable} "
            "If it does matter, pass cache=False (--no-cache) to pay for every call."
        )

    def _changes(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, str, str]]:
        sent = frozenset(hash(prompt.request) for prompt in prompts)
        for prompt in prompts:
            if earlier := self._replaced(prompt.cause, prompt.request, sent):
                pairs = zip(texts_in(earlier), texts_in(prompt.request), strict=False)
                yield from ((prompt, before, after) for before, after in pairs if before != after)
        # Different models' first requests differ in their names and formats too, so only a time or an id counts.
        if prompts and (earlier := self._replaced(prompts[0].place, prompts[0].request, sent)):
            old, new = texts_in(earlier), texts_in(prompts[0].request)
            gone = {_blanked(text): text for text in old if text not in new}
            for after in (text for text in new if text not in old and _blanked(text) in gone):
                yield prompts[0], gone[_blanked(after)], after

    def _replaced(self, key: bytes, request: bytes, sent: frozenset[int]) -> bytes | None:
        """The request that an earlier trial sent in this one's place, if it was another."""
        if key not in self._seen:
            self._bytes += len(request)
            if self._bytes <= _MOST_BYTES:
                self._seen[key] = (request, sent)
            return None
        earlier, sent_then = self._seen[key]
        return None if hash(earlier) in sent or hash(request) in sent_then else earlier


def describe(role: str, before: str, after: str) -> str:
    before, after = redact(before), redact(after)  # First, as a cut could leave part of a key.
    start = next((at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), None)
    start = min(len(before), len(after)) if start is None else start
    patterns = list(_shapes_that_differ(before, after))
    whole = (found for shape in patterns for found in re.finditer(shape, after) if found.start() <= start < found.end())
    start = next((found.start() for found in whole), start)
    if patterns:
        listed = ", ".join(f"r'{pattern}'" for pattern in patterns)
        fix = f"If it doesn't matter to the answer, pass volatile=[{listed}] (--volatile)."
    else:
        fix = "If it doesn't matter to the answer, match it with volatile=[pattern] (--volatile)."
    return (
        f"Text that changes from run to run keeps the calls of role {role!r}, and all after them, from being shared "
        "between trials or searches, which raises the bill: "
        f'"{around(before, start)}" became "{around(after, start)}". {fix} If a tool returned it, replay that tool.'
    )


def _shapes_that_differ(before: str, after: str) -> Iterator[str]:
    for shape in _SHAPES:
        old, new = re.findall(shape, before), re.findall(shape, after)
        if old != new and len(old) == len(new):
            yield shape
        before, after = re.sub(shape, "", before), re.sub(shape, "", after)


def _blanked(text: str) -> str:
    return re.sub("|".join(_SHAPES), "", text)


def around(text: str, start: int) -> str:
    begin = max(start - _CONTEXT, 0)
    shown = short_line(text[begin : begin + _LONGEST_SHOWN])
    return ("…" if begin else "") + shown + ("…" if len(text) > begin + _LONGEST_SHOWN else "")
