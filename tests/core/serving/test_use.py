import asyncio
import contextvars
import gc
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

import rolecast
from core.serving.helpers import (
    ask,
    async_solver,
    client_of,
    graph_of,
    models_called,
    request,
    search,
    solver,
    two_roles,
)
from rolecast import CallRefused, Model, Price, RolecastWarning, UsageError, use
from rolecast._adapters import Usage
from rolecast._engine.calls.scope import process_scopes
from rolecast._serving import runs
from rolecast.testing import Fault, Reply


def test_a_block_swaps_its_roles_and_leaves_nothing_behind(provider):
    agent = two_roles(provider)
    with use({"solver": "strong"}) as deployment:
        assert agent("q") == agent("q") == ("written", "strong")
    assert deployment.combo == {"solver": "strong"}
    assert agent("q") == ("written", "written")
    assert len(provider.ledger) == 6
    assert list(Path().iterdir()) == []


def test_an_installed_deployment_needs_no_reference_to_it(provider):
    use({"solver": "strong"}).install()
    gc.collect()
    try:
        assert solver(provider)("q") == "strong"
    finally:
        process_scopes.clear()


def test_threads_share_deployments_without_mixing_them(provider):
    agent, everyone_inside = solver(provider), threading.Barrier(9, timeout=60)
    deployments = {"weak": use({"solver": "weak"}), "strong": use({"solver": "strong"}), "written": use({})}

    def serve(name):
        with deployments[name]:
            everyone_inside.wait()
            inside = agent("q")
        return inside, agent("q")

    names = list(deployments) * 3
    with ThreadPoolExecutor(9) as pool:
        assert list(pool.map(serve, names)) == [(name, "written") for name in names]


def test_tasks_share_a_deployment_and_leave_it_in_any_order(provider):
    agent, deployment = async_solver(provider), use({"solver": "strong"})

    async def serve(calls):
        with deployment:
            inside = {await agent("q") for _ in range(calls)}
        return inside, await agent("q")

    async def main():
        return await asyncio.gather(*map(serve, (1, 3, 2)))

    assert asyncio.run(main()) == [({"strong"}, "written")] * 3


def test_a_block_may_be_closed_from_another_context(provider):
    deployment = use({"solver": "strong"})
    contextvars.copy_context().run(deployment.__enter__)
    contextvars.copy_context().run(deployment.__exit__, None, None, None)
    assert solver(provider)("q") == "written"


def test_install_reaches_threads_that_already_exist_and_a_block_overrides_it(provider):
    agent = solver(provider)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(agent, "q").result() == "written"
        deployment = use({"solver": "strong"}).install().install()
        try:
            assert pool.submit(agent, "q").result() == "strong"
            with use({"solver": "weak"}):
                assert agent("q") == "weak"
        finally:
            deployment.uninstall()
        deployment.uninstall()
        assert pool.submit(agent, "q").result() == "written"


@pytest.mark.parametrize("make", [solver, async_solver])
@pytest.mark.parametrize("on_loop", [False, True])
def test_a_run_has_its_own_id_output_and_cost(provider, make, on_loop):
    agent, deployment = make(provider), use({"solver": provider.model("strong")})

    async def together():
        return await asyncio.gather(*(deployment.arun(agent, "q" * 40 * n) for n in (1, 2, 3)))

    runs = asyncio.run(together()) if on_loop else [deployment.run(agent, "q" * 40 * n) for n in (1, 2, 3)]
    assert len({run.id for run in runs}) == 3
    assert all((run.output, run.combo) == ("strong", {"solver": "strong"}) and run.latency > 0 for run in runs)
    assert [run.cost for run in runs] == pytest.approx(sorted(entry.cost for entry in provider.ledger))


def test_an_unknown_price_stays_unknown_and_prices_supplies_it(provider):
    agent = two_roles(provider)
    assert use({"solver": provider.model("strong")}).run(agent, "q").cost is None
    before = provider.billed
    run = use({"solver": "strong"}, prices=provider.prices).run(agent, "q", id="request-7")
    assert (run.id, run.cost) == ("request-7", pytest.approx(provider.billed - before))


def test_start_makes_a_run_of_a_stream(provider):
    client = client_of(provider)
    with use({"agent": provider.model("strong")}).start(budget=1) as run:
        chunks = client.chat.completions.create(**request("q", stream=True))
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "strong"
        assert rolecast.budget_left() == pytest.approx(1 - provider.billed)
    assert run.cost == pytest.approx(provider.billed)


def test_a_budget_caps_each_run_and_the_agent_sees_what_is_left(provider):
    provider.script = lambda request: Reply("ok", usage=Usage(10, 100))
    call, deployment, seen = solver(provider, max_tokens=100), use({"solver": provider.model("strong")}), []

    def spendthrift(text):
        while True:
            seen.append(rolecast.budget_left())
            call(text)

    for count in (1, 2):
        with pytest.raises(CallRefused, match="budget"):
            deployment.run(spendthrift, "q", budget=0.01)
        assert provider.billed == pytest.approx(count * 4 * 0.0021)
    assert seen == pytest.approx([0.01 - n * 0.0021 for n in range(5)] * 2)
    assert deployment.run(lambda _: rolecast.budget_left(), "q").output is None


def test_parallel_calls_stay_under_the_cap(provider):
    provider.script = lambda request: Reply("ok", usage=Usage(10, 100), delay=0.02)
    call = solver(provider, max_tokens=100)

    def fan_out(text):
        with ThreadPoolExecutor(8) as pool:
            return [job.exception() is None for job in [pool.submit(call, text) for _ in range(8)]]

    run = use({"solver": provider.model("strong")}).run(fan_out, "q", budget=0.01)
    assert sum(run.output) == 4
    assert run.cost == pytest.approx(provider.billed)


def test_one_huge_answer_does_not_refuse_later_runs(provider):
    provider.script = lambda request: Reply("ok", usage=Usage(10, 100_000 if request.prompt == "huge" else 10))
    agent, deployment = solver(provider), use({"solver": provider.model("strong")})
    assert deployment.run(agent, "huge", budget=0.5).cost > 0.5
    assert deployment.run(agent, "small", budget=0.5).output == "ok"


def test_a_budget_needs_prices_before_anything_is_sent(provider):
    deployment = use({"planner": provider.model("weak"), "solver": Model("unpriced", base_url=provider.base_url)})
    with pytest.raises(UsageError, match="No price is known for unpriced"):
        deployment.run(two_roles(provider), "q", budget=1)
    assert not provider.ledger


def test_the_sdk_keeps_its_own_retries(provider):
    answers = iter([Fault.rate_limit(0.01), "second try"])
    provider.script = lambda request: next(answers)
    with use({"agent": "strong"}):
        assert ask(client_of(provider, max_retries=1), "q") == "second try"


def test_an_agents_error_reaches_the_caller(provider):
    provider.script = lambda request: Fault.rejected("too long")
    with pytest.raises(openai.BadRequestError, match="too long"):
        use({"solver": "strong"}).run(solver(provider), "q")
    assert not rolecast.plugin.active()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": {"solver": "openai:gpt-5-mini"}}, "OPENAI_API_KEY"),
        ({"source": {"solver": ["weak", "anthropic:claude-haiku-4-5"]}}, "ANTHROPIC_API_KEY"),
        ({"source": {"solver": "opnai:gpt-5"}}, "Role 'solver'.*openai:gpt-5"),
        ({"source": {"solver": []}}, "empty"),
        ({"source": ["weak"]}, "use takes"),
        ({"source": {}, "prices": {"weak": 3}}, "rolecast.Price"),
        ({"source": {}, "recheck": -1}, "recheck"),
        ({"source": {}, "combo": "baseline"}, "Pass the result"),
        ({"source": {"solver": "weak"}, "models": {"solver": "strong"}}, "is a role"),
    ],
)
def test_bad_arguments_are_refused_at_use(arguments, message):
    with pytest.raises(UsageError, match=message):
        use(**arguments)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"budget": -1}, "0 or more"), ({"id": 7}, "must be text"), ({"budgt": 1}, "only its input, not budgt")],
)
def test_bad_arguments_are_refused_at_run(keywords, message):
    with pytest.raises(UsageError, match=message):
        use({}).run(str.upper, "q", **keywords)


def test_a_role_that_no_longer_exists_is_reported_once(provider):
    agent, deployment = two_roles(provider), use({"plannner": "weak", "solver": "strong"})
    with pytest.warns(RolecastWarning, match="'plannner'.*Did you mean 'planner'") as caught:
        for _ in range(2):
            with deployment:
                agent("q")
    assert [warning.category for warning in caught].count(RolecastWarning) == 1


def test_a_marked_role_on_a_rare_branch_is_reported_only_after_many_calls(provider, monkeypatch):
    monkeypatch.setattr(runs, "PATIENCE", 3)
    rolecast.role("rare branch")
    agent, deployment = solver(provider), use({"rare branch": "weak", "solver": "strong"})
    with warnings.catch_warnings(action="error", category=RolecastWarning):
        deployment.run(agent, "q")
        deployment.run(agent, "q")
    with pytest.warns(RolecastWarning, match="rare branch"):
        deployment.run(agent, "q")


def test_a_graph_runs_as_it_is_with_its_own_checkpointer(provider):
    from langgraph.checkpoint.memory import InMemorySaver

    graph, config = graph_of(provider, InMemorySaver()), {"configurable": {"thread_id": "customer-1"}}
    deployment = use({"planner": provider.model("weak"), "solver": provider.model("strong")})
    first = deployment.run(graph, {"question": "q"}, config=config)
    second = asyncio.run(deployment.arun(graph, {"question": "q"}, config=config, budget=1))
    assert second.output == {"question": "q", "plan": "weak", "answer": "strong", "visits": 2}
    assert graph.get_state(config).values == second.output
    assert first.cost + second.cost == pytest.approx(provider.billed)


def test_a_node_that_no_longer_exists_is_reported_before_any_call(provider):
    graph, deployment = graph_of(provider), use({"planer": "weak", "solver": "strong"})
    with pytest.raises(UsageError, match="Did you mean 'planner'"):
        deployment.check(graph)
    assert not provider.ledger
    with pytest.warns(RolecastWarning, match="Did you mean 'planner'") as caught:
        assert deployment.run(graph, {"question": "q"}).output["answer"] == "strong"
    assert [warning.category for warning in caught].count(RolecastWarning) == 1


@pytest.mark.parametrize("as_run", [False, True])
def test_a_deployment_inside_a_search_yields_to_it_and_is_metered(provider, as_run):
    inner, costs = two_roles(provider), []
    deployment = use({"planner": "judge", "solver": "judge"}, prices=provider.prices)

    def agent(text):
        if as_run:
            run = deployment.run(inner, text, budget=1)
            costs.append(run.cost)
            return run.output[1]
        with deployment:
            return inner(text)[1]

    result = search(agent, models={"solver": [provider.model("weak"), provider.model("strong")]})
    assert (result.best.combo, result.best.score) == ({"solver": "strong"}, 1)
    assert result.baseline.combo == {"planner": "judge", "solver": "judge"}
    assert "written" not in models_called(provider)
    assert result.spent == pytest.approx(provider.billed)
    assert not as_run or sum(costs) == pytest.approx(sum(trial.cost for trial in result.trials))


def test_a_run_inside_a_run_counts_against_both_budgets(provider):
    provider.script = lambda request: Reply("ok", usage=Usage(10, 100))
    call, inner = solver(provider, max_tokens=100), use({"solver": provider.model("strong")})

    def until_refused(text):
        with pytest.raises(CallRefused):
            for _ in range(20):
                call(text)

    def agent(text):
        return [len(inner.run(until_refused, text, budget=cap).calls) for cap in (0.002, 1)]

    run = use({}).run(agent, "q", budget=0.01)
    assert run.output == [1, 3]
    assert run.cost == pytest.approx(provider.billed)


def test_a_run_inside_a_trial_has_the_trials_threads():
    async def inner(text):
        return await asyncio.to_thread(lambda: threading.current_thread().name)

    async def agent(text):
        return (await use({}).arun(inner, text)).output

    with pytest.warns(RolecastWarning, match="never called"):
        result = rolecast.optimize(agent, dataset=[("q", "rolecast-trial")], models={"agent": ["a"]}, score="exact")
    assert result.baseline.score == 1


def test_spans_name_the_run_and_its_combo(provider, monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    tracing, spans = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracing)
    feedback = rolecast.Feedback("feedback.sqlite", goal=rolecast.Goal())
    deployment = use({"solver": Model("strong", price=Price(1, 1))}, rollout=0.05, feedback=feedback)
    feedback.overrule("adopted")
    run = deployment.run(solver(provider), "q")
    by_name = {span.name: span for span in spans.get_finished_spans()}
    call = by_name["chat strong"]
    assert (call.attributes["rolecast.run"], call.attributes["rolecast.combo"]) == (run.id, "solver=strong")
    assert call.attributes["rolecast.side"] == by_name["run"].attributes["rolecast.side"] == "proposal"
    assert call.parent.span_id == by_name["role solver"].context.span_id
