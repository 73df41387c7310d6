"""Applies the health rules to a search, and notices text that keeps its trials from sharing calls."""

from __future__ import annotations

import itertools
import random
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence

from rolecast._engine.calls.prompt_text import Blocks
from rolecast._engine.calls.redaction import redact, short_line
from rolecast._engine.calls.threads import SHARED_THREAD
from rolecast._engine.calls.volatile import texts_in
from rolecast._engine.domain.records import Trial, Verdict
from rolecast._engine.search.executor import HARNESS, Job, KeyedPrompt, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.stages import Reserve, Stage, Work
from rolecast._engine.search.trials import Extension, chats
from rolecast._extensions import health_rules as rules
from rolecast._extensions.health_rules import NEW_STUDY, Finding, Rule
from rolecast._util.errors import SearchError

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

    def _changes(self, prompts: Sequence[KeyedPrompt]) -> Iterator[tuple[KeyedPrompt, str, str]]:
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
    differing = (at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1])
    start = next(differing, min(len(before), len(after)))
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


_RULES = (
    rules.NoSwap,
    rules.NoOutput,
    rules.OneOutput,
    rules.RewordedWrites,
    rules.ResponseCache,
    rules.NoSignal,
    rules.WrongRoles,
    rules.NoModelAsWritten,
    rules.UnusedToolModes,
    VolatileText,
)


class Health(Extension):
    """Shows each trial to the rules, and acts on what they find."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._grades = rules.NoGrades(search)
        self._rules: list[Rule] = [self._grades, *(rule(search) for rule in _RULES)]
        self._notes: list[str] = []
        self._stop: str | None = None
        self._is_continued = False

    async def start(self) -> None:
        self._stop = next((spot for spot in self._search.study.outcome.blind_spots if spot.endswith(NEW_STUDY)), None)
        self._is_continued = self._search.trials.saw_a_whole_run

    async def before_trial(self, job: Job) -> Report | None:
        if self._stop:
            return Report(None, Verdict("fatal", "usage", self._stop))
        for rule in self._rules:
            if not rule.settled:
                rule.prepare(job)
        return None

    async def after_trial(self, job: Job, report: Report) -> None:
        if report.verdict and report.verdict.message == SHARED_THREAD:
            self._act(Finding(f"{SHARED_THREAD} {NEW_STUDY}", distrust=True, stop="error"))
        for rule in self._rules:
            # While one rule waits for a run of its own, another trial may settle the next, or stop the search.
            if report.trial is None or self._stop or rule.settled:
                continue
            finding = await rule.check(job, report.trial, report)
            if finding or rule.settled:
                self._update(rule, finding)
        if self._stop and job.purpose != "reference":  # The trial that waits for a reference is stopped instead.
            report.verdict = Verdict("fatal", "usage", self._stop)

    def before_selecting(self) -> None:
        if self._search.settings.goal.max_loss is not None and self._grades.graded_nothing:
            self._search.dispatcher.halted = "no_signal"

    def selecting(self, stage: Stage) -> Stage:
        if self._search.study.has_a_success():
            return stage
        failures = SameFailure(self._search, stage)
        self._rules.append(failures)
        return failures

    def alerts(self) -> list[str]:
        return [alert for rule in self._rules for alert in rule.alerts()]

    def notes(self) -> list[str]:
        return self._notes

    def _update(self, rule: Rule, finding: Finding | None) -> None:
        if rule.opening:
            if self._is_continued and finding and not finding.stop:
                return  # The study's earlier trials may have disproved it.
            outcome = self._search.study.outcome
            outcome.blind_spots = [spot for spot in outcome.blind_spots if not spot.startswith(rule.opening)]
        if finding:
            self._act(finding)

    def _act(self, finding: Finding) -> None:
        outcome = self._search.study.outcome
        if finding.distrust:  # What stops the search explains whatever else was found.
            outcome.blind_spots = [finding.text] if finding.stop else [*outcome.blind_spots, finding.text]
        if finding.stop == "error":
            self._stop = finding.text
        elif finding.stop:
            self._search.dispatcher.halted = finding.stop
        elif not finding.distrust:
            self._notes.append(finding.text)


class SameFailure(Rule):
    """Every trial fails in the same way.

    A selector's first trials may share one bad combo or a few bad datapoints, so their failures prove nothing. This
    rule therefore wraps the selector's stage, and before it stops a search it runs probes, spread over the combos and
    the datapoints. One success, or one failure of another cause, settles it. The baseline's failures don't count.
    """

    _FAILURES_BEFORE_PROBES = 10
    _FEWEST_PROBES, _MOST_PROBES = 30, 64

    def __init__(self, search: Search, stage: Stage) -> None:
        super().__init__(search)
        self.name, self._stage = stage.name, stage
        self._space = search.settings.lineup.space(search.prices)
        self._wanted = min(max(2 * self._space.size, self._FEWEST_PROBES), self._MOST_PROBES)
        # In so small a search, stopping would save nothing.
        self.settled = self._space.size * search.schedule.searched <= self._FAILURES_BEFORE_PROBES + self._wanted
        self._first: Trial | None = None
        self._failures = 0
        self._held: Sequence[Work] = ()
        self._probes: deque[Work] | None = None

    async def check(self, job: Job, trial: Trial, report: Report) -> None:
        if trial.status == "ok" and job.scored:
            self.settled = True
        elif job.purpose == "search" and (trial.status == "failed" or trial.cause == "no reference"):
            self._first = self._first or trial
            self._failures += 1
            self.settled = trial.cause != self._first.cause

    def reserve(self, running: int) -> Reserve:
        return self._stage.reserve(running)

    async def more(self) -> Sequence[Work]:
        work, self._held = self._held or await self._stage.more(), ()
        if not work or self.settled or self._first is None or self._failures < self._FAILURES_BEFORE_PROBES:
            return work
        self._held, running = work, self._search.dispatcher.running
        if self._probes is None and not running:  # Failures end early, so a success may still be among those running.
            self._probes = self._spread()
        if self._probes:
            return [self._probes.popleft()]
        if running:
            return ()
        raise SearchError(
            f"All {self._failures} trials failed in the same way, so the search stopped early. "
            f"The first error: {self._first.error}\nFix it and run again: cached calls are free."
        )

    def _spread(self) -> deque[Work]:
        schedule, space, rng = self._search.schedule, self._space, random.Random(self._settings.seed)
        # First those that use each role's nth candidate, so that every candidate is tried however large the space.
        alike = (tuple(min(nth, size - 1) for size in space.shape) for nth in range(max(space.shape, default=0)))
        combos = dict.fromkeys([*alike, *itertools.islice(space.shuffled(rng), self._wanted)])
        positions = rng.sample(range(schedule.searched), min(schedule.searched, self._wanted))
        count = max(self._wanted, len(combos))
        pairs = dict.fromkeys(itertools.islice(zip(itertools.cycle(combos), itertools.cycle(positions)), count))
        return deque(work._replace(stored=False) for pair in pairs for work in schedule.work(*pair)[:1])
