"""Tells whether a combo still scores as its evidence says, on as few datapoints as it takes.

It is a group sequential test. The scores are looked at after 10 datapoints, then after half as many again each time,
and once more when the data or the money ends. The 5% chance of each wrong answer is shared among the looks
(Bonferroni): 1% among the early ones, which end the clear cases, and 3.5% for the last, which keeps most of the power.
The rest is slack for the approximations in the bounds.

A winner's score owes something to luck, and how much is only an estimate. So "worse" is judged against the score less
that luck, and "holds" against the whole score: neither rests on the estimate being small enough or large enough.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from rolecast._analysis.case import Estimate
from rolecast._analysis.measurements import TAIL, Floats, Scale, student
from rolecast._engine.domain.selector import Combo, Goal, Observation, Problem, Proposal, Selector

_FIRST_LOOK, _GROWTH = 10, 1.5
_EARLY_TAIL, _LAST_TAIL = 0.01, 0.035
_STUDENTS_EXTRA = 3  # Datapoints that make up for the use of t in place of z.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Recorded:
    """What a search measured of a combo's score."""

    score: float
    estimate: float
    """`score`, less what it owes to luck."""
    interval: tuple[float, float] | None = None
    datapoints: float = math.inf
    """Infinite for a score that is stated rather than measured."""
    scores: Mapping[str, float] = field(default_factory=dict)
    """By datapoint. With these the test is paired."""

    @property
    def scale(self) -> Scale:
        return Scale.of([np.array([*self.scores.values()] or [self.score])])


class Finding(NamedTuple):
    """What a verification concludes."""

    verdict: Literal["holds", "worse", "cant_tell"]
    change: float | None = None
    """The score now, minus the estimate then."""
    compared_score: float | None = None
    """The score now, on the datapoints that `change` comes from."""
    bounds: tuple[float, float] | None = None
    """Each holds with 95% confidence, however many looks there were."""
    needed: int | None = None
    """About how many datapoints like these would rule the margin out, if any number would."""
    exceeded: tuple[str, ...] = ()
    """The goal's limits, `max_cost` and `max_latency`, that are clearly passed."""


class Verifier(Selector):
    """Runs the one contender on `datapoints`, which are ids in the study's order, until it can tell.

    It waits for each look's trials to end, or the quick ones, which failures often are, would be judged first.
    """

    def __init__(self, recorded: Recorded, datapoints: Sequence[str], margin: float) -> None:
        self._recorded, self._ids, self._margin = recorded, datapoints, margin
        paired = [place for place, id in enumerate(datapoints) if id in recorded.scores]
        others = [place for place, id in enumerate(datapoints) if id not in recorded.scores]
        # This is settled before any score is seen, as picking the kinder bound afterwards would be a second chance.
        self.by_pairs = bool(paired) and not self._means_do_better(len(paired))
        """Whether a drop is ruled out datapoint by datapoint, rather than by the means."""
        self._order = paired if self.by_pairs else paired + others

    def _means_do_better(self, pairs: int) -> bool:
        """Whether the pairs are too few to rule the margin out, and the whole dataset's mean could."""
        recorded, scale = self._recorded, self._recorded.scale
        if pairs == len(self._ids) or _reach(np.zeros(pairs), scale.span, _LAST_TAIL) < self._margin:
            return False
        unchanged = np.resize(np.array([*recorded.scores.values()]), len(self._ids))
        return _unpaired(unchanged, recorded, scale, _LAST_TAIL)[1] > -self._margin

    def start(self, problem: Problem) -> None:
        self._goal, self._combo = problem.goal, problem.space.contenders[0]
        self._looks = _early_looks(len(self._order))
        self._asked, self._next_look = 0, min(_FIRST_LOOK, len(self._order))
        self._told: dict[int, Observation] = {}
        self._early: Finding | None = None

    def ask(self) -> Proposal | None:
        if self._asked == self._next_look:
            return None
        self._asked += 1
        return Proposal(self._combo, self._order[self._asked - 1])

    def tell(self, observation: Observation) -> None:
        self._told[observation.datapoint] = observation
        if (told := len(self._told)) not in self._looks:
            return
        finding = self._look(_EARLY_TAIL / len(self._looks))
        if finding.verdict != "cant_tell" or finding.change is None:
            self._early = finding
        else:
            self._next_look = next((look for look in self._looks if look > told), len(self._order))

    def best(self) -> Combo | None:
        return self._combo if any(each.score is not None for each in self._told.values()) else None

    def finding(self) -> Finding:
        """Once the search has ended."""
        return self._early or self._look(_LAST_TAIL)

    def _look(self, tail: float) -> Finding:
        # The budget cuts the long trials, which may be the bad ones, so those that overtook them don't count.
        ended = [self._told[place] for place in itertools.takewhile(self._told.__contains__, self._order)]
        scored = [each for each in ended if each.score is not None]
        if len(scored) < 2 or 2 * len(scored) < len(ended):  # If most were unavailable, the rest may not be typical.
            return Finding("cant_tell")
        recorded, scores = self._recorded, np.array([each.score for each in scored])
        before = np.array([recorded.scores.get(self._ids[each.datapoint], math.nan) for each in scored])
        gaps = (scores - before)[~np.isnan(before)]
        scale = Scale.of([np.array([*recorded.scores.values()] or [recorded.score]), scores])
        change, low, high = _unpaired(scores, recorded, scale, tail)
        needed, compared = None, scores
        if len(gaps) > 1:  # Only pairs can show a drop, as datapoints that were added since may be harder.
            gap = scale.difference(gaps + recorded.score - recorded.estimate, tail, tail)
            change, high, compared = gap.mean, gap.interval[1], scores[~np.isnan(before)]
        if self.by_pairs:
            low = max(float(gaps.mean()) - _reach(gaps, scale.span, tail), -scale.span)
            needed = _needed(gaps, scale.span, self._margin)
        missed = 1 - len(scored) / len(ended)
        low = (1 - missed) * low - missed * scale.span  # As in a search, being unavailable is no advantage.
        exceeded, within = _limits(self._goal, scored, tail)
        holds = low > -self._margin and (within or tail == _LAST_TAIL)
        verdict: Literal["holds", "worse", "cant_tell"]
        verdict = "worse" if high < 0 or exceeded else "holds" if holds else "cant_tell"
        return Finding(verdict, change, float(compared.mean()), (low, high), needed, exceeded)


def _early_looks(datapoints: int) -> list[int]:
    looks = [_FIRST_LOOK]
    while looks[-1] < datapoints:
        looks.append(math.ceil(looks[-1] * _GROWTH))
    return looks[:-1]


def _reach(gaps: Floats, span: float, tail: float) -> float:
    """How far below the mean of these changes the true one may lie.

    It is a score interval, like Wilson's. Were the truth lower by d, through ruined datapoints that have not been met
    yet, the variance would be greater by d × span. So it solves d² = t² (variance + d × span) / n.
    """
    weight = student(len(gaps), tail) ** 2 / len(gaps)
    half = weight * span / 2
    return half + math.sqrt(half**2 + weight * float(gaps.var()))


def _needed(gaps: Floats, span: float, margin: float) -> int | None:
    """The same equation, solved for n."""
    room = margin + min(float(gaps.mean()), 0.0)
    if room <= _ROUNDING * span:
        return None
    return math.ceil(special.ndtri(_LAST_TAIL) ** 2 * (float(gaps.var()) + room * span) / room**2) + _STUDENTS_EXTRA


def _unpaired(scores: Floats, recorded: Recorded, scale: Scale, tail: float) -> tuple[float, float, float]:
    """The change and its bounds, by Newcombe's method: the two means' own intervals, added in quadrature."""
    mean, (low, high) = float(scores.mean()), scale.interval(scores, tail, tail)
    if recorded.interval is None:
        below = above = -special.ndtri(tail) * math.sqrt(scale.variance / recorded.datapoints)
    else:
        stretch = special.ndtri(tail) / special.ndtri(TAIL)
        above = stretch * (recorded.interval[1] - recorded.score)
        # An estimate may have been marked down as far as the interval's lower end, and is no surer for that.
        below = max(stretch * (recorded.estimate - recorded.interval[0]), above)
    change = mean - recorded.estimate
    return change, mean - recorded.score - math.hypot(mean - low, above), change + math.hypot(high - mean, below)


def _limits(goal: Goal, scored: Sequence[Observation], tail: float) -> tuple[tuple[str, ...], bool]:
    """The limits that the means clearly pass, and whether the means are within all of them."""
    exceeded, within = [], True
    for name in ("cost", "latency"):
        if (limit := getattr(goal, f"max_{name}")) is not None:
            measured = Estimate.of(np.array([getattr(each, name) for each in scored], dtype=float))
            within = within and not measured.mean > limit
            if measured.lower(tail) > limit:
                exceeded.append(f"max_{name}")
    return tuple(exceeded), within
