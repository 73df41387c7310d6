"""Checks `tools=` against the tools that the agent's framework lists, before any money is spent."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from rolecast._engine.calls.tools.permission import refusal, tools_in_memory
from rolecast._engine.domain.integration import Agent, Integration
from rolecast._engine.domain.tools import ToolModes
from rolecast._util.errors import UsageError


class ToolFinder:
    def __init__(self, agent: Agent, integrations: Sequence[Integration]) -> None:
        self.tools = list(agent.tools())
        """The agent may have more, such as an MCP server's, which only its runs show."""
        self._integrations = integrations

    def checked(self, modes: ToolModes) -> ToolModes:
        """The modes for one search. Raises `UsageError`, with the lines to paste, if a listed tool needs a mode."""
        unconfirmed = modes.named.keys() - {tool.name for tool in self.tools}
        if unconfirmed:
            unconfirmed -= {tool.name for tool in tools_in_memory(self._integrations)}
        cleared = {tool.name for tool in self.tools if not tool.out_of_reach}
        checked = dataclasses.replace(modes, unconfirmed=frozenset(unconfirmed), seen=set(), cleared=cleared)
        # A name that isn't confirmed yet may be an MCP tool's, so it doesn't count against "*" here.
        if refusal(dataclasses.replace(checked, unconfirmed=frozenset()), self.tools):
            raise UsageError(refusal(checked, self.tools))
        return checked
