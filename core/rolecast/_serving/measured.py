"""Keeps an installed combo to the agent that it was measured on."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rolecast._engine.calls.scope import Scope
from rolecast._engine.domain.callers import Caller, KnownCaller
from rolecast._serving.watch import RoleWatch
from rolecast._util.errors import RolecastWarning

_MOST_SAID = 100


class MeasuredAgent:
    """Gives each call in the process the role under which it was measured, or else one that no combo has."""

    def __init__(self, known: Iterable[KnownCaller], scope: Scope, watch: RoleWatch) -> None:
        self._scope, self._watch = scope, watch
        self._known = defaultdict[str, list[KnownCaller]](list)
        for each in known:
            self._known[scope.resolve(each.role)[0]].append(each)
        self._said: set[tuple[str, str, str]] = set()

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
        if not quietly:
            self._say(caller, *difference)
        return f"unmeasured:{caller.role}"

    def _say(self, caller: Caller, role: str, difference: str) -> None:
        said = (caller.role, caller.graph, difference)
        if said in self._said or len(self._said) >= _MOST_SAID or role in self._watch.asked:
            return
        self._said.add(said)
        graph = f" of graph {caller.graph!r}" if caller.graph else ""
        warnings.warn(
            f"install() leaves {caller.role!r}{graph} as written: by {difference}, it isn't the {role!r} that the "
            "search measured. To swap it all the same, call it inside `with deployment:`, or delete that role's "
            "entries under `measured` in the combo file.",
            RolecastWarning,
            stacklevel=1,
        )


def _paths(caller: Caller) -> Iterator[str]:
    """Its role, and those that it would have had outside the graphs around it: for `a/b/c`, also `b/c` and `c`."""
    path = caller.role
    yield path
    while caller.nodes and (path := path.partition("/")[2]):
        yield path
    if caller.node:  # An agent that is used as a tool goes by its own name, without its node's.
        yield caller.node
