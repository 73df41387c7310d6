"""A bounded JSON copy of any value, which never enters an object that could hold a key."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import fractions
import itertools
import json
import math
import pathlib
import re
import types
import uuid
from collections import deque
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

# An earlier group wins over a later one. Two filled keys of one group are ambiguous.
ANSWER_KEYS = (
    ("final_answer", "final_response", "final_result"),
    ("answer",),
    ("output", "response", "result", "reply", "generation", "completion", "prediction", "output_text"),
)
# What a copy has in place of an object that it won't enter: <OpenAI object>.
OPAQUE = re.compile(r"<[\w.\[\], ]+ object>")
_COPIED_FIRST = ("final_output", "structured_response", *itertools.chain(*ANSWER_KEYS), "stdout", "messages")
_READABLE = (*_COPIED_FIRST, "chat_message", "choices", "message", "content", "text", "role")
# Names of fields that hold keys, such as x-api-key, client_secret or accessToken, but not max_tokens.
_SECRET = re.compile(
    r"(.*[-_])?(api[-_]?key|authorization|secret([-_]?(access[-_]?)?key)?|password|cookies?|credentials?"
    r"|(private|access|openai|anthropic|gemini)[-_]?key|(access|auth|api|bearer|refresh|session)[-_]?token)",
    re.IGNORECASE,
)
_TRANSPORT_FIELDS = frozenset({"headers", "sdk_http_response", "http_response", "env", "environ"})
_MACHINERY_METHODS = ("invoke", "run", "run_sync", "create", "request", "as_tool", "get_response", "on_messages")
_MACHINERY_NAMES = ("Agent", "Client", "Settings", "Config", "Configuration", "Credentials", "Provider", "Wrapper")
_BY_TEXT = (datetime.timedelta, decimal.Decimal, fractions.Fraction, uuid.UUID, pathlib.PurePath, complex)
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_TEXT = 200_000
_MAX_CHARACTERS = 500_000
_MAX_VALUES = 10_000
_MAX_DEPTH = 30
_CUT = "…"


def as_list(value: Any) -> list[Any]:
    """For what may be given as one item, as several or as None."""
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def fields_of(value: Any) -> Mapping[str, Any]:
    """An SDK's object counts as its fields."""
    return value if type(value) is dict or isinstance(value, Mapping) else getattr(value, "__dict__", {})


def from_json(value: Any) -> Any:
    """The object or list that a text holds. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def decoded(value: Any) -> Any:
    """Exports write JSON as text, some of them twice over. Text that would decode to a number stays text."""
    with suppress(ValueError, RecursionError):
        while isinstance(value, str) and value.startswith(("{", "[", '"')):
            value = json.loads(value)
    return value


def to_text(data: Any, **layout: Any) -> str:
    """Text as it is, None as no text, and the rest as JSON."""
    if data is None or isinstance(data, str):
        return data or ""
    return json.dumps(data, ensure_ascii=False, default=str, **layout)


def nests_deeper(data: object, limit: int) -> bool:
    """Whether parsed JSON or TOML has more than `limit` levels, which code that recurses would fail on."""
    level: list[Any] = [data]
    for _ in range(limit + 1):
        level = [value for value in level if isinstance(value, (list, dict))]
        if not level:
            return False
        level = [item for value in level for item in (value.values() if isinstance(value, dict) else value)]
    return True


def as_data(value: object) -> Any:
    """A copy for the store. It never raises, and the parts that hold the answer are the last to be cut."""
    return _Copier(for_store=True).copy(value, is_answer=True)


def is_placeholder(text: str) -> bool:
    """Whether a copy has this text in place of what it couldn't hold: an object, binary data, or the rest."""
    return text == _CUT or "\ufffd" in text or OPAQUE.fullmatch(text) is not None


def as_whole_data(value: object) -> Any:
    """The same form for scoring: nothing is cut from a text or blanked for its name."""
    if type(value) is str and value.isascii():
        return value
    return _Copier(for_store=False).copy(value, is_answer=True)


class _Copier:
    def __init__(self, *, for_store: bool) -> None:
        self._for_store = for_store
        self._characters = _MAX_CHARACTERS
        self._values = _MAX_VALUES if for_store else 10 * _MAX_VALUES
        self._above: set[int] = set()

    def copy(self, value: Any, *, is_answer: bool = False) -> Any:
        self._values -= 1
        if value is None or value is True or value is False:
            return value
        if type(value) is str:
            return self._text(value)
        if id(value) in self._above or len(self._above) > _MAX_DEPTH:
            return _CUT
        self._above.add(id(value))
        try:
            return self._convert(value, is_answer)
        except Exception:  # A user's property or iterator may raise anything.
            return _opaque(value)
        finally:
            self._above.discard(id(value))

    def _convert(self, value: Any, is_answer: bool) -> Any:
        if type(value) is dict:
            return self._mapping(value)
        if isinstance(value, enum.Enum):
            return self.copy(value.value)
        if isinstance(value, str):
            return self._text(str.__str__(value))
        if isinstance(value, int):
            return int(value) if value.bit_length() < 10_000 else _opaque(value)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(float(value))
        if isinstance(value, (bytes, bytearray)):
            return self._text(value.decode(errors="replace"))
        if isinstance(value, Mapping):
            is_transport = type(value).__name__ in ("_Environ", "Headers", "Cookies", "CaseInsensitiveDict")
            return _opaque(value) if is_transport else self._mapping(value)
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self._mapping(value._asdict())
        if isinstance(value, (list, tuple, deque)):
            return self._items(value)
        if isinstance(value, Set):
            return sorted(self._items(list(itertools.islice(value, _MAX_VALUES))), key=str)
        if isinstance(value, (datetime.date, datetime.time)):
            return value.isoformat()
        if isinstance(value, _BY_TEXT):
            return self._text(str(value))
        if type(value).__module__ == "numpy":
            return self.copy(value.tolist()) if value.size <= _MAX_VALUES else _opaque(value)
        if hasattr(type(value), "__pydantic_root_model__") and value.__pydantic_root_model__:
            return self.copy(value.root)
        # An agent may well be asked for a `ServerConfig`, but elsewhere the name warns of keys.
        is_setup = type(value).__name__.endswith(_MACHINERY_NAMES) and self._for_store
        fields = {} if is_setup and not is_answer else _fields(value)
        return self._mapping(fields) if fields else _opaque(value)

    def _text(self, text: str) -> str:
        if self._for_store:
            room = max(min(self._characters, _MAX_TEXT), 200)
            if len(text) > room:
                text = text[: room // 2] + _CUT + text[-(room // 2) :]
            self._characters -= len(text)
        return text if text.isascii() else _SURROGATE.sub("\ufffd", text)

    def _items(self, items: Any) -> list[Any]:
        copied = []
        for item in reversed(items):  # The last message is the one that matters.
            if self._values <= 0:
                copied.append(_CUT)
                break
            copied.append(self.copy(item))
        return copied[::-1]

    def _mapping(self, mapping: Mapping[Any, Any]) -> dict[str, Any]:
        first = {key: self.copy(mapping[key], is_answer=True) for key in _COPIED_FIRST if key in mapping}
        copied: dict[str, Any] = {}
        for key, item in mapping.items():
            if len(self._above) == 1 and len(copied) < 50:  # One huge field of a state mustn't crowd out the rest.
                self._values, self._characters = max(self._values, 200), max(self._characters, 5_000)
            # Some keys stay past the limit, so that a message is still known for one.
            if self._values <= 0 and len(copied) >= 20:
                copied[_CUT] = _CUT
                break
            name = str(self.copy(key))
            if key in first:
                copied[name] = first[key]
            elif self._for_store and len(name) < 100 and _SECRET.fullmatch(name):
                copied[name] = "<hidden>"
            else:
                copied[name] = self.copy(item) if self._values > 0 or isinstance(item, str) else _CUT
        return copied | first


def _fields(value: Any) -> dict[str, Any]:
    kind = type(value)
    if hasattr(kind, "last_agent") and hasattr(value, "final_output"):  # The Agents SDK's result holds its agents.
        return {"final_output": value.final_output}
    if hasattr(kind, "all_messages"):  # Pydantic AI's holds the run's state.
        return {"final_output": value.output if hasattr(value, "output") else value.data}
    if {"raw", "pydantic"} <= set(getattr(kind, "__pydantic_fields__", ())):  # CrewAI's holds every prompt.
        return {"final_output": value.pydantic or getattr(value, "json_dict", None) or value.raw}
    if hasattr(value, "stdout") and hasattr(value, "returncode"):  # A process's arguments may hold a key.
        return {"stdout": value.stdout, "returncode": value.returncode}
    is_machinery = any(callable(getattr(kind, name, None)) for name in _MACHINERY_METHODS)
    if is_machinery or callable(value) or hasattr(kind, "settings_customise_sources"):
        return {}
    if hasattr(kind, "model_fields"):
        fields = {name: item for name, item in value if item is not None or name in value.model_fields_set}
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value) if field.repr}
    elif kind is types.SimpleNamespace:
        fields = vars(value)
    else:
        return {name: getattr(value, name) for name in _READABLE if not callable(getattr(value, name, callable))}
    return {name: item for name, item in fields.items() if name[0] != "_" and name not in _TRANSPORT_FIELDS}


def _opaque(value: object) -> str:
    return f"<{type(value).__name__} object>"
