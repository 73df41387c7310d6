"""The summary fits a screen whatever the verdict, and figures that stand together agree."""

import itertools
import random
import re

import pytest

from core.analysis.studies import Study, passes
from core.report.samples import LONG
from rolecast import Goal
from rolecast._analysis.doubts import explain
from rolecast._api.result import analysis_of
from rolecast._report.terminal import Summary
from rolecast._report.view import View

SAID = ["evals.csv: 200 datapoints; input 'question'; expected 'answer'."]
NOTES = [
    "gpt-4.1-mini, which the agent calls today, will be shut down by its provider on 2027-01-14. Move to another.",
    "No models were given, so these were proposed: " + ", ".join(map(LONG.format, range(4))) + ".",
    "Some calls to gpt-5 ended without their usage, so their cost is an estimate.",
]
SCORES = {
    "switch": [1] * 200,
    "likely": [1] * 30,
    "unsure": [0] * 14 + [1] * 186,
    "keep": passes(100, 200),
    "none": [1] * 200,
}
BURDENS = {
    "nothing": {},
    "no labels": {"unlabelled": True},
    "a judge": {"unlabelled": True, "against_today": True, "scorer_asks_a_model": True},
    "a budget cut": {"stop_reason": "budget", "budget": 5.0, "unconfirmed": 0.1},
    "the usual notes": {"notes": NOTES, "nominal_prices": True, "stand_ins": ["refund"]},
}
BURDENS["all of them"] = {name: value for each in BURDENS.values() for name, value in each.items()}


def result_for(verdict, roles, **more):
    names, models = tuple(f"research_team/analyst_{n}" for n in range(roles)), [LONG.format(n) for n in range(2)]
    study, pick = Study(models, names, datapoints=200), (models[0],) * roles
    todays = passes(185, 200) if verdict != "unsure" else passes(192, 200)
    study.add(pick, SCORES[verdict], cost=0.002).add("baseline", todays, cost=0.01)
    if more.get("stand_ins"):
        study.add((models[1], *pick[1:]), [None] * 3, cause="outage", error="503 Service Unavailable")
    if verdict == "none":
        more["blind_spots"] = [explain("unsteady", 0.2, study.trials[0], "A long answer. " * 20, labelled=False)]
    return study.result(Goal(max_loss=0.02), baseline_models=dict.fromkeys(names, models[1]), **more)


@pytest.mark.parametrize(("verdict", "burden"), list(itertools.product(SCORES, BURDENS)))
def test_it_fits_a_screen_and_keeps_what_safety_needs(verdict, burden):
    for roles in (3, 12):
        result = result_for(verdict, roles, **BURDENS[burden])
        text = "\n".join([*SAID, str(Summary(analysis_of(result), said=SAID))])
        lines, said = text.splitlines(), " ".join(text.split())
        assert result.verdict == verdict or (verdict, burden) == ("keep", "no labels")  # A difference is no loss.
        assert roles > 3 or len(text.split()) <= 130, text
        assert len(lines) <= 24 and max(map(len, lines)) <= 100, text
        assert lines[-1].startswith("Next, ")
        assert ("; proven." in said) == (verdict == "switch") and ("not proven" in said) == (verdict == "likely")
        assert ("max_loss is 0.02" in said) == (verdict != "none")
        assert ("80% cheaper" in said) == (verdict != "none")
        assert ("seldom agrees with itself" in said) == (verdict == "none")
        needed = {
            "unlabelled": "without labels",
            "scorer_asks_a_model": "judge unreviewed",
            "budget": "cut short by the budget",
            "unconfirmed": " to $",
            "nominal_prices": "(nominal)",
            "stand_ins": "tools skipped or faked; 3 trials unavailable (outage)",
        }
        assert all(words in said for name, words in needed.items() if name in BURDENS[burden]), text
        hidden = re.search(r"and (\d) more note", said)
        assert said.count("Note: ") + (int(hidden[1]) if hidden else 0) == len(BURDENS[burden].get("notes", ()))


def test_it_leads_with_what_a_person_would_say():
    study = Study(datapoints=100).add("a", [0] * 3 + [1] * 97, cost=0.0041)
    study.add("baseline", [1] * 96 + [0] * 4, cost=0.01)
    result = study.result(Goal(max_loss=0.1), baseline_models={"agent": "z"}, runs_per_month=300_000)
    first, scores, _, heading, role, *_, details, step = str(result).splitlines()
    assert first == "Switch: 59% cheaper, saving $1,770.00 a month; 3 of 100 answers got worse and 4 better; proven."
    assert scores.startswith("Score 0.970 against today's 0.960. At 95% confidence it loses at most")
    assert (heading.split()[0], role.split()) == ("role", ["agent", "z", "a", "$1,770.00"])
    assert (details, step) == ("Details: print(result.details())", 'Next, ship it: result.export("combo.yaml")')


def test_twelve_roles_all_show_where_there_is_room():
    assert str(result_for("switch", 12)).count("analyst_") == 12


def test_a_review_is_next_only_where_it_can_settle_the_verdict():
    def ending(datapoints):
        study = Study(datapoints=datapoints).add("a", [0] * 9, cost=0.001, output="other")
        study.add("a", [1] * (datapoints - 9), cost=0.001, start=9).add("baseline", [1] * datapoints)
        return str(study.result(Goal(max_loss=0.05), unlabelled=True)).splitlines()[-1]

    assert "review" in ending(200) and "review" not in ending(30)


def test_unavailable_trials_come_with_their_cause():
    details = " ".join(result_for("switch", 3, stand_ins=["refund"]).details().split())
    assert "3 unavailable trials went unscored: outage on 3, such as: 503 Service Unavailable." in details


def test_a_combo_far_behind_is_no_tie_for_sharing_few_datapoints():
    study = Study(datapoints=80).add("a", passes(37, 39)).add("b", [1, 1, *passes(17, 37)], start=35)
    assert study.result().ties == []


def numbers(text):
    return [float(each.replace("$", "").replace(",", "")) for each in re.findall(r"[-+]?\$?\d[\d,]*\.\d+", text)]


@pytest.mark.parametrize("seed", range(40))
def test_figures_that_stand_together_agree(seed):
    rng, roles = random.Random(seed), tuple("pqrstuvwxy"[: 1 + seed % 10])
    study = Study("abc", roles, datapoints=90)
    for combo in ["baseline", *sorted({tuple(rng.choices("abc", k=len(roles))) for _ in range(6)})]:
        size, chance = rng.choice([3, 9, 37, 71, 83]), rng.choice([0.5, 0.9, 0.95])
        costs = {role: rng.uniform(0.001, 0.009) for role in (*roles, "unsearched")}
        scores = [rng.random() < chance for _ in range(size)]
        study.add(combo, scores, cost=sum(costs.values()), role_costs=costs, start=rng.randrange(7))
    result = study.result(Goal(max_loss=0.05), baseline_models=dict.fromkeys(roles, "z"))
    view = View(analysis_of(result))
    for tie in result.ties:
        assert tie.interval[0] <= result.best.interval[1] and result.best.interval[0] <= tie.interval[1]
    if not (basis := view.opening.basis()):
        return
    (score, cost, _), headline = view.opening.contrast.tiles(), view.opening.headline()
    (ours,), (todays,), (change, low, high) = map(numbers, score[1:])
    assert ours - todays == pytest.approx(change) and low - 0.0011 <= change <= high + 0.0011
    assert numbers(basis)[:2] == [ours, todays]
    worse, size, better = map(int, re.search(r"(\d+) of (\d+) answers got worse and (\d+)", headline).groups())
    assert (better - worse) / size == pytest.approx(change, abs=0.0011)
    (new,), (old,), sign = numbers(cost.value), numbers(cost.today), 1 if "cheaper" in headline else -1
    assert sign * numbers(headline)[0] == pytest.approx(old - new, abs=0.016)
    assert sign * int(re.search(r"(\d+)%", headline)[1]) == pytest.approx(100 * (1 - new / old), abs=1.1)
    for most in (2, None):
        saved = [numbers(line)[0] for line in view.role_lines(most)[1:]]
        assert sum(saved) == pytest.approx(old - new, abs=0.01 * len(saved) + 0.005 * abs(old - new) + 0.01)


def test_a_run_of_ties_with_today_is_no_surer_than_its_verdict_says():
    study = Study().add("a", [1] * 24, cost=0.001).add("b", passes(2, 14), cost=0.0001).add("baseline", [1] * 24)
    result = study.result(Goal(max_loss=0.02), unlabelled=True, against_today=True)
    assert result.verdict == "likely" and result.best.interval[0] < 0.9


def unlabelled(*combos):
    """Each is a label, its cost, and how many of its 200 answers are worded differently from today's."""
    study = Study(datapoints=200).add("baseline", [1] * 200)
    for label, cost, differ in combos:
        study.add(label, [0] * differ, cost=cost, output=f"as {label} puts it")
        study.add(label, [1] * (200 - differ), cost=cost, start=differ)
    return study.result(Goal(max_loss=0.05), unlabelled=True, baseline_models={"agent": "h"})


def test_where_today_leads_for_want_of_a_review_the_saving_at_stake_comes_first():
    result = unlabelled(("h", 0.01, 0), ("a", 0.003, 30))
    text = " ".join(str(result).split())
    assert text.startswith("Can't tell yet: the most hopeful combo is 70% cheaper, saving $7.00 per 1,000 runs;")
    assert "a review can settle it." in text and "agent h a $7.00" in text and text.endswith("result.review(reviewer)")
    page = result.report("report.html").read_text(encoding="utf-8")
    assert (
        "<small>Most hopeful combo</small><b>$3.00" in page and "counts as a loss here, even if it is as good" in page
    )


def test_a_proven_saving_does_not_hide_a_larger_one_that_awaits_a_review():
    text = " ".join(str(unlabelled(("a", 0.0075, 0), ("b", 0.003, 60))).split())
    assert text.startswith("Switch: 25% cheaper") and "70% of the bill rather than 25%" in text
    assert text.endswith("Next, review for a larger saving: result.review(reviewer)")
    assert "Next, ship it" in str(unlabelled(("a", 0.003, 0), ("b", 0.0075, 60)))


def test_combos_that_all_differ_from_today_are_told_by_one_of_them():
    text = " ".join(str(unlabelled(("a", 0.004, 200), ("b", 0.002, 200))).split())
    assert "80% cheaper" in text and "The most hopeful is" not in text
