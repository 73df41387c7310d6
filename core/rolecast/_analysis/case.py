"""The case for one combo against the baseline: the claims that a switch needs, and how well each is borne out.

A score test judges a bounded mean by the variance that the values would have if the true mean were at the limit. That
variance comes from the most likely distribution with such a mean (Owen's empirical likelihood), which may put weight
on the worst possible value although it was never seen. On paired passes and failures it is Tango's test, and on
results that never differ it gives about the rule of three. docs/explanation/verdict.md outlines the proof.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np
from scipy import optimize, special

from rolecast._analysis.measurements import TAIL, Floats, Measurements, Scale, comparison
from rolecast._analysis.records import Comparison, Difference
from rolecast._engine.domain.selector import Combo, Goal

PLANNED = 0.045
"""The chance of a wrong switch that a search takes at its planned end, over all its candidates."""
EARLY = 0.005
"""The same at any other moment. It is small because there are many such moments (Haybittle and Peto)."""

PROBABLY, CLEARLY = 1.0, 2.0
"""In standard errors."""

_ROUNDING = 1e-9
_NOTICEABLE = 0.05
"""Seconds. A smaller saving may be the machine's, such as a cold start that only the baseline's first runs met."""
FEWEST_LOSSES = 3  # The rule of three: no proof is possible on fewer datapoints than would allow so many.
_SURE_ENOUGH = 0.8
_MOST_TO_SETTLE = 20_000
"""Datapoints."""

_AT_THE_LIMIT = 1e-7  # Of the values' range. A mean so near differs only by rounding.
_TILTS = (-45.0, 20.0)  # From all weight on the floor, to the weights as seen.
_UNSEEN = 1e-9  # The floor's count, which only lets a tilt reach it.


@dataclass(frozen=True)
class Estimate:
    """A mean that is known by its standard error. It is judged by Student's t, or with no `freedom` as normal."""

    mean: float
    error: float
    size: int
    freedom: float = math.inf

    @classmethod
    def of(cls, values: Floats) -> Estimate:
        error = float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else 0.0
        return cls(float(values.mean()), error, len(values), max(len(values) - 1, 1))

    @property
    def expected(self) -> Estimate:
        return self

    def plus(self, values: Floats) -> Estimate:
        return replace(self, mean=self.mean + float(values.mean()))

    def with_missing(self, count: int) -> Estimate:
        return self

    def z(self, limit: float) -> float:
        if not self.error > 0:  # An unknown cost is NaN, and shows nothing.
            return math.inf if self.mean >= limit else -math.inf
        t = (self.mean - limit) / self.error
        return math.copysign(float(special.ndtri(special.stdtr(self.freedom, -abs(t)))), t)

    def deviation_at(self, limit: float) -> float:
        return self.error * math.sqrt(self.size)

    def lower(self, tail: float) -> float:
        return self.mean + float(special.stdtrit(self.freedom, tail)) * self.error

    def upper(self, tail: float) -> float:
        return 2 * self.mean - self.lower(tail)


@dataclass(frozen=True)
class Sample:
    """One value for each datapoint. Any other datapoint's would lie between `floor` and `ceiling`."""

    values: Floats
    floor: float
    ceiling: float
    forecast: Estimate | None = None
    """A better guess at the mean than the values give by themselves. It plans, and proves nothing."""

    @cached_property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def error(self) -> float:
        """The standard error as seen, which is 0 for values that never differ."""
        return float(self.values.std()) / math.sqrt(self.size)

    @property
    def expected(self) -> Estimate:
        """What to plan by. Half a surprise is imagined, as a few equal values don't show that all are."""
        squares = float(self.values.var()) * self.size + ((self.ceiling - self.floor) / 2) ** 2 / 2
        return self.forecast or Estimate(self.mean, math.sqrt(squares) / self.size, self.size)

    def plus(self, values: Floats) -> Sample:
        shift, forecast = float(values.mean()), self.forecast and self.forecast.plus(values)
        return Sample(self.values + values, self.floor + shift, self.ceiling + shift, forecast)

    def with_missing(self, count: int) -> Sample:
        """With so many more datapoints, at their worst."""
        return replace(self, values=np.append(self.values, [self.floor] * count)) if count else self

    def z(self, limit: float) -> float:
        """By how many standard errors the mean is above the limit."""
        if abs(self.mean - limit) <= _AT_THE_LIMIT * (self.ceiling - self.floor):
            return 0.0
        deviation = self.deviation_at(limit)
        return (self.mean - limit) * math.sqrt(self.size) / deviation if deviation else (self.mean - limit) * math.inf

    def deviation_at(self, limit: float) -> float:
        """The standard deviation that the values would have if their true mean were the limit."""
        if limit > self.mean:
            return self._mirrored.deviation_at(-limit)
        if self._tilted(_TILTS[0])[0] >= limit:
            return 0.0
        if self._tilted(_TILTS[1])[0] <= limit:
            return float(self.values.std())
        return self._tilted(optimize.brentq(lambda tilt: self._tilted(tilt)[0] - limit, *_TILTS, xtol=1e-6))[1]

    def lower(self, tail: float) -> float:
        """The lowest mean that the test doesn't reject, when it may be wrong with the chance `tail`."""
        reach = critical(tail) / math.sqrt(self.size)

        def excess(tilt: float) -> float:
            mean, deviation = self._tilted(tilt)
            return self.mean - mean - reach * deviation

        if self.mean - self._atoms[0][0] <= _AT_THE_LIMIT * (self.ceiling - self.floor):
            return self.mean
        return self._tilted(optimize.brentq(excess, *_TILTS, xtol=1e-6))[0]

    def upper(self, tail: float) -> float:
        return -self._mirrored.lower(tail)

    @cached_property
    def _mirrored(self) -> Sample:
        return Sample(-self.values, -self.ceiling, -self.floor)

    @cached_property
    def _atoms(self) -> tuple[Floats, Floats]:
        """The floor and the distinct values, and how often each was seen."""
        values, counts = np.unique(self.values, return_counts=True)
        return np.append(min(self.floor, values[0]), values), np.append(_UNSEEN, counts)

    def _tilted(self, tilt: float) -> tuple[float, float]:
        """The mean and standard deviation of a distribution that is the most likely one for its mean.

        Those all weigh a value by its count ÷ (its height above the floor + a constant), and `tilt` sets the constant.
        """
        values, counts = self._atoms
        weights = counts / (values - values[0] + math.exp(tilt) * (self.ceiling - self.floor))
        weights /= weights.sum()
        mean = float(weights @ values)
        return mean, math.sqrt(weights @ np.square(values - mean))


Mean: TypeAlias = Sample | Estimate


def critical(tail: float) -> float:
    """The z that chance passes with this probability."""
    return -float(special.ndtri(tail))


@cache
def shared_tail(tail: float, candidates: int, correlation: float) -> float:
    """What each of several tests may risk, so that all of them together risk `tail` (Dunnett).

    The tests share the baseline's luck, so their z's have a `correlation`, and each may risk more than an even share.
    """
    if candidates < 2:
        return tail
    shared_luck, weights = np.polynomial.hermite_e.hermegauss(64)

    def excess(z: float) -> float:
        one_stays_below = special.ndtr((z - math.sqrt(correlation) * shared_luck) / math.sqrt(1 - correlation))
        return 1 - float(np.average(one_stays_below**candidates, weights=weights)) - tail

    return float(special.ndtr(-optimize.brentq(excess, -1, 8)))


@dataclass(frozen=True, eq=False)
class Claim:
    """That the true mean of some values is at least a limit."""

    values: Mean
    limit: float
    missing: int = 0
    """The datapoints on which the combo was unavailable. A proof takes it to have done its worst there."""
    forfeit: float = 0.0
    """What a proof takes off the mean."""

    @property
    def on_average(self) -> bool:
        return self.values.mean >= self.limit

    @cached_property
    def z(self) -> float:
        return self.values.z(self.limit)

    @cached_property
    def proof(self) -> float:
        values = self.values.with_missing(self.missing)
        if self.forfeit and (deviation := values.deviation_at(self.limit)):
            return values.z(self.limit) - self.forfeit * math.sqrt(values.size) / deviation
        return values.z(self.limit) if self.missing else self.z

    def assurance(self, datapoints: float, tail: float) -> float:
        """The chance that it is proven once there are so many datapoints in all, given those so far."""
        expected = self.values.expected
        if datapoints <= expected.size or not expected.error > 0:
            return float(self.z >= critical(tail))
        needed = self.limit + critical(tail) * self.values.deviation_at(self.limit) / math.sqrt(datapoints)
        drift = expected.error * math.sqrt(1 - expected.size / datapoints)
        return float(special.ndtr((expected.mean - needed) / drift))


@dataclass(eq=False)
class Case:
    """A switch needs all of its `claims`, so testing each with the same `tail` holds the whole to that tail."""

    goal: Goal
    scale: Scale
    key: Combo
    pick: Measurements
    baseline: Measurements | None
    by_agreement: bool = False
    """Scores only say whether an answer is today's. So a loss may be none, and a gain is none."""
    reviewed: Mean | None = None
    """The difference in score by the reviews, which takes the place of the scorer's."""
    leaves_out_differences: bool = False
    """It rests on the labelled part of a dataset, so a proof awaits a review of the rest."""
    level: float = PLANNED
    tail: float = PLANNED
    """This combo's share of the `level`. `Proof` sets both."""

    @cached_property
    def pair(self) -> tuple[Measurements, Measurements] | None:
        """The pick and the baseline on the datapoints that both were scored on, if there are two."""
        if self.baseline is None:
            return None
        mine, theirs = self.pick.shared(self.baseline)
        return (self.pick.on(mine), self.baseline.on(theirs)) if len(mine) > 1 else None

    @property
    def size(self) -> int:
        return len(self.pair[0]) if self.pair else 0

    @property
    def is_large_enough(self) -> bool:
        """Whether so many datapoints could prove that it loses no more than the goal allows."""
        return not self.goal.margin or self.size * self.goal.margin >= FEWEST_LOSSES * self.scale.span

    @cached_property
    def missed(self) -> int:
        """The datapoints on which the pick was unavailable and the baseline wasn't."""
        return int(np.isin(self.pick.holes, self.baseline.datapoints).sum()) if self.baseline else 0

    @cached_property
    def scores(self) -> Mean:
        """The pick's less the baseline's."""
        assert self.pair
        if self.reviewed:
            return self.reviewed
        (ours, theirs), scale = self.pair, self.scale
        gaps = ours.scores - theirs.scores
        if scale.high - scale.low > scale.span and len(np.unique(gaps)) == len(gaps):
            # A measurement, such as a length, has no worst value. Its differences are given twice the range seen.
            return Sample(gaps, float(gaps.min() - np.ptp(gaps) / 2), float(gaps.max() + np.ptp(gaps) / 2))
        most_to_lose = min(scale.span, float(theirs.scores.max()) - scale.low) or scale.span
        return Sample(gaps, -most_to_lose, scale.span)

    @cached_property
    def gap(self) -> Comparison | None:
        """Of the score's 5% chance of a miss, nearly all goes to the lower end, where a switch is decided."""
        if self.pair is None:
            return None
        scores, span = self.scores, self.scale.span
        low = scores.with_missing(self.missed).lower(self.tail) - sum(claim.forfeit for claim in self.claims)
        high = scores.upper(2 * TAIL - PLANNED)
        interval = (min(max(low, -span), scores.mean), max(min(high, span), scores.mean))
        return comparison(Difference(scores.mean, interval), *self.pair, min(self.tail, TAIL))

    @cached_property
    def utility(self) -> Mean:
        """The pick's less the baseline's."""
        assert self.pair
        (ours, theirs), goal = self.pair, self.goal
        extra = goal.cost_weight * np.nan_to_num(ours.costs - theirs.costs)
        extra += goal.latency_weight * (ours.latencies - theirs.latencies)
        return self.scores.plus(-extra)

    @cached_property
    def keeps_up(self) -> Claim:
        return Claim(self.utility, -self.goal.margin - _ROUNDING * self.scale.span, self.missed)

    @cached_property
    def leads(self) -> Claim:
        gain = self.utility
        if self.by_agreement:  # To agree with the baseline more than it does with itself is to be steadier, not better.
            gain = gain.plus(np.array([-max(self.scores.mean, 0.0)]))
        # A lead in passes forfeits one win, or three wins and no loss would prove it (Yates's correction).
        one_win = self.scale.span / self.size * (self.scale.pass_or_fail and not self.reviewed)
        return Claim(gain, self.goal.tolerance + _ROUNDING * self.scale.span, self.missed, one_win)

    @cached_property
    def saves(self) -> Claim:
        """Money, or else time at the same price."""
        assert self.pair
        ours, theirs = self.pair
        dollars = (theirs.costs - ours.costs).round(14)
        if dollars.any():
            return Claim(Estimate.of(dollars), 1e-14)
        return Claim(Estimate.of(theirs.latencies - ours.latencies), _NOTICEABLE)

    @property
    def dearer(self) -> bool:
        """Also where a price is unknown."""
        ours, theirs = (each.cost for each in self.pair) if self.pair else (None, None)
        return ours is None or theirs is None or round(ours - theirs, 14) > 0

    @cached_property
    def limits(self) -> dict[str, Claim]:
        return self._limits(self.pick)

    def baseline_misses(self, z: float) -> bool:
        """Whether it misses one of the goal's limits by over `z` standard errors. An unknown cost misses none."""
        claims = self._limits(self.baseline).values() if self.baseline else ()
        return any(not claim.on_average and claim.z <= -z and not math.isnan(claim.values.mean) for claim in claims)

    @cached_property
    def claims(self) -> list[Claim]:
        """That the pick meets the goal's limits, and serves the goal better than the baseline does."""
        limits, has_max_loss = list(self.limits.values()), self.goal.max_loss is not None
        if self.pair is None:
            return limits
        if self.baseline_misses(critical(TAIL)):
            return limits + [self.keeps_up] * has_max_loss
        if not has_max_loss and self.leads.z > min(self.keeps_up.z, self.saves.z):
            return [*limits, self.leads]
        return [*limits, self.keeps_up, self.saves]

    @property
    def z(self) -> float:
        """That of its weakest claim."""
        return min((claim.z for claim in self.claims), default=math.inf)

    @property
    def is_judged(self) -> bool:
        """False while reviews have begun, but too few of them were about this combo."""
        return not isinstance(self.reviewed, Estimate)

    def is_proven(self, tail: float | None = None) -> bool:
        z = critical(tail or self.tail)
        is_whole = self.pair is not None and self.is_judged and not self.leaves_out_differences
        return is_whole and all(claim.proof >= z for claim in self.claims)

    @property
    def needs_no_review(self) -> bool:
        """It is proven even if every answer that differs from today's is a loss, however unsteady today's are."""
        if not (self.by_agreement and self.pair and self.is_proven()):
            return False
        return Sample(np.minimum(self.pair[0].scores - 1, 0), -1, 1).z(self.keeps_up.limit) >= critical(self.tail)

    @cached_property
    def is_refuted(self) -> bool:
        """It surely misses a limit, brings neither a saving nor a gain, or is surely worse, probably by too much."""
        z = critical(2 * TAIL)
        if any(claim.z < -z for claim in self.limits.values()):
            return True
        has_max_loss, is_needed = self.goal.max_loss is not None, self.baseline_misses(0.0)
        if self.pair is None or (is_needed and not has_max_loss):
            return False
        if not self.saves.on_average and not is_needed:
            if has_max_loss or self.by_agreement or not self.is_judged:
                return has_max_loss
            return self.leads.z < -z if self.reviewed else not self.leads.on_average
        if not self.is_judged:
            return self.pick.never_worked
        gaps = self.utility
        if self.by_agreement:  # Only a failure or a missed block is surely a loss.
            ours, theirs = self.pair
            gaps = Sample((ours.scores - theirs.scores) * (ours.raised + theirs.raised > 0), -1, 1)
        # A review looks after every pair, so it asks for more.
        surely, probably = (critical(EARLY), z) if self.reviewed else (z, PROBABLY)
        return gaps.z(0.0) < -surely and gaps.z(self.keeps_up.limit) < -probably

    def assurance(self, datapoints: float, tail: float) -> float:
        return min((claim.assurance(datapoints, tail) for claim in self.claims), default=1.0)

    def datapoints_to_settle(self, tail: float) -> int | None:
        """How many more would probably prove it. None if it lies too near a limit for any number to promise that."""
        total = float(self.size)
        while self.pair and (total := 1.1 * total + 1) <= _MOST_TO_SETTLE:
            if self.assurance(total, tail) >= _SURE_ENOUGH:
                return math.ceil(total) - self.size
        return None

    def _limits(self, measured: Measurements) -> dict[str, Claim]:
        goal, scale, claims = self.goal, self.scale, {}
        if goal.min_score is not None:
            scores = Sample(measured.scores, max(scale.low, measured.score - scale.span), measured.score + scale.span)
            claims["min_score"] = Claim(scores, goal.min_score - _ROUNDING * scale.span, len(measured.holes))
        for name, values in (("max_cost", measured.costs), ("max_latency", measured.latencies)):
            if (limit := getattr(goal, name)) is not None:
                claims[name] = Claim(Estimate.of(-values), -limit * (1 + _ROUNDING))
        return claims
