"""The settings and candidates of a search, and what can be checked before any money is spent."""

from __future__ import annotations

import copy
import difflib
import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolecast._engine.calls.pay import unknown_price
from rolecast._engine.calls.pricing import PriceBook, load_list_prices
from rolecast._engine.calls.roles import declared_roles
from rolecast._engine.calls.volatile import Volatile
from rolecast._engine.domain.integration import Agent, ConversationSetting, Scorer
from rolecast._engine.domain.models import Model, Price, Strategy, as_model
from rolecast._engine.domain.prompts import RolePatterns
from rolecast._engine.domain.records import BASELINE, Datapoint
from rolecast._engine.domain.selector import Candidate, Goal, Limits, Selector, Space, by_role, group_name, roles_in
from rolecast._engine.domain.tools import ToolModes
from rolecast._util.errors import UsageError


class Lineup:
    """The candidates of each role, and the contenders. `models` is a list for every role, or one for each."""

    def __init__(self, models: Any, contenders: Mapping[str, Any]) -> None:
        self.models: dict[str, Model] = {}
        self.roles: dict[str, list[str]] = {}
        """Role to labels. Empty until the roles of a plain list are found."""
        self.for_every_role: list[str] = []
        self.proposing = False
        """No models were given, so they are to be proposed once the baseline has shown today's."""
        self.contenders: dict[str, dict[str, str] | Strategy] = {}
        self._labels: dict[Model, str] = {}
        self._groups: dict[str, str] = {}
        if models is None:  # Only the contenders run.
            pass
        elif not isinstance(models, Mapping):
            self.for_every_role = self._add_all(models, "models")
        elif not models:
            raise UsageError("models is empty. Give a list of models, or a list for each role.")
        else:
            self.set_roles(models)
        for name, contender in contenders.items():
            self.add_contender(name, contender)

    def set_roles(self, models: Mapping[Any, Any]) -> None:
        self.roles = by_role({key: self._add_all(listed, f"models[{key!r}]") for key, listed in models.items()})
        self._groups = {role: group_name(key) for key in models for role in roles_in(key)}

    @property
    def dimensions(self) -> dict[str, list[str]]:
        """`roles` as the space has them: those that share a model are one, under their group's name."""
        return {self._groups.get(role, role): labels for role, labels in self.roles.items()}

    def role_covering(self, role: str) -> str:
        """The searched role that chooses the model of a role's calls: itself, a path above it, or "" for none."""
        while role and role not in self.roles:
            role = role.rpartition("/")[0]
        return role

    def dimension_of(self, role: str) -> str | None:
        role = self.role_covering(role)
        return self._groups.get(role, role) or None

    def labels(self, combo: tuple[int, ...]) -> dict[str, str]:
        """Role to label."""
        chosen = dict(zip(self.dimensions, combo, strict=True))
        return {role: labels[chosen[self._groups.get(role, role)]] for role, labels in self.roles.items()}

    @property
    def strategies(self) -> dict[str, Strategy]:
        return {name: contender for name, contender in self.contenders.items() if isinstance(contender, Strategy)}

    def named_roles(self) -> list[str]:
        combos: list[Mapping[str, object]] = [self.roles]
        for contender in self.contenders.values():
            combos += contender._combos if isinstance(contender, Strategy) else [contender]
        return list(dict.fromkeys(role for combo in combos for role in combo))

    def swapped_models(self) -> list[Model]:
        in_strategies = (model for strategy in self.strategies.values() for model in strategy._swapped_models)
        return [*dict.fromkeys(each for model in self.models.values() for each in model._members), *in_strategies]

    def space(self, prices: PriceBook) -> Space:
        def candidate(label: str) -> Candidate:
            tariff = prices.for_model(self.models[label])
            return Candidate(label, tariff.rates().input, tariff.rates().output) if tariff else Candidate(label)

        candidates = tuple(tuple(map(candidate, labels)) for labels in self.dimensions.values())
        return Space(tuple(self.dimensions), candidates, tuple(self.contenders))

    def add_contender(self, name: object, contender: Any) -> None:
        if not isinstance(name, str) or not name or name == BASELINE:
            raise UsageError(f"A contender can't be named {name!r}. Give it another name.")
        if isinstance(contender, Strategy):
            self.contenders[name] = contender
        elif isinstance(contender, Mapping):
            self.contenders[name] = {role: self._label(model) for role, model in by_role(contender).items()}
        else:
            raise UsageError(
                f"Contender {name!r} must map roles to models, or be a combo file or a cascade; not {contender!r}."
            )

    def _label(self, model: object) -> str:
        """A contender may name a candidate by its label."""
        return model if isinstance(model, str) and model in self.models else self._add(model)

    def _add_all(self, listed: Any, what: str) -> list[str]:
        if isinstance(listed, (set, frozenset)):
            listed = sorted(listed, key=str)
        # Frameworks' model objects are often pydantic models, which are iterable.
        many = isinstance(listed, Iterable) and not isinstance(listed, str) and not hasattr(listed, "model_dump")
        labels: Sequence[str] = [self._add(model) for model in (listed if many else [listed])]
        if not labels:
            raise UsageError(f"{what} is empty. List at least one model, such as 'openai:gpt-5.4-mini'.")
        return list(dict.fromkeys(labels))

    def _add(self, value: object) -> str:
        given = model = as_model(value)
        if given in self._labels:
            return self._labels[given]
        if model.label in self.models:
            if model.instance is None or model.label != model.name:
                raise UsageError(
                    f"Two different models are labelled {model.label!r}. Pass label= to Model to tell them apart."
                )
            model = copy.copy(model)
            temperature = getattr(model.instance, "temperature", None)
            model.label = f"{model.name}(temperature={temperature})"
            if temperature is None or model.label in self.models:
                model.label = f"{model.name} #{sum(other.name == model.name for other in self.models.values()) + 1}"
        self.models[model.label] = model
        self._labels[given] = model.label
        return model.label


@dataclass(kw_only=True)
class Settings:
    """What a search is given. Each value has been checked, and this checks that they fit together."""

    dataset: Sequence[Datapoint]
    labelled: bool
    """Every datapoint has a label."""
    against_today: bool = False
    """Where there is no label, a judge compares each answer with today's."""
    copies_note: str | None
    """Says which rows of the dataset were left out as copies."""
    lineup: Lineup
    roles: RolePatterns
    scorer: Scorer
    baseline: bool
    goal: Goal
    conversation: ConversationSetting | None
    selector: Selector
    priors: Sequence[Any] = ()
    """What `prior=` named, once read. Only the extension that places them knows their type."""
    seed: int
    repeats: int
    holdout: float
    budget: float | None
    """None when there is no cap."""
    runs_per_month: int | None
    prices: Mapping[str, Price]
    limits: Limits
    concurrency: int
    executor: Any
    progress: bool | None
    cache: bool
    cache_days: float
    excerpts: bool
    tools: ToolModes
    volatile: Volatile
    study: str | None
    store: str | os.PathLike[str] | None
    allow_changes: bool
    is_check: bool = False
    """A check tries the models that a search would refuse, to list all that is wrong with them."""
    launch: dict[str, Any] = field(default_factory=dict)
    """What the command line needs to resume the study."""

    def __post_init__(self) -> None:
        if self.goal.max_loss is not None and not self.baseline:
            raise UsageError("Goal's max_loss is measured from the baseline. Leave baseline on, or use tolerance.")
        if self.conversation and (cascade := next(iter(self.lineup.strategies), None)):
            raise UsageError(
                f"The contender {cascade!r} would start a conversation again, which production can't do. Leave it out."
            )
        if self.holdout and (held := sum(map(self.held_out, self.dataset))) in (0, len(self.dataset)):
            raise UsageError(
                f"holdout={self.holdout} sets aside {held} of the {len(self.dataset)} datapoints, as membership "
                f"goes by content. {'Lower' if held else 'Raise'} it, or add datapoints."
            )

    @property
    def store_folder(self) -> Path | None:
        return None if self.store is None else Path(self.store).expanduser().absolute()

    @property
    def needs_prices(self) -> bool:
        is_capped = self.budget is not None or self.limits.dollars is not None
        return (is_capped or self.goal.weighs_cost) and not self.is_check

    def held_out(self, datapoint: Datapoint) -> bool:
        """By content, so that it never changes as the dataset grows, and exact duplicates stay together."""
        if not self.holdout:
            return False
        digest = hashlib.sha256(datapoint.id.partition("-")[0].encode()).digest()
        return int.from_bytes(digest[:8]) / 2**64 < self.holdout


def check_near_twins(unknown: Iterable[str], spare: Collection[str], listing: str) -> None:
    """Raise if a name that nothing confirms is nearly that of a role which the search doesn't name."""
    for role in unknown:
        others = [other for other in spare if _stem(other) != _stem(role)]
        if role not in declared_roles and (near := difflib.get_close_matches(role, others, n=1, cutoff=0.8)):
            raise UsageError(f"No role {role!r}. Did you mean {near[0]!r}? {listing}")


def _stem(role: str) -> str:
    """`solver_1` and `solver_2` are siblings, not misspellings of each other."""
    return role.rstrip("0123456789")


def _check_dataset_and_roles(agent: Agent, settings: Settings) -> None:
    labelled = [point for point in settings.dataset if settings.labelled or point.expected is not None]
    if labelled and settings.scorer.check_labels:
        settings.scorer.check_labels(labelled)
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
