"""Every shape of graph, with 50 trials of mixed combos in flight."""

import asyncio
import contextlib
import operator
from typing import Annotated, TypedDict

import anthropic
import openai
import pytest
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

import rolecast
from integrations.langgraph.helpers import PRICES, QUIET, State, candidates, client, line, questions, search
from rolecast import Goal
from rolecast.testing import ToolCall
from rolecast_langgraph import aoptimize_graph, optimize_graph

# Each shape returns its graph and two roles. Its answer names the model that served each, in order.


def sync_nodes(provider):
    llm = client("chat", provider)
    graph = line(
        first=lambda state: {"plan": llm.invoke("one").content},
        second=lambda state: {"answer": [state["plan"], llm.invoke("two").content]},
    )
    return graph, "first", "second"


def async_and_sync_nodes(provider):
    llm = client("messages", provider)

    async def first(state):
        return {"plan": (await llm.ainvoke("one")).content}

    return line(first=first, second=lambda s: {"answer": [s["plan"], llm.invoke("two").content]}), "first", "second"


def chains(provider):
    chain = ChatPromptTemplate([("user", "{question}")]) | client("responses", provider) | StrOutputParser()
    graph = line(
        first=chain | (lambda text: {"plan": text}),
        second=lambda s: {"answer": [s["plan"], *chain.batch([s], {"metadata": {"langgraph_node": "mine"}})]},
    )
    return graph, "first", "second"


def loop(provider):
    llm = client("gemini", provider)
    builder = StateGraph(State)
    builder.add_node("draft", lambda state: {"answer": [*state.get("answer", []), llm.invoke("draft").content]})
    builder.add_node("check", lambda state: {"answer": [*state["answer"], llm.invoke("check").content]})
    builder.add_edge(START, "draft").add_edge("draft", "check")
    builder.add_conditional_edges("check", lambda state: "draft" if len(state["answer"]) < 4 else END)
    return builder.compile(), "draft", "check"


def sends(provider):
    class Gathered(TypedDict):
        question: str
        answer: Annotated[list, operator.add]

    llm = client("chat", provider)
    builder = StateGraph(Gathered)
    builder.add_node("split", lambda state: {})
    builder.add_node("work", lambda part: {"answer": [part["by"], llm.invoke("work").content]})
    builder.add_edge(START, "split")
    builder.add_conditional_edges("split", lambda state: [Send("work", {"by": llm.invoke("route").content})] * 2)
    return builder.compile(), "split", "work"


def subgraphs(provider):
    llm = client("chat", provider)
    one = line(step=lambda state: {"plan": llm.invoke("one").content})
    two = line(step=lambda state: {"answer": [state["plan"], llm.invoke("two").content]})
    return line(nested=one, called=lambda state: two.invoke(two.invoke(state))), "nested/step", "called"


def agent_as_tool(provider):
    llm = client("chat", provider)
    researcher = create_agent(llm, name="researcher")

    @tool
    def research(topic: str) -> str:
        """Look into a topic."""
        return researcher.invoke({"messages": [("user", topic)]})["messages"][-1].content

    boss = create_agent(llm, [research], name="boss")

    def lead(state):
        messages = boss.invoke({"messages": [("user", state["question"])]})["messages"]
        return {"answer": [messages[-1].content, messages[-2].content]}

    return line(lead=lead), "lead/model", "lead/tools/researcher"


def functional(provider):
    llm = client("chat", provider)

    @task
    def plan():
        return llm.invoke("one").content

    @task
    async def solve():
        return (await llm.ainvoke("two")).content

    @entrypoint()
    async def workflow(state):
        return {"answer": list(await asyncio.gather(plan(), solve()))}

    return workflow, "plan", "solve"


def direct_sdk(provider):
    sdk = openai.OpenAI(base_url=provider.base_url, api_key="written-key")

    def ask():
        reply = sdk.chat.completions.create(model="written", messages=[{"role": "user", "content": "hi"}])
        return reply.choices[0].message.content

    def node(state):
        with rolecast.role("critic"):
            second = ask()
        return {"answer": [ask(), second]}

    return line(node=node), "node", "critic"


SHAPES = [sync_nodes, async_and_sync_nodes, chains, loop, sends, subgraphs, agent_as_tool, functional, direct_sdk]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_role_reaches_its_model_with_50_trials_in_flight(provider, shape):
    crowded = asyncio.Event()

    async def script(request):
        if provider.in_flight >= 50:
            crowded.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(crowded.wait(), 20)
        crowded.set()
        return ToolCall("research", {"topic": "x"}) if request.tools and not request.tool_results else request.model

    provider.script = script
    graph, one, two = shape(provider)
    result = search(
        graph, {one: candidates(), two: candidates()}, questions(6), concurrency=54, budget=500, cache=False
    )

    assert len(result.trials) == 54
    for trial in result.trials:
        assert trial.error is None
        served = trial.output["answer"]
        assert (set(served[::2]), set(served[1::2])) == ({trial.combo[one]}, {trial.combo[two]})
        assert set(trial.role_costs) == {one, two}
    assert provider.peak_in_flight >= 50
    assert result.spent == pytest.approx(provider.billed)
    assert "written-key" not in {entry.api_key for entry in provider.ledger}


def test_the_weak_planner_wins_when_the_strong_one_skips_the_solver(provider):
    async def script(request):
        if request.prompt.startswith("Plan"):
            return "I know: 7" if request.model == "claude" else "ask the solver"
        return request.prompt if request.model == "claude" else "no idea"

    provider.script = script
    llm = client("chat", provider)
    builder = StateGraph(State).add_edge(START, "planner")
    builder.add_node("planner", lambda state: {"answer": llm.invoke(f"Plan {state['question']}").content})
    builder.add_node("solver", lambda state: {"answer": llm.invoke(state["question"]).content})
    builder.add_conditional_edges("planner", lambda state: "solver" if "solver" in state["answer"] else END)

    result = search(
        builder.compile(),
        candidates("gpt", "claude"),
        questions(8),
        score=lambda expected, output: output["answer"] == expected,
        baseline=True,
        goal=Goal(tolerance=0.02),
    )

    assert result.best.combo == {"planner": "gpt", "solver": "claude"}
    assert "uncalled" in result.details()
    assert result.spent == pytest.approx(provider.billed)
    assert sum(entry.model == "gpt" and entry.prompt.startswith("Plan") for entry in provider.ledger) == 8


def test_a_plain_list_discovers_agents_used_as_tools(provider):
    llm = client("chat", provider)

    def as_tool(agent, name):
        return tool(name, description="Ask.")(lambda: agent.invoke({"messages": "hi"})["messages"][-1].text)

    helpers = [as_tool(create_agent(llm, name=name), f"ask_{name}") for name in ("reader", "writer")]
    provider.script = lambda r: [ToolCall(name) for name in r.tools] if r.tools and not r.tool_results else "done"
    result = search(create_agent(llm, helpers, name="boss"), candidates("gpt"), [("hi", "hello")], baseline=True)
    assert {role for combo in result.combos for role in combo.combo} == {"model", "tools/reader", "tools/writer"}


def test_a_graph_inside_a_marked_block_falls_under_that_role(provider):
    agent = create_agent(client("chat", provider))

    def node(state):
        with rolecast.role("critic"):
            return {"answer": agent.invoke({"messages": "hi"})["messages"][-1].text}

    (trial,) = search(line(node=node), {"critic": candidates("gem")}).trials
    assert (trial.output["answer"], list(trial.role_costs)) == ("gem", ["critic"])


def test_an_sdk_that_cannot_reach_the_candidate_is_a_clear_error(provider):
    sdk = anthropic.Anthropic(base_url=provider.url, api_key="written-key")
    messages = [{"role": "user", "content": "hi"}]
    graph = line(
        node=lambda state: {"answer": sdk.messages.create(model="written", max_tokens=9, messages=messages).id}
    )
    with pytest.raises(rolecast.RolecastError, match="can't go to gpt"):
        search(graph, {"node": candidates("gpt")})
    assert provider.ledger == []


def test_the_async_twin_and_repeated_searches_share_clients(provider):
    graph, one, _ = async_and_sync_nodes(provider)
    keywords = {"dataset": questions(2), "models": {one: candidates()}, "score": lambda expected, output: 1, **QUIET}
    for run in (optimize_graph, lambda *a, **k: asyncio.run(aoptimize_graph(*a, **k)), optimize_graph):
        result = run(graph, prices=PRICES, **keywords)
        assert {trial.status for trial in result.trials} == {"ok"}
