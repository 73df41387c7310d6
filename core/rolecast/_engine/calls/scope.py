"""Which run, combo and role the running code belongs to."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rolecast._engine.calls.listener import Activity
from rolecast._engine.domain.callers import Caller
from rolecast._engine.domain.composite import Composite
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Escalation
from rolecast._engine.domain.role_patterns import NO_PATTERNS, RolePatterns

if TYPE_CHECKING:
    from rolecast._engine.calls.attempt import Attempt
    from rolecast._engine.calls.run import Run

DEFAULT_ROLE = "agent"


class Route:
    """Where a role's calls go. A deployment's routes may have several models to fail over between."""

    swaps = True
    """If not, it only keeps a role from following the route of the path above it."""
    composite: Composite | None = None
    """It gets each call first, and may leave it to the route's models."""

    def __init__(self, model: Model) -> None:
        if isinstance(model, Composite):
            self.composite, model = model, model.to
        self._models = model._at_each_replica()
        self.swaps = model._swaps

    def models(self) -> Sequence[Model]:
        """Those to try for one call, in order."""
        return self._models[:1]

    def for_prompt(self, opening: Callable[[], bytes]) -> Route:
        """The route for one call. Among equal endpoints, prompts that open alike go to the same one."""
        return self if len(self._models) == 1 else Route(by_affinity(self._models, opening())[0])

    def current(self) -> Model:
        return self._models[0]

    def report(self, model: Model, *, healthy: bool) -> None:
        """Hear how a call to one of the models went."""


def by_affinity(endpoints: Sequence[Model], opening: bytes) -> list[Model]:
    """Rendezvous hashing: every process agrees on the order, and losing an endpoint moves only its own prompts."""
    return sorted(
        endpoints, key=lambda model: hashlib.sha256(f"{model.name} {model.base_url}".encode() + opening).digest()
    )


class Measured(Protocol):
    """Knows the agent that a combo was measured on."""

    def role_of(self, caller: Caller, *, quietly: bool = False) -> str: ...


class Scope(NamedTuple):
    run: Run
    routes: Mapping[str, Route]
    swapping: bool = True
    scoring: bool = False
    outer: Attempt | None = None
    """The framework's exchange that is being sent."""
    every_role: Route | None = None
    """For roles that `routes` doesn't name."""
    escalation: Escalation | None = None
    """Set while a composite makes one of its calls."""
    patterns: RolePatterns = NO_PATTERNS
    measured: Measured | None = None
    """Set where the combo is installed for the whole process, which may hold other agents too."""

    @property
    def drafting(self) -> bool:
        return self.escalation is not None and self.escalation.reason is None

    def role_here(self) -> str:
        """The role that a call made here would be served under, as far as that is known before the call."""
        visit = VISIT.get()
        if visit and visit.caller and self.measured:
            return self.measured.role_of(visit.caller._replace(role=visit.role), quietly=True)
        return visit.role if visit else DEFAULT_ROLE

    def composite(self, role: str) -> Composite | None:
        route = self.routes.get(self.resolve(role)[0], self.every_role)
        return route.composite if route and self.swapping and self.escalation is None else None

    def resolve(self, role: str) -> tuple[str, Route | None]:
        """The role that a path falls under, and its route. A path covers its children unless they are named too."""
        path = role
        while path:
            if (route := self.routes.get(path)) is not None:
                return path, route if self.swapping and route.swaps else None
            path = path.rpartition("/")[0]
        return role, self.every_role if self.swapping else None


class Visit(NamedTuple):
    """One stay in a role."""

    role: str
    parent: Visit | None
    activity: Activity | None = None
    is_default: bool = False
    """A pattern that matches a call comes before it."""
    caller: Caller | None = None


SCOPE: ContextVar[Scope | None] = ContextVar("rolecast_scope", default=None)
VISIT: ContextVar[Visit | None] = ContextVar("rolecast_visit", default=None)
POOL_JOB: ContextVar[object] = ContextVar("rolecast_strand", default=None)
"""Tells apart the jobs that one pool thread runs."""

process_scopes: list[Scope] = []
"""Deployments installed for the whole process. The last applies where the context has no scope."""
stray_listeners: list[set[str]] = []
"""One set per running search, of the model calls seen outside any trial."""


def has_context() -> bool:
    """Whether there is something to carry to another thread. Under a deployment for the process, it is only a role."""
    return SCOPE.get() is not None or VISIT.get() is not None


def current_scope() -> Scope | None:
    scope = SCOPE.get()
    if scope is None:
        for installed in reversed(process_scopes):
            return installed
    return scope


@contextmanager
def entered(scope: Scope | None) -> Iterator[None]:
    before = SCOPE.get()
    SCOPE.set(scope)
    try:
        yield
    finally:
        # Not `reset`: a generator's block may be closed from another context.
        if SCOPE.get() is scope:
            SCOPE.set(before)
