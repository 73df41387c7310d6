"""The arithmetic of a verdict: a score test for a bounded mean, and Dunnett's allowance for several candidates.

The score test judges a mean by the variance that the values would have if the true mean were at the limit. That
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

from rolecast._analysis.measurements import Floats

_ROUNDING = 1e-7  # Of the values' range.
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
        if abs(self.mean - limit) <= _ROUNDING * (self.ceiling - self.floor):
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

        if self.mean - self._atoms[0][0] <= _ROUNDING * (self.ceiling - self.floor):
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
