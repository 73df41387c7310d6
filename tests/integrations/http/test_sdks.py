"""Whole searches through the real SDKs, checked against the provider's ledger."""

import asyncio

import httpx
import pytest

import rolecast
from integrations.http.helpers import (
    PRICES,
    TLS,
    VENDORS,
    WIRES,
    aask,
    ask,
    asker,
    bare,
    client_for,
    search,
    trial_of,
    user,
)
from rolecast import Price
from rolecast.testing import Provider, Reply, Usage

IN_FLIGHT = 50


def crowd_script():
    """Holds the first calls back until 50 have arrived, and signs each answer with its model."""
    arrived, full = 0, asyncio.Event()

    async def script(request):
        nonlocal arrived
        arrived += 1
        if arrived >= IN_FLIGHT:
            full.set()
        await asyncio.wait_for(full.wait(), 60)
        return f"{request.prompt} {request.model}"

    return script


def check_crowd(agent, provider, vendor):
    models = [provider.model(name, vendor) for name in ("small", "large")]
    prompts = [f"q{number}" for number in range(13)]
    result = search(agent, {"plan": models, "solve": models}, prompts, concurrency=IN_FLIGHT, budget=500, cache=False)
    assert len(result.trials) == 52
    for trial in result.trials:
        assert trial.error is None
        assert trial.output.split()[1:] == [trial.combo["plan"], trial.combo["solve"]]
        assert not any(call.estimated for call in trial.calls)
    assert provider.peak_in_flight == IN_FLIGHT
    assert len(provider.ledger) == 104
    assert result.spent == pytest.approx(provider.billed, rel=1e-9)
    assert result.spent > 0


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("wire", WIRES)
def test_fifty_mixed_trials_reach_their_models_and_match_the_ledger(wire, is_async):
    with Provider(crowd_script(), prices=PRICES) as provider:
        client = client_for(wire, provider, is_async)

        def sync_agent(prompt):
            with rolecast.role("plan"):
                plan = ask(wire, client, prompt)
            with rolecast.role("solve"):
                return ask(wire, client, plan, stream=True)

        async def async_agent(prompt):
            with rolecast.role("plan"):
                plan = await aask(wire, client, prompt)
            with rolecast.role("solve"):
                return await aask(wire, client, plan, stream=True)

        check_crowd(async_agent if is_async else sync_agent, provider, VENDORS[wire])


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_raw_httpx(is_async):
    with Provider(crowd_script(), prices=PRICES) as provider:
        client = (httpx.AsyncClient if is_async else httpx.Client)(base_url=provider.base_url, verify=TLS, timeout=60)

        def post(role, prompt):
            return client.post("/chat/completions", json={"model": "written", "messages": user(prompt)})

        def sync_agent(text):
            for role in ("plan", "solve"):
                with rolecast.role(role):
                    text = post(role, text).json()["choices"][0]["message"]["content"]
            return text

        async def async_agent(text):
            for role in ("plan", "solve"):
                with rolecast.role(role):
                    text = (await post(role, text)).json()["choices"][0]["message"]["content"]
            return text

        check_crowd(async_agent if is_async else sync_agent, provider, "openai")


def test_pydantic_ai_needs_no_adapter(monkeypatch):
    from pydantic_ai import Agent

    with Provider(crowd_script(), prices=PRICES) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        planner, solver = Agent("openai-chat:written"), Agent("openai-responses:written")

        async def agent(prompt):
            with rolecast.role("plan"):
                plan = await planner.run(prompt)
            with rolecast.role("solve"):
                async with solver.run_stream(plan.output) as run:
                    return await run.get_output()

        check_crowd(agent, provider, "openai")


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("wire", WIRES)
def test_usage_is_read_in_full(wire, stream):
    usage = Usage(input=1000, output=300, cache_read=400, cache_write=200, reasoning=120)
    prices = {"small": Price(2, 10, cache_read=0.2, cache_write=2.5, reasoning=12)}
    with Provider(lambda request: Reply("ok", usage=usage), prices=prices) as provider:
        trial = trial_of(asker(wire, provider, stream=stream), provider.model("small", VENDORS[wire]))
    assert trial.calls[0].usage == provider.ledger[0].usage
    assert trial.calls[0].usage[:3] == (1000, 300, 400)
    assert trial.cost == pytest.approx(provider.billed)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("wire", ["chat", "responses", "messages", "gemini"])
def test_a_gzipped_answer_is_replayed_from_the_cache(wire, stream, is_async):
    with Provider(prices=PRICES, gzip=True) as provider:
        agent = asker(wire, provider, is_async, stream)
        first, second = (trial_of(agent, bare("small"), store="store") for _ in range(2))
    assert [entry.model for entry in provider.ledger] == ["small"]
    assert (first.score, second.score) == (1, 1)
    assert second.calls[0].cached
    assert (second.cost, second.spent) == (first.cost, 0)


@pytest.mark.parametrize("wire", ["chat", "gemini"])
def test_embeddings_are_metered_and_not_swapped(wire):
    with Provider(prices=PRICES) as provider:
        client = client_for(wire, provider)

        def agent(prompt):
            if wire == "chat":
                client.embeddings.create(model="large", input=prompt)
            else:
                client.models.embed_content(model="large", contents=prompt)
            return ask(wire, client, prompt)

        trial = trial_of(agent, bare("small"), prices=PRICES)
    assert [entry.model for entry in provider.ledger] == ["large", "small"]
    embedding = trial.calls[0]
    assert (embedding.kind, embedding.model, embedding.cost > 0) == ("embedding", "large", True)
    if wire == "chat":
        assert (embedding.estimated, embedding.usage) == (False, provider.ledger[0].usage)
        assert embedding.cost == pytest.approx(provider.ledger[0].cost)
    else:  # Gemini's reply has no usage.
        assert embedding.estimated


def test_the_baseline_goes_out_as_written():
    with Provider(prices=PRICES) as provider:
        result = search(asker("chat", provider, temperature=0.3), provider.model("small"), baseline=True, prices=PRICES)
    (entry,) = [entry for entry in provider.ledger if entry.model == "written"]
    assert (entry.api_key, entry.body["temperature"]) == ("written-key", 0.3)
    assert result.baseline.cost == pytest.approx(entry.cost)
