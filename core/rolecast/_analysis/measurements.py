"""Trials gathered by combo, with repeats averaged, in one pass and without their outputs."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rolecast._engine.domain.records import Phase
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.snapshot import StudySnapshot, TrialRow

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
_COLUMNS = ("datapoints", "scores", "costs", "latencies", "first_trials")


@dataclass(frozen=True)
class Measurements:
    """One combo's values on each datapoint that it was scored on. An unknown cost is NaN."""

    datapoints: Ints
    """Places in the study's order, ascending."""
    scores: Floats
    costs: Floats
    latencies: Floats
    first_trials: Ints
    """For each datapoint, the index of its first scored trial."""
    role_costs: dict[str, Floats]
    holes: Ints
    """The places of the datapoints on which it was only ever unavailable."""
    trials: int
    failures: int
    unavailable: int
    unread: int = 0
    unsure: int = 0

    def __len__(self) -> int:
        return len(self.datapoints)

    @cached_property
    def score(self) -> float:
        return _mean(self.scores)

    @cached_property
    def cost(self) -> float | None:
        return None if math.isnan(cost := _mean(self.costs)) else cost

    @cached_property
    def latency(self) -> float:
        return _mean(self.latencies)

    @property
    def can_win(self) -> bool:
        return len(self) > 0 and 2 * self.unavailable <= self.trials

    @property
    def never_worked(self) -> bool:
        return self.failures + self.unavailable == self.trials

    def shared(self, other: Measurements) -> tuple[Ints, Ints]:
        """Where the datapoints that both were scored on lie in each."""
        _, mine, theirs = np.intersect1d(self.datapoints, other.datapoints, assume_unique=True, return_indices=True)
        return mine, theirs

    def loss_to(self, other: Measurements) -> float:
        """How far it scores below the other, on the datapoints that they share if there are any."""
        mine, theirs = self.shared(other)
        return _mean(other.scores[theirs] - self.scores[mine]) if len(mine) else other.score - self.score

    def on(self, rows: Ints) -> Measurements:
        """Only these of its values. The counts of trials stay those of the whole."""
        role_costs = {role: costs[rows] for role, costs in self.role_costs.items()}
        return replace(self, role_costs=role_costs, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def joined(self, other: Measurements, offset: int) -> Measurements:
        """With the values of another phase, whose places start at `offset`."""
        both = self, replace(other, datapoints=other.datapoints + offset, holes=other.holes + offset)
        role_costs = {
            role: np.concatenate([each.role_costs.get(role, np.zeros(len(each))) for each in both])
            for role in self.role_costs | other.role_costs
        }
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in both]) for name in (*_COLUMNS, "holes")
        }
        return replace(self, role_costs=role_costs, **columns)


def role_costs(roles: Iterable[str], measured: Measurements) -> dict[str, float | None]:
    """The mean cost of each of `roles`, and of any other role that was called."""
    if not len(measured):
        return {}
    costs: dict[str, float | None] = dict.fromkeys(roles, 0.0)
    for role in sorted(measured.role_costs):
        dollars = _mean(measured.role_costs[role])
        # Unpriced calls add nothing to their role's dollars, which must not pass for free.
        costs[role] = None if measured.cost is None and not dollars else dollars
    return costs


def covering(roles: Iterable[str], called: str) -> str | None:
    """The role whose model serves calls under this name, as `research` does for `research/model`."""
    return max((role for role in roles if f"{called}/".startswith(f"{role}/")), key=len, default=None)


def _mean(values: Floats) -> float:
    return math.fsum(values.tolist()) / len(values) if len(values) else math.nan


class _Gathering:
    def __init__(self) -> None:
        self.values = array("d")
        self.role_costs: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
        self.scored = self.failures = self.unread = self.unsure = 0
        self.unavailable: list[int] = []

    def add(self, row: TrialRow, place: int) -> None:
        if row.score is None:
            self.unavailable.append(place)
            return
        self.values.extend((place, row.index, row.score, math.nan if row.cost is None else row.cost, row.latency))
        for role, dollars in row.role_costs.items():
            self.role_costs[role].extend((self.scored, dollars))
        self.scored += 1
        self.failures += row.status == "failed"
        self.unread += row.doubt == "unread"
        self.unsure += row.doubt == "unsure"

    def finish(self) -> Measurements:
        places, indices, *columns = np.array(self.values).reshape(-1, 5).T
        datapoints, first, cell, repeats = np.unique(places, return_index=True, return_inverse=True, return_counts=True)
        scores, costs, latencies = (np.bincount(cell, column) / repeats for column in columns)
        role_costs = {}
        for role, pairs in self.role_costs.items():
            trial, dollars = np.array(pairs).reshape(-1, 2).T
            role_costs[role] = np.bincount(cell[trial.astype(np.intp)], dollars, len(datapoints)) / repeats
        return Measurements(
            datapoints.astype(np.intp),
            scores,
            costs,
            latencies,
            indices[first].astype(np.intp),
            role_costs,
            np.array(sorted(set(self.unavailable) - set(datapoints.tolist())), dtype=np.intp),
            self.scored + len(self.unavailable),
            self.failures,
            len(self.unavailable),
            self.unread,
            self.unsure,
        )


def gather(snapshot: StudySnapshot) -> dict[Phase, dict[Combo, Measurements]]:
    """Combos come in the space's order, so that nothing depends on which trial happened to end first."""
    places: dict[Phase, dict[str, int]] = {
        "search": {datapoint.id: place for place, datapoint in enumerate(snapshot.datapoints)},
        "holdout": {datapoint.id: place for place, datapoint in enumerate(snapshot.holdout)},
    }
    gathered = {phase: defaultdict[Combo, _Gathering](_Gathering) for phase in places}
    for row in snapshot.rows():
        # A stored study may hold copies of a datapoint, as `id-2`. They are repeats of it, and no further evidence.
        known = places[row.phase]
        if (place := known.get(row.datapoint.partition("-")[0], known.get(row.datapoint))) is not None:
            gathered[row.phase][row.combo].add(row, place)
    return {
        phase: {key: combos[key].finish() for key in sorted(combos, key=lambda key: (isinstance(key, tuple), key))}
        for phase, combos in gathered.items()
    }
