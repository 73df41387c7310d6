"""What a reply says of its bill, on each wire, whole and streamed. Rates are read from genai-prices' list."""

import json
import math
import sqlite3

import genai_prices
import httpx
import pytest

from integrations.http.helpers import mock_client, search, user
from rolecast import Model, Price

REQUESTS = {
    "chat": ("/v1/chat/completions", {"model": "m", "messages": user("hi")}),
    "responses": ("/v1/responses", {"model": "m", "input": "hi"}),
    "messages": ("/v1/messages", {"model": "m", "messages": user("hi"), "max_tokens": 1000}),
    "gemini": ("/v1beta/models/m:generateContent", {"contents": []}),
}
TOKENS = {"input_tokens": 1000, "output_tokens": 200}
CLAUDE, GPT, GEMINI = "anthropic:claude-opus-5", "openai:gpt-5-mini", "google:gemini-3-flash-preview"
ROUTED = "openrouter:openai/gpt-5-mini"


def chat(usage=None, **fields):
    choice = {"message": {"content": "hi"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000, "completion_tokens": 200, **(usage or {})}
    return "chat", {"choices": [choice], "usage": usage, **fields}


def responses(*done, usage=None, **fields):
    return "responses", {"output": [{"type": kind} for kind in done], "usage": TOKENS | (usage or {}), **fields}


def messages(**usage):
    return "messages", {"content": [], "usage": TOKENS | usage}


def gemini(searches=0, **usage):
    candidate = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": ["q"] * searches}}
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 200, **usage}
    return "gemini", {"candidates": [candidate], "usageMetadata": usage}


def modal(modality, tokens):
    return [{"modality": modality, "tokenCount": tokens}]


def events_of(wire, reply):
    if wire == "chat":
        return [reply | {"usage": None}, reply | {"choices": []}]
    if wire == "responses":
        return [{"type": "response.completed", "response": reply}]
    if wire == "messages":
        start = {"usage": {"input_tokens": 5, "output_tokens": 1}}
        end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": reply["usage"]}
        return [{"type": "message_start", "message": start}, end, {"type": "message_stop"}]
    return [reply]


def billed(model, case, events=None, asked=None, sent=None, **keywords):
    """The result of one call that gets this reply, or these events."""
    wire, reply = case
    path, body = REQUESTS[wire]

    def handle(request):
        if sent is not None:
            sent.append(request)
        if events is None:
            return httpx.Response(200, json=reply)
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return httpx.Response(200, text=text, headers={"content-type": "text/event-stream"})

    def agent(prompt):
        streaming = {"stream": True} if events and wire != "gemini" else {}
        return mock_client(handle).post(f"http://own.test{path}", json=body | streaming | (asked or {})).status_code

    model = model if isinstance(model, Model) else Model(model, base_url="http://own.test/v1")
    return search(agent, model, **{"budget": math.inf} | keywords)


def listed(model, terms=None, **counts):
    provider, name = model.split(":")
    usage = genai_prices.Usage(**TOKENS | counts)
    return float(genai_prices.calc_price(usage, name, provider_id=provider, price_context=terms).total_price)


def price_notes(result):
    return [note for note in result.notes if "price" in note]


STEP = {"input_tokens": 40_000, "output_tokens": 300}
ADVICE = STEP | {"type": "advisor_message", "model": "claude-opus-5"}
IMAGE = {"input_tokens": 20, "input_tokens_details": {"text_tokens": 20, "image_tokens": 0}, "output_tokens": 4000}
BILLS = {
    "stated": (ROUTED, chat({"cost": 0.05}), 0.05),
    "stated, in Responses": (ROUTED, responses(usage={"cost": 0.05}), 0.05),
    "stated as free": (ROUTED, chat({"cost": 0, "is_byok": False}), 0),
    "stated for an unlisted model": ("openrouter:new/model", chat({"cost": 0.05}), 0.05),
    "stated through a proxy": (GPT, chat({"cost": 0.05, "is_byok": False}), 0.05),
    "stated in no known currency": (GPT, chat({"cost": 5}), listed(GPT)),
    "stated, on the user's key": (
        ROUTED,
        chat({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}),
        0.021,
    ),
    "only the fee stated": (ROUTED, chat({"cost": 0, "is_byok": True}), listed(ROUTED)),
    "stated in ticks": ("xai:grok-4", chat({"cost_in_usd_ticks": 250_000_000}), 0.025),
    "another model answered": (GPT, chat(model="gpt-5-2025-08-07"), listed("openai:gpt-5")),
    "a newer release answered": ("openai:gpt-4o", chat(model="gpt-4o-2031-01-01"), listed("openai:gpt-4o")),
    "a name with its path": ("google:models/gemini-3-flash-preview", gemini(), listed(GEMINI)),
    "audio": (
        "openai:gpt-audio",
        chat({"prompt_tokens_details": {"audio_tokens": 900}, "completion_tokens_details": {"audio_tokens": 150}}),
        listed("openai:gpt-audio", input_audio_tokens=900, output_audio_tokens=150),
    ),
    "cached audio": (
        GEMINI,
        gemini(
            promptTokensDetails=modal("AUDIO", 900), cachedContentTokenCount=500, cacheTokensDetails=modal("AUDIO", 500)
        ),
        listed(GEMINI, input_audio_tokens=900, cache_read_tokens=500, cache_audio_read_tokens=500),
    ),
    "an image made": (
        "google:gemini-3-pro-image-preview",
        gemini(candidatesTokensDetails=modal("IMAGE", 180)),
        listed("google:gemini-3-pro-image-preview", output_image_tokens=180),
    ),
    "an image tool": (
        GPT,
        responses(
            "image_generation_call",
            tool_usage={"image_gen": IMAGE},
            tools=[{"type": "image_generation", "model": "gpt-image-1"}],
        ),
        listed(GPT) + listed("openai:gpt-image-1", input_tokens=20, output_tokens=4000),
    ),
    "flex": (GPT, chat(service_tier="flex"), listed(GPT, {"service_tier": "flex"})),
    "Gemini's priority": (GEMINI, gemini(serviceTier="priority"), listed(GEMINI) * 1.8),
    "Vertex's flex, with a long prompt": (
        "google:gemini-2.5-pro",
        gemini(trafficType="ON_DEMAND_FLEX", promptTokenCount=300_000),
        listed("google:gemini-2.5-pro", input_tokens=300_000) / 2,
    ),
    "Vertex's usual traffic": (GEMINI, gemini(trafficType="ON_DEMAND"), listed(GEMINI)),
    "fast mode": (CLAUDE, messages(speed="fast", inference_geo="global"), listed(CLAUDE, {"speed": "fast"})),
    "an advisor": (
        "anthropic:claude-haiku-4-5",
        messages(iterations=[TOKENS | {"type": "message"}, ADVICE]),
        listed("anthropic:claude-haiku-4-5") + listed(CLAUDE, **STEP),
    ),
    "compaction, which makes no prompt long": (
        "anthropic:claude-sonnet-4-5",
        messages(input_tokens=180_000, iterations=[STEP | {"type": "compaction"}]),
        listed("anthropic:claude-sonnet-4-5", input_tokens=180_000) + listed("anthropic:claude-sonnet-4-5", **STEP),
    ),
    "file and web searches": (
        GPT,
        responses("file_search_call", "web_search_call", "file_search_call"),
        listed(GPT, storage_searches=2, web_searches=1),
    ),
    "a fee for each query": (GEMINI, gemini(searches=3), listed(GEMINI, web_searches=3)),
    "a fee for each prompt": ("google:gemini-2.5-pro", gemini(3), listed("google:gemini-2.5-pro", web_searches=1)),
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("model", "case", "dollars"), BILLS.values(), ids=BILLS)
def test_the_bill(model, case, dollars, streamed):
    result = billed(model, case, events_of(*case) if streamed else None)
    assert (result.trials[0].cost, result.spent) == pytest.approx((dollars, dollars))
    assert not price_notes(result)


@pytest.mark.parametrize(
    ("model", "case", "named"),
    [
        (GPT, responses("image_generation_call"), "generated images"),
        (GPT, responses("code_interpreter_call"), "code interpreter"),
        (GPT, chat({"prompt_tokens_details": {"audio_tokens": 900}}), "audio input"),
        (GPT, chat(service_tier="scale"), "service_tier='scale'"),
        (GPT, chat(model="house-blend"), "house-blend, which answered"),
        (CLAUDE, messages(inference_geo="us"), "inference_geo='us'"),
        (CLAUDE, messages(iterations=[ADVICE | {"model": "sage"}]), "sage, which it"),
        (GEMINI, gemini(promptTokensDetails=modal("AUDIO", 5000)), "don't add up"),
    ],
)
def test_what_has_no_price_is_named_also_on_a_cache_hit(model, case, named, tmp_path):
    for study, spent in [("bought", listed(model)), ("cached", 0)]:
        result = billed(model, case, store=tmp_path, study=study)
        assert (result.trials[0].cost, result.spent) == pytest.approx((listed(model), spent))
        (note,) = price_notes(result)
        assert named in note


def test_a_count_may_fall_to_nothing_after_a_compaction():
    step = {"type": "compaction", "input_tokens": 10, "cache_read_input_tokens": 50_000, "output_tokens": 80}
    case = messages(cache_read_input_tokens=0, iterations=[step])
    events = events_of(*case)
    events[0]["message"]["usage"]["cache_read_input_tokens"] = 50_000
    assert billed(CLAUDE, case, events).trials[0].calls[0].usage[:3] == (51_010, 280, 50_000)


def test_a_given_price_sets_the_cost_and_the_stated_one_what_was_spent():
    result = billed(Model(ROUTED, base_url="http://own.test/v1", price=Price(1, 10)), chat({"cost": 0.05}))
    assert (result.trials[0].cost, result.spent) == pytest.approx((0.003, 0.05))
    assert "differ from the price that you gave" in price_notes(result)[0]


@pytest.mark.parametrize("stated", [{"cost": 0.05}, {}])
def test_a_call_cached_in_format_1_hits_and_costs_what_it_would_today(stated, tmp_path):
    dollars = billed(ROUTED, chat(stated), store=tmp_path, study="old").trials[0].cost
    database = sqlite3.connect(tmp_path / "store.sqlite")
    with database:  # With a list price of its day, and no checksum.
        database.execute("UPDATE calls SET facts = json_remove(json_set(facts, '$[2]', 0.5), '$[5]')")
        database.execute("UPDATE calls SET key = substr(key, 1, 36)")
        database.execute("PRAGMA user_version = 2")
    database.close()
    sent = []
    assert billed(ROUTED, chat(stated), sent=sent, store=tmp_path, study="new").trials[0].cost == dollars
    assert not sent


@pytest.mark.parametrize(
    ("model", "case", "asked", "budget"),
    [
        (CLAUDE, messages(), {"speed": "fast"}, 0.04),
        (GEMINI, gemini(), {"serviceTier": "priority"}, 0.004),
    ],
)
def test_dearer_terms_are_reserved_at_their_own_rates(model, case, asked, budget):
    assert not is_lowered(model, case, {}, budget) and is_lowered(model, case, asked, budget)


def test_a_model_that_makes_images_is_reserved_at_their_rate():
    assert is_lowered("google:gemini-3-pro-image-preview", gemini(), {}, 0.05)


def is_lowered(model, case, asked, budget):
    """Whether the budget covers less than the call's own limit of 1,000 tokens."""
    sent = []
    billed(model, case, asked={"generationConfig": {"maxOutputTokens": 1000}} | asked, sent=sent, budget=budget)
    body = json.loads(sent[0].content)
    return min(body.get("max_tokens", 1000), body["generationConfig"]["maxOutputTokens"]) < 1000


@pytest.mark.parametrize("done", [(), ("file_search_call",)])
def test_openais_twelve_hour_cache_writes_cost_twice_the_input(done):
    def cost(hours_12):
        details = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": hours_12}}
        return billed("openai:gpt-6.2-sol", responses(*done, usage={"input_tokens_details": details})).spent

    plain = listed("openai:gpt-6.2-sol", output_tokens=0)
    assert cost(600) - cost(0) == pytest.approx(0.6 * (2 - 1.25) * plain)


def test_a_routing_variant_reserves_more_than_its_model_and_is_billed_as_stated():
    limits = []
    for name in (ROUTED, f"{ROUTED}:nitro"):
        sent = []
        assert billed(name, chat({"cost": 0.001}), sent=sent, budget=0.01).spent == 0.001
        limits.append(json.loads(sent[0].content)["max_tokens"])
    assert limits[1] < limits[0]
