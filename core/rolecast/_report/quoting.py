"""Users' text, as the page holds it."""

from __future__ import annotations

import json
import re

from markupsafe import Markup, escape

from rolecast._util.text import printable, shorten

_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
# A phrase is a run of words that each start in such a script, as the model's name in "planner=קטן מאוד, solver=large".
_WORD = rf"{_RIGHT_TO_LEFT}(?:{_RIGHT_TO_LEFT}|[\w\u200c\u200d-])*"
_PHRASE = re.compile(rf"{_WORD}(?: {_WORD})*")
# A browser may break a line after the hyphen of "-$1.00" or of an escaped "->".
_SIGNED = re.compile(r"-\$\d|-&gt;")


def quote(value: object, room: int, indent: int | None = 1) -> str:
    """Text that takes about `room` bytes of the page at most, once it is escaped."""
    whole = value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False, default=str)
    kept = room
    while len(escape(quoted := printable(shorten(whole, kept))).encode()) > room + 10 and kept > 4:
        kept = kept * 3 // 4
    return quoted


def gist(value: object) -> object:
    """The part of an input that tells it from the others: without a wrapper, and of messages the last one's text."""
    match value:
        case {"messages": [*_, {"content": text} | ["user" | "human", text]], **others} if not others:
            return text
        case dict() if len(value) == 1:
            return next(iter(value.values()))
    return value


def isolate(sentence: str) -> Markup:
    """A sentence of ours, in which a right-to-left name can't reorder its neighbours, and no line ends in a sign."""
    isolated = _PHRASE.sub(r"<bdi>\g<0></bdi>", str(escape(printable(sentence))))
    return Markup(_SIGNED.sub(r'<span class="signed">\g<0></span>', isolated))
