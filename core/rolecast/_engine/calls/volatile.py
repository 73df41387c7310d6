"""Text that cache keys leave out, such as a timestamp in a prompt.

A cache key can leave them out: to share such an answer is to have run the trial a little earlier. The date stays in the
key, and so does any time that might belong to the data.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rolecast._engine.calls.inside import stop_search
from rolecast._util.errors import UsageError
from rolecast._util.patterns import MATCH_SECONDS, checked_pattern, compiled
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

KEY_ENDING = b" clock"
"""Marks a cache key that leaves out a reading."""
SHARED_SECONDS = 3600
"""For how long the answer under such a key is reused."""

_DAY_SECONDS, _HALF_HOUR = 86400, 1800
_OLDEST = 600  # Seconds. However long the trial, an older time is not the present.
_FEW_TIMES = 3
_DATE_BEFORE, _DATE_AFTER = 40, 32  # Bytes, enough for "Wednesday, September 23, 2026 at ".
_TIME = re.compile(rb"(?<![\d:])(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?(?: ?([AaPp])[Mm]\b)?")
_COLON_AND_MINUTES = re.compile(rb":(?<=\d:)\d\d(?!\d\d)")
"""The ":30" of "9:30", but not of a port."""
_MINUTES_AND_SECONDS = re.compile(rb":\d\d:\d\d")
_NUMBER = re.compile(rb"\d+")
_YEAR = re.compile(rb"(?<![\d.])(?:19|20)\d\d(?!\d)")


@dataclass(frozen=True)
class Volatile:
    patterns: tuple[str, ...] = ()

    @classmethod
    def given(cls, volatile: object) -> Volatile:
        return volatile if isinstance(volatile, Volatile) else cls(tuple(map(_checked, as_list(volatile))))

    def leave_out(self, request: bytes) -> bytes:
        """Patterns see each text of the JSON as it was written, without escapes. With no match, no byte changes."""
        return _JSON_TEXT.sub(self._from_text, request) if self.patterns else request

    def _from_text(self, quoted: re.Match[bytes]) -> bytes:
        left = text = _unquoted(quoted[0])
        for pattern in self.patterns:
            try:
                left = compiled(pattern).sub(PLACEHOLDER, left, timeout=MATCH_SECONDS)
            except TimeoutError:
                stop_search(
                    f"The volatile pattern {pattern!r:.200} took over {MATCH_SECONDS} s on one text, which is the "
                    "limit. Start it with the fixed words before what varies, and put no repeat inside another."
                )
        return quoted[0] if left == text else json.dumps(left).encode()


def texts_in(request: bytes) -> list[str]:
    return [_unquoted(quoted) for quoted in _JSON_TEXT.findall(request)]


def _unquoted(quoted: bytes) -> str:
    try:
        return str(json.loads(quoted))
    except ValueError:  # Another author's fingerprint need not be JSON.
        return ""


def _checked(given: object) -> str:
    pattern = checked_pattern("volatile", given, r"'id=\d+'")
    if re.search(pattern, ""):
        raise UsageError(f"The volatile pattern {pattern!r} matches even an empty text. Match only what varies.")
    return pattern


def without_readings(request: bytes, since: float, is_data: Callable[[str], bool]) -> tuple[bytes, list[str]]:
    """The request without the readings that were taken after `since`, and the start of each as it was written."""
    now = int(time.time())
    window = min(max(now - int(since), 0), _OLDEST)
    openings = {(b"%d" % (now - window))[:6], (b"%d" % now)[:6]}  # The first digits of a recent Unix time.
    if not (_COLON_AND_MINUTES.search(request) or any(map(request.__contains__, openings))):
        return request, []
    found = [*_times_of_day(request, now, window), *_unix_times(request, now, window, openings)]
    pieces, readings, done = [], [], 0
    for start, end, zone in sorted(found):
        text = request[start:end].decode()
        if start >= done and not is_data(text):
            # The zone stays, or "14:00:00" and "15:00:00" would be the same text at noon.
            pieces += [request[done:start], f"{PLACEHOLDER}{zone}".encode()]
            readings.append(text[:5] if ":" in text else text[:10])
            done = end
    return (b"".join([*pieces, request[done:]]) if readings else request), readings


def _times_of_day(request: bytes, now: int, window: int) -> Iterator[tuple[int, int, int]]:
    """The start, end and zone of each. The less a time says, the likelier it is to match the clock by chance."""
    home = (0, time.localtime(now).tm_gmtoff % _DAY_SECONDS)
    for colon in _minutes(now // 60 % 15, now // 60 - (now - window) // 60).finditer(request):
        start = colon.start() - (2 if request[colon.start() - 2 : colon.start()].isdigit() else 1)
        if (found := _TIME.match(request, max(start, 0))) is None:
            continue
        hour, minute, second, half = found.groups()
        hours = int(hour) % 12 + (12 if half in b"Pp" else 0) if half else int(hour)
        shown = hours * 3600 + int(minute) * 60 + int(second or 0)
        oldest = window if second else window + 59
        zone = next((zone for zone in home if (now + zone - shown) % _DAY_SECONDS <= oldest), None)
        if zone is None:
            age = (now - shown) % _HALF_HOUR
            if age > oldest:
                continue
            zone = (shown + age - now) % _DAY_SECONDS
        around = request[max(start - _DATE_BEFORE, 0) : start] + b" " + request[found.end() : found.end() + _DATE_AFTER]
        dated = _names_today(around, now, zone)
        if dated is False:
            continue
        # Today's date with the machine's own zone is enough. Either alone needs seconds, and few other times about.
        signs = (bool(dated), zone in home)
        if all(signs) or (any(signs) and second and _has_few_times(request)):
            yield found.start(), found.end(), zone


def _unix_times(request: bytes, now: int, window: int, openings: set[bytes]) -> Iterator[tuple[int, int, int]]:
    """In seconds, with any fraction, or in a smaller unit: 1798891200.25 or 1798891200250."""
    for opening in openings:
        for found in re.finditer(rb"(%b\d{4})(?:\.\d+|(?:\d{3}){0,3})(?!\d)" % opening, request):
            if 0 <= now - int(found[1]) <= window and not request[found.start() - 1 : found.start()].isdigit():
                yield found.start(), found.end(), 0


@functools.cache
def _minutes(latest: int, earlier: int) -> re.Pattern[bytes]:
    """Matches only the minutes that some zone's clock has shown, so that a long log is passed over quickly."""
    minutes = (latest - back + quarter for back in range(earlier + 1) for quarter in range(0, 60, 15))
    return re.compile(b":(?:%b)" % b"|".join(b"%02d" % (minute % 60) for minute in minutes))


def _names_today(text: bytes, now: int, zone: int) -> bool | None:
    """None if it has no date. Formats vary, so it is enough that the year and the day are among its numbers."""
    if not _YEAR.search(text):
        return None
    numbers = set(map(int, _NUMBER.findall(text)))
    today = time.gmtime(now + (zone if zone < 14 * 3600 else zone - _DAY_SECONDS))
    return {today.tm_year, today.tm_mday} <= numbers


def _has_few_times(request: bytes) -> bool:
    return next(itertools.islice(_MINUTES_AND_SECONDS.finditer(request), _FEW_TIMES, None), None) is None
