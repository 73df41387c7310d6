"""A `Model` as JSON data, for the store, combo files and the config file."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from rolecast._engine.domain.composite import Composite
from rolecast._engine.domain.models import Model, Price
from rolecast._util.checks import shown
from rolecast._util.errors import UsageError, located
from rolecast._util.validation import check_keys

MODEL_OPTIONS = tuple(inspect.signature(Model).parameters)[1:]
"""What a model's table may hold beside its name, wherever it is written."""


def model_to_data(model: Model) -> dict[str, Any]:
    """The arguments that were given. A framework's model object is only named: `object` is true."""
    if isinstance(model, Composite):
        members = {"drafts": list(map(model_to_data, model.drafts)), "to": model_to_data(model.to)}
        return {"name": model.label, **members, **model._options()} | ({"object": True} if is_object(model) else {})
    data = {"name": model.name, "object": model.instance is not None}
    data |= {option: getattr(model, option) for option in MODEL_OPTIONS}
    data["price"], data["replicas"] = model.price and price_to_data(model.price), list(model.replicas)
    if model.label == model.name:
        del data["label"]
    return {key: value for key, value in data.items() if value}


def is_object(model: Model) -> bool:
    """Whether it is, or holds, something that can't be written as data."""
    has_code = isinstance(model, Composite) and bool(model._code)
    return has_code or any(each.instance is not None for each in model._members)


def members_data(data: Mapping[str, Any]) -> list[Any]:
    """The data of each model in a candidate's."""
    return [*data["drafts"], data["to"]] if "drafts" in data else [data]


def label_in(data: Mapping[str, Any]) -> str:
    return str(data.get("label", data["name"]))


def price_to_data(price: Price) -> dict[str, Any]:
    return {key: value for key, value in dataclasses.asdict(price).items() if value is not None and value is not False}


def model_from_data(data: object) -> Model:
    if isinstance(data, str):
        return Model(data)
    if not isinstance(data, Mapping) or not isinstance(data.get("name"), str):
        options = ", ".join(MODEL_OPTIONS)
        raise UsageError(f"A model is a name or a table with a name and any of {options}; not {shown(data)}.")
    with located(f"Model {data['name']}"):
        check_keys(data, ("name", *MODEL_OPTIONS))
        price = None if data.get("price") is None else price_from_data(data["price"])
    return Model(**{**data, "price": price})


def price_from_data(data: object) -> Price:
    """`Price` checks the values."""
    if isinstance(data, Price):
        return data
    names = [field.name for field in dataclasses.fields(Price)]
    check_keys(data if isinstance(data, Mapping) else (), names)
    if not isinstance(data, Mapping) or not {"input", "output"} <= data.keys():
        others = ", ".join(names[2:])
        raise UsageError(f"A price must be a table with input and output, and any of {others}; not {shown(data)}.")
    return Price(**data)
