"""A search makes trials wait only where that protects the budget. Answers and prices are simulated."""

import gc
import threading
import weakref

import pytest

import rolecast
from core.engine.search.helpers import ask, billed_as, search, serve
from rolecast._engine.calls.scope import current_scope


def charging(dollars, together, seen):
    """An agent whose runs with these numbers end only if they are all in flight at once."""
    barrier = threading.Barrier(len(together), timeout=10)

    def agent(question):
        rolecast.model_for("agent")
        seen.append(question)
        if len(seen) in together:
            barrier.wait()
        rolecast.charge(dollars)
        return "yes"

    return agent


def test_a_cheap_baselines_second_and_third_runs_go_side_by_side():
    with serve() as provider:
        result = search(provider, charging(0.001, (2, 3), []), selector="auto", baseline=True)
    assert {trial.status for trial in result.trials} == {"ok"}


def test_a_dear_baseline_gives_way_to_the_candidates_after_one_run():
    runs = []

    def agent(question):
        runs.append(rolecast.model_for("agent"))
        rolecast.charge(0.001 if runs[-1] else 0.9)
        return "yes"

    with serve() as provider:
        search(provider, agent, selector="auto", baseline=True, budget=5, concurrency=1)
    assert runs[0] is None and runs[1] is not None


def test_a_continued_study_knows_what_a_trial_takes_and_starts_at_full_width(monkeypatch, tmp_path):
    monkeypatch.setattr("rolecast._engine.search.trials._FIRST_TRIAL_ALONE", 1000)
    seen = []
    agent = charging(0.001, (3, 4), seen)
    with serve() as provider:
        search(provider, agent, 2, study="pace", store=tmp_path)
        result = search(provider, agent, 4, study="pace", store=tmp_path)
    assert [trial.status for trial in result.trials] == ["ok"] * 4


@pytest.mark.parametrize("baseline", [False, True])
def test_a_budget_for_a_few_slow_trials_is_not_spread_over_a_crowd_that_none_can_finish(baseline):
    def agent(question):
        return [ask(provider, f"{question} {step}" + "x" * 4000, "weak", max_tokens=600) for step in range(12)][-1]

    with serve(lambda request: billed_as("yes", 1000, 500), latency=0.15) as provider:
        result = search(provider, agent, 40, baseline=baseline, budget=0.15, concurrency=20)
    assert len(result.trials) >= 5  # Each takes $0.024.
    assert provider.billed <= 0.15


def test_a_slow_first_trial_does_not_hold_up_the_others_under_an_ample_budget():
    barrier = threading.Barrier(20, timeout=30)

    def agent(question):
        answer = ask(provider, question)
        barrier.wait()
        return answer

    with serve() as provider:
        result = search(provider, agent, 20, budget=5, concurrency=20)
    assert [trial.status for trial in result.trials] == ["ok"] * 20


def test_money_that_no_trial_was_billed_does_not_keep_free_trials_waiting():
    """With no labels, today's agent is paid for the expected answers."""
    seen, barrier = [], threading.Barrier(4, timeout=10)

    def agent(question):
        if rolecast.model_for("agent") is None:
            rolecast.charge(0.1)
        else:
            seen.append(question)
            if len(seen) > 16:
                barrier.wait()
        return "yes"

    with serve() as provider:
        result = search(provider, agent, dataset=list(range(20)), budget=5, concurrency=4)
    assert [trial.status for trial in result.trials] == ["ok"] * 20


def test_a_trial_is_freed_without_the_garbage_collector():
    trials = []

    def agent(question):
        trials.append(weakref.ref(current_scope().run.supervisor))
        return ask(provider, question)

    with serve() as provider:
        ask(provider, "first")  # Importing the SDK's parts leaves cycles that hold the caller's frames.
        gc.disable()
        try:
            search(provider, agent, 6, concurrency=1)
            assert [trial() for trial in trials[1:4]] == [None] * 3
        finally:
            gc.enable()


@pytest.fixture
def thresholds():
    before = gc.get_threshold()
    yield before
    gc.set_threshold(*before)


def threshold_in_a_search(meanwhile=lambda: None):
    seen = []

    def agent(question):
        rolecast.model_for("agent")
        seen.append(gc.get_threshold()[0])
        meanwhile()

    with serve() as provider:
        search(provider, agent, 1)
    return seen[0]


def test_the_garbage_collector_allows_for_trials_in_flight_only_while_the_search_runs(thresholds):
    assert threshold_in_a_search() > thresholds[0]
    assert gc.get_threshold() == thresholds


def test_the_applications_own_setting_of_the_garbage_collector_stands(thresholds):
    threshold_in_a_search(lambda: gc.set_threshold(0))
    assert threshold_in_a_search() == gc.get_threshold()[0] == 0
