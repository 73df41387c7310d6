"""Sends tools down the tool path, by marking a tool's body whenever a trial reaches for it."""

from __future__ import annotations

from typing import Any

from crewai.tools import BaseTool
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.tools.base_tool import Tool as FunctionTool
from crewai.utilities.string_utils import sanitize_tool_name

from rolecast.plugin import Tool, as_tool, handles_tools


def describe(tool: BaseTool) -> Tool:
    body = vars(tool)["func"] if isinstance(tool, FunctionTool) else type(tool)._run
    return Tool(sanitize_tool_name(tool.name), body, tool.description, contained=isinstance(tool, BaseAgentTool))


def marking_bodies(get: Any) -> Any:
    def hook(tool: Any, name: str) -> Any:
        value = get(tool, name)
        if name in (("func",) if issubclass(type(tool), FunctionTool) else ("_run", "_arun")) and handles_tools():
            return as_tool(describe(tool)._replace(function=value, description=""))
        return value

    return hook
