import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

import rolecast
from core.engine.search.helpers import ask, async_asker, billed_as, both, by_model, client, search, serve, two_roles
from rolecast import Goal, Limits, Model, Price, UsageError
from rolecast.testing import Provider, Reply, Usage

ONE_CALL = 0.003  # `billed_as` on the weak model.


@pytest.mark.parametrize("bound", [{}, {"max_tokens": 1000}])
@pytest.mark.parametrize("shape", ["trials", "threads", "tasks"])
def test_20_calls_at_once_on_a_budget_worth_three(shape, bound):
    def threads(question):
        with ThreadPoolExecutor(20) as pool:
            return list(pool.map(lambda number: ask(provider, f"{number}", **bound), range(20)))

    async def tasks(question):
        return await asyncio.gather(*(aask(f"{number}", **bound) for number in range(20)))

    with serve(lambda request: billed_as("yes", delay=0.05)) as provider:
        aask = async_asker(provider)
        agent = {"trials": lambda question: ask(provider, question, **bound), "threads": threads, "tasks": tasks}[shape]
        result = search(provider, agent, 20 if shape == "trials" else 1, budget=3.1 * ONE_CALL)
    assert len(provider.ledger) == 3
    assert result.spent == pytest.approx(provider.billed)
    assert result.stop_reason == "budget"
    assert [trial.status for trial in result.trials] == ["ok"] * (3 if shape == "trials" else 0)


def test_a_call_is_not_sent_unless_its_input_fits():
    with serve() as provider:
        result = search(provider, lambda question: ask(provider, question * 100_000), budget=0.1)
    assert (provider.ledger, result.best, result.stop_reason) == ([], None, "budget")
    assert "needs $0.2" in result.notes[0]


def test_the_last_of_the_budget_finishes_started_trials():
    with serve(lambda request: billed_as("yes", delay=0.02)) as provider:
        models = {"planner": [provider.model("weak")], "solver": [provider.model("weak")]}
        result = search(provider, two_roles(provider), 50, models=models, budget=20 * ONE_CALL)
    assert provider.billed <= 20 * ONE_CALL + 1e-9
    assert len(result.trials) >= 8


def test_calls_run_side_by_side_under_an_ample_budget():
    with serve(latency=0.3) as provider:
        search(provider, count=30, budget=100)
    assert provider.peak_in_flight >= 10


def test_a_call_made_while_a_stream_is_open_does_not_wait_for_it():
    def agent(question):
        messages = [{"role": "user", "content": question}]
        stream = client(provider.base_url).chat.completions.create(model="base", messages=messages, stream=True)
        answer = ask(provider, "meanwhile")
        list(stream)
        return answer

    with serve() as provider:
        result = search(provider, agent, 6, budget=1, limits=Limits(seconds=60))
    assert (result.best.score, result.best.trials) == (1, 6)


def test_streams_that_are_all_opened_before_any_is_read_do_not_wait_for_each_other():
    async def agent(question):
        prompts = ([{"role": "user", "content": side}] for side in "ab")
        streams = await asyncio.gather(*(create(model="base", messages=each, stream=True) for each in prompts))
        texts = ["".join([chunk.choices[0].delta.content or "" async for chunk in stream]) for stream in streams]
        return texts[0]

    with serve() as provider:
        create = openai.AsyncOpenAI(base_url=provider.base_url, api_key="key").chat.completions.create
        result = search(provider, agent, 2, budget=1)
    assert (result.best.score, result.best.trials, len(provider.ledger)) == (1, 2, 4)


def test_two_trials_that_each_hold_a_stream_that_the_other_needs_both_finish():
    opened = threading.Barrier(2)

    def agent(question):
        first, second = "ab" if rolecast.model_for("solver").label == "weak" else "ba"
        create = client(provider.base_url).chat.completions.create
        stream = create(model="base", messages=[{"role": "user", "content": first}], stream=True)
        opened.wait()
        with rolecast.role("shared"):
            answer = ask(provider, second, stream=True)
        list(stream)
        return answer

    with serve() as provider:
        result = search(provider, agent, 1, models={"solver": both(provider)}, limits=Limits(seconds=30))
    assert [trial.score for trial in result.trials] == [1, 1]


def test_blocking_calls_on_the_event_loop_neither_deadlock_nor_go_unremarked():
    async def agent(question):
        await aask("first")
        return ask(provider, "first")

    with serve(latency=0.02) as provider:
        aask = async_asker(provider)
        result = search(provider, agent, 4, models={"agent": both(provider)}, budget=1)
    assert result.spent == pytest.approx(provider.billed) and len(result.trials) == 8
    assert any("blocking" in note for note in result.notes)


def test_charges_count_in_cost_and_keep_to_the_budget():
    def agent(question):
        with rolecast.role("tool"):
            rolecast.charge(1.0)
        return rolecast.model_for("agent").name

    with serve() as provider:
        result = search(provider, agent, 50, budget=3.5)
    assert (result.spent, result.stop_reason) == (3, "budget")
    assert result.best.role_costs["tool"] == 1
    assert "nominal" in str(result)


def test_anthropic_cache_tokens_are_each_priced_once(monkeypatch):
    usage = Usage(5 + 128_955 + 1_253, 100, cache_read=128_955, cache_write=1_253)
    rates = Price(1, 5, cache_read=0.1, cache_write=1.25)
    with Provider(lambda request: Reply("yes", usage=usage), prices={"claude-haiku-4-5": rates}) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)

        def agent(question):
            messages = [{"role": "user", "content": question}]
            return anthropic.Anthropic().messages.create(model="x", max_tokens=200, messages=messages).content[0].text

        result = search(provider, agent, 1, models={"agent": ["anthropic:claude-haiku-4-5"]}, prices={})
    assert result.spent == pytest.approx((5 * 1 + 128_955 * 0.1 + 1_253 * 1.25 + 100 * 5) / 1e6) == provider.billed


@pytest.mark.parametrize("wire", ["chat", "responses"])
def test_openai_cached_and_reasoning_tokens_are_each_priced_once(wire):
    usage, price = Usage(1000, 700, cache_read=600, reasoning=500), Price(2, 8, cache_read=0.5, reasoning=3)

    def responses(question):
        return client(provider.base_url).responses.create(model="base", input=question).output_text

    with Provider(lambda request: Reply("yes", usage=usage), prices={"weak": price}) as provider:
        result = search(provider, responses if wire == "responses" else None, 1)
    assert result.spent == pytest.approx((400 * 2 + 600 * 0.5 + 200 * 8 + 500 * 3) / 1e6) == provider.billed


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_judge_is_spent_and_cached_but_never_swapped_nor_part_of_cost(kind):
    def judge(expected, output):
        return ask(provider, f"is {output} right?", "judge") == "yes"

    async def async_judge(expected, output):
        return await aask(f"is {output} right?", "judge") == "yes"

    with serve(lambda request: billed_as("yes")) as provider:
        aask = async_asker(provider)
        options = {"models": {"agent": both(provider)}, "score": judge if kind == "sync" else async_judge}
        result = search(provider, count=3, **options)
        assert [entry.model for entry in provider.ledger].count("judge") == 3  # Both models gave the same answer.
        assert result.spent == pytest.approx(provider.billed)
        assert by_model(result)["weak"].cost == pytest.approx(ONE_CALL)
        assert search(provider, count=3, **options).spent == 0
        capped = search(provider, count=9, score=options["score"], budget=0.03, store=None)
    assert (len(capped.trials), capped.stop_reason) == (2, "budget")


@pytest.mark.parametrize("needs", [{"budget": 1}, {"goal": Goal(cost_weight=1)}, {"limits": Limits(dollars=1)}])
@pytest.mark.parametrize("name", ["bare", "with its own endpoint", "as written"])
def test_an_unknown_price_is_an_error_before_the_call_where_it_matters(needs, name):
    with Provider() as provider, pytest.raises(UsageError, match="price="):
        models = {"agent": ["mystery" if name == "bare" else Model("mystery", base_url=provider.base_url)]}
        search(provider, models={"other": ["x"]} if name == "as written" else models, **needs)
    assert provider.ledger == []


def test_an_unknown_price_otherwise_stays_unknown():
    with Provider(lambda request: "yes") as provider:
        result = search(provider, models={"agent": ["mystery"]}, budget=math.inf)
    assert (result.best.score, result.best.cost) == (1, None)
    assert any("No price is known for mystery" in note for note in result.notes)


def test_one_model_at_two_temperatures_is_two_candidates():
    def script(request):
        return billed_as("yes", output=2000 if request.body["temperature"] else 1000)

    with serve(script) as provider:
        models = [Model("weak", params={"temperature": temperature}) for temperature in (0, 1)]
        result = search(provider, models={"agent": models})
    costs = {name: combo.cost for name, combo in by_model(result).items()}
    assert costs == pytest.approx({"weak(temperature=0)": 0.003, "weak(temperature=1)": 0.005})


def test_a_dear_baseline_leaves_most_of_the_budget_to_the_search():
    with serve(lambda request: billed_as("yes")) as provider:
        result = search(provider, count=400, baseline=True, budget=0.9)
    assert provider.billed <= 0.9 + 1e-9
    assert 1 <= result.baseline.trials <= 3


def test_the_holdout_is_paid_for_out_of_the_budget():
    with serve(lambda request: billed_as("yes" if request.model == "weak" else "no")) as provider:
        prices = provider.prices | {"base": provider.prices["weak"]}
        result = search(
            provider, count=200, models={"agent": both(provider)}, baseline=True, holdout=0.1, budget=1, prices=prices
        )
    held = {trial.datapoint for trial in result.trials if trial.phase == "holdout"}
    assert result.stop_reason == "budget" and result.spent <= 1 + 1e-9
    assert result.holdout.best.trials == result.holdout.baseline.trials == len(held) == len(result._snapshot.holdout)
    assert not held & {trial.datapoint for trial in result.trials if trial.phase == "search"}
    assert (result.holdout.best.score, result.holdout.baseline.score) == (1, 0)


def test_the_limit_on_trials_is_the_studys():
    with serve() as provider:
        first = search(provider, count=30, limits=Limits(trials=7), study="s")
        second = search(provider, count=30, limits=Limits(trials=10), study="s")
    assert (len(first.trials), len(second.trials), second.stop_reason) == (7, 10, "trials")


def test_embeddings_count_in_cost_and_make_no_role():
    def agent(question):
        with rolecast.role("retriever"):
            openai.OpenAI(base_url=provider.base_url, api_key="key").embeddings.create(model="judge", input=question)
        return ask(provider, question)

    with serve() as provider:
        result = search(provider, agent, 1, models=[provider.model("weak")])
    assert result.best.combo == {"agent": "weak"}
    assert result.best.role_costs["retriever"] > 0


@pytest.mark.parametrize("options", [{"budget": 0.3}, {"budget": 0.3, "holdout": 0.3, "baseline": True}])
def test_finding_roles_with_a_dear_baseline_leaves_money_to_find_a_winner(options):
    with serve(lambda request: billed_as("yes")) as provider:
        result = search(provider, two_roles(provider), 12, models=both(provider)[:1], **options)
    assert result.best is not None and result.spent <= 0.3 + 1e-9
