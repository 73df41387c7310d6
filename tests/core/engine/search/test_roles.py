import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

import rolecast
from core.engine.search.helpers import ask, async_asker, both, by_model, keywords, questions, search, serve, two_roles
from rolecast import Model, RolecastWarning, UsageError, role


def naming(request):
    return request.model


def test_a_plain_list_finds_the_roles_by_running_the_baseline():
    with serve(naming) as provider:
        result = search(provider, two_roles(provider), 5, models=both(provider), baseline=True)
    assert set(by_model(result)) == {"weak+weak", "weak+strong", "strong+weak", "strong+strong"}
    assert result.baseline.combo == {"planner": "base", "solver": "base"}
    assert result.baseline.trials == 5
    assert result.spent == pytest.approx(provider.billed)


def test_a_role_that_only_a_candidate_leads_to_joins_the_search():
    def agent(question):
        if ask(provider, question) == "weak":
            with role("critic"):
                return ask(provider, "check")
        return ""

    with serve(naming) as provider:
        result = search(provider, agent, models=[provider.model("weak")])
    assert {(trial.combo["critic"], trial.output) for trial in result.trials} == {
        ("as written", "base"),
        ("weak", "weak"),
    }
    assert result.baseline is None and not [note for note in result.notes if "first appeared" in note]


@pytest.mark.parametrize("selector", ["auto", "brute_force"])
def test_a_late_role_joins_and_no_trial_is_lost_or_bought_again(selector):
    def agent(question):
        if question not in seen:
            seen.append(question)
        answer = ask(provider, question)
        return role("late")(ask)(provider, f"check {question}") if seen.index(question) >= 4 else answer

    seen = []
    options = {"study": "s", "store": "store", "selector": selector, "baseline": True, "concurrency": 1, "cache": False}
    with serve(naming) as provider:
        result = search(provider, agent, 8, models=both(provider), allow_changes=True, **options)
        bought = len(provider.ledger)
        again = search(provider, agent, 8, models=both(provider), allow_changes=True, **options)
    runs = [(trial.name, str(trial.combo), trial.datapoint) for trial in result.trials]
    assert len(runs) == len(set(runs)) and sum(len(trial.calls) for trial in result.trials) == bought
    assert {trial.combo["late"] for trial in result.trials if not trial.name} >= {"weak", "as written"}
    assert list(again.trials)[: len(runs)] == list(result.trials)


def test_roles_that_are_made_up_in_every_run_stop_joining(monkeypatch):
    monkeypatch.setattr("rolecast._engine.search.search._ENOUGH_ROLES", 4)

    def agent(question):
        return role(f"worker {question}")(ask)(provider, question)

    with serve(naming) as provider, pytest.warns(RolecastWarning, match="no more roles could join"):
        result = search(provider, agent, 6, models=[provider.model("weak")], concurrency=1)
    assert len(result.best.combo) == 4


def test_the_innermost_role_wins_and_a_path_covers_its_children():
    @role("outer")
    def agent(question):
        answers = [ask(provider, "1")]
        for name in ("outer/child", "outer/named", "unnamed"):
            with role(name):
                answers.append(ask(provider, name))
        return [*answers, ask(provider, "2")]

    with serve(naming) as provider:
        result = search(provider, agent, 1, models={"outer": ["weak"], "outer/named": ["strong"]})
    assert result.trials[0].output == ["weak", "weak", "strong", "base", "weak"]
    assert set(result.best.role_costs) == {"outer", "outer/named", "unnamed"}


def test_a_generator_keeps_its_role_to_itself():
    @role("inner")
    def produce():
        yield ask(provider, "1")
        yield ask(provider, "2")

    @role("inner")
    async def produce_async():
        yield await aask("1")
        yield await aask("2")

    async def async_agent(question):
        return [[item, await aask("between")] async for item in produce_async()]

    with serve(naming) as provider:
        aask = async_asker(provider)
        for agent in (lambda question: [[item, ask(provider, "between")] for item in produce()], async_agent):
            result = search(provider, agent, 1, models={"inner": ["strong"], "agent": ["weak"]})
            assert result.trials[0].output == [["strong", "weak"]] * 2


@pytest.mark.parametrize("way", ["thread", "own pool", "shared pool", "ThreadPool", "asyncio.run"])
def test_calls_from_the_agents_threads_belong_to_its_trial_and_role(way):
    def elsewhere(call):
        if way == "thread":
            answers = []
            thread = threading.Thread(target=lambda: answers.append(call()))
            thread.start(), thread.join()
            return answers[0]
        if way == "asyncio.run":

            async def main():
                return await asyncio.get_running_loop().run_in_executor(None, call)

            return asyncio.run(main())
        if way == "shared pool":
            return shared.submit(call).result()
        with ThreadPoolExecutor(1) if way == "own pool" else ThreadPool(1) as pool:
            return next(iter(pool.map(lambda _: call(), [0])))

    def agent(question):
        return [role(name)(elsewhere)(lambda name=name: ask(provider, f"{name} {question}")) for name in "ab"]

    with serve(naming, latency=0.01) as provider, ThreadPoolExecutor(3) as shared:
        result = search(provider, agent, 5, models={"a": both(provider), "b": both(provider)}, cache=False)
        assert shared.submit(rolecast.model_for, "a").result() is None
    assert len(result.trials) == 20
    assert all(trial.output == [trial.combo["a"], trial.combo["b"]] for trial in result.trials)
    assert result.spent == pytest.approx(provider.billed)


@pytest.mark.parametrize("listed", [True, False])
def test_an_agent_may_build_its_calls_from_model_for(listed):
    def agent(question):
        planner, solver = rolecast.model_for("planner"), rolecast.model_for("solver")
        return [ask(provider, "plan", planner.id), ask(provider, "solve", solver.id)]

    with serve(naming) as provider:
        models = both(provider) if listed else {"planner": both(provider), "solver": both(provider)}
        result = search(provider, agent, models=models)
    assert len(result.trials) == 16
    for trial in result.trials:
        assert trial.output == list(trial.combo.values())
        assert [call.role for call in trial.calls] == ["planner", "solver"]


def test_contenders_compete_beside_the_space():
    with serve(lambda request: "yes" if request.model == "strong" else "no") as provider:
        result = search(provider, contenders={"favourite": {"agent": "strong"}})
    assert (result.best.name, result.best.combo) == ("favourite", {"agent": "strong"})


def test_a_misspelt_role_is_an_error_after_a_few_trials():
    with serve() as provider, pytest.raises(UsageError, match="No role 'planer'\\. Did you mean 'planner'"):
        search(provider, two_roles(provider), 200, models={"planer": both(provider)}, concurrency=2)
    assert len(provider.ledger) < 20


def test_a_named_role_that_never_calls_is_reported():
    with serve() as provider, pytest.warns(RolecastWarning, match="'critic' never called"):
        result = search(provider, models={"critic": both(provider)})
    assert "'critic' never called" in str(result)


def test_an_agent_that_calls_no_model_is_an_error_that_shows_its_failure():
    with serve() as provider, pytest.raises(UsageError, match=r"called no model.*ZeroDivisionError"):
        search(provider, lambda question: 1 / 0, models=both(provider))


def test_async_agents_and_scorers_are_awaited_inside_a_running_loop():
    async def score(expected, output, input):
        return output == f"{expected} {input}"

    class Agent:
        async def __call__(self, question):
            return f"{await aask(question)} {question}"

    async def notebook_cell():
        blocking = [search(provider, agent, score=score, store=None) for agent in (Agent(), lambda q: Agent()(q))]
        return [*blocking, await rolecast.aoptimize(Agent(), **keywords(provider, score=score, store=None))]

    with serve() as provider:
        aask = async_asker(provider)
        assert [result.best.score for result in asyncio.run(notebook_cell())] == [1, 1, 1]
    assert len(provider.ledger) == 12


def test_an_agent_that_changes_its_input_does_not_affect_other_trials():
    def agent(history):
        history.append(ask(provider, "q"))
        return len(history)

    with serve() as provider:
        result = search(provider, agent, dataset=[(["q"], 2)], repeats=3)
    assert result.best.score == 1


def test_progress_shows_trials_dollars_and_the_leader(capsys):
    with serve() as provider:
        search(provider, progress=True, budget=2)
    assert "4 trials done, 0 running | $0.0000 of $2 (nominal) | leader: agent=weak (1 on 4)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"models": ["opnai:gpt-5"]}, "Did you mean 'openai:gpt-5'"),
        ({"models": ["openai:gpt-5"]}, "Set the environment variable OPENAI_API_KEY"),
        ({"models": []}, "models is empty"),
        ({"models": {"agent": []}}, r"models\['agent'\] is empty"),
        ({"models": [Model("a", label="x"), Model("b", label="x")]}, "labelled 'x'"),
        ({"dataset": []}, "(?i)empty|no datapoints|no rows"),
        ({"budget": "5"}, "budget, in dollars, must be a finite number"),
        ({"budget": float("nan")}, "finite"),
        ({"budgte": 5}, "Did you mean 'budget'"),
        ({"selector": "brute"}, "No selector 'brute'"),
        ({"executor": "spark"}, "No executor 'spark'"),
        ({"concurrency": 0}, "concurrency must be a whole number"),
        ({"holdout": 20}, "such as 0.2"),
        ({"holdout": 0.001, "dataset": questions(2)}, "sets aside 0 of the 2"),
        ({"goal": {"tolerance": 1}}, "goal must be a Goal"),
        ({"contenders": {"baseline": {}}}, "can't be named"),
    ],
)
def test_bad_input_is_one_clear_error_before_any_call(overrides, message):
    with serve() as provider, pytest.raises(UsageError, match=message):
        search(provider, **overrides)
    assert provider.ledger == []


def test_a_contender_may_name_a_candidate_by_its_label():
    with serve() as provider:
        cheap = rolecast.Model("weak", price=rolecast.Price(1, 2), label="cheap")
        search(provider, models={"agent": [cheap]}, contenders={"mine": {"agent": "cheap"}}, cache=False)
    assert [entry.model for entry in provider.ledger] == ["weak"] * 8
