"""What `check` says of tool settings."""

from __future__ import annotations

from rolecast._engine.domain.tools import ToolModes


def unused_tool_settings(modes: ToolModes, called: set[str]) -> list[str]:
    seen = f"Tools that were called: {', '.join(sorted(called))}." if called else "No tool call was seen."
    notes = [f"No tool named {name!r} was found or called. {seen}" for name in sorted(modes.unmatched - called)]
    if modes.others == "replay" and not called:
        notes.append(f"{seen} If the agent's tools are plain functions, mark them with @rolecast.tool to replay them.")
    return notes
