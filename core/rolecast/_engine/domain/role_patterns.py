"""Names the role of a call from what its model is told, where no code marks it."""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from rolecast._util.checks import compile_pattern
from rolecast._util.errors import UsageError, did_you_mean
from rolecast._util.plain_data import as_list

PatternsData: TypeAlias = dict[str, str | dict[str, str]]
GivenPatterns: TypeAlias = Mapping[str, str | re.Pattern[str] | Mapping[str, str | re.Pattern[str]]]

DEFAULT_ROLE = "agent"
_MATCH_SECONDS = 0.25
_FLAG_LETTERS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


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
                system.append(_text(message))
            elif speaker == "user" and user is None:
                user = _text(message)
        return cls("\n".join(system), ", ".join(sorted(tools)), user or "")


def _text(part: Any) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, dict):
        return _text(part.get("content") or part.get("parts") or part.get("text"))
    if isinstance(part, list):
        return "\n".join(filter(None, map(_text, part)))
    return ""


@dataclass(frozen=True)
class RolePatterns:
    by_role: Mapping[str, Mapping[str, re.Pattern[str]]] = field(default_factory=dict)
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
            if all(_found(pattern.pattern, getattr(instructions, part)) for part, pattern in parts.items()):
                return role
        return None

    def then(self, others: RolePatterns) -> RolePatterns:
        """These, and after them those of the roles that only `others` has."""
        return RolePatterns({**self.by_role, **others.by_role, **self.by_role}) if others else self

    def to_data(self) -> PatternsData:
        texts = {role: {part: each.pattern for part, each in parts.items()} for role, parts in self.by_role.items()}
        return {role: parts["system"] if parts.keys() == {"system"} else parts for role, parts in texts.items()}

    def __bool__(self) -> bool:
        return bool(self.by_role)


NO_PATTERNS = RolePatterns()


def _found(pattern: str, text: str) -> bool:
    """End users write part of the text, and on the wrong text some patterns would backtrack for years."""
    try:
        return _compiled(pattern).search(text, timeout=_MATCH_SECONDS, concurrent=len(text) > 1000) is not None
    except TimeoutError:
        _log_too_slow(pattern)
        return False


@functools.cache
def _compiled(pattern: str) -> Any:
    import regex  # Unlike `re`, it takes a time limit and can let other threads run.

    return regex.compile(pattern, regex.VERSION0)


@functools.cache
def _log_too_slow(pattern: str) -> None:
    logging.getLogger("rolecast").warning(
        f"The role pattern {pattern!r:.200} took over {_MATCH_SECONDS} s on one call, and counts as no match whenever "
        "it does. Use a few plain words, or anchor it with ^."
    )


def _parts(role: object, given: object) -> dict[str, re.Pattern[str]]:
    if not isinstance(role, str) or not role.strip() or not role.isprintable():
        raise UsageError(f"A pattern needs a role's name, as in {{'planner': 'You are a planner'}}; not {role!r:.80}.")
    parts = {}
    for part, pattern in (given if isinstance(given, Mapping) and given else {"system": given}).items():
        if part not in Instructions._fields:
            raise UsageError(
                f"The pattern of role {role!r} has no part {part!r}.{did_you_mean(str(part), Instructions._fields)} "
                f"Parts: {', '.join(Instructions._fields)}."
            )
        text = _with_flags(pattern) if isinstance(pattern, re.Pattern) else pattern
        if not isinstance(text, str) or not text.strip():
            raise UsageError(
                f"Role {role!r} needs a regular expression to find in its system prompt, such as 'You are a planner' "
                f"or 'one|another'; not {pattern!r:.80}."
            )
        parts[part] = compile_pattern(f"For role {role!r}, the pattern", text)
    return parts


def _with_flags(pattern: re.Pattern[Any]) -> Any:
    """As text, since only that goes into files."""
    letters = "".join(letter for flag, letter in _FLAG_LETTERS.items() if pattern.flags & flag)
    return f"(?{letters}){pattern.pattern}" if letters and isinstance(pattern.pattern, str) else pattern.pattern
