"""Lets sync and async code call each other, and logic that has to wait be written once for both.

Such logic is a generator that yields a `Step` wherever it would wait, and is sent the step's result:

    def ask_twice(sender):
        yield send(sender)
        yield sleep(1.0)
        return (yield send(sender))

    drive(ask_twice(sender))  # or: await adrive(ask_twice(sender))
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import copy
import functools
import inspect
import os
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from rolecast._util.errors import CallRefused, UsageError

T = TypeVar("T")
_MOST_THREADS = 256  # asyncio's own pool has a few more than the machine has cores, and these only wait.
_lock = threading.Lock()

_HOST = uuid.uuid4().hex[:8]


def is_pending(value: object) -> bool:
    return inspect.isawaitable(value) or inspect.isasyncgen(value)


def call(function: Callable[..., Any], *args: Any) -> Any:
    """A generator's work happens as it is read, so it is read here, as a trial reads it."""
    value = function(*args)
    return list(value) if inspect.isgenerator(value) else value


async def finish(value: Any) -> Any:
    if inspect.isasyncgen(value):
        return [item async for item in value]
    return await value if inspect.isawaitable(value) else value


async def acall(function: Callable[..., Any], *args: Any) -> Any:
    """A sync function goes to a thread, to leave the loop free."""
    if is_async(function):
        return await finish(function(*args))
    job = functools.partial(contextvars.copy_context().run, call, function, *args)
    return await finish(await asyncio.get_running_loop().run_in_executor(threads(), job))


def threads() -> ThreadPoolExecutor:
    """For agents' sync code. An event loop's own are so few that runs would queue for them."""
    return _pool(os.getpid())


def is_async(function: Callable[..., Any]) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, type(function).__call__)
    )


def wait_for(value: Any) -> Any:
    """Finish async work from sync code. It is always on the same loop, as async clients are bound to their first."""
    if not is_pending(value):
        return value
    with _lock:
        loop = _loop(os.getpid())
    if asyncio._get_running_loop() is loop:
        raise UsageError("An async agent can't wait for a run with run(). Use `await deployment.arun(...)`.")
    future = asyncio.run_coroutine_threadsafe(finish(value), loop)
    try:
        return future.result()
    finally:
        future.cancel()


def run_apart(coroutine: Coroutine[Any, Any, T]) -> T:
    """On a loop and a thread of its own, outside any run: the caller's thread may be running a loop already."""
    with ThreadPoolExecutor(1) as pool:
        return contextvars.Context().run(pool.submit, asyncio.run, coroutine).result()


def own_copy(value: Any) -> Any:
    """So that code which changes its argument can be run on it again."""
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # It holds a lock, a connection or the like, and has to be shared.
        return value
    except RecursionError:
        raise UsageError(
            "An input or a label is nested too deeply to be copied. Flatten it, or pass it as text."
        ) from None


# Both go by process, as threads don't survive the fork of a server's worker.
@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="rolecast")


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="rolecast-loop", daemon=True)
    contextvars.Context().run(thread.start)  # It outlives the run that starts it.
    return loop


class Step(NamedTuple):
    """Something to wait for, in the two ways of waiting."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


Steps: TypeAlias = Generator[Step, Any, T]


class Sender(Protocol):
    def send(self) -> Any: ...
    async def asend(self) -> Any: ...


def send(sender: Sender) -> Step:
    return Step(sender.send, sender.asend)


def sleep(seconds: float) -> Step:
    return Step(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def result_of(future: Future[Any]) -> Step:
    return Step(future.result, lambda: asyncio.wrap_future(future))


def until_done(future: Future[Any], seconds: float = 0.5) -> Step:
    """Wait until the future is done or the time is up, whichever comes first."""
    return Step(
        lambda: concurrent.futures.wait([future], seconds),
        lambda: asyncio.wait([asyncio.wrap_future(future)], timeout=seconds),
    )


def drive(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = step.run()
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        response: T = done.value
        return response


async def adrive(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                result = await step.arun()
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        response: T = done.value
        return response
    except CallRefused:
        await asyncio.sleep(0)  # An agent that swallows refusals in a loop must still be cancellable.
        raise


def this_thread() -> str:
    """A name that no thread of another process or machine has."""
    return f"{_HOST}:{os.getpid()}:{threading.get_ident()}"
