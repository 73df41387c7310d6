import pytest

import rolecast
from core.serving.helpers import PRICES, ask, client_of, search, solver
from rolecast import UsageError
from rolecast._engine.search.supervisor import CHARS_PER_TRIAL, LONGEST_TEXT
from rolecast.testing import Fault, Provider, ToolCall

KEY = "sk-proj-" + "a1B2" * 10


def only_trial(provider, agent, question="question", **keywords):
    settings = {"models": {"solver": ["weak"]}, "baseline": False, "prices": provider.prices}
    (trial,) = search(agent, dataset=[(question, "Yes")], **settings, **keywords).trials
    return trial


@pytest.mark.parametrize(
    ("history", "asked"),
    [
        ([("system", "Rules"), ("user", "One"), ("user", "Two")], "One\n\nTwo"),
        ([("system", "Rules"), ("user", "One"), ("assistant", "Two"), ("user", "Three")], "Three"),
        ([("user", "One"), ("assistant", "Another role's reply")], "Another role's reply"),
        ([("system", "The whole task")], "The whole task"),
    ],
)
def test_an_excerpt_has_what_the_model_was_asked_last(history, asked):
    with Provider(lambda request: "Yes", prices=PRICES) as provider:
        messages = [{"role": role, "content": text} for role, text in history]
        (excerpt,) = only_trial(provider, solver(provider, messages=messages)).excerpts
    assert (excerpt.call, excerpt.asked, excerpt.reply) == (0, asked, "Yes")


@pytest.mark.parametrize("calls", [1, 40])
def test_long_texts_keep_their_ends_within_the_bounds(calls):
    with Provider(prices=PRICES) as provider:
        solve = solver(provider)
        trial = only_trial(provider, lambda text: [solve(text) for _ in range(calls)][-1], f"start{' x' * 15_000} end")
    texts = [text for excerpt in trial.excerpts for text in (excerpt.asked, excerpt.reply)]
    assert len(texts) == 2 * calls and all(text.startswith("start") and text.endswith("end") for text in texts)
    assert sum(len(text.replace(" […] ", "")) for text in texts) == min(CHARS_PER_TRIAL, 2 * calls * LONGEST_TEXT)


def test_replies_that_differ_only_in_the_part_that_is_cut_have_different_digests():
    with Provider(prices=PRICES) as provider:
        solve, padding = solver(provider), "x " * 2000
        trial = only_trial(provider, lambda _: [solve(f"{padding}{word} {padding}") for word in ("a", "b", "a\n")][-1])
    one, other, same = trial.excerpts
    assert one.reply == other.reply and other.digest != one.digest == same.digest
    assert one.asked == other.asked


def test_no_part_of_a_key_is_kept_even_where_the_cut_falls_in_it():
    tools = [{"type": "function", "function": {"name": "log_in"}}]
    with Provider(lambda request: ToolCall("log_in", {"password": "hunter2", "note": KEY}), prices=PRICES) as provider:
        question = f"{'x' * 650} {KEY} {'y' * 1000}"
        (excerpt,) = only_trial(provider, solver(provider, tools=tools), question, tools="live").excerpts
    assert "[key]" in excerpt.asked and excerpt.tool_calls[0][0] == "log_in"
    assert not any(secret in repr(excerpt) for secret in ("sk-proj", "a1B2", "hunter2"))


def test_a_refused_call_has_an_excerpt_and_a_retried_attempt_or_the_harness_has_none():
    replies = iter(["A simulated user", Fault.rate_limit(0), "Fine", Fault.rejected("Too long")])
    with Provider(lambda request: next(replies), prices=PRICES) as provider:
        solve = solver(provider)

        def agent(_):
            with rolecast.harness():
                ask(client_of(provider), "Play the user")
            return solve("First"), solve("Second")

        trial = only_trial(provider, agent)
    assert [(each.call, each.asked, each.reply) for each in trial.excerpts] == [(2, "First", "Fine"), (3, "Second", "")]


def test_excerpts_can_be_turned_off(tmp_path):
    with Provider(prices=PRICES) as provider:
        (tmp_path / "rolecast.toml").write_text("excerpts = false")
        assert (
            only_trial(
                provider,
                solver(provider),
            ).excerpts
            == ()
        )
        assert only_trial(provider, solver(provider), excerpts=True).excerpts
        with pytest.raises(UsageError, match="excerpts must be a bool, not 'no'"):
            only_trial(provider, solver(provider), excerpts="no")
