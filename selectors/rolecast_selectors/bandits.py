"""Selectors that go by confidence bounds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from rolecast.plugin import Combo, Problem, Proposal, check_count, check_number
from rolecast_selectors._planned import (
    ROUNDING,
    Arm,
    Floats,
    Plan,
    PlannedSelector,
    Sums,
    check_share,
    is_too_far_ahead,
)

_LEAST_BATCH = 4

_FIRST_DATAPOINTS = 2

_UNTRIED = 1e-30  # Stands for no trials, and so puts a combo ahead of all that have some.

_FIRST_BATCH = 10
_GROWTH = 1.5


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


class EpsilonLUCB(PlannedSelector):
    """Runs the leader and its strongest rival, until no rival can plausibly be more than `epsilon` better.

    `epsilon` is a share of the scores' range. Bounds are `width` standard errors wide, and close as a combo nears the
    last datapoint. A space of over `max_combos` is sampled.
    """

    def __init__(self, *, epsilon: float = 0.01, width: float = 1.5, max_combos: int = 1000) -> None:
        self.epsilon = check_number("EpsilonLUCB's epsilon", epsilon, least=0)
        self.width = check_number("EpsilonLUCB's width", width, above=0)
        self.max_combos = check_count("EpsilonLUCB's max_combos", max_combos)

    def _plan(self) -> Plan:
        arms = self._sample_and_stored(self.max_combos)
        # Enough at first to fill every slot, since there is nothing to choose by until they are back.
        first = max(_FIRST_DATAPOINTS, -(-self._problem.concurrency // len(arms)))
        yield from self._propose(arms, min(first, self._problem.datapoints))
        sums = Sums(self._history, arms)
        step = max(1, self._problem.concurrency // 4)  # A pair then fills half of the slots.
        while True:
            sums.update()
            proposals = [proposal for arm in self._in_doubt(sums) * step if (proposal := sums.take(arm))]
            yield from proposals
            if not proposals:
                yield None

    def _in_doubt(self, sums: Sums) -> list[int]:
        """The combos whose bounds most keep the search from stopping, if trials in flight turn out as expected."""
        goal, datapoints = self._problem.goal, self._problem.datapoints
        unrun = datapoints - sums.taken
        unfinished = (unrun > 0) & ~sums.lost
        if (thin := unfinished & ~sums.eligible & (sums.taken == sums.count + sums.holes)).any():
            return [int(thin.argmax())]

        shrinking = np.sqrt(unrun / datapoints / np.maximum(sums.taken - sums.holes, 1))
        bounds, means = sums.bounds(self.width * sums.deviations() * shrinking), sums.means()
        possible = sums.eligible & bounds.optimistic.meets(goal)
        high = np.where(possible, bounds.optimistic.utility(goal), -np.inf)
        low = bounds.pessimistic.utility(goal)
        allowed = sums.eligible & means.meets(goal)
        pick = means.choose(goal, allowed)
        if pick is None:
            return [int(np.where(unfinished, high, -np.inf).argmax())] if (possible & unfinished).any() else []

        # The pick is wrong if a rival is more than the tolerance above it, or a cheaper combo within it of the top.
        high[pick] = -np.inf
        if not unfinished[pick]:
            high[~unfinished] = -np.inf
        rival = int(high.argmax())
        doubts = [(high[rival] - low[pick] - goal.tolerance, [pick, rival])]
        if goal.tolerance:
            top = int(np.where(allowed, means.utility(goal), -np.inf).argmax())
            high[(means.known_cost > means.known_cost[pick]) | ~(unfinished | unfinished[top])] = -np.inf
            cheaper = int(high.argmax())
            doubts.append((high[cheaper] - low[top] + goal.tolerance, [top, cheaper]))
        gap, pair = max(doubts)
        if gap > self.epsilon * sums.scale:
            return pair
        return [] if bounds.pessimistic.meets(goal)[pick] else [pick]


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
