"""Carries the run and role into the threads that a run starts, and the jobs that it gives to an executor."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from rolecast._engine.calls.processes import may_use_pool, watched
from rolecast._engine.calls.scope import POOL_JOB, VISIT, call_in, own_scope, own_variables
from rolecast._engine.domain.integration import Integration
from rolecast._util.patches import Patches

_submitting: ContextVar[bool] = ContextVar("submitting", default=False)
"""An executor starts its workers in `submit`. They outlive the run that happens to call it, so they inherit nothing."""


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
        return submit(pool, watched(function, scope) if scope else function, *args, **kwargs)

    return hook
