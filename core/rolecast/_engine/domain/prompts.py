"""Prompts in the same terms for every format, and the role and agent that they show."""

from __future__ import annotations

import functools
import itertools
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from rolecast._engine.domain.messages import Message as Message
from rolecast._engine.domain.messages import ToolRequest as ToolRequest
from rolecast._engine.domain.messages import text_of
from rolecast._util.errors import UsageError, did_you_mean
from rolecast._util.patterns import checked_pattern, found
from rolecast._util.plain_data import as_list

PatternsData: TypeAlias = dict[str, str | dict[str, str]]
GivenPatterns: TypeAlias = Mapping[str, str | re.Pattern[str] | Mapping[str, str | re.Pattern[str]]]

DEFAULT_ROLE = "agent"

CHARACTERS_READ = 2000
_PHRASES_KEPT = 32
_MOST_PROMPTS = 6
"""A role with more system prompts than this is taken to write one for each input."""
_MOST_KNOWN = 200
_PREBUILT_NODES = {"model", "agent", "tools"}
WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese put no spaces between words.
_CALENDAR = re.compile(
    r"\d\w*|[ap]m|(mon|tues|wednes|thurs|fri|satur|sun)day|mon|tue|wed|thu|fri|sat|sun|may|june?|july?|sep(t|tember)?"
    r"|(jan|febr?)(uary)?|mar(ch)?|apr(il)?|aug(ust)?|oct(ober)?|(nov|dec)(ember)?"
)
"""Today's date is the same throughout a search, and is no part of who an agent is."""


class Prompt(NamedTuple):
    """What a call asks of a model."""

    messages: Sequence[Message]
    """The history, oldest first."""
    tools: Mapping[str, Any]
    """The name of each tool that is offered, to the JSON schema of its arguments. None for a tool that takes text."""
    tool_choice: str | None = None
    """`auto`, `none`, `required` or a tool's name."""
    schema: Any = None
    """The JSON schema that the answer must fit. Empty where any JSON will do."""
    acts_remotely: bool = False
    """The provider runs a tool or adds to a conversation that it keeps, so the call must be made only once."""


class Instructions(NamedTuple):
    """The parts of a request that tell one role from another."""

    system: str = ""
    """All system and developer messages."""
    tools: str = ""
    """The names of the tools on offer, sorted, with ", " between them."""
    user: str = ""
    """The first user message."""

    @classmethod
    def read(cls, messages: Any, tools: Iterable[str] = ()) -> Instructions:
        """From messages as JSON data in any wire format, and the names of the tools on offer."""
        system, user = [], None
        for message in as_list(messages):
            speaker = message.get("role", "user") if isinstance(message, dict) else "user"
            if speaker in ("system", "developer"):
                system.append(text_of(message, "\n"))
            elif speaker == "user" and user is None:
                user = text_of(message, "\n")
        return cls("\n".join(system), ", ".join(sorted(tools)), user or "")


@dataclass(frozen=True)
class RolePatterns:
    by_role: Mapping[str, dict[str, str]] = field(default_factory=dict)
    """For each role, what must be found in each part of the `Instructions`."""

    @classmethod
    def given(cls, roles: object) -> RolePatterns:
        if isinstance(roles, RolePatterns):
            return roles
        if not isinstance(roles, Mapping | None):
            raise UsageError(
                "Roles are named by patterns for their system prompts, as in {'planner': 'You are a planner'}; "
                f"not by {roles!r:.200}."
            )
        return cls({role: _parts(role, pattern) for role, pattern in (roles or {}).items()})

    def role_of(self, instructions: Instructions) -> str | None:
        """The first that matches."""
        for role, parts in self.by_role.items():
            if all(found(pattern, getattr(instructions, part)) for part, pattern in parts.items()):
                return role
        return None

    def then(self, others: RolePatterns) -> RolePatterns:
        """These, and after them those of the roles that only `others` has."""
        return RolePatterns({**self.by_role, **others.by_role, **self.by_role}) if others else self

    def to_data(self) -> PatternsData:
        return {
            role: parts["system"] if parts.keys() == {"system"} else dict(parts) for role, parts in self.by_role.items()
        }

    def __bool__(self) -> bool:
        return bool(self.by_role)


NO_PATTERNS = RolePatterns()


def _parts(role: object, given: object) -> dict[str, str]:
    if not isinstance(role, str) or not role.strip() or not role.isprintable():
        raise UsageError(f"A pattern needs a role's name, as in {{'planner': 'You are a planner'}}; not {role!r:.80}.")
    parts = {}
    for part, pattern in (given if isinstance(given, Mapping) and given else {"system": given}).items():
        if part not in Instructions._fields:
            raise UsageError(
                f"The pattern of role {role!r} has no part {part!r}.{did_you_mean(str(part), Instructions._fields)} "
                f"Parts: {', '.join(Instructions._fields)}."
            )
        parts[part] = checked_pattern(f"Role {role!r}", pattern, "'You are a planner' or 'one|another'")
    return parts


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
    return _hashed_pairs(system[:CHARACTERS_READ])


@functools.lru_cache(maxsize=256)
def _hashed_pairs(text: str) -> frozenset[str]:
    words = [word for word in WORD.findall(text.lower()) if not _CALENDAR.fullmatch(word)]
    phrases = map(" ".join, itertools.pairwise(words)) if len(words) > 1 else words
    return frozenset(f"{zlib.crc32(phrase.encode()) & 0xFFFF:04x}" for phrase in phrases)
