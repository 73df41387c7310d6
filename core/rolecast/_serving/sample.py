"""Keeps a sample of a deployment's inputs in a file that loads as a dataset."""

from __future__ import annotations

import asyncio
import contextvars
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rolecast._engine.calls.redaction import as_stored
from rolecast._inputs.datasets.dataset import content_hash
from rolecast._inputs.datasets.tables import read_text
from rolecast._inputs.datasets.traces import is_resume
from rolecast._util.errors import UsageError, check_count
from rolecast._util.files import FileKind, write_file
from rolecast._util.plain_data import is_placeholder

_FORMAT = "rolecast-sample/1"
_KIND = FileKind("a sample", (".jsonl", ".ndjson"), lambda text: _FORMAT in text, atomic=True, private=True)
_LARGEST_SAMPLE = 2_000  # The file is written whole each time.
_LONGEST_INPUT = 100_000
_LOCK_SECONDS = 10.0
"""How long the background thread waits for the file. The process waits for that thread when it exits."""
_log = logging.getLogger("rolecast")


class Sample:
    """The distinct inputs with the smallest hashes: a bottom-k sample.

    It is uniform whatever the order of arrival, so processes share it with no count of what each has seen.
    """

    refuses_blocks: str | None = (
        "A sample needs each run's input, which `with deployment:` and install() never see. "
        "Use `with deployment.start(input):`, or deployment.run(agent, input)."
    )

    def __init__(self, path: str | os.PathLike[str], size: int) -> None:
        if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in _KIND.suffixes:
            raise UsageError(f"sample is the path of a JSON Lines file, as in 'traffic.jsonl'; not {path!r:.200}.")
        check_count("sample_size", size)
        if size > _LARGEST_SAMPLE:
            raise UsageError(f"sample_size may be up to {_LARGEST_SAMPLE:,}, not {size:,}.")
        self._path, self._size = Path(path).expanduser().resolve(), size
        self._lock = self._path.with_name(f".{self._path.name}.lock")
        self._said: set[str] = set()
        self._waiting: dict[str, str] = {}
        """The lines that aren't in the file yet, by id."""
        self._writer = threading.Thread()
        try:
            with suppress(Timeout), FileLock(self._lock, timeout=0):
                pass  # So that a folder that can't be written to is an error now.
            self._ids = sorted(self._read())
        except OSError as error:
            raise UsageError(f"Can't write {path}: {error.strerror}. Name a file that you may write.") from None
        if len(self._ids) > size:
            raise UsageError(
                f"{self._path} holds {len(self._ids):,} inputs, more than sample_size={size}. "
                "Raise sample_size, or name another file."
            )

    def began(self, run: object, picked: object, input: Any, tag: object) -> Callable[[BaseException | None], None]:
        data = self._copy(input)

        def ended(error: BaseException | None) -> None:
            if error is None and data is not None:
                self._offer(data)

        return ended

    def _copy(self, input: Any) -> Any:
        """The input as the file would hold it, or None if that couldn't be run again."""
        data = as_stored(input)
        if is_resume(data) or (isinstance(data, str) and not data.strip()):
            return None
        if data is None:
            self._say("A run had no input to sample. Pass it, as in deployment.start(input).")
        elif len(json.dumps(data, ensure_ascii=False)) > _LONGEST_INPUT or any(map(is_placeholder, _texts(data))):
            self._say(f"An input wasn't sampled: it is not text or JSON data of up to {_LONGEST_INPUT:,} characters.")
            return None
        return data

    def _offer(self, data: Any) -> None:
        id, ids = content_hash(data), self._ids
        is_passed_over = id in ids or (len(ids) >= self._size and id > ids[-1])
        if not is_passed_over or not os.path.exists(self._path):  # A file that was taken away is begun again.
            self._waiting[id] = json.dumps({"input": data, "id": id, "source": _FORMAT}, ensure_ascii=False)
            for surplus in sorted(self._waiting)[self._size :]:
                self._waiting.pop(surplus, None)
        if not self._waiting:
            return
        if loop := asyncio._get_running_loop():  # The file may be megabytes long.
            loop.run_in_executor(None, self._write_soon)
        else:
            self._write_soon()

    def _write_soon(self) -> None:
        """Now if the file is free, and otherwise from a thread that waits for it."""
        if not self._write(timeout=0) and not self._writer.is_alive():
            self._writer = writer = threading.Thread(target=self._keep_writing, name="rolecast-sample", daemon=False)
            contextvars.Context().run(writer.start)  # Outside any run that the caller is in.

    def _keep_writing(self) -> None:
        while self._waiting:
            if not self._write(_LOCK_SECONDS):
                self._say(f"{self._path} is locked. The inputs that are waiting will be added after a later run.")
                return

    def _write(self, timeout: float) -> bool:
        """False if the file stayed locked. The lines then wait for the next try."""
        try:
            with FileLock(self._lock, timeout=timeout):
                new = dict(self._waiting)
                lines = new | self._read()
                ids = sorted(lines)[: self._size]
                write_file(self._path, "".join(f"{lines[id]}\n" for id in ids), _KIND)
                self._ids = ids
                for id in new:
                    self._waiting.pop(id, None)
        except Timeout:
            return False
        except (UsageError, OSError) as error:
            self._waiting.clear()
            self._say(f"An input wasn't sampled. {error}")
        return True

    def _read(self) -> dict[str, str]:
        """Each line by its id. A file that holds anything else is the user's work, and mustn't be written over."""
        lines = {}
        for number, line in enumerate(read_text(self._path).split("\n") if self._path.exists() else (), 1):
            match _parsed(line):
                case {"input": _, "id": str(id), "source": source, **rest} if source == _FORMAT and not rest:
                    lines[id] = line
                case _ if line.strip():
                    raise UsageError(
                        f"{self._path}, line {number}: this is not a row of a sample, so the file is left alone. "
                        "Name another file, and add labels to a copy."
                    )
        return lines

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _log.warning("%s", message)


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, (dict, list)):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts(item)
