"""Every shape of workflow, with 50 trials in flight that mix Responses and Chat Completions candidates."""

import asyncio
import contextlib
from collections import Counter

import pytest
from agents import GuardrailFunctionOutput, Runner, handoff, input_guardrail, output_guardrail
from pydantic import BaseModel

from integrations.openai_agents.helpers import agent, script, search, speaker

IN_FLIGHT = 52


class Note(BaseModel):
    text: str


def guarded():
    helper = agent("helper", output_type=Note)

    @input_guardrail
    async def before(context, agent, input):
        return GuardrailFunctionOutput((await Runner.run(helper, input)).final_output, False)

    @output_guardrail
    async def after(context, agent, output):
        return GuardrailFunctionOutput((await Runner.run(helper, output)).final_output, False)

    return agent("main", input_guardrails=[before], output_guardrails=[after])


SHAPES = {
    "handoff": lambda: agent("helper", handoffs=[agent("main")]),
    "structured": lambda: agent("helper", handoffs=[handoff(agent("main", output_type=Note))]),
    "agent_as_tool": lambda: agent("main", tools=[agent("helper").as_tool("helper", "Helps.")]),
    "guardrails": guarded,
}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_call_reaches_its_roles_model(provider, shape, stream):
    crowd, tasks = asyncio.Event(), []

    async def once_all_are_in_flight(request):
        tasks.append(request)
        if len(tasks) >= IN_FLIGHT * (2 if shape == "guardrails" else 1):  # An input guardrail runs beside its agent.
            crowd.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(crowd.wait(), 30)
        crowd.set()
        return await script(request)

    provider.script = once_all_are_in_flight
    models = {role: ["openai:small", "anthropic:large"] for role in ("helper", "main")}
    result = search(provider, SHAPES[shape](), models, IN_FLIGHT // 4, concurrency=IN_FLIGHT, budget=500, stream=stream)

    assert provider.peak_in_flight >= IN_FLIGHT
    assert [trial.error for trial in result.trials] == [None] * IN_FLIGHT
    recorded = Counter()
    for trial in result.trials:
        assert {call.role for call in trial.calls} == {"helper", "main"}
        assert all(call.model == trial.combo[call.role] for call in trial.calls)
        assert f"main={trial.combo['main'].partition(':')[2]}" in str(trial.output["final_output"])
        recorded.update((call.role, call.model.partition(":")[2]) for call in trial.calls)
    assert Counter((speaker(entry.request), entry.model) for entry in provider.ledger) == recorded
    assert {(entry.model, entry.wire) for entry in provider.ledger} == {("small", "responses"), ("large", "chat")}
    assert any(entry.stream for entry in provider.ledger) == stream
    assert result.spent == pytest.approx(provider.billed, rel=1e-9)
