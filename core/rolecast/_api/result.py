"""The outcome of a search, and the store that keeps it, as users see them."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rolecast._analysis import records
from rolecast._analysis.records import ComboResult, Comparison, Difference, Holdout, ReviewTally, Verdict
from rolecast._engine.domain.models import Model, as_model, model_from_data
from rolecast._engine.domain.records import Trial
from rolecast._engine.domain.selector import Goal
from rolecast._engine.store.database import FILE_NAME, Database
from rolecast._engine.store.snapshot import StudySnapshot, read_snapshot
from rolecast._engine.store.study import StopReason, Study
from rolecast._serving.escalate import Escalate
from rolecast._util.errors import UsageError, check_count, did_you_mean, shown
from rolecast._util.files import FileKind, write_file

if TYPE_CHECKING:
    from rich.text import Text

    from rolecast._analysis.escalation import EscalationRate
    from rolecast._analysis.study import Analysis

REPORT = FileKind("a report", (".html", ".htm"), re.compile(r"rolecast report</title>").search, private=True)
COMBOS = FileKind("a table of combos", (".csv",), re.compile(r"name,(.*,)?score,estimate,score_low,").match)
RECORDING = FileKind("a recording", (".csv",), re.compile(r'"?role\..*,datapoint,score,cost,latency\n').match)

DEFAULT_STORE = ".rolecast"


@dataclass(frozen=True)
class Suggestion(records.Suggestion):
    _snapshot: StudySnapshot = field(repr=False, compare=False, kw_only=True)

    @property
    def candidate(self) -> Escalate:
        """To add to the role's models. Its calls that the study has stored cost nothing again."""
        return Escalate(list(map(self._model, self.drafts)), to=self._model(self.to))

    def _model(self, label: str) -> Model:
        if label in self._snapshot.live:
            return as_model(self._snapshot.live[label])
        data = self._snapshot.models.get(label, {"name": label})
        if data.get("object"):
            raise UsageError(
                f"{label!r} is a model object, of which only the label was kept. Build the Escalate yourself."
            )
        return model_from_data(data)


class Result:
    """What a study shows. Print it for a summary, or call `details` or `report`. A stored study loads as the same."""

    def __init__(self, snapshot: StudySnapshot) -> None:
        self._snapshot = snapshot
        self.study: str = snapshot.name
        """The study's name."""
        self.goal: Goal = snapshot.goal
        """The goal that the study was last run with."""
        self.trials: Sequence[Trial] = snapshot.trials
        """Every trial, with its output and calls, read from the store when it is asked for."""
        self.spent: float = snapshot.spent
        """The dollars that the study is known to have been billed, judges included."""
        self.unconfirmed: float = snapshot.unconfirmed
        """The dollars that may have been billed beyond `spent`, for calls whose usage never arrived."""
        self.overshoot: float = snapshot.overshoot
        """The dollars by which `spent` passed the budget."""
        self.stop_reason: StopReason = snapshot.stop_reason
        """Why the search ended: "finished", "budget", "trials", "no_signal", "interrupted", "disk_full" or "error"."""

    @cached_property
    def _analysis(self) -> Analysis:
        from rolecast._analysis.study import Analysis

        return Analysis(self._snapshot)

    @property
    def verdict(self) -> Verdict:
        """What the evidence says about moving from the baseline to `best`.

        "switch": at 95% confidence `best` meets the goal and serves it better. "likely": it is the best guess, but
        unproven. "keep": the evidence speaks against the candidates. "unsure": the data can't tell yet. "none": the
        measurement supports no advice.
        """
        return self._analysis.advice.verdict

    @property
    def best(self) -> ComboResult | None:
        """The best combo that is proven or, if none is, the goal's winner. It is never the baseline.

        None if no combo meets the goal's limits.
        """
        return self._analysis.best

    @property
    def unproven(self) -> ComboResult | None:
        """After a "switch", a combo that would save more than `best` and may be good enough, but isn't proven."""
        return self._analysis.unproven

    @property
    def closest(self) -> ComboResult | None:
        """When there is no `best`, the combo that came closest to the goal's limits."""
        return self._analysis.closest

    @property
    def baseline(self) -> ComboResult | None:
        """The agent as written."""
        return self._analysis.baseline

    @property
    def combos(self) -> list[ComboResult]:
        """Every combo and contender that was tried: `best`, then the others from better to worse."""
        return self._analysis.combos

    @property
    def frontier(self) -> list[ComboResult]:
        """The combos that no other beats on both score and cost, cheapest first. None of unknown cost is on it."""
        return self._analysis.frontier

    @property
    def ties(self) -> list[ComboResult]:
        """The combos whose score the data can't tell from that of `best`."""
        return self._analysis.ties

    @property
    def bargain(self) -> ComboResult | None:
        """The cheapest combo that is cheaper than `best` and scores nearly as well.

        Nearly is within 3% of the scores' span (0.03 for scores from 0 to 1), or the goal's `tolerance` if that is
        larger.
        """
        return self._analysis.bargain

    @property
    def versus_baseline(self) -> Comparison | None:
        """`best` minus `baseline`, paired by datapoint. After a review, the reviews give the difference in score."""
        return self._analysis.versus_baseline

    @property
    def contributions(self) -> dict[str, Difference]:
        """For each role, the score that `best` loses on average when only that role's model is changed."""
        return self._analysis.contributions

    @property
    def holdout(self) -> Holdout | None:
        """`best` and `baseline` on the held-out datapoints. No other member but `verdict` includes those."""
        return self._analysis.holdout

    @property
    def findings(self) -> dict[str, list[ComboResult]]:
        """Further sets of combos that the selector reports, by heading."""
        return self._analysis.findings

    @property
    def escalations(self) -> list[EscalationRate]:
        """How often each `Escalate` asked its strong model, and why."""
        return self._analysis.escalations

    @property
    def suggestions(self) -> list[Suggestion]:
        """For the dearest roles, the escalation that the stored calls speak for, if there is one."""

        return [Suggestion(**vars(each), _snapshot=self._snapshot) for each in self._analysis.suggestions]

    @property
    def notes(self) -> list[str]:
        """Warnings from the search, as sentences."""
        from rolecast._report.view import View

        return View(self._analysis).notes()

    @property
    def adaptations(self) -> dict[str, list[str]]:
        """For each model's label, what was changed so that it could take the agent's calls, in words."""
        return self._analysis.adaptations

    @property
    def reviews(self) -> ReviewTally | None:
        """How many pairs of outputs were reviewed, and how often the scorer agreed. None before any review."""
        return self._analysis.reviews

    def review(self, reviewer: Callable[[Any, Any, Any], int], limit: int = 100) -> Result:
        """Ask about the pairs of outputs that can best settle the verdict, and return the result that follows.

        It stops once the verdict is settled. Each judgment is stored with the study at once, and is never asked again.

        Args:
            reviewer: `reviewer(input, first, second)` returns 1 or 2 for the better output, or 0 if neither is. Either
                may be today's. They are JSON data; if a run wrote something, each is `{"output": …, "writes": […]}`.
            limit: The most pairs to ask about.
        """
        from rolecast._analysis.proof import Sitting

        if not callable(reviewer):
            raise UsageError(f"reviewer must be a function of (input, first, second), not {shown(reviewer)}.")
        sitting = Sitting(self._analysis.snapshot, self._analysis.proof, limit)
        while question := sitting.question:
            sitting.answer(reviewer(question.pair.input, *question.outputs()))
        return Result(sitting.snapshot)

    def details(self) -> str:
        """The long form of the summary, as `rolecast show` prints it: the combos, the intervals and every note."""
        from rolecast._report.terminal import plain_text

        return plain_text(self._analysis)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the trials, as JSON data with a `version`.

        `frontier`, `ties` and `findings` are places in `combos`. It also has `summary`, `selector`, `budget`,
        `spending` (dollars by purpose), `saved` (by the cache), `prompt_cache` (by role and model), `unlabelled`,
        `nominal_prices` and `blind_spots` (why the measurement can't be trusted).
        `keep_baseline` is true for the verdicts "keep" and "unsure", and for "none" if the
        baseline meets the goal's limits or there are blind spots.
        """
        from rolecast._report.view import result_data

        return result_data(self._analysis)

    def to_csv(self, path: str | os.PathLike[str]) -> Path:
        """Write a row for each combo, and one for the baseline, to `path` in UTF-8.

        An unknown value is an empty cell. Text that a spreadsheet would run as a formula gets a leading apostrophe.
        """
        from rolecast._report.view import combos_csv

        return write_file(path, combos_csv(self._analysis), COMBOS)

    def to_recording(self, path: str | os.PathLike[str]) -> Path:
        """Write the search's trials to `path`, as a CSV file that `rolecast replay` reads.

        Repeats are averaged. The baseline, contenders and the holdout are left out.
        """
        from rolecast._report.view import recording_csv

        return write_file(path, recording_csv(self._analysis), RECORDING)

    def export(
        self,
        path: str | os.PathLike[str],
        combo: ComboResult | str | None = None,
        *,
        format: Literal["rolecast", "litellm"] = "rolecast",
    ) -> Path:
        """Write `best` to a file if the verdict is "switch", or else the combo that you name.

        An unproven `best` becomes the file's `proposal`, with a warning, and the file goes on serving its old roles or
        the agent as written. After a search with no baseline, a new file serves `best`. Endpoints and fallbacks that
        you wrote in the file are kept. It raises if no combo meets the goal or every trial of the best one failed.

        Args:
            path: The file. Missing folders are made.
            combo: The combo to serve, proven or not: one of `combos`, a contender's name, `"baseline"`, or a mapping
                of roles to labels.
            format: A combo file for `rolecast.use`, or a LiteLLM proxy config in which each role is a model alias.
                That has no place for a proposal, so an unproven `best` is an error.
        """
        from rolecast._serving.export import export

        return export(self._analysis, path, combo, format)

    def edits(self, combo: ComboResult | str | None = None) -> str:
        """The change to make by hand, as text: each role's lines of code, its new model and its settings.

        It raises if `best` isn't proven, unless the search had no baseline or you name a `combo` as for `export`.
        """
        from rolecast._serving.export import edits

        return edits(self._analysis, combo)

    def report(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the report: one HTML file that works offline, which only you may read and git leaves out.

        Without a `path` it is `report.html` in the store's folder, or in the working directory if that can't be.
        """
        from rolecast._report.page import render

        return write_file(default_report(self) if path is None else path, render(self._analysis), REPORT)

    def _repr_html_(self) -> str:
        from rolecast._report.page import render_frame

        return render_frame(self._analysis)

    def __rich__(self) -> Text:
        from rich.text import Text

        return Text(repr(self))

    def __repr__(self) -> str:
        from rolecast._report.terminal import Summary

        return str(Summary(self._analysis))


def default_report(result: Result) -> Path:
    store = result._snapshot.store
    return (store if store and os.access(store, os.W_OK) else Path()) / "report.html"


def analysis_of(result: Result) -> Analysis:
    return result._analysis


@dataclass(frozen=True)
class StudyInfo:
    """A stored study's `name`, when it was `updated`, its `trials`, what it has `spent` and its `stop_reason`."""

    name: str
    updated: datetime
    trials: int
    spent: float
    stop_reason: str
    unconfirmed: float = 0.0
    """What may have been billed beyond `spent`, for calls whose usage never arrived or that are in flight."""


@dataclass(frozen=True)
class CacheSize:
    """How many `calls` the cache holds, and in how many `bytes`."""

    calls: int
    bytes: int
    dollars: float
    """What the cached calls were billed."""


class Store:
    """The studies and cached calls in the folder at `path`."""

    def __init__(self, path: str | os.PathLike[str] = DEFAULT_STORE) -> None:
        folder = Path(path).expanduser()
        if not (folder / FILE_NAME).exists():
            raise UsageError(
                f"There is no store in {folder.absolute()}. Run a search first, or name its store's folder."
            )
        self._database = Database(folder, reading_will_do=True)

    def studies(self) -> list[StudyInfo]:
        """The stored studies, the most recently run first."""
        trials = dict(self._database.query("SELECT study, count(*) FROM trials GROUP BY 1"))
        spent = dict(self._database.query("SELECT study, total(spent) FROM calls GROUP BY 1"))
        unconfirmed = dict(self._database.query("SELECT study, total(unconfirmed) FROM calls GROUP BY 1"))
        return [
            StudyInfo(
                name,
                datetime.fromtimestamp(updated, UTC),
                trials.get(id, 0),
                spent.get(id, 0.0),
                stop_reason or "damaged",
                unconfirmed.get(id, 0.0),
            )
            for id, name, updated, stop_reason in self._database.query(
                "SELECT id, name, updated, CASE WHEN json_valid(design) AND json_valid(outcome) "
                "THEN json_extract(outcome, '$.stop_reason') END FROM studies ORDER BY updated DESC"
            )
        ]

    def load(self, study: str | None = None) -> Result:
        """The result of the `study` with this name, or of the most recently run."""
        return Result(read_snapshot(self._study(study)))

    def cache_size(self) -> CacheSize:
        """How much the cache holds."""
        sql = "SELECT count(*), coalesce(sum(length(payload)), 0), total(spent) FROM calls WHERE key IS NOT NULL"
        return CacheSize(*self._database.query(sql)[0])

    def prune_cache(self, *, older_than: timedelta | None = None, keep_bytes: int | None = None) -> CacheSize:
        """Forget calls older than `older_than`, and the oldest beyond `keep_bytes`; with neither, all of them.

        Studies keep their trials and their bills. Returns what was removed.
        """
        if older_than is not None and (not isinstance(older_than, timedelta) or older_than < timedelta(0)):
            raise UsageError(f"older_than must be a timedelta such as timedelta(days=30), not {older_than!r}.")
        if keep_bytes is not None:
            check_count("keep_bytes", keep_bytes, least=0)
        forget = "UPDATE calls SET key = NULL, facts = NULL, payload = NULL WHERE key IS NOT NULL"
        with self._database.transaction():
            before = self.cache_size()
            if older_than is not None:
                self._database.query(f"{forget} AND created < ?", (time.time() - older_than.total_seconds(),))
            if keep_bytes is not None:
                newer = "SELECT id, sum(length(payload)) OVER (ORDER BY id DESC) AS size FROM calls"
                self._database.query(f"{forget} AND id IN (SELECT id FROM ({newer}) WHERE size > ?)", (keep_bytes,))
            if older_than is None and keep_bytes is None:
                self._database.query(forget)
            after = self.cache_size()
        if after != before:
            self._database.query("VACUUM")
            self._database.query("PRAGMA wal_checkpoint(TRUNCATE)")
        return CacheSize(before.calls - after.calls, before.bytes - after.bytes, before.dollars - after.dollars)

    def _study(self, name: str | None) -> Study:
        names = [known for (known,) in self._database.query("SELECT name FROM studies ORDER BY updated DESC")]
        if not names:
            raise UsageError(f"The store in {self._database.folder} has no study yet.")
        study = Study.find(self._database, names[0] if name is None else name)
        if study is None:
            raise UsageError(f"No study {name!r}.{did_you_mean(str(name), names)} The latest: {', '.join(names[:5])}.")
        return study
