"""The steps of a call: model, cache, budget, send, price, store, span.

They are written once, as a generator that yields whatever has to be waited for. `drivers` does the waiting.
"""

from __future__ import annotations

import functools
import os
import random
import re
import threading
import time
import uuid
import warnings
from collections.abc import Generator, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from rolecast._engine.calls.attempt import HTTP_IS_SEEN, AimedCall, Attempt
from rolecast._engine.calls.broker import (
    Admission,
    Ask,
    Bill,
    Broker,
    Busy,
    CachedCall,
    Pause,
    Refusal,
    Reservation,
)
from rolecast._engine.calls.cold_prefixes import long_prefixes
from rolecast._engine.calls.exchange import Exchange, Fault, Reply, Request, Resend, Stream
from rolecast._engine.calls.hooks import refuse_unhooked
from rolecast._engine.calls.latency import replay_hold
from rolecast._engine.calls.naming import name_call
from rolecast._engine.calls.prompt_text import opening
from rolecast._engine.calls.scope import DEFAULT_ROLE, POOL_JOB, Route, Scope
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Verdict
from rolecast._util.errors import CallRefused, MissingExtra, RolecastError, RolecastWarning, UsageError

R = TypeVar("R")


class TimedWait(NamedTuple):
    future: Future[Any]
    seconds: float = 0.5


Step: TypeAlias = Scope | Future[Any] | TimedWait | float | None
"""Send (inside this scope, if one is given), wait for this future, perhaps only briefly, or sleep this long."""
Steps: TypeAlias = Generator[Step, Any, R]

ATTEMPTS = {"outage": 4, "rate_limit": 10}
FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 8.0
LONGEST_RETRY_AFTER = 120.0
_BEFORE_SENDING = (RolecastError, TypeError, NotImplementedError)  # Any other may follow a paid answer.
_MEDIA = re.compile(r"'type': '(input_)?(image|audio|video|file|document|media)|\{'(data|image|document|video)': ")
_HOST = uuid.uuid4().hex[:8]
_jitter = random.Random()  # Not the global one, which users seed.


class CallPath(Generic[R]):
    def __init__(self, exchange: Exchange[R], scope: Scope, task: int | None, *, blocking: bool) -> None:
        refuse_unhooked()
        self.sending = False
        self.orphaned = False
        """The caller was cancelled: learn the bill of what was sent, and send nothing more."""
        self._exchange = exchange
        self._scope = scope
        self._run = scope.run
        self._task = None if blocking else task
        self._caller: Hashable = (threading.get_ident(), task, POOL_JOB.get())
        self._started = scope.run.supervisor.clock()

    def steps(self) -> Steps[R]:
        scope, run = self._scope, self._run
        outer = scope.outer if self._exchange.swappable else None
        name, unmarked = name_call(self._exchange, scope)
        role, route = scope.resolve(name)
        if outer is not None and not outer.handed_over:
            outer.hand_over()
            run.supervisor.check_open()
        else:
            for meter in run.meters:
                meter.begin_call(scoring=scope.scoring)
        models: Sequence[Model | None] = (None,)
        if not self._exchange.swappable:
            route = None
        elif outer is not None and scope.swapping and role == outer.aimed.role:
            models = (outer.aimed.model,)
        else:
            outer = None
            route = route and route.for_prompt(functools.partial(self._opening, route))
            models = route.models() if route else (None,)

        for position, model in enumerate(models, 1):
            more = position < len(models)
            try:
                aimed = self._aim(role, route, model, nested=outer is not None, can_fail_over=more or scope.drafting)
            except (UsageError, MissingExtra) as error:
                if position == 1:
                    run.supervisor.judge(Verdict("fatal", "usage", str(error)))
                    raise
                warnings.warn(f"A fallback of role {role!r} was passed over: {error}", RolecastWarning, stacklevel=1)
                continue
            aimed.prompt = outer.aimed.prompt if outer else self._exchange.prompt
            aimed.unmarked = unmarked
            outcome = yield from self._try_model(aimed)
            if not isinstance(outcome, Fault):
                return outcome[0]
            if not more or outcome.kind == "rejected":
                break
        assert isinstance(outcome, Fault)
        if outer is not None:
            outer.inner_fault = outcome
            if outer.aimed.can_fail_over and outcome.error is not None and outcome.kind != "rejected":
                # An SDK would sleep and retry a lost connection, but lets our own error through to the failover.
                raise CallRefused(outcome.message) from outcome.error
        if outcome.error is not None:
            raise outcome.error
        assert outcome.response is not None
        return outcome.response

    def _opening(self, route: Route) -> bytes:
        try:
            return opening(self._exchange.aim(route.current()))
        except (UsageError, MissingExtra):  # It is reported when the call itself is aimed.
            return b""

    def _aim(
        self, role: str, route: Route | None, model: Model | None, *, nested: bool, can_fail_over: bool
    ) -> AimedCall:
        run, exchange = self._run, self._exchange
        is_object = model is not None and model.instance is not None
        if model and is_object and not nested and exchange.level == "wire":
            raise UsageError(
                f"Role {role!r} calls an SDK directly, so it can't use the model object {model.label}. "
                "Give that role its models by name."
            )
        request = exchange.aim(None if is_object and nested else model)
        if role == DEFAULT_ROLE and (model is None or route is self._scope.every_role):
            role = run.supervisor.role_that_asked_for(request.model) or role
        tariff = run.prices.find(model, request.model, request.provider)
        if tariff is None and run.needs_prices and not request.on_wire:
            raise unknown_price(model.name if model else request.model, candidate=model is not None)
        if tariff is not None and tariff.nominal:
            run.supervisor.note(NOMINAL)
        ended = run.listener.call_began(run.attributes, in_trial=run.is_trial)
        return AimedCall(
            self._scope, role, route, model, request, tariff, self._started, self._caller, ended, can_fail_over
        )

    def _try_model(self, aimed: AimedCall) -> Steps[tuple[R] | Fault[R]]:
        run, request = self._run, aimed.request
        if not request.on_wire:
            aimed.key = run.supervisor.cache_key(request, aimed.model, scoring=self._scope.scoring)
        tries = dict.fromkeys(ATTEMPTS, 0)
        while True:
            admission = None if run.broker is None or request.on_wire else (yield from self._admit(aimed, run.broker))
            if isinstance(admission, CachedCall):
                response = self._exchange.replay(admission.payload)
                yield replay_hold(admission.latency)
                aimed.record_hit(admission, self._exchange.reread(admission.payload))
                return (response,)
            self._exchange.limit_output(admission.output_limit if admission else None)
            attempt, outcome = yield from self._send_in_turn(aimed, admission)
            if isinstance(outcome, Reply) and attempt.is_outgrown(outcome.answer):
                outcome = Resend(aimed.request, outcome.answer)
            if isinstance(outcome, Reply):
                if stored := attempt.answered(outcome.answer):
                    yield stored
                return (outcome.response,)
            if isinstance(outcome, Resend):
                attempt.superseded(outcome.wasted)
                if self.orphaned:
                    raise CallRefused("The agent stopped waiting for the answer.")
                aimed.request = outcome.request
                continue
            if not isinstance(outcome, Fault):
                attempt.so_far = outcome.so_far
                return (outcome.open(attempt),)
            if attempt.handed_over:  # The inner exchange has retried and judged it.
                return outcome
            if attempt.limit and outcome.kind == "rejected" and self._exchange.level == "framework":
                attempt.release()  # Our limit may be the cause, and only the wire can tell. Try it as written.
                request.can_limit = False
                continue

            tried = tries[outcome.kind] = tries.get(outcome.kind, 0) + 1
            quiet = outcome.retry_after
            if quiet is None:
                quiet = min(FIRST_BACKOFF * 2 ** (tried - 1), LONGEST_BACKOFF) * _jitter.uniform(0.5, 1)
            if self.orphaned:
                if outcome.error is not None:  # Probably its client was closed under it.
                    attempt.write_off("The agent stopped waiting for the answer.")
                attempt.faulted(outcome, last=True, quiet=quiet)
                return outcome
            last = not run.is_trial or tried >= ATTEMPTS.get(outcome.kind, 1) or quiet > LONGEST_RETRY_AFTER
            attempt.faulted(outcome, last=last, quiet=quiet if quiet <= LONGEST_RETRY_AFTER else 0.0)
            if last:
                aimed.mark_failed(outcome.kind, outcome.message)
                return outcome
            yield from self._wait(quiet)

    def _send_in_turn(self, aimed: AimedCall, reservation: Reservation | None) -> Steps[tuple[Attempt, Any]]:
        """If a call in flight is filling a long prefix of this one, that goes first."""
        cold = self._run.cold_prefixes
        if cold is None or self._exchange.level != "wire" or not (prefixes := long_prefixes(aimed.lane, aimed.text)):
            attempt = Attempt(aimed, reservation)
            return attempt, (yield from self._send(attempt))
        claim: Future[None] = Future()
        claim.set_running_or_notify_cancel()  # So that a waiter's cancellation doesn't reach it.
        deadline, outcome = time.monotonic() + cold.patience, None
        try:
            try:
                while (left := deadline - time.monotonic()) > 0 and (
                    first := cold.filling(prefixes, claim, blocking=self._task is None)
                ):
                    aimed.waited_for_prefix = True
                    yield from self._wait(TimedWait(first, left))
                    self._run.supervisor.check_open()
            except BaseException:
                Attempt(aimed, reservation).release()
                raise
            attempt = Attempt(aimed, reservation)
            outcome = yield from self._send(attempt)
            return attempt, outcome
        finally:
            cold.sent(prefixes, claim, answered=isinstance(outcome, (Reply, Stream)))

    def _send(self, attempt: Attempt) -> Steps[Any]:
        aimed = attempt.aimed
        framework = self._exchange.level == "framework"
        self.sending, aimed.sent = True, time.time()
        try:
            outcome = yield self._scope._replace(outer=attempt) if framework else None
        except Exception as error:
            attempt.release(in_doubt=not isinstance(error, _BEFORE_SENDING))
            if attempt.inner_fault is None:
                raise
            return Fault(attempt.inner_fault.kind, attempt.inner_fault.message, error=error)
        except BaseException:
            attempt.write_off("The call was cancelled.")
            raise
        finally:
            self.sending = False
        if isinstance(outcome, Fault):
            if attempt.inner_fault is not None:
                outcome.kind = attempt.inner_fault.kind
        elif aimed.model and not aimed.request.swapped and not attempt.handed_over:
            message = (
                f"The swap of role {aimed.role!r} to {aimed.label} didn't take effect: its client sends no HTTP "
                "that rolecast can see. Give that role model objects, or names with a provider: prefix."
            )
            aimed.model, aimed.key = None, None
            self._run.supervisor.judge(Verdict("fatal", "usage", message))
        return outcome

    def _admit(self, aimed: AimedCall, broker: Broker) -> Steps[CachedCall | Reservation]:
        run, request = self._run, aimed.request
        lane, client = aimed.lane, aimed.client
        if self._exchange.level == "framework":
            request.unbounded_input = _may_hold_media(request)  # Only the wire knows what media count as.
            # The wire would take our limit for the agent's, so a client gets one only once its HTTP has gone unseen.
            request.can_limit = request.can_limit and HTTP_IS_SEEN.get(client) is False
            if HTTP_IS_SEEN.get(client):
                request.max_output_tokens = None  # The wire will lower it.
        size = (request.max_output_tokens or 0).bit_length()  # Limits of unlike size are for unlike jobs.
        kind = f"{client} {aimed.label} {aimed.role} {self._scope.scoring} {size} {request.unbounded_input}"
        ask = Ask(run.id, (0, 0), lane, aimed.label, aimed.key, aimed.quote(), this_thread(), self._task, kind)
        ask = ask._replace(purpose=aimed.purpose, in_trial=run.is_trial, stream=request.stream, outgrew=aimed.outgrew)
        while True:
            run.supervisor.check_open()
            admission = broker.admit(ask._replace(rank=run.supervisor.rank))
            if isinstance(admission, Future):
                admission = yield from self._await_admission(admission, broker)
            if isinstance(admission, Busy):
                # The trial's clock runs on, as it would for its own call.
                yield from self._watch(broker.released(admission.key))
            elif isinstance(admission, Pause):
                yield from self._wait(admission.seconds)
            elif isinstance(admission, Refusal):
                run.supervisor.judge(Verdict("cut_off", "budget", admission.reason))
                raise CallRefused(admission.reason)
            else:
                return admission

    def _await_admission(self, pending: Future[Admission], broker: Broker) -> Steps[Admission]:
        def give_back(done: Future[Admission]) -> None:
            if done.exception() is None and isinstance(reservation := done.result(), Reservation):
                broker.settle(reservation, Bill())

        try:
            self._run.supervisor.waiting(1)
            try:
                while not pending.done():
                    yield from self._watch(pending)
            finally:
                self._run.supervisor.waiting(-1)
            self._run.supervisor.check_open()
        except BaseException:
            pending.add_done_callback(give_back)
            raise
        return pending.result()

    def _watch(self, future: Future[Any]) -> Steps[None]:
        """Wait a little, then look for a stream of this run that the wait itself keeps from ending."""
        wait = TimedWait(future)
        yield wait
        if not future.done():
            for attempt in list(self._run.open_attempts):
                attempt.report_if_unread(wait.seconds)

    def _wait(self, step: float | TimedWait) -> Steps[Any]:
        self._run.supervisor.waiting(1)
        try:
            return (yield step)
        finally:
            self._run.supervisor.waiting(-1)


def this_thread() -> str:
    """A name that no thread of another process or machine has."""
    return f"{_HOST}:{os.getpid()}:{threading.get_ident()}"


def _may_hold_media(request: Request) -> bool:
    try:
        return request.messages is not None and _MEDIA.search(repr(request.messages())) is not None
    except ValueError:  # A part that the framework can't write as a plain message.
        return True


NOMINAL = "Some prices are nominal: they are made up, and so are the costs that come from them."


def unknown_price(name: str, *, candidate: bool) -> UsageError:
    fix = f"Model({name!r}, price=Price(input, output))"
    if not candidate:
        fix = f"prices={{{name!r}: Price(input, output)}}, or list it as {fix}"
    return UsageError(
        f"No price is known for {name}, and a budget or a goal that weighs cost needs one. "
        f"Pass {fix}, in dollars per million tokens. A model that is free has Price(0, 0). "
        "To search with no cap, pass budget=math.inf (--budget inf)."
    )
