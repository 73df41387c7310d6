"""Results go to standard output, as text or JSON, and everything else to standard error."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TextIO

from rolecast._engine.calls.redaction import redact
from rolecast._util.errors import MissingExtra, RolecastError, StoreError, UsageError
from rolecast._util.text import one_line, printable

if TYPE_CHECKING:
    from rich.console import RenderableType

VERSION = 1
_PIPE_WIDTH = 200
# The library's messages name Python's keywords.
_FLAGS_FOR = {
    "price=Price(": "--price NAME=INPUT,OUTPUT",
    "graph takes a dict": "--input COLUMN, for each column that is named after one of those fields",
    "input=": "--input COLUMN and --expected COLUMN",
    "expected=": "--expected COLUMN, or --no-labels",
    "store=": "--store FOLDER",
    "new study name": "rolecast run --study NAME",
    "combo=result.closest": "rolecast export --combo closest",
    "combo=result.best": "rolecast export --combo best",
    "Limits(seconds": "--trial-seconds",
    "judge needs a model": "--judge MODEL --rubric TEXT",
    "models={role": "--model ROLE=NAME",
    "base_url=": """--model '{name = "NAME", base_url = "URL"}'""",
}


class Exit(IntEnum):
    OK = 0
    UNEXPECTED = 1
    USAGE = 2
    STOPPED = 3
    NO_WINNER = 4
    STORE = 5
    WORSE = 6
    CANT_TELL = 7
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class Output:
    def __init__(self, stdout: TextIO, *, as_json: bool) -> None:
        self._stdout = stdout
        self.as_json = as_json
        self.said: list[str] = []
        """What has gone to standard error."""

    def columns(self, most: int) -> int:
        return min(most, os.get_terminal_size(self._stdout.fileno()).columns or most) if self._stdout.isatty() else most

    def give(self, data: Mapping[str, Any], *shown: RenderableType) -> None:
        """The command's result, once: `data` with --json, and else `shown`."""
        if self.as_json:
            text = json.dumps({"version": VERSION, **data}, indent=2, default=str) + "\n"
        else:
            text = self._render(shown)
        self._stdout.write(text)
        self._stdout.flush()

    def say(self, text: str) -> None:
        self.said.append(text)
        print(printable(text), file=sys.stderr, flush=True)

    def suggest(self, purpose: str, how: str) -> None:
        """The next step, with which a command ends. It is for people, so it is no part of the result."""
        if not self.as_json:
            self.say(f"Next, {purpose}: {how}")

    def fail(self, error: BaseException) -> Exit:
        code, message = exit_for(error), with_flags(str(error))
        if code in (Exit.UNEXPECTED, Exit.INTERRUPTED):
            message = redact(f"{type(error).__name__}: {error}") if code is Exit.UNEXPECTED else "Interrupted."
        self.say(f"error: {message}")
        for note in getattr(error, "__notes__", ()) if code is not Exit.UNEXPECTED else ():
            self.say(note)
        if self.as_json:
            result = error.result if isinstance(error, RolecastError) else None
            problem = {"type": type(error).__name__, "message": message, "exit_code": code}
            self.give({"error": problem, "result": result.to_dict() if result else None})
        return code

    def _render(self, shown: Iterable[RenderableType]) -> str:
        from rich.console import Console

        width = None if self._stdout.isatty() else _PIPE_WIDTH
        console = Console(file=self._stdout, width=width, markup=False, highlight=False, emoji=False)
        with console.capture() as captured:
            for part in shown:
                console.print(printable(part) if isinstance(part, str) else part, soft_wrap=isinstance(part, str))
        return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> RenderableType:
    """A heading that starts with `>` is aligned to the right."""
    from rich.table import Table
    from rich.text import Text

    made = Table(box=None, pad_edge=False)
    for heading in headings:
        made.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows:
        made.add_row(*(Text(one_line(cell)) for cell in row))
    return made


def with_flags(message: str) -> str:
    if "Name it with key=" in message:  # It has no flag.
        return f'{message}\nIn rolecast.toml, with your scorer\'s name: score = {{ name = "exact", key = "FIELD" }}'
    flags = next((flags for words, flags in _FLAGS_FOR.items() if words in message), None)
    return f"{message}\nOn the command line: {flags}" if flags else message


def exit_for(error: BaseException) -> Exit:
    for kinds, code in (
        (KeyboardInterrupt, Exit.INTERRUPTED),
        (StoreError, Exit.STORE),
        ((UsageError, MissingExtra, OSError), Exit.USAGE),
        (RolecastError, Exit.STOPPED),
    ):
        if isinstance(error, kinds):
            return code
    return Exit.UNEXPECTED
