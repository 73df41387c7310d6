import gc
import gzip
import sqlite3
import stat
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from core.engine.store.frozen import FIXTURES, search
from rolecast import Store, StoreError, UsageError
from rolecast._engine.store import database
from rolecast._engine.store.database import MIGRATIONS

FILE = Path("store", "store.sqlite")


def thaw(version=None):
    FILE.parent.mkdir()
    FILE.write_bytes(gzip.decompress((FIXTURES / f"format-{version or len(MIGRATIONS)}.sqlite.gz").read_bytes()))


def sql(statement):
    with closing(sqlite3.connect(FILE)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_every_format_opens_whole_and_its_study_and_cache_go_on(version):
    thaw(version)
    result = Store("store").load("frozen")
    assert (result.best.combo, result.best.score, result.best.failures) == ({"agent": "strong"}, 0.8, 1)
    assert (result.baseline.combo, len(result.trials)) == ({"agent": "base"}, 15)
    assert result.spent == pytest.approx(5 * 110 * 31 / 1e6)
    assert result.unconfirmed == 0
    assert {trial.output for trial in result.trials} == {"yes", "no", None}
    assert {call.usage.input for trial in result.trials for call in trial.calls} == {100}
    requests = []
    assert len(search("store", requests, study="frozen", allow_changes=True).trials) == 15
    assert search("store", requests).best.cost == result.best.cost
    assert requests == []


def test_version_1_migrates_with_its_trials_bills_and_answers_as_they_were():
    thaw(1)
    kept = {"studies": "id, name, created, updated", "calls": "id, study, purpose, spent, created, payload"}
    queries = [f"SELECT {kept.get(table, '*')} FROM {table}" for table in ("studies", "datapoints", "trials", "calls")]
    before = {query: sql(query) for query in queries}
    Store("store")
    assert sql("PRAGMA user_version") == [(len(MIGRATIONS),)]
    for query, rows in before.items():
        assert [row[: len(rows[0])] for row in sql(query)] == rows


def test_migrations_run_in_order_and_all_or_nothing(monkeypatch):
    thaw()
    add, use = ("ALTER TABLE studies ADD COLUMN extra",), ("UPDATE studies SET extra = 7",)
    monkeypatch.setattr(database.Database, "migrations", (*MIGRATIONS, add, ("not SQL",)))
    with pytest.raises(StoreError):
        Store("store")
    assert sql("PRAGMA user_version") == [(len(MIGRATIONS),)]
    monkeypatch.setattr(database.Database, "migrations", (*MIGRATIONS, add, use))
    assert len(Store("store").load().trials) == 15
    assert sql("SELECT extra FROM studies") == [(7,)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: sql("PRAGMA user_version = 99"), "version 99, from a newer rolecast"),
        (lambda: sql("PRAGMA application_id = 1"), "not a rolecast store"),
        (lambda: FILE.write_bytes(b"some other file" * 100), "damaged"),
        (lambda: FILE.write_bytes(FILE.read_bytes()[:9000]), "damaged"),
        (lambda: FILE.write_bytes(FILE.read_bytes()[:-4096] + b"\xff" * 4096), "damaged"),
    ],
)
def test_a_newer_or_damaged_store_is_refused_untouched(spoil, message):
    thaw()
    spoil()
    before, requests = FILE.read_bytes(), []
    for use in (lambda: Store("store"), lambda: search("store", requests)):
        with pytest.raises(StoreError, match=message):
            use()
    gc.collect()
    assert (FILE.read_bytes(), requests) == (before, [])


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_only_the_owner_can_read_the_store_and_git_ignores_it():
    result = search("store", [])
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in (FILE.parent, *FILE.parent.iterdir()))
    assert Path("store", ".gitignore").read_text() == "*\n"
    assert len(result.trials) == 15


def test_no_store_leaves_no_file():
    assert len(search(None, []).trials) == 15
    assert list(Path().iterdir()) == []
    with pytest.raises(UsageError, match="There is no store"):
        Store()


def test_a_store_that_cannot_be_made_is_a_clear_error():
    Path("store").write_text("a file")
    with pytest.raises(StoreError, match="pass another folder as store="):
        search("store", [])


def test_pruning_forgets_answers_and_keeps_studies():
    thaw()
    store = Store("store")
    whole, spent = store.cache_size(), store.load().spent
    assert (whole.calls, whole.dollars) == (15, pytest.approx(spent))
    assert store.prune_cache(older_than=timedelta(days=100_000)).calls == 0
    removed = store.prune_cache(keep_bytes=whole.bytes // 2)
    assert 0 < store.cache_size().bytes == whole.bytes - removed.bytes <= whole.bytes // 2
    requests = []
    search("store", requests)
    assert len(requests) == removed.calls
    assert store.prune_cache().calls == 15
    assert (store.cache_size().calls, store.load("frozen").spent, len(store.load("frozen").trials)) == (0, spent, 15)
