import gc
import gzip
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import rolecast
from core.engine.search.helpers import ask, search, serve
from released.write_fixtures import FIXTURES
from rolecast import Dataset, Store, StoreError, UsageError
from rolecast._api.config import load_config
from rolecast._engine.store.study import entry_from_row

RELEASED = gzip.decompress((FIXTURES / "f2af286" / "store.sqlite.gz").read_bytes())


def run_sql(sql, path=".rolecast/store.sqlite"):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "damage",
    [
        "payload = substr(payload, 1, length(payload) / 2)",
        "payload = CAST(replace(CAST(payload AS TEXT), 'yes', 'yet') AS BLOB)",
        "payload = NULL",
        "facts = substr(facts, 1, 9)",
    ],
)
def test_a_damaged_cache_entry_is_bought_again_once(damage, stream):
    def scores():
        return [trial.score for trial in search(provider, lambda q: ask(provider, q, stream=stream), 2).trials]

    with serve() as provider:
        scores()
        run_sql(f"UPDATE calls SET {damage} WHERE id = (SELECT max(id) FROM calls WHERE key IS NOT NULL)")
        assert scores() == scores() == [1, 1]
    assert len(provider.ledger) == 3


def test_a_released_entry_that_lost_some_of_its_answer_is_not_used():
    Path("old").mkdir()
    Path("old/store.sqlite").write_bytes(RELEASED)
    with closing(sqlite3.connect("old/store.sqlite")) as store, store:
        sql = "SELECT facts, payload FROM calls WHERE key IS NOT NULL GROUP BY substr(payload, 1, 45)"
        rows = store.execute(sql).fetchall()
        cut = [(facts, payload[:size]) for facts, payload in rows for size in range(len(payload.rstrip()))]
        store.executemany("INSERT INTO calls VALUES (NULL, 1, 'cut', 0, 0, x'00', ?, ?)", cut)
    assert any(b"event-stream" in payload for _, payload in rows)
    Store("old")
    sql = "SELECT purpose, facts, payload FROM calls WHERE key IS NOT NULL"
    for purpose, facts, payload in run_sql(sql, "old/store.sqlite"):
        if purpose != "cut":
            assert entry_from_row(facts, payload)
        elif entry_from_row(facts, payload):
            assert b'"finish_reason":"' in payload.replace(b" ", b"")


@pytest.mark.parametrize("value", ["substr({0}, 1, length({0}) - 1)", "'7'", "printf('%.9999c', '[')"])
@pytest.mark.parametrize("place", ["studies.design", "studies.outcome", "trials.combo", "trials.calls"])
def test_a_damaged_study_is_named_and_its_calls_are_still_free(place, value):
    table, column = place.split(".")
    with serve() as provider:
        search(provider, count=1, study="hurt")
        run_sql(f"UPDATE {table} SET {column} = {value.format(column)}")
        for read in (lambda: Store().load("hurt"), lambda: search(provider, count=1, study="hurt")):
            with pytest.raises(StoreError, match=r"'hurt' is damaged.*new study name"):
                list(read().trials)
        assert search(provider, count=1, study="new").spent == 0
    assert [study.name for study in Store().studies()] == ["new", "hurt"]


READER = """
import os, sys, rolecast
str(rolecast.Store("own").load("chat"))  # Imports all that is needed while the files can still be read.
if os.getuid() == 0:  # Who may write anything.
    os.seteuid(65534)
store = rolecast.Store(sys.argv[1])
print(len(store.load("chat").trials), len(store.studies()))
try:
    store.prune_cache()
except rolecast.StoreError as error:
    print(error)
"""


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
@pytest.mark.parametrize("state", ["released", "closed", "in use"])
def test_a_read_only_store_can_be_read(state):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for each in (folder, Path("own")):
            each.mkdir(exist_ok=True)
            (each / "store.sqlite").write_bytes(RELEASED)
        expected = f"{len(Store('own').load('chat').trials)} {len(Store('own').studies())}"
        store = None if state == "released" else Store(folder)
        if state == "closed":
            del store
            gc.collect()
        files = sorted(folder.iterdir())
        for path in (*files, folder):
            path.chmod(0o555)
        printed = subprocess.check_output([sys.executable, "-c", READER, name], text=True)
        assert printed.startswith(expected + "\n") and "writable" in printed and sorted(folder.iterdir()) == files


@pytest.mark.parametrize("depth", [600, 100_000])
def test_deep_json_is_refused_with_its_line(depth):
    Path("data.jsonl").write_text('{"input": "q"}\n{"input": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(UsageError, match=r"line 2.*too deeply"):
        Dataset.load("data.jsonl")


def test_a_deep_input_in_memory_runs_or_is_refused():
    def run(depth):
        return search(provider, lambda q: ask(provider, "q"), dataset=[(json.loads("[" * depth + "]" * depth), "yes")])

    with serve() as provider:
        assert run(200).best.score == 1
        with pytest.raises(rolecast.RolecastError, match="too deeply"):
            run(600)


@pytest.mark.parametrize(
    "line", ["models = " + "[" * 400 + "]" * 400, "goal" + ".a" * 1500 + " = 1"], ids=["list", "key"]
)
def test_deep_toml_is_refused(line):
    Path("rolecast.toml").write_text(line)
    with pytest.raises(UsageError, match=r"too deeply|not valid TOML"):
        load_config("rolecast.toml")
