import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolecast import Goal, Limits, Model, Price, UsageError
from rolecast._engine.domain.models import model_from_data, model_to_data
from rolecast.plugin import Candidate, Means, Space


@pytest.mark.parametrize(
    ("name", "provider", "id"),
    [
        ("openai:gpt-5", "openai", "gpt-5"),
        ("OpenAI: gpt-5", "openai", "gpt-5"),
        ("gemini:gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("ollama:llama3:8b", "ollama", "llama3:8b"),
        ("llama3:8b", None, "llama3:8b"),
        ("mistral:7b-instruct", None, "mistral:7b-instruct"),
        ("deepseek-r1:latest", None, "deepseek-r1:latest"),
        ("ft:gpt-4o-mini:acme::abc", None, "ft:gpt-4o-mini:acme::abc"),
        ("anthropic.claude-v2:1", None, "anthropic.claude-v2:1"),
    ],
)
def test_names_split_into_provider_and_model(name, provider, id):
    assert (Model(name).provider, Model(name).id) == (provider, id)


def test_with_a_base_url_only_api_key_env_supplies_a_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    monkeypatch.setenv("OWN_KEY", "own-key")
    assert Model("openai:m").endpoint().api_key == "openai-key"
    assert Model("openai:m", base_url="http://127.0.0.1:1").endpoint().api_key is None
    assert Model("openai:m", base_url="http://127.0.0.1:1", api_key_env="OWN_KEY").endpoint().api_key == "own-key"
    assert "openai-key" not in repr(Model("openai:m").endpoint())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Model("antropic:claude"), "Did you mean 'anthropic:claude'"),
        (lambda: Model("openai:"), "names no model"),
        (lambda: Model(None), "is not a model"),
        (lambda: Model("m", base_url="localhost:8000"), "must start with http"),
        (lambda: Model("m", base_url="http://user:secret@127.0.0.1"), "no credentials"),
        (lambda: Model("openai:m", api_key_env="sk-secret"), "not a key"),
        (lambda: Model("m", params={"api_key": "secret"}), "are stored"),
        (lambda: Model("m", price=(1, 2)), "must be a rolecast.Price"),
        (lambda: Price(-1, 2), "input must be 0 or more"),
        (lambda: Goal(tolerance=float("nan")), "finite"),
        (lambda: Limits(calls=0), "whole number"),
    ],
)
def test_bad_values_are_refused_without_echoing_secrets(make, message):
    with pytest.raises(UsageError, match=message) as caught:
        make()
    assert "secret" not in str(caught.value)


def test_a_model_survives_being_stored():
    model = Model("groq:m", api_key_env="KEY", params={"temperature": 0}, price=Price(0, 2, cache_read=0, nominal=True))
    assert model_from_data(model_to_data(model)) == model


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(0, 2), st.integers())
def test_a_space_gives_each_combo_once_in_every_order(shape, contenders, seed):
    candidates = tuple(tuple(Candidate(str(index)) for index in range(count)) for count in shape)
    space = Space(tuple("abcd"[: len(shape)]), candidates, tuple("xy"[:contenders]))
    listed = list(space)
    assert listed == [space.at(index) for index in range(space.size)]
    assert sorted(space.shuffled(random.Random(seed)), key=listed.index) == listed


def test_a_goal_picks_the_cheapest_then_the_fastest_near_the_top():
    options = {"top": Means(0.9, 5, 1), "slow": Means(0.88, 1, 9), "quick": Means(0.88, 1, 2), "poor": Means(0.5, 0, 0)}
    assert Goal().choose(options) == "top"
    assert Goal(tolerance=0.02).choose(options) == Goal(cost_weight=0.01).choose(options) == "quick"
    assert Goal(latency_weight=1).choose(options) == Goal(max_cost=0.5).choose(options) == "poor"
    assert Goal(min_score=0.95).choose(options) is None
