"""Fits a `Predictor` to trials.

It is a ridge logistic regression with a row for each step, in which each trial weighs the same. Cross-validation
measures it. Folds keep a datapoint's trials together, or remembering a datapoint would pass for learning.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from rolecast._analysis.measurements import Floats, Ints
from rolecast._engine.domain.records import Trial
from rolecast._serving.doubt import COUNTS, TOOL, Predictor, RunSoFar, features
from rolecast._util.errors import UsageError, did_you_mean, missing_extra
from rolecast._util.text import count

try:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GroupKFold
except ModuleNotFoundError:
    raise missing_extra("Escalate.learn", "router") from None

_FEWEST_DATAPOINTS = 20
_MOST_TOOLS = 30
_MOST_STEPS = 50_000
_FOLDS = 10
_PENALTY = 10.0
_RESAMPLES = 400
_BINS = 5
_SHARE_ESCALATED = 0.2


class _Steps(NamedTuple):
    x: Floats
    """Its first column is 1."""
    success: Floats
    weight: Floats
    datapoint: Ints
    """They are numbered from 0."""


def learn(
    trials: Iterable[Trial], role: str | None, models: Collection[str] | None, success: float, below: float | None
) -> Predictor:
    names, steps = _steps(trials, role, models, success)
    unseen, ranks = np.zeros((2, len(steps.x)))
    with threadpool_limits(1):  # The matrices are small, and threads would only wait for each other.
        intercept, *weights = fitted = _fit(steps.x, steps.success, steps.weight)
        for train, test in GroupKFold(_FOLDS).split(steps.x, groups=steps.datapoint):
            logits = steps.x @ _fit(steps.x[train], steps.success[train], steps.weight[train])
            unseen[test] = expit(logits[test])
            # A fold with more successes leaves fewer to learn from. Its lower chances mustn't count as wrong rankings.
            ranks[test] = (logits[test] - np.average(logits[train], weights=steps.weight[train])).round(6)
    below = _threshold(expit(steps.x @ fitted)) if below is None else below
    fires = unseen < below
    size, level = int(steps.datapoint.max()) + 1, np.unique(ranks, return_inverse=True)[1]
    draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLES)
    resampled = [_auc(level, steps.success, draw[steps.datapoint]) for draw in draws]
    low, high = np.quantile(resampled, (0.025, 0.975)).tolist()
    bins = np.searchsorted(np.quantile(unseen, np.arange(1, _BINS) / _BINS), unseen)
    misses = np.bincount(bins, (unseen - steps.success) * steps.weight)
    return Predictor(
        intercept=float(intercept),
        weights={name: float(weight) for name, weight in zip(names, weights, strict=True) if weight},
        below=below,
        auc=_auc(level, steps.success, np.ones(len(level))),
        auc_interval=(low, high),
        calibration_error=float(np.abs(misses).sum() / steps.weight.sum()),
        escalates=float(fires.mean()),
        success_if_escalated=float(steps.success[fires].mean()) if fires.any() else None,
        success_otherwise=None if fires.all() else float(steps.success[~fires].mean()),
        datapoints=size,
    )


def _steps(
    trials: Iterable[Trial], role: str | None, models: Collection[str] | None, success: float
) -> tuple[list[str], _Steps]:
    rows: list[dict[str, float]] = []
    facts: list[tuple[bool, float, str]] = []
    roles: set[str] = set()
    labels: set[str] = set()
    for trial in trials:
        if trial.score is None or trial.phase != "search" or len(rows) > _MOST_STEPS:
            continue
        read = [(call, call.reading) for call in trial.calls if call.reading]
        roles.update(call.role for call, _ in read)
        read = [each for each in read if role is None or f"{each[0].role}/".startswith(f"{role}/")]
        labels.update(call.model for call, _ in read)
        own = [reading for call, reading in read if models is None or call.model in models]
        rows += (features(RunSoFar.of(reading.progress)) for reading in own)
        facts += ((trial.score >= success, 1 / len(own), trial.datapoint) for _ in own)
    if role is None and len(roles) > 1:
        raise UsageError(f"Say which role to learn for, with role=. The study has: {', '.join(sorted(roles))}.")
    if role is not None and roles and not labels:
        raise UsageError(f"No role {role!r} made a call.{did_you_mean(role, roles)} Roles: {', '.join(sorted(roles))}.")
    if labels and (unknown := next((label for label in models or () if label not in labels), None)):
        raise UsageError(f"The role never called {unknown!r}. It called: {', '.join(sorted(labels))}.")
    if (found := len({datapoint for *_, datapoint in facts})) < _FEWEST_DATAPOINTS:
        raise UsageError(
            f"Learning needs calls of single models on at least {_FEWEST_DATAPOINTS} datapoints, and this study has "
            f"them on {count(found, 'datapoint')}. Search on more, or under a new study name if it is an old one."
        )
    succeeded, weight, datapoints = map(np.array, zip(*facts, strict=True))
    if succeeded.all() or not succeeded.any():
        raise UsageError(
            f"{'Every' if succeeded.all() else 'No'} trial scored {success:g} or more, so there is nothing to learn. "
            "Pass the score that counts as a success in success=."
        )
    tools = Counter(name for row in rows for name in row if name.startswith(TOOL))
    names = [*COUNTS, *sorted(name for name, _ in tools.most_common(_MOST_TOOLS))]
    x = np.array([[1.0, *(row.get(name, 0.0) for name in names)] for row in rows])
    return names, _Steps(x, succeeded.astype(float), weight, np.unique(datapoints, return_inverse=True)[1])


def _threshold(chances: Floats) -> float:
    """It lies between two of the chances: many steps share each, and rounding mustn't decide for them."""
    levels, counts = np.unique(chances.round(9), return_counts=True)
    if len(levels) == 1:
        return 0.0
    cut = int(np.abs(np.cumsum(counts[:-1]) / len(chances) - _SHARE_ESCALATED).argmin())
    return float(levels[cut : cut + 2].mean())


def _fit(x: Floats, success: Floats, weight: Floats) -> Floats:
    """The intercept and the weights. The penalty is on the weights of standardised features."""
    x = x[:, 1:]
    if success.all() or not success.any():  # As in a fold that lacks the only failure.
        return np.array([logit(np.clip(success[0], 1e-4, 1 - 1e-4)), *np.zeros(x.shape[1])])
    centre, spread = x.mean(axis=0), np.where(x.std(axis=0) > 1e-9, x.std(axis=0), np.inf)
    model = LogisticRegression(C=1 / _PENALTY, solver="newton-cholesky", tol=1e-8)
    weights = model.fit((x - centre) / spread, success, weight).coef_[0] / spread
    return np.array([model.intercept_[0] - weights @ centre, *weights])


def _auc(level: Ints, success: Floats, weight: Floats) -> float:
    """`level` ranks the steps by their chance."""
    good, bad = np.bincount(level, weight * success), np.bincount(level, weight * (1 - success))
    pairs = good.sum() * bad.sum()
    return float(good @ (np.cumsum(bad) - bad / 2) / pairs) if pairs else 0.5
