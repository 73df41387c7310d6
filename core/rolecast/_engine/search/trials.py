"""Runs trials: as many at once as the limits allow, each through the extensions and the executor."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import Any

from rolecast._engine.calls.local_broker import LocalBroker
from rolecast._engine.calls.pay import NOMINAL
from rolecast._engine.calls.redaction import redact
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.prompts import Caller, learnt
from rolecast._engine.domain.records import BASELINE, Call, Trial
from rolecast._engine.search.executor import Executor, Job, Report, with_endpoints
from rolecast._engine.search.stages import Reserve, Stage, Work
from rolecast._engine.store.snapshot import ConductLog, TrialRow
from rolecast._engine.store.study import StopReason, Study
from rolecast._util.errors import SearchError, StoreError, UsageError

_RUNS_AFTER_CUT_STREAM = 4  # The calls before the cut are cached, so running the trial again costs little.

TICK = 0.5  # Seconds between looks at the leader.
_PARKED_PER_SLOT = 25
_FIRST_TRIAL_ALONE = 1.0  # Seconds.
_UNFINISHED = 10  # Until a trial is billed, one is taken to cost this many times what it has spent and reserved.


class Extension:
    """Hooks into one search. The search calls each hook on all its extensions, in the order of their list.

    An extension is made from the `Search`, before any study is opened, and may raise `UsageError` then.
    """

    serves_every_trial = False
    """No trial is run or scored rightly without it, so it also hears of those that are off the record."""

    def before_opening(self, earlier: Study | None) -> None:
        """The study is about to be opened. `earlier` is the stored one of that name."""

    async def start(self) -> None:
        """The study is open and the executor is ready, but no trial has run."""

    async def before_trial(self, job: Job) -> Report | None:
        """May change the job, or return a report that takes the place of running it."""
        return None

    async def after_trial(self, job: Job, report: Report) -> None:
        """May change the report. A fatal verdict on it stops the search."""

    def before_storing(self, ended: list[tuple[Work, Report]]) -> None:
        """The last chance to change these trials. All earlier ones are in the store."""

    async def roles_found(self) -> None:
        """Runs have shown the search's `new_roles`. Unless this gives them candidates, each gets the plain list."""

    def before_selecting(self) -> None:
        """The selector is about to start, as it does again whenever a late role has joined."""

    def selecting(self, stage: Stage) -> Stage:
        """May wrap the stage that follows the selector."""
        return stage

    async def after_selecting(self, reason: StopReason, reserve: Reserve) -> StopReason:
        """May run stages of its own, which leave the `reserve`, and name the chooser's `leader` for the holdout."""
        return reason

    async def after_search(self, reason: StopReason) -> None:
        """Every trial that counts is in the store, the holdout's too."""

    def alerts(self) -> Iterable[str]:
        """Notes that are also given as warnings, since the search may not have tested what its user thinks."""
        return ()

    def notes(self) -> Iterable[str]:
        return ()

    def finish(self) -> None:
        """The search has ended, however it did, and its study is about to be saved."""


class Trials:
    """Runs the trials of one search."""

    def __init__(self, executor: Executor, study: Study, extensions: Sequence[Extension]) -> None:
        self.roles: dict[str, None] = {}
        """Those that called a chat model or looked one up, in order of appearance."""
        self.branches: set[frozenset[str]] = set()
        """The sets of roles that the baseline's successful runs called."""
        self.added_models: dict[str, Model] = {}
        """By label, those that the executor wasn't started with. Each goes to it with the jobs that use it."""
        self.billed_roles: set[str] = set()
        self.datapoints: set[str] = set()
        """Those that have had a trial."""
        self.uses_model_for = False
        self.saw_a_whole_run = False
        """One that no outage cut short."""
        self.first_failure: str | None = None
        self.first_outage: str | None = None
        self._executor, self._study, self._extensions = executor, study, extensions
        self._conduct = ConductLog(study.outcome.conduct)
        self._endpoints: dict[str, str] = {}
        self._last_callers: Sequence[Caller] = ()
        self._numbers = itertools.count()

    async def run(self, job: Job) -> Report:
        for extension in self._extensions:
            if report := await extension.before_trial(job):
                break
        else:
            report = await self._run_to_the_end(job)
            self._record(report)
        for extension in self._extensions:
            await extension.after_trial(job, report)
        return report

    async def run_aside(self, job: Job) -> Report:
        """Off the record: no extension hears of it."""
        return await self._execute(dataclasses.replace(job))

    async def score_aside(self, job: Job) -> Report:
        """Off the record, but run and scored as any trial is."""
        needed = [extension for extension in self._extensions if extension.serves_every_trial]
        for extension in needed:
            if report := await extension.before_trial(job):
                return report
        report = await self._run_to_the_end(job)
        for extension in needed:
            await extension.after_trial(job, report)
        return report

    async def _execute(self, job: Job) -> Report:
        job.number = next(self._numbers)
        if added := self.added_models:
            job.models = {label: added[label] for label in job.labels.values() if label in added}
        return await self._executor.run(job)

    def count(self, trial: Trial | TrialRow, callers: Iterable[str]) -> None:
        """Note the roles of a trial, which may be one that an earlier search stored."""
        self.roles |= dict.fromkeys(callers)
        self.billed_roles.update(trial.role_costs)
        self.datapoints.add(trial.datapoint)
        self.saw_a_whole_run |= trial.status != "unavailable"

    async def _run_to_the_end(self, job: Job) -> Report:
        """Runs it again after a cut stream. The last report has the bills and notes of them all."""
        spent, notes = 0.0, set[str]()
        for _ in range(_RUNS_AFTER_CUT_STREAM):
            report = await self._execute(job)
            report.notes |= notes
            if spent and report.trial:
                report.trial = dataclasses.replace(report.trial, spent=report.trial.spent + spent)
            if report.trial is None or report.trial.cause != "cut stream":
                break
            spent, notes = report.trial.spent, report.notes
        return report

    def _record(self, report: Report) -> None:
        outcome = self._study.outcome
        for note in report.notes:
            if note == NOMINAL:
                outcome.nominal_prices = True
            else:
                add_lasting_note(self._study, note)
        if (trial := report.trial) is None:
            return
        self.count(trial, callers_of(trial, report))
        self.uses_model_for |= bool(report.asked_roles)
        self.first_failure = self.first_failure or trial.error
        if trial.status == "unavailable":
            self.first_outage = self.first_outage or trial.error
        if report.callers != self._last_callers:
            outcome.callers, self._last_callers = learnt(outcome.callers, report.callers), report.callers
        if trial.name == BASELINE and trial.status == "ok":
            self.branches.add(frozenset(callers_of(trial, report)))
        if trial.name == BASELINE:
            outcome.baseline_models = trial.combo | outcome.baseline_models
            self._endpoints = with_endpoints(self._endpoints, report.own_endpoints)
            outcome.baseline_endpoints |= {model: redact(url) for model, url in self._endpoints.items()}
        if self._conduct.add(trial):
            with suppress(StoreError):  # Saved now in case the process is killed. Storing the trial reports the error.
                self._study.save()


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
        self._dearest_start = 0.0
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
        # A few trials that cost nothing may have failed or been cached. After a whole crowd of them, trials are free.
        if self._running and not self._billed and self._billed_trials < self._concurrency:
            # The highest so far, since trials that were just started have taken nothing yet.
            self._dearest_start = max(self._dearest_start, self._broker.committed() / self.running)
            mean = _UNFINISHED * self._dearest_start
        typical = max(mean if self._running or reserve.dollars else 0.0, self.dearest_charge)
        # Those in flight may all be dear ones. They go in step, so if the money is short for one, all may be cut off.
        needed = typical + self.running * max(typical, self._dearest_trial)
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


def add_lasting_note(study: Study, note: str) -> None:
    if note not in study.outcome.lasting_notes:
        study.outcome.lasting_notes.append(note)


def chats(trial: Trial) -> list[Call]:
    """The agent's own calls to chat models."""
    return [call for call in trial.calls if call.kind == "chat" and not call.scoring]


def callers_of(trial: Trial, report: Report) -> list[str]:
    """The roles that looked up a model or called one."""
    return [*report.asked_roles, *[call.role for call in chats(trial)]]
