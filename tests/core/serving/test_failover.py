import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import rolecast
from core.serving.helpers import ask, async_solver, client_of, graph_of, models_called, request, solver, two_roles
from rolecast import Model, Price, use
from rolecast._serving import policy
from rolecast.testing import Fault, Provider, Reply


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(policy, "time", fake := Clock())
    return fake


def at(provider, name="strong", price=10):
    return Model(name, base_url=provider.base_url, price=Price(price, 2 * price))


def test_the_cheapest_endpoint_is_used_and_a_cheaper_fallback_is_not(provider, spare):
    agent = solver(provider)
    with use(
        {"solver": {"model": at(provider), "endpoints": [at(spare, price=9)], "fallbacks": at(provider, "weak", 1)}}
    ):
        assert [agent("q") for _ in range(3)] == ["strong"] * 3
    assert (len(provider.ledger), len(spare.ledger)) == (0, 3)


def test_in_a_list_other_models_are_fallbacks(provider, spare):
    provider.script = lambda request: Fault.overloaded() if request.model == "strong" else "fallback"
    run = use({"solver": [at(provider), at(provider, "weak", 1), at(spare, price=11)]}).run(solver(provider), "q")
    assert run.output == "strong"
    assert [call.error is None for call in run.calls] == [False, True]


@pytest.mark.parametrize(
    "fault", [Fault.server_error(), Fault.rate_limit(30), Fault.reset(), Fault.quota(), Fault.bad_key()], ids=repr
)
def test_calls_leave_an_endpoint_that_fails_and_return_when_it_recovers(provider, spare, clock, caplog, fault):
    agent, healthy = solver(provider), provider.script
    provider.script = lambda request: fault

    def counts_after(calls):
        assert [agent("q") for _ in range(calls)] == ["strong"] * calls
        return len(provider.ledger), len(spare.ledger)

    with use({"solver": [at(provider), at(spare)]}, recheck=5):
        assert counts_after(5) == (3, 5)
        clock.now = 6
        assert counts_after(3) == (4, 8)
        provider.script = healthy
        assert counts_after(1) == (4, 9)
        clock.now = 12
        assert counts_after(3) == (7, 9)
    assert caplog.text.count("is failing") == 1


def failing(provider, *numbers):
    """The strong model's calls with these numbers get a 500."""
    count = itertools.count()
    provider.script = lambda request: (
        Fault.server_error() if request.model == "strong" and next(count) in numbers else request.model
    )


def test_scattered_failures_move_only_their_own_calls(provider, caplog):
    failing(provider, 0, 2, 3, 5, 6)
    call = solver(provider)
    run = use({"solver": [at(provider), at(provider, "weak")]}).run(lambda q: [call(q) for _ in range(8)], "q")
    assert run.output == ["weak", "strong", "weak", "weak", "strong", "weak", "weak", "strong"]
    assert "is failing" not in caplog.text


@pytest.mark.parametrize("cascade", [False, True])
def test_a_run_names_the_fallback_that_answered_but_not_another_endpoint(provider, spare, cascade):
    failing(provider, 0, 2)
    for other, fallbacks in ((at(spare, "weak"), {"solver": "weak"}), (at(spare), {})):
        combo = {"solver": [at(provider), other]}
        deployment = use(rolecast.Cascade([combo, combo], verify=lambda output: True) if cascade else combo)
        first, second = (deployment.run(solver(provider), "q") for _ in range(2))
        assert (first.combo, first.fallbacks) == ({"solver": other.label}, fallbacks)
        assert (second.combo, second.fallbacks) == ({"solver": "strong"}, {})


@pytest.mark.parametrize("rated_early", [False, True])
def test_a_fallbacks_outcomes_are_not_booked_to_the_primary(provider, clock, rated_early):
    failing(provider, 5, 6, 7)
    feedback, agent = rolecast.Feedback(reference=0.95), solver(provider)
    deployment = use({"solver": [at(provider), at(provider, "weak", 1)]}, feedback=feedback)
    for _ in range(45):
        with deployment.start("q") as run:
            right = agent("q") == "strong"
            if rated_early:
                feedback.record(run.id, right)
        feedback.record(run.id, right)
    assert [(each.combo, each.runs, each.outcomes, each.score) for each in feedback.standings] == [
        ("solver=strong", 5, 5, 1.0),
        ("solver=strong (fell back to solver=weak)", 40, 40, 0.0),
    ]
    assert sum(each.cost * each.runs for each in feedback.standings) == pytest.approx(provider.billed)
    assert not feedback.alerts


def test_a_rejected_request_is_not_sent_on(provider, spare):
    provider.script = lambda request: Fault.rejected("too long")
    with use({"solver": [at(provider), at(spare)]}), pytest.raises(openai.BadRequestError):
        solver(provider)("q")
    assert not spare.ledger


def test_when_all_are_down_the_error_shows_and_the_first_to_return_is_used(provider, spare, clock):
    agent = solver(provider)
    provider.stop(), spare.stop()
    with use({"solver": [at(provider), at(spare)]}):
        with pytest.raises(openai.APIConnectionError):
            agent("q")
        spare.start()
        assert agent("q") == "strong"
    provider.start()


def test_a_fallback_that_cannot_take_the_call_is_passed_over(provider, spare):
    client = client_of(provider)
    provider.script = lambda request: Fault.overloaded()
    deployment = use({"agent": [at(provider), spare.model("judge", "anthropic"), at(spare, "weak")]})
    with deployment, pytest.warns(rolecast.RolecastWarning, match="passed over"):
        assert client.responses.create(model="written", input="q").output_text == "weak"


def test_an_outage_is_remembered_across_uses(provider, spare, clock):
    agent = solver(provider)
    provider.script = lambda request: Fault.overloaded()
    for _ in range(5):
        with use({"solver": [at(provider), at(spare)]}):
            agent("q")
    assert len(provider.ledger) == 3


def test_a_run_stays_where_it_failed_over_to(provider, spare, clock):
    call, healthy = solver(provider), provider.script
    deployment = use({"solver": [at(provider), at(spare, "weak")]})
    provider.script = lambda request: Fault.overloaded()

    def agent(text):
        first, *_ = [call(text) for _ in range(3)]
        provider.script, clock.now = healthy, 100
        return first, call(text), rolecast.model_for("solver").id

    assert deployment.run(agent, "q").output == ("weak", "weak", "weak")
    assert deployment.run(call, "q").output == "strong"


def test_each_endpoint_gets_only_its_own_key_and_is_priced_as_itself(provider, spare, monkeypatch):
    monkeypatch.setenv("FIRST_KEY", "first-key")
    provider.script = lambda request: Fault.overloaded()
    first = provider.model("strong", api_key_env="FIRST_KEY")
    run = use({"solver": [first, spare.model("weak")]}).run(solver(provider), "q", budget=1)
    assert provider.ledger[0].api_key == "first-key"
    assert not spare.ledger[0].api_key
    assert run.cost == pytest.approx(spare.billed)


def test_only_a_stream_that_had_begun_is_lost(provider, spare):
    client = client_of(provider)
    provider.script = lambda request: Fault.cut_stream(Reply("word " * 50))

    def agent(text):
        chunks = client.chat.completions.create(**request(text, stream=True))
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    deployment = use({"agent": [at(provider), at(spare)]})
    for _ in range(3):
        with pytest.raises(Exception, match=r"(?i)incomplete|connection"):
            deployment.run(agent, "q")
    assert deployment.run(agent, "q").output == "strong"
    assert len(provider.ledger) == 3


@pytest.mark.parametrize("kind", ["threads", "tasks", "graph"])
def test_no_run_is_lost_when_the_primary_is_killed_under_load(provider, spare, kind):
    loaded, runs = threading.Event(), 40

    async def script(request):
        if len(provider.ledger) > 16:  # From here on, calls are still in flight when it dies.
            if provider.in_flight >= 8:
                loaded.set()
            return Fault.hang()
        return request.model

    def kill():
        was_loaded = loaded.wait(90)
        provider.stop()
        assert was_loaded

    provider.script = script
    deployment = use({role: [provider.model("strong"), spare.model("strong")] for role in ("planner", "solver")})
    agent = {"threads": two_roles, "tasks": async_solver, "graph": graph_of}[kind](provider)
    input = {"question": "q"} if kind == "graph" else "q"

    async def serve():
        slots = asyncio.Semaphore(8)

        async def one():
            async with slots:
                return await deployment.arun(agent, input)

        return await asyncio.gather(*(one() for _ in range(runs)))

    with ThreadPoolExecutor(1) as pool:
        killed = pool.submit(kill)
        done = asyncio.run(serve())
        killed.result()
    provider.start()
    answered = [call for run in done for call in run.calls if call.error is None]
    assert len(answered) == runs * (1 if kind == "tasks" else 2)
    assert sum(call.error is not None for run in done for call in run.calls) >= 8
    assert set(models_called(provider) + models_called(spare)) == {"strong"}
    assert sum(run.cost for run in done) == pytest.approx(provider.billed + spare.billed)


def test_an_endpoint_that_hangs_is_left_when_the_client_times_out(provider, spare):
    provider.script = lambda request: Fault.hang()
    spare.script = lambda request: "in time"
    client = client_of(provider, timeout=0.5, max_retries=20)  # Retries, in case a busy machine delays the spare too.
    with use({"agent": [at(provider), at(spare)]}):
        assert ask(client, "q") == "in time"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("objects", [False, True])
def test_a_graph_falls_back_to_another_provider(provider, spare, streamed, objects):
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    provider.script = lambda request: Fault.overloaded() if request.model == "strong" else request.model
    models = [provider.model("strong"), spare.model("weak", "anthropic")]
    if objects:
        models = [
            ChatOpenAI(model="strong", base_url=provider.base_url, api_key="any"),
            ChatAnthropic(model="weak", base_url=spare.url, api_key="any"),
        ]
    graph, modes = graph_of(provider), ["values", "messages"] if streamed else ["values"]
    with use({"solver": models}):
        for _ in range(4):
            *_, (_, state) = graph.stream({"question": "q"}, stream_mode=modes)
            assert "weak" in str(state["answer"])
    assert models_called(provider) == ["written", "strong"] * 3 + ["written"]
    assert [(entry.model, entry.stream) for entry in spare.ledger] == [("weak", streamed)] * 4


@pytest.mark.parametrize("make", [solver, async_solver])
def test_calls_go_as_written_while_the_new_model_is_down(provider, spare, clock, make):
    spare.script = lambda request: Fault.server_error()
    deployment = use({"solver": [at(spare), "as written"]}, recheck=5)
    assert [deployment.run(make(provider), "q").output for _ in range(4)] == ["written"] * 4
    assert len(spare.ledger) == 3 and {entry.api_key for entry in provider.ledger} == {"own-key"}
    spare.script, clock.now = lambda request: "new", 6
    run = deployment.run(make(provider), "q")
    assert (run.output, run.fallbacks) == ("new", {})


def test_a_fallback_to_as_written_has_its_own_price_and_not_a_namesakes():
    with Provider(lambda request: "own") as own, Provider(lambda request: Fault.server_error()) as free:
        client, deployment = client_of(own), use({"agent": [at(free, "gpt-4o", 0), "as written"]})
        run = deployment.run(lambda text: ask(client, text, model="gpt-4o"), "q", budget=1)
    assert run.cost > 0 and [call.model for call in run.calls] == ["gpt-4o", "as written"]


def test_a_role_as_written_has_fallbacks_and_outages_of_its_own(provider, spare):
    provider.script = lambda request: Fault.server_error() if request.prompt == "plan" else "own"
    client, backed = client_of(provider), ["as written", at(spare)]
    with use({"planner": backed, "solver": backed}):
        with rolecast.role("planner"):
            assert [ask(client, "plan") for _ in range(4)] == ["strong"] * 4
        assert solver(provider)("q") == "own" and len(provider.ledger) == 4


def test_an_own_key_that_is_gone_does_not_hide_an_error_worth_retrying(provider, spare):
    provider.script, spare.script = lambda request: Fault.bad_key(), lambda request: Fault.server_error()
    with use({"solver": [at(spare), "as written"]}), pytest.raises(openai.InternalServerError):
        solver(provider)("q")


def test_a_budget_passes_over_an_own_model_with_no_price(provider, spare):
    spare.script = lambda request: Fault.server_error()
    deployment = use({"solver": [at(spare), "as written"]})
    for _ in range(4):
        with pytest.warns(rolecast.RolecastWarning, match="No price"), pytest.raises(openai.InternalServerError):
            deployment.run(solver(provider), "q", budget=1)
    assert (len(provider.ledger), len(spare.ledger)) == (0, 4)


def test_an_agent_that_builds_its_client_is_told_to_run_as_written(provider, spare):
    spare.script = lambda request: Fault.server_error()
    with use({"solver": [at(spare), "as written"]}):
        for _ in range(3):
            assert rolecast.model_for("solver").label == "strong"
            solver(provider)("q")
        assert rolecast.model_for("solver") is None
