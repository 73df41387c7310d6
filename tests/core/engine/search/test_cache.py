import asyncio
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from core.engine.search.helpers import ask, async_asker, both, search, serve, two_roles
from rolecast import Model, Price
from rolecast._engine.calls import run
from rolecast.testing import Fault, Reply


def counting():
    numbers = itertools.count()
    return lambda request: str(next(numbers))


def test_five_identical_calls_are_five_requests_and_a_rerun_makes_none():
    with serve(counting()) as provider:
        first, second = (search(provider, lambda q: [ask(provider, q) for _ in range(5)], 1) for _ in range(2))
    assert len(provider.ledger) == 5
    assert first.trials[0].output == second.trials[0].output == ["0", "1", "2", "3", "4"]
    assert (second.spent, second.best.cost) == (0, first.best.cost)


def test_five_repeats_are_five_requests_and_a_rerun_makes_none():
    with serve(counting()) as provider:
        first, second = (search(provider, count=1, repeats=5) for _ in range(2))
    assert len(provider.ledger) == 5
    assert {t.repeat: t.output for t in first.trials} == {t.repeat: t.output for t in second.trials}


@pytest.mark.parametrize("budget", [None, 5])
def test_six_trials_that_need_one_planner_call_at_once_make_one(budget):
    with serve(latency=0.3) as provider:
        solvers = [provider.model("strong", params={"seed": seed}, label=f"s{seed}") for seed in range(6)]
        result = search(
            provider, two_roles(provider), 1, models={"planner": ["weak"], "solver": solvers}, budget=budget
        )
    assert [entry.model for entry in provider.ledger] == ["weak"] + ["strong"] * 6
    assert len({combo.cost for combo in result.combos}) == 1
    assert min(combo.latency for combo in result.combos) >= 0.6
    assert result.spent == pytest.approx(provider.billed)


def test_errors_are_not_cached():
    replies = iter([Fault.rejected("not now")])
    with serve(lambda request: next(replies, "yes")) as provider:
        assert [search(provider, count=1).trials[0].status for _ in range(2)] == ["failed", "ok"]


def test_the_cache_can_be_turned_off():
    with serve() as provider:
        for cache in (True, False, False):
            search(provider, count=2, cache=cache)
    assert len(provider.ledger) == 6


def test_a_hit_takes_a_corrected_price():
    with serve() as provider:
        wrong, right = (search(provider, models={"agent": [Model("weak", price=Price(p, p))]}) for p in (1, 3))
    assert right.spent == 0
    assert right.best.cost == pytest.approx(3 * wrong.best.cost)


@pytest.mark.parametrize("kind", ["threads", "tasks"])
def test_cached_calls_are_put_back_into_latency_with_overlaps_counted_once(kind, monkeypatch):
    monkeypatch.setattr(run, "_SHORTEST_HOLD", 0.8)  # So that the hits overlap on a busy machine too.

    def threads(question):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda number: ask(provider, f"{number}"), range(3)))
        return ask(provider, "last")

    async def tasks(question):
        await asyncio.gather(*(aask(f"{number}") for number in range(3)))
        return await aask("last")

    with serve(lambda request: Reply("yes", delay=1.0)) as provider:
        aask = async_asker(provider)
        live, cached = (search(provider, threads if kind == "threads" else tasks, 1) for _ in range(2))
    assert cached.spent == 0
    assert 2 <= cached.best.latency < live.best.latency + 0.5


def test_the_agents_own_time_counts_as_latency():
    with serve() as provider:
        result = search(provider, lambda question: time.sleep(0.3) or ask(provider, question), 1)
    assert result.best.latency >= 0.3


def test_no_key_reaches_the_store(monkeypatch):
    monkeypatch.setenv("CANDIDATE_KEY", "sk-candidate-secret")

    def agent(question):
        headers = {"Cookie": "session=cookie-secret"}
        own = openai.OpenAI(base_url=provider.base_url, api_key="sk-agent-secret", default_headers=headers)
        own.chat.completions.create(model="base", messages=[{"role": "user", "content": question}])
        return {"answer": "yes", "client": own}

    with serve() as provider:
        models = [Model("weak", base_url=provider.base_url, api_key_env="CANDIDATE_KEY"), *both(provider)[1:]]
        search(provider, agent, models={"agent": models}, baseline=True)
    assert {"sk-candidate-secret", "sk-agent-secret"} <= {entry.api_key for entry in provider.ledger}
    stored = b"".join(file.read_bytes() for file in Path(".rolecast").iterdir())
    assert b"chat.completion" in stored and b"-secret" not in stored
