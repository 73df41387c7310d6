"""The predictor, on simulated trials."""

import random
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import rolecast
from core.serving.escalation.helpers import agent_of, answering, measured, tool_step, two_drafts
from rolecast import Escalate, RolecastWarning, Trial, UsageError
from rolecast._adapters import Usage
from rolecast._engine.domain.records import Call, Progress, Reading
from rolecast._serving.doubt import RunSoFar


def study(after_error, otherwise, datapoints=150, seed=0, roles=("solver",), steps=(1, 2, 3)):
    """In a third of the runs, the first tool call fails. The arguments are the chances of success."""
    rng, trials = random.Random(seed), []
    for datapoint in range(datapoints):
        errors = int(rng.random() < 1 / 3)
        readings = [Reading("", None, Progress(step, 1, errors, 0, {"find": step})) for step in steps]
        calls = [Call(role, "small", Usage(), 0.0, 0.0, 0.0, reading=each) for each in readings for role in roles]
        score = float(rng.random() < (after_error if errors else otherwise))
        trials.append(Trial({}, f"d{datapoint}", "ok", score, 0.0, 0.0, 0.0, calls=calls))
    return SimpleNamespace(trials=trials)


def after(errors):
    return RunSoFar(2, 1, errors, 0, {"find": 2})


def test_it_finds_what_foretells_failure_and_its_chances_are_calibrated():
    predictor = Escalate.learn(study(0.2, 0.8, datapoints=400), below=0.5)
    assert [predictor.chance(after(errors)) for errors in (1, 0)] == pytest.approx([0.2, 0.8], abs=0.07)
    assert (predictor(after(1)), predictor(after(0))) == (True, False)
    assert predictor.auc_interval[0] < 7 / 9 < predictor.auc_interval[1]  # The true AUC.
    assert predictor.escalates == pytest.approx(1 / 3, abs=0.05) and "AUC is 0.7" in str(predictor)


def test_by_default_it_fires_on_the_worst_steps_even_if_they_are_all_alike():
    predictor = Escalate.learn(study(0.2, 0.8, steps=(2,)))
    assert predictor(after(1)) and not predictor(after(0))
    assert predictor.below == pytest.approx((predictor.chance(after(1)) + predictor.chance(after(0))) / 2)


def test_it_says_when_it_has_no_worth_however_often_a_datapoint_was_tried():
    trials = study(0.5, 0.5, datapoints=40).trials
    predictor = Escalate.learn(SimpleNamespace(trials=trials * 10), below=1)
    assert not predictor.useful and not predictor(after(1))
    with pytest.warns(RolecastWarning, match="no proven worth"):
        two_drafts(when=predictor)


def test_runs_that_all_look_alike_get_the_auc_of_chance():
    alike = [trial for trial in study(0.8, 0.8).trials if not trial.calls[0].reading.progress.tool_errors]
    assert Escalate.learn(SimpleNamespace(trials=alike)).auc == pytest.approx(0.5, abs=0.005)


@pytest.mark.filterwarnings("error")
def test_one_failure_is_too_little_to_learn_from():
    trials = study(1, 1, datapoints=25).trials + study(0, 0, datapoints=26).trials[-1:]
    assert not Escalate.learn(SimpleNamespace(trials=trials)).useful


def test_learning_names_the_library_that_it_lacks(monkeypatch):
    monkeypatch.delitem(sys.modules, "rolecast._serving.learning", raising=False)
    monkeypatch.setitem(sys.modules, "sklearn.linear_model", None)
    with pytest.raises(rolecast.MissingExtra, match="scikit-learn"):
        Escalate.learn(study(0.2, 0.8))


@pytest.mark.parametrize(
    ("result", "options", "said"),
    [
        (study(0.2, 0.8, datapoints=5), {}, "at least 20 datapoints"),
        (study(1, 1), {}, "Every trial scored 1 or more"),
        (study(0.2, 0.8, roles=("planner", "solver")), {}, "Say which role"),
        (study(0.2, 0.8), {"role": "solvr"}, "Did you mean 'solver'"),
        (study(0.2, 0.8), {"models": "smal"}, "never called 'smal'"),
        (study(0.2, 0.8), {"below": 20}, "at most 1"),
        ("last-week", {}, "takes a search's result"),
    ],
)
def test_what_it_cannot_learn_from_is_explained(result, options, said):
    with pytest.raises(UsageError, match=said):
        Escalate.learn(result, **options)


@pytest.mark.filterwarnings("ignore:The verdict")
def test_it_learns_from_a_stored_search_and_ships_in_a_combo_file():
    with answering() as provider:
        agents = {word: agent_of(provider, tool_step("find", "{}", word)) for word in ("Found", "Error")}

        def agent(text):
            return agents[text.split()[0]](text)

        dataset = [(f"Found {n}", "small") if n % 3 else (f"Error {n}", "large") for n in range(24)]
        name = measured(provider, "small", agent, dataset=dataset, store="store").study
        candidate = Escalate("small", to="large", when=Escalate.learn(rolecast.Store("store").load(name)))
        result = measured(provider, candidate, agent, dataset=dataset[:3])
        result.export("combo.yaml")
        deployment = rolecast.use("combo.yaml")
        assert [deployment.run(agent, text).output for text in agents] == ["small", "large"]
    assert result.best.score == 1 and "tool_errors" in Path("combo.yaml").read_text()
