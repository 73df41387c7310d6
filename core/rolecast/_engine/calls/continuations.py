"""Keeps the role of a call that continues a history which its provider holds, and so doesn't show its prompt."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from rolecast._engine.calls.scope import current_scope
from rolecast._engine.domain.prompts import CHARACTERS_READ, Instructions

_CONTINUES = ("previous_response_id", "previous_interaction_id", "conversation")
_NEW_INSTRUCTIONS = ("instructions", "system_instruction")
_MOST_KEPT = 5_000
_earlier: OrderedDict[str | None, Instructions] = OrderedDict()
"""By the id of a response or a conversation, oldest first."""


def worth_keeping(read: Callable[[], Instructions]) -> Instructions | None:
    """What a continuation needs of a call's instructions. Nothing, unless patterns name roles or are being sought."""
    scope = current_scope()
    if scope is None or not scope.patterns:
        return read() if scope and scope.run.supervisor.unmarked is not None else None
    whole = read()
    brief = whole._replace(system=whole.system[:CHARACTERS_READ], user=whole.user[:CHARACTERS_READ])
    return brief if brief == whole or scope.patterns.role_of(brief) == scope.patterns.role_of(whole) else whole


def as_continued(own: Instructions, options: Mapping[str, Any]) -> Instructions:
    """Those of the call that this one continues, unless it replaces them or matches a pattern itself."""
    earlier, scope = _earlier.get(_history_id(options)), current_scope()
    if earlier is None or scope is None or any(map(options.get, _NEW_INSTRUCTIONS)) or scope.patterns.role_of(own):
        return own
    return earlier


def keep_for_continuation(instructions: Instructions, options: Mapping[str, Any], response_id: str) -> None:
    conversation = _history_id(options) if options.get("conversation") else None
    for key in filter(None, (response_id, conversation)):
        _earlier[key] = instructions
        _earlier.move_to_end(key)
        if len(_earlier) > _MOST_KEPT:
            _earlier.popitem(last=False)


def _history_id(options: Mapping[str, Any]) -> str | None:
    given = next(filter(None, map(options.get, _CONTINUES)), None)
    return given and str(given.get("id") if isinstance(given, Mapping) else given)
