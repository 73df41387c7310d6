"""The call path's only way to shared state, and the books of a dollar cap."""

from __future__ import annotations

import functools
import math
from collections import defaultdict, deque
from concurrent.futures import Future
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeAlias

from rolecast._engine.domain.records import Usage

# Tokens for each choice, beyond any thinking budget.
_SMALL_ROOM = 1024
_USUAL_ROOM = 4096  # Nearly every model takes it, and some providers count a larger one against the rate limit.
_STREAM_ROOM = 32_000

_MARGIN = 3  # Over the length of earlier answers.
_GROWTH = 8  # Over a limit that was too low.
_REMEMBERED = 100

# What a call may take of the free money for room that it will hardly need. A Ctrl-C holds it for good in a search.
_SHARE_IN_A_TRIAL = 1 / 200
_SHARE_IN_PRODUCTION = 1 / 16
_SHARE_OF_A_SERVED_STREAM = 1 / 2

_ROUNDING = 1e-12
_LOWEST_LIMIT = 16  # The Responses API takes no less.
_SHARE_OF_GUESSES = 1 / 4
_SHARE_OF_OWN_LIMITS = 1 / 8
_EXCESS_MARGIN = 2
_length, _excess, _reserved, _is_guess = map(attrgetter, ("output_tokens", "excess", "reserved", "is_guess"))


class CachedCall(NamedTuple):
    """An answer as the cache keeps it, with what it first cost and took."""

    payload: bytes
    model: str
    usage: Usage
    cost: float | None
    latency: float
    estimated: bool


class Quote(NamedTuple):
    """The most that a call can cost."""

    input_cost: float
    per_output_token: float
    max_output_tokens: int | None
    presumed_cost: float = 0.0
    """What input with no documented limit may add, if it counts as much as any vendor's."""
    can_limit: bool = False
    """This and the rest are as in `Request`."""
    choices: int = 1
    thinking_tokens: int = 0
    unbounded_input: bool = False

    def cost(self, output_tokens: int) -> float:
        return self.input_cost + self.presumed_cost + output_tokens * self.per_output_token


class Ask(NamedTuple):
    """A call's request for leave to be sent."""

    holder: str
    """The trial or run."""
    rank: tuple[int, int]
    """Lowest is served first."""
    target: str
    """The endpoint and model, which is what providers limit."""
    label: str
    key: bytes | None
    quote: Quote | None
    thread: str
    task: int | None
    """None when waiting blocks the whole thread."""
    kind: str = ""
    """Calls of one kind are expected to cost alike: the same model and parameters, in the same role."""
    purpose: str = "search"
    in_trial: bool = True
    stream: bool = False
    outgrew: int = 0
    """The output limit of ours that cut this call's last answer."""


class Reservation(NamedTuple):
    """A call may be sent. Its cache entry is claimed and its cost reserved on disk, until `settle`."""

    id: int
    output_limit: int | None = None
    """The limit to send it with, which is below any of its own."""


class Pause(NamedTuple):
    """The provider asked for quiet. Ask again after this long."""

    seconds: float


class Busy(NamedTuple):
    """The same call or tool is in flight for another trial. Wait for `released(key)`, then ask again."""

    key: bytes


class Refusal(NamedTuple):
    """The call may not be sent."""

    reason: str


Admission: TypeAlias = CachedCall | Reservation | Pause | Busy | Refusal


class Bill(NamedTuple):
    """What an attempt or a `charge` cost, and what to cache of it."""

    purpose: str = "search"
    spent: float = 0.0
    output_tokens: int | None = None
    """None when the provider did no work."""
    key: bytes | None = None
    entry: CachedCall | None = None
    slow_down: float | None = None
    """After a 429: the seconds of quiet that the provider asked for."""
    confirmed: bool = True
    """False when the usage never arrived. What `spent` leaves of the reservation then stays against the cap."""
    cut_short: bool = False
    """The answer wasn't seen to its end, so it says nothing of how long answers are."""
    outgrown: bool = False
    """The reservation's output limit cut the answer."""


class ResultAsk(NamedTuple):
    """A trial wants the result of a tool that is replayed."""

    holder: str
    key: bytes
    thread: str
    blocking: bool
    cache: bool
    """Whether the results of earlier searches will do."""


class KeptResult(NamedTuple):
    entry: CachedCall
    trusted: bool
    """It was made in this search, and is never stored."""


class Broker(Protocol):
    """Each method answers at once or with a future. It is called from any thread."""

    @property
    def capped(self) -> bool:
        """Whether there is a budget."""

    def admit(self, ask: Ask) -> Admission | Future[Admission]: ...

    def released(self, key: bytes) -> Future[None]: ...

    def settle(self, ticket: Reservation | None, bill: Bill) -> Future[None] | None:
        """Record a bill durably and free its reservation, which a `charge` lacks.

        An unconfirmed bill may be followed by a correction on the same reservation, whose `spent` is the difference.
        """

    def claim_result(self, ask: ResultAsk) -> KeptResult | bool | Busy | Future[KeptResult | bool | Busy]:
        """The result; True to run the tool and then `keep_result`; or False to just run it."""

    def keep_result(
        self, ask: ResultAsk, result: KeptResult | bool | None, purpose: str = "search"
    ) -> Future[None] | None:
        """End a claim. With None the next trial runs the tool, and with False they all do."""

    def stall(self, ticket: Reservation) -> None:
        """This call is a stream that nobody is reading, so it may not end until its holder's other calls are let go."""

    def withdraw(self, holder: str) -> None:
        """Refuse whatever this holder is waiting for, and end its claims on tools' results."""

    def forfeit(self, holder: str, purpose: str) -> int:
        """The holder's process is lost. Leave its calls in flight unconfirmed, and return how many they were."""

    def remaining(self) -> float | None: ...


class Billed(NamedTuple):
    """What an answer showed."""

    output_tokens: int
    outgrown: bool
    """Our limit cut it, so it would have been longer."""
    excess: float
    """The dollars that its quote doesn't explain, as for input that the provider added."""
    room: int
    """The tokens that are generous for another like it."""


class RecentAnswers:
    """The last answers of each kind of call. A deployment's runs share one, from any thread."""

    def __init__(self) -> None:
        self._by_kind: defaultdict[str, deque[Billed]] = defaultdict(functools.partial(deque, maxlen=_REMEMBERED))

    def add(self, kind: str, answer: Billed) -> None:
        self._by_kind[kind].append(answer)

    def of(self, kind: str) -> list[Billed]:
        """Shortest first."""
        return sorted(self._by_kind.get(kind, ()), key=_length)


def room_for(ask: Ask, quote: Quote, answers: list[Billed], free_dollars: float) -> int:
    """The output tokens that are worth waiting for, or more if a small share of the money covers them."""
    served_stream = ask.stream and not ask.in_trial  # Its reader sees it as it comes, so it can't be asked again.
    floor = _SMALL_ROOM if answers and not served_stream else _USUAL_ROOM
    for_longest = answers[-1].room if answers else 0
    # One freak answer mustn't make every later call hold a fortune, so most calls go by the longest of nine in ten.
    for_most = answers[len(answers) * 9 // 10].room if answers else 0
    needed = max(floor * quote.choices + quote.thinking_tokens, for_most, _GROWTH * ask.outgrew)
    if ask.stream:  # A cut costs it more: a trial is run again.
        needed = max(needed, for_longest)

    if served_stream:
        ample, share = quote.max_output_tokens or _STREAM_ROOM * quote.choices, _SHARE_OF_A_SERVED_STREAM
    else:
        ample = max(_USUAL_ROOM * quote.choices + quote.thinking_tokens, for_longest)
        share = _SHARE_IN_A_TRIAL if ask.in_trial else _SHARE_IN_PRODUCTION
    if ample * quote.per_output_token > share * free_dollars:
        ample = int(share * free_dollars / quote.per_output_token)
    return max(needed, ample)


@dataclass(slots=True)
class Hold:
    """A call's share of the budget, from when it is sent until its last bill."""

    ask: Ask
    reserved: float = 0.0
    """It is stored, and stays against the cap if the usage never arrives."""
    output_tokens: int = 0
    """Those that it covers."""
    is_guess: bool = False
    """No answer has shown that they are enough."""
    tries_own_limit: bool = False
    sent_at: float = 0.0
    spent: float = 0.0
    unconfirmed: float = 0.0
    row: int | None = None
    """Where the log keeps its reservation."""
    stalled: bool = False
    """It is a stream that nobody is reading."""


class Budget:
    """Works out what each call may reserve, and books its bill. It has no lock: the broker brings one."""

    def __init__(
        self, cap: float | None, spending: dict[str, float], unconfirmed: float, seen: RecentAnswers | None
    ) -> None:
        self.cap = cap
        self.spending = defaultdict(float, spending)
        """By purpose."""
        self.spent = sum(spending.values(), 0.0)
        self.unconfirmed = unconfirmed
        """What calls that ended without their usage may have been billed, beyond `spent`."""
        self.in_flight: dict[int, Hold] = {}
        """By reservation."""
        # A refused call teaches nothing, so one huge answer in `seen` must never refuse the calls of later runs.
        self._own = RecentAnswers()
        self._seen = seen or self._own
        self._surprised = False
        """A call was billed more than it had reserved."""
        self._highest_limits: defaultdict[str, int] = defaultdict(int)
        """By target, the highest of the agent's own output limits that has been tried."""

    def remaining(self) -> float | None:
        return None if self.cap is None else max(self.cap - self.spent - self.unconfirmed, 0.0)

    def hold_for(self, ask: Ask) -> Hold:
        """What the call would like, whether or not that fits."""
        if (quote := ask.quote) is None:
            return Hold(ask)
        answers, tokens = self._seen.of(ask.kind), quote.max_output_tokens
        if tokens is None or (quote.can_limit and self.cap is not None):
            room = room_for(ask, quote, answers, max(self._free(), 0.0))
            tokens = min(room - room % quote.choices, tokens or room)
        excess = _EXCESS_MARGIN * max(map(_excess, answers), default=0.0)
        if (own := quote.max_output_tokens) and tokens < own and self._may_try_own_limit(ask, quote, own):
            return Hold(ask, quote.cost(own) + excess, own, tries_own_limit=True)
        return Hold(ask, quote.cost(tokens) + excess, tokens, is_guess=not answers or answers[-1].outgrown)

    def output_limit(self, hold: Hold) -> int | None:
        """The limit to send the call with. None leaves it as it is."""
        quote = hold.ask.quote
        if self.cap is None or quote is None or not quote.can_limit or hold.output_tokens == quote.max_output_tokens:
            return None
        return hold.output_tokens

    def has_room(self, hold: Hold) -> bool:
        return hold.reserved <= self._free() + _ROUNDING

    def too_many_guesses(self, ask: Ask) -> bool:
        """Whether to see a first answer before this call. A crowd of guesses could all be cut, and buy nothing."""
        if not (guesses := list(filter(_is_guess, self.in_flight.values()))):
            return False
        quote, remaining = ask.quote, self.remaining()
        if remaining is None or quote is None or not any(other.ask.target == ask.target for other in guesses):
            return False
        hold = self.hold_for(ask)
        if not (hold.is_guess and hold.reserved):
            return False
        if (self._surprised or quote.unbounded_input) and not self._seen.of(ask.kind):
            return True  # Only a bill can show what such a call costs.
        return hold.reserved + sum(other.reserved for other in guesses) > _SHARE_OF_GUESSES * remaining

    def last_of_the_money(self, wanted: Hold) -> Hold | Refusal:
        """For a call that has no room and nothing to wait for: as much as is left, if its answer may fit in that."""
        ask, quote = wanted.ask, wanted.ask.quote
        assert quote is not None
        answers, free = self._own.of(ask.kind), self._free()
        excess = max(map(_excess, answers), default=0.0)
        too_few = max(ask.outgrew, answers[0].output_tokens if answers else 0, quote.thinking_tokens)
        least = max(too_few // quote.choices + 1, _LOWEST_LIMIT) * quote.choices
        if quote.max_output_tokens is not None:
            least = min(least, quote.max_output_tokens) if quote.can_limit else quote.max_output_tokens
        if (needed := quote.cost(least) + excess) > free + _ROUNDING:
            return Refusal(self._explain(ask, quote, least, needed))
        tokens = wanted.output_tokens
        if quote.cost(tokens) + excess > free + _ROUNDING:
            tokens = int((free - quote.cost(0) - excess) / quote.per_output_token)
            tokens = max(tokens - tokens % quote.choices, least)
        return Hold(ask, quote.cost(tokens) + excess, tokens, wanted.is_guess)

    def book(self, bill: Bill, hold: Hold | None) -> None:
        """A call may be booked twice: when it is written off, and with the difference if its answer still comes."""
        self.spent += bill.spent
        if bill.spent:
            self.spending[bill.purpose] += bill.spent
        if hold is None:
            return
        hold.spent += bill.spent
        unconfirmed = 0.0 if bill.confirmed else max(hold.reserved - hold.spent, 0.0)
        self.unconfirmed += unconfirmed - hold.unconfirmed
        hold.unconfirmed = unconfirmed
        if hold.tries_own_limit and (bill.output_tokens is not None or not bill.confirmed):
            self._highest_limits[hold.ask.target] = max(self._highest_limits[hold.ask.target], hold.output_tokens)
        if (quote := hold.ask.quote) is None or bill.output_tokens is None or bill.cut_short:
            return
        self._surprised = self._surprised or hold.spent > hold.reserved + _ROUNDING
        tokens = max(bill.output_tokens, hold.output_tokens) if bill.outgrown else bill.output_tokens
        excess = max(hold.spent - quote.cost(min(tokens, quote.max_output_tokens or tokens)), 0.0)
        billed = Billed(tokens, bill.outgrown, excess, tokens * (_GROWTH if bill.outgrown else _MARGIN))
        for answers in {self._seen, self._own}:
            answers.add(hold.ask.kind, billed)

    def _may_try_own_limit(self, ask: Ask, quote: Quote, own: int) -> bool:
        """Production will send the agent's own limit, so a search sees once whether each model takes it."""
        if not ask.in_trial or own <= self._highest_limits[ask.target]:
            return False
        trying = [hold for hold in self.in_flight.values() if hold.tries_own_limit]
        dollars = quote.cost(own) + sum(hold.reserved for hold in trying)
        is_first = all(hold.ask.target != ask.target for hold in trying)
        return is_first and dollars <= _SHARE_OF_OWN_LIMITS * self._free()

    def _free(self) -> float:
        if self.cap is None:
            return math.inf
        return self.cap - self.spent - self.unconfirmed - sum(map(_reserved, self.in_flight.values()))

    def _explain(self, ask: Ask, quote: Quote, tokens: int, needed: float) -> str:
        cut = f" Its answer didn't fit in {ask.outgrew:,} tokens." if ask.outgrew else ""
        images = ", which has images with no documented limit on their tokens," if quote.presumed_cost else ""
        left = f"${self.remaining():.4g} of the ${self.cap:.4g} budget is left"
        if self.unconfirmed > _ROUNDING:
            left += f" after ${self.unconfirmed:.4g} held for calls whose usage never arrived"
        return (
            f"A call to {ask.label} needs ${needed:.4g} for its input{images} and {tokens:,} output tokens, "
            f"and {left}.{cut} Raise the budget."
        )
