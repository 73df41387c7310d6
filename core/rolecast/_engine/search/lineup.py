"""The models and contenders of a search, each under a label of its own."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.domain.models import Model, as_model
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.shared_roles import by_role, group_name, roles_in
from rolecast._engine.domain.space import Candidate, Space
from rolecast._engine.domain.strategy import Strategy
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
            raise UsageError(f"{what} is empty. List at least one model, such as 'openai:gpt-5-mini'.")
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
