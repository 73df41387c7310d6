"""The broker itself: cache claims, throttles and the budget, under one lock."""

from __future__ import annotations

import bisect
import itertools
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from rolecast._engine.calls.broker import (
    Admission,
    Ask,
    Bill,
    Budget,
    Busy,
    CachedCall,
    Hold,
    KeptResult,
    Pause,
    RecentAnswers,
    Refusal,
    Reservation,
    ResultAsk,
)
from rolecast._util.errors import StoreError

_BACK_OFF = 0.7
_LEAST_GROWTH = 0.1

_ENDED = Refusal("The trial that made this call has ended.")
_Answers: TypeAlias = list[tuple[Future[Any], Any]]
"""Futures and their results, to set once the lock is released, as their callbacks may call the broker."""


@dataclass(slots=True)
class Throttle:
    """How many calls one target takes at once. It narrows after a 429, and widens with each answer."""

    label: str
    in_flight: int = 0
    limit: float = math.inf
    quiet_until: float = 0.0
    narrowed_at: float = -math.inf

    @property
    def full(self) -> bool:
        return self.in_flight + 1 > self.limit

    def slow_down(self, seconds: float, sent_at: float, now: float) -> None:
        self.quiet_until = max(self.quiet_until, now + seconds)
        # The 429s of one burst are one signal.
        if sent_at > self.narrowed_at:
            self.limit = max(min(self.limit, self.in_flight) * _BACK_OFF, 1.0)
            self.narrowed_at = now

    def speed_up(self) -> None:
        self.limit += max(1 / self.limit, _LEAST_GROWTH)


class CallLog(Protocol):
    """The part of the store that calls need."""

    lock: threading.RLock
    """Held by whoever is using the store."""

    def find_call(self, key: bytes) -> CachedCall | None: ...
    def add_reservation(self, purpose: str, dollars: float) -> int | None: ...
    def add_bill(self, bill: Bill, unconfirmed: float, row: int | None) -> None: ...


class _Waiter(NamedTuple):
    ask: Ask
    answer: Future[Admission]


class LocalBroker:
    """The state that a search's trials share: the cache, each endpoint's load and the budget."""

    def __init__(
        self,
        cap: float | None = None,
        log: CallLog | None = None,
        spending: dict[str, float] | None = None,
        seen: RecentAnswers | None = None,
        unconfirmed: float = 0.0,
    ) -> None:
        self.cap = cap
        self._budget = Budget(cap, spending or {}, unconfirmed, seen)
        self.spending = self._budget.spending
        self.exhausted: str | None = None
        """Why the budget first refused a call."""
        self.store_error: StoreError | None = None
        self._log = log
        # A stream's finaliser may settle from inside any allocation, even in a thread that is using the store.
        # With a lock of its own, the broker would then deadlock against a call that is waiting for the store.
        self._lock = log.lock if log else threading.RLock()
        self._ids = itertools.count()
        self._held = self._budget.in_flight
        self._written_off: dict[int, Hold] = {}
        """Calls that were cut short, whose answers may still come."""
        self._claims: dict[bytes, Hold | ResultAsk] = {}
        """By cache key, the call or the tool that is fetching it for all who want it."""
        self._watchers: defaultdict[bytes, list[Future[None]]] = defaultdict(list)
        self._throttles: dict[str, Throttle] = {}
        self._queue: list[_Waiter] = []
        self._closed: Refusal | None = None
        self._unstored: dict[bytes, KeptResult | bool] = {}
        """Tools' results that aren't in the store, and False for calls that can't be replayed."""

    @property
    def capped(self) -> bool:
        return self._budget.cap is not None

    @property
    def spent(self) -> float:
        return self._budget.spent

    @property
    def unconfirmed(self) -> float:
        return self._budget.unconfirmed

    def remaining(self) -> float | None:
        return self._budget.remaining()

    def committed(self) -> float:
        """What is spent, and what the calls in flight have reserved."""
        with self._lock:
            return self.spent + sum(hold.reserved for hold in self._held.values())

    def admit(self, ask: Ask) -> Admission | Future[Admission]:
        with self._lock:
            admission = self._from_cache(ask) or (None if self._queue else self._try(ask, (ask,), behind=False))
            if admission is not None:
                return admission
            waiter = _Waiter(ask, _future())
            bisect.insort(self._queue, waiter, key=lambda queued: queued.ask.rank)
            answers = self._serve_queue()
        _deliver(answers)
        return waiter.answer.result() if waiter.answer.done() else waiter.answer

    def released(self, key: bytes) -> Future[None]:
        done: Future[None] = _future()
        with self._lock:
            if key in self._claims:
                self._watchers[key].append(done)
                return done
        done.set_result(None)
        return done

    def settle(self, ticket: Reservation | None, bill: Bill) -> None:
        answers: _Answers = []
        with self._lock:
            if ticket is None:
                self._book(bill, None)
            elif held := self._written_off.pop(ticket.id, None):
                self._book(bill, held)
            elif held := self._held.pop(ticket.id, None):
                self._book(bill, held)
                self._leave_throttle(held, bill)
                if bill.cut_short:
                    self._written_off[ticket.id] = held
                if held.ask.key is not None and self._claims.get(held.ask.key) is held:
                    answers += self._release(held.ask.key)
            answers += self._serve_queue()
        _deliver(answers)

    def claim_result(self, ask: ResultAsk) -> KeptResult | bool | Busy:
        with self._lock:
            if ask.key in self._unstored:
                return self._unstored[ask.key]
            if isinstance(claim := self._claims.get(ask.key), ResultAsk):
                would_block_the_tool = ask.blocking and claim.thread == ask.thread
                return False if would_block_the_tool else Busy(ask.key)
            if ask.cache and (entry := self._find_call(ask.key)):
                return KeptResult(entry, trusted=False)
            self._claims[ask.key] = ask
            return True

    def keep_result(self, ask: ResultAsk, result: KeptResult | bool | None, purpose: str = "search") -> None:
        with self._lock:
            if isinstance(result, KeptResult) and not result.trusted:
                self._book(Bill(purpose, key=ask.key, entry=result.entry), None)
                if self._find_call(ask.key) is None:  # There is no store, or it refused.
                    self._unstored.setdefault(ask.key, result)
            elif result is not None:
                self._unstored.setdefault(ask.key, result)
            answers = self._release(ask.key) if self._claims.get(ask.key) == ask else []
        _deliver(answers)

    def stall(self, ticket: Reservation) -> None:
        with self._lock:
            if held := self._held.get(ticket.id):
                held.stalled = True
            answers = self._serve_queue()
        _deliver(answers)

    def withdraw(self, holder: str) -> None:
        with self._lock:
            answers: _Answers = [(waiter.answer, _ENDED) for waiter in self._queue if waiter.ask.holder == holder]
            self._queue = [waiter for waiter in self._queue if waiter.ask.holder != holder]
            for key, claim in list(self._claims.items()):
                if isinstance(claim, ResultAsk) and claim.holder == holder:
                    answers += self._release(key)
        _deliver(answers)

    def forfeit(self, holder: str, purpose: str) -> int:
        self.withdraw(holder)
        with self._lock:
            lost = [id for id, held in self._held.items() if held.ask.holder == holder]
        for id in lost:
            self.settle(Reservation(id), Bill(purpose, confirmed=False, cut_short=True))
        return len(lost)

    def close(self, reason: str) -> None:
        """Refuse every call from now on. Those in flight still settle."""
        with self._lock:
            self._closed = self._closed or Refusal(reason)
            answers = self._serve_queue()
        _deliver(answers)

    def throttled(self) -> dict[str, float]:
        """How many calls at once each model that met a 429 now takes, by label."""
        with self._lock:
            return {throttle.label: throttle.limit for throttle in self._throttles.values() if throttle.narrowed_at > 0}

    def _from_cache(self, ask: Ask) -> Admission | None:
        if self._closed or ask.key is None or self._log is None:
            return self._closed
        if isinstance(held := self._claims.get(ask.key), Hold):
            # Two trials that each hold an unread stream that the other wants would wait for ever.
            mutual = held.stalled and any(own.stalled and own.ask.holder == ask.holder for own in self._held.values())
            return None if mutual or _holds_up(ask, held) else Busy(ask.key)
        entry = self._find_call(ask.key)
        return self._closed or entry

    def _release(self, key: bytes) -> _Answers:
        del self._claims[key]
        return [(watcher, None) for watcher in self._watchers.pop(key, ())]

    def _find_call(self, key: bytes) -> CachedCall | None:
        return self._guard(self._log.find_call, key) if self._log else None

    def _try(self, ask: Ask, waiting: tuple[Ask, ...], *, behind: bool) -> Admission | None:
        """None means that it must wait. `behind` is whether a call of better rank waits for money."""
        throttle = self._throttles.get(ask.target) or self._throttles.setdefault(ask.target, Throttle(ask.label))
        now = time.monotonic()
        if throttle.quiet_until > now:
            return Pause(throttle.quiet_until - now)
        if self._target_is_busy(ask, waiting):
            return None
        hold = self._budget.hold_for(ask)
        if self.capped and hold.reserved:
            if behind:
                return None
            if not self._budget.has_room(hold):
                if self._will_settle(waiting):
                    return None
                last = self._budget.last_of_the_money(hold)
                if isinstance(last, Refusal):
                    self.exhausted = self.exhausted or last.reason
                    return last
                hold = last
        hold.sent_at = now
        return self._reserve(hold, throttle)

    def _reserve(self, hold: Hold, throttle: Throttle) -> Reservation | Refusal:
        if self._log and hold.reserved:
            hold.row = self._guard(self._log.add_reservation, hold.ask.purpose, hold.reserved)
            if self._closed:
                return self._closed
        reservation = Reservation(next(self._ids), self._budget.output_limit(hold))
        self._held[reservation.id] = hold
        throttle.in_flight += 1
        if hold.ask.key is not None:
            self._claims.setdefault(hold.ask.key, hold)
        return reservation

    def _target_is_busy(self, ask: Ask, waiting: tuple[Ask, ...]) -> bool:
        busy = self._throttles[ask.target].full or self._budget.too_many_guesses(ask)
        return busy and self._will_settle(waiting, ask.target)

    def _will_settle(self, waiting: tuple[Ask, ...], target: str | None = None) -> bool:
        """Whether a call in flight can end without one of the waiters moving first."""
        return any(
            target in (None, held.ask.target) and not any(_holds_up(waiter, held) for waiter in waiting)
            for held in self._held.values()
        )

    def _serve_queue(self) -> _Answers:
        """In order of rank. A call may pass one that waits for its target, but not one that waits for money."""
        answers: _Answers = []
        if not self._queue:
            return answers
        waiting = tuple(waiter.ask for waiter in self._queue)
        busy_targets: set[str] = set()
        behind = False
        for waiter in list(self._queue):
            ask = waiter.ask
            if ask.target in busy_targets and not self._closed:
                continue
            admission = self._closed or self._try(ask, waiting, behind=behind)
            if admission is None:
                if self._target_is_busy(ask, waiting):
                    busy_targets.add(ask.target)
                else:
                    behind = True
                continue
            self._queue.remove(waiter)
            waiting = tuple(other for other in waiting if other is not ask)
            answers.append((waiter.answer, admission))
            if isinstance(admission, Reservation) and ask.key is not None:
                twins = [other for other in self._queue if other.ask.key == ask.key]
                if twins:  # They ask again, and then wait for this call's answer.
                    self._queue = [other for other in self._queue if other.ask.key != ask.key]
                    return answers + [(twin.answer, Pause(0)) for twin in twins] + self._serve_queue()
        return answers

    def _book(self, bill: Bill, held: Hold | None) -> None:
        self._budget.book(bill, held)
        unconfirmed, row = (held.unconfirmed, held.row) if held else (0.0, None)
        if self._log and (bill.spent or bill.entry or row is not None):
            self._guard(self._log.add_bill, bill, unconfirmed, row)

    def _leave_throttle(self, held: Hold, bill: Bill) -> None:
        throttle = self._throttles[held.ask.target]
        if bill.slow_down is not None:
            throttle.slow_down(bill.slow_down, held.sent_at, time.monotonic())
        elif bill.output_tokens is not None:
            throttle.speed_up()
        throttle.in_flight -= 1

    def _guard(self, use_store: Callable[..., Any], *arguments: object) -> Any:
        try:
            return use_store(*arguments)
        except StoreError as error:
            self.store_error = self.store_error or error
            self._closed = self._closed or Refusal(str(error))
            return None


def _holds_up(waiter: Ask, held: Hold) -> bool:
    """Whether the call in flight can't end while the waiter waits: an open stream, or a blocked event loop."""
    if held.stalled and waiter.holder == held.ask.holder:
        return True
    return waiter.thread == held.ask.thread and waiter.task in (None, held.ask.task)


def _future() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()  # A cancelled waiter must still see its reservation, to give it back.
    return future


def _deliver(answers: _Answers) -> None:
    for future, answer in answers:
        future.set_result(answer)
