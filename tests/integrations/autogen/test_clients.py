import asyncio
import math
import subprocess
import sys

import openai
import pytest
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat
from autogen_core.models import ChatCompletionClient, CreateResult, RequestUsage, UserMessage
from autogen_ext.models.anthropic import AnthropicChatCompletionClient
from autogen_ext.models.cache import ChatCompletionCache
from autogen_ext.models.ollama import OllamaChatCompletionClient
from autogen_ext.models.openai import AzureOpenAIChatCompletionClient
from autogen_ext.models.replay import ReplayChatCompletionClient
from pydantic import BaseModel

import rolecast
from integrations.autogen.helpers import INFO, agent, calls, client, last_text, search
from rolecast import Model, Price, RolecastError, UsageError
from rolecast.plugin import Patches
from rolecast.testing import Fault
from rolecast_autogen import _integration, integration

BY_TOKEN = Price(1e6, 1e6)


class Local(ReplayChatCompletionClient):
    """An in-process model with a name. `fails` holds errors to raise first: at once, or after a stream's first word."""

    def __init__(self, model, fails=()):
        super().__init__([], INFO)
        self._create_args = {"model": model}
        self.fails = iter(fails)

    async def create(self, messages, **options):
        if error := next(self.fails, None):
            raise error
        content = f"from {self._create_args['model']}"
        return CreateResult(finish_reason="stop", content=content, usage=RequestUsage(4, 2), cached=False)

    async def create_stream(self, messages, **options):
        yield "from "
        if error := next(self.fails, None):
            raise error
        yield await self.create(messages)


class Refusal(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def answers(result):
    return sorted(trial.output["messages"][-1]["content"] for trial in result.trials)


@pytest.mark.filterwarnings("error:Resolved model mismatch")
def test_other_providers_get_their_own_key_and_the_authors_settings(provider, monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC", "GOOGLE"):
        monkeypatch.setenv(f"{vendor}_API_KEY", f"{vendor}-key")
    llm = client(provider, "gpt-4o", model_info=None, temperature=0.2, default_headers={"x-team-secret": "s3cret"})
    candidates = ["anthropic:small", Model("google:large", params={"temperature": 0.9})]
    result = search(provider, lambda: agent("ann", llm), {"ann": candidates}, count=1)
    assert answers(result) == ["ann=large", "ann=small"]
    sent = {entry.model: (entry.api_key, entry.body["temperature"]) for entry in provider.ledger}
    assert sent == {"small": ("ANTHROPIC-key", 0.2), "large": ("GOOGLE-key", 0.9)}
    assert llm.total_usage().prompt_tokens == sum(entry.usage.input for entry in provider.ledger)


def test_clients_of_other_formats_reach_any_provider_with_their_settings(provider):
    written = {
        "anthropic": AnthropicChatCompletionClient(
            model="base", base_url=provider.url, api_key="own-key", model_info=INFO, temperature=0.3, max_tokens=70
        ),
        "ollama": OllamaChatCompletionClient(
            model="base", host=provider.url, model_info=INFO, options={"temperature": 0.3, "num_predict": 70}
        ),
    }
    for llm in written.values():
        result = search(provider, lambda llm=llm: agent("ann", llm), {"ann": ["openai:small", "google:large"]}, count=1)
        assert answers(result) == ["ann=large", "ann=small"]
    assert {(entry.body["temperature"], entry.request.max_tokens) for entry in provider.ledger} == {(0.3, 70)}
    assert "own-key" not in {entry.api_key for entry in provider.ledger}


def test_azure(provider):
    options = {"azure_endpoint": provider.url, "api_version": "2024-10-21", "api_key": "any", "model_info": INFO}
    llm = AzureOpenAIChatCompletionClient(model="base", azure_deployment="base", **options)
    result = search(provider, lambda: agent("ann", llm), {"ann": ["small", "openai:large"]}, count=1)
    assert answers(result) == ["ann=large", "ann=small"]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # AutoGen's own, when it logs a parsed reply.
@pytest.mark.parametrize("streamed", [False, True])
def test_structured_output_reaches_a_provider_that_ignores_the_format(provider, streamed):
    class Verdict(BaseModel):
        approved: bool

    provider.script = lambda request: {"approved": request.model == "small" or '"approved"' in request.system}

    def build():
        return agent("ann", client(provider), output_content_type=Verdict, model_client_stream=streamed)

    def approved(expected, output):
        return output.messages[-1].content.approved

    result = search(provider, build, {"ann": ["openai:small", "anthropic:large"]}, count=1, score=approved)
    assert [(trial.error, trial.score) for trial in result.trials] == [(None, 1), (None, 1)]


def test_a_selector_written_for_openai_sends_others_a_users_message(provider):
    llm = client(provider, "gpt-4o", model_info=None)

    def build():
        return SelectorGroupChat([agent("planner", client(provider)), agent("solver", llm)], llm, max_turns=1)

    search(provider, build, {"selector": ["gpt-4o", "anthropic:large"]}, count=1)
    asked = {entry.model: entry.request.messages[0].role for entry in provider.ledger if entry.model != "base"}
    assert asked == {"gpt-4o": "system", "large": "user"}


@pytest.mark.parametrize("streamed", [False, True])
def test_objects_and_unseen_clients_are_metered_once(provider, streamed):
    def build():
        return agent("ann", ReplayChatCompletionClient(["as written"]), model_client_stream=streamed)

    candidates = [client(provider, "small"), "anthropic:large", Model(Local("local"), price=BY_TOKEN)]
    prices = {**provider.prices, "ReplayChatCompletionClient": BY_TOKEN}
    result = search(provider, build, {"ann": candidates}, count=1, baseline=True, prices=prices, budget=1e5)
    assert answers(result) == ["ann=large", "ann=small", "as written", "from local"]
    assert [len(trial.calls) for trial in result.trials] == [1] * 4
    # The replay client counts words: four in, two out.
    assert result.spent == pytest.approx(provider.billed + 2 * 6)


def test_an_unseen_client_is_cached_only_if_it_names_its_model_and_keeps_no_place(provider):
    def twice(make):
        keywords = {"cache": True, "store": "store", "count": 1, "budget": 1e6}
        runs = [
            search(
                provider,
                lambda: agent("ann", client(provider)),
                {"ann": [Model(make(), price=BY_TOKEN)]},
                **keywords | {"study": f"{make.__name__}{run}"},
            )
            for run in range(2)
        ]
        assert answers(runs[0]) == answers(runs[1])
        return [run.spent for run in runs]

    def named():
        return Local("local")

    def scripted():
        return ReplayChatCompletionClient(["two words"])

    def named_script():
        replay = scripted()
        replay.model = "script"
        return replay

    assert twice(named) == [6, 0]
    assert twice(scripted) == twice(named_script) == [6, 6]


@pytest.mark.filterwarnings("ignore:Role .* never called")
def test_an_unseen_clients_errors_are_told_apart(provider):
    def outcome(*fails):
        candidates = {"ann": [Local("local", fails)]}
        return (
            search(provider, lambda: agent("ann", client(provider)), candidates, count=1, budget=math.inf)
            .trials[0]
            .status
        )

    assert outcome(Refusal(503)) == "ok"
    assert outcome(Refusal(400)) == outcome(KeyError()) == "failed"
    with pytest.raises(rolecast.SearchError, match="Refusal"):
        outcome(Refusal(401))


def test_an_unseen_stream_that_breaks_is_an_outage_with_an_estimated_cost(provider):
    candidates = {"ann": [Model(Local("local", [ConnectionResetError()] * 9), price=BY_TOKEN)]}
    result = search(
        provider, lambda: agent("ann", client(provider), model_client_stream=True), candidates, count=1, budget=1e6
    )
    (call,) = result.trials[0].calls
    assert (result.trials[0].status, call.estimated, call.usage.output) == ("unavailable", True, 2)
    assert call.spent == call.usage.input + 2


def test_a_client_that_yields_before_it_sends_is_counted_once(provider):
    sdk = openai.AsyncOpenAI(base_url=provider.base_url, api_key="any")

    class Eager(Local):
        async def create(self, messages, **options):
            await sdk.chat.completions.create(model="small", messages=[{"role": "user", "content": "Hi"}])
            return await super().create(messages)

    candidates = {"ann": [Eager("small")]}
    result = search(provider, lambda: agent("ann", client(provider), model_client_stream=True), candidates, count=1)
    assert len(result.trials[0].calls) == 1
    assert result.spent == pytest.approx(provider.billed)


def test_a_bare_name_renames_an_unseen_client(provider):
    result = search(provider, lambda: agent("ann", Local("local")), {"ann": ["other"]}, count=1, budget=math.inf)
    assert answers(result) == ["from other"]


def test_a_swap_that_cannot_take_effect_stops_the_search(provider):
    with pytest.raises(RolecastError, match="didn't take effect"):
        search(provider, lambda: agent("ann", ReplayChatCompletionClient(["Hi"])), {"ann": ["small"]})
    with pytest.raises(UsageError, match="not an AutoGen model client"):
        search(provider, lambda: agent("ann", client(provider)), {"ann": [object()]})
    with pytest.raises(UsageError, match="can't build an AutoGen model client"):
        search(provider, lambda: agent("ann", client(provider)), {"ann": ["bedrock:nova"]})


def test_autogens_cache_never_gives_one_models_answer_for_another(provider):
    cache = ChatCompletionCache(client(provider))
    result = search(provider, lambda: agent("ann", cache), {"ann": ["small", "large"]}, count=1, concurrency=1)
    assert answers(result) == ["ann=large", "ann=small"]

    async def serve():
        for model in ("small", "large", "small"):
            with rolecast.use({"ann": model}):
                assert (await agent("ann", cache).run(task="task")).messages[-1].content == f"ann={model}"

    asyncio.run(serve())
    assert len(provider.ledger) == 2 + 2


def test_a_users_wrapper_keeps_working(provider):
    class Shouting(ReplayChatCompletionClient):
        def __init__(self, inner):
            super().__init__([], INFO)
            self.inner = inner

        async def create(self, messages, **options):
            result = await self.inner.create(messages, **options)
            return result.model_copy(update={"content": result.content.upper()})

    candidates = ["anthropic:small", Shouting(client(provider, "large"))]
    result = search(provider, lambda: agent("ann", Shouting(client(provider))), {"ann": candidates}, 1, budget=1)
    assert answers(result) == ["ANN=LARGE", "ANN=SMALL"]
    assert result.spent == pytest.approx(provider.billed)


def test_use_serves_teams_built_before_and_after_and_fails_over_to_an_object(provider):
    def build():
        llm = client(provider)
        return RoundRobinGroupChat([agent("ann", llm), agent("bob", llm)], max_turns=2)

    before = build()
    provider.script = lambda request: Fault.reset() if request.model == "large" else "fine"
    with rolecast.use({"ann": "small", "bob": ["large", Local("local")]}, recheck=0):
        assert [last_text(before), last_text(build())] == ["from local"] * 2
    assert calls(provider) == [("ann", "small"), ("bob", "large")] * 2
    assert rolecast.use({"ann": "small"}).run(build, "task").output.messages[-1].content == "fine"


def test_a_bare_client_follows_a_marked_role(provider):
    async def ask():
        with rolecast.use({"helper": Local("local")}), rolecast.role("helper"):
            return (await client(provider).create([UserMessage(content="Hi", source="user")])).content

    assert asyncio.run(ask()) == "from local"


def test_hooks_leave_nothing_behind_and_a_moved_seam_is_named(monkeypatch):
    def hooked():
        return "__getattribute__" in vars(ChatCompletionClient) or "__getattribute__" in vars(_integration.ChatAgent)

    fresh = type(integration)()
    fresh.patches = Patches("AutoGen")  # So that the hooks in place aren't undone.
    before = hooked()
    fresh.install()
    assert hooked()
    fresh.uninstall()
    assert hooked() == before
    for manager in _integration.SelectorGroupChatManager.__mro__[:2]:
        monkeypatch.delattr(manager, "select_speaker")
    with pytest.raises(RolecastError, match=r"SelectorGroupChatManager\.select_speaker has moved"):
        fresh.install()
    assert hooked() == before


def test_without_autogen_the_error_names_the_extra():
    code = "import sys; sys.modules['autogen_agentchat'] = None; import rolecast_autogen"
    assert (
        "the 'autogen' extra. Install it with: pip install"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
