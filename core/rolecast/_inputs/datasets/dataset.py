"""The examples that a search is run on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from rolecast._engine.domain.records import Datapoint
from rolecast._inputs.datasets.columns import ExpectedColumns, InputColumns, column_names
from rolecast._inputs.datasets.files import Source
from rolecast._inputs.datasets.identity import content_hash, content_text
from rolecast._inputs.datasets.rows import split_rows
from rolecast._inputs.datasets.sources import from_file, from_memory
from rolecast._inputs.datasets.traces.runs import root_runs
from rolecast._util.text import count

_BOOKKEEPING = {"id", "uuid", "row_id", "request_id", "run_id", "trace_id", "timestamp", "created_at"}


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
        self.labelled: bool = labels is not None
        """False when there are inputs alone. The baseline's outputs are then the reference."""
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
