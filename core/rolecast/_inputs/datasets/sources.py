"""Files and in-memory collections, brought to one form: rows that know where they came from."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rolecast._inputs.datasets.columns import USUAL_NAMES, is_usual
from rolecast._inputs.datasets.files import (
    MAX_ROWS,
    Source,
    check_distinct,
    check_rows,
    item_lines,
    read_json,
    read_parquet,
    warn,
)
from rolecast._inputs.datasets.tables import Table, column_key, read_table
from rolecast._inputs.datasets.traces.formats import format_of
from rolecast._inputs.datasets.workbooks import read_sheet
from rolecast._util.errors import UsageError

_WRAPPERS = ("data", "examples", "rows", "items", "records", "cases", "samples", "dataset", "tests", "evals")
_JSON_COLUMNS = ("inputs", "outputs", "referenceoutputs", "messages")
# evals.xlsx, or with a sheet, evals.xlsx#March.
_WORKBOOK = re.compile(r"(.*\.xls[xm])(?:#([^/\\]+))?", re.IGNORECASE)
_SUFFIXES = ".csv, .tsv, .jsonl, .json, .xlsx or .parquet"
_ADVICE = {
    ".xls .xlsb .ods .numbers .gsheet": "Open it, and save or export it as .xlsx.",
    ".gz .zip .bz2 .xz .zst .tar .7z": "Unpack it first.",
    ".yaml .yml": "Load it with yaml.safe_load and pass its rows, or convert it to JSON.",
    ".arrow .feather .pkl .pickle": "Load it with the library that wrote it, and pass the table.",
    ".md .docx .pdf .html": "Copy its table into a spreadsheet, and save that.",
}
_OTHER_ADVICE = "Rename it if it is one of those, or load it yourself and pass its rows."


def from_file(path: Path, names: list[str]) -> Source:
    """`names` are the columns that the user asked for."""
    suffix, known = path.suffix.lower(), [*USUAL_NAMES, "turns", "goal", *names]
    if workbook := _WORKBOOK.fullmatch(str(path)):
        title, table = read_sheet(Path(workbook[1]), workbook[2], known)
        return _from_table(f"{workbook[1]}#{title}", table, names, unit="row")
    if suffix in (".csv", ".tsv", ".tab", ".txt"):
        return _from_table(str(path), read_table(path, known), names, unit="line")
    if suffix in (".json", ".jsonl", ".ndjson"):
        return _out_of_wrappers(_from_json(path), names)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file that ends in {_SUFFIXES}, or load it and pass its rows.")
    if suffix in (".parquet", ".pq"):
        return _out_of_wrappers(Source(str(path), read_parquet(path)), names)
    advice = next((advice for suffixes, advice in _ADVICE.items() if suffix in suffixes.split()), _OTHER_ADVICE)
    raise UsageError(f"Can't read {path}: a dataset file ends in {_SUFFIXES}. {advice}")


def from_memory(rows: Any) -> Source:
    name = "The dataset"
    if isinstance(rows, Mapping):
        rows = _unwrap(name, rows)[1]
    if isinstance(rows, (str, bytes, set, frozenset)) or not (isinstance(rows, Iterable) or hasattr(rows, "columns")):
        raise UsageError(
            f"A dataset is a path, a list of pairs, dicts or inputs, or a DataFrame, not {type(rows).__name__}."
        )
    if hasattr(rows, "__len__"):
        check_rows(name, len(rows))
    if hasattr(rows, "columns") and hasattr(rows, "notna"):  # pandas
        columns, cells = list(rows.columns), rows.astype(object).where(rows.notna(), None)
        check_distinct(name, columns)
        rows = cells.itertuples(index=False, name=None)
        if columns != [0, 1]:  # Those are a frame made from pairs.
            rows = (dict(zip(columns, map(_unboxed, row), strict=True)) for row in rows)
    elif export := getattr(rows, "to_dicts", None) or getattr(rows, "to_pylist", None) or getattr(rows, "tolist", None):
        rows = export()  # polars, Arrow, numpy
    taken = list(itertools.islice(rows, MAX_ROWS + 1))
    check_rows(name, len(taken))
    return Source(name, taken, in_memory=True)


def _unboxed(cell: Any) -> Any:
    return cell.tolist() if type(cell).__module__ == "numpy" else cell


def _from_table(name: str, table: Table, names: list[str], unit: str) -> Source:
    if len(table.rows) > 2 and _is_total(table.rows[-1].cells):
        warn(f"{name}, {unit} {table.rows.pop().line}: this row is left out, as it looks like a spreadsheet's total.")
    rows: list[dict[str, Any]] = [dict(zip(table.header, row.cells, strict=True)) for row in table.rows]
    dotted = {column_key(name.partition(".")[0]) for name in names if "." in name}
    for column in set(table.header):
        if column_key(column) in (*_JSON_COLUMNS, *dotted) and all(row[column][:1] in "{[" for row in rows):
            with contextlib.suppress(ValueError, RecursionError):  # Then the column is text after all.
                values = [json.loads(row[column]) if row[column] else "" for row in rows]
                for row, value in zip(rows, values, strict=True):
                    row[column] = value
    return Source(name, rows, [row.line for row in table.rows], table.header, unit=unit, unnamed=table.unnamed)


def _is_total(cells: list[str]) -> bool:
    first, *figures = filter(None, cells)
    is_named = column_key(first) in ("total", "totals", "grandtotal", "sum", "average")
    return is_named and bool(figures) and not any(character.isalpha() for character in "".join(figures))


def _from_json(path: Path) -> Source:
    text, values = read_json(path)
    if len(values) == 1:
        value, key, rows = values[0][1], None, None
        is_lines = path.suffix.lower() != ".json"
        if isinstance(value, list) and (not is_lines or all(isinstance(item, dict) for item in value)):
            rows = value
        elif isinstance(value, dict) and not is_lines and not _is_row(value):
            key, rows = _unwrap(str(path), value)
        if rows is not None:
            check_rows(path, len(rows))
            return Source(str(path), rows, item_lines(path, text, key, rows) if key or rows is value else None)
    return Source(str(path), [value for _, value in values], [line for line, _ in values])


def _out_of_wrappers(source: Source, names: list[str]) -> Source:
    """Rows such as OpenAI's `{"item": {…}}`, with the one dict that holds the columns spread out."""
    first = source.rows[0] if source.rows else None
    if not isinstance(first, dict) or format_of(first):
        return source
    wanted = {column_key(name.partition(".")[0]) for name in names or USUAL_NAMES}
    wrappers = [key for key, value in first.items() if isinstance(value, dict) and wanted & {*map(column_key, value)}]
    if len(wrappers) != 1 or wanted & {*map(column_key, first)} or any(map(is_usual, first)):
        return source
    (key,) = wrappers
    if not all(isinstance(row, dict) and isinstance(row.get(key), dict) for row in source.rows):
        return source
    return replace(source, rows=[{name: row[name] for name in row if name != key} | row[key] for row in source.rows])


def _is_row(value: Mapping[Any, Any]) -> bool:
    return any(is_usual(name) and isinstance(item, str) for name, item in value.items()) and not any(
        isinstance(value.get(name), list) for name in _WRAPPERS
    )


def _unwrap(name: str, value: Mapping[Any, Any]) -> tuple[str | None, Any]:
    """The rows in a mapping, and the key that they are under: `{"data": rows}`, or a list for each column."""
    if format_of(value):  # One trace, whose lists are its own.
        return None, [value]
    lists = {
        key: item for key, item in value.items() if isinstance(item, Iterable) and not isinstance(item, (str, dict))
    }
    wrappers = [key for key in lists if column_key(key) in _WRAPPERS]
    if len(wrappers) == 1 and isinstance(value.get("columns"), list):  # pandas' orient="split"
        return None, [dict(zip(value["columns"], row, strict=False)) for row in value[wrappers[0]]]
    if len(wrappers) == 1 or len(lists) == 1:
        key = (wrappers or list(lists))[0]
        return key, lists[key]
    if any(map(is_usual, value)):
        if len(lists) == len(value):
            columns = [list(column) for column in lists.values()]
            if len({len(column) for column in columns}) > 1:
                lengths = ", ".join(f"{key!r} has {len(column)}" for key, column in zip(lists, columns, strict=True))
                raise UsageError(f"{name}: the columns differ in length ({lengths}). Give each a value in every row.")
            return None, [dict(zip(lists, row, strict=True)) for row in zip(*columns, strict=True)]
        if all(isinstance(column, dict) for column in value.values()):  # pandas' default for to_json and to_dict
            index = dict.fromkeys(itertools.chain.from_iterable(value.values()))
            if not any(map(is_usual, index)):
                return None, [{key: column.get(at) for key, column in value.items()} for at in index]
            return None, [value]
    if all(isinstance(row, dict) and any(map(is_usual, row)) for row in value.values()):  # Rows under their ids.
        return None, list(value.values())
    keys = ", ".join(repr(key)[:40] for key in itertools.islice(value, 10))
    raise UsageError(
        f"{name} is a mapping ({keys}), not a list of rows. If those are splits, pass one of them. "
        "If they are inputs with their answers, pass a list of (input, expected) pairs."
    )
