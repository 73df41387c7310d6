"""Gives a stand-in its tool's arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rolecast._util.errors import UsageError


def skipped() -> str:
    """Stands in for a tool whose mode is "skip"."""
    return "The call succeeded."


def bind(
    name: str, stand_in: Callable[..., Any], arguments: Mapping[str, Any], injected: Mapping[str, Any]
) -> Callable[[], Any]:
    """It gets the arguments that it names, and the rest in `**kwargs`. With names of its own, it gets all in order."""
    try:
        signature = inspect.signature(stand_in)
    except (TypeError, ValueError):  # Some functions written in C don't tell.
        return functools.partial(stand_in, **arguments)
    parameters = signature.parameters.values()
    declared = {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    kinds = {each.kind for each in parameters}
    named = {key: value for key, value in {**injected, **arguments}.items() if key in declared}
    by_name = {**arguments, **named} if inspect.Parameter.VAR_KEYWORD in kinds else named
    ways: list[tuple[tuple[Any, ...], dict[str, Any]]] = [((), by_name), (tuple(arguments.values()), {})]
    if named:
        ways.pop()
    elif not by_name and inspect.Parameter.VAR_POSITIONAL in kinds:
        ways.reverse()
    for args, kwargs in ways:
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            continue
        return functools.partial(stand_in, *args, **kwargs)
    raise UsageError(
        f"The stand-in for {name} takes ({', '.join(signature.parameters)}), but the tool gets "
        f"({', '.join([*arguments, *injected])}). Use the tool's names, with defaults for those that may be missing."
    )
