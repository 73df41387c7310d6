import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, SystemMessage

from integrations.langgraph.helpers import client, line, questions, search
from rolecast import Price
from rolecast.testing import Provider

PRICES = {"written": Price(2, 8, cache_read=0.5), "claude": Price(3, 15, cache_read=0.3, cache_write=3.75)}


def test_a_swap_from_automatic_caching_to_breakpoints_keeps_its_hits():
    with Provider(prices=PRICES, prompt_cache={"written": "automatic", "claude": "breakpoints"}) as provider:
        llm = client("chat", provider)

        def solver(state):
            return {"answer": llm.invoke([SystemMessage("Be thorough. " * 700), HumanMessage(state["question"])]).text}

        models = {"solver": [provider.model("claude", "anthropic", prompt_cache=True)]}
        result = search(line(solver=solver), models, questions(4), baseline=True, prices=PRICES)
    for combo, name in ((result.baseline, "written"), (result.best, "claude")):
        entries = [entry for entry in provider.ledger if entry.model == name]
        assert sum(entry.usage.cache_read > 0 for entry in entries) == 3
        assert combo.cost == pytest.approx(sum(entry.cost for entry in entries) / 4, rel=0.01)


def test_an_agent_inside_a_node_is_one_role_with_todays_model():
    with Provider(prices=PRICES, prompt_cache="automatic") as provider:
        agent = create_agent(client("chat", provider), system_prompt="Be thorough. " * 700)

        def solver(state):
            return {"answer": agent.invoke({"messages": [("user", state["question"])]})["messages"][-1].text}

        models = {"solver": [provider.model("written")]}
        result = search(line(solver=solver), models, questions(4), baseline=True, prices=PRICES)
    assert set(result.baseline.role_costs) == {"solver/model"}
    assert "solver/model" not in result.details()
    assert "is what the agent uses already" in result.details()
