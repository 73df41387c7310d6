"""Notices text that keeps trials from sharing calls, and stops a search that it makes much dearer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rolecast._engine.calls.prompt_text import Blocks
from rolecast._engine.calls.redaction import redact, short_line
from rolecast._engine.calls.volatile import texts_in
from rolecast._engine.domain.records import Trial
from rolecast._engine.search.executor import HARNESS, Job, Prompt, Report
from rolecast._engine.search.health_rules import Finding, Rule
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import chats

_WASTED_DOLLARS, _WASTED_SHARE = 0.10, 1 / 3  # It stops past both.
_TRIALS, _TRIALS_PER_DATAPOINT = 200, 12
_MOST_BYTES = 20_000_000
_CONTEXT, _LONGEST_SHOWN = 24, 72
_SHAPES = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,+Z-]*",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\d\d?:\d\d:\d\d(?:\.\d+)?",
    r"\b1\d{9}(?:\.?\d+)?\b",
    r"\b[0-9a-f]{16,}\b",
)
"""Times and ids, whose patterns can be offered."""


class VolatileText(Rule):
    """Finds text that changes from run to run, such as a fresh id.

    Two trials whose earlier calls were the same got the same answers, so their next request should be the same. A role
    may still send several requests side by side, so one counts as changed only if each trial lacks the other's.
    """

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self.settled = not search.settings.cache  # If no call is shared, such text does no harm.
        self._watched: Counter[str] = Counter()
        self._seen: dict[bytes, tuple[Blocks, frozenset[int]]] = {}
        self._bytes = self._compared = 0
        self._found: str | None = None
        self._paths: set[int] = set()
        self._spent = self._wasted = 0.0

    def prepare(self, job: Job) -> None:
        """Watch the first trials on each datapoint."""
        if not self._found and self._watched[job.datapoint.id] < _TRIALS_PER_DATAPOINT:
            self._watched[job.datapoint.id] += 1
            job.watched = True

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        if job.scored:
            self._count_waste(trial)
        if self._found:
            if self._wasted <= max(_WASTED_DOLLARS, _WASTED_SHARE * self._spent):
                return None
            return Finding(
                f"The search stopped after ${self._wasted:.2f} had gone on calls that were bought before. "
                f"{self._found} If it does matter, pass cache=False (--no-cache) to pay for every call.",
                stop="error",
            )
        prompts = [prompt for prompt in report.prompts if prompt.role != HARNESS and trial.status == "ok"]
        for prompt, before, after in self._changes(prompts):
            self._found, self._seen = describe(prompt.role, before, after), {}
            # Only a time or an id of the agent's own is worth a stop, since one setting takes care of it.
            self.settled = bool(prompt.results) or _blanked(before) != _blanked(after)
            return Finding(self._found)
        self._compared += 1
        self.settled = self._compared >= _TRIALS
        return None

    def _count_waste(self, trial: Trial) -> None:
        """A call is wasted if another trial had come to it with the same models, and so has paid for it already."""
        path = hash((trial.datapoint, trial.repeat))
        for call in chats(trial):
            if call.error is None:
                path = hash((path, call.role, call.model))
                self._wasted += call.spent if path in self._paths else 0.0
                self._paths.add(path)
        self._spent += trial.spent

    def _changes(self, prompts: Sequence[Prompt]) -> Iterator[tuple[Prompt, str, str]]:
        sent = frozenset(hash(prompt.request_blocks) for prompt in prompts)
        for prompt in prompts:
            if earlier := self._replaced(prompt.cause, prompt.request_blocks, sent):
                pairs = zip(texts_in(earlier), texts_in(prompt.request), strict=False)
                yield from ((prompt, before, after) for before, after in pairs if before != after)
        # Different models' first requests differ in their names and formats too, so only a time or an id counts.
        if prompts and (earlier := self._replaced(prompts[0].place, prompts[0].request_blocks, sent)):
            old, new = texts_in(earlier), texts_in(prompts[0].request)
            gone = {_blanked(text): text for text in old if text not in new}
            for after in (text for text in new if text not in old and _blanked(text) in gone):
                yield prompts[0], gone[_blanked(after)], after

    def _replaced(self, key: bytes, request: Blocks, sent: frozenset[int]) -> bytes | None:
        """The request that an earlier trial sent in this one's place, if it was another."""
        if key not in self._seen:
            self._bytes += sum(map(len, request))
            if self._bytes <= _MOST_BYTES:
                self._seen[key] = (request, sent)
            return None
        earlier, sent_then = self._seen[key]
        return None if hash(earlier) in sent or hash(request) in sent_then else b"".join(earlier)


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
