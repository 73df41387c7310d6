"""Numbers and users' text, as they are shown."""

from __future__ import annotations

import math
import re
import unicodedata

# Control characters move a terminal's cursor, and the marks of direction reorder what stands beside them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
UNSEEN = re.compile(r"[\xa0\xad\u1680\u2000-\u200b\u200e\u200f\u202a-\u202f\u205f\u2060\u3000\ufeff]")
"""What pasting from a web page or a chat leaves, and looks like a space or like nothing."""


def unseen_in(text: str, line: int) -> str:
    """Advice on an invisible character in the line at which a parser stopped, or the one before. Empty if none."""
    lines = text.split("\n")
    for number in (line, line - 1):
        if found := UNSEEN.search("".join(lines[number - 1 : number])):
            name = f"{unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})"
            return f"Line {number} has a {name} in column {found.start() + 1}. Delete it, or type a plain space."
    return ""


def printable(text: str) -> str:
    """The text with its control characters spelt out. Tabs and line breaks stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return re.sub(r"[\t\n]+", " ", printable(text))


def shorten(text: str, most: int) -> str:
    """Cut from the middle, since an answer often stands at the end."""
    if len(text) <= most:
        return text
    head = most * 2 // 3
    return f"{text[:head]} […] {text[head - most :]}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float | None) -> str:
    """To the cent from a dollar up, and to three figures below."""
    if amount is None:
        return "unknown"
    size = round(abs(amount), 12)
    digits = f"{size:,.2f}"
    if 0 < size < 1:
        digits = f"{size:.{2 - math.floor(math.log10(size))}f}".rstrip("0").ljust(4, "0")
    return f"{'-' if amount < 0 and size else ''}${digits}"


def per_thousand(amount: float | None) -> str:
    return dollars(None if amount is None else 1000 * amount)


def percent(share: float | None) -> str:
    """It never rounds to none or to all."""
    return "-" if share is None else "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def seconds(amount: float | None) -> str:
    return "-" if amount is None else f"{amount:z,.2f} s"
