"""The tests that every integration must pass, against the scripted provider. They need pytest.

Subclass `IntegrationSuite` under a name that starts with `Test`, and write its `build`, `serve` and `text`.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

import rolecast
from rolecast import Limits, Price, Result, SearchError
from rolecast._util.calling import finish
from rolecast.testing import Fault, Provider, Request, ToolCall

__all__ = ["Blueprint", "IntegrationSuite"]

_PRICES = {"base": Price(20, 40), "small": Price(1, 2), "large": Price(5, 10)}
_CANDIDATES = ["openai:small", "anthropic:large"]
BARE_SEARCH = {"selector": "brute_force", "store": None, "baseline": False, "cache": False, "progress": False}
"""Keywords for a search that runs every combo, and does nothing else."""
_ALL = {"planner": _CANDIDATES, "solver": _CANDIDATES}
_ONE = {"planner": "openai:small", "solver": "anthropic:large"}
_streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@dataclass(frozen=True)
class Blueprint:
    """An agent of two roles. `planner` gets the question, and then `solver` gets it too and answers.

    Both call `model` at `base_url`, an OpenAI endpoint, with `api_key` and at most `max_tokens` of output. Each has
    `instructions(role)` as its system prompt. The solver is offered `tool`, and is asked again with its result.
    """

    base_url: str
    tool: Callable[[str], str]
    stream: bool = False
    model: str = "base"
    api_key: str = "written-key"
    max_tokens: int = 100

    def instructions(self, role: str) -> str:
        return f"You are the {role}."


class IntegrationSuite:
    """Tests that an integration's calls are swapped, counted and cached, in a search and in production."""

    budget = 0.01
    """Enough for some trials. Raise it for a framework that adds long prompts of its own."""

    def build(self, blueprint: Blueprint) -> Any:
        """What the integration's entry point takes."""
        raise NotImplementedError

    def serve(self, target: Any, question: str, *, stream: bool) -> Any:
        """Run the agent as an application would, without rolecast, and return its output."""
        raise NotImplementedError

    def text(self, output: Any) -> str:
        """The solver's last words."""
        raise NotImplementedError

    def optimize(self, target: Any, *, stream: bool, **keywords: Any) -> Result:
        """Override this to go through the integration's own entry point."""
        return rolecast.optimize(target, **keywords)

    @pytest.fixture
    def provider(self, monkeypatch: pytest.MonkeyPatch) -> Iterator[Provider]:
        with Provider(_script, prices=_PRICES) as provider:
            for name, value in provider.env().items():
                monkeypatch.setenv(name, f"key-from-{name}" if name.endswith("KEY") else value)
            yield provider

    @_streamed_or_not
    def test_each_call_reaches_its_roles_model_with_50_trials_in_flight(self, provider: Provider, stream: bool) -> None:
        hold_until_crowded(provider, 50)
        result = self._search(provider, _ALL, questions=13, stream=stream, concurrency=52)
        assert provider.peak_in_flight >= 50
        assert [(trial.error, trial.score) for trial in result.trials] == [(None, 1)] * 52
        recorded: Counter[tuple[str, str]] = Counter()
        for trial in result.trials:
            calls = [call for call in trial.calls if not call.error]  # On a busy machine, connecting may time out.
            assert [call.role for call in calls] == ["planner", "solver", "solver"]
            assert all(call.model == trial.combo[call.role] and not call.estimated for call in calls)
            assert f"{trial.combo['solver'].partition(':')[2]} found" in str(trial.output)
            recorded.update((call.role, call.model.partition(":")[2]) for call in calls)
        assert Counter(_served(provider)) == recorded
        assert {entry.stream for entry in provider.ledger} == {stream}
        assert result.spent == pytest.approx(provider.billed)

    def test_other_roles_stay_as_written_and_keys_stay_with_their_provider(self, provider: Provider) -> None:
        result = self._search(provider, {"solver": _CANDIDATES}, baseline=True)
        assert set(_served(provider)) == {("planner", "base"), *(("solver", model) for model in _PRICES)}
        keys = {"base": "written-key", "small": "key-from-OPENAI_API_KEY", "large": "key-from-ANTHROPIC_API_KEY"}
        assert {(entry.model, entry.api_key) for entry in provider.ledger} == set(keys.items())
        assert result.baseline is not None and result.baseline.score == 1
        assert result.spent == pytest.approx(provider.billed)

    def test_a_plain_list_of_models_finds_the_roles(self, provider: Provider) -> None:
        best = self._search(provider, ["small"]).best
        assert best is not None
        assert {role.partition("/")[0]: model for role, model in best.combo.items()} == dict.fromkeys(_ALL, "small")

    @_streamed_or_not
    def test_the_cache_changes_only_the_bill(self, provider: Provider, stream: bool, tmp_path: Path) -> None:
        first = self._search(provider, _ALL, stream=stream, cache=True, store=tmp_path, study="first")
        assert [role for role, _ in _served(provider)].count("planner") == 2, "a plan is paid once for all solvers"
        assert first.spent == pytest.approx(provider.billed)
        sent = len(provider.ledger)
        again = self._search(provider, _ALL, stream=stream, cache=True, store=tmp_path, study="again")
        assert (again.spent, len(provider.ledger)) == (0, sent)
        assert all(trial.score == 1 for trial in again.trials)
        costs = [{str(trial.combo): trial.cost for trial in result.trials} for result in (first, again)]
        assert costs[0] == pytest.approx(costs[1])

    @_streamed_or_not
    def test_a_rejected_request_fails_its_trial_and_its_cost_counts(self, provider: Provider, stream: bool) -> None:
        _fail(provider, "large", Fault.rejected("Too long."))
        result = self._search(provider, {"solver": _CANDIDATES}, stream=stream)
        failed = next(trial for trial in result.trials if trial.combo["solver"] == "anthropic:large")
        assert (failed.status, failed.score, failed.cause) == ("failed", 0, "rejected")
        assert failed.cost and result.spent == pytest.approx(provider.billed)

    @_streamed_or_not
    def test_a_passing_outage_is_retried(self, provider: Provider, stream: bool) -> None:
        _fail(provider, "large", Fault.rate_limit(0), times=2)
        result = self._search(provider, {"solver": ["anthropic:large"]}, stream=stream)
        assert [trial.score for trial in result.trials] == [1]
        assert result.spent == pytest.approx(provider.billed)

    def test_a_lasting_outage_leaves_a_trial_unscored(self, provider: Provider) -> None:
        _fail(provider, "large", Fault.server_error())
        result = self._search(provider, {"solver": _CANDIDATES})
        outcomes = {trial.combo["solver"]: (trial.status, trial.score) for trial in result.trials}
        assert outcomes == {"openai:small": ("ok", 1), "anthropic:large": ("unavailable", None)}
        assert _served(provider).count(("solver", "large")) <= 4, "the SDK's retries must not multiply rolecast's"

    def test_a_cut_stream_is_an_outage_with_an_estimated_cost(self, provider: Provider) -> None:
        _fail(provider, "large", Fault.cut_stream("A long answer, of which only the first half arrives."))
        trial = self._search(provider, {"solver": ["anthropic:large"]}, stream=True).trials[0]
        assert trial.status == "unavailable"
        assert trial.calls[-1].estimated and trial.calls[-1].spent > 0

    def test_a_bad_key_stops_the_search(self, provider: Provider) -> None:
        _fail(provider, "large", Fault.bad_key())
        with pytest.raises(SearchError, match="anthropic:large"):
            self._search(provider, {"solver": ["anthropic:large"]}, questions=10, concurrency=1)
        assert _served(provider).count(("solver", "large")) == 1

    def test_the_budget_is_a_cap(self, provider: Provider) -> None:
        result = self._search(provider, _ALL, questions=100, budget=self.budget)
        assert result.stop_reason == "budget"
        assert 0 < result.spent == pytest.approx(provider.billed) and provider.billed <= self.budget
        assert {trial.status for trial in result.trials} == {"ok"}

    def test_a_limit_on_calls_fails_the_trial(self, provider: Provider) -> None:
        trial = self._search(provider, {"solver": ["small"]}, limits=Limits(calls=2)).trials[0]
        assert (trial.status, trial.cause, len(provider.ledger)) == ("failed", "call limit", 2)

    def test_a_tool_runs_inside_its_trial(self, provider: Provider) -> None:
        def look_up(topic: str) -> str:
            """Look a topic up, for a dollar."""
            rolecast.charge(1)
            return f"fact-{topic}"

        result = self._search(provider, {"solver": _CANDIDATES}, questions=2, tool=look_up)
        assert [trial.score for trial in result.trials] == [1] * 4
        assert result.spent == pytest.approx(provider.billed + 4)

    @_streamed_or_not
    def test_use_applies_inside_its_block_only(self, provider: Provider, stream: bool) -> None:
        with rolecast.use(_ONE):
            assert self._answer(provider, stream=stream) == "large found fact-q0"
        assert self._answer(provider, stream=stream) == "base found fact-q0"
        assert [model for _, model in _served(provider)] == ["small", "large", "large", "base", "base", "base"]

    def test_use_applies_to_the_process_and_to_an_agent_built_earlier(self, provider: Provider) -> None:
        target = self.build(Blueprint(provider.base_url, look_up))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(int).result()  # Its thread is older than the deployment.
            deployment = rolecast.use(_ONE).install()
            try:
                output = pool.submit(self.serve, target, "q0", stream=False).result()
            finally:
                deployment.uninstall()
        assert self.text(output) == "large found fact-q0"
        assert _served(provider)[0] == ("planner", "small")

    def test_a_deployments_run_is_metered(self, provider: Provider) -> None:
        run = rolecast.use(_ONE, prices=provider.prices).run(self.build(Blueprint(provider.base_url, look_up)), "q0")
        assert self.text(run.output) == "large found fact-q0"
        assert run.cost == pytest.approx(provider.billed)

    @_streamed_or_not
    @pytest.mark.parametrize("fault", [Fault.overloaded(), Fault.reset()], ids=["overloaded", "reset"])
    def test_use_fails_over_to_another_provider(self, provider: Provider, fault: Fault, stream: bool) -> None:
        _fail(provider, "small", fault)
        with rolecast.use({"solver": _CANDIDATES}, recheck=600):
            assert self._answer(provider, stream=stream) == "large found fact-q0"
        asked = [model for role, model in _served(provider) if role == "solver"]
        assert asked == ["small", "large"] * 2, "each call moves at once, and two failures don't mark a model as down"

    def _answer(self, provider: Provider, *, stream: bool) -> str:
        return self.text(self.serve(self.build(Blueprint(provider.base_url, look_up, stream)), "q0", stream=stream))

    def _search(
        self, provider: Provider, models: Any, questions: int = 1, stream: bool = False, tool: Any = None, **given: Any
    ) -> Result:
        keywords = {
            "dataset": [(f"q{number}", f"fact-q{number}") for number in range(questions)],
            "models": models,
            "score": lambda expected, output: self.text(output).endswith(expected),
            "prices": provider.prices,
            "tools": "live",
            **BARE_SEARCH,
        }
        target = self.build(Blueprint(provider.base_url, tool or look_up, stream))
        return self.optimize(target, stream=stream, **keywords | given)


def look_up(topic: str) -> str:
    """Look a topic up."""
    return f"fact-{topic}"


def hold_until_crowded(provider: Provider, calls: int) -> None:
    """Have the provider answer only once so many calls are in flight."""
    script, crowd = provider.script, asyncio.Event()

    async def held(request: Request) -> Any:
        if provider.in_flight < calls:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(crowd.wait(), 30)
        crowd.set()
        return await finish(script(request))

    provider.script = held


def _role(request: Request) -> str:
    return "planner" if "the planner" in request.system else "solver"


async def _script(request: Request) -> Any:
    if _role(request) == "planner":  # Its only tool, if it has one, is the way to the solver.
        return ToolCall(next(iter(request.tools)), {}) if request.tools else "Look it up."
    if facts := [result for result in request.tool_results if result.name == "look_up"]:
        return f"{request.model} found {facts[-1]}"
    return ToolCall("look_up", {"topic": re.findall(r"q\d+", request.text)[0]})


def _fail(provider: Provider, model: str, fault: Fault, times: int = 1000) -> None:
    faults = iter([fault] * times)

    async def script(request: Request) -> Any:
        return (request.model == model and next(faults, None)) or await _script(request)

    provider.script = script


def _served(provider: Provider) -> list[tuple[str, str]]:
    return [(_role(entry.request), entry.model) for entry in provider.ledger]
