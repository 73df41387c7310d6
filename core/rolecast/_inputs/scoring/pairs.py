"""Brings an expected answer and an output to forms that can be compared, whole or field by field."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from rolecast._engine.domain.scorer import doubtful
from rolecast._inputs.scoring.answers import (
    INPUT_KEYS,
    Ambiguous,
    ambiguous,
    answer_of,
    json_in,
    plain_answer,
    unwrapped,
)
from rolecast._inputs.scoring.text import normal
from rolecast._util.plain_data import ANSWER_KEYS, as_whole_data


def reference(expected: object, key: str | None) -> Any:
    """The answer in a label, which may itself be an output: the baseline's."""
    data = as_whole_data(expected)
    try:
        if key is not None and (found := answer_of(data, key)) is not None:
            return found
    except Ambiguous:
        pass
    try:
        return answer_of(data)
    except Ambiguous:
        if not isinstance(data, dict):
            raise
        return data


def plain_pair(expected: object, output: object, key: str | None, *, whole: bool = False) -> tuple[list[Any], Any]:
    """The answers that count as right, and the one given. With `whole`, two dicts may be compared as they are."""
    label, data = as_whole_data(expected), as_whole_data(output)
    right = plain_answer(reference(label, key))
    if key is None and isinstance(label, dict) and len(label) == 1 and _has(data, name := next(iter(label))):
        key = name  # The label {"city": …} says which field it is about.
    # A dict that holds the question too is a state, whose working notes would never agree.
    if whole and isinstance(right, dict) and (right != label or not INPUT_KEYS & right.keys()):
        given = reference(data, None) if key is None else answer_of(data, key)
        return [right], json_in(given) if isinstance(given, str) else plain_answer(given)
    given = plain_answer(answer_of(data, key))
    for value in (given, right):
        if isinstance(value, dict):
            raise ambiguous(value)
    return right if isinstance(right, list) and right and not isinstance(given, list) else [right], given


def _has(data: Any, key: str) -> bool:
    try:
        return key not in INPUT_KEYS and answer_of(data, key) is not None
    except Ambiguous:
        return False


def same(right: Any, given: Any, *, case_sensitive: bool = False) -> bool:
    if isinstance(right, dict) and isinstance(given, dict):
        return right.keys() == given.keys() and all(
            same(right[name], given[name], case_sensitive=case_sensitive) for name in right
        )
    if isinstance(right, list) and isinstance(given, list):
        return len(right) == len(given) and all(
            same(*pair, case_sensitive=case_sensitive) for pair in zip(right, given, strict=True)
        )
    texts = [normal(value, case_sensitive=case_sensitive) for value in (right, given)]
    # 3.5 is "3.50", but between two texts, "007" is not "7".
    if any(type(value) in (int, float) for value in (right, given)) and all(map(_is_numeral, texts)):
        return Decimal(texts[0]) == Decimal(texts[1])
    return texts[0] == texts[1]


def _is_numeral(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def share_of_fields(
    expected: object, output: object, key: str | None, fields: Sequence[str] | None, case_sensitive: bool
) -> float:
    data = as_whole_data(output) if key is None else answer_of(as_whole_data(output), key)
    wanted = wanted_fields(expected, key, fields)
    if not wanted:
        return float(same(reference(expected, key), reference(data, None), case_sensitive=case_sensitive))
    given = max(map(_leaves, _records(data)), key=lambda found: len(found.keys() & wanted.keys()), default={})
    right = [name in given and same(wanted[name], given[name], case_sensitive=case_sensitive) for name in wanted]
    return doubtful(sum(right) / len(right), None if given.keys() & wanted.keys() else "unread")


def wanted_fields(expected: object, key: str | None, fields: Sequence[str] | None) -> dict[str, Any]:
    """The expected values, by dotted name."""
    data = as_whole_data(expected)
    data = json_in(data) if isinstance(data, str) else data
    if key is not None and isinstance(inner := reference(data, key), (dict, str)):
        data = next(_records(inner), data)
    record = unwrapped(data)
    record = json_in(record) if isinstance(record, str) else record
    if isinstance(record, dict) and fields is None:
        own = [name for name in record if name not in INPUT_KEYS]
        if len(own) == 1 and any(own[0] in group for group in ANSWER_KEYS):  # A state, with the object as its answer.
            record = next(_records(record[own[0]]), record)
    found = _leaves(record) if isinstance(record, dict) else {}
    if fields is None:
        return found
    return {name: value for name, value in found.items() if any(f"{name}.".startswith(f"{one}.") for one in fields)}


def _records(data: Any) -> Iterator[dict[str, Any]]:
    """Each dict on the way from an output to its answer, JSON in a text included."""
    while True:
        if isinstance(data, str):
            data = json_in(data)
        if isinstance(data, dict):
            yield data
        try:
            inner = answer_of(data)
        except Ambiguous:
            return
        if inner is data:
            return
        data = inner


def _leaves(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in record.items():
        found |= _leaves(value, f"{prefix}{name}.") if isinstance(value, dict) and value else {prefix + name: value}
    return found
