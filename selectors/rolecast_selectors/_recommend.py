"""Names a winner from uneven evidence.

Each combo is judged by the means that it is expected to have once it has run on every datapoint, so one that has run
on all of them is judged by its plain means.
"""

from __future__ import annotations

import numpy as np

from rolecast.plugin import Combo
from rolecast_selectors._history import Floats, History, Rows, can_win, totals
from rolecast_selectors._sums import Figures

_SWEEPS = 4
_USUAL_LENGTH = 0.1  # The weight, in trials, of the guess that a datapoint is of the usual length.
_LEAST_SPREAD = 1 / 16  # Of the noise variance: combos may differ even where the trials don't show it yet.


def recommend(history: History) -> Combo | None:
    if not history.told:
        return None
    evidence, goal = _Comparisons(history), history.problem.goal
    scored = evidence.scored
    plain = Figures(evidence.mean(scored.score), evidence.mean(scored.cost), evidence.mean(scored.latency))
    allowed = evidence.eligible & plain.meets(goal)
    if not allowed.any():
        return None
    # What only breaks ties isn't worth the time that projecting it takes.
    timed = goal.latency_weight or goal.max_latency is not None
    cautious = Figures(
        evidence.cautious_score(),
        evidence.projected(scored.cost) if goal.weighs_cost else plain.cost,
        evidence.projected(scored.latency) if timed else plain.latency,
    )
    safe = allowed & cautious.meets(goal)
    winner = cautious.choose(goal, safe if safe.any() else allowed)
    return None if winner is None else history.arms[winner].combo


class _Comparisons:
    def __init__(self, history: History) -> None:
        self.arms, self.datapoints = len(history.arms), history.problem.datapoints
        self.told = history.rows()
        self.scored: Rows = self.told.where(~np.isnan(self.told.score))
        self.count = totals(self.scored.arm, None, self.arms)
        trials = totals(self.told.arm, None, self.arms)
        self.eligible = can_win(self.count, trials - self.count)
        self.unrun = self.datapoints - trials
        self.final_count = np.maximum(self.count + self.unrun, 1)

    def mean(self, values: Floats) -> Floats:
        return self._by_arm(values) / np.maximum(self.count, 1)

    def cautious_score(self) -> Floats:
        """Fits score = combo + datapoint + noise, shrinks the combos together, and takes off one standard deviation."""
        arm, datapoint, score = self.scored.arm, self.scored.datapoint, self.scored.score
        seen, count = self.count > 0, np.maximum(self.count, 1)
        visits = totals(datapoint, None, self.datapoints)
        quality, ease = self._fit(np.maximum(visits, 1))
        freedom = max(len(score) - seen.sum() - np.count_nonzero(visits) + 1, 0)
        residual = np.square(score - quality[arm] - ease[datapoint]).sum()
        noise = (residual + score.var()) / (freedom + 1)
        if not noise:
            return quality
        # Datapoints are shrunk together too, by as much as they differ less than the noise does.
        variety = max(np.square(score - quality[arm]).mean() - noise, noise * _LEAST_SPREAD)
        quality, ease = self._fit(visits + noise / variety)

        spread = max(quality[seen].var() - (noise / count[seen]).mean(), noise * _LEAST_SPREAD)
        trust = spread / (spread + noise / count)
        centre = np.average(quality[seen], weights=trust[seen])
        quality = centre + trust * (quality - centre)

        expected = self._by_arm(score) + self.unrun * quality + self._over_unrun(ease)
        doubt = np.sqrt(self.unrun**2 * spread * (1 - trust) + self.unrun * noise)
        cautious: Floats = (expected - doubt) / self.final_count
        return cautious

    def _fit(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each combo's quality and each datapoint's ease, fitted in turns."""
        quality = plain = self.mean(self.scored.score)
        scores = self._by_datapoint(self.scored.score)
        for _ in range(_SWEEPS):
            ease = (scores - self._by_datapoint(quality[self.scored.arm])) / weights
            quality = plain - self.mean(ease[self.scored.datapoint])
        return quality, ease

    def projected(self, values: Floats) -> Floats:
        """Mean cost or latency, where a long datapoint multiplies every combo's by the same factor."""
        arm, datapoint = self.scored.arm, self.scored.datapoint
        visits = totals(datapoint, None, self.datapoints)
        rate, length = self.mean(values), np.ones(self.datapoints)
        for _ in range(_SWEEPS):
            usual = rate[arm]
            ratios = np.divide(values, usual, out=np.ones(len(values)), where=usual > 0)
            length = (self._by_datapoint(ratios) + _USUAL_LENGTH) / (visits + _USUAL_LENGTH)
            rate = self._by_arm(values) / np.where(self.count > 0, self._by_arm(length[datapoint]), 1)
        return (self._by_arm(values) + rate * self._over_unrun(length)) / self.final_count

    def _by_arm(self, values: Floats) -> Floats:
        return totals(self.scored.arm, values, self.arms)

    def _by_datapoint(self, values: Floats) -> Floats:
        return totals(self.scored.datapoint, values, self.datapoints)

    def _over_unrun(self, effects: Floats) -> Floats:
        rest = effects.sum() - totals(self.told.arm, effects[self.told.datapoint], self.arms)
        return np.where(self.unrun > 0, rest, 0.0)
