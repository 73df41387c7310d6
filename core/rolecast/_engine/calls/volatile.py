"""Text that cache keys leave out, such as a timestamp in a prompt."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from rolecast._util.checks import compile_pattern
from rolecast._util.errors import UsageError
from rolecast._util.plain_data import as_list

PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"
_JSON_TEXT = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
NAMED_DATE = re.compile(rf"\b(?:{_DAY} +(?:of )?)?{_MONTH},? +(?:{_DAY},? +(?:[\d:]{{8}} )?)?\d{{4}}\b")
"""As in "January 2, 2027", "2 Jan 2027", "Jan  2 12:00:00 2027" or "January 2027"."""
TIME_OR_UUID = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?T?|\d\d?[-/.]\d\d?[-/.]\d{4}"  # A date.
    r"|\d\d?:\d\d[\d:.+Z-]*"  # A time of day.
    r"|\b(?:(?:Mon|Tues?|Wed|Wednes|Thu|Thurs|Fri|Sat|Satur|Sun)(?:day)?|[AP]M)\b"
    r"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)


@dataclass(frozen=True)
class Volatile:
    patterns: tuple[re.Pattern[str], ...] = ()

    @classmethod
    def given(cls, volatile: object) -> Volatile:
        return volatile if isinstance(volatile, Volatile) else cls(tuple(map(_compiled, as_list(volatile))))

    def leave_out(self, request: bytes) -> bytes:
        """Patterns see each text of the JSON as it was written, without escapes. With no match, no byte changes."""
        return _JSON_TEXT.sub(self._from_text, request) if self.patterns else request

    def _from_text(self, quoted: re.Match[bytes]) -> bytes:
        left = text = _unquoted(quoted[0])
        for pattern in self.patterns:
            left = pattern.sub(PLACEHOLDER, left)
        return quoted[0] if left == text else json.dumps(left).encode()


def texts_in(request: bytes) -> list[str]:
    return [_unquoted(quoted) for quoted in _JSON_TEXT.findall(request)]


def _unquoted(quoted: bytes) -> str:
    try:
        return str(json.loads(quoted))
    except ValueError:  # Another author's fingerprint need not be JSON.
        return ""


def _compiled(pattern: object) -> re.Pattern[str]:
    if not isinstance(pattern.pattern if isinstance(pattern, re.Pattern) else pattern, str):
        raise UsageError(f"volatile is a list of regular expressions, such as [r'id=\\d+'], not {pattern!r:.80}.")
    assert isinstance(pattern, (str, re.Pattern))
    compiled = compile_pattern("The volatile pattern", pattern)
    if compiled.search(""):
        raise UsageError(
            f"The volatile pattern {compiled.pattern!r} matches even an empty text. Make it match only what varies."
        )
    return compiled
