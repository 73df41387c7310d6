"""Reads a user's file within the limits: as text, as JSON values with their lines, or as Parquet."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rolecast._util.errors import RolecastWarning, UsageError, missing_extra
from rolecast._util.files import decode, read_bytes
from rolecast._util.plain_data import nests_deeper

MAX_BYTES = 500_000_000
MAX_ROWS = 1_000_000
_FENCE = re.compile(r"```\w*(?=\n)")

_MAX_DEPTH = 400
_SPACE = re.compile(r"[\s\ufeff]*")
_SEPARATOR = re.compile(r"[\s,]*")
_decode = json.JSONDecoder().raw_decode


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


def check_distinct(source: object, columns: Sequence[Any]) -> None:
    if len(set(columns)) < len(columns):
        raise UsageError(f"{source} has several columns named {max(columns, key=columns.count)!r}. Rename all but one.")


def warn(message: str) -> None:
    warnings.warn(message, RolecastWarning, stacklevel=2)


def read_json(path: Path) -> tuple[str, list[tuple[int, Any]]]:
    """The text, and each value at its top level. A JSON file has one, and a JSON Lines file many."""
    text = read_text(path)
    values = []
    for value in _values(path, text, 0, _SPACE):
        values.append(value)
        check_rows(path, len(values))
    return text, values


def item_lines(path: Path, text: str, key: str | None, items: list[Any]) -> list[int] | None:
    """The line of each item of the file's array: the one at its top, or the one under `key`."""
    lead = rf"{re.escape(json.dumps(key, ensure_ascii=False))}\s*:\s*" if key else ""
    if opening := re.search(rf"{lead}\[", text):
        lines = [line for line, _ in _values(path, text, opening.end(), _SEPARATOR, closing="]")]
        if len(lines) == len(items) == len(set(lines)):
            return lines
    return None


def _values(path: Path, text: str, at: int, gap: re.Pattern[str], closing: str = "") -> Iterator[tuple[int, Any]]:
    line, counted = 1, 0
    while (skipped := gap.match(text, at)) and (at := skipped.end()) < len(text) and text[at] != closing:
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
        if sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)) > MAX_BYTES:
            raise UsageError(f"{path} unpacks to over {MAX_BYTES / 1e6:g} MB, which is the limit. Use a sample.")
        check_distinct(path, file.schema_arrow.names)
        return list(file.read(use_threads=False).to_pylist(maps_as_pydicts="strict"))
