"""A working folder for each trial, under one name in what models are shown.

Agents put their folder's path in prompts, where a random name would make each request unique and defeat the cache.
So requests say `rolecast-trial-workroom`, and answers get the real name back. The two names have the same length and
the same beginning, so a name that a stream delivers in pieces is restored letter by letter, with nothing held back.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rolecast import Unavailable, UsageError
from rolecast.plugin import in_trial
from rolecast_http._json import EventSplitter, data_of, parse, with_data

PREFIX = "rolecast-trial-"
_POSITIONS = ("index", "output_index", "content_index", "summary_index")

MOST_FILES, MOST_MEGABYTES = 10_000, 200
_MOST_NEIGHBOURS = 500
_STORE = {"store.sqlite", "store.lock"}
_INSTALLED = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
"""What marks a virtual environment, a conda environment, or a build's cache such as Cargo's `target`."""


class FolderAlias:
    def __init__(self, name: str) -> None:
        self.real = name
        self.shown = f"{PREFIX}workroom".ljust(len(name), "s")[: len(name)]
        beginnings = (f"{self.shown[:end]}\\Z" for end in range(len(PREFIX) + 1, len(name)))
        self._whole_or_begun = re.compile("|".join((self.shown, *beginnings)))

    def hide(self, content: bytes) -> bytes:
        return content.replace(self.real.encode(), self.shown.encode())

    def restore(self, content: bytes) -> bytes:
        return content.replace(self.shown.encode(), self.real.encode())

    def restore_piece(self, before: str, piece: str) -> str:
        return self._whole_or_begun.sub(lambda found: self.real[: len(found[0])], before + piece)[len(before) :]


class StreamRestorer:
    def __init__(self, alias: FolderAlias) -> None:
        self._alias = alias
        self._splitter = EventSplitter()
        self._tails: dict[tuple[str, ...], str] = {}
        """The end of the text so far, for each place in an event where text arrives."""

    def feed(self, chunk: bytes) -> bytes:
        return b"".join(map(self._event, self._splitter.feed(chunk)))

    def rest(self) -> bytes:
        return self._event(self._splitter.rest())

    def _event(self, event: bytes) -> bytes:
        data = parse(data_of(event))
        restored = self._walk(data, ())
        return event if restored == data else with_data(event, restored)

    def _walk(self, value: Any, place: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            place += tuple(str(value[name]) for name in _POSITIONS if name in value)
            return {name: self._walk(item, (*place, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self._walk(item, place) for item in value]
        if not isinstance(value, str):
            return value
        before = self._tails.get(place, "")
        self._tails[place] = (before + value)[-len(self._alias.shown) :]
        return self._alias.restore_piece(before, value)


class Entry(NamedTuple):
    """One thing to make in the copy."""

    kind: Literal["folder", "file", "link", "text"]
    place: str
    """Its path inside the copy."""
    source: str = ""
    """The file to copy, the link's target, or the text to write."""


def place_of(project: Path) -> Path:
    """A project keeps its whole path inside the copy, so that the folders above it can be there too."""
    return project.relative_to(project.anchor)


def of_project(project: Path) -> Iterator[Entry]:
    """The project, among links to its neighbours: `../data` and a monorepo's `node_modules` must still be found."""
    yield Entry("folder", str(place_of(project)))
    temporary = Path(tempfile.gettempdir()).resolve()
    for inner in (project, *project.parents)[:-2]:
        above = inner.parent
        neighbours = {} if above == temporary else _listing(str(above))
        for name, each in neighbours.items():
            place = str(place_of(above) / name)
            if name == ".git":
                yield from _repository(each.path, place)
            elif name != inner.name and len(neighbours) <= _MOST_NEIGHBOURS:
                yield Entry("link", place, each.path)
    yield from _Walk(project, links_installed=True).contents(_listing(str(project)), str(place_of(project)))


def of_template(template: Path) -> Iterator[Entry]:
    """With packages of its own, as the program may be meant to change them."""
    yield from _Walk(template.resolve(), links_installed=False).contents(_listing(str(template.resolve())), "")


def check_size(project: Path) -> None:
    """Stops counting at the limit, so that a home folder is refused at once."""
    files, sizes = Counter[str](), Counter[str]()
    count = size = 0
    for entry in of_project(project):
        if entry.kind == "link":
            continue
        own = 0
        with suppress(OSError):
            own = os.path.getsize(entry.source) if entry.kind == "file" else 0
        top = entry.place.removeprefix(f"{place_of(project)}/").partition("/")[0]
        files[top] += 1
        sizes[top] += own
        count, size = count + 1, size + own
        if count > MOST_FILES or size > MOST_MEGABYTES * 10**6:
            largest = (files if count > MOST_FILES else sizes).most_common(1)[0][0]
            raise UsageError(
                f"Each trial works in its own copy of {project}, and that has over {MOST_FILES:,} files or "
                f"{MOST_MEGABYTES} MB, much of it in {largest!r}. Move what the program only reads elsewhere and leave "
                "a symbolic link, or give the command a smaller cwd. If the program writes no files, set its "
                "fresh_folder to false, and all trials will run in the folder itself."
            )


def make(entries: Iterable[Entry], root: Path) -> None:
    for kind, place, source in entries:
        path = os.path.join(root, place)
        if kind == "folder":
            os.makedirs(path, exist_ok=True)
        elif kind == "text":
            Path(path).write_bytes(os.fsencode(source))
        elif kind == "link":
            os.symlink(source, path)
        else:
            with suppress(FileNotFoundError, PermissionError):  # The program couldn't have read it either.
                shutil.copy2(source, path)


class _Walk(NamedTuple):
    top: Path
    links_installed: bool

    def contents(self, listing: dict[str, os.DirEntry[str]], folder: str, *, packages: bool = False) -> Iterator[Entry]:
        """`packages` is true in `node_modules`, where each package is a link: `npm ci` would empty a linked folder."""
        for name, each in listing.items():
            place = os.path.join(folder, name)
            if name == ".rolecast" or name.startswith(PREFIX):
                continue
            if name == ".git":
                yield from _repository(each.path, place)
            elif each.is_symlink():
                yield Entry("link", place, self._target(each.path))
            elif each.is_file():
                yield Entry("file", place, each.path)
            elif not each.is_dir() or (packages and name != ".bin" and not name.startswith("@")):
                yield Entry("link", place, each.path)  # A package, a socket or a pipe.
            elif (inside := _listing(each.path)).keys() >= _STORE:
                continue
            elif self.links_installed and inside.keys() & _INSTALLED:
                yield Entry("link", place, each.path)
            else:
                yield Entry("folder", place)
                holds_packages = packages or (self.links_installed and name == "node_modules")
                yield from self.contents(inside, place, packages=holds_packages)

    def _target(self, link: str) -> str:
        """A link into the original must lead into the copy, or writing through it would change the original."""
        target = os.readlink(link)
        if os.path.isabs(target) and Path(real := os.path.realpath(target)).is_relative_to(self.top):
            return os.path.relpath(real, os.path.dirname(link))
        return target


def _repository(path: str, place: str) -> Iterator[Entry]:
    """A `.git` with its own index and branches, so that a trial's commits stay in the trial."""
    if os.path.isdir(path):
        yield from _git_folder(path, place)
        return
    try:
        pointer = Path(path).read_text(errors="surrogateescape").removeprefix("gitdir:").strip()
    except OSError:
        return
    own = Path(path).parent / pointer
    if (own / "commondir").is_file():  # A linked worktree: its own files go over those that all worktrees share.
        yield from _git_folder(str(own / (own / "commondir").read_text().strip()), place, without=["index"])
        yield from _git_folder(str(own), place, without=["commondir", "gitdir"])
    elif os.path.isabs(pointer):
        yield from _git_folder(pointer, place)
    else:  # A submodule, whose files are in the copy of its parent's `.git`.
        yield Entry("file", place, path)


def _git_folder(path: str, place: str, without: Collection[str] = ()) -> Iterator[Entry]:
    yield Entry("folder", place)
    listing = _listing(path)
    is_top = "HEAD" in listing and "objects" in listing
    for name, each in listing.items():
        inner = os.path.join(place, name)
        if name in without or name.endswith(".lock") or (is_top and name == "worktrees"):
            continue
        if is_top and name == "objects":  # Git reads the history where it is, as after `git clone --shared`.
            yield Entry("folder", f"{inner}/info")
            yield Entry("text", f"{inner}/info/alternates", f"{os.path.realpath(each.path)}\n")
        elif is_top and name in ("lfs", "annex"):
            yield Entry("link", inner, each.path)
        elif each.is_dir():
            yield from _git_folder(each.path, inner)
        elif each.is_file():
            yield Entry("file", inner, each.path)


def _listing(path: str) -> dict[str, os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return {entry.name: entry for entry in entries}
    except OSError:  # It is another user's, or has just been removed.
        return {}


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

    def fill(self, entries: Iterable[Entry]) -> None:
        """The folder itself keeps its mode, which shuts other users out."""
        try:
            with self._busy:
                if self in _existing:
                    make(entries, self.path)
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
