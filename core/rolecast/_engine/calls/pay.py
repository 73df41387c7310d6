"""Pay, the second half of the call path: it caches, reserves, sends, retries and prices a request to one model."""

from __future__ import annotations

import asyncio
import math
import random
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from rolecast._engine.calls.broker import (
    Admission,
    Ask,
    Bill,
    Broker,
    Busy,
    CachedCall,
    Pause,
    Quote,
    Refusal,
    Reservation,
)
from rolecast._engine.calls.exchange import (
    Answer,
    Choice,
    Exchange,
    Fault,
    FaultKind,
    Outcome,
    Reply,
    Request,
    Resend,
    Stream,
)
from rolecast._engine.calls.pricing import Costing, Tariff, cost_of, terms_of
from rolecast._engine.calls.prompt_text import SentPrompt, long_prefixes, prefixes_of
from rolecast._engine.calls.redaction import short_line
from rolecast._engine.calls.run import Timing, replay_hold
from rolecast._engine.calls.scope import DEFAULT_ROLE, Scope
from rolecast._engine.domain.records import Call, Usage, Verdict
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

_CHARS_PER_TOKEN = 4
_STARVED = "Reasoning used up the output limit, so the call was sent again with room to think."
_OUTGROWN = "The answer was longer than the {:,} tokens that the budget had given the call."
_NEARLY = 0.9  # An answer that is cut well below our limit has met the model's own.
_END_TOKENS = 2  # Some servers count a token or two beyond the limit. One that is far beyond didn't keep it.
_closing = threading.RLock()


@dataclass(slots=True)
class Waiter:
    """The thread or task that made a call, and waits for its answer."""

    scope: Scope
    task: int | None
    """None when waiting blocks the whole thread."""
    caller: Hashable
    """As in `Timing`."""
    started: float
    sending: bool = False
    cancelled: bool = False
    """It waits no more: learn the bill of what was sent, and send nothing else."""


class ModelCall:
    """A call to one model, over all its attempts."""

    def __init__(self, waiter: Waiter, choice: Choice, role: str, request: Request) -> None:
        scope, candidate = waiter.scope, choice.candidate
        self.scope, self.choice = scope, choice
        self._waiter, self._run, self._supervisor = waiter, scope.run, scope.run.supervisor
        self.role, self.model, self.request = role, choice.model, request
        self.label = candidate.label if candidate else request.model
        self.target = f"{request.endpoint} {request.model}"
        """The endpoint and the model, which is what providers limit and cache by."""
        self.tariff = scope.run.prices.find(candidate, request.model, request.provider)
        purpose = scope.run.supervisor.purpose
        self.purpose = "scoring" if scope.scoring and purpose not in ("selector", "ablation") else purpose
        self.key: bytes | None = None
        self.outgrew = 0
        """The output limit of ours that cut its last answer."""
        self.sent = math.inf
        self._ended = scope.run.listener.call_began(scope.run.attributes, in_trial=self._supervisor.is_trial)
        self._prefixes: Sequence[int] | None = None
        self._billed_at: Tariff | None = None

    @property
    def client(self) -> str:
        """Calls that agree in this go the same way, and are expected to be of like length within a role."""
        return f"{self.target} {self.request.settings}"

    @property
    def prefixes(self) -> Sequence[int]:
        """Empty for a call that has no prompt to cache, or doesn't show all of it."""
        if self._prefixes is None:
            request = self.request
            self._prefixes = prefixes_of(request) if request.kind == "chat" and not request.hidden_input else ()
        return self._prefixes

    def quote(self) -> Quote | None:
        request, tariff = self.request, self.tariff
        if tariff is None:
            return None
        tokens = request.input_tokens()
        ceiling = tariff.ceiling(tokens)
        if request.terms and (terms := terms_of(**request.terms)):  # The provider may grant them, or serve it as usual.
            granted = self._run.prices.find(self.choice.candidate, request.model, request.provider, terms=terms)
            ceiling = max(ceiling, (granted or tariff).ceiling(tokens))
        input_cost, per_output_token = ceiling
        return Quote(
            input_cost,
            per_output_token,
            0 if request.kind == "embedding" else request.max_output_tokens,
            presumed_cost=request.presumed_tokens * input_cost / tokens if request.presumed_tokens else 0.0,
            can_limit=request.can_limit and per_output_token > 0,
            choices=request.choices,
            thinking_tokens=request.thinking_tokens,
            unbounded_input=request.unbounded_input,
        )

    def record(self, call: Call, answer: Answer | None, *, timed: bool = True, error_type: str | None = None) -> None:
        now = self._supervisor.clock()
        if call.error and timed and not call.scoring:  # An attempt that is made again is no step of the run.
            call = self._supervisor.read_call(call, self.choice.prompt, None)
        timing = Timing(self._waiter.started, now, call.latency, self._waiter.caller)
        self._run.record(call, timing if timed else None)
        if self.choice.unmarked and (kept := self._supervisor.unmarked) is not None:
            kept.append((self.choice.unmarked, call))
        is_measured = self._supervisor.is_trial and not (call.error or call.estimated or call.scoring)
        if is_measured and call.usage.input and (prefixes := self.prefixes):
            rates = self._billed_at.rates(call.usage.input) if self._billed_at else None
            self._supervisor.prompted(SentPrompt(call, self.target, prefixes, rates, timing.start, now, self.sent))
        if self._ended is not None:
            self._ended(call, self.request, answer, now - self._waiter.started, error_type)

    def costing(self, answer: Answer, usage: Usage) -> Costing:
        costing = cost_of(answer, usage, self.request, self.tariff, self._run.prices)
        # An alias or a deployment has no price of its own.
        self._billed_at = self.tariff or self._run.prices.find(None, answer.model or "", self.request.provider)
        for note in costing.notes:
            self._supervisor.note(note)
        return costing

    def record_hit(self, entry: CachedCall, answer: Answer | None) -> None:
        usage = (answer and answer.usage) or entry.usage
        today = self.costing(answer or Answer(usage), usage).cost
        # A hit keeps its list price, which may change by the hour. A price that the user gave may have been corrected.
        given = self.tariff is not None and self.tariff.given
        reprice = given or entry.cost is None
        cost = today if reprice and today is not None else entry.cost
        call = self.new_record(usage, cost, 0.0, entry.latency, entry.estimated, cached=True)
        self.record(self.described(call, answer) if answer else call, None)

    def described(self, call: Call, answer: Answer) -> Call:
        if answer.cut_off or answer.adaptations:
            call = replace(call, cut_off=answer.cut_off, adaptations=answer.adaptations)
        if answer.reply is None:
            return call
        for meter in self._run.meters:
            meter.replied(answer.reply)
        return call if call.scoring else self._supervisor.read_call(call, self.choice.prompt, answer.reply)

    def new_record(
        self,
        usage: Usage,
        cost: float | None,
        spent: float,
        latency: float,
        estimated: bool,
        error: str | None = None,
        *,
        cached: bool = False,
        answered_by: str | None = None,
    ) -> Call:
        kind, scoring = self.request.kind, self.scope.scoring
        call = Call(
            self.role, self.label, usage, cost, spent, latency, cached, estimated, kind, scoring, error, answered_by
        )
        return replace(call, escalation=self.scope.escalation) if self.scope.escalation else call

    def mark_failed(self, kind: FaultKind, message: str, cause: str = "outage") -> None:
        """Put a fault that is past retrying on the run. A draft's is only doubt, unless it is fatal."""
        if self.scope.drafting and kind != "fatal":
            return
        tester = "the scorer" if self._supervisor.agent_done else "the harness"
        message = f"{self.label} ({tester if self.scope.scoring else f'role {self.role!r}'}): {message}"
        if kind == "fatal" or (kind == "rejected" and self.scope.scoring):
            self._supervisor.judge(Verdict("fatal", "provider", message))
        elif kind == "rejected":
            self._supervisor.judge(Verdict("failed", "rejected", message))
        else:
            self._supervisor.judge(Verdict("unavailable", cause, message))


class Attempt:
    """One sending of a request, which is settled exactly once. For a stream it is also the `OpenStream`."""

    def __init__(self, call: ModelCall, reservation: Reservation | None, sent: float | None = None) -> None:
        self._call = call
        self.so_far: Callable[[], Answer] | None = None
        self._reservation = reservation
        self.limit = (reservation and reservation.output_limit) or 0
        """The output limit that the budget gave it, or 0."""
        self._run = call.scope.run
        self._sent = self._run.supervisor.clock() if sent is None else sent
        self._closed = False
        self._read = (-1, 0.0)
        self._written_off: float | None = None
        self._run.open_attempts.add(self)

    @property
    def awaits_answer(self) -> bool:
        """Whether the provider's answer may still come and settle, or correct, the bill."""
        return self.so_far is None and (self in self._run.open_attempts or self._written_off is not None)

    def report_if_unread(self, seconds: float) -> None:
        """An agent may open several streams before it reads any, and then none can wait for another to end."""
        broker, reservation, now = self._run.broker, self._reservation, time.monotonic()
        if self.so_far is None or broker is None or reservation is None or self._closed:
            return
        if (chars := self.so_far().output_chars) != self._read[0]:
            self._read = (chars, now)
        elif now - self._read[1] >= seconds:
            broker.stall(reservation)

    def release(self, *, in_doubt: bool = False) -> None:
        """End it with nothing known to be billed. `in_doubt` keeps its reservation against the cap."""
        if self._close():
            self._settle(Bill(self._call.purpose, confirmed=not in_doubt, cut_short=in_doubt))

    def answered(self, answer: Answer) -> Future[None] | None:
        if not self._close():
            return self._correct(answer)
        record, entry = self._price(answer, complete=True)
        stored = self._settle(self._bill(record, entry, confirmed=answer.usage is not None))
        self._call.record(self._call.described(record, answer), answer)
        self._call.choice.report_health(healthy=True)
        return stored

    def is_outgrown(self, answer: Answer) -> bool:
        """Whether our output limit cut the answer. Some servers say "stop" all the same, so its usage counts too."""
        limit, usage = self.limit, answer.usage
        if not limit or usage is None:
            return bool(limit) and answer.cut_off
        if answer.cut_off:
            return usage.output >= _NEARLY * limit / self._call.request.choices
        over = usage.output - limit  # A server may or may not count reasoning towards it.
        return 0 <= over <= _END_TOKENS or 0 <= over - usage.reasoning <= _END_TOKENS

    def superseded(self, wasted: Answer | None) -> None:
        """The call is sent again. Production starts out adapted and with no limit, so a trial leaves out the waste."""
        if wasted is None:
            self.release()
            return
        outgrown = self.is_outgrown(wasted)
        wasted.payload = None
        if not self._close():
            self._correct(wasted)
            return
        why = _OUTGROWN.format(self.limit) if outgrown else _STARVED
        record, _ = self._price(wasted, complete=True, error=why, counts=not self._run.is_trial)
        self._settle(self._bill(record, None, confirmed=wasted.usage is not None)._replace(outgrown=outgrown))
        self._call.record(record, wasted, timed=False, error_type="output_limit")
        if outgrown:
            self._call.outgrew = self.limit
            self._run.supervisor.wasted(record.latency)

    def faulted(self, fault: Fault[Any], *, last: bool, quiet: float) -> None:
        if not self._close():
            if self._written_off is not None and fault.billed is None and not fault.in_doubt:
                estimate, self._written_off = self._written_off, None
                self._settle(Bill(self._call.purpose, -estimate))
            return
        counts = last and fault.kind == "rejected"
        if fault.billed is not None:
            record, _ = self._price(fault.billed, complete=False, error=fault.message, counts=counts)
            bill = self._bill(record, None, confirmed=fault.billed.usage is not None)._replace(cut_short=True)
        else:
            record = self._call.new_record(
                Usage(), 0.0, 0.0, self._run.supervisor.clock() - self._sent, False, fault.message
            )
            slow_down = quiet if fault.kind == "rate_limit" and self._run.is_trial else None
            bill = Bill(self._call.purpose, slow_down=slow_down, confirmed=not fault.in_doubt, cut_short=fault.in_doubt)
        self._settle(bill)
        self._call.record(record, fault.billed, timed=last, error_type=fault.kind)
        if fault.kind != "rejected":
            self._call.choice.report_health(healthy=False)

    def write_off(self, why: str) -> None:
        """The answer won't be waited for. What was seen of it is spent, and the rest stays reserved."""
        estimate = self._cut_short(self.so_far() if self.so_far else Answer(None), why, "abandoned")
        if estimate is not None:
            self._written_off = estimate

    def finish(self, answer: Answer) -> None:
        self._fail_if_outgrown(answer)
        if stored := self.answered(answer):
            stored.result()

    async def afinish(self, answer: Answer) -> None:
        self._fail_if_outgrown(answer)
        if stored := self.answered(answer):
            await asyncio.wrap_future(stored)

    def broke(self, so_far: Answer, message: str, kind: FaultKind = "outage") -> None:
        message = short_line(message)
        if self._cut_short(so_far, message, kind) is not None:
            self._call.mark_failed(kind, message, cause="cut stream")
            if kind != "rejected":
                self._call.choice.report_health(healthy=False)

    def abandon(self, so_far: Answer) -> None:
        self._cut_short(so_far, "The stream was closed before its end.", "abandoned")

    def _fail_if_outgrown(self, answer: Answer) -> None:
        """Part of the stream has been read, so it can't be sent again. A trial is run again, as after any cut."""
        if self.is_outgrown(answer):
            self.superseded(answer)
            message = f"{self._call.label}: {_OUTGROWN.format(self.limit)} Raise the budget."
            self._run.supervisor.judge(Verdict("unavailable", "cut stream", message))
            raise CallRefused(message)

    def _cut_short(self, so_far: Answer, message: str, error_type: str) -> float | None:
        if not self._close():
            return None
        record, _ = self._price(so_far, complete=False, error=message)
        self._settle(self._bill(record, None, confirmed=False)._replace(cut_short=True))
        self._call.record(record, so_far, error_type=error_type)
        return record.spent

    def _correct(self, answer: Answer) -> Future[None] | None:
        """An answer that came after its write-off replaces the estimate in the bill, and is kept."""
        if (estimate := self._written_off) is None:
            return None
        self._run.open_attempts.add(self)  # So that a search that is ending waits until it is booked.
        self._written_off = None
        record, entry = self._price(answer, complete=True)
        bill = self._bill(record, entry, confirmed=answer.usage is not None)
        return self._settle(bill._replace(spent=record.spent - estimate))

    def _price(
        self, answer: Answer, *, complete: bool, error: str | None = None, counts: bool = True
    ) -> tuple[Call, CachedCall | None]:
        request = self._call.request
        latency = self._run.supervisor.clock() - self._sent
        usage, estimated = answer.usage, answer.usage is None or not complete
        if usage is None or estimated:
            usage = usage or Usage()
            usage = usage._replace(
                input=usage.input or request.input_tokens() // _CHARS_PER_TOKEN,
                output=max(usage.output, -(-answer.output_chars // _CHARS_PER_TOKEN)),
            )
        cost, spent, _ = self._call.costing(answer, usage)
        kept = complete and self._call.key and self._run.supervisor.may_cache(self._call.key, answer)
        payload = answer.payload() if kept and answer.payload else None
        entry = None if payload is None else CachedCall(payload, request.model, usage, cost, latency, estimated)
        cost = cost if counts else 0.0
        return self._call.new_record(usage, cost, spent, latency, estimated, error, answered_by=answer.model), entry

    def _bill(self, record: Call, entry: CachedCall | None, *, confirmed: bool) -> Bill:
        key = self._call.key if entry else None
        return Bill(self._call.purpose, record.spent, record.usage.output, key, entry, confirmed=confirmed)

    def _close(self) -> bool:
        with _closing:
            was_closed, self._closed = self._closed, True
        return not was_closed

    def _settle(self, bill: Bill) -> Future[None] | None:
        run, reservation = self._run, self._reservation
        stored = (
            run.broker.settle(reservation, bill) if run.broker and (reservation or bill.spent or bill.entry) else None
        )
        run.open_attempts.discard(self)
        return stored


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
        try:
            self._run.supervisor.check_open()  # A trial that ended before the attempt began won't wait for its bill.
        except BaseException:
            attempt.release()
            raise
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
