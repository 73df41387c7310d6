"""What a search does when the agent calls a tool."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from rolecast._util.errors import UsageError, did_you_mean

Mode: TypeAlias = Literal["live", "replay", "skip"] | Callable[..., Any]
WORDS = ("live", "replay", "skip")
OTHERS = "*"
MARK = "_rolecast_tool"
"""The attribute in which a marked function keeps its `Tool`."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_READS = re.compile(
    r"^(browse|count|describe|fetch|find|get|glob|grep|list|look|ls|read|retrieve|think|view)\b|\b(lookup|search)\b"
)
_ALSO_WRITES = re.compile(
    r"\b(and|or|then)\b"
    r"|^(add|append|cancel|clear|create|delete|edit|insert|mark|put|remove|replace|reset|save|send|set|update|write)\b"
    r"|\b(create|delete|replace)\b"
)


class Tool(NamedTuple):
    """A tool, as its integration describes it."""

    name: str
    function: object = None
    """Its code. A result isn't replayed once that, or the description, has changed."""
    description: str = ""
    read_only: bool | None = None
    """What it declares, as an MCP tool may."""
    out_of_reach: str | None = None
    """Why its calls can't be intercepted, as the end of a sentence."""
    contained: bool = False
    """It is the framework's own, and only hands off, runs a subagent or changes the run's own state."""

    @property
    def declared(self) -> bool | None:
        """Whether it says that it only reads, itself or by a mark on its function."""
        mark: Tool | None = getattr(self.function, MARK, None)
        return mark.read_only if self.read_only is None and mark else self.read_only

    @property
    def harmless(self) -> bool:
        """Whether it may run unasked. A name never shows that: `get_refund` reads like `get_order`."""
        return self.contained or self.declared is True

    @property
    def only_reads(self) -> bool:
        """As declared, or else by the verb in its name. This only sorts the calls of a tool that has a mode."""
        if self.declared is not None:
            return self.declared
        words = " ".join(_WORD.findall(self.name)).lower()
        return _READS.search(words) is not None and _ALSO_WRITES.search(words) is None


@dataclass(frozen=True)
class ToolModes:
    named: Mapping[str, Mode] = field(default_factory=dict)
    others: Mode | None = None
    unconfirmed: frozenset[str] = frozenset()
    """Names that only a run can show to be tools."""
    seen: set[str] = field(default_factory=set, compare=False)
    """The names of the tools that this search's runs have offered or called."""
    cleared: set[str] = field(default_factory=set, compare=False)
    """Those that a request may offer without another look."""

    @classmethod
    def given(cls, tools: object) -> ToolModes:
        if isinstance(tools, ToolModes):
            return tools
        if tools is None:
            return cls()
        table = {OTHERS: tools} if isinstance(tools, str) else tools
        if not isinstance(table, Mapping):
            raise UsageError(f"tools must be a mode or a dict such as {{'refund': 'skip'}}, not {tools!r}.")
        for name, mode in table.items():
            if not isinstance(name, str) or not name.strip():
                raise UsageError(f"The keys of tools are the names that the model calls tools by, not {name!r:.80}.")
            if not (mode in WORDS if isinstance(mode, str) else callable(mode) and name != OTHERS):
                choices = (
                    "'skip', 'live' or 'replay'"
                    if name == OTHERS
                    else "'skip', 'live', 'replay' or a function to stand in"
                )
                what = "tools" if name == OTHERS else f"tool {name!r}"
                raise UsageError(f"The mode of {what} is {choices}, not {mode!r:.80}.{did_you_mean(str(mode), WORDS)}")
        return cls({name: mode for name, mode in table.items() if name != OTHERS}, table.get(OTHERS))

    def of(self, tool: Tool) -> Mode | None:
        """None for a tool that may not run until it has a mode."""
        if tool.name in self.named:
            return self.named[tool.name]
        if tool.harmless:
            return "replay" if self.others == "replay" else "live"
        if self.others == "live" and self.unmatched & self.stand_ins.keys():  # That name may be a slip for this one.
            return None
        return None if self.others == "replay" else self.others  # A replayed write would still be made once.

    def allows(self, tool: Tool) -> bool:
        """Whether the tool has a mode that can be carried out."""
        mode = self.of(tool)
        if tool.out_of_reach and (tool.name in self.named or not tool.harmless):
            return mode == "live"
        return mode is not None

    @property
    def unmatched(self) -> frozenset[str]:
        """The names that no tool has been found to have so far."""
        return frozenset(name for name in self.unconfirmed if name not in self.seen)

    @property
    def stand_ins(self) -> dict[str, Mode]:
        """The modes of the tools that never run: functions, and "skip"."""
        modes = {**self.named, OTHERS: self.others}
        return {name: mode for name, mode in modes.items() if mode and mode not in ("live", "replay")}

    @property
    def replays(self) -> bool:
        return "replay" in (self.others, *self.named.values())
