"""Tests every plausible candidate against the baseline, so that together they risk one wrong switch in 20.

It is Dunnett's step-down test. As in Hansen's test for superior predictive ability, a candidate that is far outside the
goal takes no share of the risk. Where very many were tried, it rests on the datapoints that only the last few met.
Where the scorer can't settle it, a `Sitting` puts pairs of outputs to a reviewer.
"""

from __future__ import annotations

import copy
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rolecast._analysis.case import EARLY, PLANNED, PROBABLY, Case, critical, shared_tail
from rolecast._analysis.measurements import Measurements, Scale
from rolecast._analysis.phase import FEWEST
from rolecast._analysis.reviews import FEWEST_REVIEWS, Pair, Pairs, Reviews, outcome_of
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE, Judgment, Trial
from rolecast._engine.domain.selector import Combo, by_role
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._util.errors import UsageError, check_count, shown

OUT = -2.0
"""The z below which a candidate is no longer plausible, however early it was dropped."""
MOST_CANDIDATES = 10
"""That are taken to the end side by side, or reviewed."""
USUAL_LIMIT = 100
"""The pairs of one review."""

_PLANNED_REVIEW = 0.035  # Less than `PLANNED`, as a review also looks after every pair.
_NEARLY_ALL = 0.9
_WORTH_A_SPLIT = 0.8  # Of the variance without one.
_WORTH_A_REVIEW = 0.01  # Of today's bill, as an expected further saving.
_FURTHER_REVIEWS = 50  # What to plan for once the planned ones are made.
_SMALLEST_PLAN = 30  # A smaller limit is taken for one part of a review of the usual length.


class Proof:
    """Has a `Case` for each combo, with its share of the risk."""

    def __init__(
        self, snapshot: StudySnapshot, measurements: Mapping[Combo, Measurements], scale: Scale, *, ended: bool = False
    ) -> None:
        """`ended` says that the furthest combo has had all the datapoints that it was going to get."""
        self._snapshot, self.measurements, self._scale = snapshot, measurements, scale
        baseline = measurements.get(BASELINE)
        self._baseline = baseline if baseline and baseline.can_win else None
        whole = [self._case(key) for key, measured in measurements.items() if key != BASELINE and measured.can_win]
        self.todays = {case.key for case in whole if is_todays(snapshot, case)}
        """The combos that only repeat the agent as written."""
        whole = [case for case in whole if case.size >= FEWEST and case.key not in self.todays]
        self.start = _first_fresh_datapoint([case for case in whole if case.by_agreement or case.z > OUT])
        """The place of the first datapoint that the proof rests on."""
        fresh = [self._case(case.key, self.start) for case in whole] if self.start else whole
        fresh = [case for case in fresh if case.size >= FEWEST]

        horizon = len(snapshot.datapoints) - self.start
        if ended or snapshot.stop_reason in ("budget", "trials"):
            horizon = max(map(_tried, fresh), default=0)
        self._finished = {case.key for case in fresh if _tried(case) >= _NEARLY_ALL * horizon}
        self._correlation = _correlation([case for case in fresh if case.by_agreement or case.z > OUT])
        self._scored = {case.key: self._on_labels(case) for case in fresh}
        self._paired = {case.key: case for case in fresh}
        for key, case in self._scored.items():
            case.level = PLANNED if key in self._finished else EARLY
        self.cases = self._scored
        self.plausible = self._share_out(self._scored)
        """The candidates that share the risk."""
        self.reviews: Reviews | None = None
        if snapshot.judgments:
            self.take(snapshot.judgments)

    def case(self, key: Combo) -> Case:
        if key in self.cases:
            return self.cases[key]
        case = replace(self._case(key), level=EARLY, tail=self.tail(EARLY, len(self.measurements)))
        return self._unreviewed(case) if self.reviews and case.pair else case

    def proven(self) -> list[Case]:
        return [case for case in self.cases.values() if case.is_proven()]

    def tail(self, level: float, candidates: int | None = None) -> float:
        """One candidate's share of the level."""
        return shared_tail(level, len(self.plausible) if candidates is None else candidates, self._correlation)

    def _case(self, key: Combo, start: int = 0) -> Case:
        pick, baseline = self.measurements[key].since(start), self._baseline and self._baseline.since(start)
        return Case(self._snapshot.goal, self._scale, key, pick, baseline, self._snapshot.by_agreement)

    def _on_labels(self, case: Case) -> Case:
        """With some labels, those make the guess, unless the other answers agree with today's anyway."""
        if not (case.by_agreement and self._snapshot.some_labelled and case.pair):
            return case
        ours, theirs = case.pair
        labelled = np.isin(ours.datapoints, self._labelled_places)
        lost = (theirs.scores - ours.scores)[~labelled]
        fails_more = ours.failures - theirs.failures > case.goal.margin * case.size
        if labelled.sum() < FEWEST or fails_more or lost.sum() < -2 * case.keeps_up.limit * len(lost):
            return case
        rows = np.flatnonzero(labelled)
        return replace(
            case, pick=ours.on(rows), baseline=theirs.on(rows), by_agreement=False, leaves_out_differences=True
        )

    @cached_property
    def _labelled_places(self) -> list[int]:
        return [at for at, point in enumerate(self._snapshot.datapoints) if point.id in self._snapshot.some_labelled]

    def _share_out(self, cases: Mapping[Combo, Case]) -> list[Combo]:
        """Give each case its tail. One that is proven leaves its share to the others."""
        # When one candidate passes by luck, another that is truly at the limit falls this low only once in 20 times.
        far_behind = 2 * self._correlation - critical(0.05) * math.sqrt(1 - self._correlation**2)
        plausible = [key for key, case in cases.items() if _hope(case) > (far_behind if key in self._finished else OUT)]
        left = dict(cases)
        while True:
            rivals = len(left.keys() & plausible)
            for case in left.values():
                case.tail = self.tail(case.level, rivals)
            if not (proven := [key for key in plausible if key in left and left[key].is_proven()]):
                return plausible
            left = {key: case for key, case in left.items() if key not in proven}

    @cached_property
    def pairs(self) -> Pairs | None:
        """Of the candidates that a review could prove, the closest to today's agent first."""
        # The scorer may be wrong about an answer, but not about a cost or a failure.
        cases = (case if case.by_agreement else self._unreviewed(case) for case in self._paired.values())
        hopeful = [case for case in cases if not case.is_refuted]
        hopeful.sort(key=lambda case: (case.key not in self._finished, -case.keeps_up.z))
        candidates = {case.key: case.pick for case in hopeful[:MOST_CANDIDATES]}
        return Pairs(self._snapshot, candidates, self._baseline) if self._baseline and candidates else None

    def take(self, judgments: Sequence[Judgment]) -> None:
        """Let these judgments decide in place of the scorer."""
        self.reviews, self.cases = None, self._scored
        if self.pairs is None or not (reviews := self._reviews(judgments)).count:
            self.plausible = self._share_out(self._scored)
            return
        planned = judgments[0].planned
        at_plan = reviews if len(judgments) <= planned else self._reviews(judgments[:planned])
        cases = self._reviewed(at_plan)
        for key in self.pairs.rows:
            if len(judgments) >= planned or not at_plan.unjudged(key):
                cases[key].level = _PLANNED_REVIEW
        self.plausible = self._share_out(cases)
        if at_plan is not reviews:  # What was proven as planned stays so, for as long as it passes that test.
            passed, cases = [key for key, case in cases.items() if case.is_proven()], self._reviewed(reviews)
            for key in passed:
                cases[key].level = _PLANNED_REVIEW
            self.plausible = self._share_out(cases)
        for key, case in self._scored.items():
            if case.needs_no_review:
                cases[key] = case
        self.reviews, self.cases = reviews, cases

    def next_pair(self, judgments: Sequence[Judgment], planned: int) -> tuple[Case, Pair] | None:
        """The pair whose judgment is expected to prove the most saving. None once the verdict is settled."""
        if self.pairs is None:
            return None
        reviews = self.reviews or self._reviews(judgments)
        cases = self.cases if self.reviews else self._reviewed(reviews)
        proven = [case for case in self.proven() if self.reviews or case.needs_no_review]
        secured = max(map(_worth, proven), default=0.0)
        left = planned - len(judgments)
        z, left = critical(self.tail(_PLANNED_REVIEW if left > 0 else EARLY, 2)), left if left > 0 else _FURTHER_REVIEWS

        def gain(case: Case) -> float:
            claim = case.keeps_up if case.saves.on_average else case.leads
            limit = claim.limit - (case.utility.mean - case.scores.mean)
            return reviews.chance(case.key, limit, z, left) * (_worth(case) - secured)

        gains = {
            key: gain(cases[key]) for key in self.pairs.rows if reviews.unjudged(key) and not cases[key].is_refuted
        }
        key = max(gains, key=gains.__getitem__, default=None)
        if key is None:
            return None
        # Until some pairs are judged, the chance is only a guess that rare answers are worse, and wording isn't.
        at_stake = gains[key] if len(judgments) >= FEWEST_REVIEWS else _worth(cases[key]) - secured
        return None if proven and at_stake < _WORTH_A_REVIEW else (cases[key], reviews.next_pair(key))

    def left_to_review(self, case: Case) -> int:
        """How many of its pairs await a review, where only that can say whether they are losses."""
        is_open = case.by_agreement or case.reviewed or case.leaves_out_differences
        if not is_open or case.needs_no_review or self.pairs is None or case.key not in self.pairs.rows:
            return 0
        judgments = self._snapshot.judgments
        if judgments and self.next_pair(judgments, judgments[0].planned) is None:
            return 0
        return (self.reviews or self._reviews(())).unjudged(case.key)

    def _reviews(self, judgments: Sequence[Judgment]) -> Reviews:
        assert self.pairs
        return Reviews(self.pairs, judgments, self._scale.span)

    def _reviewed(self, reviews: Reviews) -> dict[Combo, Case]:
        assert self.pairs
        return {
            key: replace(case, by_agreement=False, reviewed=reviews.difference(key), level=EARLY)
            if key in self.pairs.rows
            else self._unreviewed(case)
            for key, case in self._paired.items()
        }

    def _unreviewed(self, case: Case) -> Case:
        """Once the scorer is in question, its word alone proves and refutes nothing."""
        if case.by_agreement and case.is_refuted:
            return case
        return replace(case, by_agreement=False, reviewed=case.scores.expected, level=EARLY)


def _hope(case: Case) -> float:
    """Its z. After a few reviews its forecast says more, unless they bring it near a proof."""
    if case.reviewed is None or case.z > PROBABLY:
        return case.z
    return replace(case, reviewed=case.reviewed.expected).z


def _worth(case: Case) -> float:
    """The share of today's bill that it saves, where the goal is a saving."""
    assert case.pair
    ours, theirs = (each.cost for each in case.pair)
    return 1 - ours / theirs if ours is not None and theirs and case.goal.margin and not case.dearer else 1.0


def _tried(case: Case) -> int:
    return case.size + len(case.pick.holes) + (len(case.baseline.holes) if case.baseline else 0)


def _first_fresh_datapoint(cases: Sequence[Case]) -> int:
    """Where to start, so as to have the narrowest bound: a later start has fewer datapoints, and fewer candidates.

    It goes by how far each candidate got, and not by how it scored from there on.
    """
    places = [case.pair[0].datapoints for case in cases if case.pair]
    if len(places) < 2:
        return 0
    ends, longest = np.array([each[-1] + 1 for each in places]), max(places, key=lambda each: (each[-1], len(each)))

    def variance(start: int) -> float:
        datapoints = int((longest >= start).sum())
        return critical(PLANNED / int((ends > start).sum())) ** 2 / datapoints if datapoints >= FEWEST else math.inf

    start = min(np.unique(ends).tolist(), key=variance)
    return int(start) if variance(start) < _WORTH_A_SPLIT * variance(0) else 0


def _correlation(cases: Sequence[Case]) -> float:
    """The mean correlation between two candidates' differences from the baseline."""
    pairs = sorted((case.pair for case in cases if case.pair), key=lambda pair: -len(pair[0]))[: 5 * MOST_CANDIDATES]
    if len(pairs) < 2:
        return 0.0
    rows = np.zeros((len(pairs), 1 + max(ours.datapoints[-1] for ours, _ in pairs)))
    for row, (ours, theirs) in zip(rows, pairs, strict=True):
        gaps = ours.scores - theirs.scores
        row[ours.datapoints] = (gaps - gaps.mean()) / (gaps.std() * math.sqrt(len(gaps)) + 1e-12)
    between = (rows @ rows.T)[~np.eye(len(rows), dtype=bool)]
    return round(float(np.clip(between.mean(), 0, 0.9)), 2)


def is_todays(snapshot: StudySnapshot, case: Case) -> bool:
    labels = by_role(snapshot.space.labels(case.key)) if isinstance(case.key, tuple) else snapshot.contenders[case.key]
    return bool(labels) and not changed_roles(snapshot, labels or {}, case)


def changed_roles(snapshot: StudySnapshot, labels: Mapping[str, str], case: Case) -> list[str]:
    """The roles to which the pick gives another model than the baseline's, or other settings."""

    def is_unchanged(role: str, label: str) -> bool:
        model, today = snapshot.models.get(label, {"name": label}), snapshot.todays_model(role) or ""
        # A call to an endpoint that no provider owns names its model alone.
        same_name = today in (label, model["name"], model["name"].split(":", 1)[-1])
        # An endpoint or parameters of its own may make a model another, unless the cache shows the same calls.
        endpoint = snapshot.baseline_endpoints.get(today, "")
        same_endpoint = "base_url" not in model or f"{endpoint}/".startswith(f"{model['base_url']}/")
        plain = same_endpoint and model.keys() <= {"name", "price", "label", "base_url"}
        return label == AS_WRITTEN.label or (same_name and (plain or same_trials(case)))

    return [role for role, label in labels.items() if not is_unchanged(role, label)]


def same_trials(case: Case) -> bool:
    """Whether the pick and the baseline had the same score and cost on every datapoint that they share."""
    if case.baseline is None:
        return False
    mine, theirs = case.pick.shared(case.baseline)
    pairs = (case.pick.scores[mine], case.baseline.scores[theirs]), (case.pick.costs[mine], case.baseline.costs[theirs])
    return len(mine) > 0 and all(np.allclose(*pair, rtol=1e-9, atol=0, equal_nan=True) for pair in pairs)


class Question(NamedTuple):
    """Two runs on one input, in an order that doesn't tell which is today's."""

    case: Case
    pair: Pair
    judgment: Judgment
    """As it would be if the first were better."""

    @property
    def sides(self) -> tuple[Trial, Trial]:
        ours, theirs = self.pair.candidate, self.pair.baseline
        return (ours, theirs) if self.judgment.better > 0 else (theirs, ours)

    def outputs(self) -> list[Any]:
        """Where either run wrote or raised, each is a dict that tells of that too."""
        outcomes = list(map(outcome_of, self.sides))
        is_plain = not any(each["writes"] or "error" in each for each in outcomes)
        return [each["output"] for each in outcomes] if is_plain else outcomes


class Sitting:
    """One sitting of a reviewer. It asks about at most `limit` pairs, and stores each judgment as it is made."""

    def __init__(self, snapshot: StudySnapshot, proof: Proof, limit: int) -> None:
        self.limit = check_count("A review's limit", limit)
        if BASELINE not in proof.measurements:
            raise UsageError(
                "A review compares with today's agent, which this study never ran. Resume it with a baseline."
            )
        if snapshot.blind_spots:
            raise UsageError(
                f"This study can't be reviewed, as its measurement can't be trusted. {snapshot.blind_spots[0]}"
            )
        assert snapshot.study
        self._snapshot, self._study = snapshot, snapshot.study
        self._earlier = self._study.judgments()
        self._planned = self._earlier[0].planned if self._earlier else limit if limit >= _SMALLEST_PLAN else USUAL_LIMIT
        self.made: list[Judgment] = []
        self.proof = copy.copy(proof)
        self._advance()

    @property
    def snapshot(self) -> StudySnapshot:
        """The study with every judgment so far."""
        return replace(self._snapshot, judgments=[*self._earlier, *self.made])

    def answer(self, better: object) -> None:
        """1 or 2 for the better side of the `question`, or 0."""
        assert self.question
        if isinstance(better, bool) or better not in (0, 1, 2):
            raise UsageError(
                f"A reviewer returns 1 or 2 for the better output, or 0 if neither is, not {shown(better)}. "
                "Its earlier judgments are kept."
            )
        judgment = self.question.judgment
        judgment = judgment._replace(better=0 if better == 0 else judgment.better if better == 1 else -judgment.better)
        self._study.add_judgment(judgment)
        self.made.append(judgment)
        self._advance()

    def undo(self) -> None:
        """Take back the study's last judgment, also one of an earlier sitting."""
        if judgments := self.made or self._earlier:
            self._study.remove_judgment(judgments[-1])
            judgments.pop()
            self._advance()

    def _advance(self) -> None:
        judgments = self.snapshot.judgments
        self.proof.take(judgments)
        found = self.proof.next_pair(judgments, self._planned)
        self.is_settled = found is None
        self.question: Question | None = None
        if found and len(self.made) < self.limit:
            judgment = found[1].judged(1, self._planned)
            # By a hash, so that a pair keeps its sides after an undo or a restart.
            is_first = hashlib.sha256(repr(judgment[:3]).encode()).digest()[0] % 2
            self.question = Question(*found, judgment._replace(better=1 if is_first else -1))
