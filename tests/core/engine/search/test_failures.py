import asyncio
import contextlib
import itertools
import random
import threading

import pytest

import rolecast
from core.engine.search.helpers import (
    PRICES,
    ask,
    async_asker,
    billed_as,
    both,
    by_model,
    client,
    search,
    serve,
    two_roles,
)
from rolecast import Goal, Limits, SearchError
from rolecast.testing import Fault, Provider


def number(request):
    return int(request.prompt.split()[-1].lstrip("q"))


def swallowing(provider):
    def agent(question):
        with contextlib.suppress(Exception):
            ask(provider, question)
        return "yes"

    return agent


def test_80_right_10_wrong_and_10_raising_scores_80_percent():
    def agent(question):
        answer = ask(provider, question)
        if answer == "raise":
            raise KeyError(question)
        return answer

    with serve(lambda request: {0: "no", 1: "raise"}.get(number(request) % 10, "yes")) as provider:
        result = search(provider, agent, 100)
    assert result.best.score == pytest.approx(0.8)
    assert result.best.failures == 10
    assert result.best.cost * 100 == pytest.approx(provider.billed) == result.spent
    assert {trial.cause for trial in result.trials} == {None, "KeyError"}


def test_failure_score_is_the_goals():
    with serve() as provider:
        result = search(provider, lambda question: ask(provider, question) / 2, goal=Goal(failure_score=-1))
    assert [trial.score for trial in result.trials] == [-1] * 4


@pytest.mark.parametrize("selector", ["brute_force", "auto"])
def test_a_model_down_9_times_in_10_loses_to_one_that_scores_90_percent(selector):
    def script(request):
        if request.model == "weak":
            return "yes" if number(request) % 10 == 1 else Fault.server_error()
        return "no" if number(request) % 10 == 0 else "yes"

    with serve(script) as provider:
        result = search(provider, count=20, models={"agent": both(provider)}, selector=selector)
    assert result.best.combo == {"agent": "strong"}
    assert by_model(result)["weak"].unavailable > 0 == by_model(result)["weak"].failures


@pytest.mark.parametrize(
    ("fault", "status", "requests"), [(Fault.rejected("too long"), "failed", 1), (Fault.reset(), "unavailable", 4)]
)
def test_verdicts_hold_when_the_agent_swallows_the_error(fault, status, requests):
    with serve(lambda request: fault) as provider:
        result = search(provider, swallowing(provider), 1)
    assert [trial.status for trial in result.trials] == [status]
    assert len(provider.ledger) == requests


@pytest.mark.parametrize("fault", [Fault.bad_key(), Fault.unknown_model(), Fault.quota()])
def test_what_retrying_cannot_cure_stops_the_search_at_once(fault):
    with serve(lambda request: fault) as provider, pytest.raises(SearchError, match=r"weak \(role 'agent'\)") as caught:
        search(provider, swallowing(provider), 200, concurrency=2)
    assert len(provider.ledger) <= 2
    assert caught.value.result.stop_reason == "error"


@pytest.mark.parametrize("score", [lambda e, o: o["key"], lambda e, o: None, lambda e, o: float("nan")])
def test_a_broken_scorer_stops_the_search_and_loses_no_call(score):
    with serve() as provider:
        with pytest.raises(SearchError, match="The scorer failed"):
            search(provider, count=30, score=score, concurrency=2, study="s")
        assert len(provider.ledger) <= 2
        result = search(provider, count=30, study="s")
    assert len(provider.ledger) == 30
    assert result.spent == pytest.approx(provider.billed)


def test_raising_unavailable_leaves_the_trial_unmeasured():
    def agent(question):
        if question == "q0":
            raise rolecast.Unavailable("the search index is down")
        return ask(provider, question)

    with serve() as provider:
        result = search(provider, agent)
    assert (result.best.score, result.best.unavailable, result.best.failures) == (1, 1, 0)


def test_a_fifth_of_responses_failing_changes_no_score():
    def truth(request):
        return "yes" if request.model == "strong" or "3" in request.prompt else "no"

    rng, faults = random.Random(0), [Fault.rate_limit(0.01), Fault.server_error(), Fault.reset()]

    def flaky(request):
        return rng.choice([*faults, Fault.cut_stream(truth(request))]) if rng.random() < 0.2 else truth(request)

    results = []
    for script in (truth, flaky):
        with serve(script) as provider:
            options = {"models": {"agent": both(provider)}, "store": None}
            results.append(search(provider, lambda question: ask(provider, question, stream=True), 30, **options))
    assert sum(entry.fault is not None for entry in provider.ledger) > 5
    calm, stormy = ({name: (combo.score, combo.cost) for name, combo in by_model(result).items()} for result in results)
    assert stormy == {name: pytest.approx(figures, rel=0.05) for name, figures in calm.items()}


def test_a_cut_stream_is_counted_and_not_cached():
    replies = iter([Fault.cut_stream("yes " * 40), "yes"])
    with serve(lambda request: next(replies)) as provider:
        result = search(provider, lambda question: ask(provider, question, stream=True), 1)
    assert result.best.score == 1
    assert result.best.cost == pytest.approx(provider.ledger[1].cost)
    assert result.spent == pytest.approx(result.trials[0].spent)
    assert result.spent > 2 * provider.ledger[1].cost
    assert any("estimate" in note for note in result.notes)


@pytest.mark.parametrize("closes", [True, False])
def test_an_abandoned_stream_is_counted_and_not_cached(closes):
    kept = []

    def agent(question):
        messages = [{"role": "user", "content": question}]
        kept.append(client(provider.base_url).chat.completions.create(model="base", messages=messages, stream=True))
        next(kept[-1]), next(kept[-1])
        if closes:
            kept[-1].close()
        return "yes"

    with serve(lambda request: billed_as("word " * 50, chunk_delay=0.02)) as provider:
        first, second = search(provider, agent, 1), search(provider, agent, 1)
    assert len(provider.ledger) == 2
    for result in (first, second):
        (call,) = result.trials[0].calls
        assert call.estimated and result.spent == call.cost > 0
        assert result.best.score == 1


@pytest.mark.parametrize("kind", ["sync", "async", "async that ignores cancellation"])
def test_a_hanging_agent_ends_at_its_time_limit(kind):
    release = threading.Event()

    def blocked(question):
        ask(provider, question)
        release.wait()

    async def asleep(question):
        await aask(question)
        for _ in range(1 if kind == "async" else 5):
            with contextlib.suppress(*(() if kind == "async" else [asyncio.CancelledError])):
                await asyncio.sleep(1000)

    with serve() as provider:
        aask = async_asker(provider)
        result = search(provider, blocked if kind == "sync" else asleep, 2, limits=Limits(seconds=1.5))
    release.set()
    assert [(trial.status, trial.cause, trial.latency) for trial in result.trials] == [
        ("failed", "time limit", 1.5)
    ] * 2
    assert result.spent == pytest.approx(provider.billed)


def test_a_call_whose_caller_was_cancelled_is_billed_truly():
    async def agent(question):
        call = asyncio.ensure_future(aask(question))
        while not provider.in_flight:
            await asyncio.sleep(0.01)
        call.cancel()
        return "yes"

    with serve(lambda request: billed_as("late", delay=0.4)) as provider:
        aask = async_asker(provider)
        result = search(provider, agent, 1)
    assert result.spent == pytest.approx(provider.billed) == result.best.cost


@pytest.mark.parametrize(
    ("limits", "cause", "calls"), [(Limits(calls=5), "call limit", 5), (Limits(dollars=0.01), "dollar limit", 4)]
)
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_limits_end_a_looping_agent_as_a_failure(limits, cause, calls, kind):
    left = threading.Event()

    def loop(question):
        try:
            for turn in itertools.count():
                with contextlib.suppress(Exception):
                    ask(provider, f"{question} {turn}")
        finally:
            left.set()

    async def async_loop(question):
        try:
            for turn in itertools.count():
                with contextlib.suppress(Exception):
                    await aask(f"{question} {turn}")
        finally:
            left.set()

    with serve(lambda request: billed_as("again")) as provider:
        aask = async_asker(provider)
        result = search(provider, loop if kind == "sync" else async_loop, 1, limits=limits)
        assert left.wait(20)
    assert [(trial.status, trial.cause) for trial in result.trials] == [("failed", cause)]
    assert len(provider.ledger) == calls


def test_a_429_is_waited_out_and_left_out_of_latency_and_the_time_limit():
    replies = iter([Fault.rate_limit(2)])
    with serve(lambda request: next(replies, "yes")) as provider:
        result = search(provider, count=3, concurrency=1, limits=Limits(seconds=1.9))
    limited, retried = provider.ledger[:2]
    assert retried.started - limited.ended >= 1.95
    assert result.best.score == 1
    assert max(trial.latency for trial in result.trials) < 1.5


def test_concurrency_adapts_to_a_rate_limit_and_other_providers_go_on():
    serving = 0

    async def two_at_a_time(request):
        nonlocal serving
        if serving >= 2:
            return Fault.rate_limit(0.05)
        serving += 1
        await asyncio.sleep(0.15)
        serving -= 1
        return "yes"

    with serve(two_at_a_time) as slow, Provider(lambda request: "yes", prices=PRICES) as quick:
        result = search(slow, count=40, models={"agent": [slow.model("weak"), quick.model("strong")]}, concurrency=10)
    served = [entry for entry in slow.ledger if entry.fault is None]
    assert [combo.trials for combo in result.combos] == [40, 40] and len(served) == 40
    assert len(slow.ledger) - len(served) < 30
    assert sum(entry.ended < quick.ledger[-1].ended for entry in served) < 25


def test_a_thread_that_outlives_its_trial_is_refused():
    go, outcomes, threads = threading.Event(), [], []

    def later():
        go.wait()
        try:
            outcomes.append(ask(provider, "too late"))
        except Exception as error:
            outcomes.append(str(error))

    def agent(question):
        if threads:
            go.set()
            threads[0].join()
        else:
            threads.append(threading.Thread(target=later))
            threads[0].start()
        return ask(provider, question)

    with serve() as provider:
        search(provider, agent, 2, concurrency=1)
    assert "has ended" in outcomes[0]
    assert len(provider.ledger) == 2


def test_a_call_outside_any_trial_stops_the_search():
    inside, done = threading.Event(), threading.Event()

    def bystander():
        inside.wait()
        ask(provider, "stray")
        done.set()

    def agent(question):
        inside.set()
        done.wait()
        return two_roles(provider)(question)

    with serve() as provider, pytest.raises(rolecast.UsageError, match="outside any trial") as stopped:
        threading.Thread(target=bystander).start()
        search(provider, agent, 1, models={"solver": [provider.model("weak")]})
    result = stopped.value.result
    assert [entry.model for entry in provider.ledger] == ["base", "base", "weak"]
    assert result.spent == pytest.approx(provider.billed - provider.ledger[0].cost)


def test_a_key_that_the_agents_error_quotes_is_not_stored(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "made-up-0123456789")

    def agent(question):
        ask(provider, question)
        raise ValueError("404 for url '/files?key=made-up-0123456789'")

    with serve() as provider:
        result = search(provider, agent, 1)
    assert result.trials[0].error == "ValueError: 404 for url '/files?key=[key]'"


def test_an_agent_that_always_raises_is_told_why():
    with serve() as provider:
        broken = search(provider, lambda question: {}[ask(provider, question)])
        flaky = search(provider, lambda question: {"q0": "yes"}[ask(provider, question) and question])
    assert any("No trial succeeded" in note and "KeyError: 'yes'" in note for note in broken.notes)
    assert "No trial succeeded" not in str(flaky)


@pytest.mark.parametrize("alone", [False, True])
def test_a_model_that_refuses_every_call_is_incompatible_and_has_no_score(alone):
    def script(request):
        is_refused = request.model == "weak" or (request.model, request.prompt) == ("strong", "q0")
        return Fault.rejected("This model takes no prompts in English.") if is_refused else "yes"

    with serve(script) as provider:
        result = search(provider, count=8, models={"agent": both(provider)[: 2 - alone]}, baseline=True)
    weak = by_model(result)["weak"]
    assert (weak.score, weak.interval, weak.failures) == (None, None, 8)
    assert "takes no prompts in English" in weak.incompatible
    assert "incompatible" in result.details() and "takes no prompts in English" in result.report().read_text()
    if alone:
        assert (result.verdict, result.best) == ("keep", None)
        assert "no candidate could take the agent's calls" in result.to_dict()["summary"]
    else:
        assert (result.best.score, result.best.incompatible) == (7 / 8, None)
        assert "1 trial failed and scored 0" in " ".join(result.details().split())
