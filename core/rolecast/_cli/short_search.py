"""The short search that `check` runs. It has a search's proposals and health rules, and goes on after a problem."""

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
from rolecast._util.errors import RolecastError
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
    """The agent's run on it. None if it was only asked a question, or not reached."""
    answered: bool = False

    @property
    def status(self) -> str:
        if self.problem:
            return "failed"
        if self.trial and self.trial.status != "ok":  # In the same way as written, so the model isn't to blame.
            return "agent failed"
        return "ok" if self.answered else "not tried"


class _Recorder(LocalExecutor):
    """Runs trials in this process, and keeps every report. Once scoring has failed, it leaves the scorer out."""

    def __init__(self, *, scores: bool) -> None:
        super().__init__()
        self.runs: list[tuple[Job, Report]] = []
        self.scores = scores
        self.scorer_problem: str | None = None

    async def start(self, workload: Workload, broker: Broker) -> None:
        # Model calls use no cache, so that each key is really tried.
        workload = dataclasses.replace(workload, cache=False, cache_tools=workload.cache and workload.tools.replays)
        self.ask = completer(workload, broker)
        await super().start(workload, broker)

    async def run(self, job: Job) -> Report:
        job.surveyed = True
        report = await super().run(job) if self.scores or not job.scored else await self._run_unscored(job)
        if self.scores and job.scored and report.verdict and report.verdict.kind == "fatal":
            # If the same job runs without the scorer, that was to blame, and it mustn't hide what else there is to see.
            problem, report = report.verdict.message, await self._run_unscored(job)
            if report.trial:
                self.scorer_problem, self.scores = problem, False
        self.runs.append((job, report))
        return report

    async def _run_unscored(self, job: Job) -> Report:
        report = await super().run(dataclasses.replace(job, purpose=_UNSCORED))
        if report.trial and report.trial.status == "ok":
            report.trial = dataclasses.replace(report.trial, score=0.0)
        return report


class ShortSearch(Search):
    """Runs the agent as written, then once with each model, then until it is clear that the scores mean something."""

    def __init__(
        self, target: Target, agent: Agent, settings: Settings, *wiring: Any, cap: float, datapoints: int, scores: bool
    ) -> None:
        self.planned = settings
        """Those of the search that is being checked."""
        self.recorder = _Recorder(scores=scores)
        self.as_written: list[tuple[Datapoint, Report]] = []
        """The first run of today's agent on each of the first datapoints."""
        self.tried: dict[str, Tried] = {}
        self.problems: list[str] = []
        self._datapoints = datapoints
        self._stops: list[str] = []
        """What would have stopped a search while it scored."""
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
    def baseline(self) -> list[Trial]:
        return [report.trial for _, report in self.as_written if report.trial]

    @property
    def scored(self) -> list[tuple[Job, Trial]]:
        """The runs that ended in an answer, and were given to the scorer."""
        runs = self.recorder.runs if self.recorder.scores else ()
        return [(job, ran.trial) for job, ran in runs if job.scored and ran.trial and ran.trial.output is not None]

    def make_broker(self) -> LocalBroker:
        """Only replayed tools' results reach the user's store, so that a search needn't run those tools again."""
        planned = self.planned
        keeps = planned.cache and planned.tools.replays
        results = ToolResults(Database(planned.store_folder), planned.cache_days) if keeps else None
        return LocalBroker(self.settings.budget, results)

    async def run_stages(self) -> StopReason:
        try:
            no_roles = None if await self.find_roles() == "finished" else _OVER_BUDGET
        except RolecastError as error:
            no_roles = str(error)
        await self._run_as_written()
        crashes = self._crashes()
        self.problems += [f"The agent, as written: {crash}" for crash in crashes]
        await self._try_models()
        if not crashes and not any(trial.role_costs for trial in self.every_trial) and not self.problems:
            no_roles = f"The agent called no model on {count(len(self.as_written), 'datapoint')}. Raise --datapoints."
        is_priced = all(trial.cost is not None for trial in self.every_trial) or not self.planned.needs_prices
        if self.recorder.scores and is_priced and not (crashes or self._stops) and not self._needs_models():
            self.problems += filter(None, [await self._why_no_signal()])
        for problem in filter(None, [None if crashes else no_roles, self.recorder.scorer_problem, *self._stops]):
            if not any(problem in listed for listed in self.problems):
                self.problems.append(problem)
        return "finished"

    async def _run_as_written(self) -> None:
        points = self.schedule.datapoints[: min(self._datapoints, self.schedule.searched)]
        for point in points:
            if (await self._score(point))[1].trial is None:
                break
        first = {job.datapoint.id: report for job, report in reversed(self.recorder.runs) if job.name == BASELINE}
        self.as_written = [(point, first[point.id]) for point in points if point.id in first]

    def _needs_models(self) -> bool:
        """Whether the agent builds its clients from `model_for`, and so can't run as written."""
        reports = [report for _, report in self.as_written]
        return all(map(_failure, reports)) and any(report.asked_roles for report in reports)

    def _crashes(self) -> list[str]:
        """How the agent failed as written. A guardrail that trips on some inputs is no failure."""
        answers = any(_failure(report) is None for _, report in self.as_written)
        failures = []
        for point, report in self.as_written:
            may_block = expects_a_block(point.expected) if self.settings.labelled else answers
            if (failure := _failure(report)) and not (may_block and is_block(report.verdict)):
                failures.append(failure)
        return [] if self._needs_models() else failures

    async def _try_models(self) -> None:
        lineup, turns = self.settings.lineup, asyncio.Semaphore(self.settings.concurrency)
        escalations = [model for model in lineup.models.values() if isinstance(model, Composite)]
        self.tried = {model.label: Tried(model) for model in (*lineup.swapped_models(), *escalations)}

        async def take_turn(tried: Tried) -> None:
            async with turns:
                try:
                    await self._try(tried)
                except RolecastError as error:
                    tried.problem = _OVER_BUDGET if str(error) == self.broker.exhausted else str(error)

        await asyncio.gather(*map(take_turn, self.tried.values()))
        labels: dict[str, list[str]] = {}  # What several models have in common is said once.
        for label, tried in self.tried.items():
            if tried.problem:
                labels.setdefault(tried.problem, []).append(label)
        for problem, named in labels.items():
            self.problems.append(problem if problem.startswith(named[0]) else f"{', '.join(named)}: {problem}")

    async def _try(self, tried: Tried) -> None:
        model = tried.model
        check_models(self.agent, [model], [])
        # No cap can hold an agent that loops on a model with no price, so that one only gets a question.
        uncapped = self.planned.needs_prices and model.endpoint() is not None and not self.prices.for_model(model)
        if not uncapped and (report := await self._run_with(model.label)):
            tried.trial, members = report.trial, {member.label for member in model._members}
            calls = report.trial.calls if report.trial else ()
            tried.answered = any(call.model in members and call.error is None for call in calls)
            # What also fails as written is no fault of this model's, and is reported once, as the agent's.
            own = [*self._stops, *(_failure(ran) for _, ran in self.as_written if not self._needs_models())]
            if (failure := _failure(report)) not in own or failure == _OVER_BUDGET:
                tried.problem = failure
        if not tried.answered and tried.problem is None and model.endpoint() is not None:
            await asyncio.to_thread(self.recorder.ask, "Reply with: OK", model)  # The agent didn't get to it.
            tried.answered = True

    async def _run_with(self, label: str) -> Report | None:
        """A run with this model in all its roles. None if it is only part of an escalation or a contender."""
        lineup = self.settings.lineup
        labels = {role: label for role, listed in lineup.roles.items() if label in listed}
        if not labels and label not in lineup.for_every_role:
            return None
        for job, report in self.recorder.runs:  # A proposed model has had its run.
            if labels and job.labels == labels:
                return report
        busiest = max(self.as_written, key=lambda run: len(run[1].trial.role_costs) if run[1].trial else 0)[0]
        if self._needs_models():  # It is scored too, as today's agent has no answer to show.
            return await self.trials.run(Job(busiest, labels, every_role=label))
        return await self.trials.run(Job(busiest, labels, every_role=None if labels else label, purpose=_UNSCORED))

    async def _why_no_signal(self) -> str | None:
        settings = self.settings
        signal = Signal(settings.dataset, settings.goal, labelled=settings.labelled)
        today = await self._measure(signal)
        scores = _scores(today)
        ungraded = [trial for _, trial in today if trial.cause in UNGRADED]
        if 2 * len(ungraded) > len(today):
            return explain_ungraded(ungraded[0].error)
        if len(scores) < _FEWEST_MEASURED or (flaw := signal.why_useless(scores)) is None:
            return None
        # A candidate that scores well shows that the scorer works, and that it is today's agent that is bad.
        for label, tried in self.tried.items() if settings.labelled else ():
            if tried.status == "ok" and any(label in listed for listed in settings.lineup.roles.values()):
                theirs = _scores(await self._measure(signal, label))
                if theirs and signal.why_useless(theirs) is None:
                    return None
        point, worst = min(today, key=lambda each: math.inf if each[1].score is None else each[1].score)
        return explain(flaw, fmean(scores.values()), worst, point.expected, labelled=settings.labelled)

    async def _measure(self, signal: Signal, label: str | None = None) -> list[tuple[Datapoint, Trial]]:
        """Scores one datapoint after another, until the matter is clear or the money is gone."""
        measured: list[tuple[Datapoint, Trial]] = []
        for point in self.schedule.datapoints[: min(max(self._datapoints, _MOST_MEASURED), self.schedule.searched)]:
            point, report = await self._score(point, label)
            if not self.recorder.scores:
                return []
            if report.trial is None or self._stops:
                break
            measured.append((point, report.trial))
            scores = _scores(measured)
            is_clear = signal.surely_useful(scores) or signal.surely_useless(scores)
            if is_clear or (not scores and len(measured) >= _FEWEST_MEASURED):
                break
        return measured

    async def _score(self, point: Datapoint, label: str | None = None) -> tuple[Datapoint, Report]:
        """The scored run with this model in all its roles, or of today's agent. It is run unless it has been."""
        labels = {role: label for role, listed in self.settings.lineup.roles.items() if label and label in listed}
        job = Job(point, labels) if label else Job(point, {}, BASELINE, purpose="baseline")
        earlier = [
            (ran, report)
            for ran, report in self.recorder.runs
            if ran.scored and (ran.datapoint.id, ran.labels, ran.name) == (point.id, labels, job.name)
        ]
        job, report = earlier[0] if earlier else (job, await self.trials.run(job))
        if report.verdict and report.verdict.kind == "fatal":
            self._stops.append(report.verdict.message)
        return job.datapoint, report  # Without labels, the job's datapoint has been given its reference.


def _scores(measured: list[tuple[Datapoint, Trial]]) -> dict[str, float]:
    return {point.id: trial.score for point, trial in measured if trial.score is not None}


def _failure(report: Report) -> str | None:
    """What went wrong in the agent's run. That the scorer gave its answer no grade doesn't count."""
    if report.verdict is None or (
        report.verdict.cause in UNGRADED and report.trial and report.trial.output is not None
    ):
        return None
    return _OVER_BUDGET if report.verdict.kind == "cut_off" else report.verdict.message
