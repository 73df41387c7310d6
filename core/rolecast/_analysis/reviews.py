"""Estimates each candidate's difference from the baseline from judgments of a few pairs of outputs.

Where two outputs and their writes are the same, the difference is zero. A candidate's other pairs are reviewed in the
study's shuffled order, so those that have been are a random sample of them. A small regression predicts every pair's
judgment, and the sample corrects its errors (prediction-powered inference: Angelopoulos and others, 2023). A poor
prediction widens the interval, and doesn't bias it.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rolecast._analysis.case import Estimate, Mean, Sample
from rolecast._analysis.measurements import Measurements
from rolecast._engine.domain.records import BASELINE, Judgment, Trial, writes_of
from rolecast._engine.domain.selector import Combo
from rolecast._engine.store.snapshot import StudySnapshot

FEWEST_REVIEWS = 10
"""Of a candidate's own pairs, before anything is concluded from them."""

# The regression's terms: a constant, the scorer's difference, and how many more combos gave this answer than today's.
_WITH_A_SCORER, _BY_AGREEMENT = np.array([0.0, 0.7, 0.0]), np.array([0.0, 0.0, 1.25])
_FIRMNESS = np.diag([8.0, 4.0, 2.0])  # Of those first guesses, in judgments.
_USUAL_NOISE, _NOISE_FIRMNESS = 0.5, 5  # The variance of a judgment about its prediction.
_LIKE_THE_OTHERS = 40  # A candidate's own judgments count for half of its forecast once it has so many.

_ONLY_IN_MESSAGES = {"response_metadata", "models_usage", "system_fingerprint", "tool_call_id"}
_BOOKKEEPING = {
    *_ONLY_IN_MESSAGES,
    "id",
    "model",
    "usage",
    "usage_metadata",
    "additional_kwargs",
    "created",
    "created_at",
}


class Pair(NamedTuple):
    """A candidate's trial and the baseline's, on one datapoint."""

    candidate: Trial
    baseline: Trial
    input: Any

    def judged(self, better: int, planned: int) -> Judgment:
        return Judgment(self.baseline.datapoint, digest(self.candidate), digest(self.baseline), better, planned)


def outcome_of(trial: Trial) -> dict[str, Any]:
    """All that a run did for its user."""
    blocked = {"error": trial.cause} if trial.cause else {}
    return {"output": _bare(trial.output), "writes": writes_of(trial.tool_calls), **blocked}


def _bare(data: Any) -> Any:
    """Without its messages' ids and metadata, which would make every output differ, and give its model away."""
    if isinstance(data, list):
        return list(map(_bare, data))
    if not isinstance(data, dict):
        return data
    is_message = (
        data.keys() & _ONLY_IN_MESSAGES or {"role", "content"} <= data.keys() or data.get("type") == "tool_call"
    )
    return {name: _bare(value) for name, value in data.items() if not (is_message and name in _BOOKKEEPING)}


def digest(trial: Trial) -> str:
    """Stored judgments hold these, so its form is part of the store's format."""
    outcome = outcome_of(trial)
    outcome["writes"] = sorted(json.dumps(write, sort_keys=True) for write in outcome["writes"])
    return hashlib.sha256(json.dumps(outcome, sort_keys=True).encode()).hexdigest()[:32]


class Pairs:
    """Some candidates' outputs beside the baseline's. Arrays have a row for each, and a column for a datapoint."""

    def __init__(
        self, snapshot: StudySnapshot, candidates: Mapping[Combo, Measurements], baseline: Measurements
    ) -> None:
        self.snapshot, self.rows = snapshot, {key: row for row, key in enumerate(candidates)}
        self.columns = {point.id: column for column, point in enumerate(snapshot.datapoints)}
        shape = (len(candidates) + 1, len(self.columns))
        self._trials = np.full(shape, -1)
        digests, scores, failed = np.full(shape, "", "U32"), np.zeros(shape), np.zeros(shape, bool)
        for row, measured in enumerate({**candidates, BASELINE: baseline}.values()):
            for column, index in zip(measured.datapoints.tolist(), measured.first_trials.tolist(), strict=True):
                at, trial = (row, column), snapshot.trials[index]
                self._trials[at], digests[at] = index, digest(trial)
                scores[at], failed[at] = trial.score, trial.cause is not None
        self.digests, self.todays = digests[:-1], digests[-1]
        self.shared = (self._trials[:-1] >= 0) & (self._trials[-1] >= 0)
        self.scored = (scores[:-1] - scores[-1]) * self.shared
        """The scorer's difference."""

        self.labelled = np.array([point.id in snapshot.some_labelled for point in snapshot.datapoints])
        """In a dataset that is partly labelled, a label decides in place of a review."""
        answers = digests.copy()
        if snapshot.by_agreement:  # The scorer says what counts as the same answer.
            answers[(scores >= 1) & ~self.labelled] = "today's"
        self.differs = self.shared & (answers[:-1] != answers[-1]) & (self.digests != self.todays)
        self.to_review = self.differs & ~failed[:-1] & ~failed[-1] & ~self.labelled
        ran = self._trials >= 0
        support = ((answers[:, None] == answers) & ran).sum(axis=1) / np.maximum(ran.sum(axis=0), 1)
        self.support = support[:-1] - support[-1]

    def pair(self, key: Combo, column: int) -> Pair:
        ours, theirs = (self.snapshot.trials[int(self._trials[row, column])] for row in (self.rows[key], -1))
        return Pair(ours, theirs, self.snapshot.datapoints[column].input)


class Reviews:
    """What some judgments say of each candidate. A better answer counts `unit`, and a worse one minus that."""

    def __init__(self, pairs: Pairs, judgments: Sequence[Judgment], unit: float) -> None:
        self._pairs, self._unit = pairs, unit
        scored = np.clip(pairs.scored / unit, -1, 1)
        # A rule that scores equal outputs differently has seen something that a reviewer can't. A model has only erred.
        is_exact = not pairs.snapshot.scorer_asks_a_model
        self._gaps = np.where(pairs.to_review, np.nan, scored * (pairs.differs | is_exact))
        seen = []
        for judgment in judgments:
            column = pairs.columns.get(judgment.datapoint)
            if column is not None and pairs.todays[column] == judgment.baseline:
                rows = np.flatnonzero(pairs.to_review[:, column] & (pairs.digests[:, column] == judgment.candidate))
                self._gaps[rows, column] = judgment.better
                seen += [(row, column) for row in rows[:1]]
        self.count = len(seen)
        self.agreed = sum(int(np.sign(scored[at]) == self._gaps[at]) for at in seen)
        """The judgments on which the scorer says the same."""
        self._open = np.isnan(self._gaps)

        by_agreement = pairs.snapshot.by_agreement
        terms = np.stack([np.ones(scored.shape), scored * (not by_agreement), pairs.support], axis=-1)
        seen += map(tuple, np.argwhere(pairs.differs & pairs.labelled))
        known = tuple(np.array(seen, dtype=np.intp).reshape(-1, 2).T)
        x, y, guess = terms[known], self._gaps[known], _BY_AGREEMENT if by_agreement else _WITH_A_SCORER
        weights = np.linalg.solve(x.T @ x + _FIRMNESS, x.T @ y + _FIRMNESS @ guess)
        self._predicted = np.where(pairs.to_review, np.clip(terms @ weights, -1, 1), self._gaps)
        squares = float(np.square(y - np.clip(x @ weights, -1, 1)).sum())
        self._noise = (squares + _USUAL_NOISE * _NOISE_FIRMNESS) / (len(y) + _NOISE_FIRMNESS)

    def differing(self, key: Combo) -> int:
        return int(self._pairs.to_review[self._pairs.rows[key]].sum())

    def unjudged(self, key: Combo) -> int:
        return int(self._open[self._pairs.rows[key]].sum())

    def next_pair(self, key: Combo) -> Pair:
        return self._pairs.pair(key, int(self._open[self._pairs.rows[key]].argmax()))

    def difference(self, key: Combo) -> Mean:
        """A `Sample` whose mean and variance are the estimate's, or only a forecast if too few pairs were judged."""
        row, sampled = self._pairs.rows[key], self._sampled(key)
        differing, count = self.differing(key), int(sampled.sum())
        forecast = self._forecast(key)[0]
        if count < min(FEWEST_REVIEWS, differing):
            return forecast
        values, weight = self._gaps[row], 1.0
        if count < differing:
            errors, weight = (values - self._predicted[row])[sampled], differing / count
            values = self._predicted[row] + errors.mean() * self._pairs.to_review[row]
            # Each judged pair stands for `weight` pairs. The last factor makes up for fitting to the same judgments.
            values[sampled] += weight * (errors - errors.mean()) * math.sqrt(count / (count - 2))
        reach = weight * self._unit
        return Sample(
            values[self._pairs.shared[row]] * self._unit, -reach, reach, forecast if count < differing else None
        )

    def chance(self, key: Combo, limit: float, z: float, reviews: float) -> float:
        """That so many more reviews of this candidate would put its difference `z` standard errors above the limit."""
        forecast, doubt = self._forecast(key)
        differing, sampled = self.differing(key), float(self._sampled(key).sum())
        # Pairs that were judged for other candidates come free.
        sampled += min(1.0, reviews / max(self.unjudged(key), 1)) * (differing - sampled)
        sampling = self._noise * (differing * self._unit / forecast.size) ** 2 * (1 / sampled - 1 / differing)
        error = math.sqrt(forecast.error**2 - doubt + sampling)
        return float(special.ndtr((forecast.mean - limit - z * error) / math.sqrt(doubt + sampling / 2 + 1e-18)))

    def _sampled(self, key: Combo) -> np.ndarray[Any, np.dtype[np.bool_]]:
        """Its pairs up to the first unjudged one. Later ones were judged for another candidate, and not at random."""
        row = self._pairs.rows[key]
        return np.asarray(self._pairs.to_review[row] & (self._open[row].cumsum() == 0))

    def _forecast(self, key: Combo) -> tuple[Estimate, float]:
        """The difference by every judgment and prediction, and the part of its variance that reviews can remove."""
        row, unjudged, differing = self._pairs.rows[key], self.unjudged(key), self.differing(key)
        size, weight = int(self._pairs.shared[row].sum()), differing - unjudged + _LIKE_THE_OTHERS
        errors = float(np.nansum(self._gaps[row] - self._predicted[row]))
        total = float(self._predicted[row].sum()) + errors + unjudged * errors / weight
        per_datapoint = self._unit / size
        doubt = self._noise * (unjudged + unjudged**2 / weight) * per_datapoint**2
        variance = (float(np.square(self._predicted[row]).sum()) + self._noise * differing) * per_datapoint**2
        return Estimate(total * per_datapoint, math.sqrt(variance + doubt), size), doubt
