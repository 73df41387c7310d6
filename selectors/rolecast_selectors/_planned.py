"""The base of the selectors that can be written as a straight-line plan: their history, sums and recommendation.

Each combo is judged by the means that it is expected to have once it has run on every datapoint, so one that has run
on all of them is judged by its plain means.
"""

from __future__ import annotations

import itertools
import math
import random
from abc import abstractmethod
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rolecast import Goal, UsageError
from rolecast.plugin import Combo, Observation, Problem, Proposal, Selector, check_number

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

_AHEAD = 0.1  # Of the trials that are in.

ROUNDING = 1e-9

_BETTER = np.array([[1.0], [-1.0], [-1.0]])

_SWEEPS = 4
_USUAL_LENGTH = 0.1  # The weight, in trials, of the guess that a datapoint is of the usual length.
_LEAST_SPREAD = 1 / 16  # Of the noise variance: combos may differ even where the trials don't show it yet.

Plan: TypeAlias = Iterator[Proposal | None]


@dataclass(eq=False, slots=True)
class Arm:
    """One combo's place in the datapoint order."""

    combo: Combo
    index: int
    cursor: int = 0
    """The first datapoint that was neither proposed nor told."""
    ahead: set[int] = field(default_factory=set)
    """Datapoints past the cursor that were told unasked."""


@dataclass(frozen=True)
class Rows:
    """Observations as columns. The score of a hole and an unknown cost are NaN."""

    arm: Indices
    datapoint: Indices
    score: Floats
    cost: Floats
    latency: Floats

    def where(self, mask: Mask) -> Rows:
        return Rows(self.arm[mask], self.datapoint[mask], self.score[mask], self.cost[mask], self.latency[mask])


class History:
    """The trials proposed and told, for the combos that were touched. Recording and proposing take constant time."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.arms: list[Arm] = []
        self.in_flight: set[tuple[int, int]] = set()
        self.told = 0
        self._by_combo: dict[Combo, Arm] = {}
        self._keys = array("q")
        self._values = array("d")

    def arm(self, combo: Combo) -> Arm:
        arm = self._by_combo.get(combo)
        if arm is None:
            arm = self._by_combo[combo] = Arm(combo, len(self.arms))
            self.arms.append(arm)
        return arm

    def take(self, arm: Arm, limit: int) -> Proposal | None:
        """The arm's next datapoint, if it comes before `limit`."""
        datapoint = arm.cursor
        if datapoint >= limit:
            return None
        self.in_flight.add((arm.index, datapoint))
        _mark_used(arm, datapoint)
        return Proposal(arm.combo, datapoint)

    def record(self, observation: Observation) -> None:
        arm = self.arm(observation.combo)
        key = (arm.index, observation.datapoint)
        self.in_flight.discard(key)
        _mark_used(arm, observation.datapoint)
        self.told += 1
        self._keys.extend(key)
        self._values.extend((_or_nan(observation.score), _or_nan(observation.cost), observation.latency))

    def rows(self, since: int = 0) -> Rows:
        """What was told, in order, from the observation numbered `since` on."""
        arm, datapoint = np.frombuffer(self._keys[2 * since :], dtype=np.int64).reshape(-1, 2).T.astype(np.intp, "C")
        score, cost, latency = np.frombuffer(self._values[3 * since :]).reshape(-1, 3).T.copy()
        return Rows(arm, datapoint, score, cost, latency)


def totals(groups: Indices, values: Floats | Mask | None, size: int) -> Floats:
    """The sum of `values` in each of `size` groups, or with None, the count."""
    return np.bincount(groups, values, size).astype(np.float64, copy=False)


def can_win(scored: Floats, holes: Floats) -> Mask:
    """An arm may be named the winner if it has a score, and no more holes than scores."""
    return (scored > 0) & (scored >= holes)


def _mark_used(arm: Arm, datapoint: int) -> None:
    if datapoint > arm.cursor:
        arm.ahead.add(datapoint)
    elif datapoint == arm.cursor:
        arm.cursor += 1
        while arm.cursor in arm.ahead:
            arm.ahead.remove(arm.cursor)
            arm.cursor += 1


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def is_too_far_ahead(problem: Problem, in_flight: int, told: int) -> bool:
    """Whether a selector that learns from its trials should wait for their results.

    A search sets aside the trials of a rate-limited model and asks for more, which would all be chosen blind.
    """
    return in_flight >= problem.concurrency + int(_AHEAD * told)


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


class PlannedSelector(Selector):
    """Answers `ask` from the generator `_plan`, which yields None to wait.

    A plan begins at the first `ask`, after a resumed study was told, and skips what the study holds.
    """

    def start(self, problem: Problem) -> None:
        self._problem = problem
        self._history = History(problem)
        self._steps = self._plan()
        self._best: tuple[int, Combo | None] = (0, None)

    def ask(self) -> Proposal | None:
        return next(self._steps, None)

    def tell(self, observation: Observation) -> None:
        self._history.record(observation)

    def best(self) -> Combo | None:
        if self._best[0] != self._history.told:
            self._best = (self._history.told, recommend(self._history))
        return self._best[1]

    @abstractmethod
    def _plan(self) -> Plan: ...

    def _arms(self, combos: Iterable[Combo]) -> list[Arm]:
        return [self._history.arm(combo) for combo in combos]

    def _shuffled(self) -> Iterator[Combo]:
        """The contenders, then the grid in the seed's order."""
        return self._problem.space.shuffled(random.Random(self._problem.seed))

    def _sample(self, count: int) -> list[Arm]:
        """The contenders and up to `count` combos of the grid."""
        return self._arms(itertools.islice(self._shuffled(), len(self._problem.space.contenders) + count))

    def _sample_and_stored(self, max_combos: int) -> list[Arm]:
        """A sample, and every combo that the study already holds."""
        return list(dict.fromkeys([*self._sample(max_combos), *self._history.arms]))

    def _propose(self, arms: list[Arm], limit: int) -> Iterator[Proposal]:
        """Brings `arms` up to datapoint `limit` side by side, so that they stay comparable if the budget ends."""
        for reach in range(min((arm.cursor for arm in arms), default=limit) + 1, limit + 1):
            for arm in arms:
                if proposal := self._history.take(arm, reach):
                    yield proposal

    def _measure(self, arms: list[Arm], limit: int) -> Plan:
        """`_propose`, then wait for the results."""
        yield from self._propose(arms, limit)
        while self._history.in_flight:
            yield None


def check_share(name: str, value: object) -> float:
    share = check_number(name, value, above=0)
    if share > 1:
        raise UsageError(f"{name} must be at most 1 (0.2 is a fifth), not {value!r}.")
    return share
