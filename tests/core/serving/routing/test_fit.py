import dataclasses
import importlib.util
import random
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rolecast
from core.serving.routing.helpers import COSTS, THRIFTY, agent_of, picks, skilled, study, tasks
from rolecast import Goal, Router, UsageError
from rolecast._serving.router_fit import TrialTable

EASY, HARD = "greet me now please this one today", "prove me now please this one today"


def chance(*keys):
    return random.Random(zlib.crc32(repr(keys).encode())).random()


def test_easy_inputs_go_to_the_cheap_combo_and_the_report_says_what_that_saves(router):
    assert picks(router, EASY, HARD) == ["weak", "strong"]
    report = router.report
    assert report.helps and report.datapoints == 120
    assert (report.routed.score, report.routed.cost) == pytest.approx((1, 0.0055), rel=0.03)
    assert (report.fixed.score, report.fixed.cost) == pytest.approx((1, 0.01))
    assert (report.random_mix.score, report.random_mix.cost) == pytest.approx((0.75, 0.0055), rel=0.05)
    assert all(words in str(router) for words in ("Routing helps", "random mix", "$10.00", "nominal"))
    assert router.gains(HARD) == pytest.approx([0, -1], abs=0.2)


@pytest.mark.parametrize(
    "input", ["", None, "完全に別の言語", "zebra xylophone quartz greet", {"a": [1, {}]}, object()]
)
def test_an_unfamiliar_input_gets_the_best_fixed_combo(router, input):
    assert router.choose(input) == router.combos[0] == {"solver": "strong"}


@pytest.mark.parametrize(
    "goal", [Goal(), Goal(tolerance=0.02), Goal(max_cost=0.006), Goal(min_score=0.9, cost_weight=90)]
)
def test_each_kind_of_goal_is_served(plain_study, goal):
    report = Router.fit(plain_study, goal).report
    assert report.helps and report.routed.cost < 0.0063 and report.routed.score > 0.87


def test_the_combos_to_route_between_may_be_named(plain_study):
    by_model = {combo.combo["solver"]: combo for combo in plain_study.combos}
    both = Router.fit(plain_study, THRIFTY, combos=[by_model["weak"], by_model["strong"]])
    assert picks(both, EASY, HARD) == ["weak", "strong"]
    assert picks(Router.fit(plain_study, THRIFTY, combos=[by_model["strong"]]), EASY, HARD) == ["strong", "strong"]


def test_max_loss_is_measured_from_the_baseline(plain_study):
    def agent(input):
        model = rolecast.model_for("solver")
        rolecast.charge(COSTS[model.name if model else "strong"])
        return float(skilled(model.name, input) if model else "greet" in input)

    # The baseline is no better than the weak model, so the strong one is never needed.
    result = study(tasks(60), agent=agent, baseline=True)
    assert picks(Router.fit(result, Goal(max_loss=0.2)), EASY, HARD) == ["weak", "weak"]
    assert Router.fit(result, Goal(max_loss=0.02)).combos == [{}]  # So few inputs can't prove so small a loss.
    with pytest.raises(UsageError, match="this study has none"):
        Router.fit(plain_study, Goal(max_loss=0.02))


@pytest.mark.parametrize(("price", "serves"), [(COSTS["strong"], True), (COSTS["weak"], False)])
def test_a_router_that_helps_is_served_unless_the_baseline_is_better(price, serves):
    def agent(input):
        model = rolecast.model_for("solver")
        rolecast.charge(COSTS[model.name] if model else price)
        return float(skilled(model.name, input) if model else 1)

    router = Router.fit(study(tasks(), agent=agent, baseline=True), THRIFTY)
    assert router.report.helps == serves and router.choose(EASY) == ({"solver": "weak"} if serves else {})


def test_a_cost_limit_is_kept_on_new_inputs(plain_study):
    chosen = picks(Router.fit(plain_study, Goal(max_cost=0.004)), *tasks(300, seed=1))
    assert 0.002 < np.mean([COSTS[name] for name in chosen]) < 0.0046


def test_a_goal_that_a_fixed_combo_serves_best_is_reported(plain_study):
    router = Router.fit(plain_study, Goal(cost_weight=1000))
    assert not router.report.helps and picks(router, EASY, HARD) == ["weak", "weak"]


@pytest.mark.parametrize("seed", range(3))
def test_outcomes_unrelated_to_the_input_give_no_gain(seed):
    result = study(tasks(), lambda model, text: chance(seed, model, text) < (0.9 if model == "strong" else 0.5))
    router = Router.fit(result, Goal(max_cost=0.005))
    assert not router.report.helps and "doesn't help" in str(router)
    assert set(picks(router, *tasks(seed=1))) == {"weak"}


def test_remembering_copies_of_an_input_is_not_taken_for_learning():
    inputs = [f"case {chr(97 + n % 26) * (2 + n // 26)}" for n in range(40)] * 4
    result = study(inputs, lambda model, text: model == "strong" or chance(text) < 0.5)
    assert not Router.fit(result, THRIFTY).report.helps


def test_too_little_data_is_said_so():
    router = Router.fit(study(tasks(12)), THRIFTY)
    assert "too little data" in router.report.verdict and picks(router, EASY) == ["strong"]
    assert router.gains(EASY) == [0]


def test_holes_and_unequal_counts_leave_the_figures_true():
    def outcome(model, text):
        if chance(model, text) < {"weak": 0.4, "middle": 0.25, "strong": 0.05}[model]:
            raise rolecast.Unavailable
        return skilled(model, text)

    result = study(tasks(210, ("greet", "count", "prove")), outcome, models=COSTS)
    router = Router.fit(result, THRIFTY)
    assert picks(router, EASY, EASY.replace("greet", "count"), HARD) == ["weak", "middle", "strong"]
    assert (router.report.routed.score, router.report.routed.cost) == pytest.approx((1, 0.005), rel=0.08)


def test_a_search_that_stopped_early_says_how_to_get_a_router():
    kept = {"store": "store", "study": "routing"}
    assert "brute_force" in Router.fit(study(tasks(80), selector="arm_elimination", **kept), THRIFTY).report.verdict
    assert picks(Router.fit(study(tasks(80), **kept), THRIFTY), EASY, HARD) == ["weak", "strong"]


def test_the_scale_of_the_scores_changes_nothing(router):
    scaled = Router.fit(study(tasks(), lambda *both: 1000 * skilled(*both) - 5000), Goal(cost_weight=20_000))
    assert picks(scaled, *tasks(seed=1)) == picks(router, *tasks(seed=1))


def test_specialists_off_the_frontier_can_be_named():
    result = study(tasks(), lambda model, text: ("greet" in text) == (model == "weak"))
    assert "only one combo" in Router.fit(result).report.verdict
    assert picks(Router.fit(result, combos=result.combos), EASY, HARD) == ["weak", "strong"]


def test_an_input_that_is_dear_everywhere_is_costed_so():
    def cost(model, text):
        return COSTS[model] * (30 if "novel" in text else 1)

    inputs = tasks(150, ("greet note", "prove note", "prove novel"))
    router = Router.fit(study(inputs, agent=agent_of(skilled, cost)), THRIFTY)
    assert picks(router, *inputs[:3]) == ["weak", "strong", "weak"]


@dataclasses.dataclass
class Ticket:
    level: float


@pytest.mark.parametrize(
    "shape",
    [
        lambda hard, text: {"messages": [("user", f"{'prove' if hard else 'greet'} {text}")]},
        lambda hard, text: {"urgent": hard, "body": text},
        lambda hard, text: Ticket(50 * hard + chance(text)),
        lambda hard, text: 50 * hard + chance(text),
        lambda hard, text: f"{'请证明' if hard else '请问候'}{text}",
    ],
)
def test_inputs_of_any_shape(shape):
    inputs = [shape(n % 2 == 1, text) for n, text in enumerate(tasks(60, ("do",)))]
    router = Router.fit(study(inputs, lambda model, x: model == "strong" or inputs.index(x) % 2 == 0), THRIFTY)
    assert picks(router, *(shape(hard, "do this one for me now please") for hard in (False, True))) == [
        "weak",
        "strong",
    ]


def test_own_features_see_what_words_do_not():
    def embed(text):
        return np.array([chance(text), chance(text, 1), 100.0 * (text == "far")])

    result = study(tasks(kinds=("do",)), lambda model, text: model == "strong" or chance(text) < 0.5)
    router = Router.fit(result, THRIFTY, features=embed)
    new = [text for text in tasks(60, seed=1) if abs(chance(text) - 0.5) > 0.35]
    assert picks(router, *new) == ["weak" if chance(text) < 0.5 else "strong" for text in new]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"goal": 0.02}, "rolecast.Goal"),
        ({"features": [1, 2]}, "function"),
        ({"features": lambda text: [float("nan")]}, "finite"),
        ({"features": lambda text: None}, "finite"),
        ({"features": lambda text: [1] * len(text)}, "same count"),
        ({"combos": ["nobody"]}, "no combo"),
        ({"combos": []}, "list"),
    ],
)
def test_bad_arguments_are_named(plain_study, keywords, message):
    with pytest.raises(UsageError, match=message):
        Router.fit(plain_study, **keywords)


def test_a_missing_extra_names_its_install_command(plain_study, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(rolecast.MissingExtra, match="'router' extra"):
        Router.fit(plain_study)


@given(st.lists(st.tuples(st.floats(-9, 9), st.integers(0, 1), st.booleans()), min_size=1), st.floats(-9, 9))
def test_a_steady_lead_is_recovered_whatever_the_holes(rows, lead):
    first, chosen, hole = map(np.array, zip(*rows, strict=True))
    values = np.stack([first, first + lead], axis=1)[:, :, None].repeat(3, axis=2)
    values[1:][hole[1:], 1] = np.nan
    assert TrialTable(values, True).under(chosen).mean() == pytest.approx(np.mean(first + lead * chosen), abs=1e-9)
