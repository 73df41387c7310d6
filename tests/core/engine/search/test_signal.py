"""A measurement that can't tell good from bad gives no advice, and ends early."""

import itertools
import math
import random

import pytest

import rolecast
from core.engine.search.helpers import ask, billed_as, both, search, serve
from rolecast import Goal
from rolecast._analysis.doubts import Signal
from rolecast._engine.domain.records import Datapoint

SELECTORS = ["auto", "brute_force", "matrix_ucb", "random"]
NUMBERS = [(f"Say {n}", str(n)) for n in range(400)]
QUIZ = [(f"Question {n}", random.Random(n).choice("ABCD")) for n in range(600)]


def run(provider, dataset, **options):
    options = {"baseline": True, "goal": Goal(max_loss=0.05), "concurrency": 4, "selector": "auto"} | options
    return search(provider, dataset=dataset, models={"agent": both(provider)}, **options)


def said(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("selector", SELECTORS)
def test_scores_at_the_floor_give_no_advice(selector):
    with serve(lambda request: "banana" if request.model == "weak" else f"It is {request.prompt}.") as provider:
        result = run(provider, NUMBERS[:120], selector=selector)
    assert result.verdict == "none" and "near zero" in said(result) and "'It is Say" in said(result)
    assert result.to_dict()["blind_spots"] and not result.suggestions
    assert rolecast.Store().load(result.study).verdict == "none"


@pytest.mark.parametrize("selector", ["auto", "brute_force"])
def test_the_search_stops_early_near_the_floor(selector):
    def script(request):
        number = request.prompt.split()[-1]
        return number if int(number) % 100 == 0 else "banana"

    with serve(script) as provider:
        result = run(provider, NUMBERS, selector=selector, goal=Goal())
    assert (result.verdict, result.stop_reason) == ("none", "no_signal")
    assert len(provider.ledger) < 300 and result.spent == pytest.approx(provider.billed) and not result.unconfirmed


@pytest.mark.parametrize("guess", [lambda request: "A", lambda r: random.Random(r.model + r.prompt).choice("ABCD")])
def test_guessing_is_no_signal_whatever_the_scorer(guess):
    with serve(guess) as provider:
        result = run(
            provider, QUIZ, score=lambda expected, output: expected == output, selector="brute_force", goal=Goal()
        )
    assert (result.verdict, result.stop_reason) == ("none", "no_signal") and "at chance" in said(result)


def test_one_candidate_that_scores_well_keeps_the_search_going():
    with serve(lambda request: request.prompt.split()[-1] if request.model == "strong" else "banana") as provider:
        best = run(provider, NUMBERS[:60], selector="brute_force", goal=Goal())
        cheapest = run(provider, NUMBERS[:100], selector="brute_force")
    assert (best.verdict, best.stop_reason, best.best.combo) == ("switch", "finished", {"agent": "strong"})
    assert cheapest.verdict == "none", "banana is no worse than today's 0, which proves nothing"


def test_an_agent_that_seldom_agrees_with_itself_is_no_yardstick():
    wordings = itertools.count()

    def script(request):
        steady = request.prompt.endswith(("0", "1"))
        return request.prompt if steady else f"Wording {next(wordings)}"

    with serve(script) as provider:
        result = run(provider, [question for question, _ in NUMBERS])
    assert (result.verdict, result.stop_reason) == ("none", "no_signal")
    assert "seldom agrees with itself" in said(result) and len(provider.ledger) < 400


@pytest.mark.parametrize("rows", [6, 400])
def test_a_judge_that_gives_no_grades(rows):
    with serve(lambda request: "Grade: good" if request.model == "judge" else "ok") as provider:
        judge = rolecast.scorers.judge(provider.model("judge"), rubric="Right.")
        result = run(provider, NUMBERS[:rows], score=judge, goal=Goal(), selector="brute_force")
    assert result.verdict == "none" and "gave most trials no score" in said(result) and "Grade: good" in said(result)
    assert len(result.trials) <= 30


def test_a_judge_that_gives_no_grades_under_max_loss():
    with serve(lambda request: "Grade: good" if request.model == "judge" else "ok") as provider:
        result = run(provider, NUMBERS, score=rolecast.scorers.judge(provider.model("judge"), rubric="Right."))
    assert result.verdict == "none" and "Grade: good" in said(result) and len(result.trials) <= 30


def flaw_of(labels, scores, **goal):
    points = [Datapoint(str(n), n, label) for n, label in enumerate(labels)]
    return Signal(points, Goal(**goal), labelled=True).why_useless({str(n): each for n, each in enumerate(scores)})


@pytest.mark.parametrize(
    ("labels", "scores", "flaw"),
    [
        (range(2000), [n % 10 == 0 for n in range(2000)], None),  # A hard task, with the data to measure it.
        (range(100), [n % 20 == 0 for n in range(100)], "floor"),
        (["yes"] * 100, [n % 2 for n in range(100)], None),  # One label is no class to guess.
        (["no"] * 90 + ["yes"] * 10, [1] * 90 + [0] * 10, "chance"),  # 0.9, by always saying no.
        (["no"] * 90 + ["yes"] * 10, [n % 5 > 0 for n in range(100)], None),
        (["a", "b"] * 50, [0.5 + n % 3 / 20 for n in range(100)], None),  # Grades have no chance level.
        (range(100), [-3.5 - n % 2 for n in range(100)], None),
    ],
)
def test_what_counts_as_useless(labels, scores, flaw):
    assert flaw_of(list(labels), scores, max_loss=0.05) == flaw


def test_a_lead_within_the_allowed_loss_is_none():
    scores = [n % 8 == 0 for n in range(2000)]
    assert (flaw_of(range(2000), scores, max_loss=0.02), flaw_of(range(2000), scores, max_loss=0.15)) == (None, "floor")


def test_copies_of_an_input_count_once():
    rows = [(f"Say {n % 5}" + " " * (n % 3), str(n % 5)) for n in range(200)]
    with serve(lambda request: request.prompt.split()[-1]) as provider:
        result = run(provider, [*rows, ("SAY 1", "1"), ("SAY 2", "TWO")], selector="brute_force")
    assert result.verdict != "switch" and result.best.datapoints == 6 and len(provider.ledger) == 18
    assert "The dataset's 202 rows hold 6 distinct inputs, and each counts once." in result.notes


def test_copies_with_other_labels_are_counted_in_the_note():
    with serve() as provider:
        result = run(provider, [("q", f"label {n}") for n in range(100)])
    assert result.baseline.datapoints == 1 and any("99 of the copies" in note for note in result.notes)


def test_copies_in_a_stored_study_are_repeats(monkeypatch):
    monkeypatch.setattr("rolecast._api.config.without_copies", lambda dataset: (list(dataset), None))
    with serve(lambda request: request.prompt.split()[-1]) as provider:
        result = run(provider, NUMBERS[:5] * 30, selector="brute_force")
    assert (result.best.trials, result.best.datapoints, result.verdict) == (150, 5, "likely")


@pytest.mark.parametrize(("budget", "cap"), [({}, 5), ({"budget": None}, 5), ({"budget": math.inf}, None)])
def test_a_search_has_a_cap_unless_it_is_lifted(budget, cap):
    def loops(question):
        return [ask(provider, f"{question} {turn}", max_tokens=50_000) for turn in range(10)][-1]

    with serve(lambda request: billed_as("yes", 10, 50_000)) as provider:
        result = search(provider, loops, count=8, **budget)
    assert result.to_dict()["budget"] == cap and (provider.billed <= 5) == (cap is not None)


@pytest.mark.parametrize(("rows", "answered"), [(8, 0), (20, 1)])
def test_crashing_alike_is_no_agreement(rows, answered):
    def agent(question):
        answer = ask(provider, question)
        if int(question.split()[-1]) >= answered:
            raise KeyError("my_setting")
        return answer

    with serve() as provider:
        inputs = [question for question, _ in NUMBERS[:rows]]
        result = run(provider, inputs, agent=agent, goal=Goal(), selector="brute_force")
    assert result.verdict == "none" and "KeyError: 'my_setting'" in result.to_dict()["summary"]


def test_an_output_that_ignores_the_models_is_no_agreement():
    def agent(question):
        return ask(provider, question) and "Sorry, something went wrong."

    with serve(lambda request: request.model) as provider:
        result = run(provider, [question for question, _ in NUMBERS[:100]], agent=agent)
    assert result.verdict == "none" and "always 'Sorry, something went wrong.'" in said(result)


def test_one_bad_mark_for_all_is_no_signal():
    with serve() as provider:
        assert run(provider, NUMBERS[:100], score=lambda expected, output: -1).verdict == "none"


def test_always_giving_the_commonest_answer_is_not_advised():
    def script(request):
        return "fraud" if request.model != "weak" and int(request.prompt.split()[-1]) % 50 == 0 else "ok"

    rows = [(f"Payment {n}", "ok" if n % 50 else "fraud") for n in range(300)]
    with serve(script) as provider:
        result = run(provider, rows, selector="brute_force", concurrency=20)
    assert result.verdict == "none" and "commonest answer" in said(result)


def test_inputs_that_differ_only_by_an_id_are_copies():
    rows = [({"id": n, "q": f"Say {n % 2}"}, str(n % 2)) for n in range(100)]
    with serve(lambda request: request.prompt.split()[-1]) as provider:
        result = run(provider, rows, agent=lambda row: ask(provider, row["q"]))
    assert (result.verdict, result.baseline.datapoints) == ("none", 2)


def test_the_date_in_a_prompt_is_no_part_of_who_calls():
    from rolecast._engine.domain.prompts import Caller, KnownCaller

    known = KnownCaller.of(Caller(system="You are a helpful assistant. Today is Saturday, January 2, 2027."))
    assert known.difference(Caller(system="You are a helpful assistant. Today is Monday, March 15, 2027.")) is None
    assert known.difference(Caller(system="You review contracts. Today is Saturday, January 2, 2027."))
