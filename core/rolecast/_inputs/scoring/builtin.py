"""The wrapper that lets a built-in scorer be used bare, or called with options first."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, overload

from rolecast._util.checks import check_number
from rolecast._util.errors import UsageError, did_you_mean


class Builtin:
    """`scorer(expected, output)` gives a score, and `scorer(option=…)` a scorer with that option set."""

    def __init__(self, function: Callable[..., float], options: dict[str, Any] | None = None) -> None:
        self._function = function
        self.options = options or {}
        self.__name__ = function.__name__
        self.__doc__ = function.__doc__

    @overload
    def __call__(self, expected: Any, output: Any, **options: Any) -> float: ...
    @overload
    def __call__(self, **options: Any) -> Builtin: ...
    def __call__(self, *values: Any, **options: Any) -> float | Builtin:
        values += tuple(options.pop(name) for name in ("expected", "output") if name in options)
        for name, value in options.items():
            self._check(name, value)
        if not values:
            return Builtin(self._function, self.options | options)
        if len(values) != 2:
            raise UsageError(f"{self.__name__} takes (expected, output), or options by name, as in key='answer'.")
        return self._function(*values, **self.options | options)

    def _check(self, name: str, value: Any) -> None:
        defaults = self._function.__kwdefaults__ or {}
        if name not in defaults:
            near = did_you_mean(name, defaults)
            raise UsageError(f"{self.__name__} has no option {name!r}.{near} Its options: {', '.join(defaults)}.")
        if name.endswith("tolerance"):
            check_number(f"The {name} of {self.__name__}", value, least=0)
            return
        if isinstance(defaults[name], bool):
            kind, fits = "true or false", isinstance(value, bool)
        elif name in ("fields", "only"):
            kind = "a list of names"
            fits = isinstance(value, (list, tuple)) and bool(value) and all(isinstance(item, str) for item in value)
        else:
            kind, fits = "text", isinstance(value, str) and bool(value)
        if not fits and value is not defaults[name]:
            raise UsageError(f"The {name} of {self.__name__} must be {kind}, not {value!r}.")

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (f"{self._function.__module__}:{self.__name__}", self.options)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in sorted(self.options.items()))
        return f"{self.__name__}({options})"


def _restore(name: str, options: dict[str, Any]) -> Any:
    return pkgutil.resolve_name(name)(**options)
