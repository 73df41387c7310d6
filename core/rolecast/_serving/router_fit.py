"""Fits a router to a result, by ridge regression on each combo's lead."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from rolecast._analysis.measurements import Floats, Ints, Measurements
from rolecast._analysis.records import ComboResult, Difference
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.selector import Goal, Means, given_baseline
from rolecast._inputs.datasets.dataset import content_hash
from rolecast._serving.export import choose_combo, entry_data, taught_roles
from rolecast._serving.router_file import (
    Description,
    Encoder,
    Features,
    RouterReport,
    Rule,
    SavedCombo,
    SavedRouter,
    TradeOff,
    describe,
)
from rolecast._util.errors import UsageError

SCORE, COST, LATENCY = range(3)
_CAUTION = 1.645
_FOLDS = 5
_PENALTIES = np.array([100.0, 30.0, 10.0, 3.0, 1.0, 0.1])
_FEWEST = 8
"""Inputs below which a combo's lead is taken to be the same everywhere."""
_MARGIN = 0.02
"""In standard deviations of the score."""
_STEPS = 100
_EMPHASIS = 10.0
_BLUR = 0.15
_CONVINCING = 2.5
"""Standard errors. Folds share their training data, so chance reaches this more often than a normal table says."""
NO_GAIN = "Routing doesn't help"
FALLS_BACK = "Every input goes to the best fixed combo."

_FEWEST_INPUTS = 30
_FEWEST_SHARED = 20
_MOST_COMBOS = 16
_STAYS = "so every input runs as written. To serve combos all the same, name them with combos=."


@dataclass(frozen=True)
class TrialTable:
    """A study's trials as a table of inputs by combos, with means that allow for its holes."""

    values: Floats
    """By input, combo and measure; NaN in a hole. The first combo, the most tried, has none."""
    priced: bool
    """If not, costs are zeros."""

    @classmethod
    def of(cls, measurements: Sequence[Measurements]) -> TrialTable:
        first, priced = measurements[0], all(measured.cost is not None for measured in measurements)
        values = np.full((len(first), len(measurements), 3), np.nan)
        for column, measured in enumerate(measurements):
            rows, own = first.shared(measured)
            costs = measured.costs if priced else np.zeros(len(measured))
            values[rows, column] = np.column_stack([measured.scores, costs, measured.latencies])[own]
        return cls(values, priced)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Ints) -> TrialTable:
        return TrialTable(self.values[rows], self.priced)

    @cached_property
    def gaps(self) -> Floats:
        """Each combo minus the first, which takes an input's difficulty out."""
        return self.values - self.values[:, :1]

    @cached_property
    def seen(self) -> np.typing.NDArray[np.bool_]:
        return ~np.isnan(self.values[:, :, SCORE])

    @cached_property
    def means(self) -> Floats:
        """By combo and measure, as if every combo had met every input."""
        return np.array([self.under(np.full(len(self), column)).mean(axis=0) for column in range(self.seen.shape[1])])

    def under(self, picks: Ints) -> Floats:
        """For each input, the measures under these picks, as values whose mean and standard error are right.

        Holes don't depend on the input, since all combos walk one shuffled order. So the inputs that a combo was both
        picked for and tried on stand for all that it was picked for.
        """
        outcome = self.values[:, 0].copy()
        for column in np.unique(picks):
            picked, seen = picks == column, self.seen[:, column]
            tried = picked & seen
            sample = self.gaps[tried if tried.any() else seen, column]
            mean = sample.mean(axis=0) if len(sample) else np.zeros(3)
            outcome[picked] += mean
            outcome[tried] += (self.gaps[tried, column] - mean) * picked.sum() / max(tried.sum(), 1)
        return outcome

    def as_means(self, measures: Floats) -> Means:
        score, cost, latency = map(float, measures)
        return Means(score, max(cost, 0.0) if self.priced else None, max(latency, 0.0))

    def standings(self) -> dict[int, Means]:
        """With a cautious score for a combo that was tried on few inputs, as a result ranks them."""
        spread, standings = float(np.nanstd(self.values[:, :, SCORE])), {}
        for column, count in enumerate(self.seen.sum(axis=0)):
            if count:
                doubt = _CAUTION * spread * math.sqrt(max(0.0, 1 / count - 2 / len(self)))
                standings[column] = self.as_means(self.means[column] - [doubt, 0, 0])
        return standings

    def frontier(self) -> list[int]:
        standings = self.standings()
        kept: list[int] = []
        for column in sorted(standings, key=lambda column: (standings[column].cost or 0, -standings[column].score)):
            if not kept or standings[column].score > standings[kept[-1]].score:
                kept.append(column)
        return kept


def winner(goal: Goal, options: dict[int, Means]) -> int:
    """The goal's choice, or what comes closest to its limits."""
    chosen = goal.choose(options)
    return min(options, key=lambda key: goal.shortfall(options[key])) if chosen is None else chosen


def folds(size: int) -> Iterator[tuple[Ints, Ints]]:
    """Rows to learn from, and rows to score on."""
    fold = np.arange(size) % _FOLDS
    return ((np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in range(_FOLDS))


def learn(table: TrialTable, inputs: Sequence[Description], columns: Sequence[int], goal: Goal) -> Rule:
    """A rule that picks among `columns`, of which the first is the best fixed combo."""
    encoder = Encoder.fit(inputs)
    matrix = _matrix(encoder, inputs)
    targets = [*(table.gaps[:, column, SCORE] for column in columns), _log_sizes(table)]
    fitted = [_regress(matrix, target, len(encoder.terms)) for target in targets]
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


def _log_sizes(table: TrialTable) -> Floats:
    """A long input is dear on every combo."""
    costs = table.values[:, :, COST]
    usual = (table.seen * np.maximum(table.means[:, COST], 0.0)).sum(axis=1)
    sizes = np.divide(np.nansum(costs, axis=1), usual, out=np.ones(len(table)), where=usual > 0)
    logs: Floats = np.log(np.maximum(sizes, 0.01))
    return logs


def _regress(matrix: Any, target: Floats, terms: int) -> tuple[Floats, float, Floats]:
    """Weights, the intercept, and for each input the prediction of a model that hadn't seen it."""
    known = ~np.isnan(target)
    mean, spread = float(target[known].mean()), float(target[known].std())
    if known.sum() < _FEWEST or spread <= 1e-9 * max(abs(mean), 1e-3):
        return np.zeros(matrix.shape[1]), mean, np.full(len(target), mean)
    # By penalty, with a column for each. The model is the folds' mean, since a fit on all rows would predict more
    # boldly than the trade-off was set for.
    models, unseen = [], np.full((len(target), len(_PENALTIES)), mean)
    for train, test in folds(len(target)):
        if len(rows := train[known[train]]):
            emphasis = _emphasis(matrix[rows], target[rows], terms)
            ridge = Ridge(alpha=_PENALTIES, solver="lsqr", tol=1e-3)
            ridge.fit(matrix[rows] @ sparse.diags(emphasis), np.tile(target[rows, None], len(_PENALTIES)))
            models.append((ridge.coef_ * emphasis, ridge.intercept_))
            unseen[test] = matrix[test] @ (ridge.coef_ * emphasis).T + ridge.intercept_
    best = ((unseen - target[:, None])[known] ** 2).mean(axis=0).argmin()
    weights, intercept = (np.mean(part, axis=0)[best] for part in zip(*models, strict=True))
    return weights, float(intercept), unseen[:, best]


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


def _tune(table: TrialTable, columns: Ints, unseen: Floats, lots: Floats, trade_off: TradeOff, goal: Goal) -> TradeOff:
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


def cross_validate(
    table: TrialTable, inputs: Sequence[Description], goal: Goal, *, frontier_only: bool
) -> RouterReport:
    """Scores the whole of learning, from the frontier to the trade-off, on inputs that had no part in it."""
    picks, fixed_picks = np.zeros(len(table), np.intp), np.zeros(len(table), np.intp)
    shares = np.zeros(table.seen.shape)
    for train, test in folds(len(table)):
        known = table.take(train)
        standings = known.standings()
        best = winner(goal, standings)
        rivals = known.frontier() if frontier_only else standings
        columns = [best, *(column for column in rivals if column != best)]
        rule = learn(known, [inputs[row] for row in train], columns, goal)
        picks[test], fixed_picks[test] = [columns[rule.pick(inputs[row])] for row in test], best
        shares[test] = np.bincount(picks[test], minlength=len(shares[0])) / len(test)
    routed, fixed = table.under(picks), table.under(fixed_picks)
    mix = np.zeros_like(routed)
    for column in np.unique(picks):
        mix += shares[:, [column]] * table.under(np.full(len(table), column))

    lead = routed - mix
    if lead[:, SCORE].mean() <= _CONVINCING * _error(lead)[SCORE] + 1e-9 * np.abs(routed[:, SCORE]).max():
        reason = "its choices score no better than a random mix, as far as this study can show"
    elif not _serves(goal, table, routed, fixed):
        reason = "it beats a random mix, but not the best fixed combo under this goal"
    else:
        reason = None
    hint = "" if goal.weighs_cost else " This goal gives no credit for savings: try one with a tolerance."
    return RouterReport(
        helps=reason is None,
        verdict=f"{NO_GAIN}: {reason}. {FALLS_BACK}{hint}"
        if reason
        else "Routing helps: it beats a random mix, and serves the goal better than the best fixed combo.",
        datapoints=len(table),
        routed=table.as_means(routed.mean(axis=0)),
        fixed=table.as_means(fixed.mean(axis=0)),
        random_mix=table.as_means(mix.mean(axis=0)),
        versus_fixed=_difference(routed - fixed),
        versus_random_mix=_difference(lead),
    )


def _serves(goal: Goal, table: TrialTable, routed: Floats, fixed: Floats) -> bool:
    """A router aims at the very edge of a limit or a tolerance, so only a clear miss counts against it."""
    ours, theirs = table.as_means(routed.mean(axis=0)), table.as_means(fixed.mean(axis=0))
    if goal.shortfall(theirs):
        return goal.shortfall(ours) < goal.shortfall(theirs)
    if goal.shortfall(table.as_means(routed.mean(axis=0) + 2 * _error(routed) * [1, -1, -1])):
        return False
    lead = goal.utility(ours) - goal.utility(theirs)
    if (ours.cost or 0.0) >= (theirs.cost or 0.0):
        return lead > goal.tolerance
    slack = 2 * float(_error(routed - fixed)[SCORE]) if goal.tolerance else 1e-9
    return lead >= -goal.tolerance - slack


def _error(values: Floats) -> Floats:
    """The standard error of each measure's mean."""
    return np.asarray(values.std(axis=0, ddof=1) / math.sqrt(len(values)))


def _difference(values: Floats) -> Difference:
    mean, reach = float(values[:, SCORE].mean()), 1.96 * float(_error(values)[SCORE])
    return Difference(mean, (mean - reach, mean + reach))


def fit(
    analysis: Analysis, goal: Goal, features: Features | None, given: Sequence[ComboResult | str] | None
) -> SavedRouter:
    pool = _pool(analysis, goal, given)
    measurements = [analysis.search.measurements_of(combo) for combo in pool]
    table = TrialTable.of(measurements)
    if goal.weighs_cost and not table.priced:
        raise UsageError(
            "This goal weighs cost, and some combos have no price. Search again with price= on each model."
        )
    asked, goal = goal, _without_max_loss(goal, analysis, measurements[0])
    best = winner(goal, table.standings())
    if given is None and asked == analysis.snapshot.goal and analysis.best in pool:
        best = pool.index(analysis.best)
    frontier_only = given is None and table.priced
    rivals = [column for column, combo in enumerate(pool) if not frontier_only or combo in analysis.frontier]
    columns = [best, *(column for column in rivals if column != best)]

    data = [analysis.snapshot.datapoints[place].input for place in measurements[0].datapoints]
    # One row for each input: an old study may have copies, and remembering them would pass for learning.
    distinct = np.unique([content_hash(each) for each in data], return_index=True)[1]
    table, rule = table.take(distinct), None
    if reason := _obstacle(analysis, len(table), len(columns), given):
        means = table.as_means(table.means[best])
        report = RouterReport(False, f"{NO_GAIN}: {reason}. {FALLS_BACK}", len(table), means, means, means)
        columns = [best]
    else:
        inputs = [describe(data[row], features) for row in distinct]
        if len({None if each.vector is None else len(each.vector) for each in inputs}) > 1:
            raise UsageError("features must return the same count of numbers for every input. Pad the short ones.")
        with threadpool_limits(1):  # The matrices are small, and threads would only wait for each other.
            report = cross_validate(table, inputs, goal, frontier_only=frontier_only)
            rule = learn(table, inputs, columns, goal)
    combos = [SavedCombo(labels=pool[column].combo, entry=entry_data(analysis, pool[column])) for column in columns]
    if given is None and analysis.baseline and (why := _why_not(analysis, asked, report, pool[best], measurements[0])):
        verdict = report.verdict.replace(FALLS_BACK, why) if not report.helps else f"{NO_GAIN}. {why}"
        report, rule = dataclasses.replace(report, helps=False, verdict=verdict), None
        combos = [SavedCombo(labels={}, entry=entry_data(analysis, analysis.baseline))]
    return SavedRouter(
        patterns=analysis.snapshot.patterns,
        study=analysis.snapshot.name,
        goal=asked,
        report=dataclasses.replace(report, nominal_prices=analysis.snapshot.nominal_prices),
        unlabelled=analysis.snapshot.unlabelled,
        own_features=features is not None and rule is not None,
        combos=combos,
        rule=rule,
    )


def _why_not(
    analysis: Analysis, goal: Goal, report: RouterReport, fixed: ComboResult, first: Measurements
) -> str | None:
    """Why the agent should stay as written. A router is only compared with other combos, which may all be worse."""
    baseline = analysis.search.measurements.get(BASELINE)
    advice = Analysis(dataclasses.replace(analysis.snapshot, goal=goal)).advice_on(fixed)
    if not baseline or advice.verdict == "switch":
        return None
    if analysis.snapshot.blind_spots:
        return f"The study's scores can't be trusted, {_STAYS}"
    if not (report.helps and report.versus_fixed and report.versus_fixed.interval):
        return f"The best fixed combo isn't proven, {_STAYS}"
    # A router aims at the very edge of a tolerance, so only a clear miss counts against it.
    reach = report.versus_fixed.interval[1] - report.versus_fixed.mean
    routed = Means(report.routed.score + reach, report.routed.cost, report.routed.latency)
    today = Means(first.score + first.loss_to(baseline), baseline.cost, baseline.latency)
    if goal.weighs_cost and today.cost is None:
        return None
    goal = _without_max_loss(goal, analysis, first)
    return None if winner(goal, {0: routed, 1: today}) == 0 else f"The baseline serves the goal better, {_STAYS}"


def _without_max_loss(goal: Goal, analysis: Analysis, first: Measurements) -> Goal:
    """The router is judged on the datapoints of `first`, so the floor is set by what the baseline would score there."""
    if goal.max_loss is None:
        return goal
    if not (baseline := analysis.search.measurements.get(BASELINE)):
        raise UsageError("max_loss is measured from the baseline, and this study has none. Use tolerance or min_score.")
    return given_baseline(goal, first.score + first.loss_to(baseline))


def _pool(analysis: Analysis, goal: Goal, given: Sequence[ComboResult | str] | None) -> list[ComboResult]:
    """The combos with enough trials to compare, the most tried first. Each fold draws its own frontier from them."""
    measurements_of = analysis.search.measurements_of
    if given is None:
        combos = [combo for combo in analysis.combos if combo.combo and measurements_of(combo).can_win]
        if goal.weighs_cost:
            combos = [combo for combo in combos if combo.cost is not None] or combos
    else:
        combos = list(dict.fromkeys(choose_combo(analysis, each) for each in given))
        if any(not combo.combo or combo.name == BASELINE or not combo.datapoints for combo in combos):
            raise UsageError("combos= takes fixed combos that were scored. Leave out the baseline and any cascade.")
    if taught := [combo for combo in combos if taught_roles(analysis.snapshot, combo)]:
        if given is not None or analysis.best in taught:
            raise UsageError(
                "A router can't hold the examples that some of these combos need. Export the best combo instead, "
                "or name combos without examples in combos=."
            )
        combos = [combo for combo in combos if combo not in taught]
    if not combos:
        raise UsageError("No fixed combo was measured, so there is nothing to route to. Print the result to see why.")
    first = max(combos, key=lambda combo: combo.datapoints)
    enough = min(_FEWEST_SHARED, first.datapoints)
    others = [combo for combo in combos if combo is not first]
    tried = [combo for combo in others if len(measurements_of(first).shared(measurements_of(combo))[0]) >= enough]
    if given is not None and (len(tried) < len(others) or len(combos) > _MOST_COMBOS):
        raise UsageError(
            f"combos= takes up to {_MOST_COMBOS} combos, each tried on at least {enough} of the same datapoints. "
            "Leave some out, or continue the study with selector='brute_force'."
        )
    tried.sort(key=lambda combo: (combo != analysis.best, combo not in analysis.frontier, -combo.datapoints))
    return [first, *tried[: _MOST_COMBOS - 1]]


def _obstacle(analysis: Analysis, inputs: int, combos: int, given: object) -> str | None:
    if inputs < _FEWEST_INPUTS:
        untried = max(combo.datapoints for combo in analysis.combos) < len(analysis.snapshot.datapoints)
        return (
            f"there is too little data ({inputs} different inputs; it takes {_FEWEST_INPUTS}, and usually hundreds). "
            + ("Continue the study with selector='brute_force'" if untried else "Add datapoints")
        )
    if combos > 1:
        return None
    if given is None and sum(bool(combo.combo) for combo in analysis.frontier) > 1:
        return (
            f"there is too little data on the frontier's other combos (each needs {_FEWEST_SHARED} datapoints). "
            "Continue the study with selector='brute_force'"
        )
    return "there is only one combo to choose from. To consider some that are off the frontier, pass combos="
