"""Production's runs, and where the agent in them differs from the one that was measured."""

from __future__ import annotations

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.roles import declared_roles
from rolecast._engine.calls.run import Meter, Run, Timing, UnseenCall, uncharged
from rolecast._engine.calls.scope import Scope
from rolecast._engine.calls.threads import UNSEEN_POOL, may_use_pool
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.prompts import Caller, KnownCaller
from rolecast._engine.domain.records import Call
from rolecast._serving.policy import ServedCombo
from rolecast._util.errors import CallRefused, RolecastWarning, did_you_mean

PATIENCE = 200
"""Calls after which a role that is marked in the code, and has made none of them, is reported too."""
_MOST_LISTED = 20
_MOST_SAID = 100


class RoleWatch(Meter):
    """Warns of a combo's roles that the agent no longer has, or whose calls can't be counted.

    It hears every call of a deployment. Blocks and the whole process have no end, so it is their only meter.
    """

    def __init__(self, roles: Iterable[str], expected: Iterable[str]) -> None:
        self._named = frozenset(roles)
        self.silent = set(self._named)
        """The roles that have made no call, and haven't been reported."""
        self.expected = set(expected)
        """Those that the agent's framework, or a pattern, shows it to have."""
        self.asked: set[str] = set()
        """Those that the agent swaps itself, with `model_for`."""
        self._callers: list[str] = []
        """The role of each call, for as long as some role is silent."""
        self._said: set[Hashable] = set()

    def record(self, call: Call, timing: Timing | None) -> None:
        self._saw(call.role)

    def unseen(self, call: UnseenCall) -> None:
        self._saw(call.role)
        if call.unswapped and call.role not in self.asked:
            self.say_once(call.role, call.describe())

    def asked_for(self, role: str, model: Model | None) -> None:
        self._saw(role)
        if model is not None:
            self.asked.add(role)

    def say_once(self, subject: Hashable, message: str) -> None:
        if subject not in self._said and len(self._said) < _MOST_SAID:
            self._said.add(subject)
            warnings.warn(message, RolecastWarning, stacklevel=1)

    def review(self) -> None:
        """At the end of a block or a run. A role that is marked somewhere may only be on a branch not yet taken."""
        if self.silent and self._callers:
            self._report(role for role in self.silent - self.expected if role not in declared_roles)

    def _saw(self, role: str) -> None:
        if self.silent:
            self._callers.append(role)
            # A call of `a/b` is also one of `a`.
            self.silent.difference_update(itertools.accumulate(role.split("/"), "{}/{}".format))
            if len(self._callers) >= PATIENCE:
                self._report(self.silent)

    def _report(self, roles: Iterable[str]) -> None:
        for role in sorted(roles):
            self.silent.discard(role)
            callers = list(dict.fromkeys(self._callers))
            hint = did_you_mean(role, set(callers) - self._named)
            self.say_once(
                ("silent", role),
                f"The combo names the role {role!r}, which has not called a model.{hint} Roles that have: "
                f"{', '.join(callers[:_MOST_LISTED])}. If it was renamed or removed, or its prompt no longer "
                "matches its pattern, change the combo.",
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
        role, how = difference
        if not quietly and role not in self._watch.asked:
            graph = f" of graph {caller.graph!r}" if caller.graph else ""
            self._watch.say_once(
                (caller.role, caller.graph, how),
                f"install() leaves {caller.role!r}{graph} as written: by {how}, it isn't the {role!r} that the search "
                "measured. To swap it all the same, call it inside `with deployment:`, or delete that role's entries "
                "under `measured` in the combo file.",
            )
        return f"unmeasured:{caller.role}"


def _paths(caller: Caller) -> Iterator[str]:
    """Its role, and those that it would have had outside the graphs around it: for `a/b/c`, also `b/c` and `c`."""
    path = caller.role
    yield path
    while caller.nodes and (path := path.partition("/")[2]):
        yield path
    if caller.node:  # An agent that is used as a tool goes by its own name, without its node's.
        yield caller.node


@dataclass
class RunResult:
    """One run of an agent under a deployment."""

    id: str
    """Spans carry it as `rolecast.run`, and `Feedback.record` takes it."""
    combo: dict[str, str]
    """Role to label, with any fallback that answered. For a cascade, the stage that gave the output."""
    output: Any = None
    """What the agent returned."""
    latency: float = 0.0
    """The seconds that it took."""
    calls: list[Call] = field(default_factory=list, repr=False)
    """Each call and charge. An attempt that failed has an `error`, and `model` shows any failover."""
    fallbacks: dict[str, str] = field(default_factory=dict)
    """Role to label, for the roles in which a fallback answered a call."""
    side: str | None = None
    """`"today"` or `"proposal"`, in a rollout or while exploring. Spans carry it as `rolecast.side`."""

    @property
    def cost(self) -> float | None:
        """Dollars. None where a price is unknown, or a call was made where it can't be counted."""
        costs = [call.cost for call in self.calls if not call.scoring]
        return None if None in costs else math.fsum(filter(None, costs))


class RunMeter(Meter):
    """Fills in a run's result as its calls end."""

    def __init__(self, result: RunResult, combo: ServedCombo, broker: Broker | None) -> None:
        self.result, self._broker = result, broker
        self.nested_cap: float | None = None
        """The cap of a run inside a trial or another run, whose broker may be the one that reserves."""
        self._unseen: list[UnseenCall] = []
        self.serve(combo)

    def serve(self, combo: ServedCombo) -> None:
        """Hear which combo the calls from now on are made under."""
        self.result.combo, self._fallbacks = dict(combo.labels), combo.fallbacks

    def begin_call(self, *, scoring: bool) -> None:
        if self.nested_cap is not None and self.budget_left() == 0:
            raise CallRefused(f"The run has used up its budget of ${self.nested_cap:g}.")

    def record(self, call: Call, timing: Timing | None) -> None:
        self.result.calls.append(call)
        # A stream that was closed early has an error, and answered all the same.
        if call.model in self._fallbacks.get(call.role, ()) and (call.error is None or call.usage.output):
            self.result.combo[call.role] = self.result.fallbacks[call.role] = call.model

    def calls_so_far(self) -> list[Call]:
        return self.result.calls

    def unseen(self, call: UnseenCall) -> None:
        self._unseen.append(call)

    def account_for_unseen(self, watch: RoleWatch) -> None:
        """At the run's end. Those that the agent didn't `charge` for leave its cost unknown."""
        for call in uncharged(self._unseen, self.result.calls):
            self.result.calls.append(call.as_call())
            watch.say_once(call.role, call.describe())
        if (self._broker or not self.result.calls) and may_use_pool(self):
            watch.say_once(UNSEEN_POOL, UNSEEN_POOL)

    def budget_left(self) -> float | None:
        if self.nested_cap is not None:
            return max(self.nested_cap - sum(call.cost or 0.0 for call in self.result.calls), 0.0)
        return self._broker.remaining() if self._broker else None


def nested(own: Run, outer: Run) -> Run:
    """`outer` with what `own` adds to it. In a trial, the search's prices and attributes come first."""
    return replace(
        outer,
        meters=(*own.meters, *outer.meters),
        prices=outer.prices if outer.is_trial else own.prices,
        attributes={**own.attributes, **outer.attributes} if outer.is_trial else own.attributes,
        broker=outer.broker or own.broker,
        needs_prices=own.needs_prices or outer.needs_prices,
    )
