"""What only the Agents SDK's tools do. The shared cases are in the contract suite."""

from typing import Annotated

import pytest
from agents import FunctionTool, RunContextWrapper, WebSearchTool, function_tool
from agents.mcp import MCPServer
from mcp.types import CallToolResult, TextContent, Tool
from pydantic import AfterValidator

from integrations.openai_agents.helpers import agent, search
from rolecast import UsageError
from rolecast.testing import ToolCall

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}


class Orders(MCPServer):
    name = "orders"
    connect = cleanup = list_prompts = get_prompt = None

    def __init__(self):
        super().__init__()
        self.log = []

    async def list_tools(self, run_context=None, agent=None):
        status = Tool(name="status", inputSchema=SCHEMA, annotations={"readOnlyHint": True})
        return [status, Tool(name="refund", inputSchema=SCHEMA)]

    async def call_tool(self, tool_name, arguments, meta=None):
        self.log.append(tool_name)
        return CallToolResult(content=[TextContent(type="text", text="busy")], isError=len(self.log) == 1)


def run(provider, root, **keywords):
    """The agent calls each of its tools in turn."""

    def script(request):
        left = list(request.tools)[len(request.tool_results) :]
        return ToolCall(left[0], {"order": 7}) if left else " ".join(request.tool_results)

    provider.script = script
    return search(provider, root, {"clerk": ["small", "large"]}, concurrency=1, **keywords)


def test_an_mcp_servers_tools_are_replayed_and_stood_in_for_and_its_errors_are_not_kept(provider):
    server = Orders()
    tools = {"status": "replay", "refund": lambda order: f"noted {order}"}
    result = run(provider, agent("clerk", mcp_servers=[server]), tools=tools, repeats=2)
    assert server.log == ["status", "status"]
    assert [trial.tool_calls[0].error for trial in result.trials] == ["busy", None, None, None]
    assert {(trial.tool_calls[0].effect, trial.tool_calls[1].result) for trial in result.trials} == {
        ("read", "noted 7")
    }


def test_a_misspelt_stand_in_keeps_an_mcp_tool_from_running(provider):
    server = Orders()
    with pytest.raises(UsageError, match=r"no such tool has been seen\. Did you mean 'refund'"):
        run(provider, agent("clerk", mcp_servers=[server]), tools={"refnd": str, "*": "live"})
    assert not server.log and not provider.ledger


def test_a_tool_that_is_handed_the_context_runs_in_each_trial(provider):
    @function_tool
    def remember(ctx: RunContextWrapper[list], order: int) -> str:
        ctx.context.append(order)
        return "ok"

    async def by_hand(context, text):
        return str(context.context)

    root = agent("clerk", tools=[remember, FunctionTool("recall", "", SCHEMA, by_hand)])
    for tools, seen in (
        ("live", "[7]"),
        ({"remember": lambda ctx, order: ctx.context.append(-order), "*": "live"}, "[-7]"),
    ):
        result = run(provider, root, tools=tools, context=[])
        assert [trial.tool_calls[1].result for trial in result.trials] == [seen, seen]


def test_a_hosted_tool_cannot_be_named(provider):
    with pytest.raises(UsageError, match="can't be skipped, replayed or stood in for: web_search"):
        run(provider, agent("clerk", tools=[WebSearchTool()]), tools={"web_search": "replay"})


def test_a_tool_whose_arguments_have_validators_is_handed_to_its_stand_in_whole(provider):
    @function_tool
    def refund(order: Annotated[int, AfterValidator(lambda order: -order)]) -> str:
        return "paid"

    result = run(provider, agent("clerk", tools=[refund]), tools={"refund": lambda order: f"noted {order}"})
    assert {trial.tool_calls[0].result for trial in result.trials} == {"noted -7"}
