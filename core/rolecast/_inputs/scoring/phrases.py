"""Finds what a text of any script gives as its answer: a phrase, or an option of a multiple-choice question."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from rolecast._inputs.scoring.answers import normal, typed
from rolecast._inputs.scoring.numerals import decimal_mark, numerals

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

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Chinese.
_HANGUL = "\uac00-\ud7af"  # Korean has spaces, but joins particles to the end of a word.
_TOKEN = re.compile(rf"[{_UNSPACED}{_HANGUL}]|[^\s{_UNSPACED}{_HANGUL}]+")
# A number with its sign and separators: -4, 1,000.5, 3/4, 12:30 or .5.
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
# What follows a yes or no that is an answer: "No.", "no it isn't", but not "no doubt".
_ANSWERS_ALONE = r"(?= ?(?:[^\w\s'-]|- |\Z)| (?:i|it|he|she|we|they|you|there|this|that|the|because|and|but|or)\b)"
_CLAUSE_END = re.compile(r"[.,;!?\n。、]")
_NAME_AFTER_NO = re.compile(r"\b([Nn]o) (?=[A-Z][a-z])")  # "No Brasil" denies nothing.
# A guess at three things or more, which needs no other label to be known: "it may be a, b or c".
_GUESSES = re.compile(
    r"(?i)\b(?:(?:may|might|could) be|either)"
    r"(?:(?: [\w'-]+){1,3},){1,20}(?: [\w'-]+){0,3} or [^.,;\n]+"
)
_REACH = 100  # Characters on each side of a phrase that can bear on it.
_SHORTEST_LIST = 3

LETTERS = "ABCDEFGHIJ"
_LOOKALIKES = str.maketrans("\u0410\u0412\u0421\u0415", "ABCE")  # Cyrillic.
_WORD = "0-9A-Za-z\u00c0-\u024f\u0370-\u04ff"
"""Of scripts that put spaces between words. In the others, an option's letter stands right beside the text."""
_OPTION = "(?:option|choice|letter|opción|opção|opzione|alternativa|letra|lettre|buchstabe|вариант|选项|選項|選択肢|ข้อ)"
_BEFORE_OPTION = r"(?:therefore|thus|also|donc|likely|most likely|the|die|la|l')"
# What may come before the letter, as in: therefore the option (B).
_LEAD = rf"[\s:(\[{{\"'「【]*(?i:{_BEFORE_OPTION}\b,? ?)*(?i:(?:a )?{_OPTION} ?)?\(?"
# These show that "A" is an option, as in "A is right", and no article, as in "A dog".
_AFTER_A_LETTER = (
    "(?:is|was|or|and|because|since|as|would|seems|fits|fails|ist|und|oder|weil|est|et|ou|car|parce|es|porque|é|è|"
    r"perché|y|o|e|là)\b"
)
# What joins two options: "A or B", "(A), (B)", "A/B".
_BETWEEN_OPTIONS = r"[)\]]?\s*(?:,|/|、|&|\b(?:or|and|oder|und|ou|et|o|y|или|и)\b|或者?|和|または|か|と)\s*[(\[]?"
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
    # 4 is not in 1.4, .4 or -4, nor in 42, 4,5 or 4.5. It is in 4.0.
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


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(typed(word).casefold().replace('_', ' ') for word in words.split())})"


_ARTICLE = _any_of("a an the any ein eine einen der die das un une una uno um uma o el la le les il de du een en ett")
_OR = _any_of("or oder ou o u oppure eller tai vagy lub albo nebo sau veya atau hoặc или або ή या أو یا או")
_UNSPACED_OR = _any_of("或者 或 还是 還是 または もしくは か 또는 혹은 หรือ")
_AND = _any_of("and maybe perhaps und et y e och og ja és i și ve dan và и і και और 和 と 및 และ")
_NOT = _any_of(
    "not never neither nor cannot rather_than no_longer no_need nicht kein keine keinen keiner weder "
    "est_pas sont_pas pas_un pas_une pas_de pas_le pas_la pas_droit aucun aucune "
    "no_es no_son no_hay no_procede no_corresponde no_podemos no_tiene não nem non_è non_si non_c'è nessun nessuna "
    "niet geen inte ingen ikke ei_ole nie není nu_este nu_e bukan tidak không не нет δεν όχι ليس ليست לא"
)
# These rule out a class, but in a factual answer they are often just what was asked: "countries without a coast".
_WITHOUT = _any_of("without instead_of ohne statt anstatt sans au_lieu en_lugar en_vez sem em_vez senza invece без")
# Only such words may stand between a denial and what it denies: "not eligible for a refund", but neither "not only a
# refund" nor "not delivered so refund".
_BETWEEN = _any_of(
    "be been it_is it's this_is that_is really actually exactly quite currently considered classified as about in of "
    "for to you your them able eligible entitled qualify get getting receive offer issue give grant provide process "
    "approve need require warrant want think believe say call consider this that it case matter "
    "für à é trata tratta di há derecho direito ofrecer jest phải là ada является είναι"
)
_FILLER = rf"(?:[ \"'(]*(?:{_ARTICLE}|{_BETWEEN})\b){{0,6}}[ \"'(]*"
# A bare "no" is also Portuguese for "in the", so it has to start a clause or follow an English word.
_NO = rf"(?:^|[^\w\s] ?|\b{_any_of('is are was be s get gets have has need needs offer with and but so')} )no"
# The text before a phrase that it denies: "is not a ", "isn't eligible for a ", "not a voucher or a ", "non-".
_DENIED_BEFORE = re.compile(
    rf"(?:(?:\b{_NOT}|n't|{_NO})\b{_FILLER}(?:\w+ {_OR}\b{_FILLER})?|\bnon-"
    r"|(?:不是|并非|並非|而非|不属于|不屬於|不能|无法|無法|不予|没有|沒有|不需要|ไม่ใช่)"
    r"(?:一[个個种種]|提供|办理)?[ \"'「]*)\Z",
    re.MULTILINE,
)
_WITHOUT_BEFORE = re.compile(rf"\b{_WITHOUT}\b{_FILLER}\Z")
_FITTING = _any_of(
    "possible available applicable appropriate warranted needed necessary due an_option the_answer right correct apply "
    "issued offered given granted approved möglich posible possível possibile"
)
# The text after one: " is not possible", " is wrong", "? no".
_DENIED_AFTER = re.compile(
    rf"[ \"'」)]*(?:(?:(?:is|are|was|does|will|would|can|wo|ca) ?(?:not|n't)|not|ist nicht|n'est pas|no es|não é|non è)"
    rf"(?: be)? {_FITTING}\b|is (?:wrong|incorrect|ruled out)\b|[:?] no(?![\w ])|\? no,"
    r"|(?:では|じゃ)(?:な[いく]|ありません|ございません)|は?できません|[이가은는]? ?(?:아니|아닙|아닌|아님|불가)"
    rf"|(?:değil|değildir|نیست)\b|{_any_of('नहीं নয় కాదు இல்லை அல்ல')})"
)
_OFFERS_ANOTHER = re.compile(rf"\b{_OR}\b|{_UNSPACED_OR}")
# What may join the items of a list, as in "1. a refund, 2. a voucher", and tells nothing about them.
_JOINT = re.compile(rf"\b(?:{_ARTICLE}|{_OR}|{_AND})\b|{_UNSPACED_OR}|[和と]|\b\w[.)] |[^\w=+]")


class _Mention(NamedTuple):
    start: int
    end: int
    phrase: str


def is_given(answer: Any, phrase: str, rivals: Collection[str], *, case_sensitive: bool = False) -> bool:
    """Whether the answer, which holds `phrase`, stands by it somewhere. `rivals` are the dataset's other labels."""
    lines = _NAME_AFTER_NO.sub(r"\1, ", typed(answer)).replace("*", "").splitlines()
    text = "\n".join(" ".join(line.split()) for line in lines)
    text = text if case_sensitive else text.casefold()
    if not phrase or not places_of(text, phrase):  # It is there in another form, as 1000 is in "1,000".
        return True
    affirmed = [each for each in _mentions(text, (phrase, *rivals)) if not is_denied(text, each.start, each.end)]
    if rivals:
        affirmed = [each for each in affirmed if not _WITHOUT_BEFORE.search(_around(text, each.start, each.end)[0])]
    if mark := next(marks(text), None):
        marked = {mention.phrase for mention in _mentions(mark.text, (phrase, *rivals))}
        if len(marked) == 1 and phrase not in marked and not places_of(mark.rest, phrase):
            return False
    listed = _listed(text, affirmed, min(_SHORTEST_LIST, len(rivals) + 1)) if rivals else set()
    for guesses in _GUESSES.finditer(text):
        listed |= {mention for mention in affirmed if guesses.start() < mention.start < guesses.end()}
    return any(mention.phrase == phrase and mention not in listed for mention in affirmed)


def is_denied(text: str, start: int, end: int) -> bool:
    """Whether the words beside this part of the text say that it is not the answer."""
    before, after = _around(text, start, end)
    if text[start].isdigit() and before.endswith("no "):  # As in "bus no 12".
        return False
    return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(after))


def _mentions(text: str, phrases: Collection[str]) -> list[_Mention]:
    """In order. Where one holds another, as "partial refund" does "refund", only the longer counts."""
    found = [_Mention(at, at + len(each), each) for each in phrases if each in text for at in places_of(text, each)]
    kept: list[_Mention] = []
    for mention in sorted(found, key=lambda mention: (mention.start, -mention.end)):
        if not kept or mention.end > kept[-1].end:
            kept.append(mention)
    return kept


def _around(text: str, start: int, end: int) -> tuple[str, str]:
    return text[max(start - _REACH, 0) : start].casefold(), text[end : end + _REACH].casefold()


def _listed(text: str, mentions: list[_Mention], shortest: int) -> set[_Mention]:
    """Those in a list of `shortest` labels or more, or in a choice between two."""
    listed: set[_Mention] = set()
    run = mentions[:1]
    for one, other in pairwise(mentions):
        between = text[one.end : other.start].casefold()
        is_next = not _JOINT.sub("", between)
        if is_next and one.phrase != other.phrase and _OFFERS_ANOTHER.search(between):
            listed |= {one, other}
        # Clauses that differ only in the label make a list too: "It may be a refund. It may be a voucher."
        if not is_next and _clause(text, one) != _clause(text, other):
            run = []
        # A label that comes again has been picked from the list: "Refund, voucher or apology? Refund."
        if any(each.phrase == other.phrase for each in run):
            run = []
        run.append(other)
        labels = len({each.phrase for each in run})
        goes_on = re.match(r" \w", text[other.end : other.end + 2])  # As "Yes, no doubt" does.
        if labels >= _SHORTEST_LIST or (labels >= shortest and not goes_on):
            listed.update(run)
    return listed


def _clause(text: str, mention: _Mention) -> tuple[str, str]:
    before, after = _around(text, mention.start, mention.end)
    return _JOINT.sub("", _CLAUSE_END.split(before)[-1]), _JOINT.sub("", _CLAUSE_END.split(after)[0])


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
        if several := re.match(rf"{_LEAD}({letter})(?:{_BETWEEN_OPTIONS}({named}))+(?! (?:is|are) )", text):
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
        for run in re.findall(rf"{_RULED_OUT} ?{_LEAD}({named}(?:{_BETWEEN_OPTIONS}{named})*)", text):
            out |= set(re.findall(named, run))
        # "A and B are wrong", or a line such as "A) Copper is wrong".
        for run, verdict in re.findall(rf"({named}(?:{_BETWEEN_OPTIONS}{named})*)(?=([^\n,;.。]{{0,40}}))", text):
            if _IS_WRONG.search(re.split(rf"{named}|\b(?:because|since|as|but|weil|car)\b", verdict)[0]):
                out |= set(re.findall(named, run))
        return out


@functools.lru_cache(maxsize=16)
def _options(letters: str) -> _Options:
    return _Options(letters)
