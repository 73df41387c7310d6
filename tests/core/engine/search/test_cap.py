"""The budget against the provider's own ledger, where usage is lost or can't be foreseen."""

import itertools
import math
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import rolecast
from core.engine.search.helpers import PRICES, ask, billed_as, both, client, search, serve
from rolecast import Limits, Model, Price, Store
from rolecast._engine.calls.pay import Attempt
from rolecast.testing import Fault, Provider, Reply

IMAGES = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}] * 4

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("rolecast._engine.calls.pay.FIRST_BACKOFF", 0.001)


def thought(**options):
    """About $0.006 on the weak model, whose worst case at 4,000 tokens is about $0.008."""
    return Reply("yes because of " + "this" * 2996, **options)


def first_word(provider, question, **options):
    messages = [{"role": "user", "content": question}]
    create = client(provider.base_url).chat.completions.create
    with create(model="base", messages=messages, stream=True, **options) as stream:
        next(stream)
    return "yes"


@pytest.mark.parametrize(
    ("reply", "call", "options"),
    [
        (thought(chunk_delay=60), first_word, {}),
        (thought(delay=60), ask, {"timeout": 0.2}),
        (Fault.reset(thought()), ask, {}),
        (Fault.cut_stream(thought()), ask, {"stream": True}),
        (Fault.cut_stream(thought()), ask, {}),
    ],
    ids=["closed early", "timed out", "reset", "cut stream", "cut body"],
)
def test_a_call_whose_usage_never_arrives_stays_against_the_cap(reply, call, options):
    with serve(lambda request: reply) as provider:
        # With the limit in its params, a model's stream isn't held back until the first word.
        settings = {"models": {"agent": [provider.model("weak", params={"max_tokens": 4000})]}, "budget": 0.05}
        result = search(provider, lambda question: call(provider, question, **options), 40, study="s", **settings)
        again = search(provider, lambda question: call(provider, question, **options), 40, study="s", **settings)
    assert result.spent < 0.001 < provider.billed <= result.spent + result.unconfirmed <= 0.05
    assert (result.stop_reason, again.unconfirmed) == ("budget", result.unconfirmed)
    assert result.unconfirmed == Store().studies()[0].unconfirmed == result.to_dict()["unconfirmed"] > 0.04
    assert "usage never arrived may have been billed $0.0" in " ".join(result.details().split())


def test_lost_usage_is_shown_without_a_budget_too():
    with serve(lambda request: thought(chunk_delay=60)) as provider:
        result = search(provider, lambda question: first_word(provider, question), 2)
    assert result.spent < provider.billed <= result.spent + result.unconfirmed


@pytest.mark.parametrize(
    ("fault", "held"),
    [(Fault.server_error(), 0), (Fault.rate_limit(0), 0), (Fault.rejected(), 0), (Fault.server_error(504), 1)],
    ids=["500", "429", "400", "504"],
)
def test_only_what_the_provider_plainly_refused_is_released(fault, held):
    faults = [fault]
    with serve(lambda request: faults.pop() if faults else thought()) as provider:
        result = search(provider, lambda question: ask(provider, question, max_tokens=4000), 2, budget=1)
    assert result.spent == pytest.approx(provider.billed)
    assert result.unconfirmed == pytest.approx(held * 0.008, rel=0.05)


def test_a_call_that_never_connected_is_released():
    with serve() as provider, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        model = Model("weak", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        result = search(provider, count=1, models={"agent": [model]}, budget=1)
    assert (result.trials[0].status, result.spent, result.unconfirmed) == ("unavailable", 0, 0)


def test_a_late_answer_replaces_its_reservation():
    second_trial = threading.Event()

    def script(request):
        if len(provider.ledger) > 1:
            second_trial.set()
        second_trial.wait(30)
        return thought()

    with serve(script) as provider:
        result = search(provider, count=2, concurrency=1, limits=Limits(seconds=1))
    assert result.trials[0].cause == "time limit"
    assert (result.spent, result.unconfirmed) == (pytest.approx(provider.billed), 0)


@pytest.mark.parametrize("long_by", ["effort", "role", "step"])
def test_short_answers_do_not_let_in_a_crowd_of_long_ones(long_by):
    def script(request):
        long = request.body["reasoning_effort"] == "high" if long_by == "effort" else "write" in request.prompt
        return Reply("yes", reasoning=20_000, delay=0.1) if long else "yes"

    def agent(question):
        for step in ("route", "write"):
            with rolecast.role(f"agent/{step}" if long_by == "role" else "agent"):
                answer = ask(provider, f"{step} {question}")
        return answer

    with serve(script) as provider:
        models = [provider.model("weak", params={"reasoning_effort": each}, label=each) for each in ("low", "high")]
        result = search(provider, agent, 40, models={"agent": models}, budget=0.2)
    assert 0.15 < provider.billed <= 0.2 and result.stop_reason == "budget"


def test_a_fan_out_of_long_answers_buys_some_whole_ones():
    def agent(question):
        with ThreadPoolExecutor(20) as pool:
            return [pool.submit(ask, provider, f"write {number}") for number in range(20)]

    with serve(lambda request: Reply("yes", reasoning=20_000)) as provider:
        run = rolecast.use({"agent": provider.model("weak")}).run(agent, "q", budget=0.15)
    assert {job.result() for job in run.output if not job.exception()} == {"yes"}
    assert 0.1 < provider.billed <= 0.15


def test_an_agent_that_keeps_closing_long_unbounded_streams_keeps_to_the_cap():
    with serve(lambda request: Reply("yes because " + "of" * 60_000, chunk_delay=60)) as provider:
        result = search(provider, lambda question: first_word(provider, question), 40, budget=0.1, concurrency=1)
    assert 0.085 < provider.billed <= 0.1 and result.stop_reason == "budget"


@pytest.mark.parametrize("name", ["gpt-4o-mini", "unlisted"])
def test_images_keep_to_the_cap(name):
    def script(request):
        return billed_as("yes", 4 * 25_501, 50, delay=0.1) if "image_url" in str(request.body) else "yes"

    def agent(question):
        ask(provider, question, max_tokens=100)
        return ask(provider, [{"type": "text", "text": question}, *IMAGES], max_tokens=100)

    with Provider(script, prices={name: Price(1, 10)}) as provider:
        search(provider, agent, 40, models={"agent": [provider.model(name)]}, budget=1)
    assert 0.8 < provider.billed <= 1


def test_an_image_with_no_documented_limit_is_presumed_large():
    with Provider(lambda request: billed_as("yes", 4 * 25_501, 50), prices={"unlisted": Price(1, 10)}) as provider:
        model, agent = provider.model("unlisted"), lambda question: ask(provider, IMAGES, max_tokens=100)
        result = search(provider, agent, models={"agent": [model]}, budget=0.1)
        assert not provider.ledger and "images with no documented limit" in result.notes[0]
        with pytest.raises(rolecast.CallRefused, match="images with no documented limit"):
            rolecast.use({"agent": model}).run(agent, "q", budget=0.1)


def test_a_dearer_service_tier_is_reserved_at_its_own_price():
    def limit(**options):
        def agent(question):
            return ask(provider, question, **options)

        search(provider, agent, 1, models={"agent": ["gpt-5"]}, prices={}, budget=0.02)
        return provider.ledger[-1].request.max_tokens

    with Provider(lambda request: "yes") as provider:
        assert limit(service_tier="priority") < 1000 < limit() < 2000


def test_a_server_that_ignores_the_limit_is_believed_and_the_overshoot_reported():
    with serve(lambda request: billed_as("yes", 0, 100_000)) as provider:
        result = search(provider, count=20, budget=0.05)
    assert (len(provider.ledger), result.best.score) == (1, 1)
    assert result.overshoot == result.to_dict()["overshoot"] == pytest.approx(0.15)
    assert "$0.15 over the budget" in " ".join(result.details().split())


def test_in_production_each_retry_of_a_timeout_stays_against_the_runs_cap():
    with serve(lambda request: thought(delay=60)) as provider:
        patient = openai.OpenAI(base_url=provider.base_url, api_key="key", timeout=0.2, max_retries=9)

        def agent(question):
            patient.chat.completions.create(model="x", max_tokens=4000, messages=[{"role": "user", "content": "q"}])

        with pytest.raises(rolecast.CallRefused, match="usage never arrived"):
            rolecast.use({"agent": provider.model("weak")}).run(agent, "q", budget=0.02)
    assert 0 < provider.billed <= 0.02


def test_an_agent_that_always_raises_stops_the_search_early():
    def agent(question):
        return ask(provider, question).no_such_attribute

    with serve() as provider, pytest.raises(rolecast.SearchError, match=r"same way.*no_such_attribute") as raised:
        search(provider, agent, 300, models={"agent": both(provider)}, baseline=True, budget=5, concurrency=4)
    assert len(provider.ledger) <= 50
    assert raised.value.result.spent == pytest.approx(provider.billed)


def test_an_agent_that_always_raises_stops_a_search_without_labels_too():
    def agent(question):
        return ask(provider, question).no_such_attribute

    with serve() as provider, pytest.raises(rolecast.SearchError, match="no_such_attribute"):
        search(provider, agent, dataset=[f"q{number}" for number in range(300)], baseline=True, concurrency=4)
    assert len(provider.ledger) <= 70


@pytest.mark.parametrize("works", ["one combo", "later trials", "all but the baseline", "never, for two reasons"])
def test_a_search_goes_on_unless_every_trial_fails_alike(works):
    runs = itertools.count()

    def agent(question):
        models, run = [rolecast.model_for(role) for role in "ab"], next(runs)
        labels = [model and model.label for model in models]
        if works == "never, for two reasons":
            raise (KeyError, ValueError)[run % 2]
        passes = {"one combo": labels == ["judge", "strong"], "later trials": run > 25}.get(works, all(labels))
        return {True: "yes"}[passes]

    with serve() as provider:
        models = {role: [provider.model(name) for name in PRICES] for role in "ab"}
        result = search(provider, agent, 10, models=models, baseline=True, concurrency=1)
    assert result.stop_reason == "finished"
    assert sum(trial.name is None for trial in result.trials) == 160


@pytest.mark.parametrize("step", ["__init__", "_price"], ids=["before it is sent", "before it is booked"])
def test_a_call_whose_thread_stalls_while_the_search_stops_is_not_lost_from_the_bill(monkeypatch, step):
    stalled, returned, original = threading.Event(), threading.Event(), getattr(Attempt, step)

    def stalling(*args, **kwargs):
        stalled.set()
        time.sleep(0.3)
        return original(*args, **kwargs)

    def agent(question):
        if question == "q1":
            return stalled.wait(30)
        try:
            return ask(provider, question)
        finally:
            returned.set()

    monkeypatch.setattr(Attempt, step, stalling)
    with serve() as provider:
        with pytest.raises(rolecast.SearchError, match="scorer failed") as stop:
            search(provider, agent, 2, score=lambda expected, output: 1 / 0, budget=math.inf, concurrency=2)
        assert returned.wait(30)
    assert stop.value.result.spent == pytest.approx(provider.billed)
