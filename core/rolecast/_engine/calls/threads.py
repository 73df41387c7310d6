"""Carries a run into the threads that it starts, and notices calls that go astray in threads and processes.

The jobs of a `ProcessPoolExecutor` report their calls. Of a `multiprocessing.Pool` we know only that it exists.

A thread or task belongs to the trial that started it. If it goes on to work for other trials, as a rate limiter or a
batcher does, nothing tells whose each call is. That shows once its own trial has ended.
"""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures.thread
import ctypes
import functools
import multiprocessing
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from rolecast._engine.calls.inside import current_role, in_trial
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.run import Listener, Meter, Run, Supervisor, Timing, UnseenCall
from rolecast._engine.calls.scope import (
    DEFAULT_ROLE,
    POOL_JOB,
    VISIT,
    Scope,
    call_in,
    entered,
    own_scope,
    own_variables,
    process_scopes,
    stray_listeners,
)
from rolecast._engine.domain.integration import Integration
from rolecast._engine.domain.records import Call
from rolecast._util.errors import RolecastWarning
from rolecast._util.frameworks import Patches
from rolecast._util.importing import load_plugin

UNSEEN_POOL = (
    "rolecast can't see into the processes of a multiprocessing.Pool, so a model call there is neither swapped nor "
    "counted. Make such calls from threads, or use a ProcessPoolExecutor, in which they are noticed."
)
_beside_a_pool: weakref.WeakSet[Meter] = weakref.WeakSet()
_runs: weakref.WeakValueDictionary[int, Run] = weakref.WeakValueDictionary()

_submitting: ContextVar[bool] = ContextVar("submitting", default=False)
"""An executor starts its workers in `submit`. They outlive the run that happens to call it, so they inherit nothing."""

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

_LONGEST_WAIT = 10.0
_PAUSE = 0.1
_IDLE = 0.002  # Seconds of processor time in a pause, under which the threads are only waiting.
_abandoned: weakref.WeakSet[Run] = weakref.WeakSet()


def may_use_pool(*meters: Meter) -> bool:
    """Whether a `multiprocessing.Pool` has workers, or had when this was asked before about the run of these meters."""
    if any("PoolWorker" in child.name for child in multiprocessing.active_children()):
        _beside_a_pool.update(meters)
    return any(meter in _beside_a_pool for meter in meters)


class _JobReport(Meter):
    """The model calls of a process pool's job. Unpickling it tells the run of them and gives the job's value."""

    def __init__(self, deliver: Callable[..., Any]) -> None:
        self._deliver = deliver
        self.models: list[tuple[str, bool]] = []
        """Each with whether the call was a chat."""
        self.value: Any = None

    def record(self, call: Call, timing: Timing | None) -> None:
        if call.kind != "charge":
            self.models.append((call.model, call.kind == "chat"))

    def unseen(self, call: UnseenCall) -> None:
        self.models.append((call.model, call.chat))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._deliver, (self.models, self.value)


def _watched(function: Callable[..., Any], scope: Scope) -> Callable[..., Any]:
    """`function` as a job for another process, which tells the run of its model calls when its result comes back."""
    _runs[id(scope.run)] = scope.run
    role, route = scope.resolve(current_role() or DEFAULT_ROLE)
    wanted = (model.id, model.label) if route and (model := route.swapped_to()) else ()
    deliver = functools.partial(_deliver, id(scope.run), role, wanted, scope.scoring)
    return functools.partial(_run_job, deliver, function)


def _run_job(deliver: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """In the pool's process. The job's calls go out as written, whatever run the process was forked in."""
    if in_trial():  # It was forked in one, which refuses the calls of a fork.
        return function(*args, **kwargs)
    _hook_the_wire()
    report = _JobReport(deliver)
    scope = Scope(Run("process", PriceBook(), Listener(), {}, (report,)), {})
    process_scopes.append(scope)
    try:
        with entered(scope):
            report.value = function(*args, **kwargs)
    except Exception as error:
        if report.models:
            vars(error)["_rolecast_report"] = report
        raise
    finally:
        process_scopes.remove(scope)
    return report if report.models else report.value


def _deliver(
    run_id: int, role: str, wanted: tuple[str, ...], scoring: bool, models: list[tuple[str, bool]], value: Any
) -> Any:
    """Back in the run's process. `wanted` has the names of the model that the role is swapped to."""
    if run := _runs.get(run_id):
        for model, chat in models:
            unswapped = chat and bool(wanted) and model not in wanted
            with suppress(RolecastWarning):  # A filter may make it an error, which here would break the pool.
                run.unseen(UnseenCall(role, model, "in a process pool", chat, scoring, unswapped))
    return value


@functools.cache
def _hook_the_wire() -> None:
    """For the rest of the worker's life. A fork may have the hooks already, and a call is still heard once."""
    type(load_plugin("integration", "http"))().install()


class ThreadHooks(Integration):
    """The only patches of the standard library, apart from its HTTP client."""

    patches = Patches("Python")

    def install(self) -> None:
        self.patches.wrap(threading.Thread, "start", _hook_start)
        self.patches.wrap(ThreadPoolExecutor, "submit", _hook_thread_submit)
        self.patches.wrap(ProcessPoolExecutor, "submit", _hook_process_submit)


def carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, to be called on another thread in the current run and role."""
    scope = own_scope()
    variables = own_variables()
    variables[POOL_JOB] = object()
    busy = scope.run.busy_threads if scope else set()

    def job(*args: Any, **kwargs: Any) -> Any:
        busy.add(thread := threading.current_thread())
        try:
            return call_in(variables, function, *args, **kwargs)
        finally:
            busy.discard(thread)

    return job


def _hook_start(start: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    def hook(thread: threading.Thread) -> None:
        scope = own_scope()
        if scope and getattr(getattr(thread, "_target", None), "__module__", None) == "multiprocessing.pool":
            may_use_pool(*scope.run.meters)  # Asked now, as the pool may be gone by the run's end.
        # Under a deployment for the whole process there is no scope to carry, but there may be a role.
        if (scope or VISIT.get()) and not _submitting.get():
            thread.run = carried(thread.run)  # type: ignore[method-assign]
        start(thread)

    return hook


def _hook_thread_submit(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    def hook(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        scope = own_scope()
        if scope is None and VISIT.get() is None:
            return submit(pool, function, *args, **kwargs)
        # Frameworks run sync nodes and tools on the loop's few threads, where runs would queue behind each other.
        threads = scope.run.supervisor.threads if scope else None
        if threads and threads is not pool and pool is getattr(asyncio._get_running_loop(), "_default_executor", None):
            return threads.submit(function, *args, **kwargs)
        job, token = carried(function), _submitting.set(True)
        try:
            return submit(pool, job, *args, **kwargs)
        finally:
            _submitting.reset(token)

    return hook


def _hook_process_submit(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    def hook(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        scope = own_scope()
        return submit(pool, _watched(function, scope) if scope else function, *args, **kwargs)

    return hook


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


def abandon_threads(run: Run) -> None:
    """The process may exit while they work for this run, on jobs that they have or are yet to get."""
    _abandoned.add(run)


def _leave_unjoined() -> None:
    """Runs just before Python joins every pool's workers."""
    for run in list(_abandoned):
        for thread in list(run.busy_threads):
            if thread.daemon:  # Any other is joined all the same, and would then wait for its next job for ever.
                concurrent.futures.thread._threads_queues.pop(thread, None)  # type: ignore[attr-defined]


threading._register_atexit(_leave_unjoined)  # type: ignore[attr-defined]


@atexit.register
def _unwind() -> None:
    """Python ends a daemon thread that wakes during shutdown by force, which aborts in Rust's or C++'s frames."""
    for thread in _busy():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
    deadline = time.monotonic() + _LONGEST_WAIT
    while _busy() and time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(_PAUSE)
        if time.process_time() - before < _IDLE:
            return


def _busy() -> list[threading.Thread]:
    """Less the threads that the agent started itself: one may be a tracer's, which has yet to flush."""
    return [thread for run in list(_abandoned) for thread in list(run.busy_threads) if "run" not in vars(thread)]
