"""Shows how a search is going, on standard error: a live line in a terminal, plain lines in a pipe."""

from __future__ import annotations

import time

from rich.console import Console
from rich.text import Text

from rolecast._engine.search.search import Status

_PLAIN_EVERY = 5.0  # Seconds.


class Progress:
    """The line of progress. With `shown=None`, in a pipe it speaks only once the search has taken a while."""

    def __init__(self, shown: bool | None) -> None:
        self.enabled = shown is not False
        self._console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False)
        self._live = self._console.status("") if self.enabled and self._console.is_terminal else None
        self._next_line = time.monotonic() + (0 if shown else _PLAIN_EVERY)
        self._spoke = bool(shown)

    def update(self, status: Status) -> None:
        if self._live is not None:
            self._live.update(Text(_line(status)))
            self._live.start()
        elif self.enabled and time.monotonic() >= self._next_line:
            self._next_line, self._spoke = time.monotonic() + _PLAIN_EVERY, True
            self._console.print(_line(status), soft_wrap=True)

    def close(self, status: Status) -> None:
        if self._live is not None:
            self._live.stop()
        elif self._spoke:
            self._console.print(_line(status), soft_wrap=True)
        self.enabled, self._live, self._spoke = False, None, False


def _line(status: Status) -> str:
    money = f"${status.spent:.4f}" + ("" if status.budget is None else f" of ${round(status.budget, 4):g}")
    parts = [f"{status.trials:,} trials done, {status.running} running", money + " (nominal)" * status.nominal]
    if status.leader:
        parts.append(f"leader: {status.leader}")
    return "".join(letter if letter.isprintable() else " " for letter in f"{status.stage}: {' | '.join(parts)}")
