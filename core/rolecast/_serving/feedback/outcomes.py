"""Enters runs and their outcomes in the log. `ENTRIES` has the function for each kind of entry."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from sqlite3 import Connection

from rolecast._serving.feedback.drift import WINDOW, find_fall
from rolecast._util.errors import UsageError
from rolecast._util.text import count, one_line

OVERALL = ""
"""The tag of the stream that every run belongs to."""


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


ENTRIES: dict[str, Callable[..., list[Alert] | None]] = {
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
