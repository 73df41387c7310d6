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
    # What combos are compared by, likewise.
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
    migrations = (_VERSION_1, _VERSION_2, _VERSION_3)

    def __init__(self, path: Path | None, announce: Callable[[Sequence[Alert]], None]) -> None:
        super().__init__(path)
        self.busy_seconds = _BUSY_SECONDS  # type: ignore[misc]  # Only the first opening may wait, as for a migration.
        self.query(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")
        self._announce = announce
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
                    alerts = _ENTRIES[kind](log, **fields) or []
                self._announce(alerts)
                return alerts
        except StoreError:
            if self.path is None:
                raise
        self._enqueue(kind, fields)
        if not self.is_behind:
            self._retrying = thread = threading.Thread(target=self._catch_up, args=(10,), daemon=True)
            contextvars.Context().run(thread.start)  # Outside any run that the caller is in.
        return []

    def read(self, sql: str) -> list[Any]:
        """A query that takes in the queue too, if the log can be written within two seconds."""
        self._catch_up(2)
        return self.query(sql)

    def _catch_up(self, patience: float) -> None:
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
        """A file is deleted only after the commit, so its name is noted, or another process could enter it again."""
        alerts: list[Alert] = []
        with self.transaction() as log:
            waiting = self._waiting()
            entered = {name for (name,) in log.execute("SELECT name FROM entered")}
            log.executemany("DELETE FROM entered WHERE name = ?", zip(entered.difference(waiting)))
            for name in waiting[:_BATCH]:
                if log.execute("INSERT OR IGNORE INTO entered VALUES (?)", (name,)).rowcount:
                    try:
                        kind, fields = json.loads((self._queue / name).read_bytes())
                        alerts += _ENTRIES[kind](log, **fields) or ()
                    except (UsageError, ValueError, TypeError, KeyError) as error:  # An unknown run, or a damaged file.
                        _log.error("A queued entry of the feedback log was dropped. %s", error)
        self._queued = 0
        for name in waiting[:_BATCH]:
            with suppress(OSError):
                (self._queue / name).unlink()
        self._announce(alerts)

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


def _start(
    log: Connection, id: str, token: str, combo: str, tag: str, exploring: bool, input: str | None, keep: int
) -> None:
    """The `token` tells apart runs that share an id, as retries may."""
    insert = "INSERT INTO runs (id, token, combo, tag, exploring) VALUES (?, ?, ?, ?, ?)"
    number = log.execute(insert, (id, token, combo, tag, exploring)).lastrowid or 0
    if input is not None:
        log.execute("INSERT INTO inputs VALUES (?, ?)", (number, input))
    log.execute("INSERT OR IGNORE INTO combos (combo) VALUES (?)", (combo,))
    if number > keep:
        log.execute("DELETE FROM runs WHERE number <= ?", (number - keep,))
        log.execute("DELETE FROM inputs WHERE number <= ?", (number - keep,))


def _end(
    log: Connection,
    id: str,
    token: str,
    combo: str,
    served_by: str,
    bill: tuple[float | None, float] | None,
    failed: bool,
) -> list[Alert]:
    (number,) = log.execute("SELECT max(number) FROM runs WHERE id = ? AND token = ?", (id, token)).fetchone()
    if served_by != combo:
        _move_run(log, number, served_by)
    if bill:
        cost, latency = bill
        log.execute(
            """UPDATE combos SET runs = runs + 1, seconds = seconds + :s, seconds_squared = seconds_squared + :s * :s,
               priced = priced + :priced, dollars = dollars + :d, dollars_squared = dollars_squared + :d * :d
               WHERE combo = :combo""",
            {"combo": served_by, "s": latency, "priced": cost is not None, "d": cost or 0.0},
        )
    return _add_score(log, number, 0.0) if failed and number else []


def _outcome(log: Connection, id: str, score: float, expected: str | None) -> list[Alert]:
    (number,) = log.execute("SELECT max(number) FROM runs WHERE id = ?", (id,)).fetchone()
    if number is None:
        raise UsageError(
            f"There is no run {id!r:.200}. A run is known if its deployment was given this Feedback, or "
            "one with the same log file, and it is among the latest that keep= allows."
        )
    if expected is not None:
        log.execute(
            """INSERT OR REPLACE INTO corrections
               SELECT number, id, tag, input, ? FROM runs LEFT JOIN inputs USING (number) WHERE number = ?""",
            (expected, number),
        )
    return _add_score(log, number, score)


def _reference(log: Connection, combo: str, rate: float, weight: float) -> None:
    """It doesn't come back after an alert, or each restart would report the same fall."""
    log.execute("INSERT OR IGNORE INTO streams (combo, tag) VALUES (?, ?)", (combo, OVERALL))
    log.execute(
        """UPDATE streams SET reference_rate = :rate, reference_count = :weight WHERE combo = :combo AND tag = :tag
           AND NOT EXISTS (SELECT 1 FROM alerts WHERE combo = :combo AND tag IS NULL)""",
        {"rate": rate, "weight": weight, "combo": combo, "tag": OVERALL},
    )


_ENTRIES: dict[str, Callable[..., list[Alert] | None]] = {
    "reference": _reference,
    "start": _start,
    "end": _end,
    "outcome": _outcome,
}
"""An entry may wait on disk, so these names and the functions' parameters are part of the log's format."""


def _add_score(log: Connection, number: int, score: float) -> list[Alert]:
    """A second score for a run replaces the first."""
    select = "SELECT combo, tag, exploring, score FROM runs WHERE number = ?"
    combo, own_tag, exploring, earlier = log.execute(select, (number,)).fetchone()
    log.execute("UPDATE runs SET score = ? WHERE number = ?", (score, number))
    _tally(log, number, combo, own_tag, earlier is None, score - (earlier or 0.0))
    tags = dict.fromkeys((OVERALL, own_tag)) if score < 1 and not exploring else ()
    return [alert for tag in tags if (alert := _check(log, combo, tag))]


def _move_run(log: Connection, number: int, combo: str) -> None:
    """Book a run to what really served it, with any score that it has. Like an exploring run, it raises no alert."""
    log.execute("INSERT OR IGNORE INTO combos (combo) VALUES (?)", (combo,))
    scored = "SELECT combo, tag, score FROM runs WHERE number = ? AND score IS NOT NULL"
    for planned, tag, score in log.execute(scored, (number,)).fetchall():
        _tally(log, number, planned, tag, -1, -score)
        _tally(log, number, combo, tag, 1, score)
    log.execute("UPDATE runs SET combo = ?, exploring = 1 WHERE number = ?", (combo, number))


def _tally(log: Connection, number: int, combo: str, own_tag: str, outcomes: int, successes: float) -> None:
    change = (outcomes, successes, combo)
    log.execute("UPDATE combos SET outcomes = outcomes + ?, successes = successes + ? WHERE combo = ?", change)
    add = "SET count = count + ?, total = total + ? WHERE combo = ? AND since < ?"
    log.execute(f"UPDATE combos {add}", (*change, number))
    for tag in {OVERALL, own_tag}:
        log.execute("INSERT OR IGNORE INTO streams (combo, tag) VALUES (?, ?)", (combo, tag))
        log.execute(f"UPDATE streams {add} AND tag = ?", (*change, number, tag))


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
    if tag == OVERALL:  # The tasks may have changed for all combos, so rivals can't rest on their earlier scores.
        log.execute("UPDATE combos SET since = (SELECT max(number) FROM runs), count = 0, total = 0")
    alert = Alert(time.time(), combo, tag or None, *fall)
    log.execute("INSERT INTO alerts VALUES (?, ?, ?, ?, ?, ?)", astuple(alert))
    return alert
