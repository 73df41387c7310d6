"""Searches that measure something other than their candidates."""

import functools
import random

import pytest

import rolecast
from core.engine.search.helpers import ask, both, questions, search, serve
from rolecast import UsageError, role
from rolecast._extensions.health import SkippedCalls

pytestmark = pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")


def skill(request):
    return "no" if request.model == "weak" else "yes"


def blind_spots(result):
    return rolecast._api.result.analysis_of(result).snapshot.blind_spots


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_cached_agent_stops_the_search_early(labelled, concurrency):
    dataset = questions(100) if labelled else [question for question, _ in questions(100)]
    with serve(skill) as provider, pytest.raises(UsageError, match=r"Role 'agent' .* response cache") as stopped:
        agent = functools.cache(lambda question: ask(provider, question))
        search(provider, agent, dataset=dataset, models=both(provider), baseline=True, concurrency=concurrency)
    assert len(provider.ledger) < 60
    assert "response cache" in blind_spots(stopped.value.result)[0]


def test_a_cache_that_was_filled_before_the_search_is_found():
    with serve(skill, latency=0.05) as provider:
        agent = functools.cache(lambda question: ask(provider, question))
        for question, _ in questions(6)[1:]:
            agent(question)
        with pytest.raises(UsageError, match="response cache"):
            search(provider, agent, 6, models={"agent": both(provider)}, concurrency=20)


@pytest.mark.parametrize("cached", ["planner", "solver"])
def test_a_cache_in_one_role_is_found_and_named(cached):
    def step(name):
        function = role(name)(lambda prompt: ask(provider, f"{name} {prompt}"))
        return functools.cache(function) if name == cached else function

    planner, solver = step("planner"), step("solver")
    with serve(skill) as provider, pytest.raises(UsageError, match=f"Role '{cached}' calls no model"):
        models = {"planner": both(provider), "solver": both(provider)}
        search(provider, lambda q: solver(q + planner(q)), 40, models=models, concurrency=1)
    assert len(provider.ledger) < 60


@pytest.mark.parametrize("branch", ["datapoint", "earlier model", "chance"])
def test_a_role_that_some_branches_skip_is_no_cache(branch):
    coin = random.Random(0)

    def agent(question):
        if question == "q3":
            return "yes"
        route = role("router")(ask)(provider, question)
        needed = {"datapoint": question < "q2", "earlier model": route == "yes", "chance": coin.random() < 0.3}
        return role("expert")(ask)(provider, f"hard {question}") if needed[branch] else route

    with serve(skill) as provider:
        models = {"router": both(provider)[::-1], "expert": both(provider)}
        result = search(provider, agent, 20, models=models, baseline=True, concurrency=1)
    assert (result.stop_reason, list(blind_spots(result))) == ("finished", [])


@pytest.mark.parametrize(("searched", "contender"), [("team", "team/solver"), ("team/solver", "team")])
def test_a_role_that_the_baseline_or_a_contender_calls_by_another_path_is_no_cache(searched, contender):
    with serve() as provider:
        agent = role("team/solver")(lambda question: ask(provider, question))
        others = {"baseline": True, "contenders": {"mine": {contender: provider.model("judge")}}}
        result = search(provider, agent, 14, models={searched: both(provider)}, concurrency=1, **others)
    assert (result.stop_reason, list(blind_spots(result))) == ("finished", [])


@pytest.mark.parametrize("share", [0.05, 0.5, 0.9])
def test_chance_alone_seldom_looks_like_a_cache(share):
    coin, call = random.Random(1), ("audit", "m")

    def alarmed():
        skipped = SkippedCalls()
        return any(skipped.add(number, str(number // 3), [call] * (coin.random() < share)) for number in range(90))

    assert sum(alarmed() for _ in range(200)) <= 1


def test_a_search_that_swaps_nothing_is_blind_until_a_later_run_does():
    def agent(question):
        return role("critic" if question == "q5" else "solver")(ask)(provider, question)

    with serve() as provider:
        for count in (4, 4, 6, 7):
            spots = blind_spots(search(provider, agent, count, models={"critic": both(provider)}, study="s"))
            assert len(spots) == (count == 4)
            assert all("('critic') called a model. Roles that did: solver" in spot for spot in spots)


def test_an_agent_that_shows_no_call_is_stopped_under_a_budget():
    with serve() as provider, pytest.raises(UsageError, match=r"No call was swapped.*model_for") as stopped:
        search(provider, lambda question: "yes", 100, budget=1, concurrency=1)
    assert len(stopped.value.result.trials) == 10


def test_an_agent_that_returns_nothing_is_stopped_early():
    def agent(question):
        ask(provider, question)

    with serve() as provider, pytest.raises(UsageError, match=r"Every output was None.*return its answer"):
        search(provider, agent, dataset=[f"q{n}" for n in range(100)], concurrency=1)
    assert len(provider.ledger) == 16


@pytest.mark.parametrize("empty", [None, "", [], {"answer": " "}])
def test_outputs_that_are_all_empty_are_a_blind_spot(empty):
    with serve() as provider:
        result = search(provider, lambda question: ask(provider, question) and empty, score=lambda *_: 1)
    assert blind_spots(result)[0].startswith(f"Every output was {empty!r}")


def test_an_empty_output_is_fine_if_the_scorer_looks_at_what_the_agent_did():
    written = {}

    def agent(question):
        written[question] = ask(provider, question)

    def score(expected, output, input):
        return written[input] == expected

    with serve(skill) as provider:
        result = search(provider, agent, 10, models={"agent": both(provider)}, score=score, concurrency=1)
    assert (result.best.combo, list(blind_spots(result))) == ({"agent": "strong"}, [])
