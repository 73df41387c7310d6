"""The few trials that `check` runs. Model calls use no cache, so that each key is really tried."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import itertools
import math
import random
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rolecast import _tracing
from rolecast._engine.calls.hooks import hooked
from rolecast._engine.calls.inside import complete
from rolecast._engine.calls.local_broker import LocalBroker
from rolecast._engine.calls.pricing import PriceBook, load_list_prices
from rolecast._engine.domain.integration import Agent
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import BASELINE, Datapoint, Trial
from rolecast._engine.domain.scorer import expects_a_block
from rolecast._engine.domain.signal import UNGRADED, Signal, explain, explain_ungraded
from rolecast._engine.domain.writes import writes_of
from rolecast._engine.search.executor import Job, Report, Workload, with_endpoints
from rolecast._engine.search.ladder import Ladder
from rolecast._engine.search.local_executor import LocalExecutor
from rolecast._engine.search.own_loop import run_on_own_loop
from rolecast._engine.search.reference_answers import is_block
from rolecast._engine.search.settings import Settings
from rolecast._engine.search.target import Target
from rolecast._engine.store.database import Database
from rolecast._engine.store.tool_results import ToolResults
from rolecast._util.errors import RolecastError, UsageError

_UNSCORED = "reference"
_MOST_MEASURED = 40
"""Datapoints, when the first ones leave it open whether the scores can tell good from bad."""
_FEWEST_MEASURED = 5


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


class Probe:
    def __init__(
        self, target: Target, agent: Agent, settings: Settings, models: list[Model], cap: float, datapoints: int
    ) -> None:
        self.settings = settings
        self._cache_tools = settings.cache and settings.tools.replays
        self.broker = LocalBroker(
            cap, ToolResults(Database(settings.store_folder), settings.cache_days) if self._cache_tools else None
        )
        self.integrations = target.integrations()
        self.prices = PriceBook(settings.prices, (*models, *settings.scorer.models, *agent.harness_models))
        searched = [point for point in settings.dataset if not settings.held_out(point)]
        random.Random(settings.seed).shuffle(searched)
        self.points, self._to_measure = searched[:datapoints], searched[: max(datapoints, _MOST_MEASURED)]
        self.baseline: list[Report] = []
        self.tried = {model.label: Tried(model) for model in models}
        self.scored: tuple[Datapoint, Report] | None = None
        self.reports: list[Report] = []
        """Of every run of the agent."""
        self.needs_models = False
        """The agent builds its clients from `model_for`, and can't run as written."""
        self.notes: list[str] = []
        self.no_proposal: str | None = None
        """Why no models could be proposed."""
        self.problems: list[str] = []
        """Those that only the later datapoints showed."""
        self.no_signal: str | None = None
        """Why the scores can't tell good from bad."""
        self._proposable: dict[str, Model] = {}
        self._target, self._agent = target, agent
        self._numbers = itertools.count()
        self._outputs: list[tuple[Datapoint, Report]] = []
        self._spans = _tracing.Spans()
        self._has_scorer = self._done = False

    def perform(self, *, has_scorer: bool) -> None:
        self._has_scorer = has_scorer
        load_list_prices()
        with hooked(self.integrations), self._spans.searching("check") as self._span:
            run_on_own_loop(self)
        if not self._done:
            raise KeyboardInterrupt

    async def run(self) -> None:
        for point in self.points:
            self.baseline.append(await self._run_agent(Job(point, {}, BASELINE, surveyed=True)))
        self.needs_models = not self._outputs and any(report.asked_roles for report in self.baseline)
        turns = asyncio.Semaphore(self.settings.concurrency)
        await asyncio.gather(*(self._try(tried, turns) for tried in self.tried.values()))
        if self.settings.lineup.proposing:
            try:
                await self._propose()
            except UsageError as error:
                self.no_proposal = str(error)
        if self._outputs:
            point, ran = self._outputs[0]
            if not self.settings.labelled:
                point = dataclasses.replace(point, expected=self.settings.scorer.label(ran.output, ran.details))
            self.scored = point, await self._score(point, ran)
            is_priced = all(report.trial and report.trial.cost is not None for report in self.reports)
            if self._has_scorer and not self.needs_models and (is_priced or not self.settings.needs_prices):
                self.no_signal = None if self.crashes() else await self._look_for_signal()
        self._done = True

    async def _look_for_signal(self) -> str | None:
        settings = self.settings
        signal = Signal(settings.dataset, settings.goal, labelled=settings.labelled)
        today = await self._measure({}, signal)
        scores = _scores(today)
        ungraded = [trial for _, trial in today if trial.cause in UNGRADED]
        if 2 * len(ungraded) > len(today):
            return explain_ungraded(ungraded[0].error)
        if len(scores) < _FEWEST_MEASURED or (flaw := signal.why_useless(scores)) is None:
            return None
        called = (role for report in self.baseline if report.trial for role in report.trial.role_costs)
        searched = settings.lineup.roles or dict.fromkeys(called, settings.lineup.for_every_role)
        for label, tried in self.tried.items() if settings.labelled else ():
            roles = [role for role, listed in searched.items() if label in listed]
            if roles and tried.status == "ok":
                theirs = _scores(await self._measure(dict.fromkeys(roles, label), signal))
                if theirs and signal.why_useless(theirs) is None:
                    return None
        point, worst = min(today, key=lambda each: math.inf if each[1].score is None else each[1].score)
        return explain(flaw, fmean(scores.values()), worst, point.expected, labelled=settings.labelled)

    async def _measure(self, labels: dict[str, str], signal: Signal) -> list[tuple[Datapoint, Trial]]:
        """Scores a combo on one datapoint after another, until the matter is clear or the money is gone."""
        measured: list[tuple[Datapoint, Trial]] = []
        for point in self._to_measure:
            point, report = await self._scored_run(point, labels)
            if report.verdict and report.verdict.kind == "fatal":
                self.problems.append(report.verdict.message)
            if report.trial is None:
                break
            measured.append((point, report.trial))
            scores = _scores(measured)
            is_clear = signal.surely_useful(scores) or signal.surely_useless(scores)
            if is_clear or (not scores and len(measured) >= _FEWEST_MEASURED):
                break
        return measured

    async def _scored_run(self, point: Datapoint, labels: dict[str, str]) -> tuple[Datapoint, Report]:
        """Returns the datapoint too, since without labels it gets its expected answer here."""
        ran = None if labels else next((report for at, report in self._outputs if at.id == point.id), None)
        if not self.settings.labelled:
            ran = ran or await self._trial(self._agent, Job(point, {}, BASELINE, purpose=_UNSCORED))
            if ran.verdict is not None:
                return point, ran if ran.trial is None else Job(point, {}).unrun(ran.verdict)
            point = dataclasses.replace(point, expected=self.settings.scorer.label(ran.output, ran.details))
        elif ran:
            return self.scored if self.scored and self.scored[0] is point else (point, await self._score(point, ran))
        job = Job(point, labels, None if labels else BASELINE, details=self._expected(ran))
        return point, await self._trial(self._agent, job)

    async def _score(self, point: Datapoint, ran: Report) -> Report:
        return await self._trial(
            Agent(lambda input: ran.output), Job(point, {}, details={**ran.details, **self._expected(ran)})
        )

    def _expected(self, ran: Report | None) -> dict[str, Any]:
        """Without labels, the writes of today's agent are part of the expected answer."""
        return {} if self.settings.labelled or not ran else {"expected_writes": writes_of(ran.details["tool_calls"])}

    def crashes(self) -> list[str]:
        """How the agent failed as written. A guardrail that trips on some inputs is no failure."""
        failures = []
        for point, report in zip(self.points, self.baseline, strict=True):
            may_block = expects_a_block(point.expected) if self.settings.labelled else bool(self._outputs)
            if (problem := failure(report)) and not (may_block and is_block(report.verdict)):
                failures.append(problem)
        return [] if self.needs_models else failures

    async def _propose(self) -> None:
        ladder, runs = Ladder(self._agent, self.prices), dict[str, Report]()
        self._proposable = ladder.models

        async def run(labels: dict[str, str]) -> Report:
            report = await self._trial(self._agent, Job(self._busiest(), labels, purpose=_UNSCORED))
            return runs.setdefault(next(iter(labels.values())), report)

        trials = [report.trial for report in self.baseline if report.trial]
        calls = (call for trial in trials for call in trial.calls if not call.scoring)
        if roles := dict.fromkeys(call.role for call in calls if call.kind == "chat"):
            endpoints = functools.reduce(
                with_endpoints, (report.own_endpoints for report in self.baseline), dict[str, str]()
            )
            self.settings.lineup.set_roles(await ladder.propose(trials, roles, endpoints, run))
        self.notes += ladder.notes
        for label in ladder.rungs:
            self.tried[label] = Tried(ladder.models[label], trial=runs[label].trial)
            self.reports.append(runs[label])
            self._hear(self.tried[label], runs[label])

    async def _try(self, tried: Tried, turns: asyncio.Semaphore) -> None:
        lineup, label = self.settings.lineup, tried.model.label
        try:
            endpoint = tried.model.endpoint()
            self._agent.check_model(tried.model)
        except RolecastError as error:
            tried.problem = str(error)
            return
        labels = {name: label for name, listed in lineup.roles.items() if label in listed}
        async with turns:
            # No cap can hold an agent that loops on a model with no price, so that one only gets a question.
            uncapped = self.settings.needs_prices and endpoint is not None and not self.prices.for_model(tried.model)
            if (labels or label in lineup.for_every_role) and not uncapped:
                every_role = label if self.needs_models or not labels else None
                report = await self._run_agent(Job(self._busiest(), labels, every_role=every_role))
                tried.trial = report.trial
                self._hear(tried, report)
            if not tried.answered and tried.problem is None and endpoint is not None:  # The agent didn't get to it.
                question = Agent(lambda input: complete(tried.model, "Reply with: OK"))
                self._hear(tried, await self._trial(question, Job(self.points[0], {}, purpose=_UNSCORED)))

    def _hear(self, tried: Tried, report: Report) -> None:
        calls = report.trial.calls if report.trial else ()
        labels = {model.label for model in tried.model._members}
        tried.answered = any(call.model in labels and call.error is None for call in calls)
        # What also fails as written is no fault of this model's, and is reported once, as the agent's.
        reported = [] if self.needs_models else map(failure, self.baseline)
        if failure(report) not in reported or (report.verdict and report.verdict.kind == "cut_off"):
            tried.problem = failure(report)

    def _busiest(self) -> Datapoint:
        """The datapoint on which most roles were called."""
        roles = [len(report.trial.role_costs) if report.trial else 0 for report in self.baseline]
        return self.points[roles.index(max(roles))]

    async def _run_agent(self, job: Job) -> Report:
        """Scoring comes apart, so that a broken scorer hides nothing else."""
        job.purpose, job.watched = _UNSCORED, True
        report = await self._trial(self._agent, job)
        self.reports.append(report)
        if report.verdict is None:
            self._outputs.append((job.datapoint, report))
        return report

    async def _trial(self, agent: Agent, job: Job) -> Report:
        settings, executor = self.settings, LocalExecutor()
        workload = Workload(
            study="check",
            target=self._target,
            agent=agent,
            concurrency=1,
            scorer=settings.scorer,
            models=self._proposable | {label: tried.model for label, tried in self.tried.items()},
            strategies={},
            prices=self.prices,
            needs_prices=False,
            limits=settings.limits,
            failure_score=float(settings.goal.failure_score),
            cache=False,
            search_span=self._span,
            listener=self._spans,
            tools=settings.tools,
            volatile=settings.volatile,
            patterns=settings.roles,
            cache_tools=self._cache_tools,
        )
        job.number = next(self._numbers)
        await executor.start(workload, self.broker)
        try:
            return await executor.run(job)
        finally:
            await executor.close()


def _scores(measured: list[tuple[Datapoint, Trial]]) -> dict[str, float]:
    return {point.id: trial.score for point, trial in measured if trial.score is not None}


def failure(report: Report) -> str | None:
    if report.verdict is None:
        return None
    cut_off = report.verdict.kind == "cut_off"
    return "Its calls don't fit what the check may spend. Raise --check-budget." if cut_off else report.verdict.message
