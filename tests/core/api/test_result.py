import random
import subprocess
import sys

import numpy as np
import pytest

from core.analysis.studies import Study, passes
from rolecast import Goal


def labels(combos):
    return ["+".join(combo.combo.values()) or combo.name for combo in combos]


def test_repeats_are_averaged_per_datapoint_before_the_mean():
    study = Study().add("a", [1, 0], cost=[0.01, 0.03])
    study.add("a", [1, None], cost=0.01, repeat=1).add("a", [1], cost=0.04, repeat=2)
    best = study.result().best
    assert (best.score, best.datapoints, best.trials, best.unavailable) == (0.5, 2, 5, 1)
    assert best.cost == pytest.approx(0.025)
    assert best.role_costs == {"agent": pytest.approx(0.025)}
    assert best.cost_per_success == pytest.approx(0.05)


def test_failures_count_towards_score_and_cost():
    best = Study().add("a", [1, 1, 1]).add("a", [0], cost=0.05, start=3, cause="time limit").result().best
    assert (best.score, best.failures, best.cost) == (0.75, 1, pytest.approx(0.02))


def test_the_selectors_pick_wins_when_it_is_eligible():
    study = Study().add("a", passes(30, 40)).add("b", passes(31, 40))
    assert labels(study.result().combos) == ["b", "a"]
    assert labels(study.result(recommended="a").combos) == ["a", "b"]


@pytest.mark.parametrize("recommended", ["b", "c", "d", "baseline"])
def test_an_ineligible_pick_gives_way(recommended):
    study = Study().add("a", passes(20, 40)).add("baseline", passes(40, 40))
    study.add("b", [1] * 19 + [None] * 21).add("c", passes(40, 40), cost=1)
    assert study.result(Goal(max_cost=0.5), recommended).best.combo == {"agent": "a"}


def test_a_combo_lucky_on_a_few_datapoints_neither_wins_nor_reaches_the_frontier():
    study = Study(datapoints=200).add("a", [1, 1, 1, 0] * 50, cost=0.02).add("b", [1, 0] * 100, cost=0.01)
    result = study.add("c", [1, 1], cost=0.001).add("d", [1, 1, 1, 0, 1, 1], cost=0.015).result()
    assert labels([result.best]) == ["a"]
    assert labels(result.frontier) == ["b", "a"]
    assert result.bargain is None


def test_the_frontier_of_a_full_grid_is_the_pareto_set():
    rng, study = np.random.default_rng(0), Study(roles=("planner", "solver"))
    for first in study.models:
        for second in study.models:
            study.add((first, second), rng.random(40) < rng.random(), cost=rng.random())
    result = study.result()
    unbeaten = [c for c in result.combos if not any(o.cost < c.cost and o.score >= c.score for o in result.combos)]
    assert result.frontier == sorted(unbeaten, key=lambda combo: combo.cost)
    assert len(unbeaten) > 1


def test_when_no_combo_meets_the_limits_the_closest_is_named():
    result = Study().add("a", passes(20, 40)).add("b", passes(30, 40)).result(Goal(min_score=0.9))
    assert (result.best, result.closest.combo) == (None, {"agent": "b"})
    assert "No combo meets the goal: the closest combo scores 0.750" in str(result)


def test_tolerance_picks_the_cheapest_near_the_top():
    study = Study().add("a", passes(36, 40), cost=0.1).add("b", passes(35, 40), cost=0.01).add("c", passes(9, 40), 0)
    assert labels([study.result(Goal(tolerance=0.03)).best]) == ["b"]
    plain = study.result()
    assert labels([plain.best, plain.bargain, *plain.ties]) == ["a", "b", "b"]


def test_a_contender_can_win():
    study = Study(contenders=["cascade"]).add("a", passes(10, 40)).add("cascade", passes(30, 40))
    best = study.result(contenders={"cascade": None}).best
    assert (best.name, best.combo) == ("cascade", {})


def test_an_unknown_cost_stays_unknown():
    study = Study().add("a", passes(30, 40), cost=None).add("b", passes(10, 40)).add("baseline", passes(10, 40))
    result = study.result()
    assert (result.best.cost, result.best.cost_per_success, result.versus_baseline.cost) == (None, None, None)
    assert result.best.role_costs == {"agent": None}
    assert labels(result.frontier) == ["b"]


def test_differences_from_the_baseline_are_paired():
    difficulty = np.random.default_rng(0).normal(50, 20, 40)
    noise = np.random.default_rng(1).normal(0, 1, 40)
    study = Study().add("a", difficulty + 12 + noise, cost=0.01, latency=2)
    result = study.add("baseline", difficulty[:30], cost=0.03, latency=1.5).result()
    gap = result.versus_baseline
    assert (gap.datapoints, gap.score.mean) == (30, pytest.approx(12 + noise[:30].mean()))
    assert (gap.cost.mean, gap.latency.mean) == pytest.approx((-0.02, 0.5))
    assert 11 < gap.score.interval[0] < 12 < gap.score.interval[1] < 13


def test_a_role_contributes_what_changing_it_alone_loses():
    study = Study("ab", ("planner", "solver"))
    for combo, right in {"aa": 36, "ab": 12, "ba": 35, "bb": 0}.items():
        study.add(tuple(combo), passes(right, 40))
    planner, solver = study.result().contributions.values()
    assert (planner.mean, solver.mean) == pytest.approx((1 / 40, 24 / 40))
    assert planner.interval[0] < 0 < solver.interval[0]


def test_the_holdout_is_kept_apart():
    study = Study(holdout=10).add("a", passes(40, 40)).add("b", passes(20, 40)).add("baseline", passes(20, 40))
    assert study.result().holdout is None
    result = study.add("a", passes(3, 10), phase="holdout").add("baseline", passes(5, 10), phase="holdout").result()
    assert (result.best.score, result.best.trials, result.baseline.score) == (1, 40, 0.5)
    assert (result.holdout.best.score, result.holdout.best.estimate, result.holdout.baseline.score) == (0.3, 0.3, 0.5)
    assert result.holdout.versus_baseline.score.mean == pytest.approx(-0.2)


def test_the_order_in_which_trials_ended_changes_nothing():
    rng, study = np.random.default_rng(0), Study()
    for model in (*study.models, "baseline"):
        study.add(model, rng.random(40), cost=rng.random(40), latency=rng.random(40))
    before = study.result().to_dict()
    random.Random(0).shuffle(study.rows)
    assert study.result(spending=before["spending"]).to_dict() == before


def test_no_output_is_read_for_the_figures():
    class Unreadable:
        def __getitem__(self, index):
            raise AssertionError("a trial was read")

    result = Study().add("a", passes(30, 40)).add("baseline", passes(20, 40)).result(trials=Unreadable())
    assert (result.best.score, result.baseline.score) == (0.75, 0.5)
    assert result.verdict and result.frontier


def test_importing_result_loads_nothing_heavy():
    code = "import sys; from rolecast import Result; print({'scipy', 'numpy', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
