"""Notices that a search's calls go astray: to the wrong trial, to none, or into processes that we can't see.

A thread or task belongs to the trial that started it. If it goes on to work for other trials, as a rate limiter or a
batcher does, nothing tells whose each call is. That shows once its own trial has ended.
"""

from __future__ import annotations

import asyncio
import threading
import time
import weakref
from collections.abc import Sequence

from rolecast._engine.calls.processes import UNSEEN_POOL, may_use_pool
from rolecast._engine.calls.run import Meter, Supervisor
from rolecast._engine.calls.scope import stray_listeners
from rolecast._engine.calls.unseen import UnseenCall
from rolecast._engine.domain.records import Call

_FIX = "Make each call in its trial's own thread or task, or give the job to a concurrent.futures.ThreadPoolExecutor."
SHARED_THREAD = (
    "A thread or task that one trial started makes model calls for other trials, and rolecast can't tell whose each "
    f"call is. {_FIX}"
)
_STRAY = (
    "A model call outside any trial was neither swapped nor counted: {call}. It comes from a thread, task or "
    f"ThreadPool that no trial started. {_FIX} If it is no part of the agent, put it in `with rolecast.use({{{{}}}}):`."
)
_LATE = f"Some calls came after their trial had ended, and were refused. {_FIX}"
_MOST_LATE_CALLS = 20  # More than the retries of a job that a trial merely left behind.
_EXIT_SECONDS = 1.0  # For a thread that has handed over its result to end.


class CallerWatch(Meter):
    """Hears which threads call for one trial, and whether they still do once its agent has returned."""

    def __init__(self, supervisor: Supervisor, search: Attribution) -> None:
        self._supervisor, self._search = supervisor, search
        self.threads: set[threading.Thread] = set()
        """Those that the agent started itself."""
        self.called = False
        self.returned = False
        """The agent ended by itself, so a later call isn't just that of an agent that was given up on."""
        self._late = 0

    def begin_call(self, *, scoring: bool) -> None:
        if scoring:
            return
        if not self._supervisor.agent_done:
            self.called = True
            if "run" in vars(thread := threading.current_thread()):  # Which our hook on `Thread.start` has set.
                self.threads.add(thread)
        elif self.called and self.returned:
            self._late += 1
            for strays in stray_listeners if self._search.closed else ():
                strays.add("one by a worker that an earlier search started")
            self._search.late_calls = max(self._search.late_calls, self._late)

    def unseen(self, call: UnseenCall) -> None:
        self.called = True


class Attribution:
    """Judges, as each trial's agent returns, whether the search's calls reach the trials that they are made for."""

    def __init__(self) -> None:
        self._strays: set[str] = set()
        """Model calls outside any trial."""
        self.late_calls = 0
        """The most that one trial was asked for after its agent had returned."""
        self._left_running: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._some_called = self._some_silent = self.closed = False

    def open(self) -> None:
        stray_listeners.append(self._strays)

    def close(self) -> None:
        self.closed = True
        stray_listeners[:] = [strays for strays in stray_listeners if strays is not self._strays]

    async def fault(self, watch: CallerWatch, calls: Sequence[Call]) -> str | None:
        """Why the search must stop, now that this trial has ended with these calls."""
        self._left_running.update(watch.threads)
        watch.threads.clear()
        silent = not (calls or watch.called)
        self._some_called |= not silent
        self._some_silent |= silent
        if self._strays:
            return _STRAY.format(call=min(self._strays))
        if self.late_calls > _MOST_LATE_CALLS or (silent and self.late_calls):
            return SHARED_THREAD
        if self._some_silent and await self._a_thread_lives_on():  # As a batcher, which may have made those calls.
            return SHARED_THREAD
        return UNSEEN_POOL if not self._some_called and may_use_pool(watch) else None

    def notes(self, watch: CallerWatch) -> list[str]:
        return [note for note, applies in ((_LATE, self.late_calls), (UNSEEN_POOL, may_use_pool(watch))) if applies]

    async def _a_thread_lives_on(self) -> bool:
        threads, deadline = list(self._left_running), time.monotonic() + _EXIT_SECONDS
        while any(thread.is_alive() for thread in threads):
            if time.monotonic() > deadline:
                return True
            await asyncio.sleep(0.01)
        return False
