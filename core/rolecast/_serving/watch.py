"""Notices where the agent in production differs from the one that a combo was made for."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from rolecast._engine.calls.roles import declared_roles
from rolecast._engine.calls.scope import Scope
from rolecast._engine.calls.unseen import UnseenCall
from rolecast._engine.domain.callers import Caller, KnownCaller
from rolecast._util.errors import RolecastWarning, did_you_mean

PATIENCE = 200
"""Calls after which a role that is marked in the code, and has made none of them, is reported too."""
_MOST_OTHERS = 20
_MOST_SAID = 100


class RoleWatch:
    """Warns of a combo's roles that the agent no longer has, or whose calls can't be counted."""

    def __init__(self, roles: Iterable[str]) -> None:
        self._named = frozenset(roles)
        self._unseen = dict.fromkeys(sorted(self._named), True)
        self._callers: dict[str, None] = {}
        self._expected: set[str] = set()
        self._calls = 0
        self._said: set[Hashable] = set()
        self.asked: set[str] = set()
        """Those that the agent swaps itself, with `model_for`."""

    def saw(self, role: str) -> None:
        if not self._unseen:
            return
        self._calls += 1
        if role in self._named or len(self._callers) < _MOST_OTHERS:
            self._callers[role] = None
        self.stop_watching(name for name in self._named if role == name or role.startswith(f"{name}/"))
        if self._calls >= PATIENCE:
            self._report(list(self._unseen))

    def warn_once(self, call: UnseenCall) -> None:
        self.say_once(call.role, call.describe())

    def say_once(self, subject: Hashable, message: str) -> None:
        if subject not in self._said and len(self._said) < _MOST_SAID:
            self._said.add(subject)
            warnings.warn(message, RolecastWarning, stacklevel=1)

    def stop_watching(self, roles: Iterable[str]) -> None:
        for role in roles:
            self._unseen.pop(role, None)

    def expect(self, role: str) -> None:
        """The agent's framework, or a pattern, shows that it has this role."""
        self._expected.add(role)

    def review(self) -> None:
        """At the end of a block or a run. A role that is marked somewhere may only be on a branch not yet taken."""
        if self._unseen and self._calls:
            unknown = (role for role in list(self._unseen) if role not in declared_roles)
            self._report([role for role in unknown if role not in self._expected])

    def _report(self, roles: list[str]) -> None:
        callers = list(self._callers)
        for role in roles:
            if self._unseen.pop(role, False):
                hint = did_you_mean(role, (caller for caller in callers if caller not in self._named))
                warnings.warn(
                    f"The combo names the role {role!r}, which has not called a model.{hint} Roles that have: "
                    f"{', '.join(callers)}. If it was renamed or removed, or its prompt no longer matches its pattern, "
                    "change the combo.",
                    RolecastWarning,
                    stacklevel=4,
                )


class MeasuredAgent:
    """Gives each call in the process the role under which it was measured, or else one that no combo has."""

    def __init__(self, known: Iterable[KnownCaller], scope: Scope, watch: RoleWatch) -> None:
        self._scope, self._watch = scope, watch
        self._known = defaultdict[str, list[KnownCaller]](list)
        for each in known:
            self._known[scope.resolve(each.role)[0]].append(each)

    def role_of(self, caller: Caller, *, quietly: bool = False) -> str:
        role = self._scope.resolve(caller.role)[0]
        if role in self._scope.routes and role not in self._known:
            return caller.role  # Somebody added it by hand, or opted in.
        difference = None
        for path in _paths(caller):
            role = self._scope.resolve(path)[0]
            known = [each for each in self._known.get(role, ()) if each.nodes or path == caller.role]
            differences = [each.difference(caller) for each in known]
            if None in differences:
                return path
            if differences and (self._scope.resolve(path)[1] or self._scope.composite(path)):
                difference = difference or (role, str(differences[0]))
        if difference is None:
            return caller.role
        if not quietly and difference[0] not in self._watch.asked:
            self._say(caller, *difference)
        return f"unmeasured:{caller.role}"

    def _say(self, caller: Caller, role: str, difference: str) -> None:
        graph = f" of graph {caller.graph!r}" if caller.graph else ""
        self._watch.say_once(
            (caller.role, caller.graph, difference),
            f"install() leaves {caller.role!r}{graph} as written: by {difference}, it isn't the {role!r} that the "
            "search measured. To swap it all the same, call it inside `with deployment:`, or delete that role's "
            "entries under `measured` in the combo file.",
        )


def _paths(caller: Caller) -> Iterator[str]:
    """Its role, and those that it would have had outside the graphs around it: for `a/b/c`, also `b/c` and `c`."""
    path = caller.role
    yield path
    while caller.nodes and (path := path.partition("/")[2]):
        yield path
    if caller.node:  # An agent that is used as a tool goes by its own name, without its node's.
        yield caller.node
