"""Tables as spreadsheets and people save them. Every cell stays text."""

from __future__ import annotations

import csv
import io
import itertools
import os
import re
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rolecast._inputs.datasets.files import (
    MAX_BYTES,
    check_rows,
    read_text,
)
from rolecast._util.errors import UsageError

UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula whose result was never saved."""
_ONE_COLUMN = "\0"  # A delimiter that no text holds.
_SAMPLE_CHARACTERS = 1_000_000
_SAMPLE_ROWS = 200
_TITLE_ROWS = 30
# Excel's first line, sep=;
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[,;\t ]*(?=\n)', re.IGNORECASE)
_RULE = re.compile(r":?-{3,}:?|={3,}")  # Under a typed header: :---: or ===.
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # How exports keep a spreadsheet from turning 007 into 7.


class Row(NamedTuple):
    line: int
    """Where the row starts in the file, from 1."""
    cells: list[str]


@dataclass(frozen=True)
class Table:
    header: list[str]
    """As written. Columns with no name are left out."""
    rows: list[Row]
    """Each as long as the header. Blank rows are left out, and space around a cell is removed."""
    unnamed: list[int]
    """The places, from 1, of columns that have values and no name. A first column of row numbers isn't one."""


def column_key(name: object) -> str:
    """A column's name, whatever its letter case and spacing: `Expected Output` and `expectedOutput` are one."""
    return re.sub(r"[\s_\-:*#\ufeff\u200b]+", "", str(name)).casefold() or str(name)


def read_table(path: str | os.PathLike[str], names: Iterable[str] = ()) -> Table:
    """`names` are columns that the file may have. They help to tell the header from a title above it."""
    path = Path(path)
    text = read_text(path).replace("\xa0", " ")  # Pasting into a spreadsheet leaves no-break spaces that nobody sees.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    delimiters = ["\t", ",", ";", "|"] if path.suffix.lower() in (".tsv", ".tab") else [",", ";", "\t", "|"]
    if declared := _DECLARED_DELIMITER.match(text):
        text, delimiters = text[declared.end() :], [declared[1]]
    known = {column_key(name) for name in names}
    layouts = [_layout(text[:_SAMPLE_CHARACTERS], delimiter, known) for delimiter in [*delimiters, _ONE_COLUMN]]
    layout = max(filter(None, layouts), key=lambda layout: layout.fit, default=None)
    if layout is None:
        raise UsageError(f"{path} is empty. It needs a header row, and a row for each example.")
    try:
        return _delimited(path, text, layout, quoted=True)
    except _BadQuote:
        if layout.delimiter not in ("\t", _ONE_COLUMN):
            raise
        return _delimited(path, text, layout, quoted=False)  # Plain TSV has no quoting: its quotes are text.


def table_of(path: Path, rows: list[Row], known: set[str]) -> Table:
    """From rows of one width, none blank. `known` has the keys of columns that it may have."""
    return _table(path, iter(rows[_find_header(rows[:_SAMPLE_ROWS], known) :]))


class _BadQuote(UsageError):
    pass


class _Layout(NamedTuple):
    delimiter: str
    header_line: int
    fit: tuple[float, ...]


def _rows(text: str, delimiter: str, *, start: int = 1, quoted: bool = True, path: Path | None = None) -> Iterator[Row]:
    """The rows that aren't blank, from line `start`. With a `path` to blame, bad quoting is an error."""
    lines = itertools.islice(io.StringIO(text), start - 1, None)
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    taken: list[str] = []

    def take() -> Iterator[str]:
        for source in lines:
            taken.append(source)
            yield source

    # The strict mode of csv would also refuse space after a closing quote, which is harmless.
    field = rf' *"(?:[^"]++|"")*+"[^\S{re.escape(delimiter)}]*+|(?! *")[^{re.escape(delimiter)}]*+'
    # So a,"b ""c""" ,d passes, and a,"b"c,d doesn't.
    well_quoted = re.compile(rf"(?:{field})(?:{re.escape(delimiter)}(?:{field}))*+")
    line = start
    for cells in csv.reader(take(), delimiter=delimiter, skipinitialspace=True, quoting=quoting):
        if path and quoted and '"' in taken[0] and not well_quoted.fullmatch("".join(taken)):
            raise _BadQuote(
                f"{path}, line {line}: a cell opens with a quote that doesn't close at its end. "
                'Put quotes around the whole cell, and write each quote inside it twice ("").'
            )
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield Row(line, cells)
        line += len(taken)
        taken.clear()


def _layout(sample: str, delimiter: str, known: set[str]) -> _Layout | None:
    rows = list(itertools.islice(_rows(sample, delimiter), _SAMPLE_ROWS))
    if not rows:
        return None
    at = _find_header(rows, known)
    header, width = rows[at], len(rows[at].cells)
    if width == 1 and delimiter != _ONE_COLUMN:
        return None
    even = statistics.fmean(len(row.cells) == width for row in rows[at:])
    if width == 1 and not (at == 0 and _known_count(header, known)):
        even = 0.5  # Any file is evenly one column wide.
    # Commas in the text can line up by chance, but seldom in the header too.
    return _Layout(delimiter, header.line, (_known_count(header, known), even * (1 - at / len(rows)) ** 0.5, width))


def _find_header(rows: list[Row], known: set[str]) -> int:
    top = rows[:_TITLE_ROWS]
    counts = [_known_count(row, known) for row in top]
    usual = statistics.median_high(_extent(row) for row in rows)
    first_full = next((at for at, row in enumerate(top) if _extent(row) >= usual), 0)
    if (at := next((at for at, count in enumerate(counts) if count > 1), None)) is not None:
        return at
    for at, row in enumerate(top):
        # One known name may be a mere value, such as the label "question", unless the row also stands like a header.
        after_gap = at > 0 and row.line > top[at - 1].line + 1 and at <= first_full + 3
        is_short_header = at < first_full and _extent(row) > 1
        if counts[at] and (at == first_full or after_gap or (usual == 1 and at <= 3) or is_short_header):
            return at
    return first_full


def _known_count(row: Row, known: set[str]) -> int:
    return len(known.intersection(column_key(cell) for cell in row.cells if len(cell) < 200))


def _extent(row: Row) -> int:
    """How many cells the row has, less the blank ones at its end."""
    extent = len(row.cells)
    while not row.cells[extent - 1]:
        extent -= 1
    return extent


def _delimited(path: Path, text: str, layout: _Layout, *, quoted: bool) -> Table:
    rows = _rows(text, layout.delimiter, start=layout.header_line, quoted=quoted, path=path)
    return _table(path, _aligned(path, rows, layout))


def _aligned(path: Path, rows: Iterator[Row], layout: _Layout) -> Iterator[Row]:
    """The header, and then each row at its width."""
    yield (header := next(rows))
    width = len(header.cells)
    extents: dict[tuple[int, int], Row] = {}
    for row in rows:
        if any(row.cells[width:]):
            raise _too_wide(path, row, layout, width)
        extents.setdefault((len(row.cells), _extent(row)), row)
        yield Row(row.line, row.cells + [""] * (width - len(row.cells)))
    # A stray delimiter pushes a row's cells into columns that are otherwise blank, and its blanks past the header.
    regular = min((extent for length, extent in extents if length == width), default=width)
    for (length, extent), row in extents.items():
        if length > width and extent > regular:
            raise _too_wide(path, row, layout, width)


def _table(path: Path, source: Iterator[Row]) -> Table:
    header = next(source).cells
    named = [at for at, name in enumerate(header) if name]
    blank = [at for at, name in enumerate(header) if not name]
    rows, unnamed = list[Row](), set[int]()
    for line, cells in source:
        kept = [_as_typed(cells[at]) for at in named]
        # Files that were joined repeat their header, and typed ones may underline it.
        is_header = all(
            cell.lstrip("\ufeff").lower() == header[at].lower() for cell, at in zip(kept, named, strict=True)
        )
        if not is_header and any(kept) and not all(map(_RULE.fullmatch, kept)):
            rows.append(Row(line, kept))
            unnamed.update(at + 1 for at in blank if cells[at] and (at or not cells[at].isdecimal()))
        check_rows(path, len(rows))
    return Table([header[at] for at in named], rows, sorted(unnamed))


def _too_wide(path: Path, row: Row, layout: _Layout, width: int) -> UsageError:
    return UsageError(
        f"{path}, line {row.line}: the row has {len(row.cells)} cells, but the header on line {layout.header_line} "
        f"has {width}. Put quotes around any cell that holds {layout.delimiter!r}."
    )


def _as_typed(cell: str) -> str:
    return match[1] if cell.startswith('="') and (match := _TEXT_FORMULA.fullmatch(cell)) else cell
