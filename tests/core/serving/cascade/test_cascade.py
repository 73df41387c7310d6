import asyncio
import itertools
import time

import openai
import pytest

import rolecast
from core.serving.helpers import ask, async_solver, client_of, graph_of, models_called, search, solver
from rolecast import CallRefused, Cascade, Goal, UsageError, scorers, use, verifiers
from rolecast._adapters import Usage
from rolecast.testing import Fault, Reply


def cascade(provider, *verify):
    return Cascade([{"solver": provider.model(name)} for name in ("weak", "strong")], verify=list(verify))


async def accept_later(output):
    return output == "weak"


async def doubt_later(output):
    return None


@pytest.mark.parametrize("make", [solver, async_solver])
@pytest.mark.parametrize(
    ("verify", "called"),
    [
        ([lambda output: True, lambda output: 1 / 0], ["weak"]),
        ([lambda output: False, lambda output: True], ["weak", "strong"]),
        ([lambda output: None], ["weak", "strong"]),
        ([lambda output: None, lambda output, input: input == "q"], ["weak"]),
        ([accept_later], ["weak"]),
        ([doubt_later, lambda output: False], ["weak", "strong"]),
    ],
)
def test_the_first_verifier_with_a_view_decides(provider, make, verify, called):
    run = use(cascade(provider, *verify)).run(make(provider), "q")
    assert models_called(provider) == called
    assert (run.output, run.combo) == (called[-1], {"solver": called[-1]})
    assert run.cost == pytest.approx(provider.billed)


@pytest.mark.parametrize(
    ("samples", "called"),
    [
        (["Paris", "paris.", "PARIS"], ["weak"] * 3),
        (["Paris", "Lyon"], ["weak", "weak", "strong"]),
        (["Paris", "Paris", Fault.rejected("no")], ["weak"] * 3 + ["strong"]),
        (["", ""], ["weak", "weak", "strong"]),
    ],
)
def test_agreement_samples_until_one_differs(provider, samples, called):
    answers = iter(samples)
    provider.script = lambda request: next(answers, "strong")
    run = use(cascade(provider, verifiers.agreement(3))).run(solver(provider), "q")
    assert models_called(provider) == called
    assert run.output == ("strong" if "strong" in called else "Paris")


def test_agreement_takes_a_comparison_of_its_own(provider):
    numbers = itertools.count(100)
    provider.script = lambda request: str(next(numbers))
    near = verifiers.agreement(same=lambda one, other: abs(int(one) - int(other)) < 2)
    assert use(cascade(provider, near)).run(solver(provider), "q").output == "100"


@pytest.mark.parametrize("make", [solver, async_solver])
@pytest.mark.parametrize(
    ("cheap", "dear", "called"),
    [
        ("SCORE: 9", None, ["weak", "judge"]),
        ("SCORE: 1", None, ["weak", "judge", "strong"]),
        ("SCORE: 5", "SCORE: 10", ["weak", "judge", "written"]),
        ("SCORE: 5", "SCORE: 5", ["weak", "judge", "written", "strong"]),
        (Fault.overloaded(), "SCORE: 10", ["weak", "judge", "written"]),
    ],
)
def test_a_strong_judge_is_asked_only_when_the_cheap_one_is_unsure(provider, make, cheap, dear, called):
    provider.script = lambda request: {"judge": cheap, "written": dear}.get(request.model, request.model)
    judges = [verifiers.judge(provider.model(name)) for name in ("judge", "written")]
    run = asyncio.run(use(cascade(provider, *judges)).arun(make(provider), "the question"))
    assert models_called(provider) == called
    assert "the question" in provider.ledger[1].prompt
    assert (run.calls[1].role, run.cost) == ("verifier", pytest.approx(provider.billed))


def test_a_verifiers_own_calls_are_counted_and_never_swapped(provider):
    agent = solver(provider)
    run = use(cascade(provider, lambda output: agent(output) == "written"), prices=provider.prices).run(agent, "q")
    assert models_called(provider) == ["weak", "written"]
    assert run.cost == pytest.approx(provider.billed)


def test_a_failure_is_escalated_and_the_last_one_is_raised(provider):
    agent, deployment = solver(provider), use(cascade(provider, lambda output: True))
    provider.script = lambda request: Fault.rejected("too long") if request.model == "weak" else "strong"
    assert deployment.run(agent, "q").output == "strong"
    provider.script = lambda request: Fault.rejected(f"no from {request.model}")
    with pytest.raises(openai.BadRequestError, match="no from strong"):
        deployment.run(agent, "q")


def test_each_stage_gets_the_input_as_it_came(provider):
    client = client_of(provider)

    @rolecast.role("solver")
    def agent(history):
        history.append(ask(client, "q"))
        return history

    assert use(cascade(provider, lambda output: False)).run(agent, ["q"]).output == ["q", "strong"]


def test_one_budget_covers_every_stage(provider):
    provider.script = lambda request: Reply("ok", usage=Usage(10, 100))
    with pytest.raises(CallRefused, match="strong"):
        use(cascade(provider, lambda output: False)).run(solver(provider, max_tokens=100), "q", budget=0.001)
    assert models_called(provider) == ["weak"]


def test_a_stage_may_have_fallbacks(provider, spare):
    provider.script = lambda request: Fault.overloaded()
    stages = [{"solver": [provider.model("weak"), spare.model("weak")]}, {"solver": provider.model("strong")}]
    assert use(Cascade(stages, verify=bool)).run(solver(provider), "q").output == "weak"


def test_blocking_verifiers_leave_the_loop_free(provider):
    waiting = []

    def waits_for_the_others(output):
        waiting.append(output)
        deadline = time.monotonic() + 60
        while len(waiting) < 10 and time.monotonic() < deadline:
            time.sleep(0.01)
        return len(waiting) == 10

    deployment, agent = use(cascade(provider, waits_for_the_others)), async_solver(provider)

    async def main():
        return await asyncio.gather(*(deployment.arun(agent, "q") for _ in range(10)))

    assert [run.output for run in asyncio.run(main())] == ["weak"] * 10


@pytest.mark.parametrize("kind", ["function", "async", "graph"])
def test_a_cascade_is_measured_like_any_combo_and_can_win(provider, kind):
    guesses = itertools.count()

    def script(request):
        if request.model == "judge":
            return "SCORE: 0"
        return "right" if request.model == "strong" or "easy" in request.prompt else f"guess {next(guesses)}"

    provider.script = script
    agent = {"function": solver, "async": async_solver, "graph": graph_of}[kind](provider)
    texts = [f"easy {n} " * 100 for n in range(7)] + ["hard"]
    inputs = [{"question": text} if kind == "graph" else text for text in texts]
    careful = cascade(provider, verifiers.agreement(), verifiers.judge(provider.model("judge")))
    result = search(
        agent,
        dataset=[(input, "right") for input in inputs],
        models={"solver": [provider.model("weak"), provider.model("strong")]},
        contenders={"careful": careful},
        goal=Goal(tolerance=0.01),
        prices=provider.prices,
        baseline=False,
    )
    assert (result.best.name, result.best.score) == ("careful", 1)
    assert result.spent == pytest.approx(provider.billed)
    (judged,) = [entry for entry in provider.ledger if entry.model == "judge"]
    assert result.best.role_costs["verifier"] == pytest.approx(judged.cost / 8)

    result.export("combo.yaml")
    with pytest.raises(UsageError, match=r"models=\{'careful': "):
        use("combo.yaml")
    with pytest.raises(UsageError, match="a proxy can't run"):
        result.export("proxy.yaml", format="litellm")
    deployment = use("combo.yaml", models={"careful": careful}, prices=provider.prices)
    served = [deployment.run(agent, input).cost for input in inputs]
    assert sum(served) / 8 == pytest.approx(result.best.cost, rel=0.01)
    assert use(result).run(agent, inputs[-1]).combo == {"solver": "strong"}


def test_a_broken_verifier_is_not_taken_for_doubt(provider):
    with pytest.raises(UsageError, match=r"returned 0\.4"):
        use(cascade(provider, lambda output: 0.4)).run(solver(provider), "q")
    with pytest.raises(ZeroDivisionError):
        use(cascade(provider, lambda output: 1 / 0)).run(solver(provider), "q")


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda two: Cascade(two[:1], verify=bool), "two or more"),
        (lambda two: Cascade(["weak", "strong"], verify=bool), "maps each role"),
        (lambda two: Cascade(two, verify=[]), "needs a verifier"),
        (lambda two: Cascade(two, verify="exact"), "A verifier is a function"),
        (lambda two: Cascade(two, verify=lambda expected, output: True), "no expected answer"),
        (lambda two: Cascade(two, verify=verifiers.agreement), "Call it"),
        (lambda two: Cascade(two, verify=scorers.judge("openai:gpt-5")), "rolecast.verifiers.judge"),
        (lambda two: verifiers.agreement(1), "2 or more"),
        (lambda two: verifiers.judge("openai:gpt-5", accept=8), "from 0 to 1"),
        (lambda two: use(Cascade(two, verify=verifiers.judge("openai:gpt-5"))), "OPENAI_API_KEY"),
        (lambda two: use(Cascade(two, verify=bool)).install(), r"deployment\.run"),
        (lambda two: use(Cascade(two, verify=bool)).__enter__(), r"deployment\.run"),
    ],
)
def test_misuse_is_named(attempt, message):
    with pytest.raises(UsageError, match=message):
        attempt([{"solver": "weak"}, {"solver": "strong"}])
