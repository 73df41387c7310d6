import io
import random
import re

import pytest
from rich.console import Console

from core.analysis.studies import Study, passes
from rolecast import Goal
from rolecast._api.result import analysis_of
from rolecast._report.terminal import renderable
from rolecast._util.text import dollars


def said(result):
    return " ".join(result.details().split())


def test_the_summary_opens_with_the_gain_and_the_saving():
    study = Study().add("a", passes(36, 40), cost=0.002).add("baseline", passes(20, 40), cost=0.01)
    text = said(study.result(budget=5.0, stop_reason="budget", saved=0.25, notes=["Usage was estimated."]))
    assert text.startswith("Switch: 80% cheaper, saving $8.00 per 1,000 runs; 0 of 40 answers got worse and 16 better")
    assert "on the same 40 datapoints. The search was cut short by the budget" in text
    assert "stopped at its budget after 80 trials on 1 of 8 combos. Spent $0.48 of a $5.00 budget" in text
    assert "the cache saved $0.25" in text
    assert "Usage was estimated." in text


def test_figures_side_by_side_come_from_the_same_datapoints():
    study = Study().add("a", [1] * 20 + passes(5, 20), cost=[0.001] * 20 + [0.1] * 20).add("baseline", [1] * 20)
    result = study.result(Goal(max_loss=0.05))
    assert "Score 1.000 against today's 1.000" in said(result)
    assert "same 20 datapoints. On all 40 that it ran on in the search, it scores 0.625." in said(result)
    assert "agent - a $9.00" in said(result)
    assert not any(line.split()[:1] in (["baseline"], ["Baseline"]) for line in result.details().splitlines())
    page = result.report("report.html").read_text(encoding="utf-8")
    assert re.findall("</small><b>([^<]*)", page)[:4] == ["1.000", "1.000", "$10.00", "$1.00"]


def test_a_noisy_saving_has_an_interval():
    study = Study().add("a", passes(36, 40), cost=[0.001, 0.003] * 20).add("baseline", passes(20, 40))
    assert "saves $8.00 per 1,000 runs (95% interval $7.68 to $8.32)" in said(study.result())


def test_a_best_guess_says_what_it_might_lose_and_what_would_settle_it():
    def result(datapoints):
        study = Study(datapoints=datapoints).add("a", [1] * datapoints, cost=0.005).add("baseline", [1] * datapoints)
        return study.result(Goal(max_loss=0.05))

    text = said(result(20))
    assert text.startswith("Promising, but not proven")
    promise = re.search(r"It might lose up to 0.126; .* About (\d+) more datapoints \(\$[\d.]+\) would", text)
    assert (result(50).verdict, result(20 + int(promise[1])).verdict) == ("likely", "switch")


def test_twelve_roles_lead_with_those_that_change_and_fit_a_screen():
    roles, models = (
        tuple(f"analyst_{i}" for i in range(12)),
        [f"provider:a-long-model-name-2026-0{i}" for i in range(4)],
    )
    study, rng, pick = Study(models, roles), random.Random(0), (models[0], models[1], *[models[3]] * 10)
    costs = dict.fromkeys(roles, 0.001)
    study.add(pick, passes(36, 40), cost=0.0108, role_costs=costs | {roles[0]: 0.0007, roles[1]: 0.0001})
    study.add("baseline", passes(36, 40), cost=0.012, role_costs=costs)
    for _ in range(300):
        study.add(tuple(rng.choices(models, k=12)), [rng.random() < 0.8] * 2, start=rng.randrange(38))
    text = str(study.result(Goal(max_loss=0.02), pick, baseline_models=dict.fromkeys(roles, models[3])))
    heading, *rows = (line.split() for line in text.split("\n\n")[1].splitlines())
    assert heading == ["role", "today", "proposed", "saving"]
    assert rows == [["analyst_1", models[3], models[1], "$0.90"], ["analyst_0", models[3], models[0], "$0.30"]]


def test_the_baselines_own_models_are_no_reason_to_switch():
    study = Study().add("a", passes(34, 40)).add("baseline", passes(30, 40))
    assert "is what the agent uses already" in said(study.result(baseline_models={"agent": "a"}))
    tuned = {"a": {"name": "a", "params": {"temperature": 0}}}
    assert said(study.result(baseline_models={"agent": "a"}, models=tuned)).startswith("Promising, but not proven")


def test_the_baselines_own_calls_are_not_compared_with_themselves():
    local = {"a": {"name": "smol", "label": "a", "base_url": "http://localhost:8000/v1"}}
    study = Study().add("a", passes(30, 40)).add("baseline", passes(30, 40))
    text = said(study.result(baseline_models={"agent": "smol"}, models=local))
    assert "is what the agent uses already" in text
    assert "Difference in score" not in text
    assert "Difference in score" in said(study.result(baseline_models={"agent": "other"}, models=local))


def test_a_clear_loss_on_the_holdout_overrules_the_search():
    study = Study(holdout=12).add("a", passes(33, 40)).add("baseline", passes(30, 40))
    text = said(study.add("a", passes(3, 12), phase="holdout").add("baseline", [1] * 12, phase="holdout").result())
    assert text.startswith("Keep the baseline")
    assert "The holdout disagrees with the search: there it scores 0.250 against today's 1.000" in text[:400]


def test_an_uncalled_role_and_unavailable_trials_are_reported():
    study = Study("ab", ("planner", "solver")).add(("a", "b"), passes(30, 40)).add(("a", "a"), [None] * 3)
    for solver in "ab":
        study.add(("b", solver), passes(10, 40), role_costs={"planner": 0.01})
    text = said(study.result())
    assert "The role solver went uncalled in 2 of 4 combos: planner=b, solver=a; planner=b, solver=b." in text
    assert "3 unavailable trials went unscored" in text
    assert "can't win: planner=a, solver=a." in text


def test_agreement_nominal_prices_and_unknown_costs_are_labelled():
    study = Study().add("a", passes(30, 40), cost=None).add("baseline", passes(36, 40))
    text = said(study.result(unlabelled=True, nominal_prices=True))
    assert "agreement with today's agent" in text
    assert "scores 0.900" in text
    assert "how well it agrees with itself" in text
    assert "Prices are nominal" in text
    assert "at an unknown cost" in text
    assert "not counting calls whose price is unknown" in text


def test_a_limit_that_is_only_just_met_is_in_doubt():
    study = Study().add("a", passes(36, 40))
    assert "may miss min_score" in said(study.result(Goal(min_score=0.85)))
    assert "may miss min_score" not in said(study.result(Goal(min_score=0.5)))


def test_an_empty_study_prints():
    assert said(Study().result(stop_reason="interrupted")).startswith("No combo was measured well enough to win")


def test_a_baseline_with_no_measured_rival_is_kept_and_the_summary_says_why():
    study = Study().add("a", [None] * 3).add("baseline", passes(2, 3))
    assert said(study.result()).startswith("Can't tell yet: no combo was scored on at least half of its trials.")


@pytest.mark.parametrize(
    ("baseline", "verdict"), [({}, "Keep the baseline"), ({"cause": "KeyError"}, "No combo can be recommended")]
)
def test_a_combo_that_always_failed_is_not_recommended(baseline, verdict):
    study = Study().add("a", [0] * 9, cost=0.001, cause="KeyError").add("baseline", [0] * 9, **baseline)
    assert said(study.result()).startswith(f"{verdict}: every trial of the best combo failed.")


def test_a_baseline_that_always_failed_is_not_kept():
    study = Study().add("a", [1] * 9).add("baseline", [0] * 9, cost=0.001, cause="KeyError")
    assert not study.result().to_dict()["keep_baseline"]


def test_users_text_stays_text_in_a_terminal():
    label = "[/b][red]:smile:\x1b[2J\x9b\u202e"
    result = Study([label], ("[i]role",)).add(label, [1]).result(name="\x1b]0;x\x07", notes=["[link=x]\r"])
    output = io.StringIO()
    Console(file=output, width=300, color_system=None).print(result, renderable(analysis_of(result)))
    for text in (output.getvalue(), repr(result), result.details()):
        assert r"[/b][red]:smile:\x1b[2J\x9b\u202e" in text and "[i]role" in text
        assert text.replace("\n", "").isprintable()


def test_a_long_table_is_cut_to_the_top_and_the_frontier():
    study = Study([f"model-{i:02}" for i in range(30)])
    for place, model in enumerate(study.models):
        study.add(model, passes(40 - place, 40), cost=0.001 if place == 29 else 0.01)
    text = study.result().details()
    assert "model-29" in text
    assert "model-20" not in text
    assert "19 more" in text


@pytest.mark.parametrize(
    ("amount", "shown"),
    [(0, "$0.00"), (0.5, "$0.50"), (0.00001234, "$0.0000123"), (-1234.567, "-$1,234.57"), (0.99999, "$1.00")],
)
def test_dollars_never_round_to_free(amount, shown):
    assert dollars(amount) == shown
