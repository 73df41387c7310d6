"""A tool that searches the web and has a model summarise the pages. The site and the provider are simulated."""

import asyncio
import gzip
import time
from collections import Counter

import httpx
import pytest

import rolecast
from rolecast import Price
from rolecast.testing import Provider

PRICES = {"small": Price(1, 2), "large": Price(5, 10)}
TOKEN = "Ab1" * 8
SLOW = 0.1
hits = Counter()


def site(request):
    hits[path := request.url.path] += 1
    if path == "/slow":
        time.sleep(SLOW)
    if path == "/moved":
        return httpx.Response(302, headers={"location": "/page"})
    if path == "/login":
        return httpx.Response(200, json={"access_token": TOKEN})
    page = gzip.compress(f"{request.content.decode()} é {hits[path]}".encode())
    return httpx.Response(503 if path == "/down" else 200, content=page, headers={"content-encoding": "gzip"})


web = {"transport": httpx.MockTransport(site), "base_url": "http://127.0.0.1", "follow_redirects": True}


@pytest.fixture
def provider():
    hits.clear()
    with Provider(lambda request: f"{request.model}: {request.prompt}", prices=PRICES) as provider:
        yield provider


def summarise(provider, pages):
    body = {"model": "small", "messages": [{"role": "user", "content": " | ".join(pages)}]}
    return httpx.post(f"{provider.base_url}/chat/completions", json=body).json()["choices"][0]["message"]["content"]


def search(provider, function, **given):
    keywords = {"tools": {"research": "replay"}, "store": "store", "baseline": False, "progress": False}
    result = rolecast.optimize(
        rolecast.tool(function, name="research", read_only=True),
        dataset=[("q", "a")],
        models={"agent": list(PRICES)},
        prices=PRICES,
        score=lambda expected, output: 1,
        selector="brute_force",
        **keywords | given,
    )
    assert [trial.error for trial in result.trials] == [None, None]
    return result


def test_requests_before_the_model_call_are_made_once_and_each_model_still_answers(provider):
    def research(query):
        client = httpx.Client(**web)
        pages = [client.post("/slow", content=text).text for text in (query, query, "other")]
        summary = summarise(provider, [*pages, client.get("/moved").url.path])
        client.get("/after")
        return summary

    for searches in (1, 2):
        result = search(provider, research)
        assert {trial.output for trial in result.trials} == {
            f"{model}: q é 1 | q é 2 | other é 3 | /page" for model in PRICES
        }
        assert hits == {"/slow": 3, "/moved": 1, "/page": 1, "/after": 2 * searches}
        assert all(trial.latency >= 2 * SLOW for trial in result.trials)
        assert "Only the HTTP requests" in result.notes[0]
    assert (result.spent, len(provider.ledger)) == (0, 2)


def test_errors_and_tokens_are_fetched_afresh_and_not_stored(provider, tmp_path):
    async def research(query):
        client = httpx.AsyncClient(**web)
        responses = await asyncio.gather(*map(client.get, ("/login", "/down", "/page")))
        return await asyncio.to_thread(summarise, provider, [responses[-1].text])

    search(provider, research)
    assert hits == {"/login": 2, "/down": 2, "/page": 1}
    assert not any(TOKEN.encode() in file.read_bytes() for file in (tmp_path / "store").iterdir())


def test_the_tool_has_to_be_named(provider):
    result = search(
        provider, lambda query: summarise(provider, [httpx.Client(**web).get("/page").text]), tools="replay"
    )
    assert hits == {"/page": 2} and "name it in tools" in result.notes[0]
