"""Pay, the second half of the call path: it caches, reserves, sends, retries and prices a request to one model."""

from __future__ import annotations

import random
import time
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from rolecast._engine.calls.attempt import Attempt, ModelCall, Waiter
from rolecast._engine.calls.broker import Admission, Ask, Bill, Broker, Busy, CachedCall, Pause, Refusal, Reservation
from rolecast._engine.calls.exchange import Choice, Exchange, Fault, Outcome, Reply, Request, Resend, Stream
from rolecast._engine.calls.prompt_text import long_prefixes
from rolecast._engine.calls.run import replay_hold
from rolecast._engine.calls.scope import DEFAULT_ROLE
from rolecast._engine.domain.records import Verdict
from rolecast._util.calling import Step, Steps, result_of, send, sleep, this_thread, until_done
from rolecast._util.errors import CallRefused, RolecastError, UsageError

R = TypeVar("R")

ATTEMPTS = {"outage": 4, "rate_limit": 10}
FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 8.0
LONGEST_RETRY_AFTER = 120.0
_WATCH_EVERY = 0.5  # Seconds.
_BEFORE_SENDING = (RolecastError, TypeError, NotImplementedError)  # Any other may follow a paid answer.
_NOT_WAITING = "The agent stopped waiting for the answer."
_jitter = random.Random()  # Not the global one, which users seed.


class Payment(Generic[R]):
    """Gets the answer to one request, from the cache or within the budget, and records what it cost."""

    def __init__(self, exchange: Exchange[R], waiter: Waiter, choice: Choice, request: Request) -> None:
        scope, role, model = waiter.scope, choice.role, choice.model
        self._exchange, self._waiter, self._run = exchange, waiter, scope.run
        if role == DEFAULT_ROLE and (
            model is None or role not in scope.routes or scope.routes[role] is scope.every_role
        ):
            role = scope.run.supervisor.role_that_asked_for(request.model) or role
        self._call = ModelCall(waiter, choice, role, request)

    def prepare(self) -> Steps[R | Fault[R]]:
        """Its steps, which end in the response or in a fault that is past retrying. Raises if a price is missing."""
        call = self._call
        if call.tariff is None and self._run.needs_prices:
            raise unknown_price(call.model.name if call.model else call.request.model, candidate=call.model is not None)
        if call.tariff is not None and call.tariff.nominal:
            self._run.supervisor.note(NOMINAL)
        return self._steps()

    def _steps(self) -> Steps[R | Fault[R]]:
        run, call, exchange = self._run, self._call, self._exchange
        call.key = run.supervisor.cache_key(call.request, call.model, scoring=call.scope.scoring)
        faults: list[str] = []
        while True:
            admission = None if run.broker is None else (yield from self._admit(run.broker))
            if isinstance(admission, CachedCall):
                response = exchange.replay(admission.payload)
                yield sleep(replay_hold(admission.latency))
                call.record_hit(admission, exchange.reread(admission.payload))
                return response

            exchange.limit_output(admission.output_limit if admission else None)
            attempt, outcome = yield from self._send_in_turn(admission)
            match outcome:
                case Reply(_, answer) if attempt.is_outgrown(answer):
                    attempt.superseded(answer)
                case Reply() | Stream():
                    return (yield from self._deliver(attempt, outcome))
                case Resend(request, wasted):
                    attempt.superseded(wasted)
                    call.request = request
                case Fault(kind):
                    faults.append(kind)
                    if (pause := self._pause_after(attempt, outcome, faults.count(kind))) is None:
                        return outcome
                    yield from self._wait(sleep(pause))
            if self._waiter.cancelled:
                raise CallRefused(_NOT_WAITING)

    def _deliver(self, attempt: Attempt, outcome: Reply[R] | Stream[R]) -> Steps[R]:
        if isinstance(outcome, Stream):
            attempt.so_far = outcome.so_far
            return outcome.open(attempt)
        if stored := attempt.answered(outcome.answer):
            yield result_of(stored)  # Paid work is on disk before the agent sees it.
        return outcome.response

    def _pause_after(self, attempt: Attempt, fault: Fault[R], tries: int) -> float | None:
        """Record a fault. Returns the seconds until the next attempt, or None if there is to be none."""
        pause = fault.retry_after
        if pause is None:
            pause = min(FIRST_BACKOFF * 2 ** (tries - 1), LONGEST_BACKOFF) * _jitter.uniform(0.5, 1)
        if self._waiter.cancelled:
            if fault.error is not None:  # Probably its client was closed under it.
                attempt.write_off(_NOT_WAITING)
            attempt.faulted(fault, last=True, quiet=pause)
            return None
        last = not self._run.supervisor.is_trial or tries >= ATTEMPTS.get(fault.kind, 1) or pause > LONGEST_RETRY_AFTER
        attempt.faulted(fault, last=last, quiet=pause if pause <= LONGEST_RETRY_AFTER else 0.0)
        if last:
            self._call.mark_failed(fault.kind, fault.message)
        return None if last else pause

    def _send_in_turn(self, reservation: Reservation | None) -> Steps[tuple[Attempt, Outcome[R]]]:
        """If a call in flight is filling a long prefix of this one, that goes first."""
        call, cold = self._call, self._run.cold_prefixes
        if cold is None or not (prefixes := long_prefixes(call.target, call.prefixes)):
            return (yield from self._send(Attempt(call, reservation)))
        claim: Future[None] = Future()
        claim.set_running_or_notify_cancel()  # So that a waiter's cancellation doesn't reach it.
        deadline, outcome = time.monotonic() + cold.patience, None
        try:
            try:
                while (left := deadline - time.monotonic()) > 0 and (
                    first := cold.filling(prefixes, claim, blocking=self._waiter.task is None)
                ):
                    yield from self._wait(until_done(first, left))
                    self._run.supervisor.check_open()
            except BaseException:
                Attempt(call, reservation).release()
                raise
            attempt, outcome = yield from self._send(Attempt(call, reservation))
            return attempt, outcome
        finally:
            cold.sent(prefixes, claim, answered=isinstance(outcome, (Reply, Stream)))

    def _send(self, attempt: Attempt) -> Steps[tuple[Attempt, Outcome[R]]]:
        self._waiter.sending, self._call.sent = True, time.time()
        try:
            return attempt, (yield send(self._exchange))
        except Exception as error:
            attempt.release(in_doubt=not isinstance(error, _BEFORE_SENDING))
            raise
        except BaseException:
            attempt.write_off("The call was cancelled.")
            raise
        finally:
            self._waiter.sending = False

    def _admit(self, broker: Broker) -> Steps[CachedCall | Reservation]:
        run, call, request = self._run, self._call, self._call.request
        size = (request.max_output_tokens or 0).bit_length()  # Limits of unlike size are for unlike jobs.
        kind = f"{call.client} {call.label} {call.role} {call.scope.scoring} {size} {request.unbounded_input}"
        quote = call.quote()
        while True:
            run.supervisor.check_open()
            ask = Ask(
                run.id,
                run.supervisor.rank,
                call.target,
                call.label,
                call.key,
                quote,
                this_thread(),
                self._waiter.task,
                kind,
                purpose=call.purpose,
                in_trial=run.supervisor.is_trial,
                stream=request.stream,
                outgrew=call.outgrew,
            )
            admission = broker.admit(ask)
            if isinstance(admission, Future):
                admission = yield from self._await_admission(admission, broker)
            match admission:
                case Busy(key):  # The trial's clock runs on, as it would for its own call.
                    run.waiting_roles.append(call.role)
                    yield from self._watch(broker.released(key))
                    run.supervisor.check_open()
                    run.waiting_roles.remove(call.role)  # It stays if the trial ended meanwhile.
                case Pause(seconds):
                    yield from self._wait(sleep(seconds))
                case Refusal(reason):
                    run.supervisor.judge(Verdict("cut_off", "budget", reason))
                    raise CallRefused(reason)
                case _:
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
        yield until_done(future, _WATCH_EVERY)
        if not future.done():
            for attempt in list(self._run.open_attempts):
                attempt.report_if_unread(_WATCH_EVERY)

    def _wait(self, step: Step) -> Steps[None]:
        """A wait that is ours, and so no part of the trial's latency."""
        self._run.supervisor.waiting(1)
        try:
            yield step
        finally:
            self._run.supervisor.waiting(-1)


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
