"""Finds words and phrases in a text, in scripts with and without spaces."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

from rolecast._inputs.scoring.markers import marks
from rolecast._inputs.scoring.numerals import decimal_mark, numerals
from rolecast._inputs.scoring.text import typed

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese.
_HANGUL = "\uac00-\ud7af"  # Korean has spaces, but joins particles to the end of a word.
_TOKEN = re.compile(rf"[{_UNSPACED}{_HANGUL}]|[^\s{_UNSPACED}{_HANGUL}]+")
_FIGURE = re.compile(r"((?:(?<![0-9a-z)%-])-)?(?:\d+(?:[.,/:]\d+)*|(?<![\w.])\.\d+))")
_YES_AND_NO = (
    ("yes", "no"),
    ("true", "false"),
    ("ja", "nein"),
    ("oui", "non"),
    ("sí", "no"),
    ("sim", "não"),
    ("да", "нет"),
)
_ANSWERS_ALONE = r"(?= ?(?:[^\w\s'-]|- |\Z)| (?:i|it|he|she|we|they|you|there|this|that|the|because|and|but|or)\b)"


def has_phrase(text: str, phrase: str) -> bool:
    """Whether `phrase` is in `text` as whole words and numbers: 4 is not in 42, 4.5 or -4."""
    if not phrase:
        return not text
    if pairs := [pair for pair in _YES_AND_NO if phrase.casefold() in pair]:
        said = _yes_or_no(text, "|".join(word for pair in pairs for word in pair))
        if said is not None or phrase.casefold() in ("no", "non", "não", "ja"):  # These are other words too.
            return said == phrase
    return bool(places_of(text, phrase)) or _has_grouped_number(text, phrase)


def marks_another(text: str, phrase: str) -> bool:
    """Whether a text that holds the phrase marks something else as its answer."""
    mark = next(marks(text), None)
    return mark is not None and phrase not in mark.text + mark.rest


def resembles(text: str, phrase: str) -> bool:
    """Whether the phrase is there but for accents, punctuation, or an ending or a prefix of a word."""
    wanted = _letters(phrase)
    return len(wanted) > 3 and not wanted.isdecimal() and wanted in _letters(text)


def tokens(answer: Any) -> list[str]:
    """Words as SQuAD's F1 counts them, in lower case with no punctuation or articles. Numbers stay whole."""
    parts = _FIGURE.split(typed(answer).casefold())
    parts[::2] = ("".join(c for c in part if not unicodedata.category(c).startswith("P")) for part in parts[::2])
    parts[1::2] = (re.sub(r",(?=\d{3}(?!\d))|\.0+\Z", "", figure) for figure in parts[1::2])
    words: list[str] = _TOKEN.findall("".join(parts))
    return [word for word in words if word not in ("a", "an", "the")] or words


def places_of(text: str, phrase: str) -> list[int]:
    """Where it starts, each time that it stands as whole words."""
    before = r"(?<!\d[.,])(?<!(?<![\w.])\.)(?<!(?<![0-9a-z)%])-)" if phrase[0].isdigit() else ""
    after = r"(?!\d|,\d|\.0*[1-9])" if phrase[-1].isdigit() else ""
    return [
        found.start()
        for found in re.finditer(before + re.escape(phrase) + after, text)
        if not _are_joined(text[found.start() - 1 : found.start()], phrase[0])
        if after or _script(phrase[-1]) == "hangul" or not _are_joined(phrase[-1], text[found.end() : found.end() + 1])
    ]


def _are_joined(one: str, other: str) -> bool:
    return _script(one) is not None and _script(one) == _script(other)


def _script(character: str) -> str | None:
    """None for what makes no word with its neighbour. Marks, such as Hindi's vowels, are parts of words."""
    if not character or unicodedata.category(character)[0] not in "LNM" or re.match(f"[{_UNSPACED}]", character):
        return None
    return "hangul" if re.match(f"[{_HANGUL}]", character) else "spaced"


def _has_grouped_number(text: str, phrase: str) -> bool:
    """1000 is in "1,000", and 2.5 in "2,5"."""
    if re.fullmatch(r"-?\d{1,3}", phrase) or not re.fullmatch(r"-?(?!0\d)\d+(?:,\d{3})*(?:\.\d*[1-9])?", phrase):
        return False
    wanted = [each.values[0] for each in numerals(phrase, ".")]
    return any(list(each.values[:1]) == wanted for each in numerals(text, decimal_mark(text)))


def _yes_or_no(text: str, words: str) -> str | None:
    """The first of these words that stands as an answer, unlike the "no" in "no doubt"."""
    parts = (*(mark.text for mark in marks(text)), text)
    found = (re.search(rf"(?<![\w-])(?<!not )({words}){_ANSWERS_ALONE}", part, re.IGNORECASE) for part in parts)
    return next((each[1] for each in found if each), None)


def _letters(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text) if c.isalnum())
