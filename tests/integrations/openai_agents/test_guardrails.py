import pytest
from agents import (
    GuardrailFunctionOutput,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    input_guardrail,
    output_guardrail,
    tool_input_guardrail,
)

from integrations.openai_agents.helpers import agent, search, speaker
from rolecast.testing import ToolCall

INPUTS = ["forbidden 1", "forbidden 2", *(f"ordinary {number}" for number in range(6))]


async def is_forbidden(text):
    return (await Runner.run(agent("screen"), text)).final_output == "BLOCK"


@input_guardrail(run_in_parallel=False)
async def before(context, agent, text):
    return GuardrailFunctionOutput(None, await is_forbidden(text))


@output_guardrail
async def after(context, agent, text):
    return GuardrailFunctionOutput(None, await is_forbidden(text))


def sender(stop):
    @tool_input_guardrail
    async def gate(data):
        return stop if await is_forbidden(data.context.tool_arguments) else ToolGuardrailFunctionOutput.allow()

    @function_tool(tool_input_guardrails=[gate])
    def send(text: str) -> str:
        return "Sent."

    return send


def script(request):
    if speaker(request) == "screen":
        return "BLOCK" if "forbidden" in request.prompt and request.model != "small" else "PASS"
    return ToolCall("send", {"text": request.prompt}) if request.tools and not request.tool_results else request.prompt


@pytest.mark.parametrize(
    "options",
    [
        {"input_guardrails": [before]},
        {"output_guardrails": [after]},
        {"tools": [sender(ToolGuardrailFunctionOutput.raise_exception())]},
        {"tools": [sender(ToolGuardrailFunctionOutput.reject_content("Not allowed."))]},
    ],
    ids=["input", "output", "tool", "tool that is only held back"],
)
def test_a_screen_that_lets_everything_through_loses(provider, options):
    provider.script = script
    tools = {"tools": {"send": "live"}} if "tools" in options else {}
    models = {"screen": ["small", "large"]}
    result = search(provider, agent("desk", **options), models, dataset=INPUTS, score="exact", **tools)
    assert {combo.combo["screen"]: combo.score for combo in result.combos} == {"small": 0.75, "large": 1}
