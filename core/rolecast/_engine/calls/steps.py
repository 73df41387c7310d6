"""Lets logic that has to wait be written once, for blocking and async callers alike.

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
import os
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from rolecast._util.errors import CallRefused

R = TypeVar("R")

_HOST = uuid.uuid4().hex[:8]


class Step(NamedTuple):
    """Something to wait for, in the two ways of waiting."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


Steps: TypeAlias = Generator[Step, Any, R]


class Sender(Protocol):
    def send(self) -> Any: ...
    async def asend(self) -> Any: ...


def send(sender: Sender) -> Step:
    return Step(sender.send, sender.asend)


def sleep(seconds: float) -> Step:
    return Step(lambda: time.sleep(seconds), lambda: asyncio.sleep(seconds))


def result_of(future: Future[Any]) -> Step:
    return Step(future.result, lambda: asyncio.wrap_future(future))


def wait_for(future: Future[Any], seconds: float = 0.5) -> Step:
    """Wait until the future is done or the time is up, whichever comes first."""
    return Step(
        lambda: concurrent.futures.wait([future], seconds),
        lambda: asyncio.wait([asyncio.wrap_future(future)], timeout=seconds),
    )


def drive(steps: Steps[R]) -> R:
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
        response: R = done.value
        return response


async def adrive(steps: Steps[R]) -> R:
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
        response: R = done.value
        return response
    except CallRefused:
        await asyncio.sleep(0)  # An agent that swallows refusals in a loop must still be cancellable.
        raise


def this_thread() -> str:
    """A name that no thread of another process or machine has."""
    return f"{_HOST}:{os.getpid()}:{threading.get_ident()}"
