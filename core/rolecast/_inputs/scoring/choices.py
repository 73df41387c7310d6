"""Reads which option of a multiple-choice question a text picks."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from rolecast._inputs.scoring.markers import marks, sentences
from rolecast._inputs.scoring.stance import is_denied
from rolecast._inputs.scoring.text import normal, typed

LETTERS = "ABCDEFGHIJ"
_LOOKALIKES = str.maketrans("\u0410\u0412\u0421\u0415", "ABCE")  # Cyrillic.
_WORD = "0-9A-Za-z\u00c0-\u024f\u0370-\u04ff"
"""Of scripts that put spaces between words. In the others, an option's letter stands right beside the text."""
_OPTION = "(?:option|choice|letter|opción|opção|opzione|alternativa|letra|lettre|buchstabe|вариант|选项|選項|選択肢|ข้อ)"
_FILLER = r"(?:therefore|thus|also|donc|likely|most likely|the|die|la|l')"
# What may come before the letter, as in: therefore the option (B).
_LEAD = rf"[\s:(\[{{\"'「【]*(?i:{_FILLER}\b,? ?)*(?i:(?:a )?{_OPTION} ?)?\(?"
# These show that "A" is an option, as in "A is right", and no article, as in "A dog".
_AFTER_A_LETTER = (
    "(?:is|was|or|and|because|since|as|would|seems|fits|fails|ist|und|oder|weil|est|et|ou|car|parce|es|porque|é|è|"
    r"perché|y|o|e|là)\b"
)
# What joins two options: "A or B", "(A), (B)", "A/B".
_OR = r"[)\]]?\s*(?:,|/|、|&|\b(?:or|and|oder|und|ou|et|o|y|или|и)\b|或者?|和|または|か|と)\s*[(\[]?"
_RIGHT = r"(?:correct[ao]?|correcte|corret[at]a?|right|best|richtig|korrekt|верн|правильн)"
# After the letter: "B is the correct one", "B是正确的".
_IS_RIGHT = (
    rf"(?:\)? (?:is|ist|est|es|é|è|-) (?:the |die |la |a )?{_RIGHT}"
    r"|\)? ?(?:选项|项)?是?正确|が正し|が正解|[이가] 정답)"
)
# Before the letter: "I choose B", "the option is B", "故选B".
_CHOOSES = (
    rf"(?i:choose|pick|select|go with|leav(?:es|ing)|(?:{_OPTION}|match)(?: \w+)? (?:is|ist|est|es|é|è)"
    "|故选|[应以]选|选择)"
)
# Before the letter: "not B", "rather than B".
_RULED_OUT = r"(?i:\b(?:not|nor|than|rules? out|ruling out|eliminates?|unlike|except|nicht|pas|не)|不是|排除|不选)"
_IS_WRONG = re.compile(
    r"(?i)\b(?:wrong|incorrect\w*|false|fails?|not|isn't|doesn't|falsch|nicht|fau(?:x|sse)|pas|fals[ao]|errad[ao]|"
    r"sbagliat[ao]|неверн\w*|не)\b|不对|不正确|错|誤り|間違|正しくな|틀|아니|아닙|오답"
)
_SHORT = 400


class Chosen(NamedTuple):
    """The option that a text picks."""

    letter: str | None = None
    """In upper case. None if the text picks none, or several."""
    rivals: frozenset[str] = frozenset()
    """Those that another reader might have taken for it."""


def choice_in(answer: Any, letters: str) -> str | None:
    return pick_in(answer, letters).letter


def pick_in(answer: Any, letters: str) -> Chosen:
    """Where the options are letters, a whole number counts from 0."""
    if letters.isalpha() and re.fullmatch(r"[0-9]{1,2}", index := normal(answer)):
        return Chosen(letters[int(index)].upper() if int(index) < len(letters) else None)
    return _options(letters).read(re.sub(r"\\(?:text|math)\w*\{|\\[()]|[*`$]|(?<!\S)_+|_+(?![\w{])", "", typed(answer)))


class _Options:
    def __init__(self, letters: str) -> None:
        self._letter = letter = f"[{re.escape(letters.upper())}]"
        self._in_latin = letters.isascii()
        # Not the A of P(A) or °C, nor a word: "A", "I" and "E" are words in some languages.
        self._named = (
            rf"(?<![{_WORD}'.°/+_^\\-])(?<![{_WORD}_^][({{])(?<![Vv]itamin )"
            rf"(?!(?:A|I|E) (?!{_AFTER_A_LETTER})[a-z]|I')"
            rf"{letter}(?![{_WORD}+#_^-]|\([a-z]|\] [a-z/]|'[a-z]{{1,2}}\b(?<!'d[ıi]r)|\.[{_WORD}]| ?=)"
        )

    def read(self, text: str) -> Chosen:
        for mark in marks(text):
            said = mark.text.translate(_LOOKALIKES) if self._in_latin and len(mark.text) < 4 else mark.text
            if pick := self._stated(said, opening=True) or self._sole(said):
                return pick
        if pick := self._stated(text.partition("\n\n")[0], opening=False):
            return pick
        return self._sole(text) or Chosen()

    def _stated(self, text: str, *, opening: bool) -> Chosen | None:
        """The letter that is all of the text or, with `opening`, that starts it."""
        letter, named = self._letter, self._named
        if several := re.match(rf"{_LEAD}({letter})(?:{_OR}({named}))+(?! (?:is|are) )", text):
            return Chosen(None, frozenset(several.groups()))
        found = re.fullmatch(rf"{_LEAD}((?i:{letter}))[)\]}}.:\"'」】。 ]*", text)
        if opening and not found:
            found = re.match(
                rf"{_LEAD}({named}|(?i:{letter})(?=\)))(?!\)? (?:is|ist) (?:wrong|incorrect|falsch))", text
            )
        return Chosen(found[1].upper()) if found else None

    def _sole(self, text: str) -> Chosen | None:
        """The option that the strongest sign points to, where that sign points to just one."""
        rivals: set[str] = set()
        for found in self._signs(text):
            if len(found) == 1:
                return Chosen(min(found), frozenset(rivals - found))
            rivals |= found
        return None

    def _signs(self, text: str) -> Iterator[set[str]]:
        letter, named = self._letter, self._named
        out = self._ruled_out(text)
        endorsed = re.findall(rf"({named}){_IS_RIGHT}", text) + re.findall(rf"{_CHOOSES}{_LEAD}({named})", text)
        yield set(endorsed) - out or set(endorsed)
        headed = [
            found.upper() for found in re.findall(rf"(?m)^[ (-]*((?i:{letter}))(?:\)|[.:、](?=\s))(?! ist? )", text)
        ]
        if len(set(headed)) == 1 and not re.search(rf"(?i){letter}\W[^\n.]*\b(?:wrong|incorrect|falsch)", text[:80]):
            out -= set(headed)  # A "not" may be part of the option itself.
        last_line = text.rpartition("\n")[2]
        if len(set(headed)) < len(headed) or not re.search(r"\w\W+\w", last_line):  # A list of options, and then one.
            yield set(re.findall(rf"\A{_LEAD}({named})", last_line)) - out
        yield set(headed) - out
        if len(set(headed)) < 2 or last_line[:4].strip(" (-")[:1].upper() not in headed:
            yield set(re.findall(named, "".join(sentences(text)[-1:]))) - out
        yield {found.upper() for found in re.findall(rf"(?<![{_WORD}])\(((?i:{letter}))\)", text)} - out
        if len(text) < _SHORT:  # In a long text, a lone letter is as likely a variable or a unit.
            yield set(re.findall(named, text)) - out

    def _ruled_out(self, text: str) -> set[str]:
        named = self._named
        out = {found[0] for found in re.finditer(named, text) if is_denied(text, *found.span())}
        for run in re.findall(rf"{_RULED_OUT} ?{_LEAD}({named}(?:{_OR}{named})*)", text):
            out |= set(re.findall(named, run))
        # "A and B are wrong", or a line such as "A) Copper is wrong".
        for run, verdict in re.findall(rf"({named}(?:{_OR}{named})*)(?=([^\n,;.。]{{0,40}}))", text):
            if _IS_WRONG.search(re.split(rf"{named}|\b(?:because|since|as|but|weil|car)\b", verdict)[0]):
                out |= set(re.findall(named, run))
        return out


@functools.lru_cache(maxsize=16)
def _options(letters: str) -> _Options:
    return _Options(letters)
