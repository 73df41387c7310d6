"""Finds where a text says what its answer is: after "Answer:" in many languages, in a box, or in tags."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rolecast._inputs.scoring.text import typed

_SPACED_NOUNS = (
    "answer|antwort|endantwort|réponse|respuesta|resposta|risposta|antwoord|svar|svaret|vastaus|válasz|odpowiedź|"
    "odpověď|răspuns|răspunsul|cevap|yanıt|jawaban|jawabannya|jawapan|jibu|đáp án|đáp số|câu trả lời|ответ|відповідь|"
    "απάντηση|उत्तर|जवाब|উত্তর|సమాధానం|பதில்|الإجابة|الجواب|پاسخ|جواب|התשובה|תשובה"
)
_IS = (
    r"is|would be|will be|should be|must be|ist|lautet|beträgt|wäre|est|serait|es|sería|será|é|è|är|er|je|este|"
    r"adalah|ialah|ni|là|είναι|है|হল|হলো|هي|هو|היא|будет|это|-(?= )|—"
)
_UNSPACED_NOUNS = "答案|答え|正解|正答|解答|回答|答(?=:)|정답|(?<![가-힣])답|답변|คำตอบ(?:ที่ถูกต้อง|สุดท้าย)?"
_UNSPACED_IS = "(?:应该|應該|应|就)?(?:是|为|為|选|選)|は|은|는|คือ"
_RESULT = "(?:final )?result|(?:end)?ergebnis|lösung|résultat|resultado|risultato|результат|结果|結果|결과"
_EMPHASIS = r"[*_\"']{0,3}"
# \boxed{, <answer>, ####, "the answer to this is", "**Final answer**:", "Result:" at a line's start, or 答案是.
# Not "the wrong answer is".
_MARKER = re.compile(
    typed(
        r"(?P<box>\\(?:boxed|fbox) ?\{)|(?P<tag><(?:final_)?answer>)|(?P<hashes>####)"
        rf"|(?<!wrong )(?<!incorrect )(?<![^\W_])(?:{_SPACED_NOUNS}){_EMPHASIS}"
        rf"(?:(?: [\w']+){{0,6}}? (?:{_IS})(?!\w)|(?: \w+){{0,2}}{_EMPHASIS}\}}? ?[:=]|(?<=answer)\** *\n)"
        rf"|(?P<result>(?<![^\n*#]) ?(?:{_RESULT})\** ?:)"
        r"|(?:vastaus on|odpowiedź to)\b"
        rf"|(?:{_UNSPACED_NOUNS}){_EMPHASIS} ?(?:{_UNSPACED_IS}|[:=】])"
    ),
    re.IGNORECASE,
)
_DENIAL = re.compile(r"(?:not|nicht|no es|pas|не)\b", re.IGNORECASE)
# The point in "3.5" or "approx. 4" ends no sentence.
_SENTENCE_END = re.compile(r"\n|[.!?](?<!approx\.)(?<!\bca\.)(?<!\bRs\.)[*\"')]*(?:\s|\Z)|[。।]")
_MOST_MARKS = 20


class Mark(NamedTuple):
    """A text, split around what it marks as its answer."""

    before: str
    text: str
    """What is enclosed, or else the sentence that follows the marker."""
    rest: str
    """All that comes after that."""
    enclosed: bool


def marks(text: str) -> Iterator[Mark]:
    """The last comes first, since a model that corrects itself does so later."""
    for marker in reversed(list(_MARKER.finditer(text))[-_MOST_MARKS:]):
        before, after = text[: marker.start()], text[marker.end() :]
        if marker["box"]:
            end = _closing_brace(after)
            yield Mark(before, after[:end].strip(), after[end + 1 :], enclosed=True)
        elif marker["tag"]:
            inside, _, rest = after.partition("</")
            yield Mark(before, inside.strip(), rest, enclosed=True)
        elif marker["result"] and "=" in after:
            continue  # Of a step on the way.
        elif not (marker["hashes"] and _is_heading(after)):
            after = re.sub(r"\A(\\\[|\$\$)\s*(.*?)\s*(\\\]|\$\$)", r"$\2$", after.lstrip(":、, \n*_"), flags=re.DOTALL)
            end = stop.start() if (stop := _SENTENCE_END.search(after)) else len(after)
            if not _DENIAL.match(after) and not _starts_a_list(after):
                yield Mark(before, after[:end], after[end:], enclosed=False)


def sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text) if sentence.strip()]


def _is_heading(after_hashes: str) -> bool:
    line, _, below = after_hashes.partition("\n")
    # "#### 42", "#### 42 apples" and "#### B" are answers, whereas "#### 1. Add them" heads a step.
    return bool(below) and not re.fullmatch(r"[\W\d]*\d\W*(?:\w+\.?)?\s*|\W*[A-Z]\W*", re.sub(r"^ \d+\. \w", "x", line))


def _starts_a_list(text: str) -> bool:
    return bool(re.match(r"(?:1[.)]|-) ", text) and re.search(r"\n\s*(?:2[.)]|-) ", text))


def _closing_brace(text: str) -> int:
    depth = 0
    for brace in re.finditer(r"(?<!\\)[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth < 0:
            return brace.start()
    return len(text)
