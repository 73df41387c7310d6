"""Replayed tools' results, kept outside any study so that a search needn't pay again for what `check` ran."""

from __future__ import annotations

import math
import time

from rolecast._engine.calls.broker import Bill, CachedCall
from rolecast._engine.store.codec import entry_to_row
from rolecast._engine.store.database import Database
from rolecast._engine.store.study import DAY, find_entry

_NO_STUDY = 0  # Studies are numbered from 1.


class ToolResults:
    """A broker's log that keeps cache entries, and no account of money."""

    def __init__(self, database: Database, cache_days: float = math.inf) -> None:
        self._database, self.lock = database, database.lock
        self._cached_since = time.time() - cache_days * DAY

    def find_call(self, key: bytes) -> CachedCall | None:
        return find_entry(self._database, (key, key), self._cached_since, math.inf)

    def add_reservation(self, purpose: str, dollars: float) -> None:
        return None

    def add_bill(self, bill: Bill, unconfirmed: float, row: int | None) -> None:
        if bill.entry:
            sql = "INSERT INTO calls VALUES (NULL, ?, ?, 0, ?, ?, ?, ?, 0)"
            self._database.query(sql, (_NO_STUDY, bill.purpose, time.time(), *entry_to_row(bill.key, bill.entry)))
