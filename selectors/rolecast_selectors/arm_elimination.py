"""Successive elimination in growing batches."""

from __future__ import annotations

import itertools
import math

import numpy as np

from rolecast.plugin import check_count, check_number
from rolecast_selectors._planned import Plan, PlannedSelector, check_share
from rolecast_selectors._sums import ROUNDING, Sums

_LEAST_BATCH = 4


class ArmElimination(PlannedSelector):
    """Runs the survivors on a batch of datapoints, drops those that are clearly beaten, and grows the batch.

    The first batch is the share `first` of the datapoints, and each is `growth` times the last. A combo is beaten when
    its utility plus `width` standard errors lies under another's minus as many. A space of over `max_combos` is
    sampled.
    """

    def __init__(self, *, first: float = 0.1, growth: float = 2, width: float = 1, max_combos: int = 1000) -> None:
        self.first = check_share("ArmElimination's first", first)
        self.growth = check_number("ArmElimination's growth", growth, least=1)
        self.width = check_number("ArmElimination's width", width, above=0)
        self.max_combos = check_count("ArmElimination's max_combos", max_combos)

    def _plan(self) -> Plan:
        datapoints, goal = self._problem.datapoints, self._problem.goal
        survivors = self._sample_and_stored(self.max_combos)
        batch, limit = max(self.first * datapoints, _LEAST_BATCH), 0
        while survivors and limit < datapoints:
            limit = min(limit + math.floor(batch + ROUNDING), datapoints)
            batch *= self.growth
            yield from self._measure(survivors, limit)

            # Later datapoints of a resumed study are left out, so that it repeats its decisions and buys nothing twice.
            sums = Sums(self._history, survivors, limit)
            bounds = sums.standard_bounds(self.width)
            sure = sums.eligible & bounds.pessimistic.meets(goal)
            bar = bounds.pessimistic.utility(goal).max(where=sure, initial=-np.inf) - goal.tolerance
            kept = ~sums.lost & bounds.optimistic.meets(goal) & (bounds.optimistic.utility(goal) >= bar)
            survivors = list(itertools.compress(survivors, kept))
            if len(survivors) == 1 and sure[kept].all():
                return
