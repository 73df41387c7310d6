"""A study's datapoints in their order, and the trials that each combo still lacks on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rolecast._engine.domain.records import BASELINE, Datapoint, Trial
from rolecast._engine.domain.selector import Observation
from rolecast._engine.domain.space import Combo
from rolecast._engine.search.dispatch import Work
from rolecast._engine.search.executor import Job
from rolecast._engine.search.settings import Settings
from rolecast._engine.store.snapshot import TrialRow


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
