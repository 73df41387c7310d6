"""Reads what several frameworks' adapters are given in the same form: inputs, options and MCP annotations."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from rolecast._util.errors import UsageError, did_you_mean

M = TypeVar("M")


def read_input(input: Any, key: str, as_messages: Callable[[list[Any]], list[M] | None]) -> str | list[M]:
    """A datapoint's input as a text or a list of messages. Data that holds no messages becomes JSON text.

    `key` is the framework's own word for the input, as in `{"task": "Hello"}`.
    """
    if isinstance(input, str):
        return input
    if isinstance(input, Mapping) and len(input) == 1 and input.keys() & {key, "messages"}:
        return read_input(next(iter(input.values())), key, as_messages)
    messages = as_messages(list(input) if isinstance(input, (list, tuple)) else [input])
    return messages or json.dumps(input, ensure_ascii=False, default=str)


def check_options(given: Iterable[str], known: Collection[str]) -> None:
    """Raise `UsageError` for an option of an entry point that isn't among the `known` ones."""
    for name in given:
        if name not in known:
            raise UsageError(f"No option {name!r}.{did_you_mean(name, known)} Options: {', '.join(known)}.")


def read_only_hint(annotations: Any) -> bool | None:
    """What an MCP server says of a tool. Its annotations are an object or a dict, and MCP 2 renamed the field."""
    fields: dict[str, bool | None] = dict(annotations or {})  # A pydantic model gives its fields too.
    return fields.get("read_only_hint", fields.get("readOnlyHint"))
