"""How many output tokens a call is given under a cap, going by the recent answers of its kind."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from typing import NamedTuple

from rolecast._engine.calls.broker import Ask, Quote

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


class Billed(NamedTuple):
    """What an answer showed."""

    output_tokens: int
    outgrown: bool
    """Our limit cut it, so it would have been longer."""
    excess: float
    """The dollars that its quote doesn't explain, as for input that the provider added."""

    @property
    def room(self) -> int:
        """What is generous for another like it."""
        return self.output_tokens * (_GROWTH if self.outgrown else _MARGIN)


class RecentAnswers:
    """The last answers of each kind of call. A deployment's runs share one, from any thread."""

    def __init__(self) -> None:
        self._by_kind: defaultdict[str, deque[Billed]] = defaultdict(functools.partial(deque, maxlen=_REMEMBERED))

    def add(self, kind: str, answer: Billed) -> None:
        self._by_kind[kind].append(answer)

    def of(self, kind: str) -> list[Billed]:
        """Shortest first."""
        return sorted(self._by_kind.get(kind, ()))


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
