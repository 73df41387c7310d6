"""What `Auto` knows of the combos: what they share, what was asked and told, and what they cost."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rolecast.plugin import Candidate, Combo, Means, Observation, Problem

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Flags: TypeAlias = NDArray[np.bool_]

TINY = 1e-12

BASELINE = "baseline"
WHOLE = 256
"""The largest space whose combos are all weighed at once."""
_DIMINISHING = 0.6  # How fast the returns to cost fall off, per standard deviation of its logarithm.

_CROWD = 12  # In a large space, the trials that a datapoint gets before the search moves on to the next.

_SWEEPS = 3


def density(z: Floats) -> Floats:
    """The standard normal density."""
    return np.asarray(np.exp(-0.5 * np.clip(z, -30, 30) ** 2) / math.sqrt(2 * math.pi))


def open_share(trials: Floats | Ints, datapoints: int, head_start: float = 2.0) -> Floats:
    """The variance left in a mean over all datapoints after `trials` of them, as a share of one trial's variance.

    `head_start` is what the prior is worth, in trials.
    """
    return np.asarray((datapoints - trials) * (datapoints + head_start) / (datapoints**2 * (trials + head_start)))


class Layout:
    """Numbers every (role, model) pair as a slot.

    A contender shares nothing, so it has slots of its own, as has the baseline where its model is no candidate.
    """

    def __init__(self, problem: Problem) -> None:
        space, baseline = problem.space, problem.baseline
        self.space = space
        self.whole = space.size <= WHOLE + len(space.contenders)
        self.shape = space.shape or (0,)  # Contenders with no grid beside them still need a slot each.
        self.varied = [role for role, count in enumerate(self.shape) if count > 1]
        """The roles that have a choice."""
        self._named = {name: [count + i for count in self.shape] for i, name in enumerate(space.contenders)}
        sizes = [count + len(space.contenders) for count in self.shape]
        self.has_baseline = baseline is not None
        if baseline is not None:
            own = baseline.candidates or (None,)
            models = [size if model is None else model for model, size in zip(own, sizes, strict=True)]
            sizes = [size + (model is None) for model, size in zip(own, sizes, strict=True)]
            self._named[BASELINE] = models
        self.starts: Ints = np.cumsum([0, *sizes[:-1]])
        self.role_of: Ints = np.repeat(np.arange(len(sizes)), sizes)

        listed = np.full(sum(sizes), np.nan)
        for role, (start, candidates) in enumerate(zip(self.starts, space.candidates, strict=False)):
            costs: Sequence[float | None] = [_list_price(candidate) for candidate in candidates]
            if baseline is not None:
                costs = baseline.candidate_costs[role]
                listed[start + self._named[BASELINE][role]] = baseline.role_costs[role]
            listed[start : start + len(costs)] = costs
        self.free: Flags = listed == 0
        self.price: Floats = np.ones(len(listed))
        """By slot, the expected cost relative to others: typical where it is unknown, and never quite zero."""
        if (paid := listed > 0).any():
            typical = np.exp(np.log(listed[paid]).mean())
            self.price = np.where(np.isnan(listed), 1.0, np.maximum(listed, listed[paid].min() / 10) / typical)

    def models(self, combo: Combo) -> tuple[int, ...]:
        return tuple(self._named[combo]) if isinstance(combo, str) else combo

    def slots(self, combos: Sequence[Combo]) -> Ints:
        """A row for each combo and a column for each role."""
        rows: Ints = np.array(list(map(self.models, combos)))
        return rows + self.starts

    def uses(self, slots: Ints) -> Floats:
        """A row for each combo, with a 1 for each of its slots."""
        return np.asarray(slots[:, self.role_of] == np.arange(len(self.role_of)), dtype=float)

    def centred(self, by_slot: Floats) -> Floats:
        """Less the mean of each slot's role."""
        return np.asarray(by_slot - (np.bincount(self.role_of, by_slot) / np.bincount(self.role_of))[self.role_of])

    def dearness(self, costs: Floats) -> Floats:
        """By slot, how a model's cost stands among its role's, with diminishing returns at the dear end.

        Contenders stand in the middle, as do free models: running locally says nothing of quality.
        """
        dearness, ranked = np.zeros(len(costs)), ~self.free
        ranked[self.slots(self.space.contenders).ravel() if self.space.contenders else []] = False
        for role in range(len(self.shape)):
            own = ranked & (self.role_of == role)
            own &= costs > 1e-4 * costs[own].max(initial=0)
            if own.sum() > 1:
                logs = np.log(costs[own])
                logs = (logs - logs.mean()) / max(logs.std(), 1.0)
                returns = -np.exp(-_DIMINISHING * np.maximum(logs, -1.0)) / _DIMINISHING
                dearness[own] = returns - returns.mean()
        return dearness


def _list_price(candidate: Candidate) -> float:
    known = [price for price in (candidate.input_price, candidate.output_price) if price is not None]
    return sum(known) / len(known) if known else math.nan


@dataclass(slots=True)
class Moments:
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared deviations from the mean."""

    def add(self, value: float) -> None:
        self.count += 1
        step = value - self.mean
        self.mean += step / self.count
        self.squares += step * (value - self.mean)


@dataclass(frozen=True)
class MomentArrays:
    """One `Moments` for each combo, as arrays."""

    count: Floats
    mean: Floats
    squares: Floats

    @classmethod
    def of(cls, moments: Sequence[Moments]) -> MomentArrays:
        return cls(*np.array([(each.count, each.mean, each.squares) for each in moments], dtype=float).T)


class Track:
    """One combo's trials."""

    def __init__(self, number: int, roles: int) -> None:
        self.number = number
        self.score, self.cost, self.latency, self.spent = Moments(), Moments(), Moments(), Moments()
        self.seen: dict[int, Observation] = {}
        """By datapoint."""
        self.pending: set[int] = set()
        self.role_costs = [0.0] * roles
        self.followed = [0] * roles
        """By role, the scored trials in which the cache could have answered it."""
        self._first_open = 0

    @property
    def told(self) -> int:
        return len(self.seen)

    @property
    def can_win(self) -> bool:
        return self.score.count > 0 and 2 * self.score.count >= self.told

    @property
    def means(self) -> Means:
        return Means(self.score.mean, self.cost.mean if self.cost.count else None, self.latency.mean)

    def first_open(self, start: int = 0) -> int:
        """The first datapoint from `start` that was neither asked nor told."""
        at = max(start, self._first_open)
        while at in self.pending or at in self.seen:
            at += 1
        if start <= self._first_open:
            self._first_open = at
        return at


class Evidence:
    def __init__(self, layout: Layout, datapoints: int) -> None:
        self.datapoints = datapoints
        self.tracks: dict[Combo, Track] = {}
        self.scores = Moments()
        self.lowest, self.highest = math.inf, -math.inf
        self.told = self.in_flight = 0
        self.spent = 0.0
        self._layout = layout
        self._cells = array("d")
        self._asked = 0
        self._beginnings: set[int] = set()
        self._untried = Track(-1, len(layout.space.roles))

    def __getitem__(self, combo: Combo) -> Track:
        return self.tracks.get(combo, self._untried)

    def next_datapoint(self, combo: Combo, *, in_order: bool = False) -> int | None:
        """In a large space most combos get a trial or two, and the models must be seen on more datapoints than that."""
        track = self[combo]
        start = 0 if in_order or self._layout.whole else self._asked // _CROWD % self.datapoints
        return next((at for at in map(track.first_open, (start, 0)) if at < self.datapoints), None)

    def take(self, combo: Combo, datapoint: int) -> None:
        self._track(combo).pending.add(datapoint)
        self.in_flight += 1
        self._begin(combo, datapoint)

    def add(self, seen: Observation) -> None:
        track, at = self._track(seen.combo), seen.datapoint
        if at in track.seen:
            return
        if at in track.pending:
            track.pending.remove(at)
            self.in_flight -= 1
        else:
            self._begin(seen.combo, at)
        track.seen[at] = seen
        self.told += 1
        self.spent += seen.spent
        self._cells.extend((track.number, at, math.nan if seen.score is None else seen.score))
        if seen.score is not None:
            self.lowest, self.highest = min(self.lowest, seen.score), max(self.highest, seen.score)
            self.scores.add(seen.score)
            track.score.add(seen.score)
            track.latency.add(seen.latency)
            track.spent.add(seen.spent)
            if seen.cost is not None:
                track.cost.add(seen.cost)
            for role, cost in enumerate(seen.role_costs or ()):
                track.role_costs[role] += cost

    def cells(self) -> tuple[Ints, Ints, Floats]:
        """Each trial's track number, datapoint and score, which is NaN if it was unavailable."""
        numbers, datapoints, scores = np.array(self._cells).reshape(-1, 3).T
        return numbers.astype(np.intp), datapoints.astype(np.intp), scores

    def cached(self, combo: Combo, datapoint: int) -> list[bool]:
        """By role, whether a trial on this datapoint had the same models up to that role, and so the same calls."""
        return [beginning in self._beginnings for beginning in self._beginnings_of(combo, datapoint)]

    @property
    def unit(self) -> float:
        """The standard deviation of all scores: the unit of every loss, which frees it from the scorer's scale."""
        size = max(abs(self.lowest), abs(self.highest)) if self.scores.count else 0.0
        if self.highest - self.lowest > 1e-12 * size:
            return math.sqrt(self.scores.squares / self.scores.count)
        return size / 2 or 0.5

    def _begin(self, combo: Combo, datapoint: int) -> None:
        self._asked += 1
        for role, cached in enumerate(self.cached(combo, datapoint)):
            self._track(combo).followed[role] += cached
        self._beginnings.update(self._beginnings_of(combo, datapoint))

    def _beginnings_of(self, combo: Combo, datapoint: int) -> list[int]:
        models = self._layout.models(combo)
        return [hash((datapoint, models[: role + 1])) for role in range(len(self._layout.space.roles))]

    def _track(self, combo: Combo) -> Track:
        if combo not in self.tracks:
            self.tracks[combo] = Track(len(self.tracks), len(self._untried.followed))
        return self.tracks[combo]


class EvidenceArrays:
    """The evidence on the combos being weighed."""

    def __init__(self, evidence: Evidence, combos: Sequence[Combo]) -> None:
        self.evidence, self.combos, self.datapoints = evidence, combos, evidence.datapoints
        self.tracks = [evidence[combo] for combo in combos]
        self.told: Ints = np.array([len(track.seen) for track in self.tracks])
        self.pending: Ints = np.array([len(track.pending) for track in self.tracks])
        self.score = MomentArrays.of([track.score for track in self.tracks])
        self.next = [evidence.next_datapoint(combo) or 0 for combo in combos]


@dataclass(frozen=True)
class Expense:
    """Dollars or seconds per datapoint, as a mean over all datapoints."""

    mean: Floats
    variance: Floats
    by_slot: Floats


def estimate(
    observed: EvidenceArrays,
    layout: Layout,
    slots: Ints,
    seen: MomentArrays,
    guide: Floats,
    by_role: Floats | None = None,
) -> Expense:
    """Fits a sum over roles, then lets each combo's own trials overrule it as far as they are steady.

    `guide` is each slot's expected size relative to the others, and `by_role` how combos' totals were seen to split.
    """
    count, datapoints = seen.count, observed.datapoints
    if not (seen.mean > 0).any():
        return Expense(np.zeros(len(count)), np.zeros(len(count)), np.zeros(len(guide)))
    by_slot = _sum_of_roles(layout, slots, seen, guide, by_role)
    fitted = by_slot[slots].sum(axis=1)

    # Both variances are relative to the combo's size.
    size = np.maximum(np.where(count > 0, (seen.mean + fitted) / 2, fitted), TINY * seen.mean.max())
    freedom = np.maximum(count - 1, 0)
    squares = seen.squares / size**2
    pooled = (squares.sum() + 0.5) / (freedom.sum() + 2)
    scatter = (squares + 4 * pooled) / (freedom + 4)
    known = count > 0
    misses = ((seen.mean - fitted) / size)[known] ** 2 - scatter[known] / count[known]
    misfit = (max(misses.sum(), 0) + 0.5) / (known.sum() + 2)
    head_start = np.minimum(scatter / misfit, 4.0)
    ahead = (count * seen.mean + head_start * fitted) / (count + head_start)
    done = np.where(known, observed.told / datapoints, 0.0)
    share = (1 - done) * np.where(known, scatter / (count + head_start), misfit + scatter / datapoints)
    return Expense(done * seen.mean + (1 - done) * ahead, share * np.maximum(ahead, size) ** 2, by_slot)


def _sum_of_roles(layout: Layout, slots: Ints, seen: MomentArrays, guide: Floats, by_role: Floats | None) -> Floats:
    """Splits each combo's mean among its slots and averages by slot, in turns."""
    weight = seen.count / (seen.count + 3)
    flat, roles = slots.ravel(), slots.shape[1]
    evidence = np.bincount(flat, np.repeat(weight, roles), len(guide))
    trust = evidence / (evidence + 0.25)
    by_slot = guide
    for _ in range(_SWEEPS):
        split = by_slot[slots]
        if by_role is not None:
            split = np.where(by_role.sum(axis=1, keepdims=True) > 0, by_role, split)
        parts = split * (weight * seen.mean / split.sum(axis=1))[:, None]
        average = np.bincount(flat, parts.ravel(), len(guide)) / (evidence + TINY)
        rate = np.bincount(layout.role_of, trust * average / guide) / (np.bincount(layout.role_of, trust) + TINY)
        by_slot = (evidence * average + 0.1 * (rate[layout.role_of] + 1e-6 * rate.max()) * guide) / (evidence + 0.1)
    return by_slot


def next_bill(observed: EvidenceArrays, layout: Layout, slots: Ints, cost: Expense) -> Floats:
    """What one more trial of each combo would be billed, or a stand-in for it until something has been.

    A bill is a fee (a judge's), plus a multiple of the cost (repeats), less a share of each role's cost where the
    cache can answer it. All three are fitted to the bills so far.
    """
    if not cost.mean.any():
        return np.ones(len(slots)) if observed.evidence.told else np.asarray(layout.price[slots].sum(axis=1))
    spent = MomentArrays.of([track.spent for track in observed.tracks])
    typical = float(cost.mean.mean())
    roles = len(layout.space.roles)
    parts = cost.by_slot[slots]
    parts = (parts * (cost.mean / parts.sum(axis=1))[:, None])[:, :roles]
    followed = (
        np.array([track.followed for track in observed.tracks])
        / np.maximum(observed.told + observed.pending, 1)[:, None]
    )
    paid = np.array([track.cost.mean for track in observed.tracks])
    fee = np.full(len(slots), typical)
    past = np.column_stack([fee, paid, -followed * parts * (paid / (cost.mean + TINY * typical))[:, None]])
    weighted = past.T * (spent.count / (paid + 0.1 * typical) ** 2)
    plain = np.array([0.0, 1.0, *[0.0] * roles])
    terms = np.linalg.solve(weighted @ past + np.eye(roles + 2), weighted @ spent.mean + plain)

    follows = np.array(list(map(observed.evidence.cached, observed.combos, observed.next)))
    bill = np.column_stack([fee, cost.mean, -parts * follows]) @ np.maximum(terms, 0)
    return np.asarray(np.maximum(bill, 0.02 * cost.mean))
