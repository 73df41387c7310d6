"""What the core gets through the entry point."""

from __future__ import annotations

from typing import Any

import agents

from rolecast.plugin import Agent, Integration, Patches, Tool
from rolecast_openai_agents import _adapting, _role_model, _running, _tools, _traces


class OpenAIAgents(Integration):
    tool_class = agents.FunctionTool
    patches = Patches("the OpenAI Agents SDK")

    def install(self) -> None:
        for module in (_role_model, _running, _tools, _traces):
            module.install(self.patches)

    def describe_tool(self, value: object) -> Tool | None:
        return _tools.describe(value)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        return _adapting.adapt(target, **options)


integration = OpenAIAgents()
