import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rolecast import Model, Price
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.domain.providers import PROVIDERS
from rolecast._engine.domain.records import Usage

LISTS = {provider.id: provider for provider in providers}
LISTED = [
    (ours.name, ours.price_id, model.id)
    for ours in PROVIDERS.values()
    if ours.price_id
    for model in LISTS[ours.price_id].models
    if ours.name != "openrouter"
]
tokens = st.integers(0, 300_000)


@st.composite
def usages(draw):
    fresh, read, written, for_an_hour, visible, reasoning = (draw(tokens) for _ in range(6))
    writes = written + for_an_hour
    return Usage(
        fresh + read + writes, visible + reasoning, read, writes, reasoning, for_an_hour, draw(st.integers(0, 3))
    )


@settings(max_examples=400)
@given(st.sampled_from(LISTED), usages())
def test_our_arithmetic_agrees_with_genai_prices(listed, usage):
    provider, price_id, name = listed
    tariff = PriceBook().find(None, name, provider)
    assume(tariff is not None)
    if not tariff.has_rate("cache_write_1h_tokens"):  # Where the list has none, we have a rate of our own.
        usage = usage._replace(cache_write_1h=0)
    theirs = genai_prices.Usage(
        input_tokens=usage.input,
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=usage.cache_write_1h,
        output_reasoning_tokens=usage.reasoning,
        web_searches=usage.web_searches,
    )
    expected = genai_prices.calc_price(theirs, name, provider_id=price_id).total_price
    assert tariff.cost(usage) == pytest.approx(float(expected))


@given(usages(), st.lists(st.floats(0, 100), min_size=5, max_size=5))
def test_the_ceiling_bounds_the_cost(usage, rates):
    tariff = PriceBook().for_model(Model("m", price=Price(*rates)))
    input_cost, per_token = tariff.ceiling(usage.input)
    assert tariff.cost(usage) <= (input_cost + per_token * usage.output) * (1 + 1e-9) + 1e-12


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("anthropic:claude-haiku-4-5", True),
        ("anthropic:claude-haiku-4-5-20251001", True),
        ("anthropic:claude-3-5-haiku-latest", True),
        ("bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0", True),
        ("google:gemini-2.5-flash", True),
        ("gpt-4o-mini-2024-07-18", True),
        ("anthropic:claude-haiku-4-5-ultra", False),
        ("google:gemini-2.5-pro-max", False),
        ("ollama:gpt-oss-20b", False),
    ],
)
def test_a_name_that_only_starts_like_a_listed_one_has_no_price(name, known):
    assert (PriceBook().for_model(Model(name)) is not None) == known


def test_a_candidates_price_covers_the_baselines_calls_but_not_another_servers():
    book = PriceBook(candidates=[Model("mine", base_url="http://127.0.0.1:1", price=Price(1, 2))])
    assert book.find(None, "mine", None).cost(Usage(1_000_000, 1_000_000)) == 3
    assert book.for_model(Model("mine", base_url="http://127.0.0.1:2")) is None
