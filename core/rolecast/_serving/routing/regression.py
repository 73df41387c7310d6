"""Fits a rule to a table: ridge regression on each combo's lead, then the trade-off that serves the goal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge

from rolecast._analysis.measurements import Floats, Ints
from rolecast._engine.domain.goal import Goal
from rolecast._serving.routing.features import Description, Encoder
from rolecast._serving.routing.router_file import Rule, TradeOff
from rolecast._serving.routing.table import COST, LATENCY, SCORE, Table, winner

_FOLDS = 5
_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.1)
_FEWEST = 8
"""Inputs below which a combo's lead is taken to be the same everywhere."""
_MARGIN = 0.02
"""In standard deviations of the score."""
_STEPS = 100
_EMPHASIS = 10.0
_BLUR = 0.15


def folds(groups: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Rows to learn from and to score on. Copies of one input stay together, or remembering would pass for learning."""
    fold = np.unique(groups, return_inverse=True)[1] % _FOLDS
    for number in np.unique(fold):
        yield np.flatnonzero(fold != number), np.flatnonzero(fold == number)


def learn(table: Table, inputs: Sequence[Description], groups: Ints, columns: Sequence[int], goal: Goal) -> Rule:
    """A rule that picks among `columns`, of which the first is the best fixed combo."""
    encoder = Encoder.fit(inputs)
    matrix = _matrix(encoder, inputs)
    targets = [*(table.gaps[:, column, SCORE] for column in columns), _log_sizes(table)]
    fitted = [_regress(matrix, target, groups, len(encoder.terms)) for target in targets]
    weights, intercepts, unseen = (np.array(part).T for part in zip(*fitted, strict=True))
    for part in (weights, intercepts, unseen):
        part[..., :-1] -= part[..., :1].copy()
    shift = np.log(np.exp(unseen[:, -1]).mean())  # So that the predicted costs average to the measured ones.
    intercepts[-1] -= shift
    unseen[:, -1] -= shift
    means = np.maximum(table.means[list(columns)], 0.0)
    margin = _MARGIN * float(np.nanstd(table.values[:, :, SCORE]))
    trade_off = TradeOff(
        cost_weight=goal.cost_weight,
        latency_weight=goal.latency_weight,
        margin=margin,
        blur=0.0,
        costs=means[:, COST],
        latencies=means[:, LATENCY],
    )
    # The study's own inputs supplied the vocabulary, so a new one of their kind is somewhat less familiar.
    least_familiarity = 0.6 * float(np.quantile([encoder.familiarity(each) for each in inputs], 0.02))
    trade_off = _tune(table, np.array(columns), unseen, np.array([each.lot for each in inputs]), trade_off, goal)
    return Rule(
        **encoder.model_dump(),
        **trade_off.model_dump(),
        least_familiarity=least_familiarity,
        intercepts=intercepts,
        weights=list(weights.T),
    )


def _matrix(encoder: Encoder, inputs: Sequence[Description]) -> Any:
    columns, values = zip(*map(encoder.encode, inputs), strict=True)
    starts = np.cumsum([0, *map(len, columns)])
    matrix = sparse.csr_matrix((np.concatenate(values), np.concatenate(columns), starts), (len(inputs), encoder.width))
    return matrix if encoder.terms else matrix.toarray()


def _log_sizes(table: Table) -> Floats:
    """A long input is dear on every combo."""
    costs = table.values[:, :, COST]
    usual = (table.seen * np.maximum(table.means[:, COST], 0.0)).sum(axis=1)
    sizes = np.divide(np.nansum(costs, axis=1), usual, out=np.ones(len(table)), where=usual > 0)
    logs: Floats = np.log(np.maximum(sizes, 0.01))
    return logs


def _regress(matrix: Any, target: Floats, groups: Ints, terms: int) -> tuple[Floats, float, Floats]:
    """Weights, the intercept, and for each input the prediction of a model that hadn't seen it."""
    known = ~np.isnan(target)
    mean, spread = float(target[known].mean()), float(target[known].std())
    flat = np.zeros(matrix.shape[1]), mean, np.full(len(target), mean)
    if len(np.unique(groups[known])) < _FEWEST or spread <= 1e-9 * max(abs(mean), 1e-3):
        return flat
    scaled = (target - mean) / spread

    def learner(rows: Ints) -> Callable[[float], tuple[Floats, float]]:
        rows = rows[known[rows]]
        sample = matrix[rows]
        emphasis = _emphasis(sample, scaled[rows], terms)
        sample = sample @ sparse.diags(emphasis)

        def fit(penalty: float) -> tuple[Floats, float]:
            model = Ridge(alpha=penalty, solver="lsqr", tol=1e-3).fit(sample, scaled[rows])
            return model.coef_ * emphasis * spread, float(model.intercept_) * spread + mean

        return fit

    splits = [(learner(train), test, matrix[test]) for train, test in folds(groups) if known[train].any()]
    tried: list[tuple[float, list[tuple[Floats, float]], Floats]] = []
    for penalty in _PENALTIES:
        models, unseen = [fit(penalty) for fit, _, _ in splits], np.full(len(target), mean)
        for (weights, intercept), (_, test, sample) in zip(models, splits, strict=True):
            unseen[test] = sample @ weights + intercept
        tried.append((float(np.mean((unseen - target)[known] ** 2)), models, unseen))
        if tried[-1][0] > 1.01 * min(error for error, _, _ in tried):  # From here on it only fits more noise.
            break
    _, models, unseen = min(tried, key=lambda each: each[0])
    # The folds' mean, since a fit on all rows would predict more boldly than the trade-off was set for.
    return np.mean([model[0] for model in models], axis=0), float(np.mean([model[1] for model in models])), unseen


def _emphasis(sample: Any, target: Floats, terms: int) -> Floats:
    """Scales up the terms whose link to the target is beyond chance, or the other words would drown a telling one."""
    emphasis = np.ones(sample.shape[1])
    if terms and target.std():
        present = (sample[:, :terms] != 0).astype(float)
        counts = np.asarray(present.sum(axis=0)).ravel()
        by_chance = np.sqrt(counts * (1 - counts / len(target))) * target.std()
        link = np.abs(present.T @ (target - target.mean()))
        telling = (link > by_chance * math.sqrt(2 * math.log(20 * terms))) & (counts >= _FEWEST) & (by_chance > 0)
        emphasis[:terms][telling] = _EMPHASIS
    return emphasis


def _tune(table: Table, columns: Ints, unseen: Floats, lots: Floats, trade_off: TradeOff, goal: Goal) -> TradeOff:
    """A tolerance or a limit is met by pricing dollars and seconds, at the rate whose outcome the goal prefers."""
    limited = goal.tolerance or (goal.min_score, goal.max_cost, goal.max_latency) != (None, None, None)
    if (goal.cost_weight or goal.latency_weight) and not limited:
        return trade_off
    blur = _BLUR if limited else 0.0
    blurred = 1 + blur * lots[:, None]
    cost_weights = _rates(unseen, trade_off.costs_for(unseen) * blurred, trade_off.margin, goal.cost_weight, _STEPS)
    latency_weights = [goal.latency_weight]
    if goal.max_latency is not None:
        latency_weights = _rates(
            unseen, trade_off.latencies * blurred, trade_off.margin, goal.latency_weight, _STEPS // 4
        )
    options = [
        trade_off.model_copy(update={"cost_weight": dollar, "latency_weight": second, "blur": blur})
        for dollar in cost_weights
        for second in latency_weights
    ]
    outcomes = (table.under(columns[option.picks(unseen, lots)]).mean(axis=0) for option in options)
    return options[winner(goal, dict(enumerate(map(table.as_means, outcomes))))]


def _rates(predicted: Floats, prices: Floats, margin: float, least: float, steps: int) -> list[float]:
    """Rates of exchange between which some inputs would go to another combo."""
    scores = predicted[:, :-1].copy()
    scores[:, 0] += margin
    gains = scores[:, :, None] - scores[:, None, :]
    extra = prices[:, :, None] - prices[:, None, :]
    dearer = extra > 1e-9 * prices.max()
    rates = gains[dearer] / extra[dearer]
    rates = rates[rates > least]
    if not len(rates):
        return [least]
    found = np.unique([least, *np.quantile(rates, np.linspace(0, 1, steps))])
    # Midway between them, which leaves the most room for new inputs where easy and hard ones lie far apart.
    return [least, *((found[1:] + found[:-1]) / 2).tolist(), 10 * float(found[-1])]
