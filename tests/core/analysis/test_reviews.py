"""Reviews of live searches, on simulated models whose answers are `right`, or `wrong` in a way of their own."""

import json
import math
import random
from collections import Counter

import numpy as np
import pytest
from langchain_core.messages import AIMessage

import rolecast
from core.engine.search.helpers import ask, serve
from rolecast import Goal, Model, Price, Store, UsageError, scorers

COSTS = {None: 0.01, "better": 0.003, "twin": 0.002, "worse": 0.001}


def answer(name, number):
    is_wrong = number % 10 == 0 if name is None else number % 4 == 1 if name == "worse" else number % 50 == 3
    return "wrong" if is_wrong else "right"


def search(models=("better",), count=300, reply=answer, **keywords):
    async def agent(number):
        name = (model := rolecast.model_for("agent")) and model.name
        rolecast.charge(COSTS[name])
        return reply(name, number)

    defaults = {"dataset": list(range(count)), "score": "exact", "goal": Goal(max_loss=0.03), "budget": math.inf}
    candidates = [Model(name, price=Price(1, 1)) for name in models]
    return rolecast.optimize(agent, models={"agent": candidates}, progress=False, **defaults | keywords)


class Reviewer:
    def __init__(self):
        self.asked = []

    def __call__(self, number, first, second):
        self.asked.append((number, first, second))
        return {1: 1, 0: 0, -1: 2}[("right" in str(first)) - ("right" in str(second))]


def test_a_review_proves_a_model_that_differs_because_it_is_better():
    before, reviewer = search(("better", "worse")), Reviewer()
    assert (before.verdict, before.best, before.reviews) == ("unsure", None, None)
    assert "rolecast review" in before.to_dict()["summary"]
    after = before.review(reviewer)
    assert (after.verdict, after.best.combo, before.verdict) == ("switch", {"agent": "better"}, "unsure")
    low, high = after.versus_baseline.score.interval
    assert -0.03 < low < 0.08 < high
    assert after.to_dict()["reviews"] == {"pairs": len(reviewer.asked), "agreed": None}
    assert all(first != second for _, first, second in reviewer.asked)
    todays_side = Counter(first == answer(None, number) for number, first, _ in reviewer.asked)
    assert min(todays_side[True], todays_side[False]) > len(reviewer.asked) / 5


def test_it_stops_once_the_verdict_is_settled():
    reviewer = Reviewer()
    result = search(count=1000).review(reviewer, limit=120)
    assert (result.verdict, len(reviewer.asked) < 60) == ("switch", True)
    assert result.review(lambda *_: pytest.fail("It is settled.")).verdict == "switch"


def test_a_worse_model_is_refuted():
    result = search(("worse",)).review(Reviewer())
    assert result.verdict == "keep"
    assert result.versus_baseline.score.interval[1] < 0


@pytest.mark.parametrize(("model", "verdict"), [("better", "switch"), ("worse", "keep")])
def test_a_review_that_reached_its_limit_goes_on_later_to_the_right_verdict(model, verdict):
    reviewer = Reviewer()
    first = search((model,), count=1000).review(reviewer, limit=3)
    assert first.verdict in ("likely", "unsure") and first.reviews.pairs == 3
    later = first.review(reviewer, limit=200)
    assert (later.verdict, later.reviews.pairs) == (verdict, len(reviewer.asked))
    assert len({number for number, *_ in reviewer.asked}) == len(reviewer.asked)


def test_a_reviewer_who_always_takes_the_first_proves_nothing():
    assert search(("worse",)).review(lambda *_: 1, limit=60).verdict != "switch"


def test_judgments_outlive_a_crash_and_serve_every_combo_with_that_answer():
    reviewer = Reviewer()

    def tiring(*pair):
        return reviewer(*pair) if len(reviewer.asked) < 7 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        search(("better", "twin"), study="s").review(tiring)
    assert Store().load("s").reviews.pairs == 7
    result = Store().load("s").review(reviewer)
    assert len({number for number, *_ in reviewer.asked}) == len(reviewer.asked) <= 36
    assert (result.verdict, result.best.combo, result.unproven) == ("switch", {"agent": "twin"}, None)
    assert Store().load("s").to_dict() == result.to_dict()


def test_a_study_takes_more_inputs_and_keeps_its_trials_and_judgments():
    reviewer = Reviewer()
    first = search(count=30, study="s").review(reviewer)
    assert first.verdict == "likely"
    more = search(count=300, study="s")
    assert more.reviews == first.reviews
    assert more.spent == pytest.approx(10 * first.spent)
    assert more.review(reviewer).verdict == "switch"
    assert len({number for number, *_ in reviewer.asked}) == len(reviewer.asked)


def test_labels_decide_their_own_rows_and_reviews_the_others():
    reviewer, dataset = Reviewer(), [(number, "right" if number < 20 else None) for number in range(300)]
    before = search(dataset=dataset)
    assert (before.verdict, before.versus_baseline.datapoints) == ("likely", 20)
    after = before.review(reviewer)
    assert (after.verdict, after.versus_baseline.datapoints) == ("switch", 300)
    assert min(number for number, *_ in reviewer.asked) >= 20


def test_ids_and_metadata_are_no_difference_and_dont_give_the_model_away():
    def reply(name, number):
        text = answer(name, number)
        return {"messages": [AIMessage(text, id=str(random.random()), response_metadata={"model_name": f"{name}-v1"})]}

    reviewer = Reviewer()
    assert (
        search(reply=reply, dataset=[(number, "right") for number in range(300)]).review(reviewer).verdict == "switch"
    )
    assert all(answer(None, number) != answer("better", number) for number, *_ in reviewer.asked)
    assert "-v1" not in json.dumps(reviewer.asked)


def test_equal_outputs_with_other_writes_are_a_pair():
    @rolecast.tool
    def save(text):
        pytest.fail("It is skipped.")

    def reply(name, number):
        save(answer(name, number))
        return f"Saved {number}."

    reviewer = Reviewer()
    assert search(("worse",), reply=reply, tools={"save": "skip"}).review(reviewer).verdict == "keep"
    number, first, _ = reviewer.asked[0]
    assert (first["output"], first["writes"][0]["name"]) == (f"Saved {number}.", "save")


@pytest.mark.parametrize("raiser", [None, "better"], ids=["a missed block", "a failure"])
def test_some_losses_need_no_review(raiser):
    def reply(name, number):
        return 1 / 0 if name == raiser and number % 3 == 0 else answer(name, number)

    result = search(reply=reply)
    assert result.verdict == result.review(lambda *_: pytest.fail("It is settled.")).verdict == "keep"


def test_reviews_correct_a_scorer_that_favours_one_model():
    def reply(name, number):
        return f"{'right' if name is None or number % 5 else 'wrong'}, says {name}, or else yes"

    before = search(
        reply=reply,
        dataset=[(number, "yes") for number in range(300)],
        score=lambda expected, output: expected in output,
    )
    after = before.review(Reviewer())
    assert (before.verdict, after.verdict) == ("switch", "keep")
    assert after.versus_baseline.score.interval[0] < -0.2 < after.versus_baseline.score.interval[1]
    assert 0 < after.reviews.agreed < after.reviews.pairs
    assert f"the scorer said the same of {after.reviews.agreed}" in after.to_dict()["summary"]
    with pytest.warns(rolecast.RolecastWarning, match="isn't proven"):
        after.export("combo.yaml")


def test_the_interval_holds_the_reviewers_difference_although_it_stops_on_what_it_sees():
    covered = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        right = {None: rng.random(150) < 0.8, "better": rng.random(150) < 0.75}
        seems = {name: marks ^ (rng.random(150) < (0.2 if name else 0.05)) for name, marks in right.items()}

        def reply(name, number, right=right, seems=seems):
            return f"{'right' if right[name][number] else 'wrong'} {name} {'yes' * int(seems[name][number])}"

        dataset, score = [(number, "yes") for number in range(150)], lambda expected, output: expected in output
        result = search(reply=reply, dataset=dataset, score=score, selector="brute_force", store=None)
        low, high = result.review(Reviewer(), limit=40).versus_baseline.score.interval
        covered.append(low <= -0.05 <= high)
    assert sum(covered) >= 18


@pytest.mark.parametrize("reply", ["1", True, None, 3])
def test_an_answer_that_is_no_side_is_refused(reply):
    with pytest.raises(UsageError, match="1 or 2 for the better output"):
        search(count=30).review(lambda *_: reply)


def test_a_review_needs_a_baseline_a_limit_and_a_function():
    with pytest.raises(UsageError, match="today's agent"):
        search(dataset=[(n, "right") for n in range(9)], baseline=False, goal=Goal()).review(Reviewer())
    with pytest.raises(UsageError, match="limit"):
        search(count=30).review(Reviewer(), limit=0)
    with pytest.raises(UsageError, match="must be a function"):
        search(count=30).review("me")


@pytest.mark.parametrize(("judging", "score"), [("fairly", 1.2), ("by place", 1.0)])
def test_with_no_labels_a_judge_picks_the_better_answer_in_both_orders(judging, score):
    def script(request):
        if request.model != "judge":
            is_wrong = request.model == "base" and int(request.prompt) % 5 == 0
            return f"{'wrong' if is_wrong else 'right'} on {request.prompt} by {request.model}"
        first, second = ("right" in json.loads(request.prompt)[side] for side in ("first", "second"))
        better = "first" if judging == "by place" or first > second else "second" if second > first else "same"
        return {"reasons": "", "better": better}

    with serve(script) as provider:
        result = rolecast.optimize(
            lambda question: ask(provider, question),
            dataset=[str(number) for number in range(40)],
            models={"agent": [provider.model("weak")]},
            score=scorers.judge(provider.model("judge")),
            goal=Goal(max_loss=0.1),
            selector="brute_force",
            prices=provider.prices,
        )
    assert (result.verdict, result.best.score, result.baseline.score) == ("switch", pytest.approx(score), 1)
    assert Counter(entry.model for entry in provider.ledger)["judge"] == 80
    assert result.verdict == "switch" and "by a judge that no review has checked" in result.to_dict()["summary"]
    reviewed = result.review(Reviewer())
    assert "no review has checked" not in reviewed.to_dict()["summary"]
    assert (reviewed.reviews.agreed == reviewed.reviews.pairs) == (judging == "fairly")


def test_labels_on_some_rows_prove_nothing_of_the_others():
    def reply(name, number):
        return "right" if name is None or number < 150 or number % 2 else "wrong" if name == "worse" else 1 / 0

    dataset = [(number, "right" if number < 150 else None) for number in range(400)]
    assert search(("better",), reply=reply, dataset=dataset).verdict == "keep"
    guess = search(("worse",), reply=reply, dataset=dataset)
    assert (guess.verdict, guess.review(Reviewer()).verdict) == ("likely", "keep")


def test_a_review_checks_a_candidate_that_hides_in_todays_own_unsteadiness():
    rewordings = random.Random(0)

    def reply(name, number):
        if name is None:
            return "right" if rewordings.random() < 0.85 else f"right, {rewordings.random()}"
        return "wrong" if number % 9 == 0 else "right"

    before = search(count=600, reply=reply, goal=Goal(max_loss=0.05))
    assert before.verdict == "switch" and "rolecast review" in before.to_dict()["summary"]
    assert before.review(Reviewer()).verdict in ("keep", "unsure")


def test_a_holdout_keeps_its_veto_after_a_review():
    dataset = [(number, "right") for number in range(400)]
    held = {point.input for point in search(dataset=dataset, holdout=0.2, store=None)._snapshot.holdout}

    def reply(name, number):
        return "wrong" if name and number in held and number % 2 else "right" + "." * bool(name and number % 9 == 0)

    assert search(reply=reply, dataset=dataset, holdout=0.2).review(Reviewer()).verdict == "keep"


def test_a_candidate_that_words_everything_differently_gets_enough_inputs():
    result = search(count=400, reply=lambda name, number: f"{answer(name, number)} on {number}, says {name}")
    assert result.closest.datapoints >= 300
    reviewed = result.review(Reviewer())
    assert reviewed.verdict == "switch" and "rolecast review" not in reviewed.to_dict()["summary"]


@pytest.mark.parametrize("seed", range(4))
def test_a_dearer_and_better_model_is_not_refuted_by_a_few_reviews(seed, monkeypatch):
    monkeypatch.setitem(COSTS, "better", 0.05)

    def reply(name, number):
        return f"{answer(name, number)} on {number}, says {name}"

    assert search(reply=reply, goal=Goal(), seed=seed).review(Reviewer(), limit=15).verdict == "unsure"


@pytest.mark.parametrize(("other", "best"), [("right, in other words", "worse"), ("wrong", "better")])
def test_a_proven_saving_does_not_end_the_review_of_a_larger_one_before_it_begins(other, best):
    def reply(name, number):
        return other if name == "worse" and number % 4 == 0 else "right"

    before, reviewer = search(("better", "worse"), reply=reply, goal=Goal(max_loss=0.05)), Reviewer()
    assert (before.verdict, before.best.combo) == ("switch", {"agent": "better"})
    after = before.review(reviewer)
    assert (after.verdict, after.best.combo) == ("switch", {"agent": best}) and "Next, ship it" in str(after)
    assert other != "wrong" or len(reviewer.asked) == 10
