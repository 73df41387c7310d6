"""A selector's record of what it has asked for and been told."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rolecast.plugin import Combo, Observation, Problem, Proposal

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

_AHEAD = 0.1  # Of the trials that are in.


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
