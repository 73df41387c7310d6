"""Trials gathered by combo, with their intervals and the share of a winner's score that may be luck.

The highest of many noisy means is too high. The combos that could have won instead, its rivals, give two lower bounds
that allow for this, and the tighter is used: the winner's own bound with the chance of a miss shared among the rivals,
and the least that one of them is likely to be worth, since the winner is no worse than a rival drawn at random.
"""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

from rolecast._analysis.records import Comparison, Difference
from rolecast._engine.domain.records import BASELINE, Phase
from rolecast._engine.domain.selector import Combo, Goal, Space
from rolecast._engine.store.snapshot import StudySnapshot, TrialRow

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
_COLUMNS = ("datapoints", "scores", "costs", "latencies", "raised", "first_trials")

TAIL = 0.025
"""The chance of a miss on each side of a 95% interval."""
_BORROWED = 2
"""How many datapoints' worth of the study's variance steadies that of a combo, which may have had only a few."""
_CONTINUITY = 0.3
"""Between Clopper and Pearson's interval (0), which is too wide, and Jeffreys' (0.5), which misses near the ends."""

_SWEEPS = 60

_SHARED_TAIL = 0.035
"""The chance of a miss that rivals share. It can exceed `TAIL` because a lucky winner's interval is seldom too low."""
_LOOKS = 3
"""A search that ends before the data does may have ended on a lucky streak, which is like so many separate tries."""


@dataclass(frozen=True)
class Measurements:
    """One combo's values on each datapoint that it was scored on. An unknown cost is NaN."""

    datapoints: Ints
    """Places in the study's order, ascending."""
    scores: Floats
    costs: Floats
    latencies: Floats
    raised: Floats
    """The share of its runs that failed or blocked their input."""
    first_trials: Ints
    """For each datapoint, the index of its first scored trial."""
    role_costs: dict[str, Floats]
    holes: Ints
    """The places of the datapoints on which it was only ever unavailable."""
    trials: int
    failures: int
    unavailable: int
    unread: int = 0
    unsure: int = 0
    refusal: int | None = None
    """If a provider refused a call in every trial, the index of one. Such a combo has no values."""

    def __len__(self) -> int:
        return len(self.datapoints)

    @cached_property
    def score(self) -> float:
        return _mean(self.scores)

    @cached_property
    def cost(self) -> float | None:
        return None if math.isnan(cost := _mean(self.costs)) else cost

    @cached_property
    def latency(self) -> float:
        return _mean(self.latencies)

    @property
    def can_win(self) -> bool:
        return len(self) > 0 and 2 * self.unavailable <= self.trials

    @property
    def never_worked(self) -> bool:
        return self.failures + self.unavailable == self.trials

    def shared(self, other: Measurements) -> tuple[Ints, Ints]:
        """Where the datapoints that both were scored on lie in each."""
        _, mine, theirs = np.intersect1d(self.datapoints, other.datapoints, assume_unique=True, return_indices=True)
        return mine, theirs

    def loss_to(self, other: Measurements) -> float:
        """How far it scores below the other, on the datapoints that they share if there are any."""
        mine, theirs = self.shared(other)
        return _mean(other.scores[theirs] - self.scores[mine]) if len(mine) else other.score - self.score

    def on(self, rows: Ints) -> Measurements:
        """Only these of its values. The counts of trials stay those of the whole."""
        role_costs = {role: costs[rows] for role, costs in self.role_costs.items()}
        return replace(self, role_costs=role_costs, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def since(self, start: int) -> Measurements:
        """Only the datapoints from this place on."""
        if not start:
            return self
        return replace(self.on(np.flatnonzero(self.datapoints >= start)), holes=self.holes[self.holes >= start])

    def joined(self, other: Measurements, offset: int) -> Measurements:
        """With the values of another phase, whose places start at `offset`."""
        both = self, replace(other, datapoints=other.datapoints + offset, holes=other.holes + offset)
        role_costs = {
            role: np.concatenate([each.role_costs.get(role, np.zeros(len(each))) for each in both])
            for role in self.role_costs | other.role_costs
        }
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in both]) for name in (*_COLUMNS, "holes")
        }
        return replace(self, role_costs=role_costs, **columns)


def role_costs(roles: Iterable[str], measured: Measurements) -> dict[str, float | None]:
    """The mean cost of each of `roles`, and of any other role that was called."""
    if not len(measured):
        return {}
    costs: dict[str, float | None] = dict.fromkeys(roles, 0.0)
    for role in sorted(measured.role_costs):
        dollars = _mean(measured.role_costs[role])
        # Unpriced calls add nothing to their role's dollars, which must not pass for free.
        costs[role] = None if measured.cost is None and not dollars else dollars
    return costs


def covering(roles: Iterable[str], called: str) -> str | None:
    """The role whose model serves calls under this name, as `research` does for `research/model`."""
    return max((role for role in roles if f"{called}/".startswith(f"{role}/")), key=len, default=None)


def _mean(values: Floats) -> float:
    return math.fsum(values.tolist()) / len(values) if len(values) else math.nan


class _Gathering:
    def __init__(self) -> None:
        self.values = array("d")
        self.role_costs: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self.scored = self.failures = self.unread = self.unsure = 0
        self.refused: list[int] = []
        self.unavailable: list[int] = []

    def add(self, row: TrialRow, place: int) -> None:
        if row.score is None:
            self.unavailable.append(place)
            return
        cost = math.nan if row.cost is None else row.cost
        self.values.extend((place, row.index, row.score, cost, row.latency, row.cause is not None))
        for role, dollars in row.role_costs.items():
            self.role_costs[role].extend((self.scored, dollars))
        self.scored += 1
        self.failures += row.status == "failed"
        if row.status == "failed" and row.cause == "rejected" and row.combo != BASELINE:
            self.refused.append(row.index)
        self.unread += row.doubt == "unread"
        self.unsure += row.doubt == "unsure"

    def finish(self) -> Measurements:
        places, indices, *columns = np.array(self.values).reshape(-1, 6).T
        datapoints, first, cell, repeats = np.unique(places, return_index=True, return_inverse=True, return_counts=True)
        scores, costs, latencies, raised = (np.bincount(cell, column) / repeats for column in columns)
        role_costs = {}
        for role, pairs in self.role_costs.items():
            trial, dollars = np.array(pairs).reshape(-1, 2).T
            role_costs[role] = np.bincount(cell[trial.astype(np.intp)], dollars, len(datapoints)) / repeats
        measured = Measurements(
            datapoints.astype(np.intp),
            scores,
            costs,
            latencies,
            raised,
            indices[first].astype(np.intp),
            role_costs,
            np.array(sorted(set(self.unavailable) - set(datapoints.tolist())), dtype=np.intp),
            self.scored + len(self.unavailable),
            self.failures,
            len(self.unavailable),
            self.unread,
            self.unsure,
        )
        if self.scored and len(self.refused) == self.scored:  # That says nothing of how well its models would answer.
            return replace(measured.on(np.array([], dtype=np.intp)), refusal=self.refused[0])
        return measured


def gather(snapshot: StudySnapshot) -> dict[Phase, dict[Combo, Measurements]]:
    """Combos come in the space's order, so that nothing depends on which trial happened to end first."""
    places: dict[Phase, dict[str, int]] = {
        "search": {datapoint.id: place for place, datapoint in enumerate(snapshot.datapoints)},
        "holdout": {datapoint.id: place for place, datapoint in enumerate(snapshot.holdout)},
    }
    gathered = {phase: defaultdict[Combo, _Gathering](_Gathering) for phase in places}
    for row in snapshot.rows():
        # A stored study may hold copies of a datapoint, as `id-2`. They are repeats of it, and no further evidence.
        known = places[row.phase]
        if (place := known.get(row.datapoint.partition("-")[0], known.get(row.datapoint))) is not None:
            gathered[row.phase][row.combo].add(row, place)
    return {
        phase: {key: combos[key].finish() for key in sorted(combos, key=lambda key: (isinstance(key, tuple), key))}
        for phase, combos in gathered.items()
    }


@dataclass(frozen=True)
class Scale:
    """The range that a study's scores lie in, and how much they vary within a combo."""

    low: float
    high: float
    span: float
    """The distance from a bad score to a good one."""
    dispersion: float
    """The variance, as a share of the most that the range allows: 1 for pass-or-fail scores."""
    variance: float
    step: float = 0.0
    """How far any one score may be from the usual one, even where none has been yet. 0 if that isn't known."""

    @classmethod
    def of(cls, combos: Iterable[Floats], *, against_today: bool = False) -> Scale:
        """Scores `against_today` are 0 for a worse answer than today's, 1 for one as good and 2 for a better one."""
        samples = [scores for scores in combos if len(scores)]
        low, high, span = _range(np.concatenate(samples) if samples else np.zeros(1))
        if against_today:
            low, high, span = min(low, 0.0), 2.0, 1.0
        step = span * against_today
        squares = sum(float(scores.var()) * len(scores) for scores in samples)
        most = sum(float((scores.mean() - low) * (high - scores.mean())) * len(scores) for scores in samples)
        if squares <= 1e-20 * span**2:  # Nothing has varied yet, which doesn't show that nothing can.
            return cls(low, high, span, 1.0, span**2 / 4, step)
        variance = squares / sum(len(scores) - 1 for scores in samples)
        return cls(low, high, span, min(1.0, squares / most), variance, step)

    @property
    def is_unit(self) -> bool:
        return (self.low, self.high) == (0, 1)

    @property
    def pass_or_fail(self) -> bool:
        return self.dispersion > 0.999

    def _most_variance(self, mean: float) -> float:
        return max(0.0, (mean - self.low) * (self.high - mean))

    def dispersion_of(self, samples: Iterable[Floats]) -> float:
        """The dispersion within these combos, steadied by the study's."""
        total, freedom = _BORROWED * self.dispersion, _BORROWED
        for scores in samples:
            if (most := self._most_variance(float(scores.mean()))) > 1e-12 * self.span**2:
                total += float(scores.var()) * len(scores) / most
                freedom += len(scores) - 1
        return min(1.0, total / freedom)

    def interval(
        self, scores: Floats, lower_tail: float = TAIL, upper_tail: float = TAIL, alike: float = 0.0, freedom: int = 0
    ) -> tuple[float, float]:
        """A binomial interval on the number of pass-or-fail trials that would be as precise as these scores.

        It leans away from the ends of the range, as a mean near one must, and is Student's interval far from them.
        `alike` is a least dispersion to assume, which is known with `freedom` more degrees of freedom.
        """
        mean, size = math.fsum(scores.tolist()) / len(scores), len(scores) / max(self.dispersion_of([scores]), alike)
        freedom = 0 if self.pass_or_fail else freedom + len(scores) - 1 + _BORROWED
        width = self.high - self.low
        share = min(max((mean - self.low) / width, 0.0), 1.0)
        below, above = _reach(share, size, freedom, lower_tail), _reach(1 - share, size, freedom, upper_tail)
        # A run of ties is no surer than a run of passes.
        down, up = (self.step and self.step * _reach(1.0, len(scores), 0, tail) for tail in (lower_tail, upper_tail))
        return max(self.low, mean - max(below * width, down)), min(self.high, mean + max(above * width, up))

    def floor(self, mean: float, variance: float, freedom: int) -> float:
        """The lower end of the 95% interval for a quantity that is known by its mean and variance."""
        most, width = self._most_variance(mean), self.high - self.low
        if not most or variance <= 1e-20 * self.span**2:
            return mean
        return mean - _reach((mean - self.low) / width, most / variance, freedom, TAIL) * width

    def error(self, gaps: Floats) -> float:
        """The standard error of a mean of score differences.

        One more disagreement is imagined, or two combos that agreed on a few datapoints would be certain to be equal.
        """
        repeated = 1 - (len(np.unique(gaps)) - 1) / len(gaps)
        imagined = self.span**2 if self.pass_or_fail else 2 * self.variance * repeated
        return math.sqrt(float(gaps.var()) * len(gaps) + imagined) / len(gaps)

    def difference(self, gaps: Floats, lower_tail: float = TAIL, upper_tail: float = TAIL) -> Difference:
        mean, error, width = float(gaps.mean()), self.error(gaps), self.high - self.low
        below, above = (student(len(gaps), tail) * error for tail in (lower_tail, upper_tail))
        return Difference(mean, (max(-width, mean - below), min(width, mean + above)))


def _reach(share: float, size: float, freedom: int, tail: float) -> float:
    """How far below a `share` of passes in `size` trials the truth may lie. A known variance has `freedom` 0."""
    if share == 0:
        return 0.0
    if freedom:
        size *= (special.ndtri(tail) / student(freedom, tail)) ** 2
    bound = special.betaincinv(share * size + _CONTINUITY, (1 - share) * size + 1 - _CONTINUITY, tail)
    return max(0.0, share - float(bound))


def _range(scores: Floats) -> tuple[float, float, float]:
    """Bounds for the scores, and their span. A side on which they show no bound gets one too far away to matter."""
    least, most = float(scores.min()), float(scores.max())
    if least >= 0 and most <= 1:
        return 0.0, 1.0, 1.0
    if least == most:
        return min(least, 0.0), max(most, 0.0), abs(most)
    span = most - least

    def margin(extreme: float) -> float:
        return 0.0 if extreme == 0 or np.count_nonzero(scores == extreme) > 1 else 10 * span

    return least - margin(least), most + margin(most), span


def student(freedom: float, tail: float = TAIL) -> float:
    return -float(special.stdtrit(freedom, tail))


def plain_difference(gaps: Floats, upper_tail: float = TAIL) -> Difference:
    """Student's interval, for two or more differences in cost or latency."""
    mean, error = float(gaps.mean()), float(gaps.std(ddof=1)) / math.sqrt(len(gaps))
    below, above = (student(len(gaps) - 1, tail) * error for tail in (TAIL, upper_tail))
    return Difference(mean, (mean - below, mean + above))


def comparison(score: Difference, one: Measurements, other: Measurements, saving_tail: float = TAIL) -> Comparison:
    """Of two combos' values on the same datapoints."""
    costs, latencies = one.costs - other.costs, one.latencies - other.latencies
    cost = None if np.isnan(costs).any() else plain_difference(costs, saving_tail)
    return Comparison(score, cost, plain_difference(latencies, saving_tail), len(one))


@dataclass(frozen=True)
class Split:
    """A least-squares fit of score = combo + datapoint, so that a combo isn't judged by which datapoints it met."""

    qualities: Floats
    """Each combo's mean, as if it had met every datapoint."""
    noise: float
    """The variance of what neither explains."""
    spread: float
    """The variance of the combos' true qualities."""
    spread_error: float
    """The standard error that `spread` would have among equal combos."""

    @classmethod
    def of(cls, measurements: Sequence[Measurements]) -> Split:
        counts = np.array([len(measured) for measured in measurements])
        row = np.repeat(np.arange(len(measurements)), counts)
        _, column, met = np.unique(
            np.concatenate([measured.datapoints for measured in measurements]), return_inverse=True, return_counts=True
        )
        scores = np.concatenate([measured.scores for measured in measurements])
        difficulty = np.bincount(column, scores) / met
        within = float(np.square(scores - difficulty[column]).sum())
        for _ in range(_SWEEPS):
            qualities = np.bincount(row, scores - difficulty[column]) / counts
            difficulty = np.bincount(column, scores - qualities[row]) / met
        residual = float(np.square(scores - qualities[row] - difficulty[column]).sum())
        # Henderson's method of moments for unbalanced designs.
        pairs, others = max(len(scores) - len(met), 1), len(measurements) - 1
        noise = residual / (pairs - others) if pairs > others else within / pairs
        spread = max(0.0, (within - residual - others * noise) / pairs)
        return cls(qualities + difficulty.mean(), noise, spread, noise * (2 * others) ** 0.5 / pairs)


def model_effects(space: Space, measurements: Mapping[Combo, Measurements]) -> dict[str, dict[str, float]]:
    """Role to label to the score that the model adds to the role's average, other roles and datapoints being equal."""
    grid = {key: measured for key, measured in measurements.items() if isinstance(key, tuple) and measured.can_win}
    if not grid:
        return {}
    split = Split.of(list(grid.values()))
    counts = np.array([len(measured) for measured in grid.values()])
    # Roles interact, so even a combo that is measured exactly tells only so much about its models.
    variances = split.noise / counts + split.spread / 4
    weights = variances.min() / variances if variances.min() > 0 else np.ones(len(grid))
    choices = np.array(list(grid))
    tried = [np.unique(column) for column in choices.T]
    design = np.hstack([column[:, None] == models for column, models in zip(choices.T, tried, strict=True)])
    centred = design - np.average(design, axis=0, weights=weights)
    root = np.sqrt(weights)
    target = split.qualities - np.average(split.qualities, weights=weights)
    fitted = np.linalg.lstsq(centred * root[:, None], target * root, rcond=1e-8)[0]
    by_role = np.split(fitted, np.cumsum([len(models) for models in tried])[:-1])
    return {
        role: {options[i].label: float(effect) for i, effect in zip(models, effects - effects.mean(), strict=True)}
        for role, options, models, effects in zip(space.roles, space.candidates, tried, by_role, strict=True)
    }


class WinnersCurse:
    """Widens the intervals of the winner and its rivals, and marks down their scores, for the luck in the pick."""

    def __init__(
        self, winner: Combo | None, entrants: Mapping[Combo, Measurements], goal: Goal, scale: Scale, datapoints: int
    ) -> None:
        self._scale, self._tail, self._floor, self._dispersion = scale, TAIL, -math.inf, 0.0
        self._rivals: dict[Combo, Measurements] = {}
        self._overestimates: dict[Combo, float] = {}
        if winner is None:
            return
        best = entrants[winner]
        behind = {key: _behind(best, measured, goal, scale) for key, measured in entrants.items()}
        # The luckiest of so many equals leads a typical one by about this many standard errors.
        usual_lead = math.sqrt(math.log(len(entrants)))
        rivals = {key: entrants[key] for key, errors in behind.items() if errors <= math.sqrt(2) * usual_lead + 1}
        if len(rivals) > 1:
            self._rivals = rivals
            self._pool(list(rivals.values()))
            close = [entrants[key] for key, errors in behind.items() if errors <= usual_lead + 1]
            looks = _LOOKS if len(best) + best.unavailable < datapoints else 1
            self._tail = min(TAIL, _SHARED_TAIL / (looks * _chances(best, close)))

    def _pool(self, rivals: list[Measurements]) -> None:
        split = Split.of(rivals)
        self._dispersion = self._scale.dispersion_of(measured.scores for measured in rivals)
        scores = np.concatenate([measured.scores for measured in rivals])
        datapoints = np.concatenate([measured.datapoints for measured in rivals])
        if (count := len(np.unique(datapoints))) > 1:
            # Errors on one datapoint go together, so datapoints are the independent units.
            totals = np.bincount(datapoints, scores - scores.mean())
            variance = float(np.square(totals).sum()) * count / (count - 1) / len(scores) ** 2
            variance += split.spread + split.spread_error
            self._floor = self._scale.floor(float(scores.mean()), variance, count - 1)
        if split.noise > 0:
            errors = split.noise / np.array([len(measured) for measured in rivals])
            spread = split.spread + split.spread_error / 2  # Few rivals can't show that they are all equal.
            centre = np.average(split.qualities, weights=1 / (errors + spread))
            overestimate = (split.qualities - centre) * errors / (errors + spread)
            self._overestimates = dict(zip(self._rivals, np.maximum(overestimate, 0).tolist(), strict=True))

    def tail(self, key: Combo) -> float:
        """The chance of a miss to allow on the side where this combo may be flattered."""
        return self._tail if key in self._rivals else TAIL

    def interval(self, key: Combo, measured: Measurements) -> tuple[float, float]:
        scale, scores = self._scale, measured.scores
        if key not in self._rivals:
            return scale.interval(scores)
        # Only a combo that luck has lifted can spare some of its upper tail.
        low, high = scale.interval(scores, upper_tail=2 * TAIL - self._tail if self.overestimate(key) else TAIL)
        # A lucky combo has met few of its bad cases, so its rivals know its variance better than it does.
        own = scale.interval(scores, self._tail, alike=self._dispersion, freedom=len(self._rivals) - 1)[0]
        return min(low, max(self._floor, own)), high

    def overestimate(self, key: Combo) -> float:
        """How far the combo's mean is expected to fall on new data, by empirical Bayes among the rivals."""
        return self._overestimates.get(key, 0.0)


def _behind(winner: Measurements, other: Measurements, goal: Goal, scale: Scale) -> float:
    """By how many standard errors the other combo's score fell short of winning."""
    mine, theirs = winner.shared(other)
    if not len(mine):
        return 0.0
    gaps = winner.scores[mine] - other.scores[theirs]
    handicap = (other.score - goal.utility(other)) - (winner.score - goal.utility(winner))
    return (float(gaps.mean()) + handicap - goal.margin) / scale.error(gaps)


def _chances(winner: Measurements, close: list[Measurements]) -> float:
    """How many tries it took to find a score as high as the winner's.

    A score that several combos reach took fewer, though no fewer than the cheaper combos, which would have won a tie.
    """
    as_high = sum(measured.score >= winner.score and len(measured) >= len(winner) for measured in close)
    cheaper = sum((measured.cost or 0, measured.latency) < (winner.cost or 0, winner.latency) for measured in close)
    return max(len(close) / as_high, cheaper + 1)
