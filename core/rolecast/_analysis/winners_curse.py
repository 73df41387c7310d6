"""How much of a winner's score may be luck.

The highest of many noisy means is too high. The combos that could have won instead, its rivals, give two lower bounds
that allow for this, and the tighter is used: the winner's own bound with the chance of a miss shared among the rivals,
and the least that one of them is likely to be worth, since the winner is no worse than a rival drawn at random.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from rolecast._analysis.effects import Split
from rolecast._analysis.intervals import TAIL, Scale
from rolecast._analysis.measurements import Measurements
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.space import Combo

_SHARED_TAIL = 0.035
"""The chance of a miss that rivals share. It can exceed `TAIL` because a lucky winner's interval is seldom too low."""
_LOOKS = 3
"""A search that ends before the data does may have ended on a lucky streak, which is like so many separate tries."""


class WinnersCurse:
    """Widens the intervals of the winner and its rivals, and marks down their scores, for the luck in the pick."""

    def __init__(
        self, winner: Combo | None, entrants: Mapping[Combo, Measurements], goal: Goal, scale: Scale, datapoints: int
    ) -> None:
        self._scale, self._tail, self._floor, self._dispersion = scale, TAIL, -math.inf, 0.0
        self.saving_tail = TAIL / max(len(entrants), 1)
        """The chance of a miss to allow for a saving, since of combos that cost alike the luckiest wins."""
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
    return (float(gaps.mean()) + handicap - (goal.max_loss or goal.tolerance)) / scale.error(gaps)


def _chances(winner: Measurements, close: list[Measurements]) -> float:
    """How many tries it took to find a score as high as the winner's.

    A score that several combos reach took fewer, though no fewer than the cheaper combos, which would have won a tie.
    """
    as_high = sum(measured.score >= winner.score and len(measured) >= len(winner) for measured in close)
    cheaper = sum((measured.cost or 0, measured.latency) < (winner.cost or 0, winner.latency) for measured in close)
    return max(len(close) / as_high, cheaper + 1)
