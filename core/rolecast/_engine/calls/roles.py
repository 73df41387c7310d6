"""Marks code as a role."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, TypeVar, cast

from rolecast._engine.calls.scope import VISIT, Visit, current_scope, own_scope, set_visit
from rolecast._engine.domain.callers import Caller
from rolecast._util.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

declared_roles: set[str] = set()
"""Names that the program has marked, which therefore aren't misspellings."""
_MOST_DECLARED = 10_000
_RAISED_IN = "_rolecast_role"


def raised_in(error: BaseException | None) -> str | None:
    """In a trial, the innermost role that the exception, or the one that it wraps, passed through."""
    if isinstance(error, BaseExceptionGroup):
        return raised_in(error.exceptions[0])
    marks = [vars(each).get(_RAISED_IN) for each in (error and error.__cause__, error) if each is not None]
    return next(filter(None, marks), None)


class role:
    """Gives the model calls made inside it the role `name`, as a `with` block or a decorator. The innermost wins."""

    _is_default = False
    _caller: Caller | None = None

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(f'A role needs a name, as in @rolecast.role("planner"); not {name!r}.')
        self._name = name
        if len(declared_roles) < _MOST_DECLARED:
            declared_roles.add(name)

    def __enter__(self) -> None:
        visit = self._begin()
        if visit.activity:
            visit.activity.attach()
        set_visit(visit)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        scope = own_scope()  # First, as this gives a resumed generator its visit back.
        visit = VISIT.get()
        if visit is None or visit.role != self._name:  # A generator's block, closed from another context.
            return
        if isinstance(error, Exception) and scope and scope.run.is_trial:
            vars(error).setdefault(_RAISED_IN, scope.resolve(self._name)[0])
        if visit.activity:
            visit.activity.detach()
            visit.activity.end(error)
        set_visit(visit.parent)

    def __call__(self, function: F) -> F:
        if isinstance(function, type) or not callable(function):
            raise UsageError(
                f"rolecast.role decorates a function, not {function!r}. For AutoGen's agents use rolecast_autogen.role."
            )

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                result = function(*args, **kwargs)
            # SDKs' async methods are plain functions that return a coroutine.
            return awaited(result) if inspect.iscoroutine(result) else result

        async def awaited(result: Any) -> Any:
            with self:
                return await result

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await awaited(function(*args, **kwargs))

        def generator(*args: Any, **kwargs: Any) -> Any:
            inner = function(*args, **kwargs)
            with self._across_yields() as resumed:
                step, value = inner.send, None
                while True:
                    try:
                        with resumed():
                            item = step(value)
                    except StopIteration as done:
                        return done.value
                    try:
                        step, value = inner.send, (yield item)
                    except BaseException as error:
                        step, value = inner.throw, error

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            inner = function(*args, **kwargs)
            with self._across_yields() as resumed:
                step, value = inner.asend, None
                while True:
                    try:
                        with resumed():
                            item = await step(value)
                    except StopAsyncIteration:
                        return
                    try:
                        step, value = inner.asend, (yield item)
                    except BaseException as error:
                        step, value = inner.athrow, error

        wrapper: Callable[..., Any] = plain
        if inspect.iscoroutinefunction(function):
            wrapper = coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = generator
        elif inspect.isasyncgenfunction(function):
            wrapper = async_generator
        return cast(F, functools.wraps(function)(wrapper))

    def _begin(self) -> Visit:
        scope = current_scope()
        activity = scope.run.listener.role_entered(scope.run.attributes, self._name) if scope else None
        return Visit(self._name, VISIT.get(), activity, self._is_default, self._caller)

    @contextmanager
    def _across_yields(self) -> Iterator[Callable[[], Any]]:
        """One visit, in force only while the generator runs, so that its consumer keeps its own role."""
        visit = self._begin()
        current: Visit | None = visit

        @contextmanager
        def resumed() -> Iterator[None]:
            nonlocal current
            consumer = VISIT.get()
            VISIT.set(current)
            if visit.activity:
                visit.activity.attach()
            try:
                yield
            finally:
                current = VISIT.get()
                VISIT.set(consumer)
                if visit.activity:
                    visit.activity.detach()

        failure = None
        try:
            yield resumed
        except Exception as error:
            failure = error
            raise
        finally:
            if visit.activity:
                visit.activity.end(failure)


class default_role(role):
    """For a name that an integration infers. It holds for the calls inside it that no pattern in `roles=` matches."""

    _is_default = True


class agent_role(role):
    """A role, with what a framework knows of its agent before a call. By that, `install` tells agents apart.

    Args:
        name: The role's.
        graph: The name of the graph that makes the calls, if it has one.
        nodes: All of that graph's.
        node: The one that is running.
        system: The agent's system prompt.
    """

    def __init__(
        self, name: str, *, graph: str = "", nodes: Iterable[str] = (), node: str = "", system: str | None = None
    ) -> None:
        super().__init__(name)
        self._caller = Caller(name, graph, frozenset(nodes), node, system)
