"""Production's runs, and where the agent in them differs from the one that was measured."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.roles import declared_roles
from rolecast._engine.calls.run import Meter, Run, Timing, UnseenCall, uncharged
from rolecast._engine.calls.scope import Scope
from rolecast._engine.calls.threads import UNSEEN_POOL, may_use_pool
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.prompts import Caller, KnownCaller
from rolecast._engine.domain.records import Call
from rolecast._util.errors import CallRefused, RolecastWarning, did_you_mean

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

    @property
    def cost(self) -> float | None:
        """Dollars. None where a price is unknown, or a call was made where it can't be counted."""
        costs = [call.cost for call in self.calls if not call.scoring]
        return None if None in costs else math.fsum(filter(None, costs))


class Served(Protocol):
    """A combo, as a run's result describes it."""

    labels: Mapping[str, str]
    fallbacks: dict[str, set[str]]


class BlockMeter(Meter):
    """For the calls of `with` blocks and of the whole process, which have no end and so keep no records."""

    def __init__(self, watch: RoleWatch) -> None:
        self.watch = watch

    def record(self, call: Call, timing: Timing | None) -> None:
        self.watch.saw(call.role)

    def unseen(self, call: UnseenCall) -> None:
        self.watch.saw(call.role)
        if call.unswapped and call.role not in self.watch.asked:
            self.watch.warn_once(call)

    def asked_for(self, role: str, model: Model | None) -> None:
        self.watch.saw(role)
        if model is not None:
            self.watch.asked.add(role)


class RunMeter(BlockMeter):
    """Fills in a run's result as its calls end."""

    def __init__(self, watch: RoleWatch, result: RunResult, broker: Broker | None) -> None:
        super().__init__(watch)
        self.result, self._broker = result, broker
        self._unseen: list[UnseenCall] = []
        self._fallbacks: Mapping[str, set[str]] = {}

    def serve(self, combo: Served) -> None:
        """Hear which combo the calls from now on are made under."""
        self.result.combo, self._fallbacks = dict(combo.labels), combo.fallbacks

    def record(self, call: Call, timing: Timing | None) -> None:
        self.result.calls.append(call)
        # A stream that was closed early has an error, and answered all the same.
        if call.model in self._fallbacks.get(call.role, ()) and (call.error is None or call.usage.output):
            self.result.combo[call.role] = self.result.fallbacks[call.role] = call.model
        super().record(call, timing)

    def calls_so_far(self) -> list[Call]:
        return self.result.calls

    def unseen(self, call: UnseenCall) -> None:
        self._unseen.append(call)
        super().unseen(call)

    def account_for_unseen(self) -> None:
        """At the run's end. Those that the agent didn't `charge` for leave its cost unknown."""
        unseen = uncharged(self._unseen, self.result.calls)
        self.result.calls += [call.as_call() for call in unseen]
        for call in unseen:
            self.watch.warn_once(call)
        at_stake = self._broker is not None or not self.result.calls
        if at_stake and may_use_pool(self):
            self.watch.say_once(UNSEEN_POOL, UNSEEN_POOL)

    def budget_left(self) -> float | None:
        return self._broker.remaining() if self._broker else None


class NestedMeter(RunMeter):
    """For a run inside a trial or another run. Their broker may be the one that reserves, so it keeps its own cap."""

    def __init__(self, watch: RoleWatch, result: RunResult, cap: float | None) -> None:
        super().__init__(watch, result, None)
        self._cap = cap

    def budget_left(self) -> float | None:
        return None if self._cap is None else max(self._cap - sum(call.cost or 0.0 for call in self.result.calls), 0.0)

    def begin_call(self, *, scoring: bool) -> None:
        if self.budget_left() == 0:
            raise CallRefused(f"The run has used up its budget of ${self._cap:g}.")


def nested(own: Run, meter: Meter, outer: Run) -> Run:
    """`outer` with what `own` adds to it. In a trial, the search's prices and attributes come first."""
    return replace(
        outer,
        meters=(meter, *outer.meters),
        prices=outer.prices if outer.is_trial else own.prices,
        attributes={**own.attributes, **outer.attributes} if outer.is_trial else own.attributes,
        broker=outer.broker or own.broker,
        needs_prices=own.needs_prices or outer.needs_prices,
    )
