"""The test of several candidates at once, on made-up studies."""

import re

import numpy as np
import pytest

from core.analysis.studies import Study, passes
from rolecast import Goal

GOAL = Goal(max_loss=0.03)


def said(result):
    return " ".join(result.details().split())


def beside_a_perfect_baseline(count, datapoints=None, **losses):
    study = Study(datapoints=datapoints or count).add("baseline", [1] * count)
    for number, (model, lost) in enumerate(losses.items()):
        study.add(model, np.roll(passes(count - lost, count), 17 * number), cost=0.003 / (1 + 14 * number))
    return study


def test_150_identical_results_rule_out_a_loss_of_two_points():
    result = beside_a_perfect_baseline(150, a=0).result(Goal(max_loss=0.02))
    assert (result.verdict, result.versus_baseline.score.interval[0]) == ("switch", pytest.approx(-0.019, abs=0.001))


def test_a_sure_saving_is_advised_and_a_doubtful_larger_one_is_shown():
    result = beside_a_perfect_baseline(200, a=0, b=4).result(GOAL, recommended="b")
    assert (result.verdict, result.best.combo, result.unproven.combo) == ("switch", {"agent": "a"}, {"agent": "b"})
    assert "would save 98% of the bill rather than 70%, but isn't proven. The most hopeful is agent=b." in said(result)
    assert result.to_dict()["unproven"]["combo"] == {"agent": "b"}


def test_of_two_proven_combos_the_cheaper_is_advised():
    result = beside_a_perfect_baseline(400, a=0, b=2).result(GOAL, recommended="a")
    assert (result.verdict, result.best.combo, result.unproven) == ("switch", {"agent": "b"}, None)


def test_only_plausible_rivals_take_a_share_of_the_risk():
    assert beside_a_perfect_baseline(110, a=0, b=30, c=25, d=40).result(GOAL).verdict == "switch"
    assert beside_a_perfect_baseline(110, a=0, b=2, c=2, d=3).result(GOAL).verdict == "likely"


@pytest.mark.parametrize(
    ("stop_reason", "verdict"), [("budget", "switch"), ("finished", "likely"), ("interrupted", "likely")]
)
def test_a_search_that_could_have_stopped_on_a_lucky_streak_needs_more(stop_reason, verdict):
    assert beside_a_perfect_baseline(120, 1000, a=0).result(GOAL, stop_reason=stop_reason).verdict == verdict


def test_a_pick_from_many_is_judged_on_the_datapoints_that_the_others_never_met():
    study = Study("abcdefgh", ("planner", "solver"), datapoints=200).add("baseline", [1] * 200)
    for planner in study.models:
        for solver in study.models:
            study.add((planner, solver), [1] * (200 if planner == solver == "a" else 40), cost=0.001)
    result = study.result(GOAL, recommended=("a", "a"))
    assert (result.verdict, result.versus_baseline.datapoints) == ("switch", 160)
    assert "on the same 160 fresh datapoints" in said(result)


@pytest.mark.parametrize(("lost", "verdict"), [(2, "unsure"), (12, "keep")])
def test_keep_needs_evidence_against_every_candidate(lost, verdict):
    result = beside_a_perfect_baseline(50, a=lost, b=20).result(GOAL)
    assert (result.verdict, result.to_dict()["keep_baseline"]) == (verdict, True)


def test_a_selector_that_prefers_todays_model_hides_no_candidate():
    study = beside_a_perfect_baseline(100, b=1).add("a", [1] * 100)
    result = study.result(GOAL, recommended="a", baseline_models={"agent": "a"})
    assert (result.verdict, result.best.combo) == ("likely", {"agent": "b"})


@pytest.mark.parametrize("candidates", [2, 6])
def test_candidates_that_are_all_just_past_the_limit_are_seldom_a_switch(candidates):
    rng, switches, runs = np.random.default_rng(0), 0, 300
    for _ in range(runs):
        study = Study(datapoints=150).add("baseline", rng.random(150) < 0.85)
        for model in study.models[:candidates]:
            study.add(model, rng.random(150) < 0.819, cost=0.001)
        switches += study.result(GOAL).verdict == "switch"
    assert 0 < switches <= 0.05 * runs + 2 * (0.05 * runs) ** 0.5


def test_the_datapoints_that_are_said_to_settle_it_mostly_do():
    rng, settled = np.random.default_rng(0), []
    for loss in rng.uniform(-0.06, 0.1, 200):
        today = rng.random(6000) < 0.85
        ours = np.where(rng.random(6000) < 0.4, rng.random(6000) < 0.85 - loss / 0.4, today)

        def result(count, ours=ours, today=today):
            study = Study(datapoints=count).add("a", ours[:count], cost=0.001).add("baseline", today[:count])
            return study.result(Goal(max_loss=0.05))

        first = result(60)
        if first.verdict != "switch":
            more = re.search(r"About ([\d,]+) more datapoints", said(first))
            assert more or first.verdict == "keep" or "too near the limit" in said(first)
            if more and (total := 60 + int(more[1].replace(",", ""))) <= 6000:
                settled.append(result(total).verdict in ("switch", "keep"))
    assert len(settled) > 20 and np.mean(settled) >= 0.75
