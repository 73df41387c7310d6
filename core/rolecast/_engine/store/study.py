"""One study's rows in the store."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from filelock import FileLock, Timeout

from rolecast._engine.calls import clock
from rolecast._engine.calls.broker import Bill, CachedCall
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.records import BASELINE, Datapoint, Trial
from rolecast._engine.store.codec import (
    TRIAL_COLUMNS,
    decoding,
    encode,
    entry_from_row,
    entry_to_row,
    trial_from_row,
    trial_to_row,
)
from rolecast._engine.store.database import Database
from rolecast._engine.store.design import Design, Outcome
from rolecast._engine.store.schema import ANY_KEY_VARIABLE
from rolecast._util.errors import UsageError

DAY = 86400
_KEY_WITHOUT_VARIABLE = 36  # Bytes.
_SAVE = "UPDATE studies SET updated = ?, design = ?, outcome = ? WHERE id = ?"
_ADD_TRIAL = f"INSERT INTO trials (study, {TRIAL_COLUMNS}) VALUES (?{', ?' * len(TRIAL_COLUMNS.split(','))})"


class Study:
    """A stored search: its design, outcome, datapoints, trials and bills."""

    def __init__(self, database: Database, row: Sequence[Any]) -> None:
        self.database, self.lock = database, database.lock
        self.id: int = row[0]
        self.name: str = row[1]
        self.created: float = row[2]
        self.cached_since = -math.inf
        """Calls that were cached before this time have expired."""
        self._as_of: float | None = None
        self._as_found: tuple[Sequence[Any], Sequence[Any]] | None = None
        self._was_put_back = False
        with decoding(self.name):
            self.design = Design(**json.loads(row[3]))
            self.outcome = Outcome(**json.loads(row[4]))

    @classmethod
    def find(cls, database: Database, name: str) -> Study | None:
        rows = database.query("SELECT id, name, created, design, outcome FROM studies WHERE name = ?", (name,))
        return cls(database, rows[0]) if rows else None

    @classmethod
    def create(cls, database: Database, name: str, design: Design) -> Study:
        now, documents = time.time(), (_document(design), _document(Outcome()))
        id = database.insert("INSERT INTO studies VALUES (NULL, ?, ?, ?, ?, ?)", (name, now, now, *documents))
        return cls(database, (id, name, now, *documents))

    def save(self) -> None:
        if not self._was_put_back:
            self.database.query(_SAVE, (time.time(), _document(self.design), _document(self.outcome), self.id))

    def remember(self) -> None:
        """Note how it is stored, for `put_back`."""
        (row,) = self.database.query("SELECT updated, design, outcome, id FROM studies WHERE id = ?", (self.id,))
        self._as_found = (
            row,
            self.database.query("SELECT study, id FROM datapoints WHERE study = ? AND active", row[3:]),
        )

    def put_back(self) -> None:
        """Undo what a search that may not continue it has changed, and save nothing more."""
        assert self._as_found is not None
        row, active = self._as_found
        with self.database.transaction():
            self.database.query(_SAVE, row)
            self.database.query("UPDATE datapoints SET active = 0 WHERE study = ?", (self.id,))
            self.database.write_many("UPDATE datapoints SET active = 1 WHERE study = ? AND id = ?", active)
        self.design, self._was_put_back = Design(**json.loads(row[1])), True

    def start_over(self) -> None:
        """Of a study with no trials, whose reference answers may be of another time or another agent."""
        self.created, self.outcome.samples = time.time(), []
        with self.database.transaction():
            self.database.query("UPDATE studies SET created = ? WHERE id = ?", (self.created, self.id))
            self.database.query("UPDATE datapoints SET reference = NULL WHERE study = ?", (self.id,))

    def has_trials(self) -> bool:
        return bool(self.database.query("SELECT 1 FROM trials WHERE study = ? LIMIT 1", (self.id,)))

    def first_baseline_trials(self, most: int) -> list[Trial]:
        sql = f"SELECT {TRIAL_COLUMNS} FROM trials WHERE study = ? AND name = ? AND status = 'ok' ORDER BY id LIMIT ?"
        return [trial_from_row(row, 0.0) for row in self.database.query(sql, (self.id, BASELINE, most))]

    def first_trials(self, most: int) -> list[Trial]:
        sql = f"SELECT {TRIAL_COLUMNS} FROM trials WHERE study = ? ORDER BY id LIMIT ?"
        return [trial_from_row(row, 0.0) for row in self.database.query(sql, (self.id, most))]

    def has_a_success(self) -> bool:
        return bool(self.database.query("SELECT 1 FROM trials WHERE study = ? AND status = 'ok' LIMIT 1", (self.id,)))

    def first_error_if_none_succeeded(self) -> str | None:
        sql = "SELECT error FROM trials WHERE study = ? AND status = 'failed' ORDER BY id LIMIT 1"
        failed = [] if self.has_a_success() else self.database.query(sql, (self.id,))
        return failed[0][0] if failed else None

    def enrol(self, dataset: Sequence[Datapoint], seed: int, held_out: Callable[[Datapoint], bool]) -> list[Datapoint]:
        """Make these the study's datapoints, and return them in its order: new ones shuffled, at the end."""
        with self.database.transaction():
            positions = dict(self.database.query("SELECT id, position FROM datapoints WHERE study = ?", (self.id,)))
            new = shuffled([point for point in dataset if point.id not in positions], seed)
            positions.update({point.id: position for position, point in enumerate(new, len(positions))})
            self.database.write_many(
                "INSERT INTO datapoints VALUES (?, ?, ?, 0, 0, ?, ?, NULL)",
                ((self.id, p.id, positions[p.id], *map(encode, map(as_stored, (p.input, p.expected)))) for p in new),
            )
            self.database.query("UPDATE datapoints SET active = 0 WHERE study = ?", (self.id,))
            self.database.write_many(
                "UPDATE datapoints SET active = 1, holdout = ? WHERE study = ? AND id = ?",
                ((held_out(point), self.id, point.id) for point in dataset),
            )
        return sorted(dataset, key=lambda point: positions[point.id])

    def reference(self, datapoint: str) -> tuple[Any, bool, dict[str, Any]] | None:
        """The baseline's output as data, whether that is all of it, and the other facts that were stored with it."""
        sql = "SELECT expected, reference FROM datapoints WHERE study = ? AND id = ?"
        expected, stored = self.database.query(sql, (self.id, datapoint))[0]
        if not stored:
            return None
        with decoding(self.name):
            facts = json.loads(stored)
            return json.loads(expected), facts.pop("whole"), facts

    def set_reference(self, datapoint: str, data: Any, *, whole: bool, **facts: Any) -> None:
        self.database.query(
            "UPDATE datapoints SET expected = ?, reference = ? WHERE study = ? AND id = ?",
            (encode(data), encode({"whole": whole, **facts}), self.id, datapoint),
        )

    def add_trials(self, trials: Sequence[Trial]) -> None:
        if len(trials) == 1:
            self.database.query(_ADD_TRIAL, (self.id, *trial_to_row(trials[0])))
        elif trials:
            self.database.write_many(_ADD_TRIAL, [(self.id, *trial_to_row(trial)) for trial in trials])

    def update_costs(self, trials: Sequence[Trial]) -> None:
        """Of trials that were added lately."""
        sql = (
            "UPDATE trials SET cost = :cost, saved = :saved, role_costs = :role_costs, calls = :calls WHERE id = ("
            "SELECT id FROM trials WHERE study = :study AND name IS :name AND combo = :combo "
            "AND datapoint = :datapoint AND repeat = :repeat ORDER BY id DESC LIMIT 1)"
        )
        names = ["study", *TRIAL_COLUMNS.split(", ")]
        if rows := [dict(zip(names, (self.id, *trial_to_row(trial)), strict=True)) for trial in trials]:
            self.database.write_many(sql, rows)

    @contextmanager
    def cache_as_of(self, when: float) -> Iterator[None]:
        """Inside, a key finds the answer that it had at that time, though it may have expired since."""
        self._as_of = when
        try:
            yield
        finally:
            self._as_of = None

    @functools.cached_property
    def _has_twins(self) -> bool:
        """Whether two models have one name and endpoint, but different keys."""
        models = self.design.models.values()
        keyed = {(model.get("name"), model.get("base_url"), model.get("api_key_env")) for model in models}
        return len({each[:2] for each in keyed}) < len(keyed)

    def find_call(self, key: bytes) -> CachedCall | None:
        times = (self.cached_since, math.inf)
        if self._as_of is not None:
            times = (-math.inf, self._as_of)
        elif key.endswith(clock.KEY_ENDING):
            times = (max(self.cached_since, time.time() - clock.SHARED_SECONDS), math.inf)
        # Version 1's entries serve unless only the key's variable tells two models apart.
        is_ambiguous = len(key) > _KEY_WITHOUT_VARIABLE and self._has_twins
        old_key = key if is_ambiguous else key[:_KEY_WITHOUT_VARIABLE] + ANY_KEY_VARIABLE
        return find_entry(self.database, (key, old_key), *times)

    def add_reservation(self, purpose: str, dollars: float) -> int:
        """Returns its row, for `add_bill`."""
        sql = "INSERT INTO calls (study, purpose, spent, created, unconfirmed) VALUES (?, ?, 0, ?, ?)"
        return self.database.insert(sql, (self.id, purpose, time.time(), dollars))

    def add_bill(self, bill: Bill, unconfirmed: float, row: int | None) -> None:
        """One statement replaces the reservation in `row`, so a crash leaves either it or the bill."""
        cached = entry_to_row(bill.key, bill.entry)
        if row is None:
            sql = "INSERT INTO calls VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 0)"
            self.database.query(sql, (self.id, bill.purpose, bill.spent, time.time(), *cached))
        else:
            sql = "UPDATE calls SET spent = spent + ?, unconfirmed = ?, key = ?, facts = ?, payload = ? WHERE id = ?"
            self.database.query(sql, (bill.spent, unconfirmed, *cached, row))

    def unconfirmed(self) -> float:
        """What calls without their usage may have been billed beyond `spending`, those in flight included."""
        return float(self.database.query("SELECT total(unconfirmed) FROM calls WHERE study = ?", (self.id,))[0][0])

    def spending(self) -> dict[str, float]:
        return dict(
            self.database.query("SELECT purpose, total(spent) FROM calls WHERE study = ? GROUP BY 1", (self.id,))
        )


def find_entry(database: Database, keys: tuple[bytes, bytes], since: float, until: float) -> CachedCall | None:
    """The latest whole entry that was cached under either key between those times."""
    sql = "SELECT facts, payload FROM calls WHERE key IN (?, ?) AND created BETWEEN ? AND ? ORDER BY id DESC"
    for row in database.query(sql, (*keys, since, until)):
        if entry := entry_from_row(*row):
            return entry
    return None


def shuffled(dataset: Sequence[Datapoint], seed: int) -> list[Datapoint]:
    """A new study's order, which doesn't depend on the dataset's own."""
    points = sorted(dataset, key=lambda point: point.id)
    random.Random(seed).shuffle(points)
    return points


@contextmanager
def sole_use(database: Database, name: str) -> Iterator[None]:
    """Two searches may share a store but not a study, whose budget neither could then keep."""
    if database.folder is None:
        yield
        return
    path = database.folder / f"study-{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock"
    lock = FileLock(path, timeout=0, mode=0o600, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"Study {name!r} is running elsewhere. Wait for it, or give this search another name."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _document(value: Design | Outcome) -> str:
    return encode(dataclasses.asdict(value))
