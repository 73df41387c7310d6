"""The SQLite file that holds runs and their outcomes, shared by threads and processes."""

from __future__ import annotations

import contextvars
import itertools
import json
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np

from rolecast._serving.comparison import OVERRULED, TABLES, Bill, Comparison, LoggedRun, State, Terms, forget_keys
from rolecast._util.errors import StoreError, UsageError
from rolecast._util.files import keep_out_of_git
from rolecast._util.sqlite import SqliteFile
from rolecast._util.text import count, one_line

WINDOW = 1000
"""How many outcomes back a fall may have begun."""
_SHIFT = 0.64
"""The fall that it is most alert to, in log odds: the odds of failure nearly double."""
_THRESHOLD = 12.4
"""About one steady stream in 30 passes this in 10,000 outcomes. benchmarks/drift.py measures it."""

_BUSY_SECONDS = 0.02
"""How long a request waits for another process's write, which takes a fraction of a millisecond."""
_BATCH = 100
_MOST_QUEUED = 200_000
"""Entries that one process queues while it can write none. A log that stays broken mustn't fill the disk."""
_log = logging.getLogger("rolecast")
_serial = itertools.count()
_VERSION_1 = (
    """CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, combo TEXT NOT NULL, tag TEXT NOT NULL,
        exploring INTEGER NOT NULL, score REAL)""",
    "CREATE INDEX runs_by_id ON runs (id)",
    "CREATE INDEX scores_by_combo ON runs (combo, number, score) WHERE score IS NOT NULL",
    "CREATE INDEX scores_by_tag ON runs (combo, tag, number, score) WHERE score IS NOT NULL",
    "CREATE TABLE inputs (number INTEGER PRIMARY KEY, input TEXT NOT NULL)",
    """CREATE TABLE corrections (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, tag TEXT NOT NULL, input TEXT, expected TEXT NOT NULL)""",
    # What drift is judged by. `count` and `total` cover the runs numbered above `since`, and outlive them.
    """CREATE TABLE streams (
        combo TEXT, tag TEXT, since INTEGER DEFAULT 0, count REAL DEFAULT 0, total REAL DEFAULT 0,
        reference_count REAL DEFAULT 0, reference_rate REAL DEFAULT 0, PRIMARY KEY (combo, tag))""",
    """CREATE TABLE combos (
        combo TEXT PRIMARY KEY, since INTEGER DEFAULT 0, count INTEGER DEFAULT 0, total REAL DEFAULT 0,
        runs INTEGER DEFAULT 0, seconds REAL DEFAULT 0, seconds_squared REAL DEFAULT 0,
        priced INTEGER DEFAULT 0, dollars REAL DEFAULT 0, dollars_squared REAL DEFAULT 0)""",
    "CREATE TABLE leaders (chosen TEXT PRIMARY KEY, leader TEXT NOT NULL)",
    "CREATE TABLE alerts (time REAL, combo TEXT, tag TEXT, before REAL, after REAL, outcomes INTEGER)",
)
_VERSION_2 = (
    # Every outcome, which no alert resets. Those that version 1 dropped are counted again from the runs that it kept.
    "ALTER TABLE combos ADD COLUMN outcomes INTEGER DEFAULT 0",
    "ALTER TABLE combos ADD COLUMN successes REAL DEFAULT 0",
    """UPDATE combos SET (outcomes, successes) = (
        SELECT combos.count + count(score), combos.total + total(score)
        FROM runs WHERE runs.combo = combos.combo AND number <= since)""",
)
_VERSION_3 = (
    "ALTER TABLE runs ADD COLUMN token TEXT",
    # Files of the queue that have been entered, and may not be deleted yet.
    "CREATE TABLE entered (name TEXT PRIMARY KEY)",
)
OVERALL = ""
"""The tag of the stream that every run belongs to."""


class Fall(NamedTuple):
    before: float
    after: float
    outcomes: int
    """Since it most likely began."""


def find_fall(newest_first: Sequence[float], count: float, total: float) -> Fall | None:
    """`count` and `total` cover these scores and all that came before them, the reference included.

    The Shiryaev-Roberts statistic: the sum, over each moment that a fall could have begun, of its likelihood ratio.
    Each ratio is taken given the total, so it needs no known rate, and a short history asks for more evidence.
    """
    lengths = np.arange(1, len(newest_first) + 1)
    failures = lengths - np.cumsum(newest_first)
    rate = (count - total + 0.5) / (count + 1)
    by_chance = math.log1p(rate * math.expm1(_SHIFT)) - _SHIFT * rate
    ratios = _SHIFT * (failures - lengths * rate) - (1 - lengths / count) * lengths * by_chance
    if not len(ratios) or (top := ratios.max()) + math.log(np.exp(ratios - top).sum()) < _THRESHOLD:
        return None
    length = int(ratios.argmax()) + 1
    successes = length - float(failures[length - 1])
    return Fall((total - successes) / (count - length), successes / length, length)


@dataclass(frozen=True)
class Alert:
    """At `time`, the success of `combo` had fallen from `before` to `after` over its last `outcomes`.

    `tag` is None when that is over all runs.
    """

    time: float
    combo: str
    tag: str | None
    before: float
    after: float
    outcomes: int

    def __str__(self) -> str:
        where = "" if self.tag is None else f" on the tag {self.tag!r}"
        return (
            f"Success{where} has fallen from {self.before:.0%} to {self.after:.0%} "
            f"over the last {count(self.outcomes, 'outcome')} ({one_line(self.combo) or 'as written'})."
        )


News = Alert | str
"""Text is what a comparison has decided."""


class Log(SqliteFile):
    """The feedback log. Writing to it never waits for long, and loses nothing.

    While the log is locked or broken, each entry goes to a file of its own in a folder beside it, the *queue*. Any
    process that finds files there queues behind them, and enters them all from a thread. So an outcome finds its run,
    even if the run's worker has been killed.
    Without a path the log is a temporary one, which nobody else can lock, and it has no queue.
    """

    kind = "feedback log"
    elsewhere = "name another file"
    application_id = 0x52434642
    migrations = (_VERSION_1, _VERSION_2, _VERSION_3, TABLES)

    def __init__(self, path: Path | None, on_drift: Callable[[Alert], object] | None = None) -> None:
        super().__init__(path)
        self.busy_seconds = _BUSY_SECONDS  # type: ignore[misc]  # Only the first opening may wait, as for a migration.
        self.query(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")
        self._on_drift = on_drift
        self._queue = Path(f"{self.path and self.path.resolve()}-queue")
        self._queued = 0
        self._retrying = threading.Thread()

    @property
    def is_behind(self) -> bool:
        """Whether this process has queued entries, and is trying to enter them."""
        return self._retrying.is_alive()

    def enter(self, kind: str, **fields: Any) -> list[Alert]:
        """Write one of `_ENTRIES`, or else queue it. Returns its alerts if it was written."""
        try:
            if not (self.is_behind or self._waiting()):
                with self.transaction() as log:
                    news = _ENTRIES[kind](log, **fields) or []
                self._announce(news)
                return [each for each in news if isinstance(each, Alert)]
        except StoreError:
            if self.path is None:
                raise
        self._enqueue(kind, fields)
        if not self.is_behind:
            self._retrying = thread = threading.Thread(target=self.catch_up, args=(10,), daemon=True)
            contextvars.Context().run(thread.start)  # Outside any run that the caller is in.
        return []

    def read(self, sql: str) -> list[Any]:
        """A query that takes in the queue too, if the log can be written within two seconds."""
        self.catch_up()
        return self.query(sql)

    def latest_rollout(self) -> Comparison | None:
        """The one that last took a run."""
        self.catch_up()
        with self.reading() as log:
            latest = "SELECT name FROM comparisons WHERE chosen IS NULL ORDER BY active DESC LIMIT 1"
            return Comparison.find(log, f"name = ({latest})")

    def catch_up(self, patience: float = 2) -> None:
        """Empty the queue, unless the log refuses for `patience` seconds on end. The next entry then tries again."""
        deadline = time.monotonic() + patience
        while self._waiting():
            try:
                self._enter_batch()
                deadline = time.monotonic() + patience
            except StoreError as error:
                if time.monotonic() > deadline:
                    _log.error("Runs and outcomes are waiting in %s. %s", self._queue, error)
                    return
                time.sleep(0.05)

    def _enter_batch(self) -> None:
        with self.transaction() as log:
            waiting = self._waiting()
            entered = {name for (name,) in log.execute("SELECT name FROM entered")}
            log.executemany("DELETE FROM entered WHERE name = ?", zip(entered.difference(waiting)))
            news = self._enter_files(log, waiting[:_BATCH])
        self._queued = 0
        for name in waiting[:_BATCH]:
            with suppress(OSError):
                (self._queue / name).unlink()
        self._announce(news)

    def _enter_files(self, log: Connection, names: Sequence[str]) -> list[News]:
        """A file is deleted only after the commit, so its name is noted, or another process could enter it again."""
        news: list[News] = []
        for name in names:
            if log.execute("INSERT OR IGNORE INTO entered VALUES (?)", (name,)).rowcount:
                try:
                    kind, fields = json.loads((self._queue / name).read_bytes())
                    news += _ENTRIES[kind](log, **fields) or ()
                except (UsageError, ValueError, TypeError, KeyError) as error:  # An unknown run, or a damaged file.
                    _log.error("A queued entry of the feedback log was dropped. %s", error)
        return news

    def _announce(self, news: Sequence[News]) -> None:
        for item in news:
            _log.warning("%s", item)
            try:
                if self._on_drift and isinstance(item, Alert):
                    self._on_drift(item)
            except Exception:
                _log.exception("on_drift failed. The alert is still in Feedback.alerts.")

    def _waiting(self) -> list[str]:
        """The names of the queue's files, oldest first."""
        if self.path is None or not os.access(self._queue, os.R_OK | os.W_OK):
            return []
        # Of the files that appear during a listing it may show any, such as a run's end without its start.
        cutoff = f"{time.time_ns():020}~"
        with suppress(OSError):
            return sorted(name for name in os.listdir(self._queue) if name[0].isdigit() and name < cutoff)
        return []

    def _enqueue(self, kind: str, fields: dict[str, Any]) -> None:
        if self._queued >= _MOST_QUEUED:
            raise StoreError(f"The feedback log {self.path} can't be written, and its queue is full.")
        name = f"{time.time_ns():020}-{next(_serial):012}-{os.getpid()}"
        draft = self._queue / f".{name}"
        try:
            if not self._queue.is_dir():
                self._queue.mkdir(0o700, exist_ok=True)
                keep_out_of_git(self._queue)
            draft.write_text(json.dumps([kind, fields]))
            draft.rename(self._queue / name)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise self._translate(error) from error
        self._queued += 1


class LogCopy(Log):
    """A private copy to look at. The log itself isn't migrated, as older workers may still be writing to it."""

    def _open(self) -> Connection:
        assert self.path is not None
        copy = self._open_copy(self.path)
        copy.execute("PRAGMA query_only = 0")
        return copy

    def catch_up(self, patience: float = 2) -> None:
        """The queue's files stay for the workers, which may enter and delete them meanwhile."""
        with self.transaction() as log, suppress(FileNotFoundError):
            self._enter_files(log, self._waiting())


def _start(
    log: Connection,
    id: str,
    token: str,
    combo: str,
    tag: str,
    exploring: bool,
    input: str | None,
    keep: int,
    assignment: tuple[Sequence[Any], int | None, int, float | None] | None = None,
) -> None:
    """The `token` tells apart runs that share an id, as retries may."""
    place: Sequence[Any] = (None,) * 5
    if assignment:
        terms, key, is_proposal, share = assignment
        comparison = Comparison.find(log, "name = ?", terms[0]) or Comparison.begin(log, Terms(*terms))
        place = (comparison.number, key, is_proposal, share, comparison.start_run(is_proposal))
        comparison.save(log)
    insert = """INSERT INTO runs (id, token, combo, tag, exploring, comparison, key, is_proposal, share, clock)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
    number = log.execute(insert, (id, token, combo, tag, exploring, *place)).lastrowid or 0
    if input is not None:
        log.execute("INSERT INTO inputs VALUES (?, ?)", (number, input))
    log.execute("INSERT OR IGNORE INTO combos (combo) VALUES (?)", (combo,))
    if number > keep:
        log.execute("DELETE FROM runs WHERE number <= ?", (number - keep,))
        log.execute("DELETE FROM inputs WHERE number <= ?", (number - keep,))
        forget_keys(log, number, keep)


def _end(
    log: Connection,
    id: str,
    token: str,
    combo: str,
    served_by: str,
    bill: Bill | None,
    failed: bool,
    error: int | None = None,
    diverted: bool = False,
) -> list[News]:
    """A run with no `bill` was cancelled. `failed` says that its error counts as an outcome.

    `error` is as for `Comparison.end_run`. A `diverted` run fell back without trying its model, which was down.
    """
    run, news, fell_back = _find_run(log, "id = ? AND token = ?", id, token), list[News](), served_by != combo
    if fell_back:
        _move_run(log, run, served_by)
    if bill:
        cost, latency = bill
        log.execute(
            "UPDATE combos SET runs = runs + 1, seconds = seconds + ?, priced = priced + ?, dollars = dollars + ? "
            "WHERE combo = ?",
            (latency, cost is not None, cost or 0.0, served_by),
        )
    if run and (comparison := _comparison_of(log, run)):
        raised = error is not None
        comparison.end_run(run, bill, error, fell_back=fell_back)
        if run.share is not None and (raised or not diverted):
            comparison.add_error(log, run, failed=raised or fell_back)
        if run.share is not None and fell_back:  # Another model answered, so no outcome speaks of this side.
            comparison.replace_outcome(log, run, None)
            log.execute("UPDATE runs SET share = NULL WHERE number = ?", (run.number,))
        news += _settle(log, comparison, review=raised or fell_back)
    if failed and run and (run := _find_run(log, "number = ?", run.number)):
        news += _add_score(log, run, 0.0)
    return news


def _outcome(log: Connection, id: str, score: float, expected: str | None) -> list[News]:
    if (run := _find_run(log, "id = ?", id)) is None:
        raise UsageError(
            f"There is no run {id!r:.200}. A run is known if its deployment was given this Feedback, or "
            "one with the same log file, and it is among the latest that keep= allows."
        )
    if expected is not None:
        log.execute(
            """INSERT OR REPLACE INTO corrections
               SELECT number, id, tag, input, ? FROM runs LEFT JOIN inputs USING (number) WHERE number = ?""",
            (expected, run.number),
        )
    news: list[News] = []
    if run.share is not None and (comparison := _comparison_of(log, run)):
        log.execute("UPDATE runs SET outcome = ? WHERE number = ?", (score, run.number))
        comparison.note_delay(run, score)
        comparison.replace_outcome(log, run, score)
        news = _settle(log, comparison, review=True)
    return news + _add_score(log, run, score)


def _rollout(log: Connection, terms: Sequence[Any]) -> None:
    """A deployment serves this rollout. Its evidence stays, and so does its share unless the first one changed."""
    given = Terms(*terms)
    found = Comparison.find(log, "name = ?", given.name) or Comparison.begin(log, given)
    share = found.share if found.terms.first_share == given.first_share else given.first_share
    log.execute(
        "UPDATE comparisons SET goal = ?, first_share = ?, share = ? WHERE number = ?",
        (given.goal, given.first_share, share, found.number),
    )


def _overrule(log: Connection, name: str, state: State) -> list[News]:
    """To open a rollout again is to begin it afresh, or its evidence would decide the same at once."""
    if (comparison := Comparison.find(log, "name = ?", name)) is None:
        return []
    if state == "open":
        Comparison.begin(log, comparison.terms)
        return [f"The rollout of {one_line(comparison.terms.proposal)} begins afresh."]
    decision = comparison.decide(state, OVERRULED)
    comparison.save(log)
    return [decision]


def _reference(log: Connection, combo: str, rate: float, weight: float) -> None:
    """It doesn't come back after an alert, or each restart would report the same fall."""
    log.execute("INSERT OR IGNORE INTO streams (combo, tag) VALUES (?, ?)", (combo, OVERALL))
    log.execute(
        """UPDATE streams SET reference_rate = :rate, reference_count = :weight WHERE combo = :combo AND tag = :tag
           AND NOT EXISTS (SELECT 1 FROM alerts WHERE combo = :combo AND tag IS NULL)""",
        {"rate": rate, "weight": weight, "combo": combo, "tag": OVERALL},
    )


_ENTRIES: dict[str, Callable[..., list[News] | None]] = {
    "reference": _reference,
    "start": _start,
    "end": _end,
    "outcome": _outcome,
    "rollout": _rollout,
    "overrule": _overrule,
}
"""An entry may wait on disk, so these names and the functions' parameters are part of the log's format."""


def _find_run(log: Connection, where: str, *values: Any) -> LoggedRun | None:
    """The latest that fits."""
    select = f"SELECT {', '.join(LoggedRun._fields)} FROM runs WHERE {where} ORDER BY number DESC LIMIT 1"
    row = log.execute(select, values).fetchone()
    return row and LoggedRun._make(row)


def _comparison_of(log: Connection, run: LoggedRun) -> Comparison | None:
    return Comparison.find(log, "number = ?", run.comparison) if run.comparison else None


def _settle(log: Connection, comparison: Comparison, *, review: bool) -> list[News]:
    decision = comparison.review() if review else None
    comparison.save(log)
    if comparison.state == "adopted" and not comparison.is_rollout:
        # The other rivals were compared with the old leader, so they begin afresh.
        log.execute(
            "INSERT OR REPLACE INTO leaders VALUES (?, ?)", (comparison.terms.chosen, comparison.terms.proposal)
        )
        log.execute("DELETE FROM comparisons WHERE chosen = ?", (comparison.terms.chosen,))
    return [decision] if decision else []


def _add_score(log: Connection, run: LoggedRun, score: float) -> list[News]:
    """A second score for a run replaces the first."""
    log.execute("UPDATE runs SET score = ? WHERE number = ?", (score, run.number))
    _tally(log, run, run.combo, run.score is None, score - (run.score or 0.0))
    tags = dict.fromkeys((OVERALL, run.tag)) if score < 1 and not run.exploring else ()
    return [alert for tag in tags if (alert := _check(log, run.combo, tag))]


def _move_run(log: Connection, run: LoggedRun | None, combo: str) -> None:
    """Book a run to what really served it, with any score that it has. Like an exploring run, it raises no alert."""
    log.execute("INSERT OR IGNORE INTO combos (combo) VALUES (?)", (combo,))
    if run is None:
        return
    if run.score is not None:
        _tally(log, run, run.combo, -1, -run.score)
        _tally(log, run, combo, 1, run.score)
    log.execute("UPDATE runs SET combo = ?, exploring = 1 WHERE number = ?", (combo, run.number))


def _tally(log: Connection, run: LoggedRun, combo: str, outcomes: int, successes: float) -> None:
    change = (outcomes, successes, combo)
    log.execute("UPDATE combos SET outcomes = outcomes + ?, successes = successes + ? WHERE combo = ?", change)
    for tag in {OVERALL, run.tag}:
        log.execute("INSERT OR IGNORE INTO streams (combo, tag) VALUES (?, ?)", (combo, tag))
        log.execute(
            "UPDATE streams SET count = count + ?, total = total + ? WHERE combo = ? AND since < ? AND tag = ?",
            (*change, run.number, tag),
        )


def _check(log: Connection, combo: str, tag: str) -> Alert | None:
    since, outcomes, total = log.execute(
        """SELECT since, count + reference_count, total + reference_count * reference_rate
           FROM streams WHERE combo = ? AND tag = ?""",
        (combo, tag),
    ).fetchone()
    # In the order of the runs, not of their outcomes' arrival: a reviewer may send a week's failures together.
    stream = f"FROM runs WHERE combo = :combo {'AND tag = :tag' if tag else ''} AND score IS NOT NULL"
    recent = log.execute(
        f"SELECT number, score {stream} AND number > :since ORDER BY number DESC LIMIT {WINDOW}",
        {"combo": combo, "tag": tag, "since": since},
    ).fetchall()
    if (fall := find_fall([score for _, score in recent], outcomes, total)) is None:
        return None
    # The lower rate becomes the reference, so one fall gives one alert.
    log.execute(
        "UPDATE streams SET since = ?, count = ?, total = ?, reference_count = 0 WHERE combo = ? AND tag = ?",
        (recent[fall.outcomes - 1][0] - 1, fall.outcomes, fall.outcomes * fall.after, combo, tag),
    )
    if tag == OVERALL:  # The tasks may have changed for all combos, so rivals get another try.
        log.execute("DELETE FROM comparisons WHERE chosen IS NOT NULL")
    alert = Alert(time.time(), combo, tag or None, *fall)
    log.execute("INSERT INTO alerts VALUES (?, ?, ?, ?, ?, ?)", astuple(alert))
    return alert
