"""Users' regular expressions. On the wrong text some would backtrack for years, so every match has a time limit."""

from __future__ import annotations

import functools
import logging
import re
from typing import Any

from rolecast._util.errors import UsageError

MATCH_SECONDS = 0.25
_FLAG_LETTERS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def checked_pattern(name: str, given: object, example: str) -> str:
    """As text that holds its flags, since only that goes into files."""
    pattern = given.pattern if isinstance(given, re.Pattern) else given
    if not isinstance(pattern, str) or not pattern.strip():
        raise UsageError(f"{name} needs a regular expression, such as {example}; not {given!r:.80}.")
    if isinstance(given, re.Pattern):
        letters = "".join(letter for flag, letter in _FLAG_LETTERS.items() if given.flags & flag)
        pattern = f"(?{letters}){pattern}" if letters else pattern
    try:
        return re.compile(pattern).pattern
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(
            f"{name} has the pattern {pattern!r:.200}, which is not a regular expression: {error}."
        ) from None


def found(pattern: str, text: str) -> bool:
    try:
        return compiled(pattern).search(text, timeout=MATCH_SECONDS, concurrent=len(text) > 1000) is not None
    except TimeoutError:
        _log_too_slow(pattern)
        return False


@functools.cache
def compiled(pattern: str) -> Any:
    import regex  # Unlike `re`, it takes a time limit and can let other threads run.

    return regex.compile(pattern, regex.VERSION0)


@functools.cache
def _log_too_slow(pattern: str) -> None:
    logging.getLogger("rolecast").warning(
        f"The pattern {pattern!r:.200} took over {MATCH_SECONDS} s on one call, and counts as no match whenever "
        "it does. Use a few plain words, or anchor it with ^."
    )
