"""Real searches, whose reports must lead to the mistakes that were planted in them."""

import re

import pytest

from core.report.planted import ROLES, planted
from core.report.test_page import words_of
from rolecast import Escalate, Goal

CHEAPEST = Goal(cost_weight=1e6)


def differences_in(result):
    return words_of(result, 'id="differences"', "</section>")


@pytest.mark.parametrize("role", ROLES)
def test_other_combos_show_that_a_planners_own_wording_is_not_where_losses_begin(role):
    models = {each: ["small", "large"] for each in ROLES}
    shown = differences_in(planted({role: [1, 2, 3]}, questions=4, own_words=True, models=models, goal=CHEAPEST))
    assert f"Losses mostly come from {role}: 3 of 3." in shown
    # The solver takes two steps that both differ, and only one of them is the mistake.
    assert re.findall(r"\d\. (\w+) today's model here avoided the loss", shown) == [role] * 3 * (role != "solver")


def test_with_no_other_combo_to_tell_by_no_role_is_named():
    shown = differences_in(planted({"writer": [1]}, questions=3, own_words=True))
    assert "can't tell which role" in shown and "avoided" not in shown


def test_without_excerpts_the_report_says_why_it_has_no_steps():
    shown = differences_in(planted({"writer": [1]}, questions=2, excerpts=False))
    assert "kept no excerpts" in shown and "Reply" not in shown and "Proposed" not in shown


def test_an_escalations_calls_make_one_step():
    models = {"planner": [Escalate(["small", "mini"], to="large")], "writer": ["small"]}
    result = planted({"planner": [1], "writer": [1, 2]}, questions=2, models=models)
    doubted, accepted = sorted(re.findall(r"1\. planner same reply(.*?)2\. solver", differences_in(result)))
    assert re.search(
        r"large · \S+ · \S+ s escalated the drafts disagreed Draft by small Just square 2 Draft by mini Just square 1 "
        "Reply Just square 1",
        doubted,
    )
    assert re.search(r"small · \S+ · \S+ s draft accepted Reply Just square 2", accepted)


def test_an_escalation_names_its_models_and_says_how_often_and_why_it_escalated():
    careful = Escalate(["small", "mini"], to="large", label="careful")
    models = {"planner": [careful], "writer": ["small", "large"]}
    result = planted({"planner": [1], "writer": [2]}, questions=4, models=models)
    account = "1 of 4 calls (25%) went to large: the drafts disagreed on 1."
    assert f"planner large careful (small + mini -> large) {account}" in words_of(result)
    assert "careful (small + mini -> large)" in str(result)
    table = words_of(result, 'id="escalations"', "</section>")
    assert table.endswith("planner careful small, mini large 8 25% the drafts disagreed: 2")


def test_where_todays_agent_is_best_the_losses_of_a_cheaper_combo_are_explained():
    shown = differences_in(planted({"writer": [1, 2]}, questions=5, models={"writer": ["small", "large"]}))
    assert "this is the best of the cheaper ones: writer=small." in shown
    assert "combo 2 scored higher on 0 and lower on 2. Losses mostly come from writer: 2 of 2." in shown
