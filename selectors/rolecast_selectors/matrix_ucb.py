"""Upper confidence bounds on the matrix of combos and datapoints."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from rolecast.plugin import Proposal, check_count, check_number
from rolecast_selectors._history import Floats, is_too_far_ahead
from rolecast_selectors._planned import Plan, PlannedSelector, check_share
from rolecast_selectors._sums import ROUNDING, Sums

_UNTRIED = 1e-30  # Stands for no trials, and so puts a combo ahead of all that have some.


class MatrixUCB(PlannedSelector):
    """Runs the combo with the highest utility + sqrt(`exploration` / n) on `step` more datapoints.

    The bonus is in units of the scores' range, and n includes trials in flight. It stops when no combo's bound passes
    one that was run in full or, with `share`, after that share of all trials. A space of over `max_combos` is sampled.
    """

    def __init__(
        self, *, exploration: float = 1, step: int = 2, share: float | None = None, max_combos: int = 1000
    ) -> None:
        self.exploration = check_number("MatrixUCB's exploration", exploration, above=0)
        self.step = check_count("MatrixUCB's step", step)
        self.share = None if share is None else check_share("MatrixUCB's share", share)
        self.max_combos = check_count("MatrixUCB's max_combos", max_combos)

    def _plan(self) -> Plan:
        arms = self._sample_and_stored(self.max_combos)
        sums = Sums(self._history, arms)
        allowed = math.ceil((self.share or 1) * len(arms) * self._problem.datapoints - ROUNDING)
        # Means are read afresh each time half of the slots have turned over: they lag by the trials in flight anyway.
        batch = self.step * max(1, self._problem.concurrency // (2 * self.step))
        while (left := allowed - self._history.told - len(self._history.in_flight)) > 0:
            while is_too_far_ahead(self._problem, len(self._history.in_flight), self._history.told):
                yield None
            sums.update()
            proposals = list(itertools.islice(self._steps_from(sums), min(batch, left)))
            yield from proposals
            if not proposals:
                yield None

    def _steps_from(self, sums: Sums) -> Iterator[Proposal]:
        prospects, floor = self._prospects(sums)
        bounds = prospects + sums.scale * self._bonus(sums.taken - sums.holes)
        while bounds[chosen := int(bounds.argmax())] > floor:
            yield from filter(None, (sums.take(chosen) for _ in range(self.step)))
            bounds[chosen] = prospects[chosen] + sums.scale * self._bonus(sums.taken[chosen] - sums.holes[chosen])
            if sums.taken[chosen] == self._problem.datapoints:
                bounds[chosen] = -np.inf

    def _bonus(self, trials: Floats) -> Floats:
        return np.sqrt(self.exploration / (trials + _UNTRIED))

    def _prospects(self, sums: Sums) -> tuple[Floats, float]:
        """Each combo's utility, or −∞ if it needs no more trials, and the utility that a bound has to pass."""
        goal, datapoints, means = self._problem.goal, self._problem.datapoints, sums.means()
        utility, scored = means.utility(goal), sums.count > 0
        # A combo whose first trials are still in flight is taken to be as good as the best.
        prospects = np.where(scored, utility, utility[scored].max() if scored.any() else 0.0)
        allowed = sums.eligible & means.meets(goal)
        if goal.tolerance and (pick := means.choose(goal, allowed)) is not None:
            prospects += goal.tolerance * (means.known_cost <= means.known_cost[pick])

        # Cost and latency have no known range, so their means stand in for it.
        scales = np.array((np.full(len(utility), sums.scale), means.cost, means.latency))
        optimistic = sums.bounds(scales * self._bonus(sums.taken - sums.holes)).optimistic
        prospects[(sums.taken == datapoints) | sums.lost | ~optimistic.meets(goal)] = -np.inf
        complete = allowed & (sums.count + sums.holes == datapoints)
        return prospects, -np.inf if self.share else utility.max(where=complete, initial=-np.inf)
