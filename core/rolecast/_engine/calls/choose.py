"""Choose, the first half of the call path: it names a call's role, picks the model, fails over and escalates.

A request on the wire then goes to Pay. A framework's call goes to a client, whose own request skips Choose.
"""

from __future__ import annotations

import asyncio
import functools
import threading
import warnings
from typing import Any, TypeVar

from rolecast._engine.calls.attempt import Waiter
from rolecast._engine.calls.choice import Choice
from rolecast._engine.calls.client_exchange import ClientExchange, call_client
from rolecast._engine.calls.exchange import Exchange, Fault
from rolecast._engine.calls.hooks import refuse_unhooked
from rolecast._engine.calls.inside import current_role
from rolecast._engine.calls.naming import name_call
from rolecast._engine.calls.path import Payment
from rolecast._engine.calls.prompt_text import opening
from rolecast._engine.calls.scope import DEFAULT_ROLE, POOL_JOB, VISIT, Route, Scope, current_scope
from rolecast._engine.calls.steps import Step, Steps, adrive, drive
from rolecast._engine.calls.tools.offers import offer_tools_of
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Verdict
from rolecast._util.errors import CallRefused, MissingExtra, RolecastWarning, UsageError

R = TypeVar("R")
_BLOCKING = (
    "The agent makes blocking model calls on the event loop, which runs its trials one at a time. "
    "Use an async client there, or make the function a plain def."
)


def perform(exchange: Exchange[R]) -> R:
    """Take one call through the call path. Raises `CallRefused` when it may not be sent."""
    return drive(_steps(exchange, _waiter(blocking=True)))


async def aperform(exchange: Exchange[R]) -> R:
    """`perform` on the running event loop."""
    return await adrive(_steps(exchange, _waiter(blocking=False)))


def _waiter(*, blocking: bool) -> Waiter:
    scope = current_scope()
    if scope is None:
        raise UsageError("There is no trial or deployment to make this call in. Check rolecast.plugin.active() first.")
    refuse_unhooked()
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if blocking and task is not None:
        scope.run.supervisor.note(_BLOCKING)
    task_id = id(task)
    caller = (threading.get_ident(), task_id, POOL_JOB.get())
    return Waiter(scope, None if blocking else task_id, caller, scope.run.supervisor.clock())


def _steps(exchange: Exchange[R], waiter: Waiter) -> Steps[R]:
    scope = waiter.scope
    offer_tools_of(exchange, scope)
    if scope.choice and exchange.swappable and _applies(scope.choice, scope):
        return _as_chosen(exchange, waiter, scope.choice)
    return _choose(exchange, waiter)


def _applies(choice: Choice, scope: Scope) -> bool:
    """It does unless the client has since entered another role, or a block that is left as written."""
    mark = current_role()
    same_role = mark == choice.mark or scope.measured or scope.resolve(mark or DEFAULT_ROLE)[0] == choice.role
    return bool(same_role) and (scope.swapping or choice.model is None)


def _choose(exchange: Exchange[R], waiter: Waiter) -> Steps[R]:
    scope, visit = waiter.scope, VISIT.get()
    name, unmarked = name_call(exchange, scope, visit)
    role, route = scope.resolve(name)
    if not exchange.swappable:
        route = None
    elif (route is None or route.composite) and (composite := scope.composite(name)):
        response: R = yield from composite._steps(exchange, scope, role)
        return response

    _count(exchange, scope)
    route = route and route.for_prompt(functools.partial(_opening, exchange, route))
    models = route.models() if route else [None]
    for position, model in enumerate(models, 1):
        can_fail_over = position < len(models) or scope.drafting
        report_health = functools.partial(route.report, model) if route and model else lambda healthy: None
        choice = Choice(
            role, model, visit.role if visit else None, can_fail_over, exchange.prompt, unmarked, report_health
        )
        try:
            steps = _prepare(exchange, waiter, choice, model)
        except (UsageError, MissingExtra) as error:
            if position == 1:
                scope.run.supervisor.judge(Verdict("fatal", "usage", str(error)))
                raise
            warnings.warn(f"A fallback of role {role!r} was passed over: {error}", RolecastWarning, stacklevel=1)
            continue
        outcome = yield from steps
        if not isinstance(outcome, Fault) or outcome.kind == "rejected":
            break
    return _response(outcome)


def _as_chosen(exchange: Exchange[R], waiter: Waiter, choice: Choice) -> Steps[R]:
    """The request of a framework's client, whose model was chosen before the client was called."""
    scope, model = waiter.scope, choice.model
    _count(exchange, scope)
    if model is not None and model.instance is not None:
        model = None  # The client is the model object, and has addressed its request itself.
    try:
        steps = _prepare(exchange, waiter, choice, model)
    except (UsageError, MissingExtra) as error:
        scope.run.supervisor.judge(Verdict("fatal", "usage", str(error)))
        raise
    outcome = yield from steps
    choice.fault = fault = outcome if isinstance(outcome, Fault) else None
    if fault and fault.error and fault.kind != "rejected" and choice.can_fail_over:
        # An SDK would sleep and retry a lost connection, but lets our own error through to the failover.
        raise CallRefused(fault.message) from fault.error
    return _response(outcome)


def _count(exchange: Exchange[Any], scope: Scope) -> None:
    """Count the call against the run's limits. A client's first request was counted when the client was called."""
    choice = scope.choice
    if choice and exchange.swappable and not choice.request_seen:
        choice.request_seen = True
        if choice.release:
            choice.release()
        scope.run.supervisor.check_open()
    else:
        for meter in scope.run.meters:
            meter.begin_call(scoring=scope.scoring)


def _prepare(exchange: Exchange[R], waiter: Waiter, choice: Choice, model: Model | None) -> Steps[R | Fault[R]]:
    """The steps that send the call to a model. A swap that can't be made raises here, before any of them."""
    if isinstance(exchange, ClientExchange):
        return call_client(exchange, waiter, choice, model)
    if model is not None and model.instance is not None:
        raise UsageError(
            f"Role {choice.role!r} calls an SDK directly, so it can't use the model object {model.label}. "
            "Give that role its models by name."
        )
    steps = Payment(exchange, waiter, choice, exchange.aim(model)).prepare()
    return steps if waiter.task is None or not waiter.scope.run.supervisor.is_trial else _shielded(steps, waiter)


def _shielded(steps: Steps[R], waiter: Waiter) -> Steps[R]:
    """A provider bills a request whose caller was cancelled, so a trial lets it finish and learns the true bill."""

    async def in_a_task() -> R:
        task = asyncio.ensure_future(adrive(steps))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            waiter.cancelled = True
            if not waiter.sending:
                task.cancel()
            waiter.scope.run.supervisor.adopt(task)
            raise

    outcome: R = yield Step(functools.partial(drive, steps), in_a_task)
    return outcome


def _response(outcome: R | Fault[R]) -> R:
    """What the agent gets. After a fault, that is the error or the response that it would have got without us."""
    if not isinstance(outcome, Fault):
        return outcome
    if outcome.error is not None:
        raise outcome.error
    assert outcome.response is not None
    return outcome.response


def _opening(exchange: Exchange[Any], route: Route) -> bytes:
    try:
        return opening(exchange.aim(route.current()))
    except (UsageError, MissingExtra):  # It is reported when the call itself is prepared.
        return b""
