"""`rolecast.Feedback`."""

from __future__ import annotations

import functools
import inspect
import json
import logging
import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.goal import Goal
from rolecast._serving.feedback.log import Alert, Log
from rolecast._util.checks import check_count
from rolecast._util.errors import RolecastWarning, UsageError
from rolecast._util.files import FileKind, write_file
from rolecast._util.plain_data import OPAQUE
from rolecast._util.text import count

_log = logging.getLogger("rolecast")
_MOST_EXPLORED = 0.5
_CORRECTIONS = FileKind(
    "a file of corrections",
    (".jsonl", ".ndjson"),
    re.compile(r'\{"input": .*, "id": ".*", "tag": (null|".*")\}\n').match,
    atomic=True,
    private=True,
)


@dataclass(frozen=True)
class Standing:
    """One `combo` in production: its `runs` and `outcomes`, and their mean `score`, `cost` and `latency`.

    Runs in which a fallback answered have a standing of their own.
    """

    combo: str
    runs: int
    outcomes: int
    score: float | None
    cost: float | None
    latency: float | None


class Feedback:
    """Keeps the runs of `use(..., feedback=this)` and what became of them.

    Args:
        log: A file that processes share and that outlives a restart. By default each process has a temporary log.
        explore: The share of runs that go to the frontier's other combos, up to 0.5.
        goal: What exploring judges by; the study's by default. The baseline doesn't run in production, so what the
            deployed combo left of `max_loss` in the study serves as a `tolerance`.
        reference: The success to expect. `"study"` is the study's score together with earlier runs. `"live"` is earlier
            runs alone, for when production is rated differently. A rate is taken as exact.
        on_drift: Called with each alert, in the process that enters the outcome which raised it.
        count_errors: Whether a run that raises has failed. Turn it off if you rate only a sample of runs, or errors
            will weigh too much.
        keep: How many of the latest runs can still get an outcome.
        keep_inputs: If it is false, no input is kept, and corrections can't be exported.
        seed: Seeds exploring's draws.
    """

    def __init__(
        self,
        log: str | os.PathLike[str] | None = None,
        *,
        explore: float = 0.0,
        goal: Goal | None = None,
        reference: float | Literal["study", "live"] = "study",
        on_drift: Callable[[Alert], object] | None = None,
        count_errors: bool = True,
        keep: int = 100_000,
        keep_inputs: bool = True,
        seed: int | None = None,
    ) -> None:
        if not isinstance(log, str | os.PathLike | None) or (log is not None and Path(log).expanduser().is_dir()):
            raise UsageError(f"log must be a file's path, as in 'feedback.sqlite'; not {log!r}.")
        if not _is_share(explore) or explore > _MOST_EXPLORED:
            raise UsageError(f"explore is a share of runs from 0 to {_MOST_EXPLORED}, as in 0.05; not {explore!r}.")
        if not isinstance(goal, Goal | None):
            raise UsageError(f"goal must be a rolecast.Goal, not {goal!r}.")
        if reference not in ("study", "live") and not _is_share(reference):
            raise UsageError(f"reference is 'study', 'live' or a success rate from 0 to 1; not {reference!r}.")
        if on_drift is not None and (not callable(on_drift) or inspect.iscoroutinefunction(on_drift)):
            raise UsageError(f"on_drift must be a plain function that takes the alert, not {on_drift!r}.")
        check_count("keep", keep)
        if seed is not None:
            check_count("seed", seed, least=0)
        self._explore, self._goal, self._reference = float(explore), goal, reference
        self._count_errors, self._keep, self._keep_inputs, self._seed = count_errors, int(keep), keep_inputs, seed
        self._generators: dict[int, np.random.Generator] = {}
        self._log = Log(None if log is None else Path(log).expanduser(), functools.partial(_announce, on_drift))

    def record(self, run_id: str, score: bool | float | None = None, *, correction: Any = None) -> list[Alert]:
        """Say how a run went, and get the drift alerts that this raises. A later call replaces an earlier one.

        If the log is locked, the outcome is queued and no alert is returned. `on_drift` hears of any later.

        Args:
            run_id: The run's `id`. If several runs share it, it means the latest.
            score: True, False or a number from 0 to 1.
            correction: What the answer should have been. Without a score, it means failure.
        """
        if not isinstance(run_id, str):
            raise UsageError(f"A run's id is text, as in record(run.id, True); not {run_id!r:.200}.")
        if score is None and correction is None:
            raise UsageError("Give a score, a correction or both, as in record(run.id, False, correction='42').")
        if not (score is None or isinstance(score, (bool, np.bool_)) or _is_share(score)):
            raise UsageError(
                f"A score is True, False or a number from 0 to 1, not {score!r:.200}. "
                "Scale a rating to that range, and pass a right answer as correction=."
            )
        expected = None if correction is None else as_stored(correction)
        if correction is not None and not _is_usable(expected):
            raise UsageError(f"A correction is the right answer, as text or JSON data; not {correction!r:.200}.")
        text = None if expected is None else json.dumps(expected)
        return self._log.enter("outcome", id=storable(run_id), score=float(score or 0.0), expected=text)

    @property
    def alerts(self) -> list[Alert]:
        """Every drift alert in the log, oldest first."""
        return [Alert(*row) for row in self._log.read("SELECT * FROM alerts ORDER BY rowid")]

    @property
    def standings(self) -> list[Standing]:
        """What each combo has done in production."""
        columns = "combo, runs, outcomes, successes / outcomes, dollars / priced, seconds / runs"  # NULL if by 0.
        return [Standing(*row) for row in self._log.read(f"SELECT {columns} FROM combos ORDER BY rowid")]

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write each corrected input and its latest correction to `path`, as JSON Lines for `Dataset.load`."""
        if Path(path).suffix.lower() not in _CORRECTIONS.suffixes:
            raise UsageError(f"Corrections are written as JSON Lines, so the name must end in .jsonl; not {path}.")
        rows = self._log.read("SELECT id, tag, input, expected FROM corrections ORDER BY number")
        lines, left_out = {}, 0
        for id, tag, text, expected in rows:
            if _is_usable(input := json.loads(text or "null")):
                row = {"input": input, "expected": json.loads(expected), "id": id, "tag": tag or None}
                lines[text] = json.dumps(row, ensure_ascii=False) + "\n"
            else:
                left_out += 1
        lacking = (
            f"No input was kept for {count(left_out, 'corrected run')}. "
            "Leave keep_inputs on, and give run or start an input that is text or JSON data."
        )
        if not lines:
            raise UsageError(lacking if left_out else "No run has a correction yet, so nothing was written.")
        if left_out:
            warnings.warn(lacking, RolecastWarning, stacklevel=2)
        return write_file(path, "".join(lines.values()), _CORRECTIONS)

    @property
    def _random(self) -> np.random.Generator:
        """One for each process, or a server's workers would all make the same draws."""
        if (process := os.getpid()) not in self._generators:
            self._generators[process] = np.random.default_rng(self._seed)
        return self._generators[process]


def _announce(on_drift: Callable[[Alert], object] | None, alert: Alert) -> None:
    _log.warning("%s", alert)
    try:
        if on_drift:
            on_drift(alert)
    except Exception:
        _log.exception("on_drift failed. The alert is still in Feedback.alerts.")


def storable(text: str) -> str:
    """SQLite refuses the lone surrogates that JSON lets in."""
    return text.encode(errors="backslashreplace").decode()


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1


def _is_usable(data: Any) -> bool:
    return bool(data.strip()) and not OPAQUE.fullmatch(data) if isinstance(data, str) else data is not None
