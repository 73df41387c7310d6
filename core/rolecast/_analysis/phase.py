"""Which combo wins one phase of a study, how the others rank and compare, and which are on the frontier."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from rolecast._analysis.measurements import Measurements, Scale, WinnersCurse, comparison, role_costs
from rolecast._analysis.records import ComboResult, Comparison, Difference
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.selector import Combo, Goal, Means, by_role, given_baseline
from rolecast._engine.store.snapshot import StudySnapshot

FEWEST = 5
"""Datapoints below which a combo's mean says too little to put it forward, unless no combo has more."""
_LEAST_CAUTION = 1.645
_ROUNDING = 1e-9

_NEARLY = 0.03
"""The share of the scores' span that a combo may lose and be nearly as good, unless the goal tolerates more."""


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


class PhaseAnalysis:
    """Ranks and compares the combos of the search, or of the holdout."""

    def __init__(
        self, snapshot: StudySnapshot, measurements: Mapping[Combo, Measurements], scale: Scale, *, contest: bool = True
    ) -> None:
        """Without a `contest`, as on the holdout, no winner is picked and so none is flattered."""
        self._snapshot, self.measurements, self.scale = snapshot, measurements, scale
        self.standings = Standings(measurements if contest else {}, snapshot.goal, scale)
        self.entrants = self.standings.entrants
        self.winner = self.standings.winner(snapshot.recommended)
        self.leader = self.standings.closest() if self.winner is None else self.winner
        """The winner, or else the combo that came closest to the goal."""
        self._results: dict[Combo, ComboResult] = {}

    @cached_property
    def curse(self) -> WinnersCurse:
        # A combo with a trial or two was in no position to win, however it did on them.
        contenders = {*self.standings.established, self.leader}
        field = {key: measured for key, measured in self.entrants.items() if key in contenders}
        return WinnersCurse(self.leader, field, self._snapshot.goal, self.scale, len(self._snapshot.datapoints))

    def find(self, key: Combo | None) -> ComboResult | None:
        return self.result(key) if key is not None and key in self.measurements else None

    def result(self, key: Combo) -> ComboResult:
        if key not in self._results:
            self._results[key] = self._summarise(key, self.measurements[key])
        return self._results[key]

    def measurements_of(self, combo: ComboResult) -> Measurements:
        return self.measurements[combo._key]

    def _summarise(self, key: Combo, measured: Measurements) -> ComboResult:
        combo, score, cost = self._labels(key), measured.score, measured.cost
        interval = self.curse.interval(key, measured) if len(measured) else None
        return ComboResult(
            combo=combo,
            name=key if isinstance(key, str) else None,
            score=score if interval else None,
            estimate=max(interval[0], score - self.curse.overestimate(key)) if interval else None,
            interval=interval,
            cost=cost,
            latency=measured.latency if interval else None,
            cost_per_success=cost / score if cost is not None and self.scale.is_unit and score > 0 else None,
            role_costs=role_costs(combo, measured),
            # A trial that failed may have ended before the role's turn came.
            uncalled=tuple(role for role in combo if role not in measured.role_costs)
            if not measured.never_worked
            else (),
            datapoints=len(measured),
            trials=measured.trials,
            failures=measured.failures,
            unavailable=measured.unavailable,
            _key=key,
            unread=measured.unread,
            unsure=measured.unsure,
            incompatible=None if measured.refusal is None else self._snapshot.trials[measured.refusal].error,
        )

    def _labels(self, key: Combo) -> dict[str, str]:
        if isinstance(key, tuple):
            return by_role(self._snapshot.space.labels(key))
        return dict(self._snapshot.baseline_models if key == BASELINE else self._snapshot.contenders.get(key) or {})

    def ranking(self) -> list[Combo]:
        keys = (key for key in self.measurements if key != BASELINE)
        return sorted(keys, key=lambda key: (key != self.winner, self.standings.rank(key)))

    def compare(self, first: Combo, second: Combo) -> Comparison | None:
        one, other = self.measurements[first], self.measurements[second]
        mine, theirs = one.shared(other)
        if len(mine) < 2:
            return None
        gaps, tails = one.scores[mine] - other.scores[theirs], map(self.curse.tail, (first, second))
        return comparison(self.scale.difference(gaps, *tails), one.on(mine), other.on(theirs))

    @cached_property
    def _gaps(self) -> dict[Combo, Difference | None]:
        """Each other entrant's score minus the winner's, or None where they share too few datapoints."""
        others = (key for key in self.ranking() if key in self.entrants and key != self.winner)
        if self.winner is None:
            return {}
        return {key: found.score if (found := self.compare(key, self.winner)) else None for key in others}

    def ties(self) -> list[Combo]:
        """A pair that shares few datapoints can't be told apart on those, but their own intervals may still do it."""

        def overlaps(key: Combo) -> bool:
            assert self.winner is not None
            ours, best = self.result(key).interval, self.result(self.winner).interval
            return not (ours and best) or (ours[0] <= best[1] and best[0] <= ours[1])

        close = (key for key, gap in self._gaps.items() if gap is None or gap.interval[0] <= 0 <= gap.interval[1])
        return list(filter(overlaps, close))

    def bargain(self) -> Combo | None:
        if self.winner is None or not (ceiling := self.measurements[self.winner].cost):
            return None
        goal, established = self._snapshot.goal, self.standings.established
        margin = max(goal.tolerance, _NEARLY * self.scale.span) * (1 + 1e-9)
        lead = self.standings.doubt(self.winner)
        costs = {
            key: cost
            for key, gap in self._gaps.items()
            if key in established and gap is not None and not self.standings.shortfall(key)
            if gap.mean - max(0.0, self.standings.doubt(key) - lead) >= -margin
            if (cost := established[key].cost) is not None and cost < ceiling and not math.isclose(cost, ceiling)
        }
        return min(costs, key=costs.__getitem__, default=None)

    def contributions(self) -> dict[str, Difference]:
        """By role of the space, the winner's lead over the entrants that differ from it in that role alone."""
        if not isinstance(winner := self.winner, tuple):
            return {}
        neighbours: dict[str, list[Measurements]] = {role: [] for role in self._snapshot.space.roles}
        for key, measured in self.entrants.items():
            if isinstance(key, tuple):
                changed = [role for role, one, other in zip(neighbours, key, winner, strict=True) if one != other]
                if len(changed) == 1:
                    neighbours[changed[0]].append(measured)
        best, tail = self.measurements[winner], self.curse.tail(winner)
        return {role: lead for role, others in neighbours.items() if (lead := self._lead(best, others, tail))}

    def _lead(self, best: Measurements, others: list[Measurements], tail: float) -> Difference | None:
        """The mean of the paired leads over `others`, each counting alike however long the search kept it."""
        pairs = [(other, *best.shared(other)) for other in others]
        leads = [(mine, best.scores[mine] - other.scores[theirs]) for other, mine, theirs in pairs if len(mine) > 1]
        if not leads:
            return None
        # What each datapoint adds to the mean's error, scaled so that the spread of these values gives that error.
        influence = np.zeros(len(best))
        for mine, gaps in leads:
            influence[mine] += (gaps - gaps.mean()) / math.sqrt(len(gaps) * (len(gaps) - 1)) / len(leads)
        used = np.unique(np.concatenate([mine for mine, _ in leads]))
        mean = np.mean([gaps.mean() for _, gaps in leads])
        return self.scale.difference(mean + influence[used] * len(used), tail)
