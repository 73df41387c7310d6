"""Which code is the user's, and what it refers to, found without running it."""

from __future__ import annotations

import functools
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias, cast

_ROLECAST = str(Path(__file__).parents[1])
_PLUGINS = str(Path(_ROLECAST).parent.parent / "integrations" / "rolecast_")  # In a checkout.
_ENVIRONMENT = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), _ROLECAST, _PLUGINS, "<frozen")
"""How the paths of this Python's own files and packages begin, and rolecast's wherever it is."""
_PLAIN_BUILTINS = ("str", "len", "list", "dict", "next", "reversed", "isinstance")
_LARGEST_COLLECTION = 200  # A larger one is data.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
}
DEFAULT = "<default>"
"""The name under which a function holds its parameters' defaults."""
IN_A_LIBRARY = "<library>"
"""The name under which it holds a member of a library's module, such as `sys.argv`."""

PartsOf: TypeAlias = Callable[[Any], Iterable[object]]
"""Gives the parts of a framework's object, such as a graph's nodes, and nothing for any other value."""


def is_installed(path: str) -> bool:
    """Whether a source file is Python's, rolecast's or an installed package's. Any other is the user's."""
    return path.startswith(_ENVIRONMENT) or "site-packages" in path or "dist-packages" in path


def is_library(module_name: object, prefixes: tuple[str, ...]) -> bool:
    """Whether a module belongs to a library whose packages begin so. A user's own may be named like one of them."""
    name = str(module_name)
    if not name.startswith(prefixes):
        return False
    path = getattr(sys.modules.get(name), "__file__", None)
    return path is None or is_installed(path)


def is_users(module_name: object) -> bool:
    """A script is the user's wherever it lies, and so is code that was run without being imported.

    Only `_ENVIRONMENT` is left out, and not all that `is_installed`: what is found this way goes into cache keys.
    """
    name = str(module_name)
    if name == "__main__" or name not in sys.modules:
        return True
    path = getattr(sys.modules[name], "__file__", None)
    return path is not None and not path.startswith(_ENVIRONMENT)


def is_users_code(value: object) -> bool:
    """Whether the user wrote a function or a class, or else the value's class."""
    kind = type(value)  # Not isinstance, which would wake a lazy proxy.
    if kind is FunctionType:  # `functools.wraps` overwrites `__module__`.
        return is_users(cast(FunctionType, value).__globals__.get("__name__"))
    return is_users((cast(type, value) if issubclass(kind, type) else kind).__module__)


class Variables:
    """The values that a function takes from outside its body."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    @property
    def defaults(self) -> dict[int | str, object]:
        """By position, then by keyword."""
        return dict([*enumerate(self._function.__defaults__ or ()), *(self._function.__kwdefaults__ or {}).items()])

    @property
    def closure(self) -> dict[str, object]:
        values = {}
        for name, cell in zip(self._function.__code__.co_freevars, self._function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not assigned yet.
                values[name] = cell.cell_contents
        return values

    def named(self) -> list[tuple[str, object]]:
        """The globals that it names, and what it names in the modules among them, as in `package.module.name`."""
        names = dict.fromkeys(name for code in code_in(self._function.__code__) for name in code.co_names)

        def members(namespace: dict[str, Any]) -> list[tuple[str, object]]:
            return [(name, namespace[name]) for name in names if name in namespace and not name.startswith("__")]

        def modules(namespace: dict[str, Any]) -> list[dict[str, Any]]:
            return [vars(value) for _, value in members(namespace) if type(value) is ModuleType]

        found = []
        for namespace in walk([self._function.__globals__], modules):
            is_own = is_users(namespace.get("__name__"))
            found += [(name if is_own else IN_A_LIBRARY, value) for name, value in members(namespace)]
        return found


def held_by(value: Any) -> Iterator[tuple[str, object]]:
    """What a value may use when it runs, each with the name that it has there, if any.

    Of a library's code, only the functions that it wraps are followed.
    """
    kind = type(value)
    if kind is FunctionType:
        variables = Variables(value)
        yield from variables.closure.items()
        yield "", vars(value).get("__wrapped__")
        if is_users_code(value):
            yield from ((DEFAULT, default) for default in variables.defaults.values())
            yield from variables.named()
    elif kind is functools.partial:
        code = getattr(value.func, "__code__", None)
        parameters = code.co_varnames[isinstance(value.func, MethodType) : code.co_argcount] if code else ()
        yield "", value.func
        yield from zip(chain(parameters, repeat("argument")), value.args, strict=False)
        yield from sorted(value.keywords.items())
    elif kind in _WRAPPERS:
        yield from (("", getattr(value, name)) for name in _WRAPPERS[kind])
    elif issubclass(kind, (list, tuple, dict)):
        if len(value) <= _LARGEST_COLLECTION:
            yield from (("", item) for item in list(value.values() if isinstance(value, dict) else value))
    elif issubclass(kind, type):
        for base in filter(is_users_code, value.__mro__):
            yield from vars(base).items()
    elif is_users_code(value):
        yield "", kind
        if kind.__dictoffset__:  # Not getattr, which would wake a proxy with slots.
            yield from list(vars(value).items())


def code_in(code: CodeType) -> Iterator[CodeType]:
    """`code`, then that of the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_in(constant)


def uses_only(function: object, allowed: Callable[[object], bool], attributes: Collection[str]) -> bool:
    """Whether a function refers to `allowed` values, and otherwise only to texts, plain built-ins and `attributes`.

    Such a function has nothing else to act on. Any other name, such as a helper's or an import's, makes it False.
    """
    if not isinstance(function, FunctionType):
        return False
    variables = Variables(function)
    values = [*variables.defaults.values(), *variables.closure.values()]
    for name in {name for code in code_in(function.__code__) for name in code.co_names}:
        if name in function.__globals__:
            values.append(function.__globals__[name])
        elif name not in attributes and name not in _PLAIN_BUILTINS:
            return False
    values = [value for value in values if type(value) not in (str, type(None))]
    return bool(values) and all(map(allowed, values))


def walk(roots: Iterable[object], parts: PartsOf) -> Iterator[Any]:
    """Each root and all that `parts` leads to from it, depth first and in order. No object comes twice."""
    seen: dict[int, object] = {}  # It holds the objects, so that no id is used again.
    pending = [*roots][::-1]
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += [*parts(value)][::-1]
