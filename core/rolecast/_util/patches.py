"""Replaces a framework's attributes, and puts them back."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from rolecast._util.errors import RolecastError


class Patches:
    """The hooks that an integration has put into one framework."""

    def __init__(self, framework: str) -> None:
        self._framework = framework
        self._made: list[tuple[Any, str, object, object]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
        """Replace a function of a class or module with `wrapper(original)`. If it is missing, undo all and raise."""
        original = getattr(owner, name, None)
        if original is None:
            self.undo()
            raise RolecastError(
                f"rolecast can't hook this version of {self._framework}: {owner.__name__}.{name} has moved. "
                "Upgrade rolecast, or go back to the version that you had."
            )
        hook = wrapper(original)
        if inspect.isfunction(hook) and hook is not original:  # A property, for one, has no name to copy.
            functools.update_wrapper(hook, original)
        self._made.append((owner, name, vars(owner).get(name), hook))
        setattr(owner, name, hook)

    def undo(self) -> None:
        """Put the originals back, except where another library has wrapped our hook since."""
        while self._made:
            owner, name, own, hook = self._made.pop()
            if vars(owner).get(name) is not hook:
                continue
            if own is None:
                delattr(owner, name)
            else:
                setattr(owner, name, own)
