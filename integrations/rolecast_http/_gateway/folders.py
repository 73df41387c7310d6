"""A working folder for one trial."""

from __future__ import annotations

import asyncio
import contextvars
import tempfile
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rolecast import Unavailable
from rolecast.plugin import in_trial
from rolecast_http._gateway import copying
from rolecast_http._gateway.alias import PREFIX, FolderAlias

_existing: set[FreshFolder] = set()


class FreshFolder:
    """A temporary folder that one run of a program works in."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._busy = threading.Lock()
        self._directory = _make()
        self.path = Path(self._directory.name).resolve()
        self.alias = FolderAlias(self.path.name)
        self.of_trial = in_trial()
        _existing.add(self)

    def fill(self, entries: Iterable[copying.Entry]) -> None:
        """The folder itself keeps its mode, which shuts other users out."""
        try:
            with self._busy:
                if self in _existing:
                    copying.make(entries, self.path)
        except OSError as error:
            raise Unavailable(f"The trial's folder could not be filled: {error}") from error

    def keep_for(self, output: object) -> None:
        """An output may outlive its trial: with no labels, the baseline's is what later trials are scored against."""
        weakref.finalize(output, self.discard)

    def discard(self) -> None:
        """Removes it off the event loop, which a large folder would hold up. Safe from any thread."""
        with suppress(RuntimeError):  # The loop is closed, and the search's end or the process's does it.
            self._loop.call_soon_threadsafe(self._remove_on_thread, context=contextvars.Context())

    def _remove_on_thread(self) -> None:
        with suppress(RuntimeError):
            self._loop.run_in_executor(None, self.remove)

    def remove(self) -> None:
        with self._busy:
            self._directory.cleanup()
            _existing.discard(self)


def remove_those_of_trials() -> None:
    for folder in list(_existing):
        if folder.of_trial:
            folder.remove()


def _make() -> tempfile.TemporaryDirectory[str]:
    """Agents make slugs of their folder's path, and a name must come through that unchanged to be recognised."""
    while True:
        directory = tempfile.TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True)
        if "_" not in Path(directory.name).name:
            return directory
        directory.cleanup()
