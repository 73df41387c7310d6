"""From a result to a router's data."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from rolecast._analysis.advice import advise
from rolecast._analysis.measurements import Measurements
from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.goal import Goal, Means, given_baseline
from rolecast._engine.domain.records import BASELINE
from rolecast._inputs.datasets.identity import content_hash
from rolecast._serving.export import choose_combo, entry_data
from rolecast._serving.routing.features import Features, describe
from rolecast._serving.routing.regression import FALLS_BACK, NO_GAIN, TrialTable, cross_validate, learn, winner
from rolecast._serving.routing.router_file import RouterReport, SavedCombo, SavedRouter
from rolecast._util.errors import UsageError

_FEWEST_INPUTS = 30
_FEWEST_SHARED = 20
_MOST_COMBOS = 16
_STAYS = "so every input runs as written. To serve combos all the same, name them with combos=."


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
    groups = np.unique([content_hash(each) for each in data], return_inverse=True)[1]
    rule = None
    if reason := _obstacle(analysis, int(groups.max()) + 1, len(columns), given):
        means = table.as_means(table.means[best])
        report = RouterReport(False, f"{NO_GAIN}: {reason}. {FALLS_BACK}", len(table), means, means, means)
        columns = [best]
    else:
        inputs = [describe(each, features) for each in data]
        if len({None if each.vector is None else len(each.vector) for each in inputs}) > 1:
            raise UsageError("features must return the same count of numbers for every input. Pad the short ones.")
        with threadpool_limits(1):  # The matrices are small, and threads would only wait for each other.
            report = cross_validate(table, inputs, groups, goal, frontier_only=frontier_only)
            rule = learn(table, inputs, groups, columns, goal)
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
    advice = advise(
        dataclasses.replace(analysis.snapshot, goal=goal), analysis.search, analysis.phases["holdout"], fixed
    )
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
