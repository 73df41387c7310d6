"""Where a value is in a row: in one column, in several that make a dict, or in a template's."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_FIELD = re.compile(r"""\{([^{}"'\n]+)\}""")


@dataclass(frozen=True)
class Pick:
    """Takes a value from a row, by the paths to its parts."""

    paths: dict[str, tuple[Any, ...]]
    as_dict: bool = False
    template: str | None = None
    """Text into which that dict's values go."""

    @classmethod
    def of(cls, *columns: Any) -> Pick:
        return cls({name: (name,) for name in columns}, as_dict=len(columns) > 1)

    def take(self, row: Mapping[Any, Any]) -> Any:
        values = {}
        for name, path in self.paths.items():
            value: Any = row
            for step in path:
                value = value.get(step) if isinstance(value, Mapping) else None
            values[name] = value
        return values if self.as_dict else value

    @property
    def columns(self) -> list[Any]:
        return [path[0] for path in self.paths.values()]

    @property
    def names(self) -> list[str]:
        return [".".join(map(str, path)) for path in self.paths.values()]


def fields_in(template: object) -> list[str]:
    """The names in braces. Other braces, such as those of JSON, are text."""
    return list(dict.fromkeys(_FIELD.findall(template))) if isinstance(template, str) else []


def fill(template: str, values: Mapping[str, Any]) -> str:
    return _FIELD.sub(lambda field: _as_text(values[field[1]]), template)


def _as_text(value: Any) -> str:
    if isinstance(value, (list, dict)):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)
