"""Escalations that are worked out from stored calls. The studies are simulated."""

import dataclasses

import numpy as np
import pytest

from core.analysis.studies import Study
from rolecast import Goal
from rolecast._adapters import Usage
from rolecast._analysis.escalation import Paths, RoleRun, comparable
from rolecast._engine.domain.records import Call, Progress, Reading, Trial

COSTS = {"a": 0.001, "b": 0.001, "c": 0.001, "d": 0.001, "e": 0.001, "z": 0.02, "baseline": 0.02}


def call(model, action, role="agent", flaw=None):
    return Call(role, model, Usage(), COSTS[model], 0.0, 0.0, reading=Reading(action, flaw, Progress(0, 1, 0, 0, {})))


def result_of(actions, goal=None):
    """By model, what it did on each datapoint. Only "right" scores."""
    study = Study([model for model in actions if model != "baseline"], datapoints=len(actions["a"]))
    for model, done in actions.items():
        study.add(model, [action == "right" for action in done], COSTS[model])
        for place, action in enumerate(done, len(study.trials) - len(done)):
            study.trials[place] = dataclasses.replace(study.trials[place], calls=(call(model, action),))
    return study.result(goal)


def wrong_at(places, action, of=40):
    return [action if place in places else "right" for place in range(of)]


def test_the_drafts_whose_mistakes_differ_are_suggested():
    actions = {"a": wrong_at(range(8), "x"), "b": wrong_at(range(8), "x"), "c": wrong_at(range(10), "y")}
    result = result_of({**actions, "z": wrong_at((), "")})
    (found,) = result.suggestions
    assert (found.drafts, found.to, found.versus, found.escalated) == (("a", "c"), "z", "z", 0.25)
    assert found.score.mean == 0 and found.cost_ratio == pytest.approx(0.1 + 0.25, abs=0.02)
    assert found.candidate.label == "a + c -> z"
    assert "--model 'agent=a + c -> z'" in " ".join(result.details().split())
    assert result.to_dict()["suggestions"][0]["to"] == "z"


@pytest.mark.parametrize(
    "cheap",
    [
        {"a": wrong_at(range(12), "x"), "b": wrong_at(range(12), "x")},
        {"a": wrong_at(range(40), "x"), "b": wrong_at(range(40), "y")},
        {"a": wrong_at((), ""), "b": wrong_at(range(8), "y")},
    ],
    ids=["they share their mistakes", "they never agree", "one is enough alone"],
)
def test_nothing_is_suggested_where_escalating_would_not_pay(cheap):
    assert result_of({**cheap, "z": wrong_at((), "")}).suggestions == []


@pytest.mark.parametrize(("max_loss", "drafts"), [(0.05, ("b", "a")), (0.004, ("a", "c"))])
def test_a_suggestion_keeps_within_max_loss(max_loss, drafts):
    """With b, a escalates less and shares three mistakes in 200."""
    wrong = {"a": (range(30), "x"), "b": (range(27, 45), "x"), "c": (range(130), "y"), "baseline": ((), "")}
    result = result_of({model: wrong_at(*how, of=200) for model, how in wrong.items()}, Goal(max_loss=max_loss))
    (found,) = result.suggestions
    assert (found.drafts, found.to) == (drafts, "as written") and found.score.mean >= -max_loss
    assert "with today's model on doubt" in " ".join(result.details().split())


def test_the_estimate_allows_for_the_pick():
    """All pairs of drafts are alike, so the pick's lead over the others is luck."""
    rng, errors, naive_errors = np.random.default_rng(0), [], []
    truth = 0.8**2 + 2 * 0.8 * 0.2 * 0.9 - 0.9  # Wrong drafts agree.
    for _ in range(40):
        chances = dict.fromkeys("abcde", 0.8) | {"z": 0.9}
        right = {model: rng.random(100) < chance for model, chance in chances.items()}
        for found in result_of({model: np.where(each, "right", "x") for model, each in right.items()}).suggestions:
            one, other = (right[draft] for draft in found.drafts)
            naive = np.where(one == other, one, right["z"]).mean() - right[found.versus].mean()
            errors.append(found.score.mean - truth)
            naive_errors.append(naive - truth)
    assert len(errors) >= 10 and np.mean(naive_errors) > 0.02
    assert abs(np.mean(errors)) < np.mean(naive_errors) / 2


def played(calls, score=1.0, changed=0):
    return RoleRun.of(Trial({}, "d0", "ok", score, 0.0, 0.0, 0.0, calls=calls), ["agent"], changed)


def scores_of(runs, leader):
    return {model: run.score for model, run in comparable(runs, leader).items()}


def test_a_longer_run_goes_as_the_strong_models_did_from_the_first_doubt():
    steps = {"a": "pqx", "b": "pqy", "z": "pqr"}
    paths = Paths.of([{m: played([call(m, act) for act in acts], m == "z") for m, acts in steps.items()}])
    outcome = paths.escalating([0, 1], 2)
    assert (outcome.scores[0], outcome.costs[0], outcome.escalated) == pytest.approx((1, 6 * 0.001 + 0.02, 1 / 3))


def test_replies_are_taken_from_after_the_leaders_plan_and_then_from_the_combo_most_like_it():
    def after(plan, model, score, changed):
        return played([call("e", plan, "planner"), call(model, model)], score, changed)

    runs = {
        "a": [after("other", "a", 0, 1), after("same", "a", 0.5, 2)],
        "b": [after("other", "b", 0, 2), after("other", "b", 0.25, 1)],
        "z": [after("other", "z", 0, 1), after("same", "z", 1, 0)],
    }
    assert scores_of(runs, "z") == {"a": 0.5, "b": 0.25, "z": 1}
    assert Paths.of([comparable(runs, "z")]).changed[:, 0].tolist() == [2, 1, 0]


@pytest.mark.parametrize(("leader", "scores"), [("z", {"z": 1}), ("a", {"a": 0, "z": 0})])
def test_a_trial_that_never_reached_the_role_says_nothing_of_its_model(leader, scores):
    stopped = played([call("e", "give up", "planner")], 0)
    whole = played([call("e", "plan", "planner"), call("z", "right")])
    assert scores_of({"a": [stopped], "z": [whole]}, leader) == scores


@pytest.mark.parametrize(
    ("action", "changed", "score"),
    [("refund", 1, 1), ("", 1, 0), ("refund", 0, 0)],
    ids=["a tool call", "uncompared words", "no other role changed"],
)
def test_a_model_that_did_what_the_leader_did_is_not_blamed_for_other_roles(action, changed, score):
    runs = {"a": [played([call("a", action)], 0, changed)], "z": [played([call("z", action)])]}
    assert scores_of(runs, "z") == {"a": score, "z": 1}
