"""The threads and the event loop on which a search runs users' code, sync or async."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol

from rolecast._engine.calls.run import Run
from rolecast._engine.calls.threads import carried

if TYPE_CHECKING:
    from rolecast._engine.calls.local_broker import LocalBroker
    from rolecast._engine.domain.integration import Integration

_CLEAN_UP_SECONDS = 1.0

_WIND_DOWN_SECONDS = 6.0


class Workers(Executor):
    """Unlike the standard pool it has no size to queue behind, and a thread that hangs doesn't block exit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Callable[[], None] | None]] = []
        self._closed = False

    def run(self, job: Callable[[], None]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            thread = threading.Thread(target=self._serve, args=(inbox,), name="rolecast-trial", daemon=True)
            contextvars.Context().run(thread.start)
        inbox.put(job)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self.run(carried(job))  # Its result too, so that the callback which brings it counts as the trial's.
        return future

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)

    def _serve(self, inbox: SimpleQueue[Callable[[], None] | None]) -> None:
        while job := inbox.get():
            job()
            del job  # It holds the trial's output.
            if self._closed:
                return
            self._idle.append(inbox)


class UserCall:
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


class Runnable(Protocol):
    """A search, or the command line's check of one."""

    broker: LocalBroker
    integrations: list[Integration]

    async def run(self) -> None: ...


def run_on_own_loop(search: Runnable) -> None:
    """Returns normally on Ctrl-C, once the search has wound down or a second Ctrl-C says not to wait."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(search.run())
    done = threading.Event()

    def serve() -> None:
        try:
            loop.run_until_complete(asyncio.wait([task]))
            loop.run_until_complete(_clean_up(search))
        finally:
            loop.close()
            done.set()

    try:
        contextvars.Context().run(threading.Thread(target=serve, name="rolecast-search", daemon=True).start)
        while not done.wait(0.2):  # An endless wait can't be interrupted on Windows.
            pass
    except KeyboardInterrupt:
        search.broker.close("The search was interrupted.")
        with suppress(RuntimeError, KeyboardInterrupt):
            loop.call_soon_threadsafe(task.cancel)
            done.wait(_WIND_DOWN_SECONDS)
    if task.done() and not task.cancelled():
        task.result()


async def _clean_up(search: Runnable) -> None:
    left = asyncio.all_tasks() - {asyncio.current_task()}
    for task in left:
        task.cancel()
        task._log_destroy_pending = False  # type: ignore[attr-defined]  # One that ignores this is abandoned.
    chores = [integration.release_loop() for integration in dict.fromkeys(search.integrations)]
    chores.append(asyncio.get_running_loop().shutdown_asyncgens())
    await asyncio.wait([*left, *map(asyncio.ensure_future, chores)], timeout=1)
