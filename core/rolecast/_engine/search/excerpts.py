"""What a trial keeps of its calls' text, so that the report can show two runs step by step."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

from rolecast._engine.calls.redaction import without_keys
from rolecast._engine.domain.dialogue import Message
from rolecast._engine.domain.records import Call, Excerpt, ToolUse
from rolecast._util.plain_data import as_data
from rolecast._util.text import shorten

LONGEST_TEXT = 1000
CHARS_PER_TRIAL = 16_000
_SHORTEST_TEXT = 20
_MOST_TOOL_CALLS = 8
_HELD = 20_000
"""Of a prompt, until its trial ends. This cut lies far from the part that is kept, so it can't split a key there."""


class _Heard(NamedTuple):
    call: Call
    asked: str
    reply: str
    requests: list[tuple[str, Any]]
    tool_slots: int


class Excerpts:
    """Holds a trial's texts until it ends. The more there are by then, the shorter each is cut."""

    def __init__(self, tool_slots: Sequence[ToolUse | None]) -> None:
        self._heard: list[_Heard] = []
        self._tool_slots = tool_slots

    def hear(self, call: Call, messages: Sequence[Message], reply: Message) -> None:
        asked = shorten(_last_asked(messages), _HELD)
        self._heard.append(_Heard(call, asked, reply.text, _requests(reply), len(self._tool_slots)))

    def stored(self, calls: Sequence[Call]) -> tuple[Excerpt, ...]:
        places = {id(call): place for place, call in enumerate(calls)} if self._heard else {}
        if not (heard := [each for each in list(self._heard) if id(each.call) in places]):
            return ()
        # Keys go before the cut, which could leave half of one that nothing recognises.
        whole = without_keys([[each.asked, each.reply, each.requests] for each in heard])
        texts = sum(bool(asked) + bool(reply) + len(made[:_MOST_TOOL_CALLS]) for asked, reply, made in whole)
        room = min(max(CHARS_PER_TRIAL // max(texts, 1), _SHORTEST_TEXT), LONGEST_TEXT)
        tools_before = [0, *accumulate(use is not None for use in self._tool_slots)]
        excerpts = []
        for each, (asked, reply, made) in zip(heard, whole, strict=True):
            requests = [(name, _as_text(arguments)) for name, arguments in made]
            excerpt = Excerpt(
                places[id(each.call)],
                shorten(asked, room),
                shorten(reply, room),
                tuple((shorten(name, LONGEST_TEXT), shorten(text, room)) for name, text in requests[:_MOST_TOOL_CALLS]),
                _digest([" ".join(reply.split()), *sorted(map(" ".join, requests))]),
                int(tools_before[each.tool_slots]),
            )
            excerpts.append(excerpt)
        return tuple(excerpts)


def _digest(texts: list[str]) -> str:
    return hashlib.blake2b("\0".join(texts).encode(errors="replace"), digest_size=8).hexdigest()


def _last_asked(messages: Sequence[Message]) -> str:
    """What follows the model's last turn. Where nothing does, the last message, which may be the system's."""
    latest: list[str] = []
    for message in reversed(messages):
        if message.role == "assistant":
            break
        if message.role != "system":
            latest.append(message.text)
    return "\n\n".join(reversed(latest)) if latest or not messages else messages[-1].text


def _requests(reply: Message) -> list[tuple[str, Any]]:
    """Arguments as data where they parse, so that their layout doesn't count."""
    requests = []
    for name, arguments in reply.tool_calls:
        with suppress(ValueError, TypeError, RecursionError):
            arguments = json.loads(arguments)
        requests.append((str(name), as_data(arguments)))
    return requests


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, sort_keys=True, ensure_ascii=False)
