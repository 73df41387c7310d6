"""Marks code as a role, keeps the role of a call that continues another, and finds the marks in an agent's code."""

from __future__ import annotations

import difflib
import dis
import functools
import inspect
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from types import CodeType, FunctionType, ModuleType, TracebackType
from typing import Any, TypeVar, cast

from rolecast._engine.calls.scope import VISIT, Visit, current_scope, own_scope, set_visit
from rolecast._engine.domain.prompts import CHARACTERS_READ, Caller, Instructions
from rolecast._util.errors import UsageError, did_you_mean
from rolecast._util.user_code import PartsOf, code_in, describe_code, held_by, is_library, is_users_code, walk

F = TypeVar("F", bound=Callable[..., Any])

declared_roles: set[str] = set()
"""Names that the program has marked, which therefore aren't misspellings."""
_MOST_DECLARED = 10_000
_RAISED_IN = "_rolecast_role"

_NEAR_MISS = 0.8
_LISTS = (list, tuple, dict)

_CONTINUES = ("previous_response_id", "previous_interaction_id", "conversation")
_NEW_INSTRUCTIONS = ("instructions", "system_instruction")
_MOST_KEPT = 5_000
_earlier: OrderedDict[str | None, Instructions] = OrderedDict()
"""For calls that continue a history which their provider holds, and so don't show their prompt. By the id of a
response or a conversation, oldest first."""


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


def worth_keeping(read: Callable[[], Instructions]) -> Instructions | None:
    """What a continuation needs of a call's instructions. Nothing, unless patterns name roles or are being sought."""
    scope = current_scope()
    if scope is None or not scope.patterns:
        return read() if scope and scope.run.supervisor.unmarked is not None else None
    whole = read()
    brief = whole._replace(system=whole.system[:CHARACTERS_READ], user=whole.user[:CHARACTERS_READ])
    return brief if brief == whole or scope.patterns.role_of(brief) == scope.patterns.role_of(whole) else whole


def as_continued(own: Instructions, options: Mapping[str, Any]) -> Instructions:
    """Those of the call that this one continues, unless it replaces them or matches a pattern itself."""
    earlier, scope = _earlier.get(_history_id(options)), current_scope()
    if earlier is None or scope is None or any(map(options.get, _NEW_INSTRUCTIONS)) or scope.patterns.role_of(own):
        return own
    return earlier


def keep_for_continuation(instructions: Instructions, options: Mapping[str, Any], response_id: str) -> None:
    conversation = _history_id(options) if options.get("conversation") else None
    for key in filter(None, (response_id, conversation)):
        _earlier[key] = instructions
        _earlier.move_to_end(key)
        if len(_earlier) > _MOST_KEPT:
            _earlier.popitem(last=False)


def _history_id(options: Mapping[str, Any]) -> str | None:
    given = next(filter(None, map(options.get, _CONTINUES)), None)
    return given and str(given.get("id") if isinstance(given, Mapping) else given)


class References:
    """All that an agent leads to, through its framework's objects and the user's own code.

    It serves as an `Agent`'s `sources`. It looks only when asked, as a deployment may adapt its agent for every run.

    Args:
        roots: Gives the objects to start from.
        parts_of: Gives the parts of a framework's object, its prompts among them, and nothing for any other value.
        framework: How the names of the framework's packages begin.
    """

    def __init__(
        self,
        roots: Callable[[], Iterable[object]],
        parts_of: PartsOf = lambda value: (),
        framework: tuple[str, ...] = (),
    ) -> None:
        self._roots, self._parts_of, self._framework = roots, parts_of, framework

    def __iter__(self) -> Iterator[str]:
        return describe_code(self._roots(), self._parts_of)

    @cached_property
    def parts(self) -> list[Any]:
        """What the framework itself lists."""
        return list(walk(self._roots(), self._parts_of))

    @cached_property
    def reached(self) -> list[Any]:
        """The parts, and what the user's code among them names or holds."""
        return list(walk(self.parts, lambda value: [*self._parts_of(value), *(held for _, held in held_by(value))]))

    @cached_property
    def code(self) -> list[CodeType]:
        """The user's own."""
        functions = (value for value in self.reached if type(value) is FunctionType and is_users_code(value))
        return [code for function in functions for code in code_in(function.__code__)]

    def instances(self, *kinds: type) -> list[Any]:
        return [value for value in self.reached if issubclass(type(value), kinds)]  # isinstance would wake a proxy.

    def names_a_class(self, *kinds: type) -> bool:
        """Whether the code may build one of these. An object of the user's leads to its own class in any case."""
        own = {type(value) for value in self.reached if is_users_code(value)}
        return any(issubclass(kind, kinds) and kind not in own for kind in self.instances(type))

    def is_complete(self) -> bool:
        """False if a function imports as it runs, or if a part is in an installed package other than the framework."""
        for part in self.parts:
            if type(part) is FunctionType and not (is_users_code(part) or is_library(part.__module__, self._framework)):
                return False
        return not any(step.opname == "IMPORT_NAME" for code in self.code for step in dis.get_instructions(code))

    def check_roles(self, roles: Iterable[str], known: Collection[str], *, more: bool, noun: str = "role") -> None:
        """Raise `UsageError` for a name that isn't among the `known` ones, which the framework lists.

        Where a run may show `more` roles, only a near miss is refused, and the rest is left to the first runs.
        """
        for name in roles:
            if any(each == name or each.startswith(f"{name}/") for each in known) or name in self._texts:
                continue
            near = [each for each in known if each.endswith(f"/{name}")]
            near += difflib.get_close_matches(name, known, n=1, cutoff=_NEAR_MISS)
            # `worker_2` is a sibling of `worker_1`, and no slip.
            is_slip = near and near[0].rstrip("0123456789") != name.rstrip("0123456789")
            if is_slip or not (more or self._marks_roles() or not self.is_complete()):
                hint = f" Did you mean {near[0]!r}?" if near else did_you_mean(name, known)
                raise UsageError(f"No {noun} {name!r}.{hint} {noun.title()}s: {', '.join(known)}.")

    def _marks_roles(self) -> bool:
        # The package has `role` among its members only once that has been used.
        has_rolecast = any(module.__name__.startswith("rolecast") for module in self.instances(ModuleType))
        return self.names_a_class(role) or (has_rolecast and any("role" in code.co_names for code in self.code))

    @cached_property
    def _texts(self) -> set[str]:
        """Any text that the user's code holds may become a role's name."""
        held = [item for value in self.reached if is_users_code(value) for _, item in held_by(value)]
        held += [constant for code in self.code for constant in code.co_consts]
        held += [mark._name for mark in self.instances(role)]
        members = walk(held, lambda value: (item for _, item in held_by(value)) if type(value) in _LISTS else ())
        return {value for value in members if type(value) is str}
