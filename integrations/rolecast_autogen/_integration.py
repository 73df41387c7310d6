"""What the core gets through the entry point."""

from __future__ import annotations

from typing import Any

from autogen_core.tools import BaseTool

from rolecast.plugin import Agent, Integration, Patches, Tool
from rolecast_autogen import _adapting, _client_hooks, _running, _tools, _visits


class AutoGen(Integration):
    tool_class = BaseTool
    patches = Patches("AutoGen")

    def install(self) -> None:
        for module in (_visits, _client_hooks, _running, _tools):
            module.install(self.patches)

    def describe_tool(self, value: object) -> Tool | None:
        return _tools.describe(value)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        return _adapting.adapt(target, **options)


integration = AutoGen()
