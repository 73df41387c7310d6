"""The steps of a tool call. Like a model call's, they are written once and driven blocking or on an event loop."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from rolecast._engine.calls.inside import current_role, stop_search
from rolecast._engine.calls.redaction import describe_error, short_line
from rolecast._engine.calls.scope import DEFAULT_ROLE, Scope, current_scope, entered
from rolecast._engine.calls.steps import Step, Steps, adrive, drive
from rolecast._engine.calls.tool_log import TrialTools
from rolecast._engine.calls.tools.exchange import ToolExchange
from rolecast._engine.calls.tools.fetches import Fetches
from rolecast._engine.calls.tools.history import History, entry_for
from rolecast._engine.calls.tools.offers import refuse, write_watches
from rolecast._engine.calls.tools.permission import guards
from rolecast._engine.calls.tools.replay import Replay
from rolecast._engine.calls.tools.stand_ins import bind, skipped
from rolecast._engine.calls.tools.trial import RunningTool, ran_live
from rolecast._engine.domain.records import ToolUse, Verdict
from rolecast._util import calling
from rolecast._util.errors import Unavailable, UsageError
from rolecast._util.plain_data import as_whole_data

_UNFINISHED = "The trial ended before the tool did."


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
        entry, key = entry_for(exchange) if tools.modes.replays else None, None
        with tools.lock:
            history: History = self._scope.run.locals.setdefault(History, History())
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
