"""Reads numbers as different languages write them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

DecimalMark: TypeAlias = Literal[".", ",", "probably ,", "unknown"]

_SCALES = {
    "thousand|tausend|mil|mille|тыс(?:яч[аи]?)?|ribu|nghìn|千|천": 10**3,
    "万|萬|만(?![가-힣])|만(?=[원명개])": 10**4,
    "lakhs?|लाख": 10**5,
    "millions?|millionen|mio|millones|millón|milhões|milhão|milion[ei]|млн|миллион(?:а|ов)?|juta|triệu|百万": 10**6,
    "crores?|करोड़|千万": 10**7,
    "亿|億|억": 10**8,
    "billion|milliards?|milliarden?|mrd|млрд|миллиард(?:а|ов)?": 10**9,
    "trillion": 10**12,
}
_SCALE = "|".join(reversed(_SCALES))
# One number, from its sign to its scale: -$1,234.50, 2 1/2, \frac{3}{4}, 1 000,5, 3 × 10^8 or 1.5 million.
_NUMBER = re.compile(
    # Not in a word such as B12, though it may follow a currency: Rs50, USD50.
    r"(?:(?<![\d.A-Za-z])|(?<=\bR[sp])(?!\.)|(?<=\bRs\.)|(?<=USD|EUR))"
    # The hyphen in "5%-10%" is no minus.
    r"(?P<minus>(?<![)%а-я])-|(?i:minus|negative|moins|минус) |负|負|マイナス|零下)?[$€£¥₹]?"
    # A fraction, perhaps after a whole number: 3/4, 2 1/2, \frac34.
    r"(?:(?:(?P<whole>\d{1,9})(?: |(?=\\)))?"
    r"(?:(?<!\d/)(?P<above>\d{1,99})/(?P<below>\d{1,99})(?![\d/]|[.,]\d)"
    r"|\\[dt]?frac ?(?P<top>\{-?\d{1,99}\}|\d) ?(?P<bottom>\{\d{1,99}\}|\d))"
    # Or digits in groups (1 000 or 1'000), with any points and commas, or after a point alone (.5).
    r"|(?P<digits>\d{1,3}(?:[ ']\d{3}(?!\d)){1,9}(?:[.,]\d{1,99})?|\d{1,999}(?:[.,]\d{1,99}){0,9}|\.\d{1,99}))"
    r"(?:[eE](?P<e>[-+]?\d{1,3})(?!\d)| ?(?:[x×*·]|\\times|\\cdot) ?10\^[{(]?(?P<power>[-+]?\d{1,3})[})]?)?"
    # Not the start of another word: neither mil in miles nor 千 in 千米.
    rf"(?: ?(?P<scale>(?i:{_SCALE}))(?![a-zа-я米克卡瓦]))?"
)
# Thousands: 1,234,567, or in India 12,34,567.
_GROUPS = re.compile(r"(?!0)\d{1,3}(?:([.,])\d{2,3})*([.,])\d{3}")
# 1.234 and 1,234 could each be a fraction or thousands.
_ONE_GROUP = re.compile(r"(?!0)\d{1,3}[.,]\d{3}")
# Numbers that show their decimal mark: 3.5 and 1,234.5 for the point, 3,5 and 1.234,5 for the comma.
_PLAINLY = {
    ".": re.compile(r"\d\.(?:\d\d?|\d{4,})(?![.,]?\d)(?<!\.\d\d\.\d{4})|\d,\d{3}[.,]\d"),
    ",": re.compile(r"(?<![\d,(\[])\d+,(?:\d\d?|\d{4,})(?![.,]?\d)|\d\.\d{3}[.,]\d"),
}
_ENGLISH = re.compile(r"\b(?:the|is|are|of|and|it|she|he|has|will|about|answer)\b", re.IGNORECASE)
_WITH_DECIMAL_COMMA = re.compile(
    r"\b(?:der|das|und|ist|sind|sie|hat|ein|eine|etwa|antwort|ergebnis|euro|le|la|les|est|et|de|des|une|el|los|es|son|"
    r"que|en|un|una|respuesta|resposta|risposta|il|di|sono|het|een|van|zijn|antwoord|och|jest|adalah|yang|jawaban|"
    r"rp\d*|cevap|\w*[äöüßàáâãçèéêíìñóòôõúùąęłśżğışđơưа-яα-ω]\w+|[éè])\b",
    re.IGNORECASE,
)

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_WORDS = {word: value for value, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS, 2)}
_HAN = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2, "兩": 2}
_HAN_PLACES = {"十": 10, "百": 100, "千": 1000}


class Numeral(NamedTuple):
    start: int
    end: int
    values: tuple[Fraction, ...]
    """What it stands for, the likelier first. There are two where nothing shows how `1.234` is meant."""
    rivals: tuple[Fraction, ...] = ()
    """What it would stand for if read in another way."""


def decimal_mark(text: str) -> DecimalMark:
    """Told from the text's other numbers or, failing that, from its language."""
    if not _ONE_GROUP.search(text):
        return "unknown"  # Nothing depends on it.
    point, comma = (bool(_PLAINLY[mark].search(text)) for mark in ".,")
    if point != comma:
        return "." if point else ","
    if len(_WITH_DECIMAL_COMMA.findall(text)) > len(_ENGLISH.findall(text)):
        return "probably ,"
    return "." if any(map(str.isalpha, text)) else "unknown"


def numerals(text: str, mark: DecimalMark) -> list[Numeral]:
    found: list[Numeral] = []
    scale = 1
    for match in _NUMBER.finditer(text):
        last_scale, scale = scale, _scale(match["scale"])
        for numeral in _read(match, mark, scale):
            # Chinese, Japanese and Korean write 75,000 as 7万5000.
            if found and last_scale > numeral.values[0] > 0 and _runs_on(text, found[-1].end, numeral.start):
                before = found.pop()
                sign = -1 if before.values[0] < 0 else 1
                numeral = Numeral(before.start, numeral.end, (before.values[0] + sign * numeral.values[0],))
            found.append(numeral)
    return found


def spelt_number(text: str) -> Fraction | None:
    """A small number that is spelt out, in English or Chinese, and followed by a unit at most."""
    # "seven", "forty-two" or "two apples", but not "two thirds of it" or "two hundred".
    if words := re.fullmatch(r"([a-z]+)(?:-([a-z]+))?(?: (?!hundred|thousand|million|of|half|third)[a-z]+)?", text):
        tens, units = _WORDS.get(words[1]), _WORDS.get(words[2] or "zero")
        return None if tens is None or units is None else Fraction(tens + units)
    if not (han := re.fullmatch(rf"([{''.join([*_HAN, *_HAN_PLACES])}]+)(?![万萬亿億分点])\w?", text)):
        return None
    # 三百二十一 is 3 × 100 + 2 × 10 + 1.
    places = re.findall(r"([^十百千]?)([十百千]|\Z)", han[1])
    return Fraction(sum(_HAN.get(digit, bool(place)) * _HAN_PLACES.get(place, 1) for digit, place in places))


def _runs_on(text: str, end: int, start: int) -> bool:
    return text[end - 1] >= "\u3400" and text[end:start] in ("", " ")


def _scale(word: str | None) -> int:
    return next((scale for names, scale in _SCALES.items() if re.fullmatch(names, word.lower())), 1) if word else 1


def _read(match: re.Match[str], mark: DecimalMark, scale: int) -> Iterator[Numeral]:
    rivals: tuple[Fraction, ...] = ()
    if digits := match["digits"]:
        is_english_style = mark == "," and "$" in match[0]  # Others put the currency last.
        values, rivals = _decimal(digits, "probably ," if is_english_style else mark)
        if not values:  # A date, a version or a list.
            for part in re.finditer(r"\d+", digits):
                start = match.start("digits") + part.start()
                yield Numeral(start, start + len(part[0]), (Fraction(part[0]),))
            return
    else:
        above, below = (int((match[a] or match[b]).strip("{}")) for a, b in (("above", "top"), ("below", "bottom")))
        if not below:
            return
        values = (int(match["whole"] or 0) + Fraction(above, below),)
    factor = (-1 if match["minus"] else 1) * Fraction(10) ** int(match["e"] or match["power"] or 0)
    unscaled = values if scale > 1 else ()  # The question may have asked for millions.
    yield Numeral(
        match.start(),
        match.end(),
        tuple(value * factor * scale for value in values),
        (*(value * factor * scale for value in rivals), *(value * factor for value in unscaled)),
    )


def _decimal(digits: str, mark: DecimalMark) -> tuple[tuple[Fraction, ...], tuple[Fraction, ...]]:
    """The values and rivals of digits with separators."""
    plain = re.sub("[ ']", "", digits)
    separators = re.findall("[.,]", plain)
    whole = Fraction(re.sub("[.,]", "", plain))
    if len(separators) > 1:
        if len(set(separators)) == 1:
            return ((whole,) if _GROUPS.fullmatch(plain) else ()), ()
        head, _, decimals = plain.rpartition(separators[-1])
        return ((whole / 10 ** len(decimals),) if _GROUPS.fullmatch(head) else ()), ()
    fraction = Fraction(plain.replace(",", "."))
    if not _ONE_GROUP.fullmatch(digits):
        return (fraction,), ()
    is_comma, is_round = separators == [","], digits.endswith("000")
    if mark == "unknown" and is_round and not is_comma:
        return (fraction, whole), ()
    if mark in (".", "unknown"):
        return ((whole,), (fraction,)) if is_comma else ((fraction,), (whole,))
    if is_round or (not is_comma and (mark == "," or digits.endswith("0"))):
        return (whole,), (fraction,)
    if mark == ",":
        return (fraction,), (whole,)
    # Models often keep the English separators in other languages.
    return ((fraction, whole) if is_comma else (whole, fraction)), ()
