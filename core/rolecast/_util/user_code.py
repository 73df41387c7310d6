"""Which code is the user's, and what it refers to, found without running it."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_ROLECAST = str(Path(__file__).parents[1])
_PLUGINS = str(Path(_ROLECAST).parent.parent / "integrations" / "rolecast_")  # In a checkout.
ENVIRONMENT = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), _ROLECAST, "<frozen")
"""How the paths of this Python's own files and packages begin, and rolecast's wherever it is."""
_PLAIN_BUILTINS = ("str", "len", "list", "dict", "next", "reversed", "isinstance")


def is_installed(path: str) -> bool:
    """Whether a source file is Python's, rolecast's or an installed package's. Any other is the user's."""
    return path.startswith(ENVIRONMENT) or "site-packages" in path or "dist-packages" in path


def is_library(module_name: object, prefixes: tuple[str, ...]) -> bool:
    """Whether a module belongs to a library whose packages begin so. A user's own may be named like one of them."""
    name = str(module_name)
    if not name.startswith(prefixes):
        return False
    path = getattr(sys.modules.get(name), "__file__", None)
    return path is None or is_installed(path) or path.startswith(_PLUGINS)


def is_users(module_name: object) -> bool:
    """A script is the user's wherever it lies, and so is code that was run without being imported.

    Only `ENVIRONMENT` is left out, and not all that `is_installed`: what is found this way goes into stored hashes.
    """
    name = str(module_name)
    if name == "__main__" or name not in sys.modules:
        return True
    path = getattr(sys.modules[name], "__file__", None)
    return path is not None and not path.startswith(ENVIRONMENT)


class Variables:
    """The values that a function takes from outside its body. Source hashes depend on their order."""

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

    def named(self, module: ModuleType | None = None) -> list[tuple[str, object]]:
        """The globals that it names, or the members of `module`: once for it and for each inner function that does."""
        namespace = self._function.__globals__ if module is None else vars(module)
        return [(name, namespace[name]) for name in self._names if name in namespace]

    @cached_property
    def _names(self) -> list[str]:
        return [name for code in code_in(self._function.__code__) for name in code.co_names]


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


def walk(roots: Iterable[object], parts: Callable[[Any], Iterable[object]]) -> Iterator[Any]:
    """Each root and all that `parts` leads to from it, depth first and in order. No object comes twice."""
    seen: dict[int, object] = {}  # It holds the objects, so that no id is used again.
    pending = [*roots][::-1]
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += [*parts(value)][::-1]
