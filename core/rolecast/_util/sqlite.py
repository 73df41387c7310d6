"""A versioned SQLite file that threads, processes and forked workers share."""

from __future__ import annotations

import errno
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock

from rolecast._util.errors import DiskFull, StoreError, check_version
from rolecast._util.files import keep_out_of_git


class SqliteFile:
    """A subclass describes one format. A file of another format or a newer version is refused untouched."""

    kind: ClassVar[str]
    """What errors call the file."""
    elsewhere: ClassVar[str]
    """How the user chooses another."""
    application_id: ClassVar[int]
    migrations: ClassVar[Sequence[Sequence[str | Callable[[sqlite3.Connection], None]]]]
    """The format's version is the number of them applied, so a released one is never edited."""
    lock_name: ClassVar[str] = "{path.name}.lock"
    busy_seconds: ClassVar[float] = 10
    checkpoint_pages: ClassVar[int] = 1000
    in_memory: ClassVar[bool] = False
    """Where it is kept without a path: wholly in memory, or else in SQLite's private temporary file."""

    def __init__(self, path: Path | None, *, check_pages: bool = False, reading_will_do: bool = False) -> None:
        """`check_pages` reads the whole file for damage first. `reading_will_do` accepts one that can't be written."""
        self._read_only = reading_will_do and path is not None and not (_writable(path) and _writable(path.parent))
        self.path = path and path.absolute()
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._check_pages = check_pages
        _files.add(self)
        with self.reading():
            self._check_pages = False  # Not again after each fork.

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self.lock:
                self._connection = self._connection or self._open()
                yield self._connection
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """One that begins inside another is part of it."""
        with self.reading() as connection:
            if connection.in_transaction:
                yield connection
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._execute(sql, parameters)[0]

    def insert(self, sql: str, parameters: Sequence[Any]) -> int:
        """Returns the new row's id."""
        return self._execute(sql, parameters)[1] or 0

    def _execute(self, sql: str, parameters: Sequence[Any]) -> tuple[list[Any], int | None]:
        # Every model call comes here several times, and going through `reading` would double what that costs.
        try:
            with self.lock:
                self._connection = self._connection or self._open()
                cursor = self._connection.execute(sql, parameters)
                return cursor.fetchall(), cursor.lastrowid
        except (sqlite3.Error, OSError) as error:
            raise self._translate(error) from error

    def write_many(self, sql: str, rows: Iterable[Sequence[Any] | dict[str, Any]]) -> None:
        with self.transaction() as connection:
            connection.executemany(sql, rows)

    def _make_folder(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)

    def _open(self) -> sqlite3.Connection:
        if (path := self.path) is None:
            return self._connect(":memory:" if self.in_memory else "")
        if self._read_only:
            return self._open_copy(path)
        if not path.parent.exists():
            self._make_folder(path.parent)
        # SQLite doesn't wait its turn when two processes switch a new file to WAL at once.
        with FileLock(path.with_name(self.lock_name.format(path=path)), mode=0o600):
            # Closing any descriptor of a file drops this process's SQLite locks on it, so never open one that exists.
            if not path.exists():
                path.touch(0o600)  # It holds users' text. SQLite gives its side files the same permissions.
                keep_out_of_git(path, "-wal", "-shm")
            elif path.stat().st_size:
                with self._checked(path, "mode=ro"):
                    pass
            return self._connect(str(path))

    def _open_copy(self, path: Path) -> sqlite3.Connection:
        """A private temporary copy, which can be migrated and which no other user's search changes as we read."""
        # Unless a writer has made its side files, SQLite would have to, even to read.
        with self._checked(path, "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1") as original:
            connection = self._connect("", original)
        connection.execute("PRAGMA query_only = 1")
        return connection

    @contextmanager
    def _checked(self, path: Path, options: str) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(f"{path.as_uri()}?{options}", timeout=self.busy_seconds, uri=True)) as reader:
            is_ours = _pragma(reader, "application_id") == self.application_id
            if not is_ours and reader.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise StoreError(f"{path} is not a {self.kind}. It was left untouched. Move it, or {self.elsewhere}.")
            check_version(path, _pragma(reader, "user_version"), len(self.migrations), error=StoreError)
            if self._check_pages and (finding := _pragma(reader, "quick_check(1)")) != "ok":
                raise sqlite3.DatabaseError(" ".join(finding.split()))
            yield reader

    def _connect(self, target: str, original: sqlite3.Connection | None = None) -> sqlite3.Connection:
        connection = sqlite3.connect(target, timeout=self.busy_seconds, isolation_level=None, check_same_thread=False)
        self._close = weakref.finalize(self, connection.close)
        self._close.atexit = False  # Abandoned threads, or a server's, may still be writing.
        if original:
            original.backup(connection)
        connection.execute("PRAGMA journal_mode = WAL")
        # Every commit survives a killed process. Only a power cut can lose the last few, and never corrupts.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute(f"PRAGMA wal_autocheckpoint = {self.checkpoint_pages}")
        if _pragma(connection, "user_version") < len(self.migrations):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for migration in self.migrations[_pragma(connection, "user_version") :]:
                    for step in migration:
                        if isinstance(step, str):
                            connection.execute(step)
                        else:
                            step(connection)
                connection.execute(f"PRAGMA application_id = {self.application_id}")
                connection.execute(f"PRAGMA user_version = {len(self.migrations)}")
        return connection

    def _translate(self, error: sqlite3.Error | OSError) -> StoreError:
        name = f"{self.kind} {self.path}" if self.path else f"temporary {self.kind}"
        code = getattr(error, "sqlite_errorcode", 0)
        no_room = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
        if code in no_room or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return DiskFull(f"The disk that holds the {name} is full. Free some space, then continue.")
        if type(error) is sqlite3.DatabaseError:
            return StoreError(
                f"The {name} is damaged, or is another kind of file ({error}). It was left untouched. "
                f"Restore it from a backup or move it away, or {self.elsewhere}."
            )
        return StoreError(f"The {name} can't be used: {error}. Make it readable and writable, or {self.elsewhere}.")


def _pragma(connection: sqlite3.Connection, name: str) -> Any:
    return connection.execute(f"PRAGMA {name}").fetchall()[0][0]


_files: weakref.WeakSet[SqliteFile] = weakref.WeakSet()
_forking = threading.local()
_inherited: list[sqlite3.Connection] = []


def _before_fork() -> None:
    """Servers and agents fork workers, and SQLite's locks go wrong in a child that inherits an open file."""
    _forking.files = sorted(_files, key=id)  # In one order, as two threads may fork at once.
    for file in _forking.files:
        file.lock.acquire()
        if file._connection and file.path and os.path.exists(file.path):  # A deleted one couldn't be opened again.
            file._close()
            file._connection = None


def _after_fork(*, in_child: bool) -> None:
    while _forking.files:
        file = _forking.files.pop()
        if in_child and file._connection and not file.in_memory:
            file._close.detach()  # A temporary file stays the parent's, so it isn't even closed.
            _inherited.append(file._connection)
            file._connection = None
        file.lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )


def _writable(path: Path) -> bool:
    """By the user that the process acts as, which after `seteuid` isn't the one that started it."""
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
