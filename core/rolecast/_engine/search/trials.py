"""Sees a job through to its report: its reference first if it needs one, and another run after a cut stream."""

from __future__ import annotations

import dataclasses
import itertools
from contextlib import suppress

from rolecast._engine.domain.records import Verdict
from rolecast._engine.search.blind_spots import BlindSpots
from rolecast._engine.search.executor import Executor, Job, Report
from rolecast._engine.search.reference_answers import ReferenceAnswers
from rolecast._engine.search.remarks import Remarks
from rolecast._engine.search.samples import Samples
from rolecast._engine.search.settings import Settings
from rolecast._engine.store.conduct import ConductLog
from rolecast._engine.store.study import Study
from rolecast._util.errors import StoreError

_RUNS_AFTER_CUT_STREAM = 4  # The calls before the cut are cached, so running the trial again costs little.


class Trials:
    def __init__(self, executor: Executor, study: Study, remarks: Remarks, settings: Settings) -> None:
        self._executor, self._remarks = executor, remarks
        self._caches = settings.cache
        self._study, self._conduct = study, ConductLog(study.outcome.conduct)
        self._numbers = itertools.count()
        self.samples = Samples(study, settings, self.run_aside)
        continued = remarks.roles.saw_a_whole_run
        self._blind_spots = BlindSpots(study.outcome, settings, self.run_aside, continued=continued)
        self._references = ReferenceAnswers(study, self._execute, settings)

    async def run(self, job: Job) -> Report:
        if stop := self._blind_spots.stop:
            return Report(None, Verdict("fatal", "usage", stop))
        if instead := await self._references.label(job):
            return instead
        report = await self._execute(job)
        wasteful = self._remarks.volatile.reason_to_stop(report.trial) if report.trial else None
        if stop := self._blind_spots.stop or wasteful:
            report.verdict = Verdict("fatal", "usage", stop)
        return report

    async def run_aside(self, job: Job) -> Report:
        """Off the record."""
        return await self._executor.run(dataclasses.replace(job, number=next(self._numbers)))

    async def _execute(self, job: Job) -> Report:
        spent = 0.0
        for _ in range(_RUNS_AFTER_CUT_STREAM):
            job.number = next(self._numbers)
            job.watched = self._remarks.volatile.wants(job.datapoint.id) or self.samples.wanted
            report = await self._references.settle(job, await self._executor.run(job))
            if spent and report.trial:
                report.trial = dataclasses.replace(report.trial, spent=report.trial.spent + spent)
            self.samples.hear(job, report)
            if not self._caches:  # No call is shared, so volatile text does no harm.
                report.prompts = ()
            self._remarks.hear(report)
            if report.trial is None or report.trial.cause != "cut stream":
                break
            spent = report.trial.spent
        if report.trial and self._conduct.add(report.trial):
            with suppress(StoreError):  # Saved now in case the process is killed. Storing the trial reports the error.
                self._study.save()
        await self._blind_spots.hear(job, report)
        return report
