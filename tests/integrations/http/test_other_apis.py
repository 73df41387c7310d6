"""Gemini's Interactions API is counted, and a provider's API that can't be priced stops a search with a budget."""

import contextlib
import json
import math

import httpx2
import openai
import pytest
import requests
from google import genai

import rolecast
from integrations.http.helpers import asker, bare, client_for, mock_client, search
from rolecast import Price, UsageError
from rolecast.testing import Provider

USAGE = {"total_input_tokens": 1000, "total_cached_tokens": 400, "total_output_tokens": 100, "total_thought_tokens": 50}
PRICES = {"written": Price(10, 20), "small": Price(1, 2, cache_read=0.5)}


def gemini(sent, status="completed"):
    def answer(request):
        sent.append(body := json.loads(request.content))
        done = {"id": "i", "model": body.get("model"), "status": status, "usage": USAGE}
        text = {"type": "text", "text": "4"}
        if not body.get("stream"):
            return httpx2.Response(200, json=done | {"steps": [{"type": "model_output", "content": [text]}]})
        events = [
            {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
            {"event_type": "step.delta", "index": 0, "delta": text},
            {"event_type": "interaction.completed", "interaction": done},
        ]
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx2.Response(200, text=stream, headers={"content-type": "text/event-stream"})

    return genai.Client(api_key="k", http_options={"httpx_client": mock_client(answer, httpx2)})


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_an_interaction_is_swapped_bounded_priced_and_cached(stream):
    client = gemini(sent := [])

    def agent(question):
        reply = client.interactions.create(model="written", input="2+2?", system_instruction="Add.", stream=stream)
        return "".join(e.delta.text for e in reply if e.event_type == "step.delta") if stream else reply.output_text

    model = rolecast.Model("small", params={"reasoning_effort": "low"}, price=PRICES["small"])
    for study in ("live", "cached"):
        (trial,) = search(agent, model, ["4"], budget=0.01, store="store", study=study).trials
        assert (trial.score, trial.excerpts[0].asked, trial.excerpts[0].reply) == (1, "2+2?", "4")
        assert trial.calls[0].cost == pytest.approx((600 + 400 * 0.5 + 150 * 2) / 1e6)
    (body,) = sent
    assert (body["model"], body["generation_config"]["thinking_level"]) == ("small", "low")
    assert body["generation_config"]["max_output_tokens"] <= 5000


@pytest.mark.parametrize("asked", [{"agent": "deep-research"}, {"model": "written", "background": True}])
def test_an_interaction_whose_bill_comes_later_stops_the_search(asked):
    client = gemini(sent := [], "in_progress")
    with pytest.raises(UsageError, match=r"/interactions.*rolecast\.charge"):
        search(lambda q: client.interactions.create(input=q, **asked).id, bare("small"), "abcdef", concurrency=1)
    assert len(sent) == 1


PAID = {
    "image": lambda client: client.images.generate(model="gpt-image-1", prompt="A cat"),
    "upload": lambda client: client.audio.transcriptions.create(model="whisper-1", file=b"RIFF"),
    "batch": lambda client: client.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="f"),
    "requests": lambda client: requests.post(f"{client.base_url}an/api/of/next/year", json={}),
}
FREE = [
    lambda client: client.models.list(),
    lambda client: client.files.create(file=b"text", purpose="user_data"),
    lambda client: client.responses.input_tokens.count(model="written", input="Hi"),
    lambda client: client.moderations.create(input="Hi"),
    lambda client: client.conversations.create(),
    lambda client: requests.post(f"{client.base_url}traces/ingest", json={}),
    lambda client: requests.post(f"{client.base_url}feedback", json={}),
    lambda client: requests.post(str(client.base_url).replace("/v1/", "/mcp"), json={}),
]


@pytest.fixture
def provider(monkeypatch):
    with Provider(prices=PRICES) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


def making(requests_, provider, charge=0):
    client, ask = client_for("chat", provider), asker("chat", provider)

    def agent(question):
        for request in requests_:
            with contextlib.suppress(openai.APIStatusError):  # The scripted provider has none of these.
                request(client)
        if charge:
            rolecast.charge(charge)
        return ask(question)

    return agent


@pytest.mark.parametrize("name", PAID)
def test_a_request_with_no_price_stops_a_search_unless_it_is_charged_or_there_is_no_cap(name, provider):
    with pytest.raises(UsageError, match=r"at /v1/\w+.*rolecast\.charge"):
        search(making([PAID[name]], provider), bare("small"))
    assert search(making([PAID[name]], provider, charge=0.04), bare("small")).best.cost > 0.04
    assert search(making([PAID[name]], provider), bare("small"), budget=math.inf).best.cost is None


def test_free_requests_stop_nothing(provider):
    (trial,) = search(making(FREE, provider), bare("small"), budget=1).trials
    assert (trial.score, len(trial.calls)) == (1, 1)


def test_a_provider_is_known_by_its_host_too(provider):
    client, ask = mock_client(lambda request: httpx2.Response(200), httpx2), asker("chat", provider)

    def agent(url):
        return client.post(url, json={}) and ask(url)

    assert search(agent, bare("small"), ["https://shop.example/v1/conversations/7/run"]).best.score == 1
    with pytest.raises(UsageError, match=r"api\.mistral\.ai at /v1/conversations"):
        search(agent, bare("small"), ["https://api.mistral.ai/v1/conversations"])
