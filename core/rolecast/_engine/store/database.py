"""The store's SQLite file."""

from __future__ import annotations

from pathlib import Path

from rolecast._engine.store.schema import APPLICATION_ID, MIGRATIONS
from rolecast._util.sqlite import SqliteFile

FILE_NAME = "store.sqlite"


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
