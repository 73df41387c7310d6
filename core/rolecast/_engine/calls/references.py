"""What an agent is made of, found without running it."""

from __future__ import annotations

import difflib
import dis
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rolecast._engine.calls.roles import role
from rolecast._util.code_changes import describe_code
from rolecast._util.errors import UsageError, did_you_mean
from rolecast._util.user_code import PartsOf, code_in, held_by, is_library, is_users_code, walk

_NEAR_MISS = 0.8
_LISTS = (list, tuple, dict)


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
