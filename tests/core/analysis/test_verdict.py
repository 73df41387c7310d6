import warnings

import numpy as np
import pytest
import yaml

import rolecast
from core.analysis.studies import Study, passes
from rolecast import Goal, Model, Price, RolecastWarning


def pair(ours, theirs, of=40, cost=0.005):
    return Study(datapoints=of).add("a", passes(ours, of), cost=cost).add("baseline", passes(theirs, of))


@pytest.mark.parametrize(
    ("study", "goal", "verdict"),
    [
        (pair(36, 20, cost=0.05), Goal(), "switch"),
        (pair(34, 30, cost=0.05), Goal(), "unsure"),
        (pair(34, 30, cost=None), Goal(), "unsure"),
        (pair(34, 30, cost=0.01), Goal(), "likely"),
        (pair(31, 30, cost=0.01), Goal(), "unsure"),
        (pair(30, 30, cost=0.01), Goal(), "keep"),
        (pair(30, 30), Goal(), "likely"),
        (pair(29, 30), Goal(), "unsure"),
        (pair(24, 30), Goal(), "keep"),
        (pair(28, 30), Goal(max_loss=0.03), "unsure"),
        (pair(29, 30), Goal(tolerance=0.05), "likely"),
        (pair(27, 30), Goal(tolerance=0.05), "unsure"),
        (pair(24, 30), Goal(tolerance=0.05), "keep"),
        (pair(249, 250, of=300), Goal(tolerance=0.05), "switch"),
        (pair(260, 250, of=300, cost=0.02), Goal(tolerance=0.05), "keep"),
        (pair(249, 250, of=300), Goal(max_loss=0.05), "switch"),
        (pair(290, 200, of=300, cost=0.02), Goal(max_loss=0.05), "keep"),
        (pair(29, 30), Goal(cost_weight=10), "likely"),
        (pair(29, 30), Goal(cost_weight=100), "switch"),
        (pair(20, 40), Goal(max_cost=0.006), "switch"),
        (pair(20, 40, cost=[0.001, 0.0105] * 20), Goal(max_cost=0.006), "likely"),
        (pair(36, 10), Goal(min_score=0.85), "likely"),
        (pair(36, 33, cost=0.05), Goal(min_score=0.85), "unsure"),
        (pair(30, 40), Goal(min_score=0.9), "keep"),
        (pair(30, 30), Goal(min_score=0.9), "none"),
        (pair(3, 3, of=3), Goal(), "none"),
        (Study().add("a", [1] * 40), Goal(), "likely"),
    ],
)
def test_the_verdict(study, goal, verdict):
    data = (result := study.result(goal)).to_dict()
    assert result.verdict == data["verdict"] == verdict
    if verdict != "none":
        assert data["keep_baseline"] == (verdict in ("keep", "unsure"))


def test_a_blind_spot_overrules_any_figures():
    result = pair(40, 10).result(blind_spots=["The role solver was never swapped. Use an adapter."])
    assert (result.verdict, result.to_dict()["keep_baseline"]) == ("none", True)
    assert "The role solver was never swapped" in str(result).split("\n\n")[0]


def test_agreeing_with_the_baseline_more_than_it_does_itself_is_not_worth_money():
    assert pair(40, 20, cost=0.05).result(unlabelled=True).verdict == "unsure"
    assert pair(40, 20).result(unlabelled=True).verdict == "switch"


def test_steady_scores_on_few_datapoints_dont_rule_out_a_rare_failure():
    scores = np.random.default_rng(0).uniform(0.89, 0.91, (2, 10))
    study = Study().add("a", scores[0], cost=0.005).add("baseline", scores[1])
    assert study.result(Goal(max_loss=0.05)).verdict == "likely"


@pytest.mark.parametrize("datapoints", [30, 45, 60, 100])
def test_a_rare_loss_just_past_the_limit_is_seldom_a_switch(datapoints):
    chances = np.random.default_rng(0).binomial(datapoints, 0.051, 2000)
    losses, times = np.unique(chances, return_counts=True)
    verdicts = [pair(datapoints - lost, datapoints, datapoints).result(Goal(max_loss=0.05)).verdict for lost in losses]
    assert times[np.array(verdicts) == "switch"].sum() <= 0.05 * len(chances)


def test_the_luckiest_of_many_equals_is_seldom_a_switch():
    rng, switches = np.random.default_rng(0), 0
    for _ in range(60):
        study = Study("abcdefghijklmnop")
        for model in (*study.models, "baseline"):
            study.add(model, rng.random(40) < 0.7, cost=rng.lognormal(-5, 0.5, 40))
        switches += study.result(Goal(tolerance=1)).verdict == "switch"
        switches += study.result().verdict == "switch"
    assert switches <= 0.05 * 2 * 60


def test_a_holdout_adds_to_the_evidence_or_disputes_it():
    def verdict(right, ours=50, theirs=50, goal=Goal(max_loss=0.05)):  # noqa: B008
        study = Study(datapoints=50, holdout=40).add("a", passes(ours, 50), 0.005).add("baseline", passes(theirs, 50))
        study.add("a", passes(right, 40), 0.005, phase="holdout").add("baseline", [1] * 40, phase="holdout")
        return study.result(goal).verdict

    assert pair(50, 50, of=50).result(Goal(max_loss=0.05)).verdict == "likely"
    assert [verdict(40), verdict(34, theirs=10), verdict(20, theirs=10)] == ["switch", "likely", "keep"]


@pytest.mark.parametrize("recommended", [None, "b"])
def test_a_model_doesnt_win_by_being_unavailable_on_the_hard_rows(recommended):
    study = Study().add("a", passes(16, 20)).add("b", [0] + [1] * 11 + [None] * 8, cost=0.05)
    assert study.result(recommended=recommended).best.combo == {"agent": "a"}


def test_an_outage_on_ordinary_rows_costs_a_model_nothing():
    study = Study().add("a", [1, 0] * 10).add("b", [1, 1, 1, 0] * 3 + [None] * 8, cost=0.05)
    assert study.result().best.combo == {"agent": "b"}


def test_no_switch_rests_on_rows_that_the_pick_missed():
    study = Study(datapoints=300).add("a", [1] * 200 + [None] * 100, cost=0.005).add("baseline", [1] * 300)
    assert study.result(Goal(max_loss=0.05)).verdict == "likely"


def test_max_loss_picks_the_cheapest_near_the_baseline_on_the_datapoints_that_they_share():
    study = Study().add("a", [1] * 40, cost=0.008).add("b", [1] * 20 + [0] * 20, cost=0.004)
    study.add("c", [0] * 5 + [1] * 35, cost=0.001).add("baseline", [1] * 20)
    for recommended in (None, "c"):
        result = study.result(Goal(max_loss=0.05), recommended)
        assert [combo.combo["agent"] for combo in result.combos] == ["b", "a", "c"]


def test_when_all_lose_more_than_max_loss_the_closest_is_named():
    result = pair(30, 40).add("b", passes(20, 40), cost=0.001).result(Goal(max_loss=0.05))
    assert (result.verdict, result.best, result.closest.combo) == ("keep", None, {"agent": "a"})
    assert all(words in " ".join(str(result).split()) for words in ("10 of 40 answers got worse", "max_loss is 0.05"))


@pytest.mark.parametrize(("right", "verdict"), [(18, "likely"), (8, "unsure")])
def test_only_a_probable_loss_overrules_a_selector_that_learnt_from_many_combos(right, verdict):
    study = pair(right, 20, of=20)
    for model in "bcdefg":
        study.add(model, [1])
    assert study.result(Goal(max_loss=0.03), "a").verdict == verdict


@pytest.mark.parametrize(("right", "verdict"), [(40, "switch"), (20, "likely"), (10, "keep")])
def test_a_combo_file_records_the_verdict_and_only_an_unsupported_one_warns(right, verdict):
    result = pair(right, 20).result(models={"a": {"name": "a"}})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = result.export("combo.yaml", result.best)
        rolecast.use(result, combo=result.best), rolecast.use(path), rolecast.use(result, combo="baseline")
    assert yaml.safe_load(path.read_text())["study"]["verdict"] == verdict
    assert [each.filename for each in caught if each.category is RolecastWarning] == [__file__] * 3 * (right == 10)


@pytest.mark.parametrize("goal", [Goal(max_loss=0.05), Goal(tolerance=0.05)])
def test_a_search_goes_on_until_a_saving_is_proven(goal):
    async def agent(number):
        model = rolecast.model_for("solver")
        rolecast.charge(0.005 if model else 0.01)
        return number % 7 > 0 and not (model and model.name == "weak" and number % 2)

    models = {"solver": [Model(name, price=Price(1, 1)) for name in ("half", "weak")]}
    dataset = [(number, True) for number in range(400)]
    result = rolecast.optimize(agent, dataset=dataset, models=models, score="exact", goal=goal, store=None)
    assert (result.verdict, result.best.combo) == ("switch", {"solver": "half"})
    assert result.best.datapoints < 400
