"""What decides which model serves a call in production.

A *policy* picks a run's combo. It is a fixed combo, a cascade, a router or a rollout. Within that combo, each role's
*route* picks the model for each call. *Listeners*, such as feedback and sampling, hear of runs and decide nothing.
"""

from __future__ import annotations

import copy
import functools
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.run import Run
from rolecast._engine.calls.scope import Route, Scope, by_affinity
from rolecast._engine.domain.models import AS_WRITTEN, Composite, Model, Price, as_model
from rolecast._engine.domain.prompts import NO_PATTERNS, RolePatterns
from rolecast._engine.domain.records import Usage
from rolecast._util.errors import UsageError

RECHECK = 10.0
VERIFIER_ROLE = "verifier"
"""Of the calls made by a cascade's verifiers, and by an escalation's `same` and `when`."""
# Endpoints are ranked by the price of a call of this shape.
_TYPICAL_CALL = Usage(input=3000, output=1000)
_FAILURES_TO_BE_DOWN = 3  # Healthy providers drop a call now and then.
_log = logging.getLogger("rolecast")
_lock = threading.Lock()
# For the whole process, so that a `use()` per request, or each combo of a router, needn't find an outage for itself.
_down: dict[Hashable, float] = {}
"""When each endpoint that is down was last tried."""
_failures: Counter[Hashable] = Counter()
"""How many calls each endpoint has failed since it last answered."""


class Options(NamedTuple):
    """The arguments of `use` that apply to every combo of a deployment."""

    models: Mapping[str, Any] = MappingProxyType({})
    prices: Mapping[str, Price] = MappingProxyType({})
    recheck: float = RECHECK
    patterns: RolePatterns = NO_PATTERNS
    share_prefixes: bool = False


@dataclass(frozen=True)
class Unbound:
    """Stands in a `Model` for a framework's object, of which a file holds only the label."""

    model: str


class RoleModels(NamedTuple):
    """The models that one role may call."""

    endpoints: tuple[Model, ...]
    """The role's model, wherever it is served."""
    fallbacks: tuple[Model, ...] = ()

    @property
    def models(self) -> tuple[Model, ...]:
        return self.endpoints + self.fallbacks

    def bound(self, objects: Mapping[str, Any]) -> RoleModels:
        """With each model whose label is in `objects` replaced."""
        return RoleModels(*(tuple(_bound(objects, model) for model in models) for models in self))


def _bound(objects: Mapping[str, Any], model: Model) -> Model:
    given = model
    if model.label in objects:
        given = as_model(objects[model.label])._with_pool(model._pool)
        if isinstance(model.instance, Unbound):
            given.label, given.price = model.label, given.price or model.price
    elif isinstance(model, Composite):
        given = model._with_models(functools.partial(_bound, objects))
    elif isinstance(model.instance, Unbound):
        raise UsageError(
            f"{model.label!r} is a model object, of which only the label was kept. "
            f"Pass it again: rolecast.use(..., models={{{model.label!r}: the_object}})."
        )
    if given._wants_examples and given._pool is None:
        raise UsageError(
            f"{given.label} has no examples to show. Search with it as a candidate, which collects them, "
            "and use that result or the file that it exports."
        )
    return given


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
            _log.exception("The router couldn't read an input, so the run gets the best fixed combo.")
            return Pick(self.default)


class ServedCombo(Policy):
    """The policy that serves one combo to every run. It raises `UsageError` for a missing key or model object."""

    def __init__(self, roles: Mapping[str, RoleModels], options: Options) -> None:
        super().__init__(())
        choices = {role: choice.bound(options.models) for role, choice in roles.items()}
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


class Failover(Route):
    """A route that moves calls off a model that is down, and back when it answers again.

    `models` are in order of preference. One that is down gets one call every `recheck` seconds.
    The first `equals` of them cost the same, and are ordered by each call's prompt.
    """

    def __init__(self, models: Sequence[Model], recheck: float, equals: int = 1, role: str = "") -> None:
        first = Route(models[0])
        self.composite, self._order = first.composite, (first.current(), *models[1:])
        # Where `as written` leads isn't known, so only the same role with the same models shares its outages.
        own = (role, *map(_place, self._order))
        self._places = {id(model): _place(model) if model._swaps else own for model in self._order}
        self._role = role
        self._equals, self._recheck = equals, recheck
        self._sticky = False
        self._settled: Model | None = None

    def for_run(self) -> Failover:
        """A copy that stays on the first choice that answers it, to keep that provider's prompt cache warm."""
        route = copy.copy(self)
        route._sticky = True
        return route

    def for_prompt(self, opening: Callable[[], bytes]) -> Route:
        if self._equals == 1:
            return self
        route = copy.copy(self)
        route._order = (*by_affinity(self._order[: self._equals], opening()), *self._order[self._equals :])
        return route

    def models(self) -> Sequence[Model]:
        settled = self._settled
        up = self._up(recheck=settled is None)
        # Those that are down come last rather than never: they may be all that is left.
        return sorted(self._order, key=lambda model: (model is not settled, id(model) not in up))

    def current(self) -> Model:
        up = self._up(recheck=False)
        return self._settled or next((model for model in self._order if id(model) in up), self._order[0])

    def pass_over(self, model: Model) -> bool:
        if model is not self._order[0]:
            return True
        # While it is down, an agent may build a client for the fallback, which can't reach it. So it must ask anew.
        return _down.pop(self._places[id(model)], None) is not None

    def claim_call(self) -> bool:
        """Whether a draft is worth a call. While its only endpoint is down, calls shouldn't wait for it to fail."""
        return len(self._order) > 1 or bool(self._up(recheck=True))

    def report(self, model: Model, *, healthy: bool) -> None:
        place = self._places[id(model)]
        if healthy:
            _failures.pop(place, None)
            if _down.pop(place, None) is not None:
                _log.info("%s is answering again.", self._describe(model))
            if self._sticky and model is self.current():
                self._settled = model
            return
        if model is self._settled:
            self._settled = None
        with _lock:
            _failures[place] += 1
            if _failures[place] < _FAILURES_TO_BE_DOWN:
                return
            known, _down[place] = place in _down, time.monotonic()
        if not known:
            instead = "its role's next endpoint" if len(self._order) > 1 else "the strong model"
            _log.warning("%s is failing. Calls go to %s until it recovers.", self._describe(model), instead)

    def _up(self, *, recheck: bool) -> Collection[int]:
        """The ids of the models that are up. With `recheck`, a better one that is due for a try is claimed as well."""
        if not _down:
            return self._places
        up: list[int] = []
        with _lock:
            now = time.monotonic()
            for model in self._order:
                place = self._places[id(model)]
                tried = _down.get(place)
                if tried is None:
                    up.append(id(model))
                elif recheck and not up and now - tried >= self._recheck:
                    _down[place] = now
                    up.append(id(model))
        return up

    def _describe(self, model: Model) -> str:
        if not model._swaps:
            return f"The agent's own model for role {self._role!r}"
        return f"{model.label} at {model.base_url}" if model.base_url else model.label


def _place(model: Model) -> Hashable:
    endpoint = model.endpoint()
    return (model.name, endpoint and endpoint.base_url, model.api_key_env, id(model.instance))
