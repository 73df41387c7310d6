"""Orders a study's trials, and keeps them in flight as far as concurrency, the budget and the limits allow."""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from rolecast._engine.calls.local_broker import LocalBroker
from rolecast._engine.domain.records import BASELINE, Datapoint, Trial
from rolecast._engine.domain.selector import Combo, Observation
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.settings import Settings
from rolecast._engine.store.snapshot import TrialRow
from rolecast._engine.store.study import StopReason
from rolecast._util.errors import SearchError, UsageError

TICK = 0.5  # Seconds between looks at the leader.
_PARKED_PER_SLOT = 25
_FIRST_TRIAL_ALONE = 1.0  # Seconds.


class Work(NamedTuple):
    """A job, with its combo and its datapoint's position in the study's order."""

    combo: Combo
    position: int
    job: Job
    stored: bool = True
    """False for a trial that only tells us something about the agent."""


class Reserve(NamedTuple):
    """What a stage must leave for later ones."""

    dollars: float = 0.0
    trials: int = 0


class Stage(Protocol):
    """One part of a search, as a source of work."""

    name: str

    async def more(self) -> Sequence[Work]:
        """Nothing means wait; nothing with no trial in flight ends the stage."""

    def reserve(self, running: int) -> Reserve: ...


class Dispatcher:
    """Runs a stage's work, and hands the reports to `collect` in batches."""

    def __init__(
        self,
        run: Callable[[Job], Coroutine[Any, Any, Report]],
        collect: Callable[[list[tuple[Work, Report]]], None],
        tick: Callable[[], None],
        broker: LocalBroker,
        concurrency: int,
        trials_left: float,
    ) -> None:
        self._run, self._collect, self._tick = run, collect, tick
        self._broker, self._concurrency, self.trials_left = broker, concurrency, trials_left
        self._running: dict[asyncio.Task[Report], Work] = {}
        self._finished: list[asyncio.Task[Report]] = []
        self._labels_running: Counter[str] = Counter()
        self._parked: dict[str, deque[Work]] = {}
        self._wake = asyncio.Event()
        self._began = self._ticked = time.monotonic()
        self._billed_trials, self._billed, self._dearest_trial = 0, 0.0, 0.0
        self.dearest_charge = 0.0
        self.stage = "starting"
        self.halted: StopReason | None = None
        """Once it is set, no stage starts another trial."""
        self.refusals: dict[str, None] = {}
        """Why the budget ended a stage with much of it unspent. Running dry needs no explaining."""

    @property
    def running(self) -> int:
        return len(self._running)

    def count_bill(self, spent: float) -> None:
        """Of one of the study's trials, in this run or an earlier one."""
        self._billed_trials += 1
        self._billed += spent
        self._dearest_trial = max(self._dearest_trial, spent)

    async def run(self, stage: Stage) -> StopReason:
        ready: deque[Work] = deque()
        self._parked.clear()
        self.stage, self._broker.exhausted = stage.name, None
        self._tick()
        while True:
            reason = await self._fill(stage, ready)
            if not self._running:
                if (refusal := self._broker.exhausted) and self._broker.spent < 0.9 * (self._broker.cap or 0.0):
                    self.refusals[refusal] = None
                return reason or "finished"
            if not self._finished:
                self._wake.clear()
                timer = asyncio.get_running_loop().call_later(TICK, self._wake.set)
                await self._wake.wait()
                timer.cancel()
            self._gather()
            if time.monotonic() - self._ticked >= TICK:
                self._tick()
                self._ticked = time.monotonic()

    async def abort(self) -> None:
        """Cancel what is running, and keep what had already ended."""
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running, timeout=2)
        running, self._running = self._running, {}
        done = [task for task in running if task.done() and not task.cancelled() and not task.exception()]
        self._collect([(running[task], task.result()) for task in done])

    async def _fill(self, stage: Stage, ready: deque[Work]) -> StopReason | None:
        throttled = self._broker.throttled()
        while len(self._running) < self._concurrency:
            if self.halted:
                return self.halted
            if self._broker.exhausted:
                return "budget"
            work = self._unpark(throttled)
            if work is None:
                if sum(map(len, self._parked.values())) >= _PARKED_PER_SLOT * self._concurrency:
                    return None
                if not ready:
                    if self._running and self._shortage(stage.reserve(self.running)):
                        return None
                    ready.extend(await stage.more())
                if not ready:
                    return None
                work = ready.popleft()
            if shortage := self._shortage(stage.reserve(self.running)):
                ready.appendleft(work)
                return shortage
            if label := self._crowded(work, throttled):
                self._parked.setdefault(label, deque()).append(work)
            else:
                self._start(work)
        return None

    def _shortage(self, reserve: Reserve) -> StopReason | None:
        if self.trials_left <= reserve.trials:
            return "trials"
        remaining = self._broker.remaining()
        if remaining is None:
            return None
        if self._running and not self._billed_trials and time.monotonic() - self._began < _FIRST_TRIAL_ALONE:
            return "budget"  # A `charge` isn't reserved, so see first what one trial takes.
        # Trials that the money won't finish would only waste their first calls. One alone may still try.
        mean = self._billed / max(self._billed_trials, 1)
        typical = max(mean if self._running or reserve.dollars else 0.0, self.dearest_charge)
        # Those in flight may all be dear ones, and must not eat into a reserve.
        needed = typical + len(self._running) * max(typical, self._dearest_trial if reserve.dollars else 0.0)
        return "budget" if needed and needed > remaining - reserve.dollars + 1e-12 else None

    def _crowded(self, work: Work, throttled: dict[str, float]) -> str | None:
        """A rate-limited model that has all the trials it can serve. More would only hold slots that others can use."""
        if not throttled:
            return None
        labels = work.job.labels.values()
        return next((label for label in labels if self._labels_running[label] > throttled.get(label, math.inf)), None)

    def _unpark(self, throttled: dict[str, float]) -> Work | None:
        for label, parked in self._parked.items():
            if parked and self._labels_running[label] <= throttled.get(label, math.inf):
                return parked.popleft()
        return None

    def _start(self, work: Work) -> None:
        self.trials_left -= 1
        self._labels_running.update(set(work.job.labels.values()))
        task = asyncio.create_task(self._run(work.job))
        task.add_done_callback(self._on_done)
        self._running[task] = work

    def _on_done(self, task: asyncio.Task[Report]) -> None:
        self._finished.append(task)
        self._wake.set()

    def _gather(self) -> None:
        """Collect the trials that have ended, and only then raise for one that stops the search."""
        finished, self._finished = self._finished, []
        ended, errors = [], []
        for task in finished:
            work = self._running.pop(task)
            self._labels_running.subtract(set(work.job.labels.values()))
            if error := task.exception():
                errors.append(error)
                continue
            report = task.result()
            ended.append((work, report))
            if trial := report.trial:
                self.count_bill(trial.spent)
                charged = sum(call.spent for call in trial.calls if call.kind == "charge")
                self.dearest_charge = max(self.dearest_charge, charged)
        self._collect(ended)
        if errors:
            raise errors[0]
        for _, report in ended:
            if (verdict := report.verdict) and verdict.kind == "fatal":
                raise (UsageError if verdict.cause == "usage" else SearchError)(verdict.message) from report.error
        if self._broker.store_error:
            raise self._broker.store_error


@dataclass(slots=True)
class Totals:
    """One combo's running totals, for pacing and progress."""

    datapoints: int = 0
    scored: int = 0
    score: float = 0.0
    outlay: float = 0.0
    """Dollars that its trials would take with no cache."""
    seen: int = 0
    """A bit for each datapoint observed."""

    @property
    def mean_score(self) -> float:
        return self.score / self.scored if self.scored else 0.0

    @property
    def mean_outlay(self) -> float:
        return self.outlay / self.datapoints if self.datapoints else 0.0


class Schedule:
    """Knows which trials have run, and gathers the repeats of each combo and datapoint into one observation."""

    def __init__(self, order: Sequence[Datapoint], settings: Settings) -> None:
        self.datapoints = sorted(order, key=settings.held_out)
        self.searched = sum(not settings.held_out(point) for point in order)
        """How many datapoints the selector has. The holdout follows them."""
        self.totals: defaultdict[Combo, Totals] = defaultdict(Totals)
        self.trials = 0
        self._repeats, self._lineup = settings.repeats, settings.lineup
        self._partial: dict[tuple[Combo, int], dict[int, Trial | TrialRow]] = {}

    def work(self, combo: Combo, position: int) -> list[Work]:
        """The repeats that the combo lacks on that datapoint."""
        if self.has(combo, position):
            return []
        if isinstance(combo, str):
            fixed = self._lineup.contenders.get(combo)
            name, labels = combo, fixed if isinstance(fixed, dict) else {}
        else:
            name, labels = None, self._lineup.labels(combo)
        held = position >= self.searched
        purpose = "holdout" if held else "baseline" if combo == BASELINE else "search"
        point, done = self.datapoints[position], self._partial.get((combo, position), ())
        return [
            Work(combo, position, Job(point, labels, name, repeat, "holdout" if held else "search", purpose))
            for repeat in range(self._repeats)
            if repeat not in done
        ]

    def has(self, combo: Combo, position: int) -> bool:
        return combo in self.totals and bool(self.totals[combo].seen >> position & 1)

    def add(self, combo: Combo, position: int, trial: Trial | TrialRow) -> Observation | None:
        self.trials += 1
        repeats = self._partial.setdefault((combo, position), {})
        repeats[trial.repeat] = trial
        if len(repeats) < self._repeats:
            return None
        observation = self._observe(combo, position, list(self._partial.pop((combo, position)).values()))
        totals = self.totals[combo]
        totals.datapoints += 1
        totals.seen |= 1 << position
        totals.outlay += max((observation.cost or 0.0) * self._repeats, observation.spent)
        if observation.score is not None:
            totals.scored += 1
            totals.score += observation.score
        return observation

    def _observe(self, combo: Combo, position: int, trials: Sequence[Trial | TrialRow]) -> Observation:
        spent = sum(trial.spent for trial in trials)
        scored = [trial for trial in trials if trial.score is not None]
        if 2 * len(scored) < len(trials):  # Else a combo that is mostly down could pass for one that is mostly up.
            return Observation(combo, position, None, spent=spent)
        count, priced = len(scored), all(trial.cost is not None for trial in scored)
        costs = dict.fromkeys(self._lineup.dimensions, 0.0)
        for role, dollars in (each for trial in scored for each in trial.role_costs.items()):
            if dimension := self._lineup.dimension_of(role):
                costs[dimension] += dollars
        role_costs = tuple(dollars / count for dollars in costs.values())
        return Observation(
            combo,
            position,
            score=sum(trial.score or 0.0 for trial in scored) / count,
            cost=sum(trial.cost or 0.0 for trial in scored) / count if priced else None,
            latency=sum(trial.latency for trial in scored) / count,
            spent=spent,
            role_costs=role_costs if priced and (combo == BASELINE or not isinstance(combo, str)) else None,
        )
