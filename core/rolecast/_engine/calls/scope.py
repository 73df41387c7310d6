"""Which run, combo and role the running code belongs to.

They live in context variables. A deployment's `with` block also leaves an entry there, by which a thread, a task or a
generator's consumer that has inherited the block can tell when it no longer applies.
"""

from __future__ import annotations

import asyncio
import hashlib
import inspect
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from rolecast._engine.calls.exchange import Choice
from rolecast._engine.calls.run import Activity, Listener, Meter, Run
from rolecast._engine.domain.models import Composite, Model
from rolecast._engine.domain.prompts import DEFAULT_ROLE as DEFAULT_ROLE
from rolecast._engine.domain.prompts import NO_PATTERNS, Caller, RolePatterns
from rolecast._engine.domain.records import Escalation
from rolecast._util.errors import RolecastWarning

T = TypeVar("T")
Variables: TypeAlias = dict[ContextVar[Any], Any]

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_POOL_THREAD = "DummyProcess"  # A worker of `multiprocessing.pool.ThreadPool`, whose jobs we don't follow.
_NO_RUN = (
    "rolecast can't tell whose some model calls are, so they belong to no run, and no run's combo or budget applies. "
    "They come from a thread or task that outlived its run, from a shared ThreadPool, or from outside a generator "
    "that holds a run open. Make each call inside its run, or give the job to a ThreadPoolExecutor."
)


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

    def swapped_to(self) -> Model | None:
        """The current model, or None while calls go as written."""
        return model if (model := self.current())._swaps else None

    def pass_over(self, model: Model) -> bool:
        """Hear that a call can't be put to this model, and say whether the others may serve in its place."""
        return False

    def report(self, model: Model, *, healthy: bool) -> None:
        """Hear how a call to one of the models went."""


def by_affinity(endpoints: Sequence[Model], opening: bytes) -> list[Model]:
    """Rendezvous hashing: every process agrees on the order, and losing an endpoint moves only its own prompts."""
    return sorted(
        endpoints, key=lambda model: hashlib.sha256(f"{model.name} {model.base_url}".encode() + opening).digest()
    )


class MeasuredAgent(Protocol):
    """Knows the agent that a combo was measured on."""

    def role_of(self, caller: Caller, *, quietly: bool = False) -> str: ...


class Scope(NamedTuple):
    """The run that calls count against, and the routes that they take."""

    run: Run
    routes: Mapping[str, Route]
    swapping: bool = True
    scoring: bool = False
    choice: Choice | None = None
    """Set while a framework's client makes a call whose model has been chosen."""
    every_role: Route | None = None
    """For roles that `routes` doesn't name."""
    escalation: Escalation | None = None
    """Set while a composite makes one of its calls."""
    patterns: RolePatterns = NO_PATTERNS
    measured: MeasuredAgent | None = None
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


@dataclass(eq=False)
class Block:
    """One `with` block of a deployment, which may be a run."""

    scope: Scope
    owner: object
    is_run: bool
    in_generator: bool
    variables: Variables
    """What a generator gets back if it is resumed in a context that lacks them."""
    frames: set[FrameType] = field(default_factory=set)
    """Its keys in `_frames`."""
    closed: bool = False
    warned: bool = False


class _Entry(NamedTuple):
    """A block, as one context entered it. Threads and tasks that start there inherit it."""

    block: Block
    host: object
    """The task or thread that entered it."""
    before: Scope | None
    parent: _Entry | None


class _NoRun(Meter):
    """Warns, once for each block, of calls that may or may not be its work."""

    def __init__(self, block: Block) -> None:
        self._block = block

    def begin_call(self, *, scoring: bool) -> None:
        for strays in stray_listeners:
            strays.add("one by a worker that a deployment's run started")
        if not self._block.warned:
            self._block.warned = True
            warnings.warn(_NO_RUN, RolecastWarning, stacklevel=1)


SCOPE: ContextVar[Scope | None] = ContextVar("rolecast_scope", default=None)
VISIT: ContextVar[Visit | None] = ContextVar("rolecast_visit", default=None)
POOL_JOB: ContextVar[object] = ContextVar("rolecast_job", default=None)
"""Tells apart the jobs that one pool thread runs."""
_ENTRY: ContextVar[_Entry | None] = ContextVar("rolecast_entry", default=None)

process_scopes: list[Scope] = []
"""Deployments installed for the whole process. The last applies where the context has no scope."""
stray_listeners: list[set[str]] = []
"""One set per running search, of the model calls seen outside any trial."""
_open_blocks: weakref.WeakKeyDictionary[Block, None] = weakref.WeakKeyDictionary()
"""One that is never closed goes with its context."""
_sync_streams: set[Block] = set()
"""The open runs that are written in sync generators."""
_frames: dict[FrameType, list[Block]] = {}
"""A context can't follow a generator: Starlette resumes one in a fresh context each time, and whatever a generator
sets stays set for its consumer. So a block in a generator applies while the generator's frame is on the stack."""


def current_scope() -> Scope | None:
    """The scope that a model call made here falls under."""
    scope, entry, doubtful = SCOPE.get(), _ENTRY.get(), None
    # This is asked many times for each call, and mostly there is nothing to work out.
    if _frames or (entry and entry.block.closed) or (scope is None and _open_blocks):
        scope, _, doubtful = _resolve()
    if scope is None:
        scope = next(reversed(process_scopes), None)
    if doubtful is None:
        return scope
    scope = scope or Scope(Run("", doubtful.scope.run.prices, Listener(), {}, ()), {})
    return scope._replace(run=replace(scope.run, meters=(*scope.run.meters, _NoRun(doubtful))))


def own_scope() -> Scope | None:
    """That of the trial, run or block that this code is in. What is installed for the whole process doesn't count."""
    return _resolve()[0] if _frames or _ENTRY.get() else SCOPE.get()


@contextmanager
def entered(scope: Scope | None) -> Iterator[None]:
    entry = _resolve()[1]
    before, entry_before = SCOPE.get(), _ENTRY.get()
    _set(scope, entry)
    try:
        yield
    finally:
        # Not `reset`: a generator's block may be closed from another context.
        if SCOPE.get() is scope:
            _set(before, entry_before)


def enter_trial(scope: Scope) -> None:
    """Make the current context a trial's, whatever blocks and roles the search was started in."""
    _set(scope, None)
    VISIT.set(None)


@contextmanager
def running(scope: Scope) -> Iterator[None]:
    """A run in production. Once it has ended, the threads and tasks that it started belong to it no longer."""
    block = open_block(scope, None, is_run=True)
    try:
        yield
    finally:
        _close(block)


def open_block(scope: Scope, owner: object, *, is_run: bool = False) -> Block:
    """Put `scope` in force, from an `__enter__` or a context manager's generator."""
    before, parent, _ = _resolve()
    generator = _generator_around(sys._getframe(1))
    block = Block(scope, owner, is_run, generator is not None, own_variables() if generator else {})
    _open_blocks[block] = None
    if generator:
        _tie(block, generator)
        if is_run and generator.f_code.co_flags & inspect.CO_GENERATOR:
            _sync_streams.add(block)
    _set(scope, _Entry(block, _host(), before, parent))
    return block


def close_block(owner: object) -> bool:
    """Leave the innermost block that `owner` opened. False if this context is in none."""
    for entry in _chain(_resolve()[1]):
        if entry.block.owner is owner:
            _close(entry.block)
            return True
    return False


def set_visit(visit: Visit | None) -> None:
    """Enter or leave a role, in a way that lasts across the yields of a generator that has a block open."""
    VISIT.set(visit)
    if (entry := _ENTRY.get()) and entry.block.in_generator and entry.host is _host():
        entry.block.variables = own_variables()


def own_variables() -> Variables:
    """The context variables of rolecast and its integrations, which go by their names. Others are never copied."""
    return {variable: value for variable, value in copy_context().items() if variable.name.startswith("rolecast_")}


def call_in(variables: Variables, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` with variables that `own_variables` gave in another thread."""
    tokens = [variable.set(value) for variable, value in variables.items()]
    entry = _ENTRY.get()
    # The job may switch to a copy of a context that had lost its generator's block, as LangGraph's do.
    block = entry.block if entry and entry.block.in_generator and not entry.block.closed else None
    if block:
        _tie(block, sys._getframe())
    try:
        return function(*args, **kwargs)
    finally:
        if block:
            _untie(block, sys._getframe())
        for token in tokens:
            token.var.reset(token)


def _resolve() -> tuple[Scope | None, _Entry | None, Block | None]:
    """The scope and the entry in force, and the block, if any, that a call made here may wrongly be missing."""
    scope, entry, doubtful = SCOPE.get(), _ENTRY.get(), None
    on_stack = _blocks_on_stack() if _frames else []
    while entry and _has_left(entry, on_stack):
        # Whoever consumed a generator that has ended is plainly outside its run.
        if entry.block.is_run and not (entry.block.closed and entry.host is _host()):
            doubtful = entry.block
        scope, entry = entry.before, entry.parent
    if on_stack and all(each.block is not on_stack[0] for each in _chain(entry)):
        block = on_stack[0]
        if block.scope.run.is_trial or not (scope and scope.run.is_trial):  # A search's loop may run inside a block.
            return block.scope, _resume(block, scope, entry), None
    if scope is None and doubtful is None:
        doubtful = _possible_sender()
    if doubtful and scope and (scope.run.is_trial or any(each.block.is_run for each in _chain(entry))):
        doubtful = None  # The call still belongs to the run around that one.
    return scope, entry, doubtful


def _possible_sender() -> Block | None:
    """An open block that may have handed work to this thread or task in a way that loses the context."""
    if _sync_streams and asyncio._get_running_loop():  # As with `run_coroutine_threadsafe`, right after a `yield`.
        return next(iter(_sync_streams.copy()), None)
    if type(threading.current_thread()).__name__ == _POOL_THREAD:
        return next((block() for block in reversed(_open_blocks.keyrefs())), None)
    return None


def _has_left(entry: _Entry, on_stack: list[Block]) -> bool:
    block = entry.block
    if block.in_generator and entry.host is _host():
        # A plain block reaches the generator's consumer while it is open, as a pytest fixture needs.
        return block.closed or (block not in on_stack and (block.is_run or bool(on_stack)))
    return block.closed and block.is_run


def _resume(block: Block, before: Scope | None, parent: _Entry | None) -> _Entry:
    """Enter a generator's block again, so that the tasks which it starts from here on inherit it."""
    for variable, value in block.variables.items():
        if variable.get(None) is None:
            variable.set(value)
    entry = _Entry(block, _host(), before, parent)
    _set(block.scope, entry)
    return entry


def _close(block: Block) -> None:
    block.closed = True
    _open_blocks.pop(block, None)
    _sync_streams.discard(block)
    for frame in list(block.frames):
        _untie(block, frame)
    for entry in _chain(_ENTRY.get()):
        if entry.block is block:
            _set(entry.before, entry.parent)


def _tie(block: Block, frame: FrameType) -> None:
    block.frames.add(frame)
    _frames[frame] = [*_frames.get(frame, ()), block]


def _untie(block: Block, frame: FrameType) -> None:
    block.frames.discard(frame)
    if others := [each for each in _frames.pop(frame, ()) if each is not block]:
        _frames[frame] = others


def _blocks_on_stack() -> list[Block]:
    """Those of the generators that led to this call, innermost first."""
    blocks: list[Block] = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        # A thread's event loop may run anyone's tasks, each of which brings its own context.
        if (found := _frames.get(frame)) and not (frame.f_code is call_in.__code__ and asyncio._get_running_loop()):
            blocks += (block for block in found[::-1] if not block.closed)
        frame = frame.f_back
    return blocks


def _generator_around(frame: FrameType) -> FrameType | None:
    """The frame with the `with` statement, if it is a generator's. Context managers in between are passed over."""
    while frame.f_back and (_is_entering(frame) or (frame.f_code.co_flags & _GENERATOR and _is_entering(frame.f_back))):
        frame = frame.f_back
    return frame if frame.f_code.co_flags & _GENERATOR else None


def _is_entering(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("__enter__", "__aenter__", "enter_context", "enter_async_context")


def _chain(entry: _Entry | None) -> Iterator[_Entry]:
    while entry:
        yield entry
        entry = entry.parent


def _host() -> object:
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    return task or threading.current_thread()


def _set(scope: Scope | None, entry: _Entry | None) -> None:
    SCOPE.set(scope)
    _ENTRY.set(entry)
