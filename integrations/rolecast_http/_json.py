"""JSON bodies, and dotted paths into them."""

from __future__ import annotations

import functools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from pydantic_core import from_json, to_json

Body: TypeAlias = dict[str, Any]

_is_object = dict.__instancecheck__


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
