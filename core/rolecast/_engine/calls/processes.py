"""Notices model calls in process pools, whose workers share none of a run's state.

The jobs of a `ProcessPoolExecutor` report their calls. Of a `multiprocessing.Pool` we know only that it exists.
"""

from __future__ import annotations

import functools
import multiprocessing
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.listener import Listener
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.run import Meter, Run
from rolecast._engine.calls.scope import DEFAULT_ROLE, VISIT, Scope, Visit, current_scope, entered, process_scopes
from rolecast._engine.calls.unseen import UnseenCall
from rolecast._engine.domain.records import Call
from rolecast._engine.domain.role_patterns import NO_PATTERNS, RolePatterns
from rolecast._util.entry_points import load_plugin
from rolecast._util.errors import RolecastWarning

UNSEEN_POOL = (
    "rolecast can't see into the processes of a multiprocessing.Pool, so a model call there is neither swapped nor "
    "counted. Make such calls from threads, or use a ProcessPoolExecutor, in which they are noticed."
)
_beside_a_pool: weakref.WeakSet[Meter] = weakref.WeakSet()
_runs: weakref.WeakValueDictionary[int, Run] = weakref.WeakValueDictionary()


def may_use_pool(*meters: Meter) -> bool:
    """Whether a `multiprocessing.Pool` has workers, or had when this was asked before about the run of these meters."""
    if any("PoolWorker" in child.name for child in multiprocessing.active_children()):
        _beside_a_pool.update(meters)
    return any(meter in _beside_a_pool for meter in meters)


def watched(function: Callable[..., Any], scope: Scope) -> Callable[..., Any]:
    """`function` as a job that tells the run of its model calls when its result comes back."""
    _runs[id(scope.run)] = scope.run
    visit = VISIT.get()
    role, route = scope.resolve(visit.role if visit else DEFAULT_ROLE)
    wanted = (route.current().id, route.current().label) if route else ()
    patterns = scope.patterns if visit is None or visit.is_default else NO_PATTERNS
    return _Job(function, _Sender(id(scope.run), _combo(scope), role, wanted, scope.scoring, patterns))


@dataclass(frozen=True)
class _Sender:
    run: int
    combo: object
    role: str
    wanted: tuple[str, ...]
    """The names of the model that the role is swapped to."""
    scoring: bool
    patterns: RolePatterns


@dataclass(frozen=True)
class _Job:
    function: Callable[..., Any]
    sender: _Sender

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        forked = current_scope()
        if forked is not None and forked.run.is_trial:  # Which refuses the calls of a fork.
            return self.function(*args, **kwargs)
        _hook_the_wire()
        report = _Report(self.sender)
        run = Run("process", PriceBook(), Listener(), {}, (report,))
        # A fork has the routes of the run that it was made in, which may not be this job's.
        routes = forked.routes if forked and _combo(forked) == self.sender.combo else {}
        scope = Scope(run, routes, patterns=self.sender.patterns)
        process_scopes.append(scope)
        visit = VISIT.set(Visit(self.sender.role, None, is_default=True))
        try:
            with entered(scope):
                report.value = self.function(*args, **kwargs)
        except Exception as error:
            if report.models:
                vars(error)["_rolecast_report"] = report
            raise
        finally:
            VISIT.reset(visit)
            process_scopes.remove(scope)
        return report if report.models else report.value


class _Report(Meter):
    """Unpickling it tells the run and gives the job's value, so it needs nothing from any kind of pool."""

    def __init__(self, sender: _Sender) -> None:
        self.sender = sender
        self.models: list[tuple[str, bool]] = []
        self.value: Any = None

    def record(self, call: Call, timing: Timing | None) -> None:
        if call.kind != "charge":
            self.models.append((call.model, call.kind == "chat"))

    def unseen(self, call: UnseenCall) -> None:
        self.models.append((call.model, call.chat))

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, (self.sender, self.models, self.value)


def _deliver(sender: _Sender, models: list[tuple[str, bool]], value: Any) -> Any:
    if run := _runs.get(sender.run):
        for model, chat in models:
            unswapped = chat and bool(sender.wanted) and model not in sender.wanted
            with suppress(RolecastWarning):  # A filter may make it an error, which here would break the pool.
                run.unseen(UnseenCall(sender.role, model, "in a process pool", chat, sender.scoring, unswapped))
    return value


def _combo(scope: Scope) -> object:
    return scope.run.attributes.get("rolecast.combo")


@functools.cache
def _hook_the_wire() -> None:
    """For the rest of the worker's life. A fork may have the hooks already, and a call is still heard once."""
    type(load_plugin("integration", "http"))().install()
