"""The path of a tool call in a trial: run, replayed or stood in for."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast, overload

from rolecast._engine.calls.choose import refuse, write_watches
from rolecast._engine.calls.hooks import tools_in_memory
from rolecast._engine.calls.inside import current_role, stop_search
from rolecast._engine.calls.redaction import describe_error, short_line
from rolecast._engine.calls.run import TrialTools
from rolecast._engine.calls.scope import DEFAULT_ROLE, Scope, current_scope, entered
from rolecast._engine.domain.integration import Agent, Integration
from rolecast._engine.domain.records import ToolUse, Verdict
from rolecast._engine.domain.tools import MARK, Tool, ToolModes, guards, marked, refusal
from rolecast._extensions.tool_replay import Fetches, History, Replay, RunningTool, ToolExchange, ran_live
from rolecast._util import calling
from rolecast._util.calling import Step, Steps, adrive, drive, is_async
from rolecast._util.errors import Unavailable, UsageError
from rolecast._util.plain_data import as_whole_data

_UNFINISHED = "The trial ended before the tool did."

F = TypeVar("F", bound=Callable[..., Any])
_RECEIVERS = ("self", "cls")


def skipped() -> str:
    """Stands in for a tool whose mode is "skip"."""
    return "The call succeeded."


def bind(
    name: str, stand_in: Callable[..., Any], arguments: Mapping[str, Any], injected: Mapping[str, Any]
) -> Callable[[], Any]:
    """It gets the arguments that it names, and the rest in `**kwargs`. With names of its own, it gets all in order."""
    try:
        signature = inspect.signature(stand_in)
    except (TypeError, ValueError):  # Some functions written in C don't tell.
        return functools.partial(stand_in, **arguments)
    parameters = signature.parameters.values()
    declared = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    kinds = {each.kind for each in parameters}
    named = {key: value for key, value in {**injected, **arguments}.items() if key in declared}
    by_name = {**arguments, **named} if inspect.Parameter.VAR_KEYWORD in kinds else named
    ways: list[tuple[tuple[Any, ...], dict[str, Any]]] = [((), by_name), (tuple(arguments.values()), {})]
    if named:
        ways.pop()
    elif not by_name and inspect.Parameter.VAR_POSITIONAL in kinds:
        ways.reverse()
    for args, kwargs in ways:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return functools.partial(stand_in, *args, **kwargs)
    raise UsageError(
        f"The stand-in for {name} takes ({', '.join(signature.parameters)}), but the tool gets "
        f"({', '.join([*arguments, *injected])}). Use the tool's names, with defaults for those that may be missing."
    )


def handles_tools() -> bool:
    """Whether tool calls made here belong on the tool path. In production they do only under a cascade."""
    scope = current_scope()
    if scope is None:
        return bool(guards)
    return scope.run.supervisor.tools is not None or bool(write_watches(scope))


def tool_fetches() -> Fetches | None:
    """Where a request made here should go, if the tool that is making it may have its requests replayed."""
    scope = current_scope()
    meters = scope.run.meters if scope else ()
    return next((meter.fetches for meter in meters if isinstance(meter, RunningTool)), None)


def run_tool(exchange: ToolExchange) -> Any:
    """Run, replay or stand in for the tool call that `exchange` describes, and record it."""
    path = _path(exchange)
    return exchange.run() if path is None else drive(path.steps(blocking=True))


async def arun_tool(exchange: ToolExchange) -> Any:
    """`run_tool` on the running event loop."""
    path = _path(exchange)
    return await (exchange.run() if path is None else adrive(path.steps(blocking=False)))


def _path(exchange: ToolExchange) -> _ToolPath | None:
    scope, tool = current_scope(), exchange.tool
    if scope is None:
        for guard in list(guards):
            guard.check(tool)
        return None
    for watch in write_watches(scope):
        watch.called(tool)
    if (tools := scope.run.supervisor.tools) is None:
        return None
    tools.modes.seen.add(tool.name)
    path = _ToolPath(exchange, scope, tools)
    # One tool may be seen twice: as a framework's tool, and as the marked function inside it.
    return None if path.parent and path.parent.name == tool.name else path


class _ToolPath:
    def __init__(self, exchange: ToolExchange, scope: Scope, tools: TrialTools) -> None:
        self._exchange, self._scope, self._tools = exchange, scope, tools
        self._name, self._supervisor = exchange.tool.name, scope.run.supervisor
        self._mode = tools.modes.of(exchange.tool)
        self._role = scope.resolve(current_role() or DEFAULT_ROLE)[0]
        self._outer = [meter for meter in scope.run.meters if isinstance(meter, RunningTool)]
        self._stand_in: Callable[[], Any] | None = None
        self.parent = self._outer[0] if self._outer and not self._outer[0].called_a_model else None
        """The tool whose own code makes this call, rather than an agent inside it."""

    def _run(self, inside: Scope) -> Any:
        with entered(inside):
            if self._stand_in is None:
                return self._exchange.run()
            return self._exchange.from_stand_in(calling.wait_for(self._stand_in()))

    async def _arun(self, inside: Scope) -> Any:
        with entered(inside):
            if self._stand_in is None:
                return await self._exchange.run()
            return self._exchange.from_stand_in(await calling.acall(self._stand_in))

    def steps(self, *, blocking: bool) -> Steps[Any]:
        exchange, tools, scope = self._exchange, self._tools, self._scope
        self._choose_stand_in()
        running, key, slot = self._begin()
        inside = scope._replace(run=dataclasses.replace(scope.run, meters=(running, *scope.run.meters)))
        replay = Replay(exchange, scope, tools, running, key, self._role) if key else None
        started = self._supervisor.clock()

        def send() -> Steps[Any]:
            return (yield Step(lambda: self._run(inside), lambda: self._arun(inside)))

        try:
            result = yield from replay.steps(send, blocking=blocking) if replay else send()
        except BaseException as error:
            self._end(slot, running, replay, started, None, f"{type(error).__name__}: {error}")
            if isinstance(error, Unavailable) and not scope.scoring:  # A framework may hand it to its model as text.
                self._supervisor.judge(Verdict("unavailable", type(error).__name__, describe_error(error)))
            if exchange.pauses(error) and not scope.scoring:
                tools.slots[slot[0]] = None
            raise
        if exchange.changes_state(result) or exchange.hands_off(result):
            running.delegate()
        self._end(slot, running, replay, started, exchange.shown(result), exchange.error_in(result))
        return result

    def _choose_stand_in(self) -> None:
        exchange = self._exchange
        if self._mode is None:
            refuse(self._tools.modes, [exchange.tool])
        elif self._mode == "skip":
            self._stand_in = skipped
        elif callable(self._mode):
            try:
                self._stand_in = bind(self._name, self._mode, exchange.arguments, exchange.injected)
            except UsageError as error:
                stop_search(str(error))

    def _begin(self) -> tuple[RunningTool, bytes | None, tuple[int, ToolUse]]:
        exchange, tools, parent = self._exchange, self._tools, self.parent
        source: Any = "skip" if self._mode == "skip" else "stand-in" if self._stand_in else "live"
        # To skip a tool is to say that it may write, whatever its name suggests.
        reads = exchange.tool.declared if self._mode == "skip" else exchange.tool.only_reads
        effect: Any = "read" if reads else "write"
        arguments = as_whole_data(dict(exchange.arguments))
        use = ToolUse(
            self._name, arguments, None, _UNFINISHED, self._role, source, 0.0, parent.name if parent else None, effect
        )
        with tools.lock:
            history: History = self._scope.run.locals.setdefault(History, History())
            entry, key = history.entry_for(exchange, current_role()) if tools.modes.replays else None, None
            if entry and self._may_replay():
                key = history.key(entry, exchange, tools.datapoint, named=self._name in tools.modes.named)
                if key is None:
                    self._ran_live("it, or a write before it, got an argument that isn't plain data")
            if entry and not (parent and parent.replayed):  # What a replay skips can't be part of the history.
                history.add(entry)
            tools.slots.append(None if self._scope.scoring else use)
            at = len(tools.slots) - 1
        replayed = key is not None or bool(parent and parent.replayed)
        return RunningTool(self._name, entry, replayed=replayed), key, (at, use)

    def _may_replay(self) -> bool:
        if self._mode != "replay" or os.getpid() != self._tools.pid:  # A fork must not use its copy of the store.
            return False
        # A text or a number is in the key whole, and the tool can't change it.
        has_objects = not all(isinstance(value, (str, int, float)) for value in self._exchange.state.values())
        if has_objects and self._name not in self._tools.modes.named:
            self._ran_live("it is handed the agent's state, store or context. To replay it anyway, name it in tools")
            return False
        return True

    def _end(
        self,
        slot: tuple[int, ToolUse],
        running: RunningTool,
        replay: Replay | None,
        started: float,
        result: Any,
        error: str | None,
    ) -> None:
        at, use = slot
        use = dataclasses.replace(
            use, result=result, error=error and short_line(error), latency=self._supervisor.clock() - started
        )
        use = dataclasses.replace(use, effect="delegate") if running.delegates else use
        put_back: list[ToolUse] = []
        if replay and replay.latency is not None:
            use, put_back = dataclasses.replace(use, source="replay", latency=replay.latency), running.uses
        for outer in self._outer:
            outer.uses += [use, *put_back]
        if not self._scope.scoring:
            with self._tools.lock:
                self._tools.slots[at] = use
                self._tools.slots += put_back

    def _ran_live(self, because: str) -> None:
        self._supervisor.note(ran_live(self._name, f"{because}."))


@overload
def tool(function: F, /, *, name: str | None = None, read_only: bool | None = None) -> F: ...
@overload
def tool(*, name: str | None = None, read_only: bool | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, read_only: bool | None = None) -> Any:
    """Marks a function as a tool, so that a search records its calls and `tools=` can skip, replay or stand in for it.

    Outside a search it runs as written.

    Args:
        function: A sync or async function or method.
        name: Its name in `tools=`; by default, the function's.
        read_only: Whether it changes nothing. Such a tool needs no mode in a search, and a cascade may repeat it.
    """
    if function is None:
        return functools.partial(tool, name=name, read_only=read_only)
    if isinstance(function, type) or not callable(function) or hasattr(function, "invoke"):
        raise UsageError(
            f"rolecast.tool decorates a plain function, not {function!r:.80}. A framework's tools need no mark, "
            "and a name goes in as rolecast.tool(name=...)."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("rolecast.tool can't mark a generator. Mark a function that returns the whole result.")
    name = getattr(function, "__name__", None) if name is None else name
    if not isinstance(name, str) or not name.strip() or name == "<lambda>":
        raise UsageError("This tool needs a name, as in rolecast.tool(function, name='search').")
    wrapper = as_tool(Tool(name, function, "", read_only))
    marked[wrapper] = None
    return wrapper


def as_tool(described: Tool) -> Callable[..., Any]:
    """A function that sends each call of the tool's own function down the tool path."""
    function = cast("Callable[..., Any]", described.function)
    signature = inspect.signature(function)

    def plain(*args: Any, **kwargs: Any) -> Any:
        if not handles_tools():
            return function(*args, **kwargs)
        return run_tool(_exchange(described, signature, args, kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if not handles_tools():
            return await function(*args, **kwargs)
        return await arun_tool(_exchange(described, signature, args, kwargs))

    wrapper = functools.wraps(function)(
        coroutine if is_async(function) or is_async(inspect.unwrap(function)) else plain
    )
    vars(wrapper)[MARK] = described
    return wrapper


def _exchange(
    described: Tool, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> ToolExchange:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        arguments |= value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    receiver = {name: arguments.pop(name) for name in list(arguments)[:1] if name in _RECEIVERS}
    run = functools.partial(cast("Callable[..., Any]", described.function), *args, **kwargs)
    owner = next(iter(receiver.values()), None)
    return ToolExchange(described, arguments, run, receiver, state=dict.fromkeys(receiver), owner=owner)


def checked_modes(modes: ToolModes, agent: Agent, integrations: Sequence[Integration]) -> ToolModes:
    """The modes for one search. Raises `UsageError`, with the lines to paste, if a listed tool needs a mode."""
    listed = list(agent.tools())  # The agent may have more, such as an MCP server's, which only its runs show.
    unconfirmed = modes.named.keys() - {tool.name for tool in listed}
    if unconfirmed:
        unconfirmed -= {tool.name for tool in tools_in_memory(integrations)}
    cleared = {tool.name for tool in listed if not tool.out_of_reach}
    checked = dataclasses.replace(modes, unconfirmed=frozenset(unconfirmed), seen=set(), cleared=cleared)
    # A name that isn't confirmed yet may be an MCP tool's, so it doesn't count against "*" here.
    if refusal(dataclasses.replace(checked, unconfirmed=frozenset()), listed):
        raise UsageError(refusal(checked, listed))
    return checked
