"""Applies the health rules to a search."""

from __future__ import annotations

import itertools
import random
from collections import deque
from collections.abc import Sequence

from rolecast._engine.calls.shared_threads import SHARED_THREAD
from rolecast._engine.domain.records import Trial, Verdict
from rolecast._engine.search import health_rules as rules
from rolecast._engine.search.dispatch import Reserve, Stage, Work
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.extension import Extension
from rolecast._engine.search.health_rules import NEW_STUDY, Finding, Rule
from rolecast._engine.search.health_volatile import VolatileText
from rolecast._engine.search.search import Search
from rolecast._util.errors import SearchError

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
        self._unsettled = [rule for rule in self._rules if not rule.settled]
        self._notes: list[str] = []
        self._stop: str | None = None
        self._is_continued = False

    async def start(self) -> None:
        self._stop = next((spot for spot in self._search.study.outcome.blind_spots if spot.endswith(NEW_STUDY)), None)
        self._is_continued = self._search.trials.saw_a_whole_run

    async def before_trial(self, job: Job) -> Report | None:
        if self._stop:
            return Report(None, Verdict("fatal", "usage", self._stop))
        for rule in self._unsettled:
            rule.prepare(job)
        return None

    async def after_trial(self, job: Job, report: Report) -> None:
        if report.verdict and report.verdict.message == SHARED_THREAD:
            self._act(Finding(f"{SHARED_THREAD} {NEW_STUDY}", distrust=True, stop="error"))
        for rule in self._unsettled:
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
        self._unsettled = [*self._unsettled, failures]
        return failures

    def alerts(self) -> list[str]:
        return [alert for rule in self._rules for alert in rule.alerts()]

    def notes(self) -> list[str]:
        return self._notes

    def _update(self, rule: Rule, finding: Finding | None) -> None:
        if rule.settled:
            self._unsettled = [other for other in self._unsettled if other is not rule]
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
