"""An answer's text, less its reasoning and what only differs in how it was typed."""

from __future__ import annotations

import json
import re
import unicodedata
from typing import Any

_THOUGHTS = r"(?:\w+:)?(?:think|thinking|thought|thoughts|reasoning|reflection|scratchpad)"
_OPENS = rf"<{_THOUGHTS}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
_CLOSES = rf"</{_THOUGHTS}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"
# <think> and </think>, as each family of models spells them.
_THOUGHT_TAG = re.compile(rf"(?P<opens>{_OPENS})|{_CLOSES}", re.IGNORECASE)
_TAG_START = re.compile(r"[<\[◁]")
_WRAPPER = re.compile(r"<\|(?:(?:begin|end)_of_(?:solution|box)|return|end|im_end|eot_id)\|>")
_ALL_IN_TAGS = re.compile(r"<(answer|final_answer|output)>(.*)</\1>", re.DOTALL | re.IGNORECASE)

_TYPOGRAPHY = str.maketrans(
    "\u2018\u2019\u201c\u201d\u201e\u2212\u2013\u2011\u2044\u066b\u066c\u060c",
    '\'\'"""---/.,,',
    "\u200b\u200e\u200f\ufeff",
)
# NFKC alone would run these into the digits before them: ten squared would be 102.
_POWER = re.compile("(?<=\\d)[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_FRACTION_SIGN = re.compile("(?<=\\d)(?=[\u00bc-\u00be\u2150-\u215e])")
# Chinese text's comma, unless it groups a number's thousands.
_WIDE_COMMA = re.compile("\uff0c(?!\\d{3}(?!\\d))")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_AROUND = "\"'`* «»「」『』"


def as_text(answer: Any) -> str:
    if isinstance(answer, str):
        if not _TAG_START.search(answer):
            return answer.strip()
        text = _WRAPPER.sub("", without_reasoning(answer)).strip()
        return whole[2].strip() if (whole := _ALL_IN_TAGS.fullmatch(text)) else text
    if isinstance(answer, float) and answer.is_integer():
        return str(int(answer))
    return "" if answer is None else json.dumps(answer, ensure_ascii=False, sort_keys=True)


def without_reasoning(text: str) -> str:
    """A chat template may supply the opening tag, and an answer that was cut off lacks the closing one."""
    kept: list[str] = []
    at, opened = 0, None
    for tag in _THOUGHT_TAG.finditer(text):
        if tag["opens"]:
            opened = tag.start() if opened is None else opened
        else:
            kept = [] if opened is None else [*kept, text[at:opened]]
            at, opened = tag.end(), None
    # In the middle of a line, a lone tag is being talked about.
    is_cut_off = opened is not None and not text[at:opened].rpartition("\n")[2].strip()
    return "".join(kept) + text[at : opened if is_cut_off else None]


def typed(answer: Any) -> str:
    """The text with one form of each letter, digit, quote and dash."""
    text = as_text(answer)
    if text.isascii():
        return text
    text = _WIDE_COMMA.sub(", ", _FRACTION_SIGN.sub(" ", _POWER.sub(r"^\g<0>", text)))
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def normal(answer: Any, *, case_sensitive: bool = False) -> str:
    """The text, less what doesn't change an answer: spacing, quotes or emphasis around it, and a closing full stop."""
    text = " ".join(typed(answer).split())
    text = text.strip(_AROUND).rstrip(".!。।").strip(_AROUND) or text
    if whole := _WHOLE_NUMBER.fullmatch(text):  # As spreadsheets and DataFrames write 4.
        return whole[1]
    return text if case_sensitive else text.casefold()
