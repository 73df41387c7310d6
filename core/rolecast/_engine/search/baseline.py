"""The first runs of the agent as written, which show each role's model and price every combo before it is tried."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.domain.models import AS_WRITTEN, Model
from rolecast._engine.domain.records import Call, Trial
from rolecast._engine.domain.selector import Baseline
from rolecast._engine.search.lineup import Lineup

FIRST_RUNS = 3


def describe_baseline(trials: Sequence[Trial], lineup: Lineup, prices: PriceBook) -> Baseline:
    by_role: dict[str, list[Call]] = {role: [] for role in lineup.dimensions}
    for call in (call for trial in trials for call in trial.calls):
        if call.kind == "chat" and not call.scoring and call.error is None and (role := lineup.dimension_of(call.role)):
            by_role[role].append(call)

    def per_run(costs: Iterable[float | None]) -> float | None:
        listed = list(costs)
        return None if None in listed or not listed else sum(filter(None, listed)) / len(trials)

    def with_model(model: Model, calls: list[Call]) -> float | None:
        if model == AS_WRITTEN:
            return per_run(call.cost for call in calls)
        tariff = prices.for_model(model)
        return per_run(tariff.cost(call.usage) if tariff else None for call in calls)

    models = {role: [lineup.models[label] for label in labels] for role, labels in lineup.dimensions.items()}
    return Baseline(
        tuple(_own_candidate(models[role], calls) for role, calls in by_role.items()),
        tuple(per_run(call.cost for call in calls) for calls in by_role.values()),
        tuple(tuple(with_model(model, calls) for model in models[role]) for role, calls in by_role.items()),
    )


def _own_candidate(models: Sequence[Model], calls: Sequence[Call]) -> int | None:
    if AS_WRITTEN in models:
        return models.index(AS_WRITTEN)
    called = {call.model for call in calls}
    return next((i for i, model in enumerate(models) if called == {model.id} and not model.params), None)
