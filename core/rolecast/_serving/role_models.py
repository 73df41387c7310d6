"""What one role may call, and how a mapping or a combo file writes that."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import JsonValue

from rolecast._engine.domain.adaptation import CHANGES, Adaptation
from rolecast._engine.domain.composite import Composite
from rolecast._engine.domain.model_data import MODEL_OPTIONS, label_in, members_data, model_from_data, price_from_data
from rolecast._engine.domain.models import Model, as_model
from rolecast._engine.domain.shared_roles import by_role
from rolecast._serving.escalation.data import candidate_from_data, escalation_table
from rolecast._util.checks import shown
from rolecast._util.errors import UsageError, did_you_mean, located
from rolecast._util.plain_data import as_list
from rolecast._util.validation import Table, check_keys, validate

_MODEL_KEYS = ("model", "object", *MODEL_OPTIONS, "adaptations")
_BACKUP_KEYS = ("endpoints", "fallbacks")
_NOT_SETTINGS = ("model", "stream")
"""No adaptation may change these, as they decide who is billed and how the answer is read."""


class RoleModels(NamedTuple):
    """The models that one role may call."""

    endpoints: tuple[Model, ...]
    """The role's model, wherever it is served."""
    fallbacks: tuple[Model, ...] = ()

    @property
    def models(self) -> tuple[Model, ...]:
        return self.endpoints + self.fallbacks


@dataclass(frozen=True)
class Unbound:
    """Stands in a `Model` for a framework's object, of which a file holds only the label."""

    model: str


def read_roles(roles: object) -> dict[str, RoleModels]:
    if not isinstance(roles, Mapping):
        example = {"planner": "openai:gpt-5-mini"}
        raise UsageError(f"A combo maps each role to a model, as in {example}; not {shown(roles)}.")
    choices = {}
    for role, given in by_role(roles).items():
        with located(f"Role {role!r}"):
            choices[role] = _read_role(given)
            first, *others = choices[role].models
            if any(isinstance(model, Composite) for model in others):
                raise UsageError("An escalation can have fallbacks, but can't be one. Put it first, or name a model.")
            strong = first.to if isinstance(first, Composite) else first
            if others and not all(model._swaps for model in (strong, *others)):
                raise UsageError("'as written' can't have endpoints or fallbacks, or be one. Name the model instead.")
    return choices


def _read_role(given: Any) -> RoleModels:
    if isinstance(given, (list, tuple)):
        if not given:
            raise UsageError("its list of models is empty. Name a model, or leave the role out to run it as written.")
        first, *others = map(_read_model, given)
        same = [model for model in others if is_endpoint_of(model, first)]
        return RoleModels((first, *same), tuple(model for model in others if model not in same))
    if (table := escalation_table(given)) is not None:
        fallbacks = tuple(map(_read_model, as_list(table.pop("fallbacks", None))))
        return RoleModels((_read_model(table),), fallbacks)
    if not isinstance(given, Mapping):
        return RoleModels((_read_model(given),))
    _check_keys(given, _MODEL_KEYS + _BACKUP_KEYS)
    first = _read_model({key: value for key, value in given.items() if key in _MODEL_KEYS})
    endpoints = (_read_endpoint(each, first) for each in as_list(given.get("endpoints")))
    return RoleModels((first, *endpoints), tuple(map(_read_model, as_list(given.get("fallbacks")))))


def is_endpoint_of(model: Model, first: Model) -> bool:
    """In a role's list of models, the others are fallbacks."""
    return (model.id, model.params) == (first.id, first.params)


def endpoint_table(given: Any) -> Any:
    """An endpoint may be written as only an address, or as only a model's name."""
    return {"base_url" if "://" in given else "model": given} if isinstance(given, str) else given


def _read_endpoint(given: Any, first: Model) -> Model:
    """Another place that serves the role's model, so it has the same name and parameters unless it says otherwise."""
    given = endpoint_table(given)
    if isinstance(given, Mapping) and "object" not in given and isinstance(given.get("model", ""), str):
        given = {"model": first.name, "params": first.params, "prompt_cache": first.prompt_cache, **given}
    return _read_model(given)


def _read_model(given: Any) -> Model:
    if escalation_table(given) is not None:
        return candidate_from_data(given, _read_model)
    if given is None or isinstance(given, (bool, int, float)):
        raise UsageError(f"a model is a name like 'openai:gpt-5-mini', not {given!r}. If that is its name, quote it.")
    if not isinstance(given, Mapping):
        return as_model(given)
    _check_keys(given, _MODEL_KEYS)
    settings = dict(given)
    if "object" in settings:
        label, price = settings.pop("object"), settings.pop("price", None)
        if settings or not isinstance(label, str):
            raise UsageError("`object` is the label of a model object, as text, and only `price` may go with it.")
        return Model(Unbound(label), price=None if price is None else price_from_data(price))
    if "model" not in settings:
        raise UsageError("it names no model. Add one, as in `model: openai:gpt-5-mini`.")
    name = settings.pop("model")
    if not isinstance(name, str):
        model = _read_model(name)
        if settings:
            raise UsageError(f"set {', '.join(settings)} on {model.label} itself, or give the model by name.")
        return model
    adaptations = tuple(map(_read_adaptation, as_list(settings.pop("adaptations", None))))
    model = model_from_data({"name": name, **settings})
    model.adaptations = adaptations
    return model


class _AdaptationTable(Table):
    change: str
    setting: str = ""
    value: JsonValue = None
    when: str = ""


def _read_adaptation(data: object) -> Adaptation:
    with located("An adaptation"):
        adaptation = Adaptation(**vars(validate(_AdaptationTable, data)))
        name, setting, value, _ = adaptation
        if (change := CHANGES.get(name)) is None:
            raise UsageError(
                f"There is no change {name!r}.{did_you_mean(name, CHANGES)} Changes: {', '.join(CHANGES)}."
            )
        if "{setting}" in change.words and (not setting or setting in _NOT_SETTINGS):
            raise UsageError(f"{name} needs a `setting`, such as temperature, not {shown(setting)}.")
        if change.value is int and not (type(value) is int and value > 0):
            raise UsageError(f"{name} needs a `value` that is a number of tokens, not {shown(value)}.")
        if change.value and (value is None or not isinstance(value, change.value)):
            raise UsageError(f"{name} needs a `value`{' that is a name' * (change.value is str)}, not {shown(value)}.")
    return adaptation


def _check_keys(given: Mapping[Any, Any], known: tuple[str, ...]) -> None:
    hints = {"name": " Did you mean 'model'?"}
    check_keys(given, known, hints.get, otherwise=" A request's parameters go in params.")


def role_table(label: str, model: Mapping[str, Any], adaptations: Mapping[str, Sequence[Adaptation]]) -> dict[str, Any]:
    """A role's table for a model as the store holds it. `adaptations` are the study's, by label."""
    if model.get("object"):
        return {"object": label, **({"price": model["price"]} if "price" in model else {})}
    settings = {key: value for key, value in model.items() if key not in ("name", "label")}
    if "drafts" in model:
        *drafts, to = (role_table(label_in(each), each, adaptations) for each in members_data(model))
        return settings | {"drafts": drafts, "to": to, "label": label}
    if model_from_data({"name": model["name"], **settings}).label != label:
        settings["label"] = label
    for adaptation in adaptations.get(label, ()):
        table = {name: value for name, value in adaptation._asdict().items() if value not in ("", None)}
        settings.setdefault("adaptations", []).append(table)
    return {"model": model["name"], **settings}


def bind(choice: RoleModels, objects: Mapping[str, Any]) -> RoleModels:
    """The choice with each model whose label is in `objects` replaced."""

    def bound(model: Model) -> Model:
        if model.label not in objects:
            if isinstance(model, Composite):
                return model._with_models(bound)
            if isinstance(model.instance, Unbound):
                raise UsageError(
                    f"{model.label!r} is a model object, of which only the label was kept. "
                    f"Pass it again: rolecast.use(..., models={{{model.label!r}: the_object}})."
                )
            return model
        given = copy.copy(as_model(objects[model.label]))
        if isinstance(model.instance, Unbound):
            given.label, given.price = model.label, given.price or model.price
        return given

    return RoleModels(tuple(map(bound, choice.endpoints)), tuple(map(bound, choice.fallbacks)))
