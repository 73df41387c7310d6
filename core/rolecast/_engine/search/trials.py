"""Runs jobs through the extensions and the executor, and keeps what comes of them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress

from rolecast._engine.calls.pay import NOMINAL
from rolecast._engine.calls.redaction import redact
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.prompts import Caller, learnt
from rolecast._engine.domain.records import BASELINE, Call, Trial
from rolecast._engine.search.dispatch import Reserve, Stage, Work
from rolecast._engine.search.executor import Executor, Job, Report, with_endpoints
from rolecast._engine.store.snapshot import ConductLog, TrialRow
from rolecast._engine.store.study import StopReason, Study
from rolecast._util.errors import StoreError

_RUNS_AFTER_CUT_STREAM = 4  # The calls before the cut are cached, so running the trial again costs little.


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


def add_lasting_note(study: Study, note: str) -> None:
    if note not in study.outcome.lasting_notes:
        study.outcome.lasting_notes.append(note)


def chats(trial: Trial) -> list[Call]:
    """The agent's own calls to chat models."""
    return [call for call in trial.calls if call.kind == "chat" and not call.scoring]


def callers_of(trial: Trial, report: Report) -> list[str]:
    """The roles that looked up a model or called one."""
    return [*report.asked_roles, *[call.role for call in chats(trial)]]
