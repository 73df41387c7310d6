"""An Excel workbook's sheet, as the table that saving it as CSV would give."""

from __future__ import annotations

import datetime
import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import Any

from rolecast._inputs.datasets.files import read_as, read_content
from rolecast._inputs.datasets.tables import UNCALCULATED, Row, Table, column_key, table_of
from rolecast._util.errors import UsageError, did_you_mean, missing_extra

MAX_UNPACKED = 50_000_000  # openpyxl holds an object for each cell.
MAX_CELLS = 2_000_000
_AS_CSV = "Save the sheet as 'CSV UTF-8'."
_RESAVE = "Open it, and save it as an Excel workbook with no password."

# What a format has beside the number: "kg", \x, _) or *- for padding, [Red] or [$€-407], or a bare sign such as %.
_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]<>=]*\]|[^\w#?.,"\\\[/@]'
# $#,##0.0# "net" has a prefix ($), whole digits (#,##0), fixed decimals (0), optional ones (#) and a suffix.
_FORMAT = re.compile(rf"((?:{_LITERAL})*+)([#0,]*[#0])(?:\.(0*)(#*))?((?:{_LITERAL})*+)")
# 0.00;(0.00) has a section for positive numbers, and one for negative ones.
_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])+')
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


def read_sheet(path: Path, title: str | None, names: Iterable[str]) -> tuple[str, Table]:
    """The sheet's title and its table. With no `title`, it is the only visible one that has any of these columns."""
    content = read_content(path)
    book = _open(path, content, calculated=False)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if title is None:
        candidates = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    elif not (candidates := [sheet for name, sheet in sheets.items() if name.casefold() == title.casefold()]):
        raise UsageError(f"{path} has no sheet {title!r}.{did_you_mean(title, sheets)} It has: {_listed(sheets)}.")
    if sum(sheet.max_row * sheet.max_column for sheet in candidates) > MAX_CELLS:
        raise UsageError(f"{path} spans over {MAX_CELLS:,} cells, which is the limit for a workbook. {_AS_CSV}")
    has_formulas = any(cell.data_type == "f" for sheet in candidates for row in sheet.iter_rows() for cell in row)
    results = _open(path, content, calculated=True) if has_formulas else book
    known = set(map(column_key, names))
    tables = {
        sheet.title: table_of(path, rows, known)
        for sheet in candidates
        if (rows := list(_rows(sheet, results[sheet.title])))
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
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(part.file_size for part in parts if part.filename.endswith(".xml")) > MAX_UNPACKED:
            raise UsageError(f"{path} unpacks to over {MAX_UNPACKED / 1e6:g} MB, which is the limit. {_AS_CSV}")
        return openpyxl.load_workbook(io.BytesIO(content), data_only=calculated, keep_links=False)


def _rows(written: Any, calculated: Any) -> Iterator[Row]:
    texts = [list(map(_text, *cells)) for cells in zip(written.iter_rows(), calculated.iter_rows(), strict=True)]
    for merged in written.merged_cells.ranges:  # One passage beside several questions belongs to them all.
        for cells in texts[merged.min_row : merged.max_row]:
            cells[merged.min_col - 1] = texts[merged.min_row - 1][merged.min_col - 1]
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
