"""Every shape of team, with 50 trials of mixed combos in flight, half of them streamed."""

import asyncio
import contextlib
import itertools
import re
from collections import Counter

import pytest
from autogen_agentchat.agents import SocietyOfMindAgent
from autogen_agentchat.conditions import SourceMatchTermination
from autogen_agentchat.teams import (
    DiGraphBuilder,
    GraphFlow,
    MagenticOneGroupChat,
    RoundRobinGroupChat,
    SelectorGroupChat,
    Swarm,
)
from autogen_agentchat.tools import AgentTool, TeamTool

from integrations.autogen.helpers import agent, client, script, search, speaker

IN_FLIGHT = 50


def pair(make):
    return [make("planner"), make("solver")]


def selector(make, llm, streamed):
    done = SourceMatchTermination(["solver"])
    options = {"allow_repeated_speaker": True, "model_client_streaming": streamed}
    return SelectorGroupChat(pair(make), llm, termination_condition=done, **options)


def graph_flow(make, llm, streamed):
    planner, solver = pair(make)
    builder = DiGraphBuilder().add_node(planner).add_node(solver).add_edge(planner, solver)
    return GraphFlow([planner, solver], builder.build())


def inner(make):
    return RoundRobinGroupChat([make("planner")], name="inner", max_turns=1)


def society(make, llm, streamed):
    return SocietyOfMindAgent("solver", inner(make), llm, instruction="You are solver.")


SHAPES = {
    "agent": lambda make, *_: make("solver"),
    "round_robin": lambda make, *_: RoundRobinGroupChat(pair(make), max_turns=2),
    "selector": selector,
    "swarm": lambda make, *_: Swarm([make("planner", handoffs=["solver"]), make("solver")], max_turns=2),
    "graph_flow": graph_flow,
    "magentic_one": lambda make, llm, _: MagenticOneGroupChat(pair(make), llm),
    "nested": lambda make, *_: RoundRobinGroupChat([inner(make), make("solver")], max_turns=2),
    "agent_tool": lambda make, *_: make("solver", tools=[AgentTool(make("planner"))], reflect_on_tool_use=True),
    "team_tool": lambda make, *_: make("solver", tools=[TeamTool(inner(make), "inner", "Plans.")]),
    "society_of_mind": society,
}
ROLES = {
    "agent": ["solver"],
    "selector": ["selector", "planner", "solver"],
    "magentic_one": ["orchestrator", "planner", "solver"],
}


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # AutoGen's own, when it logs a parsed reply.
@pytest.mark.parametrize("shape", SHAPES)
def test_each_call_reaches_its_roles_model(provider, shape):
    llm, roles = client(provider), ROLES.get(shape, ["planner", "solver"])
    count = -(-IN_FLIGHT // 2 ** len(roles))
    crowd, every_other = asyncio.Event(), itertools.cycle([False, True])

    async def once_all_are_in_flight(request):
        if provider.in_flight >= IN_FLIGHT:
            crowd.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(crowd.wait(), 20)
        crowd.set()
        return await script(request)

    def build():
        streamed = next(every_other)
        return SHAPES[shape](
            lambda name, **options: agent(name, llm, model_client_stream=streamed, **options), llm, streamed
        )

    provider.script = once_all_are_in_flight
    candidates = ["openai:small", "anthropic:large"]
    result = search(provider, build, dict.fromkeys(roles, candidates), count, concurrency=IN_FLIGHT, budget=500)

    assert provider.peak_in_flight >= IN_FLIGHT
    assert [trial.error for trial in result.trials] == [None] * (count * 2 ** len(roles))
    recorded = Counter()
    for trial in result.trials:
        assert {call.role for call in trial.calls} == set(roles)
        assert all(call.model == trial.combo[call.role] for call in trial.calls)
        recorded.update((call.role, call.model.partition(":")[2]) for call in trial.calls)
        # Each answer names the model that the provider was really asked for.
        answers = re.findall(r"(planner|solver|orchestrator)=(small|large|base)", str(trial.output))
        assert answers and all(trial.combo[role].endswith(model) for role, model in answers)
    assert Counter((speaker(entry.request), entry.model) for entry in provider.ledger) == recorded
    assert result.spent == pytest.approx(provider.billed, rel=1e-9)
    assert {entry.stream for entry in provider.ledger} == {False, True}
