"""What the core gets through the entry point."""

from __future__ import annotations

import functools
from typing import Any

import agents

from rolecast.plugin import Agent, Integration, Patches, Tool
from rolecast_openai_agents import _clients, _role_model, _running, _tools, _traces
from rolecast_openai_agents._conversation import converse
from rolecast_openai_agents._survey import Survey


class OpenAIAgents(Integration):
    tool_class = agents.FunctionTool

    def __init__(self) -> None:
        self._patches = Patches("the OpenAI Agents SDK")

    def install(self) -> None:
        for module in (_role_model, _running, _tools, _traces):
            module.install(self._patches)

    def uninstall(self) -> None:
        self._patches.undo()

    def describe_tool(self, value: object) -> Tool | None:
        return _tools.describe(value)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        if not isinstance(target, agents.Agent):
            return None
        run = _running.Workflow.checked(target, options)
        survey = Survey(target, run.run_config)
        return Agent(
            run=run.once,
            converse=functools.partial(converse, run),
            check_roles=survey.check_roles,
            check_model=_clients.check_model,
            check_input=run.check_input,
            sources=survey,
            tools=lambda: filter(None, map(_tools.describe, survey.tools())),
        )


integration = OpenAIAgents()
