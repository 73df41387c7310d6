"""Tells the agent that a search measured from another agent whose roles have the same names."""

from __future__ import annotations

import functools
import itertools
import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_CHARACTERS_READ = 2000
_PHRASES_KEPT = 32
_MOST_PROMPTS = 6
"""A role with more system prompts than this is taken to write one for each input."""
_MOST_KNOWN = 200
_PREBUILT_NODES = {"model", "agent", "tools"}
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese put no spaces between words.
_CALENDAR = re.compile(
    r"\d\w*|[ap]m|(mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun|may|june?|july?|sep(t|tember)?"
    r"|(jan|febr?)(uary)?|mar(ch)?|apr(il)?|aug(ust)?|oct(ober)?|(nov|dec)(ember)?"
)
"""Today's date is the same throughout a search, and is no part of who an agent is."""


class Caller(NamedTuple):
    """What is known of the agent that makes a call. None is for what isn't known."""

    role: str = ""
    graph: str = ""
    """The name of the graph that makes the call, if it has one."""
    nodes: frozenset[str] = frozenset()
    """All of that graph's."""
    node: str = ""
    system: str | None = None
    tools: frozenset[str] | None = None
    model: str | None = None
    """The one that the agent wrote."""


class KnownCaller(NamedTuple):
    """What a search saw of a role's calls. It holds none of a prompt's text."""

    role: str
    graph: str = ""
    nodes: frozenset[str] = frozenset()
    tools: frozenset[str] = frozenset()
    models: frozenset[str] = frozenset()
    phrases: frozenset[str] | None = frozenset()
    """Hashes of some phrases that its system prompt always had. None if that had no fixed part."""

    @classmethod
    def of(cls, caller: Caller) -> KnownCaller:
        kept = frozenset(sorted(_phrases(caller.system or ""))[:_PHRASES_KEPT])
        models = frozenset([caller.model] if caller.model else [])
        return cls(caller.role, caller.graph, caller.nodes, caller.tools or frozenset(), models, kept)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> KnownCaller:
        sets = (frozenset(data.get(name, ())) for name in ("nodes", "tools", "models"))
        prompt = data.get("prompt", "")
        known = cls(data["role"], data.get("graph", ""), *sets)
        return known._replace(phrases=None if prompt == "varies" else frozenset(prompt.split()))

    def to_data(self) -> dict[str, Any]:
        data = {
            "role": self.role,
            "graph": self.graph,
            "nodes": sorted(self.nodes),
            "tools": sorted(self.tools),
            "models": sorted(self.models),
            "prompt": "varies" if self.phrases is None else " ".join(sorted(self.phrases)),
        }
        return {name: value for name, value in data.items() if value}

    def difference(self, caller: Caller) -> str | None:
        """What shows that the caller is another agent, as in "its tools". None if it is this one, or a light edit."""
        if self.models and caller.model and caller.model not in self.models:
            return "its model"
        phrases = None if caller.system is None else _phrases(caller.system)
        traits: list[tuple[str, Any, Any, Any]] = [
            ("its graph's name", self.graph, caller.graph, str.__eq__),
            ("its graph's nodes", self.nodes, caller.nodes, _same_nodes),
            ("its system prompt", self.phrases, phrases, _same_prompt),
            ("its tools", self.tools, caller.tools, _same_tools),
        ]
        own_nodes = (self.nodes & caller.nodes) - _PREBUILT_NODES
        one_sided, recognised = None, phrases is None or len(own_nodes) > 1
        for name, known, seen, same in traits:
            if known and seen:
                if not same(known, seen):
                    return name
                recognised = recognised or same is not _same_nodes
            elif known is not None and seen is not None and (known or seen):
                one_sided = one_sided or name
        # A first tool, or a name, is an edit only if something else shows that this is the same agent.
        return None if recognised else one_sided


def learnt(stored: Iterable[Mapping[str, Any]], callers: Iterable[Caller]) -> list[dict[str, Any]]:
    """What a study knows of its agent, as JSON data, with the callers of one more trial."""
    known = [KnownCaller.from_data(each) for each in stored]
    for caller in callers:
        _learn(known, caller)
    return [each.to_data() for each in known]


def _learn(known: list[KnownCaller], caller: Caller) -> None:
    new = KnownCaller.of(caller)
    same_place = [each for each in known if _place(each) == _place(new)]
    phrases = _phrases(caller.system or "")
    for each in same_place:
        if each.phrases is None or each.phrases == phrases or _same_prompt(each.phrases, phrases):
            known[known.index(each)] = _merged([each, new], each.phrases and each.phrases & phrases)
            return
    if len(same_place) >= _MOST_PROMPTS:
        fixed = phrases.intersection(*(each.phrases for each in same_place if each.phrases is not None))
        known[:] = [each for each in known if each not in same_place]
        known.append(_merged([*same_place, new], fixed or None))
    elif len(known) < _MOST_KNOWN:  # An agent may name a graph or a role after each input.
        known.append(new)


def _place(known: KnownCaller) -> tuple[object, ...]:
    return known.role, known.graph, known.nodes, bool(known.tools)


def _merged(callers: list[KnownCaller], phrases: frozenset[str] | None) -> KnownCaller:
    tools = frozenset(tool for each in callers for tool in each.tools)
    models = frozenset(model for each in callers for model in each.models)
    return callers[0]._replace(tools=tools, models=models, phrases=phrases)


def _same_nodes(known: frozenset[str], seen: frozenset[str]) -> bool:
    return 2 * len(known & seen) >= len(known | seen)


def _same_tools(known: frozenset[str], seen: frozenset[str]) -> bool:
    """An agent may offer each call only some of its tools."""
    return 2 * len(known & seen) >= min(len(known), len(seen))


def _same_prompt(known: frozenset[str], seen: frozenset[str]) -> bool:
    """Text may be added freely, as agents fill in dates and documents."""
    return bool(known) and 3 * len(known & seen) >= 2 * len(known)


def _phrases(system: str) -> frozenset[str]:
    return _hashed_pairs(system[:_CHARACTERS_READ])


@functools.lru_cache(maxsize=256)
def _hashed_pairs(text: str) -> frozenset[str]:
    words = [word for word in _WORD.findall(text.lower()) if not _CALENDAR.fullmatch(word)]
    phrases = map(" ".join, itertools.pairwise(words)) if len(words) > 1 else words
    return frozenset(f"{zlib.crc32(phrase.encode()) & 0xFFFF:04x}" for phrase in phrases)
