"""What a default search buys to settle its verdict, on simulated models."""

import math
import random

import pytest

import rolecast
from rolecast import Goal, Model, Price

COSTS = {None: 1.0, "half": 0.5, "tenth": 0.1}


def search(is_right, datapoints, roles=("agent",), models=("half", "tenth"), **keywords):
    async def agent(number):
        names = [model and model.name for model in map(rolecast.model_for, roles)]
        rolecast.charge(sum(COSTS[name] for name in names) / len(roles) / 100)
        return is_right(number, *names)

    candidates = {role: [Model(name, price=Price(COSTS[name], COSTS[name])) for name in models] for role in roles}
    defaults = {"goal": Goal(max_loss=0.03), "budget": math.inf, "store": None, "progress": False, "score": "exact"}
    dataset = [(number, True) for number in range(datapoints)]
    return rolecast.optimize(agent, dataset=dataset, models=candidates, **defaults | keywords)


def test_it_proves_the_sure_saving_where_the_selector_wants_the_doubtful_one():
    result = search(lambda number, name: name != "tenth" or number % 45 > 0, 200)
    assert (result.verdict, result.best.combo) == ("switch", {"agent": "half"})
    assert result.unproven.combo == {"agent": "tenth"}


def test_it_stops_early_only_on_overwhelming_evidence():
    result = search(lambda number, name: number % 9 > 0, 3000)
    assert (result.verdict, result.best.combo) == ("switch", {"agent": "tenth"})
    assert 300 < result.best.datapoints < 1000


def test_it_uses_every_datapoint_before_it_settles_for_a_guess():
    result = search(lambda number, name: name is None or number % 40 > 0, 120, models=("tenth",))
    assert (result.verdict, result.versus_baseline.datapoints) == ("likely", 120)


def test_a_hopeless_candidate_is_soon_left_alone():
    result = search(lambda number, name: name is None or number % 2 > 0, 2000)
    assert (result.verdict, len(result.trials) < 300) == ("keep", True)


def test_a_tight_budget_goes_to_pairs_with_the_baseline():
    def is_right(number, name):
        return number % 9 > 0 and (name != "half" or number % 2 > 0)

    result = search(is_right, 2000, budget=2.4, goal=Goal(max_loss=0.05))
    assert (result.verdict, result.best.combo) == ("switch", {"agent": "tenth"})
    assert result.spent <= 2.4 and result.versus_baseline.datapoints > 100


def test_among_many_roles_fresh_datapoints_are_kept_for_a_few_finalists():
    def is_right(number, *names):
        return number % 9 > 0 and (names[0] != "tenth" or random.Random(number).random() > 0.3)

    keywords = {"roles": [f"role{number}" for number in range(7)], "study": "s", "store": "store", "budget": 12}
    result = search(is_right, 400, **keywords)
    assert (result.verdict, result.best.combo["role0"]) == ("switch", "half")
    assert 1 <= sum(combo.datapoints > 100 for combo in result.combos) <= 3
    assert "fresh datapoints" in result.to_dict()["summary"]
    assert search(is_right, 400, **keywords).best == result.best


def test_the_holdout_measures_the_combo_that_is_advised():
    result = search(lambda number, name: name != "tenth" or number % 38 > 0, 260, holdout=0.2)
    assert result.holdout.best.combo == result.best.combo
    assert result.holdout.versus_baseline.datapoints == pytest.approx(52, abs=15)


@pytest.mark.parametrize("seed", range(3))
def test_a_guess_among_many_combos_has_met_every_datapoint(seed):
    def is_right(number, *names):
        return random.Random(f"{number} {names}").random() > 0.1 + 0.03 * names.count("tenth")

    result = search(is_right, 60, roles=[f"role{number}" for number in range(5)], seed=seed)
    assert result.verdict != "likely" or result.versus_baseline.datapoints == 60
