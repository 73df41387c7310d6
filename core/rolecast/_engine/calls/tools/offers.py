"""Hears which tools a call offers to its model, before it is sent: a trial checks them, and a cascade watches them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NoReturn

from rolecast._engine.calls.exchange import Exchange
from rolecast._engine.calls.hooks import calling_integrations, installed_integrations
from rolecast._engine.calls.inside import stop_search
from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.run import Meter
from rolecast._engine.calls.scope import Scope, current_scope
from rolecast._engine.calls.tools.permission import refusal, tools_in_memory, tools_named
from rolecast._engine.domain.dialogue import Message
from rolecast._engine.domain.records import Call
from rolecast._engine.domain.tools import Tool, ToolModes, sounds_like_an_action


class WriteWatch(Meter):
    """Tells whether a run may have written. Modes play no part, so it says the same in a trial as in production."""

    def __init__(self, read_only: Collection[str], looked_up: dict[str, Tool]) -> None:
        """`looked_up` lasts from run to run, as looking for a tool by its name is slow."""
        self._read_only, self._looked_up = read_only, looked_up
        self._tools: dict[str, Tool] = {}
        self._offered: set[str] = set()
        self._requested: set[str] = set()
        self._writers: set[str] = set()
        self._lost_a_reply = False

    def offered(self, tools: Iterable[Tool | str]) -> None:
        for tool in tools:
            if isinstance(tool, str):
                self._offered.add(tool)
            else:
                self._tools[tool.name] = tool

    def called(self, tool: Tool) -> None:
        self._tools[tool.name] = tool
        if self._may_write(tool):
            self._writers.add(tool.name)

    def replied(self, reply: Callable[[], Message]) -> None:
        if self._offered or self._tools:
            try:
                self._requested.update(request.name for request in reply().tool_calls)
            except Exception:  # A reply that can't be read mustn't cost the agent its answer.
                self._lost_a_reply = True

    def record(self, call: Call, timing: Timing | None) -> None:
        # The agent may have acted on half a stream, and a provider may have run its tool before the call broke.
        self._lost_a_reply |= bool(call.error and call.estimated)

    def writer(self) -> str | None:
        """A tool that may have written. One that a model asked for counts too, as it may have run unseen."""
        if self._writers:
            return min(self._writers)
        named = (self._offered if self._lost_a_reply else self._offered & self._requested) - self._tools.keys()
        unknown = named - self._looked_up.keys() - set(self._read_only)
        self._looked_up.update({t.name: t for t in tools_named(unknown, installed_integrations(), ToolModes())})
        tools = {name: self._looked_up[name] for name in named if name in self._looked_up} | self._tools
        # A hosted server's tools go by names of their own, and a shell's calls by none.
        unnamed = self._lost_a_reply or bool(self._requested - tools.keys() - self._offered)
        ran = (tool for name, tool in tools.items() if name in self._requested or (unnamed and tool.out_of_reach))
        return min((tool.name for tool in ran if self._may_write(tool)), default=None)

    def _may_write(self, tool: Tool) -> bool:
        return not tool.harmless and tool.name not in self._read_only


def write_watches(scope: Scope) -> list[WriteWatch]:
    return [meter for meter in scope.run.meters if isinstance(meter, WriteWatch)]


def report_write(name: str) -> None:
    """Say that the run writes to something that outlasts it and is no tool, so that a cascade doesn't repeat it."""
    scope = current_scope()
    for watch in write_watches(scope) if scope else ():
        watch.called(Tool(name))


def offer_tools(tools: Iterable[Tool]) -> None:
    """Describe the tools that the next model call will offer. A search stops if one of them needs a mode."""
    if scope := current_scope():
        _offer(list(tools), scope)


def offer_tools_of(exchange: Exchange[Any], scope: Scope) -> None:
    if scope.run.supervisor.tools is None and not write_watches(scope):
        return
    try:
        tools = exchange.tools()
    except Exception:  # The client will say what is wrong with the call, and each tool is checked when it is called.
        return
    if scope.choice is not None:  # The framework has named its own, less those that only shape the answer.
        tools = [tool for tool in tools if isinstance(tool, Tool)]
    _offer(tools, scope)


def refuse(modes: ToolModes, tools: Sequence[Tool]) -> NoReturn:
    """Stop the search, even if the agent swallows the error. Other tools of the same package are named too."""
    packages = {_package(tool) for tool in tools if tool.function is not None}
    others = [tool for tool in tools_in_memory(installed_integrations()) if _package(tool) in packages]
    stop_search(refusal(modes, [*others, *tools]) or "")


def _may_act(tool: Tool) -> bool:
    return not tool.out_of_reach or sounds_like_an_action(tool.name)


def _package(tool: Tool) -> str:
    return str(getattr(tool.function, "__module__", None)).partition(".")[0]


def _offer(tools: Sequence[Tool | str], scope: Scope) -> None:
    if not tools or scope.scoring:
        return
    for watch in write_watches(scope):
        watch.offered(tools)
    if (trial := scope.run.supervisor.tools) is None:
        return
    modes = trial.modes
    described = [tool for tool in tools if isinstance(tool, Tool)]
    names = {tool for tool in tools if isinstance(tool, str)} - modes.cleared
    unclear = {name for name in names if modes.of(Tool(name)) != "live"}
    if unclear:
        found = tools_named(unclear, calling_integrations(), modes)
        described += [tool for tool in found if tool.function or tool.name in modes.named or _may_act(tool)]
    # The names come first, as they may show that a name in the settings is no slip.
    modes.seen.update(names, (tool.name for tool in described))
    if not all(map(modes.allows, described)):
        refuse(modes, described)
    modes.cleared.update(names, (tool.name for tool in described if not tool.out_of_reach))
