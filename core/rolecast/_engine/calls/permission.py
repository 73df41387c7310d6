"""Keeps a tool that may write from running in a search until the user has given it a mode.

Tools are checked three times: those that the framework lists, before the search; those that a call offers to its
model, before it is sent; and each one as it is called. Only the second covers a tool that can't be intercepted.
"""

from __future__ import annotations

import gc
import json
import re
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rolecast._engine.domain.integration import Integration
from rolecast._engine.domain.tools import MARK, OTHERS, Tool, ToolModes
from rolecast._util.errors import CallRefused, did_you_mean
from rolecast._util.user_code import walk

_UNMARKED = (
    "the agent's own code runs it. If that is a Python function, mark it with @rolecast.tool. "
    'If it only carries structured output, "live" is safe'
)

marked: weakref.WeakKeyDictionary[Callable[..., Any], None] = weakref.WeakKeyDictionary()
"""The functions that `rolecast.tool` has marked."""


@dataclass(eq=False)
class Guard:
    """Applies a running search's modes to the calls that belong to no trial, as from a thread that has lost its own."""

    modes: ToolModes
    refusal: str | None = None
    """Set once a tool has been refused for want of a mode. The search then stops."""

    def check(self, tool: Tool) -> None:
        mode = self.modes.of(tool)
        if mode is None:
            self.refusal = f"Tool {tool.name!r} was called outside any trial. {refusal(self.modes, [tool])}"
            raise CallRefused(self.refusal)
        if mode not in ("live", "replay"):
            raise CallRefused(
                f"Tool {tool.name!r} must not run during the search, and was called outside any trial, so it didn't."
            )


guards: list[Guard] = []
"""One for each executor that is running trials."""


def tools_in_memory(integrations: Iterable[Integration]) -> list[Tool]:
    """Every tool of this process that can be intercepted. It takes a pass over all objects, so call it seldom.

    An agent may bind its tools at import and dispatch them by hand, and then no framework lists them.
    """
    functions = filter(None, (reference() for reference in marked.keyrefs()))
    found: list[Tool] = [vars(function)[MARK] for function in functions]
    by_class = {
        kind: integration
        for integration in integrations
        for kind in walk(filter(None, [integration.tool_class]), type.__subclasses__)
    }
    for value in gc.get_referrers(*by_class) if by_class else ():
        if integration := by_class.get(type(value)):
            with suppress(Exception):  # Another thread may still be building it.
                found += filter(None, [integration.describe_tool(value)])
    return found


def tools_named(names: Collection[str], integrations: Iterable[Integration], modes: ToolModes) -> list[Tool]:
    """The tool behind each name that a request offers. A name that no known tool has is out of reach."""
    if not names:
        return []
    in_memory = [tool for tool in tools_in_memory(integrations) if tool.name in names]
    # Of two namesakes, the one that may run comes last and is taken. The other is still refused if it is called.
    in_memory.sort(key=modes.allows)
    return list(
        ({name: Tool(name, out_of_reach=_UNMARKED) for name in names} | {t.name: t for t in in_memory}).values()
    )


def refusal(modes: ToolModes, tools: Iterable[Tool]) -> str | None:
    """Why an agent with these tools may not run, and what to paste. None if it may."""
    refused = sorted({tool.name: tool for tool in tools if not modes.allows(tool)}.values(), key=lambda tool: tool.name)
    paragraphs = []
    if reachable := [tool for tool in refused if not tool.out_of_reach]:
        paragraphs += _give_modes(modes, reachable)
    for reason in dict.fromkeys(tool.out_of_reach for tool in refused if tool.out_of_reach):
        paragraphs += _let_them_run([tool for tool in refused if tool.out_of_reach == reason], reason)
    for name in sorted(modes.unmatched) if refused else ():
        hint = did_you_mean(name, [tool.name for tool in refused])
        paragraphs.append(f"The settings name {name!r}, and no such tool has been seen.{hint}")
    return "\n\n".join(paragraphs) or None


def skip_lines(tools: Sequence[Tool]) -> list[str]:
    """For the table `tools` of a config file."""
    return [f'{_key(tool.name)} = "skip"' for tool in tools]


MODES_EXPLAINED = (
    '"skip": it doesn\'t run, and the model is told that it succeeded. For a tool that changes something.',
    '"replay": it runs once for each datapoint and set of arguments. For a tool that only reads.',
    '"live": it runs at every call. For a tool of your own that hands off or runs a subagent.',
)


def _give_modes(modes: ToolModes, tools: Sequence[Tool]) -> list[str]:
    names = [tool.name for tool in tools]
    table = dict.fromkeys(names, "skip")
    lines = skip_lines(tools)
    if not modes.named:
        kept = {OTHERS: str(modes.others)} if modes.others else {}
        lines = ["[tools]", *lines, *(f'"{OTHERS}" = "{mode}"' for mode in kept.values())]
        table |= kept
    opening = f"These tools may change something, and don't run until each has a mode: {', '.join(names)}."
    where = "under [tools] in" if modes.named else "at the end of"
    instead = ", in place of its tools setting" if modes.others and not modes.named else ""
    return [
        f"{opening}\nPut this {where} rolecast.toml{instead}:",
        "\n".join(lines),
        f"In Python, {'add' if modes.named else 'pass'} tools={json.dumps(table, ensure_ascii=False)}",
        "\n".join(MODES_EXPLAINED),
    ]


def _let_them_run(tools: Sequence[Tool], reason: str) -> list[str]:
    table = {tool.name: "live" for tool in tools}
    return [
        f"These tools can't be skipped, replayed or stood in for: {', '.join(table)}. "
        f"rolecast can't intercept such a tool, as {reason}.\n"
        "Only if each may really run in every trial, put this under [tools] in rolecast.toml:",
        "\n".join(f'{_key(name)} = "live"' for name in table),
        f"In Python, add tools={json.dumps(table, ensure_ascii=False)}",
    ]


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)
