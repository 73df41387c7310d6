"""Where a swapped call goes, with which key and parameters."""

import json
import math

import httpx
import pytest

from integrations.http.helpers import (
    PRICES,
    VENDORS,
    WIRES,
    ask,
    asker,
    bare,
    chat_reply,
    client_for,
    mock_client,
    search,
    trial_of,
    user,
)
from rolecast import Model, Price, RolecastError
from rolecast.testing import Fault, Provider

ONE = Price(1, 1)
CHAT = {"model": "written", "messages": user("hi")}
GEMINI = {"contents": [{"parts": [{"text": "hi"}]}]}


def sent_for(model, url, body, headers=None, **client_options):
    """The request that a mock transport gets. No host is reached."""
    seen = []

    def handler(request):
        seen.append(request)
        return httpx.Response(200, json=chat_reply())

    client = mock_client(handler, **client_options)
    trial = trial_of(lambda prompt: client.post(url, json=body, headers=headers).status_code, model, budget=math.inf)
    assert trial.error is None
    return seen[-1]


@pytest.mark.parametrize("wire", WIRES)
def test_a_call_moves_to_another_endpoint_with_that_endpoints_key(wire, monkeypatch):
    monkeypatch.setenv("NEW_KEY", "the-new-key")
    with Provider() as old, Provider(prices=PRICES, api_key="the-new-key") as new:
        trial = trial_of(asker(wire, old), new.model("small", VENDORS[wire], api_key_env="NEW_KEY"))
    assert (trial.score, old.ledger) == (1, [])
    assert "written" not in repr((new.ledger[0].headers, new.ledger[0].path, new.ledger[0].body))


@pytest.mark.parametrize(
    ("vendor", "path"),
    [
        ("anthropic", "/v1/chat/completions"),
        ("google", "/v1beta/openai/chat/completions"),
        ("azure", "/openai/v1/chat/completions"),
        ("groq", "/v1/chat/completions"),
    ],
)
def test_chat_goes_to_any_compatible_endpoint(vendor, path):
    with Provider(prices=PRICES) as provider:
        trial = trial_of(asker("chat", provider, stream=True), provider.model("small", vendor))
    assert (trial.score, provider.ledger[0].path) == (1, path)
    assert trial.cost == pytest.approx(provider.billed)


def test_an_azure_call_can_leave_azure():
    with Provider(prices=PRICES) as provider:
        trial_of(asker("azure", provider), provider.model("small"))
    assert (provider.ledger[0].path, provider.ledger[0].model) == ("/v1/chat/completions", "small")


def test_no_credential_of_any_kind_follows_a_call_to_another_endpoint():
    hooked = []

    def sign(request):
        hooked.append(request)
        request.headers["x-signature"] = "old-secret"

    request = sent_for(
        Model("small", base_url="http://new.test/v1", price=ONE),
        "http://me:old-secret@old.test/v1/chat/completions?key=old-secret&tenant=old-secret",
        CHAT,
        dict.fromkeys(("authorization", "openai-organization", "x-our-gateway", "api-key"), "old-secret"),
        auth=lambda request: sign(request) or request,
        cookies={"session": "old-secret"},
        event_hooks={"request": [sign]},
    )
    assert str(request.url) == "http://new.test/v1/chat/completions"
    assert request.headers["host"] == "new.test"
    assert set(request.headers) <= {"host", "accept", "accept-encoding", "connection", "user-agent"} | {
        "content-type",
        "content-length",
    }
    assert len(hooked) == 1  # The user's hook still saw it; their auth didn't.


@pytest.mark.parametrize(("key", "organization"), [("same-key", "ours"), ("other-key", None)])
def test_the_same_endpoint_keeps_its_headers_and_its_account_only_with_its_key(key, organization, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://proxy.test/v1")
    headers = {"authorization": "Bearer same-key", "openai-organization": "ours", "x-team": "search"}
    request = sent_for(Model("openai:small", price=ONE), "http://proxy.test/v1/chat/completions", CHAT, headers)
    assert request.headers["authorization"] == f"Bearer {key}"
    assert (request.headers.get("openai-organization"), request.headers["x-team"]) == (organization, "search")


@pytest.mark.parametrize(
    ("url", "body", "expected"),
    [
        ("/v1beta/models/written:generateContent?key=k", GEMINI, "/v1beta/models/small:generateContent?key=k"),
        ("/v1beta/tunedModels/mine:generateContent", GEMINI, "/v1beta/models/small:generateContent"),
        (
            "/v1/projects/p/locations/l/publishers/anthropic/models/written@1:rawPredict",
            {"messages": user("hi")},
            "/v1/projects/p/locations/l/publishers/anthropic/models/small:rawPredict",
        ),
        (
            "/openai/deployments/written/chat/completions?api-version=1",
            {"messages": user("hi")},
            "/openai/deployments/small/chat/completions?api-version=1",
        ),
        ("/v1/completions", {"model": "written", "prompt": "hi"}, "/v1/completions"),
    ],
)
def test_a_bare_name_changes_only_the_name(url, body, expected):
    request = sent_for(bare("small"), f"http://own.test{url}", body, {"authorization": "own"})
    assert (str(request.url), request.headers["authorization"]) == (f"http://own.test{expected}", "own")
    assert json.loads(request.content) == (body | {"model": "small"} if "model" in body else body)


@pytest.mark.parametrize(("wire", "vendor"), [("messages", "openai"), ("responses", "anthropic"), ("gemini", "openai")])
def test_a_swap_that_the_wire_cannot_make_stops_the_search_and_names_the_fix(wire, vendor):
    with Provider(prices=PRICES) as provider, pytest.raises(RolecastError, match=r"can't go to small.*Chat Compl"):
        trial_of(asker(wire, provider), provider.model("small", vendor))
    assert provider.ledger == []


@pytest.mark.parametrize(
    ("url", "body", "expected"),
    [
        (
            "/v1/chat/completions",
            CHAT | {"max_completion_tokens": 9, "temperature": 1},
            {"max_tokens": 50, "temperature": 0, "reasoning_effort": "low"},
        ),
        (
            "/v1/responses",
            {"model": "written", "input": "hi", "reasoning": {"effort": "high", "summary": "auto"}},
            {"max_output_tokens": 50, "temperature": 0, "reasoning": {"effort": "low", "summary": "auto"}},
        ),
        ("/v1/messages", CHAT, {"max_tokens": 50, "temperature": 0, "output_config": {"effort": "low"}}),
        (
            "/v1beta/models/written:generateContent",
            GEMINI | {"generationConfig": {"topK": 3, "thinkingConfig": {"thinking_level": "high"}}},
            {
                "generationConfig": {
                    "topK": 3,
                    "maxOutputTokens": 50,
                    "temperature": 0,
                    "thinkingConfig": {"thinkingBudget": 1024},
                }
            },
        ),
    ],
)
def test_params_take_each_wires_own_form(url, body, expected):
    model = bare("small", params={"max_tokens": 50, "temperature": 0, "reasoning_effort": "low"})
    sent = json.loads(sent_for(model, f"http://own.test{url}", body).content)
    assert {key: sent[key] for key in sent.keys() - {"model", "messages", "input", "contents"}} == expected


def test_another_provider_gets_none_of_openais_own_habits():
    body = {"model": "x", "messages": [{"role": "developer", "content": "Be brief."}], "store": True}
    model = Model("ollama:small", base_url="http://new.test/v1", price=ONE)
    request = sent_for(model, "http://old.test/v1/chat/completions", body | {"max_completion_tokens": 9})
    expected = {"model": "small", "messages": [{"role": "system", "content": "Be brief."}], "max_tokens": 9}
    assert json.loads(request.content) == expected


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_refused_parameters_are_learnt_once(stream):
    with Provider(prices=PRICES, reasoning=["large"]) as provider:
        client = client_for("chat", provider)

        def agent(prompt):
            return [ask("chat", client, prompt, stream, temperature=0.2, max_tokens=40, seed=1) for _ in range(2)]

        trial = trial_of(agent, provider.model("large"))
    assert [entry.status for entry in provider.ledger] == [400, 400, 200, 200]
    body = provider.ledger[-1].body
    assert ("temperature" in body, body["max_completion_tokens"], body["seed"]) == (False, 40, 1)
    assert (trial.status, len(trial.calls)) == ("ok", 2)


@pytest.mark.parametrize(
    ("wire", "extra"), [("chat", {"reasoning_effort": "low"}), ("responses", {"reasoning": {"effort": "low"}})]
)
def test_a_plain_model_loses_the_reasoning_settings(wire, extra):
    with Provider(prices=PRICES, reasoning=["written"]) as provider:
        assert trial_of(asker(wire, provider, **extra), provider.model("small")).score == 1
    assert [entry.status for entry in provider.ledger] == [400, 200]


def test_what_was_learnt_does_not_change_the_cache_key():
    with Provider(prices=PRICES, reasoning=["large"]) as provider:
        agent = asker("chat", provider, temperature=0.2)
        trials = [trial_of(agent, provider.model("large"), store="store") for _ in range(2)]
    assert [trial.calls[0].cached for trial in trials] == [False, True]


def test_the_users_own_params_are_never_dropped_even_once_the_lesson_is_known():
    with Provider(prices=PRICES, reasoning=["large"]) as provider:
        agent = asker("chat", provider, temperature=0.2)
        assert trial_of(agent, provider.model("large")).status == "ok"
        trial = trial_of(agent, provider.model("large", params={"temperature": 0.2}))
    assert (trial.status, trial.cause) == ("failed", "rejected")
    assert "temperature" in trial.error


def test_a_call_that_is_not_swapped_is_not_adapted():
    with Provider(prices=PRICES, reasoning=["written"]) as provider:
        result = search(asker("chat", provider, temperature=0.2), provider.model("small"), baseline=True, prices=PRICES)
    assert [trial.cause for trial in result.trials if trial.name == "baseline"] == ["rejected"]


def test_a_server_that_refuses_our_request_for_usage_is_asked_without_it():
    def script(request):
        refused = "stream_options" in request.body
        return Fault.rejected("Unrecognized request argument supplied: stream_options") if refused else request.prompt

    with Provider(script, prices=PRICES) as provider:
        trial = trial_of(asker("chat", provider, stream=True), provider.model("small"))
    assert (trial.score, trial.calls[0].estimated) == (1, True)


def test_anthropics_compatible_endpoint_is_told_in_words_what_it_would_ignore():
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object", "title": "Plan"}}}
    with Provider(prices=PRICES) as provider:
        agent = asker("chat", provider, response_format=wanted)
        trial_of(agent, provider.model("small", "anthropic"))
        with pytest.raises(RolecastError, match=r"ignores reasoning_effort.*thinking"):
            trial_of(agent, provider.model("small", "anthropic", params={"reasoning_effort": "low"}))
    (entry,) = provider.ledger
    assert '"title":"Plan"' in entry.request.system
