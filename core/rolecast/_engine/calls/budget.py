"""The books of a dollar cap: what is spent, what may have been, and what calls in flight hold."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter

from rolecast._engine.calls.broker import Ask, Bill, Quote, Refusal
from rolecast._engine.calls.output_room import Billed, RecentAnswers, room_for

_ROUNDING = 1e-12
_LOWEST_LIMIT = 16  # The Responses API takes no less.
_SHARE_OF_GUESSES = 1 / 4
_SHARE_OF_OWN_LIMITS = 1 / 8
_EXCESS_MARGIN = 2
_excess, _reserved, _is_guess = map(attrgetter, ("excess", "reserved", "is_guess"))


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

    def __init__(self, cap: float | None, spending: dict[str, float], unconfirmed: float, seen: RecentAnswers) -> None:
        self.cap = cap
        self.spending = defaultdict(float, spending)
        """By purpose."""
        self.spent = sum(spending.values(), 0.0)
        self.unconfirmed = unconfirmed
        """What calls that ended without their usage may have been billed, beyond `spent`."""
        self.in_flight: dict[int, Hold] = {}
        """By reservation."""
        # A refused call teaches nothing, so one huge answer in `seen` must never refuse the calls of later runs.
        self._seen, self._own = seen, RecentAnswers()
        self._surprised = False
        """A call was billed more than it had reserved."""
        self._highest_limits: defaultdict[str, int] = defaultdict(int)
        """By lane, the highest of the agent's own output limits that has been tried."""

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
        if remaining is None or quote is None or not any(other.ask.lane == ask.lane for other in guesses):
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
            self._highest_limits[hold.ask.lane] = max(self._highest_limits[hold.ask.lane], hold.output_tokens)
        if (quote := hold.ask.quote) is None or bill.output_tokens is None or bill.cut_short:
            return
        self._surprised = self._surprised or hold.spent > hold.reserved + _ROUNDING
        tokens = max(bill.output_tokens, hold.output_tokens) if bill.outgrown else bill.output_tokens
        excess = max(hold.spent - quote.cost(min(tokens, quote.max_output_tokens or tokens)), 0.0)
        billed = Billed(tokens, bill.outgrown, excess)
        for answers in (self._seen, self._own):
            answers.add(hold.ask.kind, billed)

    def _may_try_own_limit(self, ask: Ask, quote: Quote, own: int) -> bool:
        """Production will send the agent's own limit, so a search sees once whether each model takes it."""
        if not ask.in_trial or own <= self._highest_limits[ask.lane]:
            return False
        trying = [hold for hold in self.in_flight.values() if hold.tries_own_limit]
        dollars = quote.cost(own) + sum(hold.reserved for hold in trying)
        is_first = all(hold.ask.lane != ask.lane for hold in trying)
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
