"""The short search that `check` runs. It has a search's proposals and health rules."""

from __future__ import annotations

import asyncio
import dataclasses
import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rolecast._analysis.doubts import UNGRADED, Signal, explain, explain_ungraded
from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.local_broker import LocalBroker
from rolecast._engine.calls.pay import unknown_price
from rolecast._engine.domain.integration import Agent, expects_a_block
from rolecast._engine.domain.models import Composite, Model
from rolecast._engine.domain.records import BASELINE, Datapoint, Trial
from rolecast._engine.search.executor import Job, Report, Target, Workload
from rolecast._engine.search.local_executor import LocalExecutor
from rolecast._engine.search.search import Search
from rolecast._engine.search.settings import Settings, check_models
from rolecast._engine.search.stages import completer
from rolecast._engine.store.database import Database
from rolecast._engine.store.study import StopReason, ToolResults
from rolecast._extensions.reference_answers import is_block
from rolecast._util.errors import RolecastError, SearchError
from rolecast._util.text import count

_UNSCORED = "proposal"
_FEWEST_MEASURED, _MOST_MEASURED = 5, 40
"""Datapoints, when the first ones leave it open whether the scores can tell good from bad."""
_OVER_BUDGET = "Its calls don't fit what the check may spend. Raise --check-budget."


@dataclass
class Tried:
    """What became of one model."""

    model: Model
    problem: str | None = None
    trial: Trial | None = None
    """The agent's run on it. None if it was only asked a question."""
    answered: bool = False

    @property
    def status(self) -> str:
        return "failed" if self.problem else "ok" if self.answered else "not tried"


class _Recorder(LocalExecutor):
    """Runs trials in this process, and keeps every report."""

    def __init__(self) -> None:
        super().__init__()
        self.runs: list[tuple[Job, Report]] = []

    async def start(self, workload: Workload, broker: Broker) -> None:
        # Model calls use no cache, so that each key is really tried.
        workload = dataclasses.replace(workload, cache=False, cache_tools=workload.cache and workload.tools.replays)
        self.ask = completer(workload, broker)
        await super().start(workload, broker)

    async def run(self, job: Job) -> Report:
        job.surveyed = True
        report = await super().run(job)
        self.runs.append((job, report))
        return report


class ShortSearch(Search):
    """Runs the agent as written, then once with each model, then until it is clear that the scores mean something.

    It ends after the first of these stages that finds a problem.
    """

    def __init__(
        self, target: Target, agent: Agent, settings: Settings, *wiring: Any, cap: float, datapoints: int, scores: bool
    ) -> None:
        self.planned = settings
        """Those of the search that is being checked."""
        self.recorder = _Recorder()
        self.tried: dict[str, Tried] = {}
        self.problems: list[str] = []
        self.scores = scores
        """Whether the user has chosen a scorer."""
        self._datapoints = datapoints
        short = dataclasses.replace(
            settings,
            is_check=True,
            executor=self.recorder,
            budget=cap,
            limits=dataclasses.replace(settings.limits, trials=None),
            baseline=True,
            repeats=1,
            study="check",
            store=None,
        )
        super().__init__(target, agent, short, *wiring)

    @property
    def every_trial(self) -> list[Trial]:
        """Of every run of the agent."""
        return [report.trial for _, report in self.recorder.runs if report.trial]

    @property
    def as_written(self) -> list[tuple[Datapoint, Report]]:
        """The first whole run of today's agent on each datapoint."""
        first: dict[str, tuple[Datapoint, Report]] = {}
        for job, report in self.recorder.runs:
            if job.name == BASELINE and report.trial:
                first.setdefault(job.datapoint.id, (job.datapoint, report))
        return list(first.values())

    @property
    def baseline(self) -> list[Trial]:
        return [report.trial for _, report in self.as_written if report.trial]

    @property
    def scored(self) -> list[tuple[Job, Trial]]:
        """The runs that ended in an answer, and were given to the scorer."""
        runs = self.recorder.runs if self.scores else ()
        return [(job, ran.trial) for job, ran in runs if job.scored and ran.trial and ran.trial.output is not None]

    def make_broker(self) -> LocalBroker:
        """Only replayed tools' results reach the user's store, so that a search needn't run those tools again."""
        planned = self.planned
        keeps = planned.cache and planned.tools.replays
        results = ToolResults(Database(planned.store_folder), planned.cache_days) if keeps else None
        return LocalBroker(self.settings.budget, results)

    async def run_stages(self) -> StopReason:
        try:
            for stage in (self._run_as_written, self._try_models, self._check_signal):
                if not self.problems:
                    self.problems = await stage()
        except RolecastError as error:
            # A scorer that gives no grades makes today's agent look unavailable.
            self.problems = _ungraded(self.baseline) or [str(error)]
        return "finished"

    async def _run_as_written(self) -> list[str]:
        """Gives the ways in which today's agent fails. A guardrail that trips on some inputs is no failure."""
        if await self.find_roles() != "finished":
            return [_OVER_BUDGET]
        for point in self._first(self._datapoints):
            if (await self._score(point))[1] is None:
                return [_OVER_BUDGET]
        await self.add_late_roles()
        if self._needs_models():
            return []
        answers = any(_failure(report) is None for _, report in self.as_written)
        crashes = []
        for point, report in self.as_written:
            may_block = expects_a_block(point.expected) if self.settings.labelled else answers
            if (failure := _failure(report)) and not (may_block and is_block(report.verdict)):
                crashes.append(f"The agent, as written: {failure}")
        return crashes

    def _needs_models(self) -> bool:
        """Whether the agent builds its clients from `model_for`, and so can't run as written."""
        return self.trials.uses_model_for and all(_failure(report) for _, report in self.as_written)

    async def _try_models(self) -> list[str]:
        lineup, turns = self.settings.lineup, asyncio.Semaphore(self.settings.concurrency)
        escalations = [model for model in lineup.models.values() if isinstance(model, Composite)]
        self.tried = {model.label: Tried(model) for model in (*lineup.swapped_models(), *escalations)}
        labels: dict[str, list[str]] = {}  # By problem, so that what several models have in common is said once.

        async def take_turn(tried: Tried) -> None:
            async with turns:
                try:
                    await self._try(tried)
                except RolecastError as error:
                    tried.problem = _OVER_BUDGET if str(error) == self.broker.exhausted else str(error)

        await asyncio.gather(*map(take_turn, self.tried.values()))
        for label, tried in self.tried.items():
            # A search keeps a proposed model whose run failed, and measures how often it does.
            if tried.problem and not (lineup.proposing and tried.trial):
                labels.setdefault(tried.problem, []).append(label)
        problems = [text if text.startswith(own[0]) else f"{', '.join(own)}: {text}" for text, own in labels.items()]
        if not problems and not any(trial.role_costs for trial in self.every_trial):
            return [f"The agent called no model on {count(len(self.as_written), 'datapoint')}. Raise --datapoints."]
        return problems + self._unpriced()

    async def _try(self, tried: Tried) -> None:
        model = tried.model
        check_models(self.agent, [model], [])
        # No cap can hold an agent that loops on a model with no price, so that one only gets a question.
        uncapped = self.planned.needs_prices and model.endpoint() is not None and not self.prices.for_model(model)
        if not uncapped and (report := await self._run_with(model.label)):
            tried.trial, members = report.trial, {member.label for member in model._members}
            calls = report.trial.calls if report.trial else ()
            tried.answered = any(call.model in members and call.error is None for call in calls)
            blocks = [] if self._needs_models() else [_failure(ran) for _, ran in self.as_written]
            if (failure := _failure(report)) not in blocks:  # What today's agent blocks too is no fault of the model's.
                tried.problem = failure
        if not tried.answered and tried.problem is None and model.endpoint() is not None:
            await asyncio.to_thread(self.recorder.ask, "Reply with: OK", model)  # The agent didn't get to it.
            tried.answered = True

    async def _run_with(self, label: str) -> Report | None:
        """A run with this model in all its roles. None if it is only part of an escalation or a contender."""
        labels = self._in_its_roles(label)
        if not labels and label not in self.settings.lineup.for_every_role:
            return None
        for job, report in self.recorder.runs:  # A proposed model has had its run.
            if labels and labels.items() <= job.labels.items():
                return report
        busiest = max(self.as_written, key=lambda run: len(run[1].trial.role_costs) if run[1].trial else 0)[0]
        if self._needs_models():  # It is scored too, as today's agent has no answer to show.
            return await self.trials.run(Job(busiest, labels, every_role=label))
        return await self.trials.run(Job(busiest, labels, every_role=None if labels else label, purpose=_UNSCORED))

    def _unpriced(self) -> list[str]:
        """The missing prices that would stop the search."""
        if not self.planned.needs_prices:
            return []
        # Without a baseline, today's models are called only where the candidates' runs leave them as written.
        trials = [trial for trial in self.every_trial if self.planned.baseline or trial.name is None]
        names = [call.model for trial in trials for call in trial.calls if call.cost is None]
        for label, tried in self.tried.items():
            if (tried.model.provider or tried.model.base_url) and self.prices.for_model(tried.model) is None:
                names.append(label)
        return [str(unknown_price(name, candidate=name in self.tried)) for name in names]

    async def _check_signal(self) -> list[str]:
        """Gives the reason, if the scores can't tell good from bad."""
        if not self.scores or self._needs_models():
            return []
        settings = self.settings
        signal = Signal(settings.dataset, settings.goal, labelled=settings.labelled)
        today = await self._measure(signal, {})
        scores = _scores(today)
        if problems := _ungraded([trial for _, trial in today]):
            return problems
        if len(scores) < _FEWEST_MEASURED or (flaw := signal.why_useless(scores)) is None:
            return []
        # A candidate that scores well shows that the scorer works, and that it is today's agent that is bad.
        for labels in filter(None, map(self._in_its_roles, self.tried)) if settings.labelled else ():
            theirs = _scores(await self._measure(signal, labels))
            if theirs and signal.why_useless(theirs) is None:
                return []
        point, worst = min(today, key=lambda each: math.inf if each[1].score is None else each[1].score)
        return [explain(flaw, fmean(scores.values()), worst, point.expected, labelled=settings.labelled)]

    async def _measure(self, signal: Signal, labels: dict[str, str]) -> list[tuple[Datapoint, Trial]]:
        """Scores one datapoint after another, until the matter is clear or the money is gone."""
        measured: list[tuple[Datapoint, Trial]] = []
        for point in self._first(max(self._datapoints, _MOST_MEASURED)):
            point, trial = await self._score(point, labels)
            if trial is None:
                break
            measured.append((point, trial))
            scores = _scores(measured)
            is_clear = signal.surely_useful(scores) or signal.surely_useless(scores)
            if is_clear or (not scores and len(measured) >= _FEWEST_MEASURED):
                break
        return measured

    async def _score(self, point: Datapoint, labels: dict[str, str] | None = None) -> tuple[Datapoint, Trial | None]:
        """The scored run with these models, or of today's agent. It is run unless it has been."""
        job = Job(point, labels) if labels else Job(point, {}, BASELINE, purpose="baseline")
        earlier = [
            (ran, report)
            for ran, report in self.recorder.runs
            if ran.scored and (ran.datapoint.id, ran.labels, ran.name) == (point.id, job.labels, job.name)
        ]
        job, report = earlier[0] if earlier else (job, await self.trials.run(job))
        if report.verdict and report.verdict.kind == "fatal":
            raise SearchError(report.verdict.message)
        return job.datapoint, report.trial  # Without labels, the job's datapoint has been given its reference.

    def _first(self, datapoints: int) -> list[Datapoint]:
        return self.schedule.datapoints[: min(datapoints, self.schedule.searched)]

    def _in_its_roles(self, label: str) -> dict[str, str]:
        return {role: label for role, listed in self.settings.lineup.roles.items() if label in listed}


def _scores(measured: list[tuple[Datapoint, Trial]]) -> dict[str, float]:
    return {point.id: trial.score for point, trial in measured if trial.score is not None}


def _ungraded(trials: list[Trial]) -> list[str]:
    """Gives the problem, if the scorer left most of these answers without a score."""
    errors = [trial.error for trial in trials if trial.cause in UNGRADED and trial.output is not None]
    return [explain_ungraded(errors[0])] if 2 * len(errors) > len(trials) else []


def _failure(report: Report) -> str | None:
    """What went wrong in the agent's run. That the scorer gave its answer no grade doesn't count."""
    if report.verdict is None or (
        report.verdict.cause in UNGRADED and report.trial and report.trial.output is not None
    ):
        return None
    return _OVER_BUDGET if report.verdict.kind == "cut_off" else report.verdict.message
