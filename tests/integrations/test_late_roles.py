"""Every role that a framework's agent can reach joins the search, whichever datapoints come first."""

from typing import TypedDict

import pytest
from agents import Agent
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

import rolecast
from rolecast.testing import Provider, ToolCall
from rolecast_autogen import optimize_team
from rolecast_langgraph import optimize_graph
from rolecast_openai_agents import optimize_agent

DESKS = ["usual", "rare"]
PRICES = {"big": rolecast.Price(10, 10), "small": rolecast.Price(1, 1)}


def handoffs(desk_for, **search):
    def script(request):
        return ToolCall(f"transfer_to_{desk_for(request.prompt)}", {}) if request.tools else "done"

    front = Agent("front", model="big", handoffs=[Agent(name, model="big") for name in DESKS])
    return script, lambda: optimize_agent(front, **search)


def team(desk_for, **search):
    info = dict.fromkeys(("vision", "function_calling", "json_output", "structured_output"), False)
    client = OpenAIChatCompletionClient(model="big", model_info=info | {"family": "unknown"})

    def build():
        members = [AssistantAgent(name, client) for name in DESKS]
        return SelectorGroupChat(members, client, max_turns=1, selector_func=lambda said: desk_for(said[0].content))

    return lambda request: "done", lambda: optimize_team(build, **search)


def nodes(desk_for, **search):
    class State(TypedDict, total=False):
        question: str
        answer: str

    graph, llm = StateGraph(State), ChatOpenAI(model="big")
    for name in DESKS:
        graph.add_node(name, lambda state: {"answer": llm.invoke(state["question"]).content})
    graph.add_conditional_edges(START, lambda state: desk_for(state["question"]), DESKS)
    search["dataset"] = [({"question": question}, answer) for question, answer in search["dataset"]]
    return lambda request: "done", lambda: optimize_graph(graph.compile(), **search)


@pytest.mark.parametrize(("framework", "declared"), [(handoffs, True), (team, True), (nodes, False)])
def test_a_role_that_the_first_datapoints_miss_is_searched(framework, declared, monkeypatch):
    seen = {}

    def desk_for(question):
        return DESKS[seen.setdefault(question, len(seen)) >= 4]

    with Provider(prices=PRICES) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        provider.script, run = framework(
            desk_for,
            dataset=[(f"case {n}", "done") for n in range(5)],
            score="contains",
            models=["openai:small"],
            prices=PRICES,
            selector="brute_force",
        )
        result = run()
    assert {result.best.combo[name] for name in DESKS} == {"openai:small"}
    # One that is declared is found before the selector starts, so it gets the plain list and nothing else.
    assert len(result.combos) == (1 if declared else 2)
