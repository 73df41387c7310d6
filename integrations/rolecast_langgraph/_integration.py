"""What the core gets through the entry point."""

from __future__ import annotations

from typing import Any

from langchain_core.tools import BaseTool

from rolecast.plugin import Agent, Integration, Patches, Tool
from rolecast_langgraph import _tools
from rolecast_langgraph._graphs import roles, sandbox
from rolecast_langgraph._graphs.adapting import adapt
from rolecast_langgraph._models import building, fallbacks, fingerprint, hooks


class LangGraph(Integration):
    tool_class = BaseTool
    patches = Patches("LangGraph or LangChain")

    def install(self) -> None:
        # `roles` writes to a run's config, so it wraps `sandbox`, which may hand on a copy.
        for module in (sandbox, roles, hooks, fallbacks, _tools):
            module.install(self.patches)

    def search_ended(self) -> None:
        building.forget()
        fingerprint.pause()

    def describe_tool(self, value: object) -> Tool | None:
        return _tools.describe(value)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        return adapt(target, **options)

    async def release_loop(self) -> None:
        building.forget()


integration = LangGraph()
