import pytest

from rolecast import Dataset
from rolecast._inputs.scoring import quantities
from rolecast._inputs.scoring.scorer import as_scorer
from rolecast._util.errors import MissingExtra
from rolecast.scorers import numeric


@pytest.mark.parametrize(
    ("expected", "text", "score"),
    [
        (r"2\sqrt{3}", r"So we get $\boxed{\sqrt{12}}$ in 2 steps.", 1),
        (r"2\sqrt{3}", "The side is 2√3.", 1),
        (r"2\sqrt{3}", "答案是 $2\\sqrt{3}$。", 1),
        (r"2\sqrt{3}", "The answer is 2.", 0),
        (r"2\sqrt{3}", r"\boxed{5\sqrt{3}}", 0),
        (r"\sqrt{2}", "1.414214", 1),
        (r"\frac{\pi}{2}", "Antwort: π/2", 1),
        ("x^2 + 2x + 1", "The answer is $(x+1)^2$.", 1),
        ("(1, 2)", r"\boxed{\left(1,2\right)}", 1),
        ("(1, 2)", "Answer: (3, 2)", 0),
        ("[0, 1)", r"\boxed{[0, 1]}", 0),
        ("3, 5, 7", r"\boxed{3,5,7}", 1),
        ("1024", "It is 2^10.", 1),
        ("10", "It is 2^10.", 0),
        ("4", r"The area is $4\pi$.", 0),
    ],
)
def test_formulas(expected, text, score):
    assert numeric(expected, text) == score


def test_a_tolerance_applies_to_a_formula_s_value():
    assert [numeric(r"2\pi", "6.28", tolerance=by) for by in (0, 0.001, 0.01)] == [0, 0, 1]


def test_a_formula_that_never_ends_is_unread_and_the_next_is_compared(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(quantities, "SECONDS", 0.2)
        assert numeric(1, r"\boxed{9^{9^{9^{9}}}}").doubt == "unread"
    assert numeric(3, r"\boxed{\sqrt{9}}") == 1


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(quantities, "can_compare", lambda: False)
    assert numeric(2, r"\boxed{2\sqrt{3}}").doubt == "unread"
    as_scorer(numeric).check_labels(Dataset([("q", r"\frac{1}{2}")]))
    with pytest.raises(MissingExtra, match="'math' extra"):
        as_scorer(numeric).check_labels(Dataset([("q", r"\sqrt{2}")]))
