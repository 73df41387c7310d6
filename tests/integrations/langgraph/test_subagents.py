"""Libraries of agents from PyPI, unchanged, and tools that a subagent can only call async."""

import asyncio

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.tools import StructuredTool, tool
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

import rolecast
from integrations.langgraph.helpers import LOCAL_PRICE, PRICES, QUIET, Local, candidates, client, search
from rolecast.testing import Provider, ToolCall
from rolecast_langgraph import aoptimize_graph, optimize_graph

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
DATASET = [("Where is order 3?", "shipped"), ("Where is order 4?", "shipped")]


@tool
async def look_up(question: str) -> str:
    """Look up an order. It is async only, as every MCP tool is."""
    return "shipped"


def script(request):
    """Whoever has the tool uses it, and the others hand over. Only `claude` misreads the result."""
    found = [result for result in request.tool_results if result.name == "look_up"]
    if "look_up" in request.tools:
        question = {"question": "which?"}
        return ToolCall("look_up", question) if not found else "lost" if request.model == "claude" else str(found[0])
    if reported := [word for word in ("shipped", "lost") if word in (text for _, text in request.messages)]:
        return reported[0]
    if "task" in request.tools:
        return ToolCall("task", {"description": request.prompt, "subagent_type": "orders"})
    return ToolCall("transfer_to_orders")


@pytest.fixture
def provider(monkeypatch):
    with Provider(script, prices=PRICES) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


def deep(llm):
    orders = {"name": "orders", "description": "Finds orders.", "system_prompt": "Look it up.", "tools": [look_up]}
    return create_deep_agent(llm, subagents=[orders])


def supervisor(llm):
    return create_supervisor([create_agent(llm, [look_up], name="orders")], model=llm).compile()


def swarm(llm):
    front = create_agent(llm, [create_handoff_tool(agent_name="orders")], name="front")
    builder = create_swarm([front, create_agent(llm, [look_up], name="orders")], default_active_agent="front")
    return builder.compile(checkpointer=InMemorySaver())


@pytest.mark.parametrize(
    ("build", "boss", "worker"),
    [
        (deep, "model", "tools/orders"),
        (supervisor, "supervisor/agent", "orders/model"),
        (swarm, "front/model", "orders/model"),
    ],
)
def test_a_library_of_agents_is_searched_unchanged(provider, build, boss, worker):
    graph = build(client("chat", provider))
    keywords = {"dataset": DATASET, "models": candidates("gpt", "claude"), "score": "exact", "prices": PRICES, **QUIET}
    result = optimize_graph(graph, **keywords)  # Readers, handoffs and the state's files need no mode.
    assert [trial.error for trial in result.trials] == [None] * 10
    assert result.spent == pytest.approx(provider.billed) and result.baseline.score == 1
    assert {(combo.combo[boss], combo.combo[worker]): combo.score for combo in result.combos if not combo.name} == {
        (first, second): float(second == "gpt") for first in ("gpt", "claude") for second in ("gpt", "claude")
    }


def delegating_to_a_hidden_subagent(llm):
    """Nothing shows before a run that the subagent's tool is async only."""

    def subagent():
        return create_agent(llm, [globals()["look_up"]])

    def task(description: str, subagent_type: str):
        return subagent().invoke({"messages": description})["messages"][-1].text

    async def atask(description: str, subagent_type: str):
        return (await subagent().ainvoke({"messages": description}))["messages"][-1].text

    return create_agent(llm, [StructuredTool.from_function(task, atask, description="Delegate.")])


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
def test_async_entry_points_run_the_graph_async_and_a_sync_one_points_to_them(provider):
    graph, models = delegating_to_a_hidden_subagent(client("chat", provider)), {"model": candidates("gpt")}

    async def main():
        keywords = {"dataset": DATASET[:1], "score": "exact", "prices": PRICES, "tools": "live", **QUIET}
        result = await aoptimize_graph(graph, models=models, **keywords)
        run = await rolecast.use({"model": models["model"][0]}).arun(graph, "Where?")
        return result.best.score, run.output["messages"][-1].text

    assert asyncio.run(main()) == (1, "shipped")
    assert "Use aoptimize_graph" in search(graph, models, DATASET[:1]).trials[0].error


class SyncSaver(InMemorySaver):
    aget_tuple = BaseCheckpointSaver.aget_tuple


@pytest.mark.parametrize(
    "parts", [{"middleware": [wrap_model_call(lambda request, ask: ask(request))]}, {"checkpointer": SyncSaver()}]
)
def test_a_graph_with_a_sync_only_part_still_runs_from_async_code(parts):
    agent = create_agent(Local(), **parts)
    deployment = rolecast.use({"model": rolecast.Model(Local(model="a"), price=LOCAL_PRICE)})
    run = asyncio.run(deployment.arun(agent, "hi", config={"configurable": {"thread_id": "1"}}))
    assert run.output["messages"][-1].text == "a"
