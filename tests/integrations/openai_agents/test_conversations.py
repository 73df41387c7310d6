import math

import openai
from agents import Agent, OpenAIResponsesModel, RunContextWrapper, function_tool

from integrations.suites import ApprovalSuite
from rolecast import Conversation
from rolecast.testing import Provider, ToolCall
from rolecast_openai_agents import optimize_agent


def model_at(url):
    return OpenAIResponsesModel("base", openai.AsyncOpenAI(base_url=url, api_key="written-key"))


class TestOpenAIAgents(ApprovalSuite):
    def build(self, desk):
        tools = [function_tool(desk.tool, needs_approval=desk.asks_first)]
        return Agent("clerk", instructions=desk.instructions, model=model_at(desk.base_url), tools=tools)


def test_the_agent_handed_to_keeps_the_conversation_and_its_context():
    @function_tool(needs_approval=True)
    def add(basket: RunContextWrapper[list]) -> str:
        basket.context.append("item")
        return f"{len(basket.context)} in the basket"

    def script(request):
        if request.system == "triage":
            return ToolCall("transfer_to_sales")
        return request.messages[-1].text if "basket" in request.messages[-1].text else ToolCall("add")

    with Provider(script) as provider:
        sales = Agent("sales", instructions="sales", model=model_at(provider.base_url), tools=[add])
        result = optimize_agent(
            Agent("triage", instructions="triage", model=model_at(provider.base_url), handoffs=[sales]),
            context=[],
            tools="live",
            budget=math.inf,
            stream=True,
            conversation=Conversation(on_interrupt=True),
            dataset=[(["one", "two"], "2 in the basket")],
            models={"sales": ["small"]},
            score="exact",
            store=None,
            cache=False,
        )
    assert [(trial.error, trial.score) for trial in result.trials] == [(None, 1)] * 2
    assert [entry.request.system for entry in provider.ledger].count("triage") == 2
