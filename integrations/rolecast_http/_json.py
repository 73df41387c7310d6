"""JSON bodies, dotted paths into them, and server-sent events."""

from __future__ import annotations

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pydantic_core import from_json, to_json

Body: TypeAlias = dict[str, Any]

_is_object = dict.__instancecheck__

_BLANK_LINE = re.compile(rb"\n\r?\n")


def parse(content: bytes) -> Any:
    """The data, or None if it isn't JSON."""
    try:
        return from_json(content)
    except ValueError:
        # The fast parser refuses half of a surrogate pair, which would let a paid call go by unseen.
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            return None


def dump(data: Any) -> bytes:
    try:
        return to_json(data)
    except ValueError:
        return json.dumps(data).encode()


def get(data: Any, path: str) -> Any:
    for key in path.split(".") if "." in path else (path,):
        if not isinstance(data, dict):
            return None
        data = data.get(key)
    return data


@functools.lru_cache(maxsize=512)
def _first_key(path: str) -> str:
    return path.partition(".")[0]


def pick(body: Body, paths: Iterable[str]) -> Body:
    """The value at each of these paths that has one."""
    values = {}
    for path in paths:
        if _first_key(path) in body and (value := get(body, path)) is not None:
            values[path] = value
    return values


def put(body: Body, path: str, value: Any) -> None:
    """Set a value, or remove it with None. Nested objects are copied first, as they are shared with the original."""
    key, dot, rest = path.partition(".")
    if dot:
        inner = dict(body[key]) if isinstance(body.get(key), dict) else {}
        put(inner, rest, value)
        value = inner or None
    if value is None:
        body.pop(key, None)
    else:
        body[key] = value


def without(data: Body, *keys: str) -> Body:
    return {key: value for key, value in data.items() if key not in keys}


def objects(items: Any) -> list[Body]:
    """The objects in what should be a list of them."""
    return list(filter(_is_object, items)) if items and isinstance(items, list) else []


def counts(data: Any) -> Mapping[str, int]:
    """An object's positive numbers, as integers. Any other key gives 0."""
    found: defaultdict[str, int] = defaultdict(int)
    for key, value in data.items() if data and isinstance(data, dict) else ():
        if type(value) in (int, float) and 1 <= value < 1e15:
            found[key] = int(value)
    return found


def text_size(data: Any) -> int:
    """The characters in all the strings of some JSON data."""
    if isinstance(data, str):
        return len(data)
    if isinstance(data, dict):
        return sum(map(text_size, data.values()))
    return sum(map(text_size, data)) if isinstance(data, list) else 0


class EventSplitter:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes, each with its blank line."""
        if not self._pending and chunk.find(b"\n\n") == len(chunk) - 2 > 0 and b"\r" not in chunk:
            return [chunk]  # As most chunks are.
        searched = max(0, len(self._pending) - 2)
        self._pending += chunk
        events, start = [], 0
        for found in _BLANK_LINE.finditer(self._pending, searched):
            events.append(bytes(self._pending[start : found.end()]))
            start = found.end()
        self._pending = self._pending[start:] if start else self._pending
        return events

    def rest(self) -> bytes:
        rest, self._pending = bytes(self._pending), bytearray()
        return rest


def data_of(event: bytes) -> bytes:
    lines = [line[5:].strip() for line in event.split(b"\n") if line.startswith(b"data:")]
    # Gemini sends an error in mid-stream as bare JSON.
    return b"\n".join(lines) if lines or not event.lstrip().startswith(b"{") else event


def events_in(content: bytes) -> list[bytes]:
    splitter = EventSplitter()
    return [event for event in (*splitter.feed(content), splitter.rest()) if event]


def with_data(event: bytes, data: object) -> bytes:
    fields = [line for line in event.splitlines() if line and not line.startswith(b"data:")]
    return b"\n".join([*fields, b"data: " + dump(data), b"\n"])
