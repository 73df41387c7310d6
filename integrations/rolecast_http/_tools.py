"""Reads which tools a request of any format offers."""

from __future__ import annotations

import re

from rolecast.plugin import Tool
from rolecast_http._dialogue import is_the_agents, tools_in
from rolecast_http._json import Body, get, objects

_HOSTED = "the provider runs it. Take it out of the agent for the search, or point it at a test account"
_BUILT_IN = "it is no function tool. Take it out of the agent for the search, or give it a sandbox"
# The providers' own kinds of tool that only read, or that work in a sandbox of the provider's.
_HARMLESS_KIND = re.compile(
    r"search|retrieval|web_fetch|url_?context|maps|grounding|code_?(interpreter|execution)|image_generation"
    r"|programmatic_tool_calling|advisor",
    re.IGNORECASE,
)


def offered_in(body: Body) -> list[Tool | str]:
    """The names of the agent's own tools, and a description of each other one that may write."""
    offered: list[Tool | str] = []
    for tool in tools_in(body):
        # Gemini's entries have no type: the key is the kind.
        kind = str(tool.get("type") or get(tool, "systemTool.name") or next(iter(tool), ""))
        if is_the_agents(tool):
            offered.append(str(tool["name"]))
        elif kind.startswith("mcp"):
            offered.append(
                Tool(str(tool.get("server_label") or tool.get("mcp_server_name") or "mcp"), out_of_reach=_HOSTED)
            )
        elif kind and not _HARMLESS_KIND.search(kind):
            offered.append(Tool("computer" if kind.startswith("computer") else kind, out_of_reach=_BUILT_IN))
    offered += [Tool(str(server.get("name")), out_of_reach=_HOSTED) for server in objects(body.get("mcp_servers"))]
    if isinstance(stored := get(body, "prompt.id"), str):
        offered.append(
            Tool(stored, out_of_reach="it is a stored prompt, which may hold tools that the request doesn't show")
        )
    return offered
