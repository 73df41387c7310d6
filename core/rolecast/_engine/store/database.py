"""The store's SQLite file and its format, whose version is the number of migrations applied."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection

from rolecast._util.sqlite import SqliteFile

APPLICATION_ID = 0x524F4C45
ANY_KEY_VARIABLE = b"*"
"""Ends the keys of calls that version 1 cached, which didn't say what variable held the model's API key."""
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)

FILE_NAME = "store.sqlite"


def _drop_what_studies_no_longer_have(connection: Connection) -> None:
    """Hashes of code were made in another way, and would all pass for changes. Those of plain settings stay."""
    for id, design, outcome in connection.execute("SELECT id, design, outcome FROM studies").fetchall():
        with suppress(*_DAMAGE):  # Opening that study reports it.
            design, outcome = json.loads(design), json.loads(outcome)
            plain = {"the context or configurable values", *(f"model {label}" for label in design["models"])}
            plain |= {f"contender {name}" for name, combo in design["contenders"].items() if combo is not None}
            design["sources"] = {part: hash for part, hash in design["sources"].items() if part in plain}
            outcome.pop("dearest_calls", None)
            documents = (json.dumps(design), json.dumps(outcome))
            connection.execute("UPDATE studies SET design = ?, outcome = ? WHERE id = ?", (*documents, id))


def _add_checksums(connection: Connection) -> None:
    """To the calls that version 1 cached, whose facts end with a flag. One that was cut short gets none, and is unused.

    Their costs go, as that version read no receipts. They are priced again when they are used.
    """
    sql = "SELECT id, key, facts FROM calls WHERE facts LIKE '%true]' OR facts LIKE '%false]'"
    for id, key, facts in connection.execute(sql).fetchall():
        (payload,) = connection.execute("SELECT payload FROM calls WHERE id = ?", (id,)).fetchone()
        with suppress(*_DAMAGE):
            model, usage, _, latency, estimated = json.loads(facts)
            if _is_whole(payload):
                facts = json.dumps([model, usage, None, latency, estimated, zlib.crc32(payload)])
                sql = "UPDATE calls SET key = ?, facts = ? WHERE id = ?"
                connection.execute(sql, (key + ANY_KEY_VARIABLE, facts, id))


def _is_whole(payload: bytes) -> bool:
    """Version 1's payloads are JSON, or a heading and then an HTTP body. Broken JSON raises `ValueError`."""
    heading, _, body = payload.partition(b"\n")
    if heading == b"1 text/event-stream":
        last = body.rstrip().rpartition(b"\ndata:")[2].removeprefix(b"data:").strip()
        ending = re.search(rb'"(message_stop|response\.(in)?completed?)"|"finish(_r|R)eason": ?"', body)
        return last == b"[DONE]" or bool(json.loads(last) and ending)
    if payload[:1] in b"1[{":
        json.loads(body if payload.startswith(b"1") else payload)
    return True


MIGRATIONS: tuple[tuple[str | Callable[[Connection], None], ...], ...] = (
    (
        """CREATE TABLE studies (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            design TEXT NOT NULL,
            outcome TEXT NOT NULL
        )""",
        """CREATE TABLE datapoints (
            study INTEGER NOT NULL REFERENCES studies,
            id TEXT NOT NULL,
            position INTEGER NOT NULL,
            holdout INTEGER NOT NULL,
            active INTEGER NOT NULL,
            input TEXT NOT NULL,
            expected TEXT NOT NULL,
            reference TEXT,
            PRIMARY KEY (study, id)
        )""",
        """CREATE TABLE trials (
            id INTEGER PRIMARY KEY,
            study INTEGER NOT NULL REFERENCES studies,
            name TEXT,
            combo TEXT NOT NULL,
            datapoint TEXT NOT NULL,
            repeat INTEGER NOT NULL,
            phase TEXT NOT NULL,
            status TEXT NOT NULL,
            score REAL,
            cost REAL,
            latency REAL NOT NULL,
            spent REAL NOT NULL,
            saved REAL NOT NULL,
            role_costs TEXT NOT NULL,
            cause TEXT,
            error TEXT,
            trace_id TEXT,
            calls TEXT NOT NULL,
            output TEXT NOT NULL
        )""",
        "CREATE INDEX trials_by_study ON trials (study)",
        # A bill and its cached answer share a row, so one statement stores both or neither.
        """CREATE TABLE calls (
            id INTEGER PRIMARY KEY,
            study INTEGER NOT NULL REFERENCES studies,
            purpose TEXT NOT NULL,
            spent REAL NOT NULL,
            created REAL NOT NULL,
            key BLOB,
            facts TEXT,
            payload BLOB
        )""",
        "CREATE INDEX calls_by_key ON calls (key) WHERE key IS NOT NULL",
    ),
    # A call's row is written before it is sent, with its reservation here. Its usage replaces that with `spent`.
    (
        "ALTER TABLE calls ADD COLUMN unconfirmed REAL NOT NULL DEFAULT 0",
        "ALTER TABLE trials ADD COLUMN tool_calls TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE trials ADD COLUMN doubt TEXT",
        "ALTER TABLE trials ADD COLUMN raised_in TEXT",
        "ALTER TABLE trials ADD COLUMN excerpts BLOB",
    ),
    (
        _drop_what_studies_no_longer_have,
        _add_checksums,
        """UPDATE datapoints SET reference = '{"whole":true}' WHERE reference = 'whole'""",
        """UPDATE datapoints SET reference = '{"whole":false}' WHERE reference = 'summary'""",
    ),
    (
        """CREATE TABLE IF NOT EXISTS judgments (
            id INTEGER PRIMARY KEY,
            study INTEGER NOT NULL REFERENCES studies,
            datapoint TEXT NOT NULL,
            candidate TEXT NOT NULL,
            baseline TEXT NOT NULL,
            better INTEGER NOT NULL,
            planned INTEGER NOT NULL,
            UNIQUE (study, datapoint, candidate, baseline)
        )""",
    ),
)


class Database(SqliteFile):
    """The store's file in a folder. `folder=None` keeps everything in memory."""

    kind = "rolecast store"
    elsewhere = "pass another folder as store="
    application_id = APPLICATION_ID
    migrations = MIGRATIONS
    lock_name = "store.lock"
    busy_seconds = 60
    checkpoint_pages = 8000  # A checkpoint waits for the disk, and calls wait for it.
    in_memory = True

    def __init__(self, folder: Path | None, *, reading_will_do: bool = False) -> None:
        self.folder = folder
        super().__init__(folder / FILE_NAME if folder else None, check_pages=True, reading_will_do=reading_will_do)

    def _make_folder(self, folder: Path) -> None:
        """Private and ignored by git, as it holds prompts and answers."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").touch(0o600)
        (folder / ".gitignore").write_text("*\n")
