import asyncio
import subprocess
import sys

import agents
import pytest
from agents import ModelSettings, RunConfig, Runner, WebSearchTool
from agents.run_internal import run_loop
from agents.testing import ScriptedModel, assistant_message
from openai.types.shared import Reasoning

import rolecast
from integrations.openai_agents.helpers import agent, answers, calls, chat_model, search
from rolecast import Model, Price, RolecastError, UsageError
from rolecast.plugin import Patches
from rolecast.testing import Fault
from rolecast_openai_agents import integration

BY_TOKEN = Price(1e6, 1e6)


class Local(agents.Model):
    """An in-process model with a name. A call takes three tokens in and two out."""

    def __init__(self, model):
        self.model = model

    def _scripted(self):
        usage = agents.Usage(requests=1, input_tokens=3, output_tokens=2, total_tokens=5)
        return ScriptedModel([[assistant_message(f"from {self.model}")]], default_usage=usage)

    async def get_response(self, *args, **kwargs):
        return await self._scripted().get_response(*args, **kwargs)

    def stream_response(self, *args, **kwargs):
        return self._scripted().stream_response(*args, **kwargs)


def settings_sent(provider):
    def read(body):
        effort = (body.get("reasoning") or {}).get("effort") or body.get("reasoning_effort")
        return effort, (body.get("text") or {}).get("verbosity") or body.get("verbosity")

    return {entry.model: read(entry.body) for entry in provider.ledger}


@pytest.mark.parametrize("touched", [False, True], ids=["untouched", "one_field_set"])
def test_each_model_gets_its_own_implicit_settings(provider, touched):
    root = agent("main", "gpt-5")
    if touched:
        root.model_settings.max_tokens = 50
    candidates = ["gpt-5.1", "openai:small", "anthropic:large", chat_model(provider)]
    search(provider, root, {"main": candidates}, baseline=True)
    nothing = dict.fromkeys(("small", "large", "base"), (None, None))
    assert settings_sent(provider) == {"gpt-5": ("low", "low"), "gpt-5.1": ("none", "low"), **nothing}


def test_explicit_settings_carry_over_and_params_win(provider):
    root = agent("main", "gpt-5", model_settings=ModelSettings(reasoning=Reasoning(effort="high")))
    search(provider, root, {"main": ["gpt-5.1", Model("small", params={"reasoning_effort": "low"})]})
    assert settings_sent(provider) == {"gpt-5.1": ("high", None), "small": ("low", None)}


def test_a_run_configs_model_is_swapped_and_its_settings_kept(provider):
    config = RunConfig(model="gpt-5", model_settings=ModelSettings(verbosity="high"))
    search(provider, agent("main"), {"main": ["small"]}, run_config=config, baseline=True)
    assert settings_sent(provider) == {"gpt-5": ("low", "high"), "small": (None, "high")}


def test_a_fallback_to_as_written_keeps_its_implicit_settings_and_gets_no_cache_key(provider):
    provider.script = lambda request: Fault.reset() if request.model == "gpt-5.1" else "fine"

    async def runs():
        await Runner.run(agent("main", "gpt-5"), "task")
        with rolecast.use({"main": ["openai:gpt-5.1", "as written"]}):
            for _ in range(4):  # In the third, the new model turns out to be down.
                await Runner.run(agent("main", "gpt-5"), "task")

    asyncio.run(runs())
    own, *fallbacks = (entry.request.body for entry in provider.ledger if entry.model == "gpt-5")
    assert "reasoning" in own and fallbacks == [own] * 4


def test_a_fallback_gets_neither_the_first_models_format_nor_its_settings(provider):
    provider.script = lambda request: Fault.reset() if request.model == "gpt-5.1" else "fine"
    with rolecast.use({"main": ["openai:gpt-5.1", "anthropic:large"]}, recheck=0):
        assert asyncio.run(Runner.run(agent("main", "gpt-5"), "task")).final_output == "fine"
    assert [entry.wire for entry in provider.ledger] == ["responses", "chat"]
    assert settings_sent(provider) == {"gpt-5.1": ("none", "low"), "large": (None, None)}


def test_formats(provider):
    candidates = ["openai:small", Model("large", base_url=provider.base_url), "google:gpt-5"]
    search(provider, agent("main"), {"main": candidates})
    wires = {entry.model: entry.wire for entry in provider.ledger}
    assert wires == {"small": "responses", "large": "chat", "gpt-5": "chat"}
    search(provider, agent("main", chat_model(provider)), {"main": ["openai:gpt-5.1"]})
    assert provider.ledger[-1].wire == "chat"


def test_another_provider_needs_no_openai_key_and_gets_no_header_of_the_first(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-key")
    monkeypatch.delenv("OPENAI_API_KEY")
    root = agent("main", model_settings=ModelSettings(extra_headers={"x-gateway-token": "s3cret"}))
    assert answers(search(provider, root, {"main": ["anthropic:large"]})) == ["main=large"]
    assert provider.ledger[0].api_key == "anthropic-key"
    assert "s3cret" not in str(provider.ledger[0].headers)


def test_what_chat_completions_cannot_do_is_named_before_the_call(provider):
    with pytest.raises(RolecastError, match="'main' uses the tool 'web_search', which needs the Responses API"):
        search(provider, agent("main", tools=[WebSearchTool()]), {"main": ["anthropic:large"]})
    with pytest.raises(UsageError, match="not a model of the Agents SDK"):
        search(provider, agent("main"), {"main": [object()]})
    assert not provider.ledger


@pytest.mark.parametrize("stream", [False, True])
def test_objects_and_custom_models_are_metered_once_and_cached(provider, stream):
    candidates = [chat_model(provider, "small"), "openai:large", "renamed", Local("other")]
    prices = {**provider.prices, **dict.fromkeys(("local", "renamed", "other"), BY_TOKEN)}
    keywords = {"prices": prices, "baseline": True, "budget": 1e6, "cache": True, "store": "store", "stream": stream}
    first, again = (
        search(provider, agent("main", Local("local")), {"main": candidates}, study=name, **keywords) for name in "ab"
    )
    assert answers(first) == answers(again) == ["from local", "from other", "from renamed", "main=large", "main=small"]
    assert [len(trial.calls) for trial in first.trials] == [1] * 5
    assert first.spent == pytest.approx(provider.billed + 3 * 5)
    assert again.spent == 0


def test_agents_run_by_a_plain_function_go_by_their_names(provider):
    ann, bob = agent("ann"), agent("bob")

    async def both(question):
        return (await Runner.run(bob, (await Runner.run(ann, question)).final_output)).final_output

    keywords = {"dataset": [("q", "a")], "score": lambda *_: 1, "store": None, "baseline": False}
    rolecast.optimize(both, models={"bob": ["anthropic:large"]}, prices=provider.prices, **keywords)
    assert calls(provider) == [("ann", "base"), ("bob", "large")]


def test_hooks_leave_nothing_behind_and_a_moved_seam_is_named(monkeypatch):
    fresh, before = type(integration)(), run_loop.get_model
    fresh.patches = Patches("the SDK")  # So that the hooks in place aren't undone.
    fresh.install()
    assert run_loop.get_model is not before
    fresh.uninstall()
    assert run_loop.get_model is before
    monkeypatch.delattr(run_loop, "get_model_settings")
    with pytest.raises(RolecastError, match=r"run_loop\.get_model_settings has moved"):
        fresh.install()
    assert run_loop.get_model is before


def test_a_projects_own_agents_module_is_not_taken_for_the_sdk(tmp_path):
    (tmp_path / "agents.py").write_text("raise SystemExit('imported')")
    run = subprocess.run([sys.executable, "-c", "import rolecast_openai_agents"], capture_output=True, text=True)
    assert "the 'openai-agents' extra. Install it with: pip install" in run.stderr


@pytest.mark.parametrize(("limit", "cut_off"), [(2, True), (3, False)])
def test_an_in_process_answer_that_fills_the_limit_counts_as_cut_off_from_the_cache_too(provider, limit, cut_off):
    root = agent("main", model_settings=ModelSettings(max_tokens=limit))
    for cached in (False, True):
        result = search(
            provider, root, {"main": [Model(Local("own"), price=BY_TOKEN)]}, cache=True, store="store", budget=1e9
        )
        assert [(call.cached, call.cut_off) for call in result.trials[0].calls] == [(cached, cut_off)]


def test_a_tools_image_reaches_a_model_behind_chat_completions(provider):
    @agents.function_tool
    def screenshot():
        """Take a picture."""
        return agents.ToolOutputImage(image_url="data:image/png;base64,AAAA")

    search(provider, agent("viewer", tools=[screenshot]), [provider.model("small", "mistral")])
    *_, result, shown = provider.ledger[-1].body["messages"]
    assert (result["role"], shown["role"]) == ("tool", "user")
    assert shown["content"][-1]["image_url"]["url"].endswith("AAAA")
