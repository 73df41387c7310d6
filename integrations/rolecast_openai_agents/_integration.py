"""The entry points, and what the core gets through its own."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Unpack

import agents
from agents import RunConfig

from rolecast import UsageError, plugin
from rolecast.plugin import Agent, Integration, Patches
from rolecast_openai_agents import _models, _running, _tools
from rolecast_openai_agents._running import Workflow, check_roles, converse, survey

if TYPE_CHECKING:
    from rolecast import Result
    from rolecast._adapters import SearchKeywords


class OpenAIAgents(Integration):
    tool_class = agents.FunctionTool
    describe_tool = staticmethod(_tools.describe)
    patches = Patches("the OpenAI Agents SDK")

    def install(self) -> None:
        for module in (_models, _running, _tools):
            module.install(self.patches)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        if not isinstance(target, agents.Agent):
            return None
        workflow = Workflow.checked(target, options)
        found = survey(target, workflow.run_config)

        def tools() -> list[object]:
            return [tool for part in found.parts if isinstance(part, agents.Agent) for tool in part.tools]

        return Agent(
            run=workflow.once,
            converse=functools.partial(converse, workflow),
            check_roles=functools.partial(check_roles, found),
            roles=lambda: [agent.name for agent in found.instances(agents.Agent)],
            check_model=_models.check_model,
            check_input=workflow.check_input,
            sources=found,
            tools=lambda: filter(None, map(_tools.describe, tools())),
        )


integration = OpenAIAgents()


def optimize_agent(
    agent: agents.Agent[Any],
    *,
    context: Any = None,
    run_config: RunConfig | None = None,
    max_turns: int | None = None,
    stream: bool = False,
    upload_traces: bool = False,
    **keywords: Unpack[SearchKeywords],
) -> Result:
    """Find the best model for an agent, and for each that it hands off to, uses as a tool or runs in a guardrail.

    Roles are agent names. The scorer gets the SDK's `RunResult`.

    Args:
        agent: The `Agent` that a run starts with.
        context: The run context. Each trial gets a deep copy or, for a sync or async function or a class of no
            arguments, what it returns. Use a function when the context holds a connection.
        run_config: Goes to the `Runner`. A candidate replaces its `model` for that candidate's agent.
        max_turns: Goes to the `Runner`.
        stream: Run with `Runner.run_streamed`.
        upload_traces: Let the SDK upload the trials' traces to OpenAI, as it does those of other runs.
        **keywords: Those of `rolecast.optimize`.
    """
    options = _options(agent, context, run_config, max_turns, stream, upload_traces)
    return plugin.search(integration, agent, options, keywords)


async def aoptimize_agent(
    agent: agents.Agent[Any],
    *,
    context: Any = None,
    run_config: RunConfig | None = None,
    max_turns: int | None = None,
    stream: bool = False,
    upload_traces: bool = False,
    **keywords: Unpack[SearchKeywords],
) -> Result:
    """`optimize_agent`, on the running event loop, where MCP servers that are connected on it can be used."""
    options = _options(agent, context, run_config, max_turns, stream, upload_traces)
    return await plugin.asearch(integration, agent, options, keywords)


def _options(agent: object, *values: Any) -> dict[str, Any]:
    if not isinstance(agent, agents.Agent):
        raise UsageError(
            f"optimize_agent takes an Agent of the OpenAI Agents SDK, not a {type(agent).__name__}. "
            "For a function that runs agents itself, use rolecast.optimize: its roles are the agents' names too."
        )
    return dict(zip(("context", "run_config", "max_turns", "stream", "upload_traces"), values, strict=True))
