"""Runs a piece of the user's code, sync or async, until it ends or is given up on."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rolecast._engine.calls.run import Run
from rolecast._engine.search.workers import Workers

_CLEAN_UP_SECONDS = 1.0


class Step:
    """One call of an agent, a scorer or a selector, on the loop or on a thread."""

    def __init__(
        self, context: contextvars.Context, run: Run | None = None, watch_the_loop: Callable[[], None] = lambda: None
    ) -> None:
        """A selector's step belongs to no run."""
        self._watch_the_loop = watch_the_loop
        self._clock = run.supervisor.clock if run else time.monotonic
        self._busy = run.busy_threads if run else set()
        self.value: Any = None
        self.error: BaseException | None = None
        self.started = self._clock()
        self.ended: float | None = None
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._over: asyncio.Future[None] = self._loop.create_future()
        self._task: asyncio.Task[None] | None = None

    def on_loop(self, function: Callable[[], Any]) -> None:
        self._watch_the_loop()
        self._task = self._loop.create_task(self._run_async(function), context=self._context)

    def on_thread(self, function: Callable[[], Any], workers: Workers) -> None:
        workers.run(lambda: self._run_sync(function))

    def interrupt(self) -> None:
        """Stop waiting for it. Safe from any thread."""
        self._call_on_loop(self._wake)

    async def wait(self) -> None:
        try:
            await self._over
        finally:
            if self._task is not None and not self._task.done():
                self._task.cancel()
                await asyncio.wait([self._task], timeout=_CLEAN_UP_SECONDS)

    def _run_sync(self, function: Callable[[], Any]) -> None:
        self.started = self._clock()
        try:
            self._busy.add(threading.current_thread())
            value = self._context.run(function)
            if inspect.isawaitable(value) or inspect.isasyncgen(value):  # As from `lambda input: agent(input)`.
                self._call_on_loop(lambda: self.on_loop(lambda: value))
                return
            # A generator's work happens as it is read, and must happen inside the trial.
            self.value = self._context.run(list, value) if inspect.isgenerator(value) else value
        except BaseException as error:
            self.error = error
        finally:
            self._busy.discard(threading.current_thread())
        self.ended = self._clock()
        self.interrupt()

    async def _run_async(self, function: Callable[[], Any]) -> None:
        self.started = self._clock()
        try:
            value = function()
            self.value = [item async for item in value] if inspect.isasyncgen(value) else await value
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
        self.ended = self._clock()
        self._wake()

    def _wake(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    def _call_on_loop(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The search is over, and its loop closed.
            self._loop.call_soon_threadsafe(callback)
