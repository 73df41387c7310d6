"""Routes that move a role's calls off an endpoint that is down, and back when it answers again."""

from __future__ import annotations

import copy
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence

from rolecast._engine.calls.scope import Route, by_affinity
from rolecast._engine.domain.models import Model

_FAILURES_TO_BE_DOWN = 3  # Healthy providers drop a call now and then.
_log = logging.getLogger("rolecast")
_lock = threading.Lock()
# For the whole process, so that a `use()` per request, or each combo of a router, needn't find an outage for itself.
_down: dict[Hashable, float] = {}
"""When each endpoint that is down was last tried."""
_failures: Counter[Hashable] = Counter()
"""How many calls each endpoint has failed since it last answered."""


class Failover(Route):
    """A route over models in order of preference. One that is down gets one call every `recheck` seconds.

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


def draft_route(model: Model, recheck: float) -> Failover:
    replicas = model._at_each_replica()
    return Failover(replicas, recheck, len(replicas))


def _place(model: Model) -> Hashable:
    endpoint = model.endpoint()
    return (model.name, endpoint and endpoint.base_url, model.api_key_env, id(model.instance))
