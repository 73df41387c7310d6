"""Sorts combos into those above a score and those below it."""

from __future__ import annotations

import itertools
import math

import numpy as np

from rolecast.plugin import Combo, Problem, check_count, check_number
from rolecast_selectors._history import Arm
from rolecast_selectors._planned import Plan, PlannedSelector
from rolecast_selectors._sums import ROUNDING, Sums

_FIRST_BATCH = 10
_GROWTH = 1.5


class Threshold(PlannedSelector):
    """Runs each combo until its score is `width` standard errors to one side of `threshold`, or the data ends.

    Without a threshold it takes the goal's `min_score`, or else the median combo's score on the first batch. A space of
    over `max_combos` is sampled.
    """

    def __init__(self, threshold: float | None = None, *, width: float = 2, max_combos: int = 1000) -> None:
        self.threshold = None if threshold is None else check_number("Threshold's threshold", threshold)
        self.width = check_number("Threshold's width", width, above=0)
        self.max_combos = check_count("Threshold's max_combos", max_combos)

    def start(self, problem: Problem) -> None:
        super().start(problem)
        self._line = problem.goal.min_score if self.threshold is None else self.threshold
        self._above: list[Arm] = []
        self._below: list[Arm] = []
        self._undecided: list[Arm] = []

    def findings(self) -> dict[str, list[Combo]]:
        if self._line is None:
            return {}
        groups = {"above": self._above, "below": self._below, "undecided at": self._undecided}
        return {f"{side} {self._line:g}": [arm.combo for arm in arms] for side, arms in groups.items()}

    def _plan(self) -> Plan:
        datapoints = self._problem.datapoints
        self._undecided = self._sample_and_stored(self.max_combos)
        limit = 0
        while self._undecided and limit < datapoints:
            limit = min(max(_FIRST_BATCH, math.ceil(limit * _GROWTH)), datapoints)
            yield from self._measure(self._undecided, limit)
            self._decide(Sums(self._history, self._undecided, limit), 0 if limit == datapoints else self.width)

    def _decide(self, sums: Sums, width: float) -> None:
        if not sums.eligible.any():
            return
        if self._line is None:
            self._line = float(np.median(sums.means().score[sums.eligible]))
        bounds, line = sums.standard_bounds(width), self._line - ROUNDING
        above = sums.eligible & (bounds.pessimistic.score >= line)
        below = sums.eligible & (bounds.optimistic.score < line)
        self._above += itertools.compress(self._undecided, above)
        self._below += itertools.compress(self._undecided, below)
        self._undecided = list(itertools.compress(self._undecided, ~(above | below)))
