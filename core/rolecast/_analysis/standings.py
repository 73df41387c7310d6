"""Which combo wins, how the others rank, and which are on the frontier."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from rolecast._analysis.intervals import Scale
from rolecast._analysis.measurements import Measurements
from rolecast._engine.domain.goal import Goal, Means, given_baseline
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.space import Combo

FEWEST = 5
"""Datapoints below which a combo's mean says too little to put it forward, unless no combo has more."""
_LEAST_CAUTION = 1.645
_ROUNDING = 1e-9


class Standings:
    """Ranks combos by a cautious score, which keeps one that was lucky on a few datapoints from the top.

    It is the plain mean for a combo with at least half as many datapoints as the most tried. For the others it is the
    least that they would likely have scored on that many.
    """

    def __init__(self, measurements: Mapping[Combo, Measurements], goal: Goal, scale: Scale) -> None:
        self._goal, self._scale = goal, scale
        self.entrants = entrants = {
            key: measured for key, measured in measurements.items() if key != BASELINE and measured.can_win
        }
        self._most = max(map(len, entrants.values()), default=0)
        self.established = {
            key: measured for key, measured in entrants.items() if len(measured) >= min(FEWEST, self._most)
        }
        self.scattered = 2 * len(self.established) < len(entrants)
        """Whether most combos had only a few trials, so that a selector knows more of one than its own trials show."""
        self.thin = {key for key, measured in entrants.items() if 2 * len(measured) < self._most}
        # The luckiest of many combos is about this many standard errors too high.
        self._caution = max(_LEAST_CAUTION, math.sqrt(2 * math.log(len(self.thin) or 1)))
        self._spared = _spared(measurements)
        self._means = {
            key: Means(measured.score - self._spared.get(key, 0.0), measured.cost, measured.latency)
            for key, measured in entrants.items()
        }
        self._cautious = {
            key: Means(means.score - self.doubt(key), means.cost, means.latency) for key, means in self._means.items()
        }
        self.losses: dict[Combo, float] = {}
        """Under `max_loss`, how far each scores below the baseline on the datapoints that they share."""
        if goal.max_loss is not None and (baseline := measurements.get(BASELINE)):
            self.losses = {key: measured.loss_to(baseline) for key, measured in entrants.items()}

    def doubt(self, key: Combo) -> float:
        """What the cautious score takes off the combo's mean."""
        unseen = max(0.0, 1 / len(self.entrants[key]) - 2 / self._most)
        return self._caution * math.sqrt(self._scale.variance * unseen)

    def excess_loss(self, key: Combo, doubt: float = 0.0) -> float:
        """How much more than `max_loss` the combo loses to the baseline, as a share of the scores' span."""
        if self._goal.max_loss is None or key not in self.losses:
            return 0.0
        excess = (self.losses[key] + doubt - self._goal.max_loss) / self._scale.span
        return excess if excess > _ROUNDING else 0.0

    def shortfall(self, key: Combo) -> float:
        return self._goal.shortfall(self._means[key]) + self.excess_loss(key, self.doubt(key))

    def winner(self, recommended: Combo | None) -> Combo | None:
        goal = replace(self._goal, min_score=None, max_cost=None, max_latency=None)
        if self.losses:
            goal = given_baseline(goal, min(means.score for means in self._cautious.values()))
        chosen = goal.choose({key: self._cautious[key] for key in self.established if not self.shortfall(key)})
        if recommended is None or recommended not in self.entrants or self._goal.shortfall(self._means[recommended]):
            return chosen
        if self.excess_loss(recommended) and not self.scattered:
            return chosen
        if chosen is not None and recommended in self._spared:
            # A selector may go by plain means, and so by a lead that is only due to the datapoints that were missed.
            plain, fair = (
                goal.choose({key: means[key] for key in (recommended, chosen)})
                for means in (self.entrants, self._means)
            )
            return fair if plain == recommended else recommended
        return recommended

    def closest(self) -> Combo | None:
        return min(self.established, key=lambda key: (self.shortfall(key), self.rank(key)), default=None)

    def rank(self, key: Combo) -> tuple[float, ...]:
        """Sorts the better combo first, and those that can't win last."""
        if key not in self.entrants:
            return (math.inf,)
        means, missed = self._cautious[key], self.shortfall(key) > 0
        utility = round(self._goal.utility(means) / self._scale.span, 9)
        cost = math.inf if means.cost is None else means.cost
        merits = (cost, -utility) if self.losses and not missed else (-utility, cost)
        return key not in self.established, missed, *merits, means.latency

    def frontier(self, price: Callable[[Measurements], float | None]) -> list[Combo]:
        """The combos that no other beats on both score and `price`, from the lowest price up."""
        prices = {
            key: round(paid, 14) for key, measured in self.established.items() if (paid := price(measured)) is not None
        }
        step = _ROUNDING * self._scale.span
        rising: list[Combo] = []
        for key in sorted(prices, key=lambda key: (prices[key], -self._cautious[key].score, self.rank(key))):
            if not rising or self._cautious[key].score > self._cautious[rising[-1]].score + step:
                rising.append(key)
        # A mean above that of a dearer combo with a better cautious score rests on too few datapoints to be shown.
        kept: list[Combo] = []
        for key in reversed(rising):
            if not kept or self.established[key].score < self.established[kept[-1]].score:
                kept.append(key)
        return kept[::-1]


def _spared(measurements: Mapping[Combo, Measurements]) -> dict[Combo, float]:
    """What each combo's mean owes to its being unavailable on datapoints that others found hard."""
    holed = {key: measured for key, measured in measurements.items() if len(measured) and len(measured.holes)}
    if not holed:
        return {}
    places = np.concatenate([measured.datapoints for measured in measurements.values()])
    scores = np.concatenate([measured.scores for measured in measurements.values()])
    size = 1 + max(places.max(), *(measured.holes.max() for measured in holed.values()))
    counts, totals = np.bincount(places, minlength=size), np.bincount(places, scores, size)
    spared = {}
    for key, measured in holed.items():
        holes, compared = measured.holes[counts[measured.holes] > 0], counts[measured.datapoints] > 1
        if len(holes) and compared.any():
            met = measured.datapoints[compared]
            others_there = ((totals[met] - measured.scores[compared]) / (counts[met] - 1)).mean()
            harder = float(others_there - (totals[holes] / counts[holes]).mean())
            spared[key] = max(0.0, harder) * len(holes) / (len(holes) + len(measured))
    return spared
