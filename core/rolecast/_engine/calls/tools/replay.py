"""Gives every trial the result of a tool's first run, with that run's latency and charges."""

from __future__ import annotations

import asyncio
import dataclasses
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from rolecast._engine.calls.broker import Busy, CachedCall, KeptResult, ResultAsk
from rolecast._engine.calls.latency import Timing, replay_hold, true_latency
from rolecast._engine.calls.scope import POOL_JOB, Scope
from rolecast._engine.calls.steps import Steps, result_of, sleep, this_thread, wait_for
from rolecast._engine.calls.tool_log import TrialTools
from rolecast._engine.calls.tools.exchange import ToolExchange
from rolecast._engine.calls.tools.fetches import Answers, Fetches
from rolecast._engine.calls.tools.results import pack, unpack
from rolecast._engine.calls.tools.trial import RunningTool, ran_live
from rolecast._engine.domain.records import Call, ToolUse, Usage

T = TypeVar("T")
_FETCHES_REPLAYED = "calls a model. Only the HTTP requests that it makes before that were replayed"


class Replay:
    """Of one call. It either finds a result, or runs the tool while other trials wait for it."""

    def __init__(
        self, exchange: ToolExchange, scope: Scope, tools: TrialTools, running: RunningTool, key: bytes, role: str
    ) -> None:
        assert scope.run.broker is not None
        self.latency: float | None = None
        """The first run's, if a result was found."""
        self._exchange, self._scope, self._tools, self._running, self._role = exchange, scope, tools, running, role
        self._broker, self._supervisor, self._key = scope.run.broker, scope.run.supervisor, key
        self._named = exchange.tool.name in tools.modes.named
        self._started = self._supervisor.clock()

    def steps(self, send: Callable[[], Steps[Any]], *, blocking: bool) -> Steps[Any]:
        ask = ResultAsk(self._scope.run.id, self._key, this_thread(), blocking, self._tools.cache)
        self._tools.claimed = True
        answer = yield from self._claim(ask)
        if isinstance(answer, KeptResult):
            try:
                unpacked = unpack(answer.entry.payload, self._exchange.call_id, trusted=answer.trusted)
            except Exception as error:  # Its class has been renamed, or isn't imported yet.
                self._ran_live(f"has a stored result that can't be read ({error})")
            else:
                if not isinstance(unpacked, dict):
                    yield sleep(replay_hold(answer.entry.latency))
                    return self._put_back(answer.entry.latency, *unpacked)
                self._ran_live(_FETCHES_REPLAYED)
                self._running.fetches = Fetches(unpacked, self._supervisor.clock, self._took)
        self._took(self._started, 0.0)  # In production nothing would have been waited for.
        return (yield from self._run_first(ask, send) if answer is True else send())

    def _claim(self, ask: ResultAsk) -> Steps[KeptResult | bool]:
        while True:
            self._supervisor.check_open()
            answer = self._broker.claim_result(ask)
            if isinstance(answer, Future):
                answer = yield from self._result_of(answer)
            if not isinstance(answer, Busy):
                return answer
            yield from self._result_of(self._broker.released(answer.key))

    def _result_of(self, future: Future[T]) -> Steps[T]:
        while not future.done():
            yield wait_for(future)
            self._supervisor.check_open()
        return future.result()

    def _run_first(self, ask: ResultAsk, send: Callable[[], Steps[Any]]) -> Steps[Any]:
        exchange, running, started = self._exchange, self._running, self._supervisor.clock()
        fetches = running.fetches = Fetches({}, self._supervisor.clock, self._took)
        running.on_model_call = lambda: self._keep_fetches(ask, dict(fetches.answers))
        try:
            result = yield from send()
        except BaseException as error:
            self._broker.keep_result(ask, False if exchange.pauses(error) and not running.called_a_model else None)
            raise
        if running.called_a_model:
            return result
        outcome: KeptResult | bool | None = None
        try:
            outcome = self._outcome(result, true_latency(started, self._supervisor.clock(), running.timings))
        finally:
            stored = self._broker.keep_result(ask, outcome, self._supervisor.purpose)
        if stored:
            yield result_of(stored)
        return result

    def _keep_fetches(self, ask: ResultAsk, answers: Answers) -> None:
        """The tool calls a model, so every trial must run it: a replay would hand one candidate's answer to another."""
        self._running.fetches = None
        if answers and self._named:
            self._ran_live(_FETCHES_REPLAYED)
            self._broker.keep_result(ask, self._packed(answers, 0.0), self._supervisor.purpose)
            return
        if answers:
            self._ran_live("calls a model. To replay the HTTP requests that it makes before that, name it in tools")
        elif self._named:
            self._ran_live("calls a model. The tools that it calls are replayed if tools names them")
        self._broker.keep_result(ask, False)

    def _outcome(self, result: Any, latency: float) -> KeptResult | bool | None:
        """What to keep: None to let the next caller try, and False if every caller has to run it."""
        exchange, running = self._exchange, self._running
        if exchange.error_in(result) is not None:
            return None
        if exchange.hands_off(result) or (exchange.changes_state(result) and not self._named):
            return False
        if any(use.source in ("stand-in", "skip") for use in running.uses):  # Which may differ in the next search.
            return False
        calls = [
            (None if call.role == self._role else call.role, call.model, tuple(call.usage), call.cost, call.kind)
            for call in running.calls
            if call.error is None
        ]
        uses = [(u.name, u.arguments, u.result, u.error, u.latency, u.parent, u.effect) for u in running.uses]
        return self._packed((result, calls, uses), latency)

    def _packed(self, kept: object, latency: float) -> KeptResult | bool:
        exchange = self._exchange
        try:
            payload, memory_only = pack(kept, exchange.call_id)
        except Exception as error:
            self._ran_live(f"returns what can't be copied ({error})")
            return False
        if memory_only and self._tools.cache:
            self._supervisor.note(
                f"A result of tool {exchange.tool.name!r} {memory_only}. It was replayed within this search but not "
                "stored, so the next search will run it again."
            )
        entry = CachedCall(payload, exchange.tool.name, Usage(), None, latency, False)
        return KeptResult(entry, trusted=memory_only is not None or not self._tools.cache)

    def _put_back(self, latency: float, result: Any, calls: list[Any], uses: list[Any]) -> Any:
        self.latency = latency
        self._took(self._started, latency)
        for role, model, usage, cost, kind in calls:
            call = Call(role or self._role, model, Usage(*usage), cost, 0.0, 0.0, cached=True, kind=kind)
            self._scope.run.record(dataclasses.replace(call, scoring=self._scope.scoring), None)
        self._running.uses += [
            ToolUse(name, arguments, value, error, self._role, "replay", seconds, parent, effect)
            for name, arguments, value, error, seconds, parent, effect in uses
        ]
        return result

    def _took(self, started: float, seconds: float) -> None:
        task = asyncio.current_task() if asyncio._get_running_loop() else None
        caller = (threading.get_ident(), id(task), POOL_JOB.get())
        timing = Timing(started, self._supervisor.clock(), seconds, caller)
        for outer in self._scope.run.meters:
            if isinstance(outer, RunningTool):
                outer.timings.append(timing)
        if not self._scope.scoring:
            self._tools.timings.append(timing)

    def _ran_live(self, because: str) -> None:
        self._supervisor.note(ran_live(self._exchange.tool.name, f"it {because}."))
