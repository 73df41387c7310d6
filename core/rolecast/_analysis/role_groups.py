"""Groups calls by their instructions, and finds a name and a pattern for each group."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rolecast._engine.calls.redaction import redact
from rolecast._engine.domain.prompts import Instructions

MOST_PROMPTS = 200
_LONGEST_READ = 20_000
_PHRASE_WORDS = range(8, 2, -1)
_SHARED_OPENING = 8
_SHARED_PAIRS = 0.6
_WORD = re.compile(r"\w{1,24}")  # A script without spaces is read in pieces.
# "You are a fact-checker. Be brief" has two clauses. Nothing in one needs escaping, in a pattern or a shell's quotes.
_CLAUSE = re.compile(r"\w+(?:[ -]\w+)*")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        """a act agent ai an and are as assistant at by expert for from helpful i in is it job of on or our please
        role task that the their this to who will with you your""",
    )
)


class Seen(NamedTuple):
    """A call's instructions, and the input of the run that made it."""

    instructions: Instructions
    input: str


@dataclass(eq=False)
class _Group:
    """Calls that seem to be one role's."""

    part: str
    """What holds its instructions: the system prompt, or else the first user message."""
    tools: str
    texts: list[str]
    inputs: set[str] = field(default_factory=set)
    members: list[Instructions] = field(default_factory=list)

    def absorb(self, other: _Group) -> None:
        self.texts += other.texts
        self.inputs |= other.inputs
        self.members += other.members


def propose_roles(seen: Sequence[Seen], taken: Collection[str] = ()) -> dict[str, dict[str, str]]:
    """Each role's pattern, in the order to try them. Calls that no pattern can tell from the others get none."""
    groups, inputs = _grouped(seen), {each.input for each in seen}
    # A user message that was seen with one input only may be nothing but that input.
    left = [group for group in groups if group.part == "system" or len(group.inputs) > 1]
    unnamed = [group for group in groups if group not in left]
    proposed: dict[str, dict[str, str]] = {}
    while found := _next_pattern(left, unnamed, groups, inputs):
        group, pattern = found
        left.remove(group)
        others = [other for other in groups if other is not group]
        proposed[_name(group, pattern, others, {*taken, *proposed})] = pattern
    return proposed


def _grouped(seen: Iterable[Seen]) -> list[_Group]:
    """A text that recurs from input to input is a role's own. The rest hold something that varies, such as a date."""
    exact: dict[tuple[str, str, str], _Group] = {}
    for instructions, input in seen:
        part = "system" if instructions.system.strip() else "user"
        text = getattr(instructions, part)
        if (key := (part, instructions.tools, text)) in exact or len(exact) < MOST_PROMPTS:
            group = exact.setdefault(key, _Group(part, instructions.tools, [text]))
            group.inputs.add(input)
            group.members.append(instructions)
    groups = list(exact.values())
    # Words with digits all read as 0, so that "Today is 2026-05-01" is "Today is 2026-05-02".
    words = {
        group: _WORD.findall(re.sub(r"\w*\d\w*", "0", group.texts[0][:_LONGEST_READ]))
        for group in groups
        if len(group.inputs) == 1
    }
    pairs = {group: set(itertools.pairwise(own)) for group, own in words.items()}
    alike = []
    for one, other in itertools.combinations(words, 2):
        shared = 2 * len(pairs[one] & pairs[other]) / (len(pairs[one]) + len(pairs[other]) or 1)
        opening = _same_opening(words[one], words[other])
        fits = shared >= _SHARED_PAIRS or opening >= _SHARED_OPENING or _first_clause(one) == _first_clause(other)
        if fits and (one.part, one.tools) == (other.part, other.tools):
            alike.append(((opening, shared), one, other))
    home = {group: group for group in groups}
    for _, one, other in sorted(alike, key=lambda each: each[0], reverse=True):
        kept, gone = home[one], home[other]
        # Two prompts in one run are two roles, unless only their numbers differ, as a clock's do.
        if kept is not gone and (kept.inputs.isdisjoint(gone.inputs) or words[one] == words[other]):
            kept.absorb(gone)
            home = {group: kept if place is gone else place for group, place in home.items()}
    return list(dict.fromkeys(home.values()))


def _same_opening(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _first_clause(group: _Group) -> list[str]:
    return _CLAUSE.findall(group.texts[0][:_LONGEST_READ])[:1]


def _next_pattern(
    left: list[_Group], unnamed: list[_Group], groups: list[_Group], inputs: set[str]
) -> tuple[_Group, dict[str, str]] | None:
    """Best is one that matches no other group. Failing that, it may match those that earlier patterns take."""
    for rivals in (groups, left + unnamed):
        for group in left:
            others = [member for rival in rivals if rival is not group for member in rival.members]
            if pattern := _pattern(group, others, inputs):
                return group, pattern
    return None


def _pattern(group: _Group, others: list[Instructions], inputs: set[str]) -> dict[str, str] | None:
    for tools in (None, *_tool_patterns(group.tools)):
        rivals = {getattr(each, group.part) for each in others if tools is None or re.search(tools, each.tools)}
        phrases = (phrase for phrase in _phrases(group.texts, rivals) if not any(phrase in each for each in inputs))
        # A number that held for these few runs may still be today's date.
        if phrase := min(itertools.islice(phrases, 50), key=lambda text: bool(re.search(r"\d", text)), default=None):
            return {group.part: phrase} | ({"tools": tools} if tools else {})
    return None


def _tool_patterns(tools: str) -> list[str]:
    return [rf"\b{re.escape(name)}\b" for name in tools.split(", ")] if tools else ["^$"]


def _phrases(texts: list[str], rivals: set[str]) -> Iterator[str]:
    """Runs of words that all of `texts` have and none of `rivals`, earliest first."""
    for clause in _CLAUSE.findall(texts[0][:_LONGEST_READ]):
        spans = [word.span() for word in _WORD.finditer(clause)]
        for first in range(max(len(spans) - 2, 1)):
            for length in _PHRASE_WORDS:
                phrase = clause[spans[first][0] : spans[first : first + length][-1][1]]
                if any(phrase in rival for rival in rivals):
                    break
                if all(phrase in text for text in texts) and redact(phrase) == phrase:
                    yield phrase
                    break


def _name(group: _Group, pattern: dict[str, str], others: list[_Group], taken: Collection[str]) -> str:
    """The first words of its pattern that say something, and that not every other group has."""
    tool = pattern.get("tools", "").replace(r"\b", "")
    words = _WORD.findall(tool.lower()) or _WORD.findall(pattern[group.part].lower())
    theirs = [set(_WORD.findall(other.texts[0][:_LONGEST_READ].lower())) for other in others]
    common = set.intersection(*theirs) if theirs else set()
    stem = _first_words(words, _FILLER | common) or _first_words(words, _FILLER) or "role"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _first_words(words: list[str], without: Collection[str]) -> str:
    run = itertools.takewhile(lambda word: word not in without, itertools.dropwhile(without.__contains__, words))
    return "_".join(itertools.islice(run, 3))
