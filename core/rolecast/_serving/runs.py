"""Production's runs: what the call path sees of them, and what the caller gets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.processes import UNSEEN_POOL, may_use_pool
from rolecast._engine.calls.run import Meter, Run
from rolecast._engine.calls.unseen import UnseenCall, uncharged
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Call
from rolecast._serving.watch import RoleWatch
from rolecast._util.errors import CallRefused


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
