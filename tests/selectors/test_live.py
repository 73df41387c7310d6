"""Selectors in the real search loop, against the scripted provider."""

import json

import pytest
from openai import OpenAI

import rolecast
from rolecast import Price
from rolecast._analysis.replay import replay
from rolecast._inputs.recordings import read_recording
from rolecast.testing import Fault, Provider
from rolecast_selectors import LMProposal

PRICES = {"weak": Price(1, 2), "good": Price(3, 6), "dear": Price(10, 20)}


def script(request):
    if "combos to test" in request.prompt:
        return json.dumps([{"agent": "good"}, {"agent": "weak"}])
    return "right" if request.model == "good" else "wrong"


@pytest.fixture
def provider():
    with Provider(script, prices=PRICES) as provider:
        yield provider


@pytest.fixture
def search(provider):
    with OpenAI(base_url=provider.base_url, api_key="any") as client:

        def agent(question):
            reply = client.chat.completions.create(model="weak", messages=[{"role": "user", "content": question}])
            return reply.choices[0].message.content

        yield lambda selector, datapoints=4: rolecast.optimize(
            agent,
            dataset=[(f"Question {n}", "right") for n in range(datapoints)],
            models={"agent": [provider.model(name, label=name) for name in PRICES]},
            score=lambda expected, output: expected == output,
            selector=selector,
            baseline=False,
            store=None,
            progress=False,
        )


def test_the_proposers_calls_count_as_spent(search, provider):
    result = search(LMProposal(rounds=1))
    assert result.best.combo == {"agent": "good"}
    assert sorted(entry.model for entry in provider.ledger) == ["dear", *["good"] * 4, *["weak"] * 4]
    assert result.spent == pytest.approx(provider.billed)


def test_a_studys_export_replays_to_the_same_winner(search, provider, tmp_path):
    search("brute_force").to_recording(tmp_path / "trials.csv")
    recording = read_recording(tmp_path / "trials.csv")
    found = replay(recording, "brute_force", seeds=1)
    assert recording.describe(found.runs[0].pick) == "agent=good"
    assert recording.total_cost == pytest.approx(provider.billed)


@pytest.mark.parametrize("selector", ["auto", "matrix_ucb"])
def test_a_rate_limit_does_not_make_an_adaptive_search_try_everything(search, provider, selector):
    limited = set()

    def limited_at_first(request):
        if request.model in limited:
            return script(request)
        limited.add(request.model)
        return Fault.rate_limit(0.2)

    provider.script = limited_at_first
    result = search(selector, datapoints=150)
    assert result.best.combo == {"agent": "good"}
    assert sum(trial.combo != {"agent": "good"} for trial in result.trials) < 150
