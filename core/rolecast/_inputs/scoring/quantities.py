"""Picks the number or formula that a text gives as its answer, and tells whether two are the same.

Formulas are compared by math-verify, in a process of its own: a model's formula can take forever to work out.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
import threading
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from rolecast._inputs.scoring.answers import normal, typed
from rolecast._inputs.scoring.numerals import DecimalMark, decimal_mark, numerals, spelt_number
from rolecast._inputs.scoring.phrases import Mark, is_denied, marks, sentences
from rolecast._util.errors import RolecastError, missing_extra

Quantity: TypeAlias = Fraction | str
"""A number, or a formula as it was written."""

# What only lays a formula out: the \, in 1\,000, the backslash in \$5, and \left.
_LATEX_SPACING = re.compile(
    r"(?<=\d)(?:\\[,;: ]|~)(?=\d{3})|(?<!\\)\\!|\\(?=[$%])|\\(?:left|right|displaystyle)(?![a-z])"
)
# \text{ apples} or \mathrm{kg}.
_LATEX_WORDS = re.compile(r"\\(?:text\w*|math(?:rm|bf)|mbox) ?\{([^{}]*)\}")
# A power that is part of a unit, and not of the number: 90^\circ, 12 cm^2.
_UNIT_POWER = re.compile(r"\^ ?\{?\\circ\}?|(?:(?<=\b[ck]m|\bmm|\bft|\bin|[ /]m|/s)|(?<=[a-z]{2}\}))\^\{?[23]\}?")
# A formula on lines of its own, in \[ … \] or $$ … $$.
_DISPLAY = re.compile(r"(?:\\\[|\$\$)\s*(.{1,500}?)\s*(?:\\\]|\$\$)", re.DOTALL)
# A formula in $x+1$ or \(x+1\), or a bare one such as 2√3. "$5 and $6" are prices.
_MATHEMATICS = re.compile(
    r"\$(?=\S)(?P<dollars>[^$\n]{1,500})(?<=\S)\$(?!\d)|\\\((?P<brackets>.{1,500}?)\\\)"
    r"|(?P<bare>(?<![^\s:=\u3000-\ud7af])[-+/()\d.a-z]{0,40}(?:[√π^]|sqrt|\\pi\b|\\[dt]?frac)[-+*/(){}\d.a-z√π^\\]*)"
)
# Signs of words: three letters that are no function (so "apples", but not "sqrt"), or a letter of another script.
_PROSE = re.compile(
    r"(?<![\\a-z{])(?!(?:sqrt|sin|cos|tan|log|exp|inf)\b)[a-z]{3}|\b(?:is|or|to|of)\b|[^\W\da-zπ_]", re.I
)
# Signs of a formula: 2^3, 1 - x, 3x, (1+2)/4, or the list 1, 2.
_OPERATION = re.compile(r"[\\√π∞^+*×<>]|sqrt|[\d)a-z] ?- ?[a-z(]|[\d)] - |\d[xyzi]\b|\d, ?-?\d|\)/|/\(")
_EQUALS = re.compile(r"(?<![<>])=|≈|\\approx")
# What may stand between "the answer is" and its number: "about $", "x = ".
_OPENING = re.compile(
    r"(?:[\W_]|\\text[a-z]*|\b(?:[a-z]|about|approx(?:imately)?|roughly|around|exactly|therefore|thus|indeed|also|etwa|"
    r"ca|donc|environ|usd|eur|rs|rp)\b|[约約])*",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(r"\W*(?:or|oder|ou|o|или|或者?|または)\W*", re.IGNORECASE)
_SETTING = re.compile(
    r"\b(?:in|for|after|over|per|with|from|on|at|by|if|when|than|each|every|all|these|those|the|out of|within|during|"
    r"für|nach|mit|bei|von|pro|die|den|alle|pour|après|avec|en|dans|sur|les|par|para|por|con|durante|los|las|cada|"
    r"después de|за|на|через|для|из|после|в|с)\s\W{0,3}\Z",
    re.IGNORECASE,
)
"""Before a number that says what the answer is about: "in 4 weeks", "for the 3 boxes"."""
# The same, after the number: "3天后", "a 4-week plan".
_SETTING_AFTER = re.compile(r"\w{0,3}?(?:[后後内间間]|ごと|あたり|当たり|동안|후)|-[a-z]")
# A clause that is still open, and only explains: "She needs 5 to fill 20", "…because 3".
_CLAUSE = re.compile(
    r"\b(?:to (?!be\b)[a-z]{2,}|because|since|assuming|if|um|damit|indem|nachdem|weil|wenn|afin|si|чтобы|если)\b"
    r"[^,]*\Z"
)
# A first line or sentence of one number and its unit: "**42**", "42 apples. First…".
_ALONE_AT_START = re.compile(
    r"([*$€£-]{0,4}\d[\d.,/]{0,30}(?<=\d)[*%]{0,3}(?: ?[^\W\d]{1,12}\**(?:\. |。|\.?\n)|\.?\n))"
)
# A bracket that is still open: "12 (or 1 dozen".
_ASIDE = re.compile(r"\([^()]*\Z")
_OFFER = re.compile(r"\b(?:let me know|if you (?:want|need|have|'d like|would like)|would you like)\b", re.IGNORECASE)
_LONGEST_SENTENCE = 2000
_LONGEST_FORMULA = 500

SECONDS = 10
_lock = threading.Lock()
_workers: dict[int, subprocess.Popen[str]] = {}
"""By the process that started it, so that a fork starts its own."""

_FLOAT_NOISE = Fraction(1, 10**15)  # 0.1 + 0.2 is 0.3.


class Stated(NamedTuple):
    """The quantity that a text gives as its answer."""

    values: tuple[Quantity, ...] = ()
    """What the answer is, the likelier first. Empty if the text has none."""
    rivals: tuple[Quantity, ...] = ()
    """What another reader might have taken for it."""


class _Found(NamedTuple):
    start: int
    end: int
    values: tuple[Quantity, ...]
    rivals: tuple[Quantity, ...] = ()


class _Standing(NamedTuple):
    """Signs that a quantity is its sentence's answer, the strongest first."""

    not_denied: bool
    bold: bool
    not_aside: bool
    worked_out: bool
    repeats_result: bool
    in_main_clause: bool
    not_setting: bool


def quantity_in(answer: Any) -> Stated:
    """The quantity that is marked as the answer, or else the one that the text concludes with."""
    if isinstance(answer, (bool, dict, list)):
        return Stated()
    text = _UNIT_POWER.sub("", _LATEX_SPACING.sub("", typed(answer).replace("{,}", ",")))
    text = _DISPLAY.sub(lambda display: f"${' '.join(display[1].split())}$", text)
    point = "." if isinstance(answer, (int, float)) else decimal_mark(text)
    for mark in marks(text):
        if stated := _read_marked(mark, point):
            return stated
    if whole := _formula(text):
        return Stated((whole,))
    return _leading(text, point) or _concluding(text, point) or _spelt(text) or Stated()


def _read_marked(mark: Mark, point: DecimalMark) -> Stated | None:
    text = mark.text[:_LONGEST_SENTENCE]
    if whole := _formula(text):
        return Stated((whole,))
    if not (found := _find(text, point)):
        return _spelt(text)
    first = found[0]
    if len(found) > 1 and _ALTERNATIVE.fullmatch(text, first.end, found[1].start) and first.values != found[1].values:
        return Stated((), first.values + found[1].values)
    # In "the answer is 6 * 7 = 42", the number that counts follows the equals sign.
    is_worked_out = re.match(r"[^,;(=]{0,20}(?:[-+*/×÷x]|\\times|\\cdot)[^,;=]*=", text[first.end :])
    if _OPENING.fullmatch(text, 0, first.start) and not is_worked_out:
        return Stated(first.values, first.rivals)
    later = None if mark.enclosed else _concluding(mark.rest, point)
    if later and (_EQUALS.search(text) or text.rstrip().endswith(":") or re.match(r"(?i)step|first|let", text)):
        return None  # The marker only opened the working.
    stated = _pick(text, found, _last_result(mark.before, point))
    return stated._replace(rivals=stated.rivals + (later.values if later else ()))


def _leading(text: str, point: DecimalMark) -> Stated | None:
    """A number that stands alone at the start, with its unit at most, before its explanation."""
    opening = _ALONE_AT_START.match(text)
    if opening is None or len(found := _find(opening[1], point)) != 1:
        return None
    later = _concluding(text[opening.end() :], point)
    return Stated(found[0].values, found[0].rivals + (later.values if later else ()))


def _concluding(text: str, point: DecimalMark) -> Stated | None:
    for sentence in reversed(sentences(text)):
        sentence = sentence[-_LONGEST_SENTENCE:]
        found = [] if _OFFER.search(sentence) else _find(sentence, point)
        if not all(is_denied(sentence, each.start, each.end) for each in found):
            return _pick(sentence, found, _last_result(text[: text.rfind(sentence)], point))
    return None


def _last_result(working: str, point: DecimalMark) -> tuple[Quantity, ...]:
    """What follows the last equals sign, which a conclusion in any language tends to repeat."""
    _, equals, result = working.rpartition("=")
    found = _find(result[:40], point) if equals else []
    return found[0].values if found else ()


def _pick(sentence: str, found: list[_Found], result: tuple[Quantity, ...]) -> Stated:
    """The last quantity of those that stand out most."""

    def standing(each: _Found) -> _Standing:
        before, after = sentence[: each.start], sentence[each.end :]
        return _Standing(
            not_denied=not is_denied(sentence, each.start, each.end),
            bold=before.count("**") % 2 == 1,
            not_aside=not _ASIDE.search(before),
            worked_out=bool(_EQUALS.search(before.rstrip(" $*")[-1:])) and not re.search(r"(?:, |、)[^(]*\d", after),
            repeats_result=each.values == result and "=" not in sentence,
            in_main_clause=not _CLAUSE.search(before, found[0].end),
            not_setting=not (_SETTING.search(before[-20:]) or _SETTING_AFTER.match(after)),
        )

    best = max(reversed(found), key=standing)
    if not standing(best).not_denied:
        return Stated((), best.values)
    rivals = [each for each in found if each is not best]
    if standing(best).bold or standing(best).worked_out:  # What comes before it is the working.
        rivals = [each for each in rivals if each.start > best.start]
    return Stated(best.values, best.rivals + tuple(value for each in rivals for value in each.values))


def _find(text: str, point: DecimalMark) -> list[_Found]:
    numbers = [_Found(*numeral) for numeral in numerals(text, point)]
    formulas = [
        _Found(*span.span(), (formula,))
        for span in _MATHEMATICS.finditer(text)
        if (formula := _formula(span["dollars"] or span["brackets"] or span["bare"]))
        if not any(each.start < span.start() < each.end for each in numbers)  # As the power in 3 × 10^8 is.
    ]
    apart = [each for each in numbers if not any(one.start <= each.start < one.end for one in formulas)]
    return sorted(formulas + apart, key=lambda each: each.start)


def _formula(text: str) -> str | None:
    """The text, if it is all mathematics and comes to more than a plain number."""
    text = re.sub(r"\A\\\(|\\\)\Z", "", text.strip('$*`".,# \n')).strip()
    if len(text) > _LONGEST_FORMULA:
        return None
    symbols = _LATEX_WORDS.sub(lambda words: words[1] if re.search(r"\d", words[1]) else "", text)
    if "\n" in text or _PROSE.search(symbols):
        return None
    result = _EQUALS.split(symbols)[-1].replace("**", "").strip()
    if re.fullmatch(r"[(\[].*,.*[)\]]", result) and not re.fullmatch(r"[(\[]\$?\d+(,\d{3})+[)\]]", result):
        return text  # A point or an interval.
    if len(found := numerals(result, "unknown")) == 1:
        result = f"{result[: found[0].start]}0{result[found[0].end :]}"
    return (
        text
        if re.search(r"[\w∞]", result) and _OPERATION.search(result.replace("\\ ", " ").replace("\\,", " "))
        else None
    )


def _spelt(text: str) -> Stated | None:
    value = spelt_number(normal(text))
    return None if value is None else Stated((value,))


class Equality(NamedTuple):
    equal: bool
    expected: float | None
    """Its value, if it is a real number."""
    given: float | None


@functools.cache
def can_compare() -> bool:
    return importlib.util.find_spec("math_verify") is not None


def require_math_verify(formula: str) -> None:
    if not can_compare():
        raise missing_extra(f"The expected answer {formula!r} is a formula, and comparing formulas", "math")


@functools.lru_cache(maxsize=4096)
def compare(expected: str, given: str) -> Equality | None:
    """None if either can't be read, or it takes too long."""
    with _lock:
        worker = _workers.get(os.getpid()) or _start()
        assert worker.stdin is not None and worker.stdout is not None
        try:
            print(json.dumps([expected, given, SECONDS]), file=worker.stdin, flush=True)
            line = worker.stdout.readline()
        except BaseException:  # Its reply would be taken for the next one's.
            _stop()
            raise
        if not line:
            _stop()
    return Equality(*found) if line and (found := json.loads(line)) else None


def _start() -> subprocess.Popen[str]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("formula_worker.py"))]
    pipe = subprocess.PIPE
    worker = _workers[os.getpid()] = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
    assert worker.stdout is not None
    if not worker.stdout.readline():
        _stop()
        raise RolecastError("math-verify didn't load. Install it again with: pip install --force-reinstall math-verify")
    return worker


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        with contextlib.suppress(OSError), worker:
            worker.kill()


class Tolerance(NamedTuple):
    """How far a given quantity may be from the expected one."""

    absolute: float
    relative: float

    def holds(self, expected: Quantity, given: Quantity) -> bool | None:
        """None for a formula that can't be worked out."""
        if isinstance(expected, Fraction) and isinstance(given, Fraction):
            share = max(Fraction(str(self.relative)), _FLOAT_NOISE)
            return abs(given - expected) <= max(Fraction(str(self.absolute)), share * abs(expected))
        if "".join(str(expected).split()) == "".join(str(given).split()):
            return True
        if isinstance(expected, str):
            require_math_verify(expected)
        if not can_compare() or (found := compare(_written(expected), _written(given))) is None:
            return None
        if found.equal or found.expected is None or found.given is None or not any(self):
            return found.equal
        return self.holds(Fraction(found.expected), Fraction(found.given))


def _written(quantity: Quantity) -> str:
    """A decimal stays one, since math-verify takes 1.414214 for the root of 2, and no fraction."""
    is_decimal = isinstance(quantity, Fraction) and quantity.denominator > 1 and 10**15 % quantity.denominator == 0
    return f"{float(quantity):.15f}" if is_decimal and abs(Fraction(quantity)) < 10**15 else str(quantity)
