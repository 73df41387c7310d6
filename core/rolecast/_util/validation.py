"""Checks users' data with pydantic, and words what is wrong as a `UsageError`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, WrapValidator, model_validator
from pydantic_core import PydanticCustomError

from rolecast._util.errors import UsageError, check_keys, shown
from rolecast._util.text import one_line

_EXPECTED = {
    "string_type": "text in quotes",
    "bool_type": "true or false, without quotes",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
}


class Table(BaseModel):
    """A table that people write. Values aren't converted, and an unknown key is refused with the nearest known one."""

    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_first(cls, data: Any) -> Any:
        if isinstance(data, dict):
            cls.check_table(data)
        return data

    @classmethod
    def check_table(cls, data: dict[Any, Any]) -> None:
        """Sees the table as written, before its values are checked."""
        check_keys(data, cls.model_fields)


def validate(kind: Any, data: object, name: str = "") -> Any:
    """`data` as a `kind`. `name` is what errors call it. A validator's own `UsageError` passes unchanged."""
    try:
        return TypeAdapter(kind).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]  # Not the error's own text, which quotes the data.
    details = first.get("ctx", {})
    if isinstance(own := details.get("error"), UsageError):
        raise own
    steps = [str(step) for step in (name, *first["loc"]) if step != ""]
    place = one_line(f"A name in {'.'.join(steps[:-2])}" if steps[-1:] == ["[key]"] else ".".join(steps) or "It")
    if expected := details.get("description") or _EXPECTED.get(first["type"]):
        raise UsageError(f"{place} must be {expected}, not {shown(first['input'])}.")
    if first["type"] == "missing":
        raise UsageError(f"{place} is missing.")
    raise UsageError(f"{place}: {one_line(str(own or first['msg']))}.") from own


def expecting(description: str, *, refusing: tuple[object, ...] = ("", [])) -> WrapValidator:
    """Ends an `Annotated` type, such as a union, to say what it takes. By default it also refuses empty values."""

    def check(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            if value not in refusing:
                return handler(value)
        except ValidationError:
            pass
        raise PydanticCustomError("expected", "{description}", {"description": description})

    return WrapValidator(check)
