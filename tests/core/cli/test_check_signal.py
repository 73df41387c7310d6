"""`check` fails when the scores can't tell good from bad."""

import itertools
from pathlib import Path

import pytest

from core.cli.conftest import PRICES, double
from rolecast.testing import Provider

WORDINGS = itertools.count()
NUMBERS = "question,answer\n" + "".join(f"Double {n},{2 * n}\n" for n in range(100))
QUIZ = "question,answer\n" + "".join(f"Question {n},{'ABCD'[n % 4]}\n" for n in range(100))


@pytest.fixture
def check(cli, project, monkeypatch):
    def check(script, rows, flags=""):
        Path("evals.csv").write_text(rows)
        with Provider(script, prices=PRICES) as provider:
            for name, value in provider.env().items():
                monkeypatch.setenv(name, value)
            found = cli(f"check --json {flags}").data
        assert found["spent"] == pytest.approx(provider.billed)
        return " ".join(found["problems"]), len(provider.ledger)

    return check


@pytest.mark.parametrize(
    ("script", "rows", "flags", "problem"),
    [
        (lambda request: f"It is {double(request)}, of course.", NUMBERS, "", "near zero"),
        (lambda request: "A", QUIZ, "", "at chance"),
        (lambda request: f"Wording {next(WORDINGS)}", NUMBERS, "--no-labels", "seldom agrees with itself"),
        (lambda request: "Fine.", NUMBERS, "--judge openai:weak", "gave most trials no score"),
    ],
    ids=["floor", "chance", "unsteady", "ungraded"],
)
def test_no_signal_is_a_problem(check, script, rows, flags, problem):
    assert problem in check(script, rows, flags)[0]


def test_a_sound_measurement_takes_few_runs(check):
    assert check(double, NUMBERS) == ("", 10)
    assert check(double, NUMBERS, "--no-labels") == ("", 24)


def test_a_candidate_that_scores_well_shows_that_the_scorer_works(check):
    def script(request):
        return str(2 * int(request.prompt.split()[-1])) if request.model == "weak" else "No idea."

    assert check(script, NUMBERS)[0] == ""


def test_a_guardrail_that_trips_on_some_inputs_is_no_problem(check):
    with Path("app.py").open("a") as app:
        app.write("\ndef guarded(question):\n    if int(question.split()[-1]) % 2:\n        raise PermissionError\n")
        app.write("    return agent(question)\n")
    assert check(double, NUMBERS, "app.py:guarded --no-labels --datapoints 8")[0] == ""
    assert "PermissionError" in check(double, NUMBERS, "app.py:guarded --datapoints 8")[0]
