"""What only AutoGen's tools do. The shared cases are in the contract suite."""

from autogen_agentchat.tools import AgentTool
from autogen_core.tools import TextResultContent, ToolResult, Workbench

from integrations.autogen.helpers import agent, client, search
from rolecast.testing import ToolCall


class Orders(Workbench):
    """As `McpWorkbench` does, it has no tool objects, and returns its errors."""

    start = stop = reset = save_state = load_state = None

    def __init__(self):
        self.log = []

    async def list_tools(self):
        parameters = {"type": "object", "properties": {"order": {"type": "integer"}}}
        return [{"name": name, "description": "", "parameters": parameters} for name in ("get_status", "refund")]

    async def call_tool(self, name, arguments=None, cancellation_token=None, call_id=None):
        self.log.append(name)
        return ToolResult(name=name, result=[TextResultContent(content="busy")], is_error=len(self.log) == 1)


def test_a_workbenchs_tools_are_replayed_and_stood_in_for_and_its_errors_are_not_kept(provider):
    def script(request):
        left = list(request.tools)[len(request.tool_results) :]
        return ToolCall(left[0], {"order": 7}) if left else " ".join(request.tool_results)

    provider.script, orders, llm = script, Orders(), client(provider)
    result = search(
        provider,
        lambda: agent("clerk", llm, workbench=orders, max_tool_iterations=3),
        {"clerk": ["small", "large"]},
        count=1,
        tools={"get_status": "replay", "refund": lambda order: f"noted {order}"},
        score=lambda expected, output: output.messages[-1].content == "busy noted 7",
        repeats=2,
        concurrency=1,
    )
    assert orders.log == ["get_status"] * 2
    assert [(trial.score, trial.tool_calls[0].error) for trial in result.trials] == [(1, "busy"), *[(1, None)] * 3]


def test_a_text_can_stand_in_for_an_agent_used_as_a_tool(provider):
    llm = client(provider)
    result = search(
        provider,
        lambda: agent("boss", llm, tools=[AgentTool(agent("mailer", llm), return_value_as_last_message=True)]),
        {"boss": ["small"]},
        count=1,
        tools={"mailer": lambda task: "sent"},
        score=lambda expected, output: output.messages[-1].content == "sent",
    )
    assert result.trials[0].score == 1 and len(provider.ledger) == 1
