"""What can be checked before any money is spent."""

from __future__ import annotations

from collections.abc import Sequence

from rolecast._engine.calls.path import unknown_price
from rolecast._engine.calls.pricing import PriceBook, load_list_prices
from rolecast._engine.domain.integration import Agent
from rolecast._engine.domain.models import Model
from rolecast._engine.search.roles_seen import check_near_twins
from rolecast._engine.search.settings import Settings


def _check_dataset_and_roles(agent: Agent, settings: Settings) -> None:
    if settings.labelled and settings.scorer.check_labels:
        settings.scorer.check_labels(settings.dataset)
    for datapoint in settings.dataset:
        agent.check_input(datapoint.input)
    named = settings.lineup.named_roles()
    agent.check_roles(named)
    patterned = settings.roles.by_role.keys()
    unknown = (role for role in named if role not in patterned)
    check_near_twins(unknown, patterned - set(named), f"Roles with a pattern: {', '.join(patterned)}.")


def check_and_price(agent: Agent, settings: Settings, *, keys_are_here: bool = True) -> PriceBook:
    lineup = settings.lineup
    swapped = lineup.swapped_models()
    judges = [*settings.scorer.models, *(model for each in lineup.strategies.values() for model in each._other_models)]
    judges += agent.harness_models
    _check_dataset_and_roles(agent, settings)
    if keys_are_here and not settings.is_check:
        check_models(agent, swapped, judges)
    load_list_prices()
    prices = PriceBook(settings.prices, (*swapped, *judges))
    for model in (*swapped, *judges):
        # A bare name or an object is priced by the endpoint that it turns out to call.
        if settings.needs_prices and (model.provider or model.base_url) and prices.for_model(model) is None:
            raise unknown_price(model.name, candidate=True)
    return prices


def check_models(agent: Agent, swapped: Sequence[Model], judges: Sequence[Model]) -> None:
    """In the process that will make the calls."""
    for model in (*swapped, *judges):
        model.endpoint()
    for model in swapped:
        agent.check_model(model)
