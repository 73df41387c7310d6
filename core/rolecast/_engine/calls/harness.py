"""Marks code as part of the test rather than of the agent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.scope import Scope, current_scope, entered
from rolecast._engine.domain.role_patterns import NO_PATTERNS


class harness:
    """A `with` block whose calls belong to the test, such as a simulated user's.

    They are never swapped, and count towards what a search spends but not towards a combo's cost. The block's time is
    no part of its latency.
    """

    def __enter__(self) -> None:
        self._stack = ExitStack()
        scope = current_scope()
        if scope is not None and not scope.scoring:
            self._stack.enter_context(_off_the_clock(scope))
            unswapped = scope._replace(swapping=False, scoring=True, outer=None, choice=None, patterns=NO_PATTERNS)
            self._stack.enter_context(entered(unswapped))

    def __exit__(self, *_: object) -> None:
        self._stack.close()


@contextmanager
def _off_the_clock(scope: Scope) -> Iterator[None]:
    supervisor = scope.run.supervisor
    started = supervisor.clock()
    supervisor.waiting(1)
    try:
        yield
    finally:
        supervisor.waiting(-1)
        # As a call that took no time, so that what the agent did beside it still counts.
        supervisor.timed(Timing(started, supervisor.clock(), 0.0, object()))
