"""Policies, which decide once for each run.

A *policy* picks a run's combo. It is a fixed combo, a cascade, a router or a rollout. Within that combo, each role's
*route* picks the model for each call. *Listeners*, such as feedback and sampling, hear of runs and decide nothing.
"""

from __future__ import annotations

import copy
import functools
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.run import Run
from rolecast._engine.calls.scope import Route, Scope
from rolecast._engine.domain.models import AS_WRITTEN, Composite, Model, Price
from rolecast._engine.domain.prompts import NO_PATTERNS, RolePatterns
from rolecast._engine.domain.records import Usage
from rolecast._serving.combo_file import RoleModels, bind
from rolecast._serving.failover import Failover

RECHECK = 10.0
# Endpoints are ranked by the price of a call of this shape.
_TYPICAL_CALL = Usage(input=3000, output=1000)


class Options(NamedTuple):
    """The arguments of `use` that apply to every combo of a deployment."""

    models: Mapping[str, Any] = MappingProxyType({})
    prices: Mapping[str, Price] = MappingProxyType({})
    recheck: float = RECHECK
    patterns: RolePatterns = NO_PATTERNS
    share_prefixes: bool = False


class Pick(NamedTuple):
    """The fixed combo or the cascade for one run, and what the feedback log should know of that choice."""

    policy: Policy
    name: str | None = None
    """What the log calls it, if the deployment has several."""
    side: str | None = None
    exploring: bool = False
    assignment: tuple[Any, ...] | None = None
    """Its comparison, its key's hash, whether it got the proposal, and the chance of that."""


class Policy:
    """Decides which combo serves a run."""

    name = ""
    """What spans call it."""
    labels: Mapping[str, str] = MappingProxyType({})
    """Role to label, if it is one combo."""

    def __init__(self, parts: Sequence[Policy]) -> None:
        """`parts` are all the policies that it may hand a run to, so that keys, prices and roles are checked first."""
        self.parts = parts
        self.roles: list[str] = list(dict.fromkeys(role for part in parts for role in part.roles))
        self.models: list[Model] = [model for part in parts for model in part.models]
        """Those that it may swap in."""
        self.judges: list[Model] = [model for part in parts for model in part.judges]
        """Those that it calls itself."""
        self.runs_the_agent: bool = any(part.runs_the_agent for part in parts)
        """Whether it may need `wrap`, and so can't serve an agent that the user calls."""

    @property
    def default(self) -> Policy:
        """The one that serves unless there is a reason for another."""
        return self

    def pick(self, input: Any, key: str | None) -> Pick:
        """What serves one run of the user or conversation that `key` names. Any thread may call it."""
        return Pick(self)

    def wrap(self, agent: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The function to call in the agent's place."""
        return agent


class Routing(Policy):
    """Sends each input to the combo that a router picks. The first is the best fixed combo."""

    def __init__(self, combos: Sequence[Policy], pick: Callable[[Any], int]) -> None:
        super().__init__(combos)
        self._pick = pick

    @property
    def default(self) -> Policy:
        return self.parts[0]

    def pick(self, input: Any, key: str | None) -> Pick:
        try:
            return Pick(self.parts[self._pick(input)])
        except Exception:  # The user's features may call a service, and its outage mustn't lose the run.
            logging.getLogger("rolecast").exception(
                "The router couldn't read an input, so the run gets the best fixed combo."
            )
            return Pick(self.default)


class ServedCombo(Policy):
    """The policy that serves one combo to every run. It raises `UsageError` for a missing key or model object."""

    def __init__(self, roles: Mapping[str, RoleModels], options: Options) -> None:
        super().__init__(())
        choices = {role: bind(choice, options.models) for role, choice in roles.items()}
        self.roles, self.patterns = list(choices), options.patterns
        self.labels = {role: choice.endpoints[0].label for role, choice in choices.items()}
        self.name = ", ".join(f"{role}={label}" for role, label in self.labels.items())
        self.choices = {role: _ranked(choice, options) for role, choice in choices.items()}
        self.fallbacks = {
            role: {model.label for model in choice.fallbacks} - {model.label for model in choice.endpoints}
            for role, choice in choices.items()
        }
        """By role, the labels of the models that aren't its own."""
        self.models = [each for choice in self.choices.values() for model in choice.models for each in model._members]
        for model in self.models:
            model.endpoint()  # Raises for a missing key.
        self._first = {role: Route(choice.endpoints[0]) for role, choice in self.choices.items()}
        self._failovers = {
            role: Failover(choice.models, options.recheck, _equals(choice, options), role)
            for role, choice in self.choices.items()
            if len(choice.models) > 1
        }

    def scope(self, run: Run, outer: Scope | None, *, sticky: bool) -> Scope:
        """The scope that puts this combo in force for `run`, inside `outer`."""
        if outer is not None and run.is_trial:
            # Here the deployment is part of the agent as written, so the search's own choices come first.
            # A trial measures one model, so it doesn't fail over.
            own = Scope(run, self._first)
            named = (*self._first, *outer.routes)
            unswapped = (role for role in named if not (outer.resolve(role)[1] or outer.composite(role)))
            routes = {role: self._first.get(own.resolve(role)[0]) or Route(AS_WRITTEN) for role in unswapped}
            if outer.swapping:
                patterns = outer.patterns.then(self.patterns)
                return outer._replace(run=run, routes={**outer.routes, **routes}, patterns=patterns)
            return Scope(run, routes, scoring=outer.scoring, patterns=self.patterns)
        failovers = {role: route.for_run() if sticky else route for role, route in self._failovers.items()}
        return Scope(run, {**self._first, **failovers}, patterns=self.patterns)


def _ranked(choice: RoleModels, options: Options) -> RoleModels:
    """The choice with its prices and replicas, and its cheapest endpoint first."""
    prices = options.prices

    def priced(model: Model) -> Model:
        if isinstance(model, Composite):
            served = model._with_models(priced)
            served._recheck = options.recheck
            return served
        # On the model, a price also holds inside a search, whose price book is its own.
        if model.price is None and (price := prices.get(model.label) or prices.get(model.name) or prices.get(model.id)):
            model = copy.copy(model)
            model.price = price
        return model

    def everywhere(models: Iterable[Model]) -> list[Model]:
        return [replica for model in models for replica in priced(model)._at_each_replica()]

    endpoints, cost = everywhere(choice.endpoints), functools.partial(_cost, PriceBook(prices))
    if len(endpoints) > 1 and cost(endpoints[0]) < math.inf:  # Nothing is known to be cheaper than an unknown price.
        endpoints.sort(key=cost)
    return RoleModels(tuple(endpoints), tuple(everywhere(choice.fallbacks)))


def _equals(choice: RoleModels, options: Options) -> int:
    """How many of the ranked endpoints cost what the first does, if prompts are to choose among them."""
    if not options.share_prefixes:
        return 1
    costs = [_cost(PriceBook(options.prices), model) for model in choice.endpoints]
    return next((place for place, cost in enumerate(costs) if cost != costs[0]), len(costs))


def _cost(book: PriceBook, model: Model) -> float:
    tariff = book.for_model(model.to if isinstance(model, Composite) else model)
    return tariff.cost(_TYPICAL_CALL) if tariff else math.inf
