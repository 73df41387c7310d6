"""Expected answers that another tool wrote as text: lists of answers, and promptfoo's assertions."""

from __future__ import annotations

import ast
import json
import re
from contextlib import suppress
from typing import Any

from rolecast._inputs.datasets.columns import warn
from rolecast._inputs.datasets.sources import Source
from rolecast._inputs.datasets.tables import column_key
from rolecast._util.errors import UsageError

_PLURAL = re.compile(r"(answers|truths|targets|references|aliases)$")
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern})\s*+,?\s*+)++\]")  # numpy prints no commas.
_ASSERTION = re.compile(r"([a-z][a-z\d-]*)(?:(?:\([\d.]+\))?:(.*)|\([\d.]+\))|((?:not-)?(?:is|contains)-[a-z-]+)", re.S)
_CONTAINS = ("contains", "icontains", "contains-any", "icontains-any")


def read_labels(source: Source, column: str, labels: list[Any]) -> list[Any]:
    if column.startswith("__expected"):
        return _from_assertions(source, labels)
    if source.header is None:
        return labels
    lists = list(map(_as_list, labels))
    if _PLURAL.search(column_key(column)):
        return [items or label for items, label in zip(lists, labels, strict=True)]
    if all(lists) and all(isinstance(item, str) for items in lists for item in items):
        raise UsageError(
            f"{source.name}: each cell of {column!r} looks like a list. If any of its items is a right answer, "
            "rename the column to 'answers'. If the whole list is the answer, use JSONL."
        )
    return labels


def _as_list(cell: Any) -> list[Any]:
    """Empty for a cell that isn't one."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return list(json.loads(cell))
        with suppress(ValueError, SyntaxError):
            return list(map(ast.literal_eval, _QUOTED.findall(cell))) if _LIST.fullmatch(cell) else []
    return []


def _from_assertions(source: Source, cells: list[Any]) -> list[Any]:
    """As `assertionFromString` in promptfoo's csv.ts reads them: a cell with no type is the answer itself."""
    labels, containing = [], 0
    for index, cell in enumerate(cells):
        match = _ASSERTION.fullmatch(cell) if isinstance(cell, str) else None
        if match is None:
            labels.append(cell)
            continue
        kind, value = match[1] or match[3], (match[2] or "").strip()
        if kind not in ("equals", *_CONTAINS) or not value or "{{" in value or value.startswith("file://"):
            raise UsageError(
                f"{source.place(index)}: promptfoo's assertion {cell!r:.80} isn't a plain answer. Those that are: "
                f"equals, {', '.join(_CONTAINS)}, each with its text. Rewrite it as one, or rename the column to "
                "'expected' and check its text in a scorer of your own."
            )
        containing += kind in _CONTAINS
        labels.append([item.strip() for item in value.split(",") if item.strip()] if kind.endswith("-any") else value)
    if containing:
        warn(f"{source.name}: its assertions ask only that the output contain the answer. Use score='contains'.")
    return labels
