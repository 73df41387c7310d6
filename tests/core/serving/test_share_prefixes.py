import asyncio
import threading
from concurrent.futures import Future

import openai
import pytest

import rolecast
from rolecast import Price
from rolecast._engine.calls.prompt_text import ColdPrefixes
from rolecast.testing import Fault, Provider

PRICES = {"m": Price(1, 2, cache_read=0.1)}
LONG = "Be thorough. " * 700


def serve(script=None, **options):
    return Provider(script, prices=PRICES, prompt_cache="automatic", **options)


def chat(system, question):
    return {"model": "m", "messages": [{"role": "system", "content": system}, {"role": "user", "content": question}]}


async def burst(provider, count):
    async with openai.AsyncOpenAI(base_url=provider.base_url, api_key="key", max_retries=0) as sdk:
        calls = (sdk.chat.completions.create(**chat(provider.url + LONG, f"q{n}")) for n in range(count))
        return await asyncio.gather(*calls, return_exceptions=True)


def test_one_call_goes_first_on_a_cold_prefix():
    with serve(latency=0.05) as provider, rolecast.use({"agent": provider.model("m")}, share_prefixes=True):
        asyncio.run(burst(provider, 6))
    assert [entry.usage.cache_read > 0 for entry in provider.ledger] == [False] + [True] * 5


def test_no_call_waits_unless_asked_to(monkeypatch):
    monkeypatch.setattr("rolecast._serving.deployment._COLD_PREFIXES.patience", 60)
    together = threading.Barrier(3)
    with serve(lambda request: str(together.wait(20))) as provider, rolecast.use({"agent": provider.model("m")}):
        asyncio.run(burst(provider, 3))
    assert provider.peak_in_flight == 3


def test_when_the_first_call_fails_the_next_takes_its_place():
    answers = iter([Fault.server_error(), "a", "b", "c"])
    provider = serve(lambda request: next(answers), latency=0.05)
    with provider, rolecast.use({"agent": provider.model("m")}, share_prefixes=True):
        asyncio.run(burst(provider, 4))
    assert [(entry.status, entry.usage.cache_read > 0) for entry in provider.ledger] == [
        (500, False),
        (200, False),
        (200, True),
        (200, True),
    ]


def test_a_call_never_blocks_the_thread_that_it_waits_for():
    cold, prefixes, first = ColdPrefixes(1), [("target", 1)], Future()
    assert cold.filling(prefixes, first, blocking=False) is None
    assert cold.filling(prefixes, Future(), blocking=True) is None
    assert cold.filling(prefixes, Future(), blocking=False) is first


@pytest.mark.parametrize("spelling", ["replicas", "endpoints"])
def test_a_prefix_stays_on_one_of_equal_endpoints_until_that_fails(spelling):
    with serve() as one, serve() as two, serve() as dear:
        endpoints = [two.model("m"), dear.model("m", price=Price(9, 9))]
        role = one.model("m", replicas=[two.base_url]) if spelling == "replicas" else [one.model("m"), *endpoints]
        deployment = rolecast.use({"agent": role}, share_prefixes=True)
        sdk = openai.OpenAI(base_url=one.base_url, api_key="key", max_retries=0)

        def agent(number):
            return sdk.chat.completions.create(**chat(f"{number % 24} {LONG}", f"q{number}"))

        for number in range(48):
            deployment.run(agent, number)
        here, there = ({entry.request.system for entry in each.ledger} for each in (one, two))
        assert here and there and not here & there and not dear.ledger

        two.stop()
        deployment.run(agent, int(min(there).split()[0]))
        assert one.ledger[-1].request.system == min(there)


@pytest.mark.parametrize("part", ["draft", "strong"])
def test_an_escalations_models_use_their_replicas(part):
    with serve() as one, serve() as two, serve(lambda request: "" if part == "strong" else "yes") as other:
        replicated, single = one.model("m", replicas=[two.base_url]), other.model("m", label="single")
        drafts, to = (replicated, single) if part == "draft" else (single, replicated)
        deployment = rolecast.use({"agent": rolecast.Escalate(drafts, to=to)}, share_prefixes=True)
        sdk = openai.OpenAI(base_url=one.base_url, api_key="key", max_retries=0)

        def agent(system):
            return sdk.chat.completions.create(**chat(system, "q"))

        for number in range(24):
            deployment.run(agent, str(number))
        assert one.ledger and two.ledger

        two.stop()
        deployment.run(agent, two.ledger[0].request.system)
        assert one.ledger[-1].request.system == two.ledger[0].request.system
