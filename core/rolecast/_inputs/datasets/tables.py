"""Reads a user's file within the limits: as text, as JSON values, or as a table in which every cell stays text."""

from __future__ import annotations

import csv
import datetime
import functools
import io
import itertools
import json
import math
import os
import re
import statistics
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rolecast._util.errors import RolecastWarning, UsageError, did_you_mean, missing_extra
from rolecast._util.files import decode, read_bytes
from rolecast._util.plain_data import nests_deeper

T = TypeVar("T")

MAX_BYTES = 500_000_000
MAX_ROWS = 1_000_000
_CELL_BYTES = 8  # The least that a value takes in memory, however well it was packed.
_BATCH_ROWS = 1000
_FENCE = re.compile(r"```\w*(?=\n)")

_MAX_DEPTH = 400
_SPACE = re.compile(r"[\s\ufeff]*")
_decode = json.JSONDecoder().raw_decode

UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula whose result was never saved."""
_ONE_COLUMN = "\0"  # A delimiter that no text holds.
_SAMPLE_CHARACTERS = 1_000_000
_SAMPLE_ROWS = 200
_TITLE_ROWS = 30
# Excel's first line, sep=;
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[,;\t ]*(?=\n)', re.IGNORECASE)
_RULE = re.compile(r":?-{3,}:?|={3,}")  # Under a typed header: :---: or ===.
_TEXT_FORMULA = re.compile(r'\A="([^"]*)"\Z')  # How exports keep a spreadsheet from turning 007 into 7.

MAX_UNPACKED = 50_000_000  # openpyxl holds an object for each cell.
MAX_CELLS = 2_000_000
_LAST_COLUMN, _LAST_ROW = 16_384, 1_048_576
_RANGE = re.compile(rb"""[<:](?:mergeCell|hyperlink|comment)\s[^<]*?\bref\s*=\s*["']([\w$]+:[\w$]+)""")
_AS_CSV = "Save the sheet as 'CSV UTF-8'."
_RESAVE = "Open it, and save it as an Excel workbook with no password."

# What a format has beside the number: "kg", \x, _) or *- for padding, [Red] or [$€-407], or a bare sign such as %.
_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]<>=]*\]|[^\w#?.,"\\\[/@]'
# $#,##0.0# "net" has a prefix ($), whole digits (#,##0), fixed decimals (0), optional ones (#) and a suffix.
_FORMAT = re.compile(rf"((?:{_LITERAL})*+)([#0,]*[#0])(?:\.(0*)(#*))?((?:{_LITERAL})*+)")
# 0.00;(0.00) has a section for positive numbers, and one for negative ones.
_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])+')
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


@dataclass(frozen=True)
class Source:
    """Rows that know where they came from."""

    name: str
    rows: Sequence[Any]
    lines: Sequence[int] | None = None
    header: list[str] | None = None
    """Only a delimited file or a sheet has one."""
    in_memory: bool = False
    unit: str = "line"
    """What `lines` count."""
    unnamed: Sequence[int] = ()
    """The places, from 1, of columns that have values and no header."""

    def place(self, index: int) -> str:
        return f"{self.name}, {self.position(index)}"

    def position(self, index: int) -> str:
        return f"{self.unit} {self.lines[index]}" if self.lines else f"row {index + 1}"


def read_content(path: Path) -> bytes:
    return read_bytes(path, MAX_BYTES, too_large="Use a sample.")


def read_text(path: Path) -> str:
    text = decode(path, read_content(path))
    if opening := _FENCE.match(text):  # Pasted from a chat. Its line stays, so that the others keep their numbers.
        body, _, closing = text.rstrip().rpartition("\n")
        return body[opening.end() :] if closing == "```" else text
    return text


@contextmanager
def read_as(path: Path, kind: str, advice: str) -> Iterator[None]:
    """A library may raise anything for a file that is damaged, or not what its name says."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{path} can't be read as {kind} ({str(error).rstrip('.'):.200}). {advice}") from error


def check_rows(source: object, rows: int) -> None:
    if rows > MAX_ROWS:
        raise UsageError(f"{source} has over {MAX_ROWS:,} rows, which is the limit. Use a sample.")


def _check_unpacked(path: Path, size: int, limit: int, advice: str = "Use a sample.") -> None:
    if size > limit:
        raise UsageError(f"{path} unpacks to over {limit / 1e6:g} MB, which is the limit. {advice}")


def within_limit(source: object, rows: Iterable[T]) -> list[T]:
    """All the rows. It reads no further than the limit, since a generator may have no end."""
    taken = list(itertools.islice(rows, MAX_ROWS + 1))
    check_rows(source, len(taken))
    return taken


def check_distinct(source: object, columns: Sequence[Any]) -> None:
    if len(set(columns)) < len(columns):
        raise UsageError(f"{source} has several columns named {max(columns, key=columns.count)!r}. Rename all but one.")


def warn(message: str) -> None:
    warnings.warn(message, RolecastWarning, stacklevel=2)


def read_json(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value at the top level, after its line. A JSON file has one, and a JSON Lines file many."""
    text, at, line, counted = read_text(path), 0, 1, 0
    while (space := _SPACE.match(text, at)) and (at := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = _decode(text, at)
        except json.JSONDecodeError as error:
            start = f", in the value that starts on line {line}" if error.lineno != line else ""
            raise UsageError(
                f"{path}, line {error.lineno}: not valid JSON ({error.msg.removesuffix(' at')}, column {error.colno}"
                f"{start}). JSON needs double quotes, and allows no comments or trailing commas."
            ) from None
        except (RecursionError, ValueError):
            raise UsageError(f"{path}, line {line}: a value is nested too deeply, or a number is too long.") from None
        if nests_deeper(value, _MAX_DEPTH):
            raise UsageError(f"{path}, line {line}: a value is nested too deeply. The limit is {_MAX_DEPTH} levels.")
        yield line, value


def read_parquet(path: Path) -> list[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("Reading Parquet", "parquet") from None
    content = read_content(path)
    with read_as(path, "Parquet", "Download or export it again. If it came through Git LFS, run `git lfs pull`."):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        check_rows(path, file.metadata.num_rows)
        check_distinct(path, file.schema_arrow.names)
        _check_parquet(path, content, file.metadata)
        return list(file.read(use_threads=False).to_pylist(maps_as_pydicts="strict"))


def _check_parquet(path: Path, content: bytes, metadata: Any) -> None:
    """The size that a file declares counts a repeated value once, so its values are also measured, still packed."""
    import pyarrow.parquet

    declared = size = 0
    for at in range(metadata.num_row_groups):
        columns = list(map(metadata.row_group(at).column, range(metadata.num_columns)))
        declared += sum(max(column.total_uncompressed_size, _CELL_BYTES * column.num_values) for column in columns)
        _check_unpacked(path, declared, MAX_BYTES)
        packed = [column.path_in_schema for column in columns if column.has_dictionary_page]
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content), metadata=metadata, read_dictionary=packed)
        for batch in file.iter_batches(_BATCH_ROWS, row_groups=[at], use_threads=False):
            size += sum(map(_array_size, batch.columns))
            _check_unpacked(path, size, MAX_BYTES)


def _array_size(array: Any) -> int:
    import pyarrow.compute

    if isinstance(array, pyarrow.DictionaryArray):
        return int(pyarrow.compute.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0)
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_array_size, array.flatten()))
    return _array_size(array.values) if hasattr(array, "values") else int(array.nbytes)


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
    rows = functools.partial(_rows, text, layout.delimiter, start=layout.header_line)
    try:
        return _table(_aligned(path, rows(path=path), layout.delimiter))
    except _BadQuote:
        if layout.delimiter not in ("\t", _ONE_COLUMN):
            raise
        return _table(_aligned(path, rows(quoted=False), layout.delimiter))  # In plain TSV, quotes are text.


class _BadQuote(UsageError):
    pass


class _Layout(NamedTuple):
    delimiter: str
    header_line: int
    fit: tuple[float, ...]


def _rows(text: str, delimiter: str, *, start: int = 1, quoted: bool = True, path: Path | None = None) -> Iterator[Row]:
    """The rows that aren't blank, from line `start`. With a `path` to blame, bad quoting is an error."""
    lines, written = itertools.tee(itertools.islice(io.StringIO(text), start - 1, None))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    # The strict mode of csv would also refuse space after a closing quote, which is harmless.
    field = rf' *"(?:[^"]++|"")*+"[^\S{re.escape(delimiter)}]*+|(?! *")[^{re.escape(delimiter)}]*+'
    # So a,"b ""c""" ,d passes, and a,"b"c,d doesn't.
    well_quoted = re.compile(rf"(?:{field})(?:{re.escape(delimiter)}(?:{field}))*+")
    line = start
    for cells in reader:
        source = "".join(itertools.islice(written, start + reader.line_num - line))  # A cell may span several lines.
        if path and '"' in source and not well_quoted.fullmatch(source):
            raise _BadQuote(
                f"{path}, line {line}: a cell opens with a quote that doesn't close at its end. "
                'Put quotes around the whole cell, and write each quote inside it twice ("").'
            )
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield Row(line, cells)
        line = start + reader.line_num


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
    return max(place for place, cell in enumerate(row.cells, 1) if cell)


def _aligned(path: Path, rows: Iterator[Row], delimiter: str) -> list[Row]:
    """The header, and then each row at its width."""
    header, body = next(rows), within_limit(path, rows)
    width = len(header.cells)
    _check_unpacked(path, _CELL_BYTES * width * len(body), MAX_BYTES, "Leave out the columns that aren't needed.")
    # A stray delimiter pushes a row's cells into columns that are otherwise blank, and its blanks past the header.
    regular = min((_extent(row) for row in body if len(row.cells) == width), default=width)
    for row in body:
        if len(row.cells) > width and _extent(row) > regular:
            raise UsageError(
                f"{path}, line {row.line}: the row has {len(row.cells)} cells, but the header on line {header.line} "
                f"has {width}. Put quotes around any cell that holds {delimiter!r}."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    return [header, *body]


def _table(source: list[Row]) -> Table:
    """From the header and the rows below it, all of one width."""
    header = source[0].cells
    named = [at for at, name in enumerate(header) if name]
    blank = [at for at, name in enumerate(header) if not name]
    rows, unnamed = list[Row](), set[int]()
    for line, cells in source[1:]:
        kept = [_TEXT_FORMULA.sub(r"\1", cells[at]) for at in named]
        # Files that were joined repeat their header, and typed ones may underline it.
        is_header = all(
            cell.lstrip("\ufeff").lower() == header[at].lower() for cell, at in zip(kept, named, strict=True)
        )
        if not is_header and any(kept) and not all(map(_RULE.fullmatch, kept)):
            rows.append(Row(line, kept))
            unnamed.update(at + 1 for at in blank if cells[at] and (at or not cells[at].isdecimal()))
    return Table([header[at] for at in named], rows, sorted(unnamed))


def read_sheet(path: Path, title: str | None, names: Iterable[str]) -> tuple[str, Table]:
    """The sheet's title and its table. With no `title`, it is the only visible one that has any of these columns."""
    content = read_content(path)
    book = _open(path, content, calculated=False)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if title is None:
        candidates = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    elif not (candidates := [sheet for name, sheet in sheets.items() if name.casefold() == title.casefold()]):
        raise UsageError(f"{path} has no sheet {title!r}.{did_you_mean(title, sheets)} It has: {_listed(sheets)}.")
    _check_cells(path, sum(sheet.max_row * sheet.max_column for sheet in candidates))
    cells = [cell for sheet in candidates for row in sheet.iter_rows() for cell in row]
    # A workbook holds a text once, however many cells have it.
    _check_unpacked(path, sum(len(cell.value) for cell in cells if cell.data_type == "s" and cell.value), MAX_BYTES)
    results = _open(path, content, calculated=True) if any(cell.data_type == "f" for cell in cells) else book
    known = set(map(column_key, names))
    tables = {
        sheet.title: _table(rows[_find_header(rows[:_SAMPLE_ROWS], known) :])
        for sheet in candidates
        if (rows := within_limit(path, _sheet_rows(path, sheet, results[sheet.title])))
    }
    fitting = [name for name, table in tables.items() if table.rows and known & set(map(column_key, table.header))]
    if not tables:
        raise UsageError(f"{path} is empty. It needs a header row, and a row for each example.")
    first, *others = fitting or tables
    if others:
        example = f"{path}#{first}"
        raise UsageError(f"{path}: any of the sheets {_listed([first, *others])} may be meant. Name one: {example!r}.")
    return first, tables[first]


def _open(path: Path, content: bytes, *, calculated: bool) -> Any:
    try:
        import openpyxl
    except ImportError:
        raise missing_extra("Reading a workbook", "excel") from None
    with read_as(path, "an .xlsx workbook", _RESAVE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of features that it would lose on saving.
        _check_archive(path, zipfile.ZipFile(io.BytesIO(content)))
        return openpyxl.load_workbook(io.BytesIO(content), data_only=calculated, keep_links=False)


def _check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    """Before openpyxl sees it, which makes an object for each cell of a range that is merged or linked."""
    from openpyxl.utils import range_boundaries

    _check_unpacked(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES, _AS_CSV)
    parts = [part for part in archive.infolist() if not part.filename.startswith(("xl/media/", "xl/embeddings/"))]
    _check_unpacked(path, sum(part.file_size for part in parts), MAX_UNPACKED, _AS_CSV)
    cells = 0
    for reference in itertools.chain.from_iterable(_RANGE.findall(archive.read(part)) for part in parts):
        left, top, right, bottom = range_boundaries(reference.decode())
        cells += ((right or _LAST_COLUMN) - (left or 1) + 1) * ((bottom or _LAST_ROW) - (top or 1) + 1)
        _check_cells(path, cells)


def _check_cells(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise UsageError(f"{path} spans over {MAX_CELLS:,} cells, which is the limit for a workbook. {_AS_CSV}")


def _sheet_rows(path: Path, written: Any, calculated: Any) -> Iterator[Row]:
    texts = [list(map(_text, *cells)) for cells in zip(written.iter_rows(), calculated.iter_rows(), strict=True)]
    for merged in written.merged_cells.ranges:  # One passage beside several questions belongs to them all.
        for cells in texts[merged.min_row : merged.max_row]:
            cells[merged.min_col - 1] = texts[merged.min_row - 1][merged.min_col - 1]
    _check_unpacked(path, sum(map(len, itertools.chain.from_iterable(texts))), MAX_BYTES)
    return (Row(line, cells) for line, cells in enumerate(texts, 1) if any(cells))


def _text(written: Any, cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    match cell.value:
        case None:
            return UNCALCULATED if written.data_type == "f" and cell.data_type == "n" else ""
        case bool(truth):
            return str(truth).upper()
        case int() | float() as number:
            return as_shown(number, cell.number_format)
        case datetime.datetime() as moment if moment.time() == datetime.time():
            return str(moment.date())
        case datetime.datetime() | datetime.time() as moment if "s" not in cell.number_format.lower():
            return moment.isoformat(timespec="minutes").replace("T", " ")
        case value:
            return unescape(str(value)).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()


def _listed(titles: Iterable[str]) -> str:
    return ", ".join(map(repr, titles))


def as_shown(number: float, format: str) -> str:
    """A number as a spreadsheet shows it. The value alone would turn `15%` into `0.15`, and `007` into `7`.

    Formats with digits, a percent sign and text around them are applied. Others give the number in full.
    """
    value = Decimal(f"{number:.15g}" if isinstance(number, float) else number)  # Excel's precision.
    positive, *others = _SECTION.findall(format) or [""]
    has_own_sign = value < 0 and bool(others)
    if not math.isfinite(value) or not (parts := _FORMAT.fullmatch(others[0] if has_own_sign else positive)):
        return f"{value:f}"
    before, whole, zeros, optional, after = parts.groups("")
    value = value.scaleb(2 * re.findall(_LITERAL, before + after).count("%"))
    rounded = _EXACT.quantize(abs(value), Decimal(1).scaleb(-len(zeros + optional)))
    integer, _, decimals = f"{rounded:f}".partition(".")
    integer = f"{int(integer):,}" if "," in whole else integer.zfill(whole.count("0"))
    decimals = decimals.rstrip("0").ljust(len(zeros), "0")
    prefix, suffix = (re.sub(_LITERAL, _shown_literal, text) for text in (before, after))
    # A colour may be all that marks a negative number, and text has none.
    is_marked = has_own_sign and not {"-", "("}.isdisjoint(prefix + suffix)
    sign = "-" if value < 0 and rounded and not is_marked else ""
    return f"{sign}{prefix}{integer}{decimals and '.'}{decimals}{suffix}".strip()


def _shown_literal(match: re.Match[str]) -> str:
    literal = match[0]
    if literal.startswith("[$"):  # A currency, and then its locale.
        return literal[2:-1].partition("-")[0]
    return {'"': literal[1:-1], "\\": literal[1:], "_": "", "*": "", "[": ""}.get(literal[0], literal)
