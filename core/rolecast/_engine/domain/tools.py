"""What a search does when the agent calls a tool. One that may write doesn't run until the user has given it a mode.

Tools are checked three times: those that the framework lists, before the search; those that a call offers to its
model, before it is sent; and each one as it is called. Only the second covers a tool that can't be intercepted.
"""

from __future__ import annotations

import functools
import json
import re
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from rolecast._util.errors import CallRefused, UsageError, did_you_mean

Mode: TypeAlias = Literal["live", "replay", "skip"] | Callable[..., Any]
WORDS = ("live", "replay", "skip")
OTHERS = "*"
MARK = "_rolecast_tool"
"""The attribute in which a marked function keeps its `Tool`."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_READS = re.compile(
    r"^(browse|count|describe|fetch|find|get|glob|grep|list|look|ls|read|retrieve|think|view)\b|\b(lookup|search)\b"
)
_CHANGES = (
    "add|append|apply|approve|archive|book|buy|cancel|charge|claim|clear|close|create|delete|drop|edit|execute|insert"
    "|issue|mark|modify|move|pay|place|post|publish|purchase|put|refund|remove|replace|reserve|reset|save|schedule|sell"
    "|send|set|submit|transfer|update|upload|write"
)
# A second verb, as in `get_or_create_user`, `update_search` or `get_refund`.
_NAME_WRITES = re.compile(
    r"\b(and|or|then|create|delete|insert|remove|replace|reset|update|upload|write)\b"
    rf"|^({_CHANGES})\b|\b(cancel|pay|refund|sale|send)$"
)
# As in "Refunds an order.", "Find a seat and book it." or "Send a GET or POST request."
_DESCRIPTION_WRITES = re.compile(
    rf"(?i:(^|\. |\b(and|then|also|to) )({_CHANGES})s?\b(?! (is|are|of|must|should)\b))|\b(POST|PUT|PATCH|DELETE)\b"
)
_MAY_ACT = re.compile(
    rf"\b({_CHANGES}|assign|bash|call|change|checkout|click|command|commit|confirm|deploy|disable|email|enable|escalate"
    r"|exchange|exec|forward|give|grant|install|invite|kill|launch|lock|mail|make|merge|message|notify|open|order|patch"
    r"|push|register|reject|rename|reply|restart|return|revoke|run|share|shell|sign|sql|start|stop|store|subscribe"
    r"|terminal|trade|trigger|unlock|unsubscribe|wire|withdraw)\b"
)
_LEAD_IN = re.compile(r"(use|call|useful)\b.{0,30}?\b(to|for) |(this|a) (tool|function) (to |that )?")
_OPENS_LIKE_A_READER = re.compile(
    r"(answer|brows|check|count|describ|fetch|find|get|giv|list|load|look|provid|quer|read|retriev|return"
    r"|search|show|tell|think|view)|(a|all|an|current|how|the|today|what|when|where|which|who)\b"
)
_NEVER_RUNS = re.compile(r"final_(result\w*|answer)|json_tool_call|set_model_response|handoff|transfer_to_agent")
"""Tools by which Pydantic AI, smolagents, LiteLLM, ADK and LlamaIndex take a structured answer or hand off."""

marked: weakref.WeakKeyDictionary[Callable[..., Any], None] = weakref.WeakKeyDictionary()
"""The functions that `rolecast.tool` has marked."""


MODES_EXPLAINED = (
    '"skip": it doesn\'t run, and the model is told that it succeeded. For a tool that changes something.',
    '"replay": it runs once for each datapoint and set of arguments. For a tool that only reads.',
    '"live": it runs at every call. For a tool of your own that hands off or runs a subagent.',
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
        """Whether it may run unasked."""
        is_a_frameworks = self.function is None and _NEVER_RUNS.fullmatch(self.name) is not None
        return self.contained or self.only_reads or is_a_frameworks

    @property
    def only_reads(self) -> bool:
        """As declared, or else by the verb in its name, if its description bears that out."""
        return _sounds_like_a_reader(self.name, self.description) if self.declared is None else self.declared


def sounds_like_an_action(name: str) -> bool:
    """For a function that only a request names. It may be a mere form for the answer, which nothing runs."""
    words = _words(name)
    return words != "add" and _MAY_ACT.search(words) is not None  # Alone, "add" is arithmetic.


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


@functools.lru_cache(maxsize=1024)
def _sounds_like_a_reader(name: str, description: str) -> bool:
    words = _words(name)
    paragraph = " ".join(description.strip().partition("\n\n")[0].split())
    if not _READS.search(words) or _NAME_WRITES.search(words) or _DESCRIPTION_WRITES.search(paragraph):
        return False
    # The description has to bear the name out: "Weather in a city" does, and "Withdraws cash" doesn't.
    opening = paragraph.lower()
    opening = opening[lead_in.end() :] if (lead_in := _LEAD_IN.match(opening)) else opening
    first_word = opening.partition(" ")[0].strip(".,:")
    return not opening or first_word in words.split() or _OPENS_LIKE_A_READER.match(opening) is not None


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
        if self.others != "skip" and self.unmatched & self.stand_ins.keys():  # That name may be a slip for this one.
            return None
        return self.others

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
