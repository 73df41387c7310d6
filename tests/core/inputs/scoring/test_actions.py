import itertools
from datetime import UTC, datetime, time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolecast import ToolUse, UsageError, scorers
from rolecast._util.plain_data import as_whole_data

REFUND = ToolUse("refund", {"order": 7, "reason": "Late"})
SEARCH = ToolUse("search", {"query": "x"}, effect="read")
MAIL = ToolUse("mail", {})


@pytest.mark.parametrize(
    "label",
    [
        "refund",
        "search, refund",
        {"name": "refund", "args": {"order": "7"}},
        '[{"name": "refund", "input": {"reason": "late"}}]',
        {"role": "assistant", "tool_calls": [{"function": {"name": "refund", "arguments": '{"order": 7}'}}]},
        {"actions": [{"name": "refund", "kwargs": {"order": 7}}]},
    ],
)
def test_the_forms_of_a_label(label):
    assert scorers.tool_calls(label, [SEARCH, REFUND]) == 1
    assert scorers.tool_calls(label, [SEARCH]) == 0


@pytest.mark.parametrize(
    ("label", "made", "options", "score"),
    [
        ([], [SEARCH], {}, 1),
        ([], [REFUND], {}, 0),
        ("refund", [REFUND, REFUND], {}, 0),
        ("refund", [REFUND, MAIL], {}, 0),
        ("refund", [REFUND, MAIL], {"only": ["refund"]}, 1),
        ("search", [SEARCH, SEARCH], {"only": ["search"]}, 0),
        ("refund", [ToolUse("refund", {}, error="No such order."), REFUND], {}, 1),
        ("refund", [ToolUse("task", {}, effect="delegate"), REFUND, ToolUse("post", {}, parent="refund")], {}, 1),
        ({"name": "refund", "args": {"order": 8}}, [REFUND], {}, 0),
        ({"name": "refund", "args": {"order": 8}}, [REFUND], {"arguments": False}, 1),
        ("mail, refund", [REFUND, MAIL], {}, 1),
        ("mail, refund", [REFUND, MAIL], {"ordered": True}, 0),
        ("mail, refund", [MAIL, SEARCH, REFUND], {"ordered": True}, 1),
    ],
)
def test_what_counts(label, made, options, score):
    assert scorers.tool_calls(label, made, **options) == score


ARGUMENTS = st.dictionaries(st.sampled_from("xy"), st.integers(0, 1))


@given(st.lists(ARGUMENTS, max_size=3), st.lists(st.tuples(ARGUMENTS, st.sampled_from(["read", "write"])), max_size=4))
def test_it_finds_a_pairing_if_there_is_one(wanted, made):
    def pairs(chosen):
        writes = {at for at, (_, effect) in enumerate(made) if effect == "write"}
        fit = all(each.items() <= made[at][0].items() for each, at in zip(wanted, chosen, strict=True))
        return fit and writes <= set(chosen)

    label = [{"name": "t", "arguments": each} for each in wanted]
    uses = [ToolUse("t", arguments, effect=effect) for arguments, effect in made]
    for ordered, choose in ((False, itertools.permutations), (True, itertools.combinations)):
        assert scorers.tool_calls(label, uses, ordered=ordered) == any(
            map(pairs, choose(range(len(made)), len(wanted)))
        )


def test_what_is_no_tool_call_is_refused():
    for label in ("The order was refunded.", "[{broken", [{"order": 7}], 7):
        with pytest.raises(UsageError, match="finds no tool call"):
            scorers.tool_calls(label, [])
    with pytest.raises(UsageError, match="not its output"):
        scorers.tool_calls("refund", "Refunded.")


@pytest.mark.parametrize("key", ["params", "tool_input", "inputs", "toolArgs", "function_args", "input_parameters"])
def test_arguments_are_found_under_the_labels_own_key(key):
    for order, score in ((7, 1), (8, 0)):
        assert scorers.tool_calls({"tool_name": "refund", "args": [], key: {"order": order}}, [REFUND]) == score


@pytest.mark.parametrize("more", [{"order": 8}, {"with": {"order": 8}}, {"args": [8]}, {"arguments": "order 8"}])
def test_a_label_whose_arguments_cannot_be_told_is_refused(more):
    for label in ({"name": "refund"} | more, {"type": "function", "function": {"name": "refund"} | more}):
        with pytest.raises(UsageError, match="can't tell the arguments"):
            scorers.tool_calls(label, [REFUND])
        assert scorers.tool_calls(label, [REFUND], arguments=False) == 1


@pytest.mark.parametrize(
    ("label", "made", "score"),
    [
        ("2026-03-01T11:00+01:00", datetime(2026, 3, 1, 10, tzinfo=UTC), 1),
        ("2026-03-01 10:00:00.000", datetime(2026, 3, 1, 10), 1),
        ("2026-03-01", datetime(2026, 3, 1), 1),
        ("10:00", time(10), 1),
        ("2026-03-01T10:00+01:00", datetime(2026, 3, 1, 10, tzinfo=UTC), 0),
        ("2026-03-01T10:00", datetime(2026, 3, 1, 10, tzinfo=UTC), 0),
        ("2026-03-01", datetime(2026, 3, 1, 10), 0),
        ("2026-03-01-0100", "2026-03-01-01", 0),
    ],
)
def test_equal_dates_are_equal(label, made, score):
    use = ToolUse("book", as_whole_data({"slots": [{"at": made}]}))
    assert scorers.tool_calls({"name": "book", "args": {"slots": [{"at": label}]}}, [use]) == score


def test_an_answer_must_be_in_the_labels_time_zone():
    answer = {"at": datetime(2026, 3, 1, 10, tzinfo=UTC)}
    assert scorers.json_fields({"at": "2026-03-01T10:00:00Z"}, answer) == 1
    assert scorers.json_fields({"at": "2026-03-01T11:00:00+01:00"}, answer) == 0
