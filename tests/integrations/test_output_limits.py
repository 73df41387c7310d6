"""The budget's output limit reaches every framework and HTTP library, and what it cuts never passes for whole."""

import asyncio
import uuid

import agents
import httpx
import openai
import pytest
from agents.testing import ScriptedModel, assistant_message
from autogen_core.models import CreateResult, RequestUsage
from autogen_ext.models.replay import ReplayChatCompletionClient
from langchain_aws import ChatBedrockConverse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

import rolecast
from integrations.autogen import helpers as autogen
from integrations.http import helpers as http
from integrations.http.gateway import helpers as gateway
from integrations.http.transports.clients import WAYS, agent_of
from integrations.langgraph import helpers as langgraph
from integrations.openai_agents import helpers as openai_agents
from rolecast import CallRefused, Price
from rolecast.testing import Provider

TOKENS = 6000
LONG = "word " + "long" * TOKENS
PRICE = Price(1, 20)


@pytest.fixture
def provider(monkeypatch):
    with Provider(lambda request: LONG, prices=dict.fromkeys(["written", "small", "large", "base"], PRICE)) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


def assert_asked_again(result, provider):
    (trial,), (cut, whole) = result.trials, provider.ledger
    assert LONG[:100] in str(trial.output) and cut.usage.output < TOKENS < whole.usage.output
    assert (trial.cost, result.spent) == (pytest.approx(whole.cost), pytest.approx(provider.billed))


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__.removeprefix("through_"))
def test_other_http_libraries(way, stream, provider):
    agent, model = (
        agent_of(way, provider, stream=stream),
        rolecast.Model("small", price=PRICE, params={"max_tokens": 64_000}),
    )
    assert_asked_again(http.search(agent, model), provider)
    provider.ledger.clear()
    with pytest.raises(CallRefused):
        asyncio.run(rolecast.use({"agent": model}).arun(agent, "q", budget=0.1))
    assert 0 < provider.billed <= 0.1


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_a_command(stream, provider):
    heard = []

    def visit(url, token):
        body = {"model": "large", "messages": http.user("hi"), "stream": stream}
        reply = httpx.post(f"{url}/openai/v1/chat/completions", json=body, headers={"authorization": f"Bearer {token}"})
        heard.append(reply.text)

    result, _ = gateway.as_program(visit, prices=provider.prices)
    assert (result.trials[0].status, result.trials[0].cost) == ("ok", pytest.approx(provider.ledger[1].cost))
    assert "long" * TOKENS in heard[-1] and not any('"length"' in text for text in heard)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_langgraph(stream, provider):
    llm = langgraph.client("chat", provider)

    def solver(state):
        return {"answer": "".join(chunk.text for chunk in llm.stream("q")) if stream else llm.invoke("q").text}

    result = langgraph.search(langgraph.line(solver=solver), {"solver": ["small"]}, prices=provider.prices)
    assert_asked_again(result, provider)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_autogen(stream, provider):
    def build():
        return autogen.agent("ann", autogen.client(provider), model_client_stream=stream)

    assert_asked_again(autogen.search(provider, build, {"ann": ["small"]}, count=1), provider)


def test_openai_agents(provider):
    model = agents.OpenAIResponsesModel("base", openai.AsyncOpenAI())
    assert_asked_again(openai_agents.search(provider, openai_agents.agent("ann", model), {"ann": ["small"]}), provider)


def test_a_client_whose_http_turns_out_to_be_seen_gets_its_limit_on_the_wire(provider, tmp_path):
    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret", "region_name": "us-east-1"}
    llm = ChatBedrockConverse(model="written", provider="amazon", base_url=provider.url, max_tokens=64_000, **keys)
    graph = langgraph.line(solver=lambda state: {"answer": llm.invoke("q").text})
    for study in "ab":
        options = {"prices": provider.prices, "store": tmp_path, "study": study, "cache": True}
        result = langgraph.search(graph, {"solver": [rolecast.AS_WRITTEN]}, **options)
    assert len(provider.ledger) == 2 and result.spent == 0  # Its key is that of the agent's request.


class Tokens:
    """Stands in for a provider behind a client whose HTTP can't be seen. Its first answer is short."""

    def __init__(self):
        self.name, self.limits = uuid.uuid4().hex, []

    def __deepcopy__(self, memo):
        return self

    def answer(self, limit):
        self.limits.append(limit)
        tokens = min(TOKENS, limit) if len(self.limits) > 1 else 1
        return "cut" if tokens == limit else "whole", tokens


def in_langgraph(tokens, options):
    class Unseen(BaseChatModel):
        model: str
        max_tokens: int | None = None
        _llm_type = "unseen"

        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            text, count = tokens.answer(self.max_tokens)
            usage = {"input_tokens": 1, "output_tokens": count, "total_tokens": count + 1}
            return ChatResult(generations=[ChatGeneration(message=AIMessage(text, usage_metadata=usage))])

    llm = Unseen(model=tokens.name)
    graph = langgraph.line(solver=lambda state: {"answer": llm.invoke(state["question"]).text})
    return langgraph.search(graph, {"solver": [rolecast.AS_WRITTEN]}, langgraph.questions(2), **options)


def in_autogen(tokens, options):
    class Unseen(ReplayChatCompletionClient):
        def __init__(self):
            super().__init__([], autogen.INFO)
            self._create_args = {"model": tokens.name, "max_tokens": 64_000}

        async def create(self, messages, extra_create_args=None, **options):
            text, count = tokens.answer((self._create_args | (extra_create_args or {}))["max_tokens"])
            return CreateResult(finish_reason="stop", content=text, usage=RequestUsage(1, count), cached=False)

    def build():
        return autogen.agent("ann", Unseen())

    return autogen.search(Provider(), build, {"ann": [rolecast.AS_WRITTEN]}, **options)


def in_openai_agents(tokens, options):
    class Unseen(agents.Model):
        model = tokens.name

        async def get_response(self, *args, **kwargs):
            text, count = tokens.answer(kwargs["model_settings"].max_tokens)
            usage = agents.Usage(requests=1, input_tokens=1, output_tokens=count, total_tokens=count + 1)
            return await ScriptedModel([[assistant_message(text)]], default_usage=usage).get_response(*args, **kwargs)

        def stream_response(self, *args, **kwargs):
            raise NotImplementedError

    root = openai_agents.agent("ann", Unseen())
    return openai_agents.search(Provider(), root, {"ann": [rolecast.AS_WRITTEN]}, count=2, **options)


@pytest.mark.parametrize("search", [in_langgraph, in_autogen, in_openai_agents])
def test_a_client_whose_http_is_not_seen_gets_the_limit_from_its_second_call(search):
    tokens = Tokens()
    result = search(tokens, {"prices": {tokens.name: PRICE}, "concurrency": 1})
    own, cut, enough = tokens.limits
    assert own in (None, 64_000) and cut < TOKENS < enough < 64_000
    assert all("whole" in str(trial.output) for trial in result.trials)
    assert result.spent == pytest.approx((3 + 20 * (1 + cut + TOKENS)) / 1e6)
