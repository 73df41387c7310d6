"""The SQLite file that holds runs and their outcomes, shared by threads and processes."""

from __future__ import annotations

import contextvars
import itertools
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from rolecast._serving.feedback.outcomes import ENTRIES, Alert
from rolecast._util.errors import StoreError, UsageError
from rolecast._util.files import keep_out_of_git
from rolecast._util.sqlite import SqliteFile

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


class Log(SqliteFile):
    """The feedback log. Writing to it never waits for long, and loses nothing.

    While the log is locked or broken, each entry goes to a file of its own in a folder beside it, the *queue*. The
    next process to write enters those first. So an outcome finds its run, even if the run's worker has been killed.
    Without a path the log is a temporary one, which nobody else can lock, and it has no queue.
    """

    kind = "feedback log"
    elsewhere = "name another file"
    application_id = 0x52434642
    migrations = (_VERSION_1, _VERSION_2, _VERSION_3)

    def __init__(self, path: Path | None, announce: Callable[[Alert], None]) -> None:
        super().__init__(path)
        self.busy_seconds = _BUSY_SECONDS  # type: ignore[misc]  # Only the first opening may wait, as for a migration.
        self.query(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")
        self._announce = announce
        self._queue = self.path and Path(f"{self.path.resolve()}-queue")
        self._queued = 0
        self._retrying = threading.Thread()

    @property
    def is_behind(self) -> bool:
        """Whether this process has queued entries, and is trying to enter them."""
        return self._retrying.is_alive()

    def enter(self, kind: str, **fields: Any) -> list[Alert]:
        """Write one of `ENTRIES`, or else queue it. Returns its alerts if it was written."""
        try:
            if not self.is_behind and (alerts := self._write((kind, fields))) is not None:
                return alerts
        except StoreError:
            if self._queue is None:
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
                self._write(None)
                deadline = time.monotonic() + patience
            except StoreError as error:
                if time.monotonic() > deadline:
                    _log.error("Runs and outcomes are waiting in %s. %s", self._queue, error)
                    return
                time.sleep(0.05)

    def _write(self, entry: tuple[str, dict[str, Any]] | None) -> list[Alert] | None:
        """Enter a batch of the queue, and then `entry`. Returns its alerts, or None if others are still ahead of it."""
        own = None
        with self.transaction() as log:
            waiting = self._waiting()
            alerts = self._enter_files(log, waiting)
            if entry and len(waiting) <= _BATCH:
                own = ENTRIES[entry[0]](log, **entry[1]) or []
        self._queued = 0
        for file in waiting[:_BATCH]:
            with suppress(OSError):
                os.unlink(file)
        for alert in (*alerts, *(own or ())):
            self._announce(alert)
        return own

    def _enter_files(self, log: Connection, waiting: Sequence[str]) -> list[Alert]:
        """A file is deleted only after the commit, so its name is noted, or another process could enter it again."""
        alerts: list[Alert] = []
        if not waiting:
            return alerts
        entered = {name for (name,) in log.execute("SELECT name FROM entered")}
        gone = entered.difference(map(os.path.basename, waiting))
        log.executemany("DELETE FROM entered WHERE name = ?", zip(gone))
        for file in map(Path, waiting[:_BATCH]):
            if file.name not in entered:
                log.execute("INSERT INTO entered VALUES (?)", (file.name,))
                try:
                    kind, fields = json.loads(file.read_bytes())
                    alerts += ENTRIES[kind](log, **fields) or ()
                except (UsageError, ValueError, TypeError, KeyError) as error:  # An unknown run, or a damaged file.
                    _log.error("A queued entry of the feedback log was dropped. %s", error)
        return alerts

    def _waiting(self) -> list[str]:
        """The queue's files, oldest first."""
        if self._queue is None or not os.access(self._queue, os.R_OK | os.W_OK):
            return []
        # Of the files that appear during a listing it may show any, such as a run's end without its start.
        cutoff = f"{time.time_ns():020}~"
        with suppress(OSError):
            names = sorted(name for name in os.listdir(self._queue) if name[0].isdigit() and name < cutoff)
            return [f"{self._queue}{os.sep}{name}" for name in names]
        return []

    def _enqueue(self, kind: str, fields: dict[str, Any]) -> None:
        assert self._queue is not None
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
