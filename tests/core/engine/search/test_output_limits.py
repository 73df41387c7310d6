"""Under a cap each call gets an output limit, and an answer that it cuts never passes for a whole one."""

import json
import math

import httpx
import pytest

import rolecast
from integrations.http.helpers import PRICES, VENDORS, asker, chat_reply, mock_client, search, user
from rolecast import CallRefused, Escalate, Model, Price
from rolecast._engine.calls.inside import complete
from rolecast.testing import Fault, Provider, Reply

LONG = "word " + "long" * 10_000
ROOMY = {
    "chat": {},
    "responses": {"max_output_tokens": 64_000},
    "messages": {"extra_body": {"max_tokens": 64_000}},
    "gemini": {},
}


def limits(provider):
    return [entry.request.max_tokens for entry in provider.ledger]


def long_search(agent, model, **keywords):
    return search(agent, model, dataset=[("q", LONG)], **keywords)


@pytest.fixture
def provider():
    with Provider(lambda request: LONG, prices=PRICES) as provider:
        yield provider


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("wire", ROOMY)
def test_a_cut_answer_is_asked_again_and_only_the_search_pays_for_it(provider, wire, stream, is_async):
    result = long_search(asker(wire, provider, is_async, stream, **ROOMY[wire]), provider.model("large", VENDORS[wire]))
    cut, whole = provider.ledger
    assert cut.usage.output == cut.request.max_tokens < whole.usage.output < whole.request.max_tokens < 64_000
    assert (result.best.score, result.notes, result.unconfirmed) == (1, [], 0)
    assert result.spent == pytest.approx(provider.billed)
    assert result.best.cost == pytest.approx(whole.cost)
    assert not any(call.adaptations or call.cut_off for call in result.trials[0].calls)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_an_answer_that_the_money_does_not_cover_is_neither_scored_nor_cached(provider, stream):
    arguments = asker("chat", provider, stream=stream), provider.model("large")
    poor = long_search(*arguments, budget=0.15, store="store")
    assert (len(poor.trials), poor.stop_reason) == (0, "budget") and provider.billed <= 0.15
    assert long_search(*arguments, store="store", study="richer").best.score == 1


def test_the_cache_is_shared_with_a_search_that_has_no_cap(provider):
    arguments = asker("chat", provider), provider.model("large")
    long_search(*arguments, budget=math.inf, store="store")
    capped = long_search(*arguments, store="store", study="capped")
    assert (limits(provider), capped.spent, capped.best.score) == ([None], 0, 1)


def test_an_answer_that_the_agents_own_limit_cuts_is_served(provider):
    result = long_search(asker("chat", provider, max_tokens=5000), provider.model("large"), budget=0.5)
    assert limits(provider) == [4096, 5000]
    assert result.trials[0].calls[-1].cut_off and result.trials[0].output.startswith("word long")


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("wire", ROOMY)
def test_production_gets_the_whole_answer_or_an_error(provider, wire, stream):
    agent, model = asker(wire, provider, stream=stream, **ROOMY[wire]), provider.model("large", VENDORS[wire])
    with pytest.raises(CallRefused, match="Raise the budget"):
        rolecast.use({"agent": model}).run(agent, "q", budget=0.15)
    assert 0.05 < provider.billed <= 0.15
    provider.ledger.clear()
    run = rolecast.use({"agent": model}).run(agent, "q", budget=1)
    assert (run.output, run.cost) == (LONG, pytest.approx(provider.billed))


def test_production_without_a_budget_and_a_free_model_get_no_limit(provider):
    rolecast.use({"agent": provider.model("large")}).run(asker("chat", provider), "q")
    long_search(asker("chat", provider), Model("large", price=Price(0, 0)))
    assert limits(provider) == [None, None]


def test_a_huge_answer_in_one_run_does_not_refuse_the_next():
    with Provider(lambda request: LONG if request.prompt == "long" else "ok", prices=PRICES) as provider:
        deployment, agent = rolecast.use({"agent": provider.model("large")}), asker("chat", provider)
        deployment.run(agent, "long", budget=1)
        assert deployment.run(agent, "short", budget=0.01).output == "ok"


def test_every_choice_has_room_and_is_paid_for(provider):
    agent, deployment = asker("chat", provider, n=3), rolecast.use({"agent": provider.model("large")})
    with pytest.raises(CallRefused):
        deployment.run(agent, "q", budget=0.5)
    assert 0.45 < provider.billed <= 0.5
    assert deployment.run(agent, "q", budget=1).output == LONG


def test_the_limit_stays_above_a_thinking_budget():
    thinking = {"type": "enabled", "budget_tokens": 20_000}
    with Provider(lambda request: request.prompt, prices=PRICES) as provider:
        agent = asker("messages", provider, extra_body={"max_tokens": 64_000, "thinking": thinking})
        model = provider.model("large", "anthropic")
        assert search(agent, model).best.score == 1
        assert search(agent, model, budget=0.3).stop_reason == "budget"
    (entry,) = provider.ledger
    assert entry.request.body["thinking"] == thinking and 21_000 < entry.request.max_tokens < 30_000


def test_a_model_that_refuses_max_tokens_gets_the_other_spelling():
    with Provider(lambda request: request.prompt, prices=PRICES, reasoning=["written"]) as provider:
        result = search(asker("chat", provider), rolecast.AS_WRITTEN, prompts="ab", prices=PRICES, concurrency=1)
    assert [entry.status for entry in provider.ledger] == [400, 200, 200]
    assert all(entry.request.body["max_completion_tokens"] for entry in provider.ledger[1:])
    assert (result.best.score, result.notes) == (1, [])


@pytest.mark.parametrize(
    ("complaint", "refusals"),
    [
        ("max_tokens is too large. This model supports at most 2048 completion tokens.", 1),
        ("This model's maximum context length is 4200 tokens. However, you requested 4300 tokens.", 2),
    ],
    ids=["maximum", "context window"],
)
def test_a_call_whose_limit_is_refused_as_too_high_goes_as_written(complaint, refusals):
    def script(request):
        return Fault.rejected(complaint) if (request.max_tokens or 0) > 2048 else request.prompt

    with Provider(script, prices=PRICES) as provider:
        result = search(asker("chat", provider), provider.model("small"), prompts="ab", concurrency=1)
    assert sum(entry.status == 400 for entry in provider.ledger) == refusals
    assert (result.best.score, result.notes, result.unconfirmed) == (1, [], 0)


def test_each_model_is_sent_the_agents_own_limit_once_if_that_holds_little():
    with Provider(prices=PRICES) as provider:
        search(asker("chat", provider, max_tokens=64_000), [provider.model("small"), provider.model("large")], "abcd")
    assert [entry.model for entry in provider.ledger if entry.request.max_tokens == 64_000] == ["small"]


def bodies_sent(body, reply, url="http://own.test/v1/chat/completions"):
    """What reaches a server when a run with a budget posts this body."""
    sent = []

    def handler(request):
        sent.append(json.loads(request.content))
        return reply(sent[-1])

    deployment = rolecast.use({"agent": rolecast.AS_WRITTEN}, prices={body.get("model", "m"): Price(1, 20)})
    deployment.run(lambda _: mock_client(handler).post(url, json=body).raise_for_status(), "q", budget=3)
    return sent


def written(tokens, reason="stop"):
    reply = chat_reply(usage={"prompt_tokens": 3, "completion_tokens": tokens})
    reply["choices"][0]["finish_reason"] = reason
    return httpx.Response(200, json=reply)


CHAT = {"model": "m", "messages": user("hi")}


def test_usage_that_reaches_the_limit_is_a_cut_whatever_the_server_says():
    assert len(bodies_sent(CHAT, lambda body: written(min(body["max_tokens"], 5000)))) == 2


def test_a_cut_far_below_our_limit_is_the_models_own():
    assert len(bodies_sent(CHAT, lambda body: written(2000, "length"))) == 1


def test_an_error_for_running_out_of_room_is_a_cut():
    error = {"message": "Could not finish the message because max_tokens or model output limit was reached."}

    def reply(body):
        return httpx.Response(400, json={"error": error}) if body["max_tokens"] < 5000 else written(5000)

    assert [body["max_tokens"] for body in bodies_sent(CHAT, reply)] == [4096, 32_768]


@pytest.mark.parametrize(
    ("url", "body", "change"),
    [
        ("https://api.openai.com/v1/chat/completions", CHAT, {"max_completion_tokens": 4096}),
        ("http://own.test/v1/chat/completions", CHAT | {"max_tokens": None}, {"max_tokens": 4096}),
        (
            "http://own.test/v1/chat/completions",
            CHAT | {"max_completion_tokens": 9000},
            {"max_completion_tokens": 4096},
        ),
        ("http://own.test/v1/chat/completions", CHAT | {"max_tokens": 10}, {}),
        ("http://own.test/v1/completions", {"model": "m", "prompt": "hi"}, {}),
        ("http://own.test/v1/responses", {"model": "m", "input": "hi", "tools": [{"type": "mcp"}]}, {}),
        (
            "https://openrouter.ai/api/v1/chat/completions",
            CHAT | {"model": "anthropic/m", "reasoning_effort": "low"},
            {},
        ),
        (
            "http://own.test/v1/models/m:generateContent",
            {"contents": [], "generation_config": {"max_output_tokens": 9000}},
            {"generation_config": {"max_output_tokens": 4096}},
        ),
    ],
    ids=["openai", "null", "own spelling", "lower", "completions", "acts", "effort by share", "snake case"],
)
def test_where_the_limit_goes(url, body, change):
    assert bodies_sent(body, lambda sent: written(1), url) == [body | change]


def test_a_judge_is_asked_again_too():
    def script(request):
        return Reply("fine", reasoning=9000) if request.model == "large" else "q"

    with Provider(script, prices=PRICES) as provider:

        def judge(expected, output):
            return complete(provider.model("large"), output, schema={"type": "object"}) == "fine"

        result = search(asker("chat", provider), provider.model("small"), score=judge)
    assert (result.best.score, limits(provider)[1:]) == (1, [4096, 32_768])


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_draft_that_our_limit_cut_is_no_reason_to_escalate(provider, stream):
    candidate = Escalate([provider.model("small")], to=provider.model("large"))
    assert long_search(asker("chat", provider, stream=stream), candidate).best.score == 1
    assert {entry.model for entry in provider.ledger} == {"small"}


def test_a_cut_attempt_is_no_part_of_latency():
    with Provider(
        lambda request: Reply(LONG, delay=1 if request.max_tokens < 10_000 else 0), prices=PRICES
    ) as provider:
        (trial,) = long_search(asker("chat", provider), provider.model("large")).trials
    cut, whole = trial.calls
    assert whole.latency <= trial.latency < cut.latency + whole.latency
