"""A LangGraph support agent, searched and deployed in seconds, with no key.

The models are a script on loopback, so the scores and prices are simulated. The graph is written for OpenAI; rolecast
moves its structured output and its tool loop to Anthropic's API where a combo asks for that.

    pip install '.[langgraph]'
    python examples/langgraph_support.py
"""

import re
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import BaseModel

import rolecast
from rolecast import Goal, Price
from rolecast.testing import Provider, ToolCall
from rolecast_langgraph import optimize_graph

ORDERS = {str(1000 + n): ("shipped", "been delayed", "been refunded")[n % 3] for n in range(3, 15)}


class Triage(BaseModel):
    """Whether the message is about an order."""

    about_an_order: bool


class State(MessagesState):
    about_an_order: bool


@tool
def order_status(number: str) -> str:
    """Look up an order."""
    return f"Order {number} has {ORDERS[number]}."


def build_graph(llm):
    def triage(state):
        return {"about_an_order": llm.with_structured_output(Triage).invoke(state["messages"]).about_an_order}

    builder = StateGraph(State)
    builder.add_node("triage", triage)
    builder.add_node("support", create_agent(llm, [order_status]))
    builder.add_edge(START, "triage")
    builder.add_conditional_edges("triage", lambda state: "support" if state["about_an_order"] else END)
    return builder.compile()


def script(request):
    """Any model can triage, but the small one guesses where it should use its tool."""
    if request.schema is not None:
        return {"about_an_order": "order" in request.prompt}
    if request.tool_results:
        return str(request.tool_results[-1])
    number = re.search(r"\d+", request.prompt)[0]
    return f"Order {number} has shipped." if request.model == "small" else ToolCall("order_status", {"number": number})


def main():
    prices = {"small": Price(0.1, 0.4), "medium": Price(1, 5), "large": Price(5, 25)}
    with Provider(script, prices=prices) as provider, tempfile.TemporaryDirectory() as folder:
        graph = build_graph(ChatOpenAI(model="large", base_url=provider.base_url, api_key="any"))
        result = optimize_graph(
            graph,
            dataset=[(f"Where is order {number}?", status) for number, status in ORDERS.items()],
            models=[provider.model("small"), provider.model("medium", provider="anthropic")],
            score=lambda expected, output: expected in output["messages"][-1].text,
            goal=Goal(tolerance=0.02),
            tools={"order_status": "replay"},
            prices=provider.prices,
            selector="brute_force",
            store=None,
        )
        print(result)

        combo = Path(folder, "combo.yaml")
        # So few examples can't prove the winner, and only a proven or a named combo is served.
        result.export(combo, result.best)
        with rolecast.use(combo):
            print("Deployed:", graph.invoke({"messages": "Where is order 1003?"})["messages"][-1].text)


if __name__ == "__main__":
    main()
