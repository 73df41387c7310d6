"""Bayesian optimisation over the choice of model in each role."""

from __future__ import annotations

import itertools
import math
import random
from typing import ClassVar

import numpy as np

from rolecast.plugin import Combo, check_count, missing_extra
from rolecast_selectors._planned import Arm, Floats, Plan, PlannedSelector, Sums, check_share

_RANDOM_OPTIONS = 500


class Bayesian(PlannedSelector):
    """Fits a Gaussian process to the combos run so far, and runs the one with the highest expected improvement.

    Each combo is run on every datapoint: `initial` at random, then a further `share` of the grid, up to `max_combos` in
    all. Contenders are run besides. Needs the `bayesian` extra.
    """

    blocking: ClassVar[bool] = True

    def __init__(self, *, initial: int = 5, share: float = 0.2, max_combos: int = 100) -> None:
        self.initial = check_count("Bayesian's initial", initial)
        self.share = check_share("Bayesian's share", share)
        self.max_combos = check_count("Bayesian's max_combos", max_combos)
        try:
            from rolecast_selectors._gaussian_process import expected_improvement
        except ImportError as error:
            raise missing_extra("The bayesian selector", "bayesian") from error
        self._expected_improvement = expected_improvement

    def _plan(self) -> Plan:
        space, datapoints = self._problem.space, self._problem.datapoints
        grid = space.size - len(space.contenders)
        wanted = min(self.initial + math.ceil(self.share * min(grid, 2**53)), self.max_combos, grid)
        arms = self._sample(min(self.initial, wanted))
        yield from self._measure(arms, datapoints)
        del arms[: len(space.contenders)]
        rng = random.Random(self._problem.seed)
        at_once = math.ceil(self._problem.concurrency / datapoints)
        while len(arms) < wanted:
            batch = self._arms(self._most_promising(arms, rng)[: min(at_once, wanted - len(arms))])
            arms += batch
            yield from self._measure(batch, datapoints)

    def _most_promising(self, arms: list[Arm], rng: random.Random) -> list[Combo]:
        merit, tried = self._merit(arms), [arm.combo for arm in arms]
        leader = tried[int(merit.argmax())]
        assert isinstance(leader, tuple)
        space = self._problem.space
        nearby = (
            (*leader[:role], model, *leader[role + 1 :])
            for role, size in enumerate(space.shape)
            for model in range(size)
        )
        drawn = itertools.islice(space.shuffled(rng), len(space.contenders), None)
        pool = dict.fromkeys([*itertools.islice(drawn, _RANDOM_OPTIONS + len(tried)), *nearby])
        for combo in tried:
            pool.pop(combo, None)
        options = list(pool)
        if not np.ptp(merit):
            return options
        gains = self._expected_improvement(np.array(tried), (merit - merit.mean()) / merit.std(), np.array(options))
        return [options[i] for i in np.argsort(-gains, kind="stable")]

    def _merit(self, arms: list[Arm]) -> Floats:
        """The goal as one number to maximise: utility, less for missing a limit, and up to the tolerance for cost."""
        goal, sums = self._problem.goal, Sums(self._history, arms)
        means = sums.means()
        cost_rank = np.searchsorted(np.sort(means.known_cost), means.known_cost) / len(arms)
        merit = means.utility(goal) - goal.tolerance * cost_rank
        allowed = sums.eligible & means.meets(goal)
        if sums.eligible.any():
            floor = merit[sums.eligible].min()
            missed = np.where(sums.eligible, np.minimum(means.shortfall(goal), 1), 1)
            return np.where(allowed, merit, floor - missed * (np.ptp(merit[sums.eligible]) or sums.scale))
        return np.zeros(len(arms))
