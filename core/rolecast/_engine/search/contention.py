"""Stops a trial's clock while it is ready to run, and other work holds the event loop that they share."""

from __future__ import annotations

import asyncio
import contextvars
import gc
import selectors
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

from rolecast._engine.calls.scope import SCOPE
from rolecast._engine.search.supervisor import TrialSupervisor

_TICK = 0.005
_LONGEST_TICK = 0.02  # In a longer one, a trial may have had its turn and queued again.
_STREAM_SLACK = 0.25  # A provider sends on while its reader is held up, so a shorter wait delays nothing.


class _Wait(NamedTuple):
    """A trial, as one sample saw it waiting for the loop."""

    since: float
    handles: dict[int, asyncio.Handle]
    """Its callbacks that are ready to run, by id."""


class ContentionWatch:
    """Samples the loop from a thread of its own, as the loop can't tell when an answer came while it was held."""

    def __init__(self) -> None:
        self._loop: Any = asyncio.get_running_loop()
        self._closed = threading.Event()
        if isinstance(self._loop, asyncio.BaseEventLoop):  # uvloop's queues can't be read.
            contextvars.Context().run(threading.Thread(target=self._watch, name="rolecast-watch", daemon=True).start)

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        before: dict[TrialSupervisor, _Wait] = {}
        last = time.monotonic()
        while not self._closed.wait(_TICK) and not self._loop.is_closed():
            ready = self._ready()
            running, now = asyncio.current_task(self._loop), time.monotonic()
            holder = _trial_of(_context_of(running)) if running else None
            waits: dict[TrialSupervisor, _Wait] = {}
            for handle in ready:
                if (trial := _trial_of(handle._context)) and trial is not holder:
                    since = before[trial].since if trial in before else now
                    waits.setdefault(trial, _Wait(since, {})).handles[id(handle)] = handle
            if running:
                for trial in waits.keys() & before.keys():
                    trial.held_up(_seconds_lost(trial, before[trial], waits[trial], now, now - last))
            before, last = waits, now

    def _ready(self) -> list[Any]:
        """The callbacks that are queued, those whose time has come, and those whose socket has data."""
        loop, now = self._loop, self._loop.time()
        handles, timers = list(loop._ready.copy()), loop._scheduled.copy()
        if timers and timers[0].when() <= now:  # A heap, which is mostly the cancelled timeouts of earlier requests.
            handles += [timer for timer in timers if timer.when() <= now]
        with suppress(AttributeError, OSError, ValueError):  # The loop has closed, or is Windows', with no selector.
            handles += [key.data[0] for key, events in loop._selector.select(0) if events & selectors.EVENT_READ]
        return [handle for handle in handles if handle and not handle.cancelled()]


def _seconds_lost(trial: TrialSupervisor, before: _Wait, wait: _Wait, now: float, tick: float) -> float:
    """Of the tick between two samples that both saw it waiting."""
    streaming = any(attempt.so_far for attempt in list(trial.run.open_attempts))
    if streaming and now - wait.since < _STREAM_SLACK:
        return 0.0
    waited_throughout = wait.handles.keys() & before.handles.keys()
    return tick if waited_throughout else min(tick, _LONGEST_TICK)


def _context_of(task: asyncio.Task[Any]) -> contextvars.Context | None:
    """`Task.get_context` came with Python 3.12. Reading a running thread's frames instead can crash CPython 3.11."""
    return next((each for each in gc.get_referents(task) if isinstance(each, contextvars.Context)), None)


def _trial_of(context: contextvars.Context | None) -> TrialSupervisor | None:
    scope = context.get(SCOPE) if context else None
    return scope.run.supervisor if scope and isinstance(scope.run.supervisor, TrialSupervisor) else None
