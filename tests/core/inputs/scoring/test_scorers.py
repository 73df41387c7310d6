import asyncio
import functools
import pickle
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolecast import Dataset, Model, UsageError, scorers
from rolecast._engine.domain.integration import check_score
from rolecast._inputs.scoring.scorer import as_scorer
from rolecast.scorers import contains, exact, json_fields, multiple_choice, numeric, token_f1


def state(text):
    return {"messages": [{"role": "user", "content": "Is it Rome, 9 or (D)?"}, {"role": "assistant", "content": text}]}


@pytest.mark.parametrize(
    ("scorer", "expected", "text", "score"),
    [
        (exact, "Paris", ' **"paris."**\n', 1),
        (exact, "Paris", "It is Paris", 0),
        (exact, "Paris", "<think>Rome?</think>Paris", 1),
        (exact(case_sensitive=True), "Paris", "paris", 0),
        (exact, "Zu\u0308rich", "Zürich", 1),
        (exact, "007", "7", 0),
        (exact, "C++", "C", 0),
        (exact, "3.10", "3.1", 0),
        (exact, "4.0", "4", 1),
        (exact, 3.5, "3.50", 1),
        (exact, True, "True", 1),
        (exact, 0, "", 0),
        (exact, ["NYC", "New York"], "new york", 1),
        (exact, {"answer": "Paris"}, "Paris", 1),
        (exact, {"text": ["Paris", "in Paris"], "answer_start": [3, 0]}, "Paris", 1),
        (exact, {"a": 1, "b": "x"}, '{"b": "X", "a": 1.0}', 1),
        (exact, {"city": "Paris"}, '{"city": "Paris"}', 1),
        (contains, "Paris", "It's Paris, France.", 1),
        (contains, "Rome", "Paris", 0),
        (contains, "no", "I don't know", 0),
        (contains, "4", "42, 4.5, 1.4, 4,000 or -4", 0),
        (contains, 4, "It weighs 4kg.", 1),
        (contains, "東京", "首都は東京です", 1),
        (contains, "a+b (c)", "So a+b (c).", 1),
        (contains, "", "anything", 0),
        (token_f1, "the red fox", "A red dog, barking!", 0.4),
        (token_f1, ["x", "red fox"], "fox red", 1),
        (token_f1, "東京", "東北", 0.5),
        (token_f1, "A", "", 0),
        (numeric, "1234.5", "First 3, then $1,234.50.", 1),
        (numeric, 42, "The answer is 42, from 6 rows of 7.", 1),
        (numeric, 42, "Answer: 6 * 7 = 42", 1),
        (numeric, 42, "#### 1. Setup\nSo we get 42", 1),
        (numeric, "3 + 4 = 7\n#### 7", r"\boxed{7} after 2 steps", 1),
        (numeric, 0.75, r"\boxed{\frac{3}{4}}", 1),
        (numeric, -5, "It is −5 °C", 1),
        (numeric, 5, "It is -$5", 0),
        (numeric, 5, "pages 3-5", 1),
        (numeric, 12, "12 kg of CO2", 1),
        (numeric, "2,5", "2.5", 1),
        (numeric, "1.234,5", "1 234.5", 1),
        (numeric, 0.1 + 0.2, "0.3", 1),
        (numeric, 1e-7, "0.0000001", 1),
        (numeric, 0, "I can't say", 0),
        (numeric, 1, "1/0", 0),
        (numeric, 10**12, "1000000000001", 0),
        (numeric(tolerance=0.1), 1, "1.1", 1),
        (numeric(tolerance=0.1), 1, "1.11", 0),
        (numeric(relative_tolerance=0.01), -200, "-198", 1),
        (multiple_choice, "B", "b", 1),
        (multiple_choice, "(B)", "B) Paris", 1),
        (multiple_choice, "B", "A tricky one. I think B.", 1),
        (multiple_choice, "B", "A) is wrong.\nC) too.\n\n**Answer:** B", 1),
        (multiple_choice, "B", "The answer is (b), not A.", 1),
        (multiple_choice, "B", "Option A fails, so B is correct.", 1),
        (multiple_choice, "A", "The answer is A because C fails.", 1),
        (multiple_choice, "A", "The answer is a city.", 0),
        (multiple_choice, "A", "Answer: A or B", 0),
        (multiple_choice, "A", "A) x\nB) y\nC) z", 0),
        (multiple_choice, "I", "I don't know", 0),
        (multiple_choice, "C", r"$\boxed{\text{C}}$", 1),
        (multiple_choice, 2, "C", 1),
        (multiple_choice, 2, "The answer is 2.", 1),
        (multiple_choice(letters="1234"), 2, "The answer is 2.", 1),
        (json_fields, {"a": 1, "b": {"c": "x", "d": [1]}}, '```json\n{"a": "1", "b": {"c": "X"}}\n``` [1]', 2 / 3),
        (json_fields, '{"a": 1, "b": null}', '{"a": 1, "z": 0}', 0.5),
        (json_fields(fields=["b"]), {"a": 1, "b": {"c": 2}}, '{"a": 0, "b": {"c": 2}}', 1),
        (json_fields, {"question": "Q", "answer": {"a": 1, "b": 2}}, '{"a": 1, "b": 3}', 0.5),
        (json_fields, {"a": 1}, "{broken", 0),
        (json_fields, {"a": True}, '{"a": 1}', 0),
    ],
)
def test_scores(scorer, expected, text, score):
    assert scorer(expected, text) == scorer(expected, state(text)) == pytest.approx(score)


def test_key_applies_to_a_label_and_to_the_baselines_output():
    output = {"draft": "Rome", "final": "Paris"}
    scorer = exact(key="final")
    assert scorer("Paris", output) == scorer({"draft": "Oslo", "final": "paris"}, output) == 1
    assert scorer("Rome", output) == 0
    for expected in ("Paris", output):
        with pytest.raises(UsageError, match="key="):
            contains(expected, output)


def test_states_are_not_compared_whole_by_accident():
    baseline = {"question": "Q", "plan": "one way", "city": "Paris"}
    with pytest.raises(UsageError, match="key="):
        exact(baseline, {**baseline, "plan": "another"})


def test_the_field_that_a_label_names_is_the_one_compared():
    assert exact({"city": "Paris"}, {"plan": "P", "city": "Paris"}) == 1
    assert contains({"city": "Paris"}, {"plan": "Paris", "city": "Rome"}) == 0


pieces = st.sampled_from([*'AB19.,/-e{}[]"\n (', "answer is ", "####", "\\boxed{", "²", "٣", "null"])
texts = st.text(max_size=20) | st.lists(pieces, max_size=12).map("".join)


@pytest.mark.parametrize("scorer", [exact, contains, token_f1, numeric, multiple_choice, json_fields], ids=repr)
@given(one=texts, other=texts)
def test_any_text_scores_in_range_and_agrees_with_itself(scorer, one, other):
    assert 0 <= scorer(one, other) <= 1
    assert scorer(state(one), state(one)) == 1


@given(st.decimals(-(10**9), 10**9, places=2))
def test_numeric_reads_formatted_numbers(value):
    assert numeric(str(value), f"After 3 steps, the total is {value:,}.") == 1
    assert numeric(str(value + Decimal("0.01")), f"{value:,}") == 0


@pytest.mark.parametrize(
    ("scorer", "labels", "message"),
    [
        (numeric, ["1", "many"], "no number in the expected answer 'many'"),
        (numeric, ["2,5", "1,234"], "fraction or thousands"),
        (numeric, ["(0.25)"], "may be a negative"),
        (multiple_choice, ["A", "Paris"], "none of the options"),
        (multiple_choice, ["1", "2", "3", "4"] * 5, "count from 1"),
        (json_fields, ["text"], "no JSON object"),
        (json_fields(fields=["a", "bb"]), [{"a": 1, "b": 2}], "no field 'bb'"),
    ],
)
def test_unreadable_labels_are_refused_up_front(scorer, labels, message):
    dataset = Dataset([("q", label) for label in labels])
    as_scorer(exact).check_labels(dataset)
    with pytest.raises(UsageError, match=message):
        as_scorer(scorer).check_labels(dataset)


def test_scorers_by_name():
    Path("my_scoring.py").write_text("def near(expected, output, by=1):\n    return abs(expected - output) <= by\n")
    assert as_scorer("F1").call("a b c", "b c", None) == 1
    assert as_scorer("exact").inline
    assert as_scorer("my_scoring.py:near").call(1, 3, None) is False
    assert as_scorer({"name": "my_scoring.py:near", "by": 2}).call(1, 3, None) is True
    assert pickle.loads(pickle.dumps(as_scorer({"name": "numeric", "tolerance": 2}))).call(1, "3", None) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a, b, "I"),
        lambda output, expected: (expected, output, "I"),
        lambda gold, output, strict=True: (gold, output, "I"),
        lambda expected, output, input: (expected, output, input),
        lambda input, a, b: (a, b, input),
        lambda a, b, strict=True, input=None: (a, b, input),
        lambda *, input, output, expected: (expected, output, input),
        lambda *values, **options: (*values, "I", *options),
    ],
)
def test_each_parameter_gets_its_value(function):
    scorer = as_scorer(function)
    assert scorer.call("E", "O", "I") == ("E", "O", "I")
    assert not (scorer.inline or scorer.is_async)


@pytest.mark.parametrize(
    ("function", "got"),
    [
        (lambda expected, output, tool_calls: tool_calls, "T"),
        (lambda tool_calls, output, expected: (tool_calls, output), ("T", "O")),
        (lambda a, b, strict=True, tool_calls=None: (b, tool_calls), ("O", "T")),
        (lambda a, b, *, tool_calls, input: (tool_calls, input), ("T", "I")),
        (lambda expected, tool_calls: tool_calls, "O"),
        (functools.partial(lambda a, b, tool_calls: tool_calls, tool_calls=3), 3),
    ],
)
def test_a_detail_of_the_trial_is_asked_for_by_name(function, got):
    assert as_scorer(function).call("E", "O", "I", {"tool_calls": "T"}) == got


def test_async_scorers():
    class Grader:
        async def __call__(self, expected, output, weight=1):
            return weight

    for function in (Grader(), Grader().__call__, functools.partial(Grader(), weight=1)):
        scorer = as_scorer(function)
        assert scorer.is_async
        assert asyncio.run(scorer.call("E", "O", "I")) == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda output: 1, r"takes \(output\)"),
        (lambda expected, output, context: 1, "takes .*context"),
        ("exatc", "Did you mean 'exact'"),
        ("judge", "needs a model"),
        (scorers.judge, "needs a model"),
        ({"name": "judge", "model": "bare-name"}, "no endpoint"),
        ({"name": "numeric", "tolerence": 1}, "Did you mean 'tolerance'"),
        ({"name": "numeric", "tolerance": -1}, "0 or more"),
        ({"name": "json_fields", "fields": "a"}, "a list of names"),
        (dict, "Pass an instance"),
        (3, "must be a function"),
    ],
)
def test_a_bad_scorer_is_refused_up_front(value, message):
    with pytest.raises(UsageError, match=message):
        as_scorer(value)


def test_sources_change_with_options_and_not_with_use():
    class Near:
        def __init__(self, by):
            self.by, self.calls = by, 0

        def __call__(self, expected, output):
            self.calls += 1
            return self.by

    def near(by):
        calls = 0

        def score(expected, output):
            nonlocal calls
            calls += 1
            return by

        return score

    def identity(function):
        return [getattr(source, "__code__", source) for source in as_scorer(function).sources]

    for make in (Near, near, lambda by: numeric(tolerance=by)):
        used = make(1)
        used(1, 1)
        assert identity(used) == identity(make(1)) != identity(make(2))
    assert identity(scorers.judge("openai:m", "Polite")) != identity(scorers.judge("openai:m", "Brief"))


def test_a_judge_inside_a_users_scorer_is_seen():
    judge = scorers.judge("openai:m")
    assert as_scorer(judge).models == (Model("openai:m"),)
    assert as_scorer(lambda expected, output: judge(expected, output) > 0.5).models == (Model("openai:m"),)


def test_check_score():
    values = [True, 2, -0.5, np.True_, np.float32(0.5), np.array(1), Decimal("0.25")]
    assert [check_score(value) for value in values] == [1, 2, -0.5, 1, 0.5, 1, 0.25]
    for value in (None, float("nan"), np.inf, 10**400, "1", [1], {"score": 1}, np.array([1, 2]), 1j, asyncio.sleep(0)):
        with pytest.raises(UsageError, match="a bool or a finite number"):
            check_score(value)


def test_neither_a_currencys_point_nor_a_date_makes_a_fraction():
    assert (scorers.numeric(50, "Rs.50"), scorers.numeric(2026, "3/4/2026")) == (1, 1)
