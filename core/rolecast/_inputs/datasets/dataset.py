"""The examples that a search is run on, from files and from memory."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import decimal
import enum
import fractions
import hashlib
import itertools
import json
import os
import re
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from rolecast._engine.domain.records import Datapoint
from rolecast._inputs.datasets.columns import (
    USUAL_NAMES,
    ExpectedColumns,
    InputColumns,
    column_names,
    is_usual,
    split_rows,
)
from rolecast._inputs.datasets.tables import (
    Source,
    Table,
    check_distinct,
    check_rows,
    column_key,
    read_json,
    read_parquet,
    read_sheet,
    read_table,
    warn,
    within_limit,
)
from rolecast._inputs.datasets.traces import format_of, root_runs
from rolecast._util.errors import UsageError
from rolecast._util.text import count

# Frameworks stamp these on each message as it is made.
_STAMPS = frozenset({"id", "created_at", "timestamp"})
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_BY_TEXT = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, fractions.Fraction, uuid.UUID, complex)
_MAX_DEPTH = 100
_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode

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

_BOOKKEEPING = {"id", "uuid", "row_id", "request_id", "run_id", "trace_id", "timestamp", "created_at"}


def content_hash(*values: object) -> str:
    return hashlib.sha256(content_text(list(values)).encode()).hexdigest()[:16]


def content_text(value: object) -> str:
    return _encode(_content(value, ()))


def _content(value: Any, above: tuple[int, ...]) -> Any:
    """`above` has the ids of the objects that hold this one."""
    if isinstance(value, enum.Enum):
        return _content(value.value, above)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if id(value) in above or len(above) > _MAX_DEPTH:
        return "<cycle>"
    above += (id(value),)
    if isinstance(value, (list, tuple, deque)):
        return [_content(item, above) for item in value]
    if isinstance(value, Mapping):
        is_message = "content" in value and ("role" in value or "source" in value or "additional_kwargs" in value)
        return {
            key if isinstance(key, str) else _encode(_content(key, above)): _content(item, above)
            for key, item in value.items()
            if not (is_message and key in _STAMPS)
        }
    if isinstance(value, Set):
        return sorted(_encode(_content(item, above)) for item in value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return {"<bytes>": hashlib.sha256(value).hexdigest()}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, _BY_TEXT):
        return str(value)
    if hasattr(value, "__qualname__"):  # A function or a class.
        return f"<{value.__qualname__}>"
    for method in ("tolist", "tobytes", "getvalue"):  # Arrays, images and buffers, whose repr leaves content out.
        if callable(export := getattr(value, method, None)):
            return _content(export(), above)
    fields = _fields(value)
    if not fields:
        return _ADDRESS.sub("", repr(value))
    if "content" in fields:
        fields = {name: item for name, item in fields.items() if name not in _STAMPS}
    return {f"<{type(value).__name__}>": _content(fields, above)}


def _fields(value: Any) -> dict[str, Any]:
    if hasattr(type(value), "model_fields_set"):
        # Defaults are left out: they may be random, and a new version of the class may add some.
        return {name: getattr(value, name) for name in value.model_fields_set}
    if dataclasses.is_dataclass(value):
        return {
            field.name: getattr(value, field.name, None)
            for field in dataclasses.fields(value)
            if field.compare and not (field.name in _STAMPS and field.default_factory is not dataclasses.MISSING)
        }
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        return {"columns": value.to_dict()}
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()) if name[:2] != "__"]
    return {**{name: getattr(value, name, None) for name in slots}, **getattr(value, "__dict__", {})}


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
        rows = _unwrap(name, rows)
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
    return Source(name, within_limit(name, rows), in_memory=True)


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
    name, values = str(path), within_limit(path, read_json(path))
    whole = values[0][1] if len(values) == 1 else None
    is_lines = path.suffix.lower() != ".json"
    if isinstance(whole, dict) and not is_lines and not _is_row(whole):
        return Source(name, within_limit(path, _unwrap(name, whole)))
    if isinstance(whole, list) and (not is_lines or all(isinstance(item, dict) for item in whole)):
        return Source(name, within_limit(path, whole))
    return Source(name, [value for _, value in values], [line for line, _ in values])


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


def _unwrap(name: str, value: Mapping[Any, Any]) -> Any:
    """The rows in a mapping, such as `{"data": rows}`, or a list for each column."""
    if format_of(value):  # One trace, whose lists are its own.
        return [value]
    lists = {
        key: item for key, item in value.items() if isinstance(item, Iterable) and not isinstance(item, (str, dict))
    }
    wrappers = [key for key in lists if column_key(key) in _WRAPPERS]
    if len(wrappers) == 1 and isinstance(value.get("columns"), list):  # pandas' orient="split"
        return [dict(zip(value["columns"], row, strict=False)) for row in value[wrappers[0]]]
    if len(wrappers) == 1 or len(lists) == 1:
        return lists[(wrappers or list(lists))[0]]
    if any(map(is_usual, value)):
        if len(lists) == len(value):
            columns = [list(column) for column in lists.values()]
            if len({len(column) for column in columns}) > 1:
                lengths = ", ".join(f"{key!r} has {len(column)}" for key, column in zip(lists, columns, strict=True))
                raise UsageError(f"{name}: the columns differ in length ({lengths}). Give each a value in every row.")
            return [dict(zip(lists, row, strict=True)) for row in zip(*columns, strict=True)]
        if all(isinstance(column, dict) for column in value.values()):  # pandas' default for to_json and to_dict
            index = dict.fromkeys(itertools.chain.from_iterable(value.values()))
            if not any(map(is_usual, index)):
                return [{key: column.get(at) for key, column in value.items()} for at in index]
            return [value]
    if all(isinstance(row, dict) and any(map(is_usual, row)) for row in value.values()):  # Rows under their ids.
        return list(value.values())
    keys = ", ".join(repr(key)[:40] for key in itertools.islice(value, 10))
    raise UsageError(
        f"{name} is a mapping ({keys}), not a list of rows. If those are splits, pass one of them. "
        "If they are inputs with their answers, pass a list of (input, expected) pairs."
    )


class Dataset(Sequence[Datapoint]):
    """Datapoints, each with an `id`, an `input` and, if the dataset is `labelled`, an `expected` answer.

    Args:
        rows: Any iterable of `(input, expected)` pairs, dicts or bare inputs, a DataFrame or a Hugging Face dataset.
        input: The input's column, where the usual names don't apply. A list of names gives a dict, `a.b` reaches inside
            a column, and a template such as `"{context} {question}"` gives one text.
        expected: The expected answer's column, named in the same ways. `False` leaves any labels out.
    """

    def __init__(
        self,
        rows: Iterable[Any] | os.PathLike[str],
        *,
        input: InputColumns = None,
        expected: ExpectedColumns = None,
    ) -> None:
        if isinstance(rows, (str, os.PathLike)):
            source = from_file(Path(rows).expanduser(), [*column_names(input), *column_names(expected)])
        else:
            source = from_memory(rows)
        if source.rows and all(isinstance(row, Datapoint) for row in source.rows):  # A slice or a filter of a dataset.
            source = Source(source.name, [{"input": row.input, "expected": row.expected} for row in source.rows])
        source = root_runs(source, column_names(input), column_names(expected))
        inputs, labels, self._reading = split_rows(source, input, expected)
        self.labelled: bool = labels is not None and all(label is not None for label in labels)
        """False when some inputs have no label, or none has. The baseline's outputs are the reference for those."""
        self._datapoints = _identified(inputs, labels or [None] * len(inputs))

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, input: InputColumns = None, expected: ExpectedColumns = None
    ) -> Dataset:
        """Read a CSV, TSV, JSONL, JSON, Parquet or Excel file.

        A `path` such as `evals.xlsx#March` names a sheet. `input` and `expected` are as for `Dataset`.
        """
        return cls(Path(path), input=input, expected=expected)

    def __len__(self) -> int:
        return len(self._datapoints)

    def __iter__(self) -> Iterator[Datapoint]:
        return iter(self._datapoints)

    @overload
    def __getitem__(self, index: int) -> Datapoint: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Datapoint]: ...
    def __getitem__(self, index: int | slice) -> Datapoint | Sequence[Datapoint]:
        return self._datapoints[index]

    def __repr__(self) -> str:
        columns = f": {self._reading}" if self._reading else ""
        return f"<Dataset of {len(self):,} {'labelled' if self.labelled else 'unlabelled'} datapoints{columns}>"


def as_dataset(source: Any) -> Dataset:
    return source if isinstance(source, Dataset) else Dataset(source)


def without_copies(dataset: Dataset) -> tuple[list[Datapoint], str | None]:
    """One datapoint for each input, since copies are no further evidence, and a note if any were left out.

    Inputs that differ only in case, spacing or a row's id are copies too, unless their expected answers differ.
    """
    kept: dict[str, Datapoint] = {}
    texts: set[tuple[str, str]] = set()
    relabelled = 0
    for point in sorted(dataset, key=lambda point: point.id):  # So that the rows' order doesn't decide which stays.
        key, label = content_text(point.input), content_text(point.expected)
        if key in kept:
            relabelled += label != content_text(kept[key].expected)
            continue
        text = _gist(point.input) or key
        if (text, label) not in texts:
            texts.add((text, label))
            kept[key] = point
    if len(kept) == len(dataset):
        return list(dataset), None
    ids = {point.id for point in kept.values()}
    note = f"The dataset's {len(dataset):,} rows hold {count(len(kept), 'distinct input')}, and each counts once."
    if relabelled:
        note += f" {relabelled:,} of the copies had another expected answer, which was not used."
    return [point for point in dataset if point.id in ids], note


def input_digest(input: Any) -> str:
    """The same for an input and its copies."""
    return content_hash(_gist(input) or content_text(input))


def _gist(input: Any) -> str | None:
    if isinstance(input, str):
        return " ".join(input.casefold().split())
    if isinstance(input, Mapping) and 0 < len(input.keys() & _BOOKKEEPING) < len(input):
        return content_text({name: value for name, value in input.items() if name not in _BOOKKEEPING})
    return None


def _identified(inputs: list[Any], labels: list[Any]) -> list[Datapoint]:
    copies: dict[str, int] = {}
    datapoints = []
    for input, expected in zip(inputs, labels, strict=True):
        digest = content_hash(input, expected)
        copy = copies[digest] = copies.get(digest, 0) + 1
        datapoints.append(Datapoint(digest if copy == 1 else f"{digest}-{copy}", input, expected))
    return datapoints
