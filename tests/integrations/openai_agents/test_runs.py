import asyncio
import threading
from dataclasses import dataclass, field

import agents
import pytest
from agents import GuardrailFunctionOutput, RunContextWrapper, Runner, function_tool, handoff, input_guardrail
from agents.tracing import processors, setup
from agents.tracing.provider import DefaultTraceProvider

import rolecast
from integrations.openai_agents.helpers import agent, answers, calls, search
from rolecast import Limits, UsageError
from rolecast.testing import Fault
from rolecast_openai_agents import aoptimize_agent


@dataclass
class Cart:
    items: list = field(default_factory=list)


@function_tool
def add(context: RunContextWrapper[Cart], item: str) -> str:
    context.context.items.append(item)
    return "Added."


async def new_cart():
    return Cart()


@pytest.mark.parametrize("context", [Cart(), Cart, new_cart], ids=["value", "class", "async_function"])
def test_each_trial_has_its_own_context(provider, context):
    def alone(expected, output, input):
        return output.context_wrapper.context.items == [input]

    result = search(provider, agent("main", tools=[add]), {"main": ["small", "large"]}, 3, context=context, score=alone)
    assert [trial.score for trial in result.trials] == [1] * 6
    assert getattr(context, "items", []) == []


def test_a_deployments_run_uses_the_callers_own_context(provider):
    cart = Cart()
    run = rolecast.use({"main": "small"}).run(agent("main", tools=[add]), "milk", context=cart)
    assert (run.output.final_output, cart.items) == ("main=small", ["milk"])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"context": Cart([threading.Lock()])}, "can't be copied"),
        ({"context": lambda input: Cart()}, "must take no arguments"),
        ({"run_config": "fast"}, "must be an agents.RunConfig"),
        ({"max_turns": 0}, "max_turns must be"),
    ],
)
def test_bad_options_are_refused_before_any_call(provider, options, reason):
    with pytest.raises(UsageError, match=reason):
        search(provider, agent("main"), {"main": ["small"]}, **options)
    assert not provider.ledger


def test_role_names_are_checked_before_any_call(provider):
    checker, billing = agent("checker"), agent("billing")

    @input_guardrail
    async def check(context, agent, input):
        return GuardrailFunctionOutput(await Runner.run(checker, input), False)

    tools = [agent("writer").as_tool("writer", "Writes.")]
    root = agent("main", handoffs=[handoff(billing)], tools=tools, input_guardrails=[check])
    billing.handoffs.append(root)
    with pytest.raises(UsageError, match=r"Did you mean 'checker'\? Roles: main, billing, writer, checker\."):
        search(provider, root, {"cheker": ["small"]})
    with pytest.raises(UsageError, match="No role 'refunds'"):
        search(provider, root, {"refunds": ["small"]})
    with pytest.raises(UsageError, match="takes an Agent"):
        search(provider, lambda: root, ["small"])
    assert not provider.ledger


def test_an_agent_that_a_tool_builds_is_a_role(provider):
    @function_tool
    async def consult(topic: str) -> str:
        return (await Runner.run(agent(f"expert_{len(topic)}"), topic)).final_output

    search(provider, agent("main", tools=[consult]), {"expert_6": ["small"]})
    assert calls(provider) == [("main", "base"), ("expert_6", "small"), ("main", "base")]


def test_a_plain_list_finds_the_roles_on_the_running_loop(provider):
    root = agent("triage", handoffs=[agent("billing")])
    keywords = {"dataset": [("q", "a")], "score": lambda *_: 1, "store": None, "budget": float("inf")}
    result = asyncio.run(aoptimize_agent(root, models=["small"], **keywords))
    assert result.best.combo == {"triage": "small", "billing": "small"}
    assert rolecast.optimize(root, models={"billing": ["large"]}, **keywords).best.combo == {"billing": "large"}


@pytest.mark.filterwarnings("ignore:Role .* never called")
@pytest.mark.parametrize("stream", [False, True])
def test_how_trials_end(provider, stream):
    def look_up(topic: str) -> str:
        raise rolecast.Unavailable("The database is down.")

    @input_guardrail
    def refuse(context, agent, input):
        return GuardrailFunctionOutput(None, True)

    def outcome(root, **keywords):
        trial = search(provider, root, {"main": ["small"]}, stream=stream, **keywords).trials[0]
        return trial.status, trial.cause

    for tool in (function_tool(look_up), function_tool(look_up, failure_error_function=None)):
        assert outcome(agent("main", tools=[tool])) == ("unavailable", "Unavailable")
    assert outcome(agent("main", input_guardrails=[refuse])) == ("failed", "InputGuardrailTripwireTriggered")
    assert outcome(agent("main", tools=[add]), context=Cart, max_turns=1) == ("failed", "MaxTurnsExceeded")
    provider.script = lambda request: Fault.hang(1)
    assert outcome(agent("main"), limits=Limits(seconds=0.3)) == ("failed", "time limit")


@pytest.mark.parametrize(
    ("input", "sent"),
    [
        ({"input": "Hello"}, ["Hello"]),
        ([{"role": "user", "content": "One"}, {"role": "user", "content": "Two"}], ["One", "Two"]),
        ({"city": "Köln", "type": "trip"}, ['{"city": "Köln", "type": "trip"}']),
    ],
)
def test_inputs(provider, input, sent):
    result = search(provider, agent("main"), {"main": ["small"]}, dataset=[(input, "any")])
    assert answers(result) == ["main=small"]
    assert [text for role, text in provider.ledger[0].request.messages if role == "user"] == sent


def test_a_study_notices_changed_instructions_and_tools(provider):
    def first() -> str:
        return "one"

    def second() -> str:
        return "two"

    def resume(instructions, function):
        inner = agents.Agent("inner", instructions=instructions, tools=[function_tool(function, name_override="tool")])
        root = agent("main", handoffs=[inner])
        search(provider, root, {"main": ["small"], "inner": ["small"]}, store="store", study="one")

    resume("You are inner.", first)
    resume("You are inner.", first)
    for changed in (("You are other.", first), ("You are inner.", second)):
        with pytest.raises(UsageError, match="the agent's source"):
            resume(*changed)


def test_trials_reach_the_users_trace_processors_and_not_openai(provider, monkeypatch):
    class Keeping(agents.tracing.processor_interface.TracingExporter):
        def __init__(self):
            self.items = []

        def export(self, items):
            self.items += items

    # The SDK's default setup, with a list in the place of its uploader.
    uploaded, kept, tracing = Keeping(), Keeping(), DefaultTraceProvider()
    monkeypatch.setattr(processors, "_global_exporter", uploaded)
    monkeypatch.setattr(processors, "_global_processor", None)
    monkeypatch.setattr(setup, "GLOBAL_TRACE_PROVIDER", tracing)
    batches = [processors.default_processor(), processors.BatchTraceProcessor(kept)]
    tracing.set_processors(batches)
    tracing.set_disabled(False)

    def exported():
        for batch in batches:
            batch.force_flush()
        return len(uploaded.items), len(kept.items)

    try:
        search(provider, agent("main"), {"main": ["small"]})
        none, per_run = exported()
        assert (none, bool(per_run)) == (0, True)
        search(provider, agent("main"), {"main": ["small"]}, upload_traces=True)
        assert exported() == (per_run, 2 * per_run)
        rolecast.use({"main": "small"}).run(agent("main"), "task")
        assert exported() == (2 * per_run, 3 * per_run)
    finally:
        tracing.shutdown()
