"""Marks code as part of the test rather than of the agent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.scope import current_scope, entered
from rolecast._engine.domain.role_patterns import NO_PATTERNS


@contextmanager
def harness() -> Iterator[None]:
    """A `with` block whose calls belong to the test, such as a simulated user's.

    They are never swapped, and count towards what a search spends but not towards a combo's cost. The block's time is
    no part of its latency.
    """
    scope = current_scope()
    if scope is None or scope.scoring:
        yield
        return
    supervisor = scope.run.supervisor
    started = supervisor.clock()
    supervisor.waiting(1)
    try:
        with entered(scope._replace(swapping=False, scoring=True, choice=None, patterns=NO_PATTERNS)):
            yield
    finally:
        supervisor.waiting(-1)
        # As a call that took no time, so that what the agent did beside it still counts.
        supervisor.timed(Timing(started, supervisor.clock(), 0.0, object()))
