"""Providers' rules and errors, met through a bare SDK and through each framework, whose clients know none of them."""

import asyncio
import json
import warnings

import agents
import httpx2
import openai
import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

import rolecast
from integrations.http.helpers import TLS, bare, chat_reply, user
from rolecast import Escalate, Model, Price, RolecastError
from rolecast.testing import Provider, Reply, ToolCall
from rolecast_autogen import optimize_team
from rolecast_http import _adapting
from rolecast_langgraph import optimize_graph
from rolecast_openai_agents import optimize_agent

VENDORS = {
    "gpt-4o-mini": "openai",
    "gpt-5-nano": "openai",
    "gpt-5.6-luna": "openai",
    "deepseek-v4-flash": "deepseek",
    "mistral-small": "mistral",
    "llama-3.3-70b-versatile": "groq",
    "gemini-3-flash": "google",
    "claude-haiku-4-5": "anthropic",
}
PRICES = dict.fromkeys([*VENDORS, "gpt-4o"], Price(1, 2))
SEARCH = {
    "dataset": [("2+2?", "It is 4")],
    "score": lambda expected, output: expected in str(output),
    "selector": "brute_force",
    "baseline": False,
    "tools": "live",
    "store": None,
    "prices": {"gpt-4o": Price(1, 2)},
    "progress": False,
}


class Sum(BaseModel):
    words: str
    digits: int = Field(ge=0)


def add(a: int) -> int:
    """Adds two."""
    return a + 2


def sdk(url, http, tools=(), output=None, **settings):
    client = openai.OpenAI(base_url=url, api_key="none", http_client=httpx2.Client(**http))
    if tools:
        settings["tools"] = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]

    def agent(question):
        messages = user(question)
        if output:
            reply = client.chat.completions.parse(model="gpt-4o", messages=messages, response_format=output)
            return reply.choices[0].message.parsed
        while True:
            message = client.chat.completions.create(model="gpt-4o", messages=messages, **settings).choices[0].message
            if not message.tool_calls:
                return message.content
            call = message.tool_calls[0].model_dump(include={"id", "type", "function"})
            result = add(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": str(result)})

    return agent


def autogen(url, http, tools=(), output=None, **settings):
    def build():
        connection = {"base_url": url, "api_key": "none", "http_client": httpx2.AsyncClient(**http)}
        client = OpenAIChatCompletionClient(model="gpt-4o", **connection, **settings)
        return AssistantAgent("solver", client, tools=list(tools), max_tool_iterations=3, output_content_type=output)

    return build


def langgraph(url, http, tools=(), output=None, **settings):
    clients = {"http_client": httpx2.Client(**http), "http_async_client": httpx2.AsyncClient(**http)}
    llm = ChatOpenAI(model="gpt-4o", base_url=url, api_key="none", **clients, **settings)
    return create_agent(llm, tools, response_format=output and ProviderStrategy(output))


def openai_agents(url, http, tools=(), output=None, max_tokens=None, **settings):
    client = openai.AsyncOpenAI(base_url=url, api_key="none", http_client=httpx2.AsyncClient(**http))
    return agents.Agent(
        "solver",
        model=agents.OpenAIChatCompletionsModel("gpt-4o", client),
        tools=list(map(agents.function_tool, tools)),
        output_type=output,
        model_settings=agents.ModelSettings(max_tokens=max_tokens, extra_args=settings),
    )


ENTRY_POINTS = {
    sdk: rolecast.optimize,
    autogen: optimize_team,
    langgraph: optimize_graph,
    openai_agents: optimize_agent,
}
LOOPBACK = {"verify": TLS}


@pytest.fixture(params=ENTRY_POINTS)
def framework(request, monkeypatch):
    monkeypatch.setattr(_adapting, "_learnt", {})
    monkeypatch.setattr("rolecast._engine.calls.pay.FIRST_BACKOFF", 0.001)
    return request.param


def search(framework, agent, models, **keywords):
    return ENTRY_POINTS[framework](agent, models={"agent": models} if framework is sdk else models, **SEARCH | keywords)


def script(request):
    if request.model == "gpt-4o-mini":
        return "It is 4"
    if request.tools and not request.tool_results:
        return Reply(tool_calls=[ToolCall("add", {"a": 2}, id="call_0123456789abcdef")], reasoning=300)
    if request.schema is not None or "JSON" in request.system:
        return {"words": "It is 4", "digits": 4}
    return Reply("It is 4", reasoning=300)


THINKS = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
CASES = {
    "tool loop with a small limit": (
        {"tools": [add], "max_tokens": 50},
        {
            "gpt-5.6-luna": "reasoning_effort is set to none",
            "deepseek-v4-flash": "reasoning state is sent back",
            "gemini-3-flash": "room to think",
            "mistral-small": "nine letters",
            "claude-haiku-4-5": "room to think",
        },
    ),
    "schema": ({"output": Sum}, {"deepseek-v4-flash": "plain JSON mode", "claude-haiku-4-5": "made strict"}),
    "high limit": ({"max_tokens": 64000}, {"gpt-4o-mini": "to 16,384", "llama-3.3-70b-versatile": "to 32,768"}),
    "logprobs": ({"logprobs": True}, {"gpt-5-nano": "logprobs is left out"}),
    "thinking budget": ({"max_tokens": 500}, {"claude-haiku-4-5": "thinking budget is added"}),
}
# The Agents SDK sends DeepSeek's reasoning back itself, and a graph's schema goes through Anthropic's own client.
NEEDS_NO_HELP = {
    (openai_agents, "tool loop with a small limit", "deepseek-v4-flash"),
    (langgraph, "schema", "claude-haiku-4-5"),
}


@pytest.mark.parametrize("case", CASES)
def test_each_model_scores_and_production_is_not_first_refused(framework, case, monkeypatch):
    settings, said = CASES[case]
    params = THINKS if case == "thinking budget" else {}
    with Provider(script, prices=PRICES, rules=True) as provider:
        agent = framework(provider.base_url, LOOPBACK, **settings)
        result = search(framework, agent, [provider.model(name, VENDORS[name], params=params) for name in said])
        assert [(trial.score, trial.error) for trial in result.trials] == [(1, None)] * len(said)
        assert result.spent == pytest.approx(provider.billed)
        for name, words in said.items():
            made = " ".join(result.adaptations.get(name, ()))
            assert (words in made) != ((framework, case, name) in NEEDS_NO_HELP), name

        monkeypatch.setattr(_adapting, "_learnt", {})
        provider.ledger.clear()
        with warnings.catch_warnings(action="ignore"):
            files = [result.export(f"{place}.yaml", combo=combo) for place, combo in enumerate(result.combos)]
            deployments = list(map(rolecast.use, files))

        async def serve():
            return [await deployment.arun(agent, "2+2?") for deployment in deployments]

        assert [run.output for run in asyncio.run(serve()) if "It is 4" not in str(run.output)] == []
    assert [entry.status for entry in provider.ledger] == [200] * len(said) * (2 if "tools" in settings else 1)


def error(status, message, headers=None, **fields):
    return lambda: httpx2.Response(status, json={"error": {"message": message, **fields}}, headers=headers)


def error_in_choice():
    choice = {"index": 0, "finish_reason": "error", "error": {"code": 502, "message": "The upstream failed."}}
    return httpx2.Response(200, json=chat_reply(choices=[choice]))


def meeting(framework, fault, when, **settings):
    """An agent whose provider answers with `fault` when its request's body meets the condition."""

    def answer(request):
        if when(json.loads(request.content)):
            return fault()
        return httpx2.Response(200, json=chat_reply("It is 4", id="reply", model="gpt-4o-mini"))

    return framework("http://own.test/v1", {"transport": httpx2.MockTransport(answer)}, **settings)


@pytest.mark.parametrize(
    "fault",
    [error(402, "Retry after in-flight requests settle.", {"retry-after": "0"}), error_in_choice],
    ids=["402", "error inside a 200"],
)
def test_a_passing_error_is_neither_scored_nor_cached(framework, fault):
    first = iter([True])
    agent = meeting(framework, fault, lambda body: next(first, False))
    trials = [search(framework, agent, [bare("gpt-4o-mini")], store="store").trials[0] for _ in range(2)]
    assert [(trial.score, trial.calls[-1].cached) for trial in trials] == [(1, False), (1, True)]


def test_prompts_that_are_refused_with_a_403_fail_alone_and_the_summary_says_why(framework):
    refusal = error(403, "Content violates usage guidelines.", code="permission-denied")
    agent = meeting(framework, refusal, lambda body: "rude" in str(body["messages"]))
    dataset = [(prompt, "It is 4") for prompt in ("rude", "2+2?", "ruder")]
    result = search(framework, agent, [bare("gpt-4o-mini")], dataset=dataset)
    assert sorted(trial.score for trial in result.trials) == [0, 0, 1]
    summary = " ".join(result.details().split())
    assert "gpt-4o-mini failed in 2 of the 3 trials" in summary and "violates usage guidelines" in summary


def test_a_model_that_is_not_served_stops_the_search(framework):
    refusal = error(400, "Unable to access non-serverless model.", code="model_not_available")
    with pytest.raises(RolecastError, match="non-serverless"):
        search(framework, meeting(framework, refusal, bool), [bare("gpt-4o-mini")])


def test_a_gateways_refusal_is_read_in_its_upstreams_words(framework):
    refusal = error(400, "Provider returned error", metadata={"raw": "seed is not supported with this model"})
    agent = meeting(framework, refusal, lambda body: "seed" in body, seed=1)
    assert search(framework, agent, [bare("gpt-4o-mini")]).best.score == 1


def test_answers_that_are_cut_off_are_counted(framework):
    with Provider(lambda request: "It is 4, " * 100, prices=PRICES) as provider:
        agent = framework(provider.base_url, LOOPBACK, max_tokens=20)
        result = search(framework, agent, [provider.model("gpt-4o-mini")], baseline=True)
    assert [note.partition(" were cut off")[0] for note in result.notes if "cut off" in note] == [
        f"1 of the 1 answers of {name}" for name in ("gpt-4o", "gpt-4o-mini")
    ]


def test_answers_are_counted_as_cut_off_where_the_wire_does_not_see_them():
    def llm():
        return GenericFakeChatModel(
            messages=iter([AIMessage("It", response_metadata={"stopReason": "max_tokens"})] * 2)
        )

    result = optimize_graph(create_agent(llm()), models=[Model(llm(), price=Price(1, 1), label="own")], **SEARCH)
    assert any(note.startswith("1 of the 1 answers of own were cut off") for note in result.notes)


def test_an_escalations_history_is_valid_for_whichever_model_comes_next(framework):
    settings, names = CASES["tool loop with a small limit"]
    with Provider(script, prices=PRICES, rules=True) as provider:
        models = [provider.model(name, VENDORS[name]) for name in names]
        after_one_step = [Escalate(models[at - 1], to=to, when={"steps": 1}) for at, to in enumerate(models)]
        result = search(framework, framework(provider.base_url, LOOPBACK, **settings), after_one_step)
    assert [(trial.error, trial.score) for trial in result.trials] == [(None, 1)] * len(names)
    assert [rate.reasons for rate in result.escalations] == [{"when": 1}] * len(names)
    assert result.spent == pytest.approx(provider.billed)
