"""A model that reasons gets room to, and answers that are cut off all the same are counted."""

import asyncio
import math
import warnings

import pytest

import rolecast
from integrations.http.helpers import PRICES, VENDORS, ask, asker, client_for, search, start, trial_of
from rolecast.testing import Fault, Provider, Reply, ToolCall
from rolecast_http import _adapting

LIMITS = {
    "chat": {"max_tokens": 99},
    "responses": {"max_output_tokens": 99},
    "messages": {},
    "gemini": {"max_output_tokens": 99},
}


def thinks(tokens):
    return lambda request: Reply(request.prompt, reasoning=tokens if request.model == "large" else 0)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("wire", LIMITS)
def test_the_first_trial_already_has_room_and_only_the_search_pays_for_finding_out(wire, stream, is_async):
    with Provider(thinks(3000), prices=PRICES) as provider:
        agent = asker(wire, provider, is_async, stream, **LIMITS[wire])
        result = search(
            agent, provider.model("large", VENDORS[wire]), prompts=["a b", "c d"], concurrency=1, budget=math.inf
        )
    assert [entry.request.max_tokens for entry in provider.ledger] == [99, 99 + 2048, 99 + 8192, 99 + 8192]
    assert (result.best.score, result.notes, result.unconfirmed) == (1, [], 0)
    assert result.spent == pytest.approx(provider.billed)
    assert result.best.cost == pytest.approx(provider.ledger[-1].cost)


def test_room_is_reserved_like_any_other_limit():
    with Provider(thinks(9000), prices=PRICES) as provider:
        result = search(asker("chat", provider, max_tokens=99), provider.model("large"), budget=0.1)
    assert result.stop_reason == "budget" and 0.04 < provider.billed <= 0.1


def test_an_answer_that_was_cut_after_it_began_to_stream_is_not_scored():
    with Provider(thinks(97), prices=PRICES) as provider:
        assert trial_of(asker("chat", provider, stream=True, max_tokens=99), provider.model("large")).score == 1


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_production_has_the_room_even_if_the_search_was_all_cached(stream, monkeypatch):
    with Provider(thinks(500), prices=PRICES) as provider:
        agent = asker("chat", provider, stream=stream, max_tokens=99)
        for _ in range(2):
            result = search(agent, provider.model("large"), store="store")
            monkeypatch.setattr(_adapting, "_learnt", {})
        assert result.spent == 0
        provider.ledger.clear()
        with warnings.catch_warnings(action="ignore"):
            assert rolecast.use(result.export("combo.yaml")).run(agent, "hello").output == "hello"
    assert [entry.request.max_tokens for entry in provider.ledger] == [99 + 2048]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_production_finds_the_room_by_itself_and_counts_what_that_cost(stream):
    with Provider(thinks(500), prices=PRICES) as provider:
        agent = asker("chat", provider, is_async=True, stream=stream, max_tokens=99)
        run = asyncio.run(rolecast.use({"agent": provider.model("large")}).arun(agent, "hello"))
    assert (run.output, run.cost) == ("hello", pytest.approx(provider.billed))


def test_room_stays_under_the_models_own_ceiling():
    def script(request):
        return Fault.rejected("max_tokens must be at most 1000") if request.max_tokens > 1000 else thinks(5000)(request)

    with Provider(script, prices=PRICES) as provider:
        result = search(asker("chat", provider, max_tokens=99), provider.model("large"))
    assert [entry.request.max_tokens for entry in provider.ledger] == [99, 2147, 1000]
    assert "1 of the 1 answers of large were cut off" in result.notes[0]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("wire", LIMITS)
def test_a_long_answer_keeps_the_agents_limit_and_is_counted_for_every_model(wire, stream):
    with Provider(prices=PRICES) as provider:
        client = client_for(wire, provider)
        for _ in range(2):  # The second time from the cache.
            result = search(
                lambda prompt: ask(wire, client, prompt, stream, **LIMITS[wire]),
                provider.model("small", VENDORS[wire]),
                prompts=["short", "long " * 100],
                baseline=True,
                prices=PRICES,
                store="store",
            )
            assert [note.partition(" were cut off")[0] for note in result.notes] == [
                f"1 of the 2 answers of {name}" for name in ("small", "written")
            ]
    assert [entry.request.max_tokens for entry in provider.ledger] == [99] * 4


def test_a_limit_in_params_is_kept():
    with Provider(thinks(500), prices=PRICES) as provider:
        trial = trial_of(asker("chat", provider), provider.model("large", params={"max_tokens": 99}))
    assert (trial.score, [call.cut_off for call in trial.calls]) == (0, [True])


def test_a_tool_calls_arguments_are_not_read_as_the_reason_for_stopping():
    with Provider(lambda request: ToolCall("reject", {"reason": "length"}), prices=PRICES) as provider:
        client = client_for("messages", provider)
        trial = trial_of(lambda prompt: start("messages", client, prompt).id, provider.model("small", "anthropic"))
    assert [call.cut_off for call in trial.calls] == [False]
