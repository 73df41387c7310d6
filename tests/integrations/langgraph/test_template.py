"""A project laid out as LangGraph's template, taken from `init` to a second search on the command line alone."""

import re
import sys
from collections import Counter

import pytest

from rolecast.testing import ToolCall

GRAPH = '''
from datetime import UTC, datetime

from fastmcp import FastMCP
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain.mcp import MCPAdapter
from langchain_core.tools import tool
from langgraph.store.memory import InMemoryStore

from support.context import Context
from support.tools import TOOLS, order_status

server = FastMCP("orders")
server.tool(order_status, annotations={"readOnlyHint": True})
store = InMemoryStore()
store.put(("customers",), "ada", {"visits": 1})


@dynamic_prompt
def prompt(request):
    user, store = request.runtime.context.user, request.runtime.store
    visits = store.get(("customers",), user).value["visits"] + 1
    store.put(("customers",), user, {"visits": visits})
    return f"Help {user}. Visit {visits}. System time: {datetime.now(UTC).isoformat()}"


async def make_graph():
    clerk = create_agent("openai:written", await MCPAdapter(server).list_tools(), name="clerk")

    @tool
    async def ask_clerk(order: int) -> str:
        """Ask about an order."""
        return (await clerk.ainvoke({"messages": f"Order {order}"}))["messages"][-1].text

    return create_agent("openai:written", [*TOOLS, ask_clerk], middleware=[prompt], context_schema=Context, store=store)
'''
TOOLS = '''
import uuid

runs = []


def web_search(query: str) -> str:
    """Search the web, for a fee."""
    runs.append(("web_search", query))
    return f"Late orders are refunded. Request {uuid.uuid4()}"


def refund(order: int) -> str:
    """Pay the customer back."""
    runs.append(("refund", order))
    return "refunded"


def order_status(order: int) -> str:
    """Look an order up."""
    runs.append(("order_status", order))
    return "late"


TOOLS = [web_search, refund]
'''
ORDERS = (3, 4)
PROJECT = {
    "langgraph.json": {"dependencies": ["."], "graphs": {"agent": "./src/support/graph.py:make_graph"}, "env": ".env"},
    "src/support/__init__.py": "",
    "src/support/context.py": "from dataclasses import dataclass\n\n@dataclass\nclass Context:\n    user: str",
    "src/support/graph.py": GRAPH,
    "src/support/tools.py": TOOLS,
    "evals.csv": "question,answer\n" + "".join(f"Order {order} is late.,refunded {order}\n" for order in ORDERS),
    "stand_ins.py": "def refund(order):\n    return f'refunded {order}'",
}


def script(request):
    """The boss searches, asks the clerk and refunds what is late. As the clerk, `gpt` misreads the status."""
    order, results = int(re.search(r"\d+", request.prompt)[0]), request.tool_results
    if "order_status" in request.tools:
        if not results:
            return ToolCall("order_status", {"order": order})
        return "on time" if request.model == "gpt" else "late"
    steps = [ToolCall("web_search", {"query": f"policy {order}"}), ToolCall("ask_clerk", {"order": order})]
    steps += [ToolCall("refund", {"order": order})] if "late" in results else []
    return steps[len(results)] if len(results) < len(steps) else str(results[-1])


def tool_runs():
    """Those since the last look."""
    runs = sys.modules["support.tools"].runs
    counted = Counter(runs)
    runs.clear()
    return counted


@pytest.mark.filterwarnings("ignore:`langchain.mcp` is in beta")
def test_no_refund_is_made_each_paid_call_is_made_once_and_a_second_search_buys_nothing(
    provider, write, cli, monkeypatch
):
    provider.script = script
    for name in provider.env():
        monkeypatch.delenv(name)
    write(PROJECT | {".env": "".join(f"{name}={value}\n" for name, value in provider.env().items())})
    once = Counter(run for order in ORDERS for run in (("web_search", f"policy {order}"), ("order_status", order)))

    models = "--model openai:gpt,openai:gem --price gpt=1,2 --price gem=2,7 --price written=3,6"
    tools = (
        "--tool web_search=replay --tool order_status=replay --tool ask_clerk=live --tool refund=stand_ins.py:refund"
    )
    assert cli(f"init --score contains --context user=ada --selector brute_force {models} {tools}")["missing"] == []

    found = cli("check")
    assert found["problems"] == [] and tool_runs() == once
    assert {name: tool["mode"] for name, tool in found["tools"].items()} == {
        "web_search": "replay",
        "order_status": "replay",
        "refund": "stand-in",
        "ask_clerk": "live",
    }
    assert "System time" not in str(found["notes"])

    billed = provider.billed
    first = cli("run")
    assert first["best"]["combo"] == {"model": "openai:gpt", "tools/clerk": "openai:gem"}
    assert (first["best"]["score"], first["notes"], tool_runs()) == (1, [], {})
    assert first["spent"] == pytest.approx(provider.billed - billed)

    sent = len(provider.ledger)
    second = cli("run")
    assert (second["spent"], len(provider.ledger), tool_runs()) == (0, sent, {})
    assert second["study"] != first["study"] and second["best"]["cost"] == pytest.approx(first["best"]["cost"])
    assert sys.modules["support.graph"].store.get(("customers",), "ada").value == {"visits": 1}
