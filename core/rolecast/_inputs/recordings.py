"""Reads a recording, and the list prices that go with it, from CSV. See docs/searching/selectors.md."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence

from rolecast._engine.domain.selector import Candidate, Cell, Combo, Recording, Space, average
from rolecast._inputs.datasets.tables import Row, check_distinct, column_key, read_table
from rolecast._util.errors import UsageError, did_you_mean

_ROLE = "role."
# Our own CSV files write the label @cf/llama as '@cf/llama, so that a spreadsheet doesn't run it.
_ESCAPED_FORMULA = re.compile(r"^'(?=\s*[=+\-@])")
_BOOLEANS = {"true": "1", "false": "0"}
_LARGEST = 1e100  # Squares of anything larger would overflow when summed.


def names_a_recording(text: str) -> bool:
    """Where a study's name may stand too."""
    return text.lower().endswith((".csv", ".tsv"))


def read_recording(path: str | os.PathLike[str], prices: str | os.PathLike[str] | None = None) -> Recording:
    """Models and datapoints are sorted by name, so the order of the rows makes no difference."""
    file = _NamedColumns(
        path, ("datapoint", "score"), ("cost", "latency", "repeat"), numeric=("score", "cost", "latency")
    )
    roles = file.roles()
    trials: dict[tuple[tuple[str, ...], str], dict[str, tuple[int, Cell]]] = {}
    for row in file.rows:
        labels = tuple(file.text(row, column) for column in roles.values())
        repeats = trials.setdefault((labels, file.text(row, file.columns["datapoint"])), {})
        repeat = row.cells[file.columns["repeat"]] if "repeat" in file.columns else ""
        if repeat in repeats:
            raise file.error(
                row,
                f"this combo and datapoint are already on line {repeats[repeat][0]}. "
                "Remove one row, or number them in a 'repeat' column.",
            )
        cost, latency = file.number(row, "cost", least=0), file.number(row, "latency", least=0)
        repeats[repeat] = row.line, Cell(file.number(row, "score"), cost, latency or 0.0, cost or 0.0)

    models = [sorted({labels[role] for labels, _ in trials}) for role in range(len(roles))]
    places = [_places(labels) for labels in models]
    datapoints = _places(sorted({name for _, name in trials}, key=lambda name: (len(name), name)))
    cells: dict[Combo, dict[int, Cell]] = {}
    for (labels, name), repeats in sorted(trials.items()):
        combo = tuple(place[label] for place, label in zip(places, labels, strict=True))
        cells.setdefault(combo, {})[datapoints[name]] = average([repeats[key][1] for key in sorted(repeats)])

    listed = {} if prices is None else _read_prices(prices, {label for labels in models for label in labels})
    candidates = tuple(tuple(listed.get(label) or Candidate(label) for label in labels) for labels in models)
    return Recording(Space(tuple(roles), candidates), len(datapoints), cells, max(map(len, trials.values())))


def _read_prices(path: str | os.PathLike[str], wanted: set[str]) -> dict[str, Candidate]:
    file = _NamedColumns(path, ("model", "input", "output"), (), numeric=("input", "output"))
    listed: dict[str, Candidate] = {}
    for row in file.rows:
        label = file.text(row, file.columns["model"])
        candidate = Candidate(label, file.number(row, "input", least=0), file.number(row, "output", least=0))
        if listed.setdefault(label, candidate) != candidate:
            raise file.error(row, f"{label!r} already has another price. Keep one row for it.")
    if missing := sorted(wanted - listed.keys()):
        raise UsageError(
            f"{path} has no row for {missing[0]!r}.{did_you_mean(missing[0], listed.keys() - wanted)} "
            "List every model of the recording, leaving its prices blank if they are unknown."
        )
    return listed


def _places(names: Iterable[str]) -> dict[str, int]:
    return {name: place for place, name in enumerate(names)}


class _NamedColumns:
    """A table whose columns are found by name, and whose errors give the line."""

    def __init__(
        self, path: str | os.PathLike[str], required: Sequence[str], optional: Sequence[str], *, numeric: Sequence[str]
    ) -> None:
        table = read_table(path, [*required, *optional])
        self.path, self.header, self.rows = path, table.header, table.rows
        keys = list(map(column_key, table.header))
        check_distinct(path, [key for key in keys if key in (*required, *optional)])
        self.columns = _places(keys)
        for name in required:
            if name not in self.columns:
                raise UsageError(f"{path} has no {name!r} column.{did_you_mean(name, self.header)} {self._found()}")
        if not self.rows:
            raise UsageError(f"{path} has a header and no rows.")
        columns = [self.columns[name] for name in numeric if name in self.columns]
        self._decimal_comma = not any("." in row.cells[column] for row in self.rows for column in columns)

    def roles(self) -> dict[str, int]:
        """The column of each role."""
        found = {
            at: name[len(_ROLE) :].strip() for at, name in enumerate(self.header) if name.lower().startswith(_ROLE)
        }
        check_distinct(self.path, [_ROLE + role for role in found.values() if role])
        roles = {role: column for column, role in found.items() if role}
        if not roles:
            raise UsageError(f"{self.path} needs a column of models for each role, like 'role.agent'. {self._found()}")
        return roles

    def text(self, row: Row, column: int) -> str:
        if not (cell := row.cells[column]):
            raise self.error(row, f"{self.header[column]!r} is blank. Fill it in, or remove the row.")
        return _ESCAPED_FORMULA.sub("", cell)

    def number(self, row: Row, name: str, *, least: float = -math.inf) -> float | None:
        if name not in self.columns or not (cell := row.cells[self.columns[name]]):
            return None
        try:
            value = float(_BOOLEANS.get(cell.lower()) or (cell.replace(",", ".") if self._decimal_comma else cell))
        except ValueError:
            value = math.nan
        if not abs(value) < _LARGEST:
            raise self.error(
                row,
                f"{name} is {cell[:60]!r}. Write a plain number, with no unit or thousands separator and the same "
                "decimal mark throughout the file, or leave it blank if it is unknown.",
            )
        if value < least:
            raise self.error(row, f"{name} is {cell[:60]!r}, but can't be less than {least:g}.")
        return value

    def error(self, row: Row, message: str) -> UsageError:
        return UsageError(f"{self.path}, line {row.line}: {message}")

    def _found(self) -> str:
        return f"Its columns: {', '.join(repr(name[:60]) for name in self.header[:20])}."
