"""The errors that rolecast raises, and the checks on users' values that raise them."""

from __future__ import annotations

import difflib
import inspect
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from numbers import Integral, Real
from typing import Any

_MAY_HOLD_KEY = re.compile(r"\bsk-|api.?key'|(?=[\w-]*[a-z])[\w-]{24}", re.IGNORECASE)


class RolecastError(Exception):
    """Base of every error that rolecast raises. The message names the cause and the fix."""

    result: Any = None
    """If it stopped a search midway, the `Result` of what was measured before."""


class UsageError(RolecastError, ValueError):
    """An argument, file or setting can't be used as given."""


class MissingExtra(RolecastError, ImportError):
    """A feature needs an optional dependency that isn't installed."""


class TooOld(MissingExtra):
    """A framework is installed at a version that its adapter doesn't support."""


class SearchError(RolecastError):
    """A search met something that more trials can't cure: a bad key, an exhausted quota, a broken scorer."""


class StoreError(RolecastError):
    """The store can't be opened, read or written."""


class DiskFull(StoreError):
    pass


class CallRefused(RolecastError):
    """rolecast didn't send a model call: it doesn't fit a cap, or its trial is over."""


class Unavailable(RolecastError):
    """Raise this in an agent or scorer to leave the trial unmeasured rather than failed."""


class RolecastWarning(UserWarning):
    """Something that may make a result or a deployment differ from what was meant."""


def missing_extra(feature: str, extra: str) -> MissingExtra:
    """The error to raise when `feature` needs an `extra` that is not installed.

    It names the extra's own packages: rolecast isn't on PyPI, and the folder that it came from may be gone.
    """
    from importlib.metadata import requires

    from packaging.requirements import Requirement

    packages = []
    for needed in map(Requirement, requires("rolecast") or ()):
        if needed.marker and needed.marker.evaluate({"extra": extra}):
            needed.marker = None
            packages.append(str(needed))
    command = pip_install(packages or [f"path/to/clone[{extra}]"])
    return MissingExtra(f"{feature} needs the '{extra}' extra. Install it with: {command}")


def pip_install(requirements: Iterable[str]) -> str:
    """In double quotes, which Windows takes too."""
    return " ".join(["pip install", *(f'"{each}"' for each in requirements)])


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, with a leading space, or nothing."""
    near = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts `place`, such as a file's path, before the message of a `UsageError`."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from error.__cause__


def shown(value: object) -> str:
    """A bad value as a message quotes it. A key that was pasted in the wrong place must not reach a log."""
    text = f"{value!r:.200}"
    return "<hidden: it may hold a key>" if _MAY_HOLD_KEY.search(text) else text


def check_number(name: str, value: object, *, least: float = -math.inf, above: float = -math.inf) -> float:
    """`value` as a float. Raises `UsageError` unless it is finite and within the bounds."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise UsageError(f"{name} must be a finite number, not {shown(value)}.")
    if float(value) < least:
        raise UsageError(f"{name} must be {least:g} or more, not {shown(value)}.")
    if float(value) <= above:
        raise UsageError(f"{name} must be more than {above:g}, not {shown(value)}.")
    return float(value)


def check_count(name: str, value: object, *, least: int = 1) -> int:
    """`value` as an int. Raises `UsageError` unless it is a whole number, `least` or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number, {least} or more, not {shown(value)}.")
    return int(value)


def check_parameters(name: str, function: object, *parameters: str) -> None:
    """Raises `UsageError` for a function that can't be called with that many arguments."""
    try:
        with suppress(ValueError):  # Some built-ins have no signature.
            if callable(function):
                inspect.signature(function).bind(*parameters)
    except TypeError as error:
        wanted = f"({', '.join(parameters)})" if parameters else "no arguments"
        raise UsageError(f"A function given as {name} must take {wanted}: {error}.") from None


def check_version(subject: object, version: object, newest: int, *, error: type[RolecastError] = UsageError) -> None:
    """Refuses a format that a later rolecast wrote. It comes before other checks, which that format may well fail."""
    if isinstance(version, int) and version > newest:
        raise error(
            f"{subject} has format version {version}, from a newer rolecast; this one reads up to {newest}. "
            "Upgrade rolecast: update its clone, then run pip install path/to/clone"
        )


def check_keys(
    keys: Iterable[Any], known: Collection[str], hint: Callable[[Any], str | None] | None = None, otherwise: str = ""
) -> None:
    """The advice for an unknown key is what `hint` gives for it, else the nearest known key, else `otherwise`."""
    for key in keys:
        if key not in known:
            advice = (hint and hint(key)) or did_you_mean(str(key), known) or otherwise
            raise UsageError(f"There is no setting {key!r}.{advice} Settings: {', '.join(known)}.")
