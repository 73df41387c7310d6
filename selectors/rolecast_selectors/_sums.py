"""Running means and standard errors for each arm, the bounds that they give, and a goal applied to all at once."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from rolecast import Goal
from rolecast.plugin import Proposal
from rolecast_selectors._history import Arm, Floats, History, Mask, Rows, can_win, totals

ROUNDING = 1e-9


@dataclass(frozen=True)
class Figures:
    """A score, cost and latency for each arm. An unknown cost is NaN."""

    score: Floats
    cost: Floats
    latency: Floats

    @property
    def known_cost(self) -> Floats:
        """For ranking: an unknown cost comes last."""
        return np.where(np.isnan(self.cost), np.inf, self.cost)

    def utility(self, goal: Goal) -> Floats:
        utility = self.score
        if goal.cost_weight:
            utility = utility - goal.cost_weight * np.fmax(self.cost, 0.0)
        if goal.latency_weight:
            utility = utility - goal.latency_weight * self.latency
        return utility

    def shortfall(self, goal: Goal) -> Floats:
        """`Goal.shortfall` of each arm."""
        misses = []
        if goal.min_score is not None:
            misses.append((goal.min_score - self.score) / (abs(goal.min_score) or 1.0))
        if goal.max_cost is not None:
            misses.append((self.known_cost - goal.max_cost) / (goal.max_cost or 1.0))
        if goal.max_latency is not None:
            misses.append((self.latency - goal.max_latency) / (goal.max_latency or 1.0))
        return sum((np.where(miss > ROUNDING, miss, 0.0) for miss in misses), np.zeros(len(self.score)))

    def meets(self, goal: Goal) -> Mask:
        return np.equal(self.shortfall(goal), 0)

    def choose(self, goal: Goal, among: Mask) -> int | None:
        """`Goal.choose`, with the limits left to `among`."""
        if not among.any():
            return None
        utility = self.utility(goal)
        near_top = np.flatnonzero(among & (utility >= utility[among].max() - goal.tolerance - ROUNDING))
        if len(near_top) == 1:
            return int(near_top[0])
        return int(near_top[np.lexsort((self.latency[near_top], self.known_cost[near_top].round(14)))[0]])


@dataclass(frozen=True)
class Bounds:
    """The best and the worst that each arm may plausibly be."""

    optimistic: Figures
    pessimistic: Figures


class Sums:
    """Running sums for `arms`, in their order. With a `limit`, only the datapoints before that one count."""

    def __init__(self, history: History, arms: list[Arm], limit: int | None = None) -> None:
        self._history, self._arms, self._limit, self._read = history, arms, limit, 0
        self._position = np.full(len(history.arms), -1, dtype=np.intp)
        self._position[[arm.index for arm in arms]] = np.arange(len(arms))
        self.count: Floats = np.zeros(len(arms))
        self.holes: Floats = np.zeros(len(arms))
        self.taken: Floats = np.array([arm.cursor + len(arm.ahead) for arm in arms], dtype=np.float64)
        """Datapoints told or in flight, kept up by `take`."""
        self._sums = np.zeros((3, len(arms)))
        self._squares = np.zeros((3, len(arms)))
        self._lowest, self._highest = math.inf, -math.inf
        self.update()

    def take(self, position: int) -> Proposal | None:
        """The next datapoint of the arm at `position`, if it has one left."""
        proposal = self._history.take(self._arms[position], self._history.problem.datapoints)
        if proposal:
            self.taken[position] += 1
        return proposal

    def update(self) -> None:
        """Take in what was told since the last update."""
        if self._read < self._history.told:
            self._add(self._history.rows(self._read))
            self._read = self._history.told

    def _add(self, rows: Rows) -> None:
        if self._limit is not None:
            rows = rows.where(rows.datapoint < self._limit)
        # Over all arms, since the few that are left in a search may score alike.
        self._lowest = np.fmin.reduce(rows.score, initial=self._lowest)
        self._highest = np.fmax.reduce(rows.score, initial=self._highest)
        size, position, hole = len(self.count), self._position[rows.arm], np.isnan(rows.score)
        wanted = position >= 0
        self.holes += totals(position[wanted & hole], None, size)
        wanted &= ~hole
        position, values = position[wanted], np.array((rows.score, rows.cost, rows.latency))[:, wanted]
        self.count += totals(position, None, size)
        np.add.at(self._sums.T, position, values.T)
        np.add.at(self._squares.T, position, np.square(values.T))

    @property
    def scale(self) -> float:
        """The range of the scores, or a stand-in until two differ."""
        if self._highest > self._lowest:
            return self._highest - self._lowest
        return (abs(self._highest) if self._highest == self._lowest else 0.0) or 1.0

    @property
    def eligible(self) -> Mask:
        return can_win(self.count, self.holes)

    @property
    def lost(self) -> Mask:
        """Has too many holes ever to win."""
        return 2 * self.holes > self._history.problem.datapoints

    def means(self) -> Figures:
        return Figures(*(self._sums / np.maximum(self.count, 1)))

    def deviations(self) -> Floats:
        """Standard deviations of score, cost and latency, a row each.

        One imagined trial as varied as can be expected keeps a few equal values from passing for certainty.
        """
        count = np.maximum(self.count, 1)
        means = self._sums / count
        imagined = means * means
        imagined[0] = self.scale**2 / 4
        deviations: Floats = np.sqrt((np.maximum(self._squares - self._sums * means, 0) + imagined) / count)
        return deviations

    def bounds(self, radii: Floats) -> Bounds:
        """The means, moved by `radii` (shaped like `deviations`). An arm with no score could be anything."""
        means = self._sums / np.maximum(self.count, 1)
        step = radii * _BETTER
        step[0, self.count == 0] = np.inf
        return Bounds(Figures(*(means + step)), Figures(*(means - step)))

    def standard_bounds(self, width: float) -> Bounds:
        """`width` standard errors either side of the means."""
        return self.bounds(width * self.deviations() / np.sqrt(np.maximum(self.count, 1)))


_BETTER = np.array([[1.0], [-1.0], [-1.0]])
