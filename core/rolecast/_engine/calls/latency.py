"""The time that a trial would have taken with no cache, queue or retry."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

_SHORTEST_HOLD = 0.03
_LOOK_BACK = 256  # Calls to consider as the one waited for. It keeps a trial of many calls linear.


class Timing(NamedTuple):
    """When a call began and ended on its run's clock."""

    start: float
    end: float
    duration: float
    """What the provider took, on the attempt that counted or when the answer was cached."""
    caller: Hashable
    """The thread or task that made the call."""


def replay_hold(duration: float) -> float:
    """How long a cache hit keeps its caller waiting.

    Instant hits would make parallel calls look consecutive. A short hold that grows with the real duration lets
    them overlap, and end in their true order.
    """
    return min(duration, _SHORTEST_HOLD + duration / 100)


def true_latency(start: float, end: float, timings: Iterable[Timing]) -> float:
    """Replays the calls at their true durations, each following the slowest of those that it waited for."""
    replayed: list[tuple[Timing, float]] = []

    def clock(moment: float, caller: Hashable) -> float:
        before = [(call, ended) for call, ended in replayed[-_LOOK_BACK:] if call.end <= moment]
        own = next((call for call, _ in reversed(before) if call.caller == caller), None)
        if own is not None:
            # What ran beside this caller's last call is another branch, not something that it waited for.
            before = [pair for pair in before if pair[0] is own or pair[0].start >= own.end]
        if not before:
            return moment - start
        return max(ended for _, ended in before) + moment - max(call.end for call, _ in before)

    for call in sorted(timings, key=lambda timing: timing.start):
        replayed.append((call, clock(call.start, call.caller) + call.duration))
    return clock(end, caller=object())
