"""Runs the call path's steps, blocking or on an event loop."""

from __future__ import annotations

import asyncio
import time
from concurrent.futures import Future, wait
from typing import Any, Protocol, TypeVar

from rolecast._engine.calls.exchange import Exchange
from rolecast._engine.calls.naming import name_call
from rolecast._engine.calls.path import CallPath, Step, Steps, TimedWait
from rolecast._engine.calls.scope import Scope, current_scope, entered
from rolecast._engine.calls.shared_threads import call_ended, owner_of_call
from rolecast._engine.calls.tools.offers import offer_tools_of
from rolecast._engine.domain.composite import Composite
from rolecast._util.errors import CallRefused, UsageError

R = TypeVar("R")
_BLOCKING = (
    "The agent makes blocking model calls on the event loop, which runs its trials one at a time. "
    "Use an async client there, or make the function a plain def."
)


class Sender(Protocol):
    def send(self) -> Any: ...
    async def asend(self) -> Any: ...


def perform(exchange: Exchange[R]) -> R:
    """Take one call through the call path. Raises `CallRefused` when it may not be sent."""
    scope = _scope()
    offer_tools_of(exchange, scope)
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if task is not None:
        scope.run.supervisor.note(_BLOCKING)
    response: R
    if found := _composite(exchange, scope):
        response = found[0]._perform(exchange, scope, found[1])
    else:
        response = drive(CallPath(exchange, scope, id(task), blocking=True).steps(), exchange)
    call_ended(scope)
    return response


async def aperform(exchange: Exchange[R]) -> R:
    """`perform` on the running event loop."""
    scope = _scope()
    offer_tools_of(exchange, scope)
    if found := _composite(exchange, scope):
        response: R = await found[0]._aperform(exchange, scope, found[1])
        call_ended(scope)
        return response
    path = CallPath(exchange, scope, id(asyncio.current_task()), blocking=False)
    if not scope.run.is_trial or exchange.level != "wire":
        return await _drive(path, exchange, scope)
    # A provider bills a request whose caller was cancelled, so let it finish and learn the true bill.
    task = asyncio.ensure_future(_drive(path, exchange, scope))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        path.orphaned = True
        if not path.sending:
            task.cancel()
        scope.run.supervisor.adopt(task)
        raise


async def _drive(path: CallPath[R], exchange: Exchange[R], scope: Scope) -> R:
    response = await adrive(path.steps(), exchange)
    call_ended(scope)
    return response


def drive(steps: Steps[R], sender: Sender) -> R:
    try:
        step = next(steps)
        while True:
            try:
                result = _take(step, sender)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as done:
        response: R = done.value
        return response


async def adrive(steps: Steps[R], sender: Sender) -> R:
    try:
        step = next(steps)
        while True:
            try:
                result = await _atake(step, sender)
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


def _take(step: Step, sender: Sender) -> Any:
    if step is None:
        return sender.send()
    if isinstance(step, Scope):
        with entered(step):
            return sender.send()
    if isinstance(step, TimedWait):
        return wait([step.future], step.seconds)
    return step.result() if isinstance(step, Future) else time.sleep(step)


async def _atake(step: Step, sender: Sender) -> Any:
    if step is None:
        return await sender.asend()
    if isinstance(step, Scope):
        with entered(step):
            return await sender.asend()
    if isinstance(step, TimedWait):
        return await asyncio.wait([asyncio.wrap_future(step.future)], timeout=step.seconds)
    return await (asyncio.wrap_future(step) if isinstance(step, Future) else asyncio.sleep(step))


def _composite(exchange: Exchange[Any], scope: Scope) -> tuple[Composite, str] | None:
    """The one that this call goes to, if any, and its role."""
    role, _ = name_call(exchange, scope)
    composite = scope.composite(role) if exchange.swappable else None
    return (composite, scope.resolve(role)[0]) if composite else None


def _scope() -> Scope:
    scope = current_scope()
    if scope is None:
        raise UsageError("There is no trial or deployment to make this call in. Check rolecast.plugin.active() first.")
    return owner_of_call(scope)
