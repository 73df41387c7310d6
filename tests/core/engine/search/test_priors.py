"""`prior=`. All scores are simulated."""

from pathlib import Path

import pytest

import rolecast
from core.engine.search.helpers import ask, search, serve
from rolecast import AS_WRITTEN, Cascade, UsageError, role
from rolecast._api import config
from rolecast_selectors import Auto, BruteForce

WORTH = {"weak": 0.0, "base": 0.25, "strong": 0.5, "judge": 0.125}
PAIR = ["weak", "strong"]


class Listening(BruteForce):
    uses_priors = True

    def start(self, problem):
        self.problem = problem
        super().start(problem)


@pytest.fixture
def provider():
    with serve(lambda request: request.model) as provider:
        yield provider


def run(provider, models, roles=("a", "b"), count=2, **keywords):
    """A trial scores the worth of a's model, and a tenth of b's."""

    def agent(question):
        return sum(WORTH[role(name)(ask)(provider, name + question)] / 10**place for place, name in enumerate(roles))

    return search(provider, agent, count, **{"models": models, "score": lambda expected, output: output} | keywords)


def heard(provider, models, prior, **keywords):
    """The prior's score for each combo, as the selector gets it."""
    selector = Listening()
    run(provider, models, prior=prior, selector=selector, **keywords)
    [trials] = selector.problem.priors
    assert len({(seen.combo, seen.datapoint) for seen in trials}) == len(trials)
    return {"+".join(selector.problem.space.labels(seen.combo).values()): round(seen.score, 6) for seen in trials}


def test_a_name_a_result_and_a_recording_give_the_same_scores(provider):
    earlier = run(provider, {"a": PAIR, "b": PAIR}, study="old")
    expected = {"weak+weak": 0, "strong+weak": 0.05, "weak+strong": 0.5, "strong+strong": 0.55}
    for prior in ("old", ["old"], earlier, [earlier.to_recording("old.csv")], ["old.csv"]):
        assert heard(provider, {"b": PAIR[::-1], "a": PAIR}, prior) == expected


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ({"a": PAIR, "b": PAIR}, {"a": PAIR}, {"weak": 0.025, "strong": 0.525}),
        ({"a": PAIR}, {"a": PAIR, "b": PAIR}, {"weak+weak": 0.025, "strong+weak": 0.525}),
        ({"a": [*PAIR, "judge"]}, {"a": PAIR}, {"weak": 0.025, "strong": 0.525}),
        ({"a": PAIR}, {"a": [*PAIR, "judge"]}, {"weak": 0.025, "strong": 0.525}),
        ({"a": PAIR, "b": PAIR}, {("a", "b"): PAIR}, {"weak": 0, "strong": 0.55}),
        ({("a", "b"): PAIR}, {"a": PAIR, "b": PAIR}, {"weak+weak": 0, "strong+strong": 0.55}),
        ({"a": ["weak"]}, {"a": ["weak", AS_WRITTEN]}, {"weak": 0.025, "as written": 0.275}),
        ({"a": ["weak"]}, {"a": ["weak", "base"]}, {"weak": 0.025, "base": 0.275}),
        ({"b": PAIR}, {"a": PAIR}, {"weak": 0.25, "strong": 0.3}),
    ],
    ids=["fewer roles", "more roles", "fewer models", "more models", "joined", "parted", "baseline", "own", "renamed"],
)
def test_an_earlier_study_is_fitted_to_another_space(provider, before, now, expected):
    assert heard(provider, now, run(provider, before, baseline=True)) == expected


def test_a_fixed_contender_counts_and_a_cascade_does_not(provider):
    contenders = {"fixed": {"a": "strong"}, "tiers": Cascade([{"a": "weak"}, {"a": "judge"}], verify=lambda *_: False)}
    earlier = run(provider, {"a": ["weak"]}, contenders=contenders)
    assert heard(provider, {"a": [*PAIR, AS_WRITTEN]}, earlier) == {"weak": 0.025, "strong": 0.525}


def test_labels_match_with_or_without_their_provider(provider):
    Path("old.csv").write_text("role.a,datapoint,score\nopenai:weak,0,1\nopenai:strong,0,0\n")
    assert heard(provider, PAIR, "old.csv") == {"weak+weak": 1, "strong+weak": 0}


def test_the_holdout_and_what_is_past_the_bound_guide_nothing(provider, monkeypatch):
    earlier, selector = run(provider, {"a": PAIR}, count=10), Listening()
    run(provider, {"a": PAIR}, count=10, prior=earlier, holdout=0.5, selector=selector)
    assert len(selector.problem.priors[0]) == 2 * selector.problem.datapoints < 20
    monkeypatch.setattr(config, "MOST_TRIALS", 14)
    for prior in (earlier, earlier.to_recording("old.csv")):
        run(provider, {"a": PAIR}, prior=prior, selector=selector)
        assert len(selector.problem.priors[0]) == 14


def test_earlier_scores_are_in_no_figure(provider):
    rows = "".join(f"{label},{n},{score}\n" for n in range(50) for label, score in (("weak", 1), ("strong", 0)))
    Path("reversed.csv").write_text("role.a,datapoint,score\n" + rows)
    result = run(provider, {"a": PAIR}, count=12, prior="reversed.csv", selector=Auto())
    assert result.best.combo == {"a": "strong"}
    for combo in result.combos:
        own = [trial.score for trial in result.trials if trial.combo == combo.combo]
        assert (combo.trials, combo.score) == (len(own), pytest.approx(WORTH[combo.combo["a"]] + 0.025))
    assert result.notes == [
        "The search started from 'reversed.csv' (100 scores). No earlier score is in these figures."
    ]

    plain, guided = (run(provider, {"a": PAIR}, selector=Listening(), prior=prior) for prior in (None, "reversed.csv"))
    figures = [[(c.score, c.estimate, c.interval, c.datapoints) for c in each.combos] for each in (plain, guided)]
    assert figures[0] == figures[1]


def test_a_selector_that_cannot_use_a_prior_says_so(provider):
    result = run(provider, {"a": PAIR}, prior=run(provider, {"a": PAIR}))
    assert result.notes == ["The selector brute_force can't use prior, so it had no effect."]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"prior": "olf"}, "prior 'olf'.*Did you mean 'old'"),
        ({"prior": "gone.csv"}, "gone.csv"),
        ({"prior": "old", "store": "elsewhere"}, "There is no store"),
        ({"prior": "old", "study": "old"}, "its own prior"),
        ({"prior": [7]}, "A prior is a study's name"),
        ({"prior": ["old"] * 11}, "at most 10"),
        (
            {"prior": "old", "models": ["base", "judge"]},
            "nothing in common.*roles are a, b, and its models",
        ),
        ({"prior": "old", "models": {"x": PAIR, "y": PAIR}}, "nothing in common"),
    ],
)
def test_a_bad_prior_is_an_error_before_any_call(provider, keywords, message):
    run(provider, {"a": PAIR, "b": PAIR}, study="old")
    calls = len(provider.ledger)
    with pytest.raises(UsageError, match=message):
        run(provider, **{"models": PAIR, "selector": "auto", "cache": False} | keywords)
    assert len(provider.ledger) == calls
    assert [study.name for study in rolecast.Store().studies()] == ["old"]
