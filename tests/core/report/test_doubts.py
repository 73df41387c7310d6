"""The counts of answers that the scorer couldn't be sure of, and the warning. Answers and prices are simulated."""

import sqlite3
from contextlib import nullcontext

import pytest

import rolecast
from rolecast import Goal, scorers

CITIES = [f"City{letter}" for letter in "ABCDEFGHIJ"]
STYLES = {
    "terse": lambda city, n: city if n < 7 else "Lima",
    "perfect": lambda city, n: city,
    "wordy": lambda city, n: f"It is {city}." if n < 9 else "",
    "mostly terse": lambda city, n: city if n < 5 else "Lima" if n < 9 else f"It is {city}.",
}


def search(models, written="terse", **keywords):
    def agent(number):
        model = rolecast.model_for("writer")
        rolecast.charge(0.002 if model is None or model.name == "perfect" else 0.001)
        return STYLES[model.name if model else written](CITIES[number], number)

    defaults = {"score": "exact", "selector": "brute_force", "baseline": False, "store": None, "progress": False}
    prices = dict.fromkeys(STYLES, rolecast.Price(1, 1))
    return rolecast.optimize(
        agent, dataset=list(enumerate(CITIES)), models={"writer": models}, prices=prices, **defaults | keywords
    )


def warnings_of(result):
    return [note for note in result.notes if "The winner could change" in note]


@pytest.mark.parametrize("score", ["exact", lambda expected, output: scorers.exact(expected, output)])
def test_a_model_that_may_have_lost_for_its_style_is_named_with_examples(score, tmp_path):
    fresh = search(["terse", "wordy"], score=score, store=tmp_path, study="styles")
    for result in (fresh, rolecast.Store(tmp_path).load("styles")):
        counts = {combo.combo["writer"]: (combo.unread, combo.unsure) for combo in result.combos}
        assert counts == {"terse": (0, 0), "wordy": (1, 9)}
        assert {trial.doubt for trial in result.trials} == {None, "unread", "unsure"}
        (warning,) = warnings_of(result)
        assert "writer=wordy, it found no answer in 1 and was in doubt about 9 of 10 trials" in warning
        assert '"It is City' in warning
        assert "The winner could change" in " ".join(result.details().split())
        assert warning in result.to_dict()["notes"]


def test_doubts_that_could_not_change_the_winner_are_only_counted():
    result = search(["terse", "mostly terse"])
    assert [combo.unsure for combo in result.combos] == [0, 1]
    assert not warnings_of(result)


def test_a_baseline_that_may_have_lost_for_its_style():
    (warning,) = warnings_of(search(["terse"], written="wordy", baseline=True))
    assert "baseline" in warning


def test_a_cheaper_combo_that_may_have_kept_up():
    result = search(["perfect", "wordy"], written="perfect", baseline=True, goal=Goal(max_loss=0.05))
    assert result.best.combo == {"writer": "perfect"}
    assert "writer=wordy" in warnings_of(result)[0]


@pytest.mark.parametrize(("stored_score", "noted"), [("score", False), ("1 - score", True)])
def test_a_study_that_an_earlier_release_scored_differently_is_not_continued(stored_score, noted, tmp_path):
    search(["terse"], store=tmp_path, study="old")
    database = sqlite3.connect(tmp_path / "store.sqlite")
    with database:
        database.execute(f"UPDATE trials SET score = {stored_score}")
        database.execute("UPDATE studies SET design = json_remove(design, '$.scoring')")
    database.close()
    with pytest.raises(rolecast.UsageError, match="how rolecast scores answers changed") if noted else nullcontext():
        search(["terse", "perfect"], store=tmp_path, study="old")
