"""Selectors that run whole combos: all of them, a random sample, or a local search."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

import numpy as np

from rolecast import UsageError
from rolecast._adapters import did_you_mean
from rolecast.plugin import Candidate, Combo, Problem, check_count
from rolecast_selectors._planned import Arm, Plan, PlannedSelector, Sums, check_share

_LEAST_COMBOS = 2


class BruteForce(PlannedSelector):
    """Runs every combo on one datapoint before any on the next. Refuses a search of over `max_trials` trials."""

    def __init__(self, *, max_trials: int = 500_000) -> None:
        self.max_trials = check_count("BruteForce's max_trials", max_trials)

    def start(self, problem: Problem) -> None:
        trials = problem.space.size * problem.datapoints * problem.repeats
        if trials > self.max_trials:
            repeats = f" × {problem.repeats:,} repeats" if problem.repeats > 1 else ""
            raise UsageError(
                f"brute_force would run {trials:,} trials ({problem.space.size:,} combos × {problem.datapoints:,} "
                f"datapoints{repeats}), over its limit of {self.max_trials:,}. Use selector='auto', give fewer "
                "models, or raise the limit with BruteForce(max_trials=...)."
            )
        super().start(problem)

    def _plan(self) -> Plan:
        # Shuffled, so that a budget that ends within the first datapoint doesn't favour the models listed first.
        yield from self._propose(self._arms(self._shuffled()), self._problem.datapoints)


class RandomSearch(PlannedSelector):
    """Runs the contenders and the `share` of the grid, at most `max_combos`, one after another on every datapoint."""

    def __init__(self, *, share: float = 0.25, max_combos: int = 1000) -> None:
        self.share = check_share("RandomSearch's share", share)
        self.max_combos = check_count("RandomSearch's max_combos", max_combos)

    def _plan(self) -> Plan:
        space = self._problem.space
        wanted = math.ceil(Fraction(str(self.share)) * (space.size - len(space.contenders)))
        for arm in self._sample(min(max(wanted, _LEAST_COMBOS), self.max_combos)):
            yield from self._propose([arm], self._problem.datapoints)


class HillClimbing(PlannedSelector):
    """Runs a random combo and its neighbours on every datapoint, moves to the best, and repeats until it stays.

    A neighbour has one role's model moved one place along `order`: model labels, for all roles or by role. The default
    order is by list price. After the first climb it makes `restarts` more, each from a combo that it hasn't run.
    """

    def __init__(self, *, restarts: int = 2, order: Sequence[str] | Mapping[str, Sequence[str]] | None = None) -> None:
        self.restarts = check_count("HillClimbing's restarts", restarts, least=0)
        for labels in order.values() if isinstance(order, Mapping) else [] if order is None else [order]:
            listed = isinstance(labels, Sequence) and not isinstance(labels, str)
            if not listed or not all(isinstance(label, str) for label in labels):
                raise UsageError(f"HillClimbing's order must be a list of model labels, or one by role, not {order!r}.")
        self.order = order

    def start(self, problem: Problem) -> None:
        roles = problem.space.roles
        for role in self.order if isinstance(self.order, Mapping) else ():
            if role not in roles:
                raise UsageError(
                    f"HillClimbing's order names the role {role!r}, which isn't searched.{did_you_mean(role, roles)} "
                    f"Roles: {', '.join(roles)}."
                )
        self._ladders = [self._ladder(*pair) for pair in zip(roles, problem.space.candidates, strict=True)]
        super().start(problem)

    def _ladder(self, role: str, options: Sequence[Candidate]) -> list[int]:
        order = self.order.get(role) if isinstance(self.order, Mapping) else self.order
        if order is None:
            return sorted(range(len(options)), key=lambda i: _list_price(options[i]))
        for option in options:
            if option.label not in order:
                raise UsageError(
                    f"HillClimbing's order leaves out {option.label!r}, a model for the role {role!r}. Add it."
                )
        return sorted(range(len(options)), key=lambda i: order.index(options[i].label))

    def _plan(self) -> Plan:
        space, datapoints = self._problem.space, self._problem.datapoints
        yield from self._propose(self._arms(space.contenders), datapoints)
        visited: set[Combo] = set(space.contenders)
        starts = (combo for combo in self._shuffled() if combo not in visited)
        for current in itertools.islice(starts, 1 + self.restarts):
            climb: dict[Combo, None] = {}
            left: set[Combo] = set()
            while current not in left:
                left.add(current)
                around = [current, *self._neighbours(current)]
                climb.update(dict.fromkeys(around))
                yield from self._measure(self._arms(around), datapoints)
                # Judging by the whole climb keeps a tolerance from leading downhill one small step at a time.
                current = self._best_of(self._arms(climb))
            visited.update(climb)

    def _neighbours(self, combo: Combo) -> Iterator[Combo]:
        assert isinstance(combo, tuple)
        for role, ladder in enumerate(self._ladders):
            rung = ladder.index(combo[role])
            for other in (rung - 1, rung + 1):
                if 0 <= other < len(ladder):
                    yield (*combo[:role], ladder[other], *combo[role + 1 :])

    def _best_of(self, arms: list[Arm]) -> Combo:
        """The goal's winner, or the combo that comes closest to its limits."""
        goal, sums = self._problem.goal, Sums(self._history, arms)
        means = sums.means()
        shortfall = np.where(sums.eligible, means.shortfall(goal), np.inf)
        winner = means.choose(goal, shortfall == 0)
        return arms[int(shortfall.argmin()) if winner is None else winner].combo


def _list_price(candidate: Candidate) -> float:
    """Models without a price come last, in the order given."""
    if candidate.input_price is None or candidate.output_price is None:
        return math.inf
    return candidate.input_price + candidate.output_price
