"""Keeps the reasoning state that comes with a model's tool calls, and puts it back where the agent left it out."""

from __future__ import annotations

import hashlib
import re
import threading
from typing import Any

from rolecast.plugin import in_trial, trial_local
from rolecast_http._formats.base import SYSTEM_ROLES, Format
from rolecast_http._json import Body, dump, objects
from rolecast_http._replies import ReplyBody

_HAS_STATE = re.compile(rb'"(?:reasoning_(?:content|details)|extra_content|thoughtSignature|\w*thinking)"')
_MOST_KEPT = 2048
_RANDOM_ID = 16  # Characters. A shorter id, such as "call_0", may come up in any conversation.
_lock = threading.Lock()
_in_production: dict[bytes, Any] = {}


class ReasoningState:
    """The reasoning state of one model. It goes to no other, and a trial's reaches no other trial."""

    def __init__(self, form: Format, endpoint: str, model: str, body: Body) -> None:
        self._format, self._model = form, [endpoint, model]
        self._turns = objects(body.get(form.turns))
        self._kept: dict[bytes, Any] = trial_local(ReasoningState, lambda: {} if in_trial() else _in_production)

    def keep(self, reply: ReplyBody) -> None:
        if not _HAS_STATE.search(reply.content):
            return
        reader = reply.read()
        if reader.call_pieces and (state := reader.reasoning_state()):
            with _lock:
                self._kept[self._key(reader.call_pieces[0], self._turns)] = state
                if len(self._kept) > _MOST_KEPT:
                    del self._kept[next(iter(self._kept))]

    def restore(self, body: Body) -> bool:
        """True if the body lacked some state."""
        if not self._kept:
            return False
        turns = list(self._turns)
        for place, turn in enumerate(self._turns):
            calls = self._format.calls_in(turn)
            if calls and (state := self._kept.get(self._key(calls[0], self._turns[:place]))):
                turns[place] = self._format.with_reasoning(turn, state)
        if changed := turns != self._turns:
            body[self._format.turns] = turns
        return changed

    def _key(self, call: Body, before: list[Body]) -> bytes:
        id, context = str(call.get("id") or ""), None
        if len(id) < _RANDOM_ID:  # Agents often write the system prompt afresh for each call, so it is left out.
            context = [None if turn.get("role") in SYSTEM_ROLES else turn for turn in before]
        return hashlib.sha256(dump([self._model, id, context])).digest()
