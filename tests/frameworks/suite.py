"""What a row of the table in docs/frameworks/index.md promises, checked against the provider's ledger."""

import asyncio
import inspect
import io
import json
import re
import sys
import types
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytest

import rolecast
from rolecast import Model, Price, UsageError
from rolecast._cli import execute
from rolecast.testing import Provider

TABLE = Path(__file__).parents[2] / "docs/frameworks/index.md"
PLANNER, SOLVER = "You are the planner.", "You are the solver."
PATTERNS = {"planner": "You are the planner", "solver": "You are the solver"}


def role_of(request):
    return "planner" if "You are the planner" in request.system else "solver"


class FrameworkSuite:
    """`build` gives a planner and then a solver, as written on two different models, and returns the last words."""

    distribution: str
    written = ("gpt-4o", "gpt-4.1")
    candidates = ("openai:small", "anthropic:large")
    roles = PATTERNS

    def build(self, provider):
        raise NotImplementedError

    def reply(self, request, words):
        return words

    @pytest.fixture
    def provider(self, monkeypatch):
        async def script(request):
            question = re.search(r"q\d+", request.text)[0]
            return self.reply(request, f"{role_of(request)} {request.model} {question}")

        prices = {"small": Price(1, 2), "large": Price(5, 10)}
        prices |= dict(zip(self.written, (Price(20, 40), Price(30, 60)), strict=True))
        with Provider(script, prices=prices) as provider:
            for name, value in provider.env().items():
                monkeypatch.setenv(name, value)
            yield provider

    def search(self, provider, agent, questions=3, **keywords):
        defaults = {
            "dataset": [(f"q{number}", f"solver large q{number}") for number in range(questions)],
            "models": list(self.candidates),
            "roles": self.roles,
            "score": "exact",
            "selector": "brute_force",
            "prices": provider.prices,
            "progress": False,
            "cache": False,
        }
        return rolecast.optimize(agent, **defaults | keywords)

    def test_the_table_has_this_version(self):
        assert f"`{self.distribution}` {version(self.distribution)}" in TABLE.read_text()

    def test_each_agent_is_swapped_and_metered_in_a_search(self, provider):
        result = self.search(provider, self.build(provider), models={role: [*self.candidates] for role in PATTERNS})

        assert [trial.error for trial in result.trials] == [None] * 15
        recorded = Counter()
        for trial in result.trials:
            wanted = [trial.combo[role] for role in PATTERNS] if trial.combo else self.written
            calls = [(call.role, call.model.rpartition(":")[2]) for call in trial.calls]
            assert calls == [(role, model.rpartition(":")[2]) for role, model in zip(PATTERNS, wanted, strict=True)]
            assert trial.score == (calls[1][1] == "large")
            recorded.update(
                (*named, call.usage.input, call.usage.output) for named, call in zip(calls, trial.calls, strict=True)
            )
        billed = ((role_of(each.request), each.model, each.usage.input, each.usage.output) for each in provider.ledger)
        assert Counter(billed) == recorded
        assert result.spent == pytest.approx(provider.billed)
        assert result.best.combo == dict(zip(PATTERNS, self.candidates, strict=True))

    @pytest.mark.filterwarnings("ignore:The verdict")
    def test_the_combo_file_serves_each_agent_its_model(self, provider):
        agent, combo = self.build(provider), dict(zip(PATTERNS, self.candidates, strict=True))
        result = self.search(provider, agent, 1, models={role: [model] for role, model in combo.items()})
        deployment = rolecast.use(result.export("combo.yaml", result.best), prices=provider.prices)
        before = len(provider.ledger)

        is_async = inspect.iscoroutinefunction(agent)
        run = asyncio.run(deployment.arun(agent, "q7")) if is_async else deployment.run(agent, "q7")
        served = provider.ledger[before:]
        assert str(run.output) == "solver large q7"
        assert [(role_of(each.request), each.model) for each in served] == [("planner", "small"), ("solver", "large")]
        assert run.cost == pytest.approx(sum(each.cost for each in served))

    def test_a_model_is_shown_examples_and_instructions(self, provider):
        def script(request):
            return self.reply(request, "solver large " + re.findall(r"q\d+", request.text)[-1])

        provider.script, taught = script, Model(self.candidates[0], examples=1, instructions="Be brief.")
        result = self.search(provider, self.build(provider), 2, models={"solver": [taught]}, baseline=False)
        assert [(trial.error, trial.score) for trial in result.trials] == [(None, 1)] * 2
        sent = [entry.request for entry in provider.ledger if entry.model == taught.id]
        assert [set(re.findall(r"q\d+", request.text)) for request in sent] == [{"q0", "q1"}] * 2
        assert all(request.system.endswith("Be brief.") for request in sent)

    def test_a_second_search_buys_nothing(self, provider):
        agent, models = self.build(provider), {"solver": list(self.candidates)}
        first, again = (self.search(provider, agent, 1, models=models, cache=True, study=name) for name in "ab")
        assert (first.spent, again.spent) == (pytest.approx(provider.billed), 0)

    def test_check_tells_the_agents_apart(self, provider, monkeypatch):
        monkeypatch.setitem(sys.modules, "app", app := types.ModuleType("app"))
        app.agent = self.build(provider)
        Path("evals.csv").write_text("question,answer\nq0,a\nq1,b\n")
        line = f"check app:agent --dataset evals.csv --score exact --model {self.candidates[0]} --budget inf --json"
        execute(line.split(), printed := io.StringIO())  # Not stdout, where a framework's threads print too.
        found = json.loads(printed.getvalue())
        assert sorted(found["proposed_roles" if self.roles else "roles"]) == list(PATTERNS)

    def assert_cache_is_noticed(self, provider):
        """For a framework whose own response cache has been turned on."""
        with pytest.raises(UsageError, match="cache"):
            self.search(provider, self.build(provider), 20, models={"solver": list(self.candidates)}, concurrency=1)
