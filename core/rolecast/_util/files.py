"""Reads, writes and watches users' files, with errors that name the fix."""

from __future__ import annotations

import contextvars
import os
import re
import secrets
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolecast._util.errors import UsageError, did_you_mean

_KNOWN_SUFFIXES = {
    *(".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson", ".sqlite"),
    *(".yaml", ".yml", ".toml", ".html", ".htm", ".pdf", ".py", ".ipynb"),
}
"""Each promises a format."""
_CHARACTERS_READ = 1_000_000

_SETTLE = 0.5  # Seconds for which a file must stay the same. Half of one may well be valid.


class FileKind(NamedTuple):
    """A kind of file that we write. It replaces only a file of the same kind."""

    name: str
    """What errors call it."""
    suffixes: tuple[str, ...]
    recognises: Callable[[str], object]
    """Whether a file that starts with this text is one."""
    atomic: bool = False
    """It is replaced in one step, as a running server may be reading it."""
    private: bool = False
    """It quotes users' data, so only its owner may read it, and git leaves it out."""


_REPLACES_ANY = FileKind("a file", tuple(_KNOWN_SUFFIXES), bool)


def read_bytes(path: Path, limit: int, advice: str = "", too_large: str = "Is it the right file?") -> bytes:
    """`advice` says how to make the file, if there is none, and `too_large` what to do if it is over `limit` bytes."""
    try:
        with path.open("rb") as stream:
            most = -1 if path.is_file() else limit + 1  # A pipe doesn't tell its size, and may have no end.
            if path.stat().st_size <= limit and len(content := stream.read(most)) <= limit:
                return content
    except FileNotFoundError:
        near = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        raise UsageError(f"No file {path}.{near or f' {advice}'.rstrip()}") from None
    except OSError as error:
        raise UsageError(f"Can't read {path}: {error.strerror}. Name a file that you may read.") from None
    size = f"{limit / 1e6:g} MB" if limit >= 1e6 else f"{limit / 1e3:g} kB"
    raise UsageError(f"{path} is over the limit of {size}. {too_large}")


def decode(path: Path, content: bytes) -> str:
    """The file's text, with no byte-order mark and with `\\n` ending each line."""
    in_excel = " (in Excel: Save As, 'CSV UTF-8')" if path.suffix.lower() in (".csv", ".tsv", ".tab", ".txt") else ""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: the file is not UTF-8 text. Save it as UTF-8{in_excel}.") from None
    if "\0" in text:
        raise UsageError(f"{path} holds NUL characters, so it is not UTF-8 text. Save it as UTF-8{in_excel}.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_destination(path: str | os.PathLike[str], kind: FileKind) -> None:
    """Raise `UsageError` if a file of this kind doesn't belong at `path`, or would destroy what is there."""
    file = Path(path)
    if file.suffix.lower() in _KNOWN_SUFFIXES and file.suffix.lower() not in kind.suffixes:
        raise UsageError(f"{path} is no name for {kind.name}. Give one that ends in {kind.suffixes[0]}.")
    if not os.path.isfile(file):
        return
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            start = stream.read(_CHARACTERS_READ)
    except OSError as error:
        raise _cant_write(path, error) from None
    if start.strip() and not kind.recognises(start):
        raise UsageError(f"{path} is not {kind.name}, so it was left alone. Name another file, or delete that one.")


def write_file(path: str | os.PathLike[str], text: str, kind: FileKind = _REPLACES_ANY) -> Path:
    """Write `text` in UTF-8, making any missing folder."""
    check_destination(path, kind)
    file = Path(path).resolve() if kind.atomic else Path(path)
    draft = file.parent / f".rolecast-{secrets.token_hex(4)}.tmp" if kind.atomic else file
    mode = 0o600 if kind.private else 0o666
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            if kind.private and draft.is_file():  # Not a pipe or a terminal.
                with suppress(PermissionError):  # Some file systems have no modes.
                    draft.chmod(mode)
                keep_out_of_git(file)
            stream.write(text.encode(errors="replace"))
        if kind.atomic:
            with suppress(FileNotFoundError):
                draft.chmod(file.stat().st_mode & 0o777)
            draft.replace(file)
    except OSError as error:
        if kind.atomic:
            with suppress(OSError):
                draft.unlink()
        raise _cant_write(path, error) from None
    return Path(path)


def _cant_write(path: object, error: OSError) -> UsageError:
    return UsageError(f"Can't write {path}: {error.strerror}. Give the path of a file that you may write.")


def keep_out_of_git(file: Path, *side_files: str) -> None:
    """List a file in its repository's `info/exclude`, which isn't committed. `side_files` are suffixes to its name."""
    file = file.resolve()
    with suppress(OSError, ValueError):  # A repository that we can't write to can't be committed to either.
        if (ignored := file.with_name(".gitignore")).is_file() and ignored.read_text() == "*\n":
            return
        root = next((folder for folder in file.parents if (folder / ".git").exists()), None)
        if root is None:
            return
        git = root / ".git"
        if git.is_file():  # A submodule or a worktree, whose repository is elsewhere.
            git = root / git.read_text().removeprefix("gitdir:").strip()
        if (git / "commondir").is_file():
            git /= (git / "commondir").read_text().strip()
        # To git, "my [1].html" is a pattern, unless its signs are escaped.
        name = re.sub(r"[\\*?\[ ]", r"\\\g<0>", file.relative_to(root).as_posix()).replace("\n", "?")
        (git / "info").mkdir(exist_ok=True)
        with (git / "info" / "exclude").open("a+", encoding="utf-8", errors="surrogateescape") as stream:
            stream.seek(0)
            if f"/{name}" not in stream.read().splitlines():
                lines = "".join(f"/{name}{suffix}\n" for suffix in ("", *side_files))
                stream.write(f"\n# Written by rolecast, and quotes your data.\n{lines}")


_watchers: weakref.WeakSet[FileWatcher] = weakref.WeakSet()


class FileWatcher:
    """It counts changes from when it is made, so make it before the file is first read."""

    def __init__(self, path: str, every: float) -> None:
        self._path, self._every = path, every
        self._taken = self._state()

    def start(self, take: Callable[[], bool]) -> None:
        """After a change, call this method at each look until it returns True. It stops once its object is garbage."""
        self._take = weakref.WeakMethod(take)
        _watchers.add(self)
        self._spawn()

    def _spawn(self) -> None:
        thread = threading.Thread(target=self._watch, name="rolecast-reload", daemon=True)
        contextvars.Context().run(thread.start)  # Outside any run that the caller is in.

    def _watch(self) -> None:
        while self._take():
            time.sleep(self._every)
            if (state := self._state()) != self._taken:
                time.sleep(min(self._every, _SETTLE))
                if self._state() == state and self._offer():
                    self._taken = state

    def _offer(self) -> bool:
        take = self._take()
        return take is not None and take()

    def _state(self) -> tuple[int, ...] | None:
        try:
            found = os.stat(self._path)
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _after_fork() -> None:
    """A server that loads the application and then forks its workers leaves the threads behind."""
    for watcher in list(_watchers):
        watcher._spawn()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
