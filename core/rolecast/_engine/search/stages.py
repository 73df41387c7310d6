"""Which trials to run: the schedule of those that have run, and the stages that supply more."""

from __future__ import annotations

import contextvars
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.inside import complete
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.scope import Scope, entered
from rolecast._engine.domain.models import AS_WRITTEN, Model
from rolecast._engine.domain.records import BASELINE, Call, Datapoint, Trial
from rolecast._engine.domain.selector import (
    Baseline,
    Combo,
    Limits,
    Observation,
    Problem,
    Proposal,
    Selector,
)
from rolecast._engine.search.continuing import digest
from rolecast._engine.search.executor import Job, Workload
from rolecast._engine.search.local_executor import UserCall, Workers
from rolecast._engine.search.settings import Lineup, Settings
from rolecast._engine.search.supervisor import TrialSupervisor
from rolecast._engine.store.snapshot import TrialRow
from rolecast._engine.store.study import Study
from rolecast._util.errors import (
    RolecastError,
    SearchError,
    Unavailable,
)

BASELINE_SHARE = 0.2  # Of a budget, while the selector still wants trials.
_HOLDOUT_SHARE = 0.5
_HOLDOUT_MARGIN = 1.15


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


class Chooser:
    """Asks the selector for proposals, tells it the trials, and records its winner."""

    def __init__(self, selector: Selector, problem: Problem, study: Study, datapoints: list[str]) -> None:
        self.space = problem.space
        self.leader: Combo | None = None
        """As of the last look."""
        self._selector, self._problem, self._study, self._datapoints = selector, problem, study, datapoints
        self._told = 0
        self._asking = False  # Stays true if the search is interrupted then, as the selector's thread runs on.
        selector.start(problem)

    async def ask(self) -> Proposal | None:
        if not self._selector.blocking:
            return self._selector.ask()
        step, workers = UserCall(contextvars.copy_context()), Workers()
        step.on_thread(self._selector.ask, workers)
        workers.close()
        self._asking = True
        await step.wait()
        self._asking = False
        if step.error is not None:
            raise step.error
        proposal: Proposal | None = step.value
        return proposal

    def tell(self, observation: Observation) -> None:
        if not self._asking:
            self._selector.tell(observation)
            self._told += 1

    def finalists(self) -> list[Combo]:
        return [] if self._asking else self._selector.finalists()

    def look(self) -> None:
        self.leader = self._selector.best()

    def decide(self) -> Combo | None:
        """Put the winner and the findings in the study's outcome."""
        design, outcome = self._study.design, self._study.outcome
        if not self._asking:
            # A selector's pick in a close race depends on the way that it came. With nothing new, the last one stands.
            question = (design.goal, design.roles, design.contenders, design.selector, design.repeats)
            basis = digest([repr((question, self._problem.seed, self._datapoints, self._told))])
            if outcome.last_choice.get("basis") != basis:
                best = self._selector.best()
                outcome.last_choice = {"basis": basis, "winner": None if best is None else self.name(best)}
            self.leader = design.locate(outcome.last_choice["winner"])
            findings = self._selector.findings()
            outcome.findings = {title: list(map(self.name, combos)) for title, combos in findings.items()}
        outcome.recommended = None if self.leader is None else self.name(self.leader)
        return self.leader

    def name(self, combo: Combo) -> str | dict[str, str]:
        return combo if isinstance(combo, str) else self.space.labels(combo)


class Listed:
    """A stage whose work is known beforehand."""

    def __init__(self, name: str, batches: Iterable[Sequence[Work]], reserve: Reserve | None = None) -> None:
        self.name = name
        self._batches = filter(None, batches)
        self._reserve = reserve or Reserve()

    async def more(self) -> Sequence[Work]:
        return next(self._batches, ())

    def reserve(self, running: int) -> Reserve:
        return self._reserve


class Selecting:
    """The stage that follows the selector.

    The baseline keeps pace with the furthest combo, so the two can be compared whenever the search ends.
    """

    name = "searching"

    def __init__(
        self, schedule: Schedule, chooser: Chooser, settings: Settings, spending: Mapping[str, float], kept_back: float
    ) -> None:
        self.kept_back = kept_back
        self._schedule, self._chooser, self._settings, self._spending = schedule, chooser, settings, spending
        self._baseline_next = 0
        searched = (1 << schedule.searched) - 1
        seen = (totals.seen & searched for combo, totals in schedule.totals.items() if combo != BASELINE)
        self._furthest = max(seen, default=0).bit_length()

    async def more(self) -> Sequence[Work]:
        schedule = self._schedule
        while self._baseline_is_due():
            self._baseline_next += 1
            if work := schedule.work(BASELINE, self._baseline_next - 1):
                return work
        proposal = await self._chooser.ask()
        if proposal is None:
            return ()
        work = schedule.work(proposal.combo, proposal.datapoint) if 0 <= proposal.datapoint < schedule.searched else []
        if not work:
            raise SearchError(f"The selector proposed {proposal}, which is out of range or already measured.")
        self._furthest = max(self._furthest, proposal.datapoint + 1)
        return work

    def reserve(self, running: int) -> Reserve:
        holdout = self._for_holdout()
        has_a_pick = running or any(total.scored for combo, total in self._schedule.totals.items() if combo != BASELINE)
        return holdout._replace(dollars=holdout.dollars + self.kept_back) if has_a_pick else Reserve()

    def _for_holdout(self) -> Reserve:
        """What measuring the leader and the baseline on the holdout will take."""
        schedule, settings = self._schedule, self._settings
        held = len(schedule.datapoints) - schedule.searched
        if not held:
            return Reserve()
        totals = schedule.totals
        leader = totals.get(self._chooser.leader) if self._chooser.leader is not None else None
        each = leader.mean_outlay if leader else max((total.mean_outlay for total in totals.values()), default=0.0)
        baselines = settings.baseline + (not settings.labelled)
        each += totals[BASELINE].mean_outlay * baselines if BASELINE in totals else 0.0
        dollars = min(held * each * _HOLDOUT_MARGIN, _HOLDOUT_SHARE * (settings.budget or 0.0))
        trials = min(held * settings.repeats * (1 + settings.baseline), _HOLDOUT_SHARE * (settings.limits.trials or 0))
        return Reserve(dollars, int(trials))

    def _baseline_is_due(self) -> bool:
        schedule, settings = self._schedule, self._settings
        if not settings.baseline or self._baseline_next >= min(self._furthest, schedule.searched):
            return False
        if settings.budget is None or not self._baseline_next:
            return True
        totals = schedule.totals.get(BASELINE)
        if totals is None:
            return False
        in_flight = max(self._baseline_next - totals.datapoints, 0)
        bill = self._spending["baseline"] + (in_flight + 1) * totals.mean_outlay
        return bill <= BASELINE_SHARE * settings.budget


def describe_baseline(trials: Sequence[Trial], lineup: Lineup, prices: PriceBook) -> Baseline:
    by_role: dict[str, list[Call]] = {role: [] for role in lineup.dimensions}
    for call in (call for trial in trials for call in trial.calls):
        if call.kind == "chat" and not call.scoring and call.error is None and (role := lineup.dimension_of(call.role)):
            by_role[role].append(call)

    def per_run(costs: Iterable[float | None]) -> float | None:
        listed = list(costs)
        return None if None in listed or not listed else sum(filter(None, listed)) / len(trials)

    def with_model(model: Model, calls: list[Call]) -> float | None:
        if model == AS_WRITTEN:
            return per_run(call.cost for call in calls)
        tariff = prices.for_model(model)
        return per_run(tariff.cost(call.usage) if tariff else None for call in calls)

    models = {role: [lineup.models[label] for label in labels] for role, labels in lineup.dimensions.items()}
    return Baseline(
        tuple(_own_candidate(models[role], calls) for role, calls in by_role.items()),
        tuple(per_run(call.cost for call in calls) for calls in by_role.values()),
        tuple(tuple(with_model(model, calls) for model in models[role]) for role, calls in by_role.items()),
    )


def _own_candidate(models: Sequence[Model], calls: Sequence[Call]) -> int | None:
    if AS_WRITTEN in models:
        return models.index(AS_WRITTEN)
    called = {call.model for call in calls}
    is_todays = (called == {model.id} and not (model.params or model._is_taught) for model in models)
    return next((place for place, matches in enumerate(is_todays) if matches), None)


def completer(workload: Workload, broker: Broker) -> Callable[[str, object], str]:
    unlimited, rounds = dataclasses.replace(workload, limits=Limits()), itertools.count()

    def ask(prompt: str, model: object) -> str:
        round = next(rounds)
        job = Job(Datapoint("", None), {}, "selector", repeat=round, purpose="selector", number=-1 - round)
        supervisor = TrialSupervisor(unlimited, job, broker, stop=lambda: None)
        try:
            with entered(Scope(supervisor.new_run(), {})):
                return complete(workload.models.get(model, model) if isinstance(model, str) else model, prompt)
        except Exception as error:
            if supervisor.verdict is None:
                raise
            kind: type[RolecastError] = SearchError if supervisor.verdict.kind == "fatal" else Unavailable
            raise kind(supervisor.verdict.message) from error

    return ask
