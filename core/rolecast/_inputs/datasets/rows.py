"""From rows of any shape to inputs and their expected answers."""

from __future__ import annotations

import ast
import dataclasses
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from rolecast._inputs.datasets.columns import (
    Choice,
    ExpectedColumns,
    InputColumns,
    choose_columns,
    column_names,
    is_usual,
)
from rolecast._inputs.datasets.files import Source, warn
from rolecast._inputs.datasets.picks import Pick, fill
from rolecast._inputs.datasets.tables import UNCALCULATED, column_key
from rolecast._util.errors import UsageError

_SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!", "#SPILL!", "#CALC!", UNCALCULATED}
)

_PLURAL = re.compile(r"(answers|truths|targets|references|aliases)$")
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
# ['Paris', "Paris, France"]
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern})\s*+,?\s*+)++\]")  # numpy prints no commas.
# A type and its text, as in "contains: Paris" or "similar(0.8): Paris", or a type alone, as in "is-json".
_ASSERTION = re.compile(r"([a-z][a-z\d-]*)(?:(?:\([\d.]+\))?:(.*)|\([\d.]+\))|((?:not-)?(?:is|contains)-[a-z-]+)", re.S)
_CONTAINS = ("contains", "icontains", "contains-any", "icontains-any")


class Split(NamedTuple):
    inputs: list[Any]
    labels: list[Any] | None
    choice: Choice | None = None
    """None where rows have no columns."""


def split_rows(source: Source, input: InputColumns, expected: ExpectedColumns) -> Split:
    if not source.rows:
        raise UsageError(f"{source.name} has no datapoints. Add at least one row with an input.")
    names = [*column_names(input), *column_names(expected)]
    rows = [row if type(row) is dict else _as_record(row, bool(names)) for row in source.rows]
    shapes = [_shape(source, index, row) for index, row in enumerate(rows)]
    if (odd := next((index for index, shape in enumerate(shapes) if shape != shapes[0]), None)) is not None:
        raise UsageError(
            f"{source.place(odd)}: this row is {shapes[odd]}, but {source.position(0)} is {shapes[0]}. "
            "Give all rows one form."
        )
    labels: list[Any] | None
    choice = None
    if isinstance(rows[0], Mapping):
        inputs, labels, choice = _from_records(source, rows, input, expected)
    elif names:
        raise UsageError(f"{source.name} has no column {names[0]!r}: each row is {shapes[0]}. Leave the name out.")
    elif shapes[0] == "a pair":
        inputs, labels = [row[0] for row in rows], None if expected is False else [row[1] for row in rows]
    else:
        inputs, labels = rows, None
    for index, value in enumerate(inputs):
        if _is_blank(value):
            raise UsageError(f"{source.place(index)}: the input is missing. Fill it in, or remove the row.")
    if labels is None and expected is None and all(map(_ends_with_reply, inputs)):  # Chat fine-tuning's format.
        choice = choice and dataclasses.replace(choice, labels=choice.inputs)
        return Split([chat[:-1] for chat in inputs], [chat[-1]["content"] for chat in inputs], choice)
    labels = labels and _complete(source, labels, named=bool(expected))
    if choice and choice.labels and labels is None:
        choice = Choice(choice.inputs, None, [*choice.labels.columns, *choice.left_out])
    return Split(inputs, labels, choice)


def _as_record(row: Any, has_names: bool) -> Any:
    """A mapping for an object that holds an example (LangSmith's, a named tuple). Any other object is an input."""
    if isinstance(row, (str, Mapping)):
        return row
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        fields = row._asdict()
        return fields if has_names or any(map(is_usual, fields)) else row
    if dataclasses.is_dataclass(row):
        fields = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    else:
        fields = getattr(row, "__dict__", {})
    is_example = "inputs" in fields or sum(map(is_usual, fields)) > 1
    return fields if fields and (has_names or is_example) else row


def _shape(source: Source, index: int, row: Any) -> str:
    if isinstance(row, Mapping):
        return "a dict"
    if not isinstance(row, (list, tuple)) or (row and all(map(_is_message, row)) and isinstance(row, list)):
        return "a bare input"
    if len(row) != 2:
        raise UsageError(
            f"{source.place(index)}: a pair is (input, expected), but this row has {len(row)} values. "
            "If they are one input, write it as {'input': [...]}."
        )
    return "a pair"


def _is_message(value: Any) -> bool:
    if isinstance(value, Mapping):
        return "content" in value and ("role" in value or "type" in value)
    return hasattr(value, "content") or (isinstance(value, tuple) and value[:1] in (("system",), ("user",), ("human",)))


def _ends_with_reply(chat: Any) -> bool:
    last = chat[-1] if isinstance(chat, list) and len(chat) > 1 else None
    return isinstance(last, Mapping) and last.get("role") == "assistant" and bool(last.get("content"))


def _from_records(source: Source, rows: list[Any], input: InputColumns, expected: ExpectedColumns) -> Split:
    columns = source.header
    if columns is None:
        rows, columns = _spelled_alike(rows)
    choice = choose_columns(source, columns, rows, input, expected)
    inputs, labels = choice.inputs, choice.labels
    is_bare = input is None and labels is None and inputs.as_dict and list(inputs.paths) == columns
    taken = rows if is_bare and source.in_memory else _take(source, rows, inputs)
    answers = _take(source, rows, labels) if labels else None
    if labels and answers and not labels.as_dict:
        answers = read_labels(source, labels.names[0], answers)
    return Split(taken, answers, choice)


def _spelled_alike(rows: list[Any]) -> tuple[list[Any], list[Any]]:
    """The rows and their columns, with `Answer` in one row and `answer` in another as one column."""
    first: dict[str, Any] = {}
    names = dict.fromkeys(name for row in rows for name in row)
    spelling = {name: first.setdefault(column_key(name), name) for name in names}
    if len(first) < len(names):
        respelled = [{spelling[name]: value for name, value in row.items()} for row in rows]
        if all(len(new) == len(old) for new, old in zip(respelled, rows, strict=True)):
            return respelled, list(first.values())
    return rows, list(names)


def _take(source: Source, rows: list[Any], pick: Pick) -> list[Any]:
    values = [pick.take(row) for row in rows]
    if pick.as_dict:
        for name, path in pick.paths.items():
            if len(path) > 1 and all(value[name] is None for value in values):
                raise UsageError(f"{source.name} has nothing at {'.'.join(path)!r} in any row. Check the name.")
        values = [None if all(map(_is_blank, value.values())) else value for value in values]
    if pick.template is not None:
        values = [value and fill(pick.template, value) for value in values]
    if source.header is None:
        return values
    for index, row in enumerate(rows):
        for column in pick.columns:
            if isinstance(row[column], str) and row[column] in _SPREADSHEET_ERRORS:
                fault = (
                    "a formula whose result wasn't saved. Open the workbook in a spreadsheet program, and save it."
                    if row[column] == UNCALCULATED
                    else f"the spreadsheet error {row[column]}. Fix the cell, or remove the row."
                )
                raise UsageError(f"{source.place(index)}: {column!r} holds {fault}")
    return [None if value == "" else value for value in values]


def _complete(source: Source, labels: list[Any], *, named: bool) -> list[Any] | None:
    if all(map(_is_blank, labels)):
        if named:
            raise UsageError(f"{source.name}: the column named by expected= is empty in every row. Check the name.")
        if source.header is not None:
            warn(f"{source.name} is read as having no labels, because its column of expected answers is empty.")
        return None
    if missing := [index for index, label in enumerate(labels) if _is_missing(label)]:
        others = f" ({len(missing):,} rows have none)" if len(missing) > 1 else ""
        raise UsageError(
            f"{source.place(missing[0])}: the expected answer is missing{others}. Fill it in or remove the row, "
            "or pass expected=False to compare with the baseline's outputs instead."
        )
    return labels


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else _is_missing(value)


def read_labels(source: Source, column: str, labels: list[Any]) -> list[Any]:
    """Expected answers that another tool wrote as text: lists of answers, and promptfoo's assertions."""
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
