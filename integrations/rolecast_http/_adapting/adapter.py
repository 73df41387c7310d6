"""One call's adaptations: those known from the start, and those that its refusals and answers teach."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from functools import cached_property

from rolecast.plugin import Adaptation, ErrorResponse, Usage, in_trial, merge_adaptations
from rolecast_http._adapting import refusals
from rolecast_http._adapting.changes import adapt, output_limit
from rolecast_http._adapting.reasoning_state import ReasoningState
from rolecast_http._aiming import Aim
from rolecast_http._json import Body, dump, get, pick
from rolecast_http._replies import Preview, ReplyBody

_MOST_LESSONS = 16
_ROOMS = (2048, 8192, 32768)
"""Tokens to think in. They grow by steps, since a budget must reserve the whole limit of each call."""
_MENDED = ("describe_json", "json_in_words", "stop_afterwards")
"""Changes that leave work to do on the reply."""

_lock = threading.Lock()
_learnt: dict[Hashable, tuple[Adaptation, ...]] = {}
"""By endpoint, model and what its params pin, until the process ends."""


class Adapter:
    """Adapts one call to its model, and learns from what comes back."""

    def __init__(self, aim: Aim) -> None:
        self._aim, self._form = aim, aim.route.format
        self._wanted = dict(aim.body)
        self._asks_for_usage = self._form.ask_for_usage(self._wanted)
        self._place = (aim.route.base, aim.model, aim.swapped, aim.pinned)
        self._state = ReasoningState(self._form, aim.route.base, aim.model, aim.body) if aim.swapped else None
        self._lessons: list[Adaptation] = []
        self._recalled = _learnt.get(self._place, ())
        self.body: Body = {}
        """What to send."""
        self.made: tuple[Adaptation, ...] = ()
        """How that differs from the agent's call."""
        self._prepare()

    @property
    def hides_usage(self) -> bool:
        """Whether the stream will hold a usage event that the caller didn't ask for."""
        return self._asks_for_usage and bool(get(self.body, "stream_options.include_usage"))

    def catch_up(self) -> bool:
        """Take on what other calls have learnt while this one waited. True if that changed the body."""
        if (latest := _learnt.get(self._place, ())) is self._recalled:
            return False
        before, self._recalled = self.body, latest
        self._prepare()
        return self.body != before

    def learn(self, error: ErrorResponse) -> bool:
        """True if the body has changed in a way that may avoid this error."""
        if self._aim.swapped and refusals.ran_out_of_room(error):
            return self._make_room()
        guesses = refusals.remedies(error, self._form, self.body)
        if not self._aim.swapped:  # Only our own request for usage may be taken back.
            guesses = (each for each in guesses if self._asks_for_usage and each.setting == "stream_options")
        return any(map(self._try, guesses))

    def makes_room(self, reply: ReplyBody, usage: Usage | None) -> bool:
        """True if reasoning starved this cut-off reply, and the output limit has now been raised."""
        limit = output_limit(self._aim.body, self._form)
        return self._can_make_room() and reply.is_starved(usage, limit) and self._make_room()

    def accepted(self) -> None:
        """Lessons are shared only once they have worked, so that a misread error can't strip later calls."""
        if lasting := [each for each in self._lessons if each.when != refusals.LONG_PROMPT]:
            with _lock:
                _learnt[self._place] = merge_adaptations([*_learnt.get(self._place, ()), *lasting])

    def preview(self) -> Preview:
        """A stream that may have to be sent again waits for its first word. With fair room, production's doesn't."""
        if any(each.change in _MENDED for each in self.made):
            return Preview(self._form, "end")
        may_starve = self._can_make_room() and (in_trial() or output_limit(self.body, self._form) < _ROOMS[0])
        return Preview(self._form, "word" if may_starve else None)

    def mended(self, reply: ReplyBody) -> ReplyBody:
        changes = {each.change for each in self.made}.intersection(_MENDED)
        if not changes:
            return reply
        stops = self._wanted.get("stop") if "stop_afterwards" in changes else None
        stops = [each for each in (stops if isinstance(stops, list) else [stops]) if isinstance(each, str)]
        return reply.mended(as_json=changes != {"stop_afterwards"}, stops=stops)

    def keep_reasoning(self, reply: ReplyBody) -> None:
        if self._state is not None:
            self._state.keep(reply)

    def _prepare(self) -> None:
        aim, body = self._aim, dict(self._wanted)
        made = [Adaptation("return_reasoning")] if self._state and self._state.restore(body) else []
        if known := (*aim.carried, *self._recalled, *self._lessons):
            wanted = [each for each in known if each in self._lessons or self._applies(each)]
            made += adapt(body, self._form, merge_adaptations(wanted), aim.pinned)
        self.body, self.made = body, (*aim.fitted, *made) if aim.swapped else ()

    def _applies(self, adaptation: Adaptation) -> bool:
        return adaptation not in self._aim.fitted and (not adaptation.when or adaptation.when == self._shape)

    def _try(self, guess: Adaptation) -> bool:
        lesson, before = guess._replace(when=guess.when or self._shape), self.body
        if len(self._lessons) >= _MOST_LESSONS or lesson in self._lessons:
            return False
        self._lessons.append(lesson)
        self._prepare()
        if self.body == before:
            self._lessons.pop()
            self._prepare()
        return self.body != before

    def _make_room(self) -> bool:
        if (room := self._more_room()) is None or not self._try(room):
            return False
        self.accepted()  # At once, as every call that finds the need for itself pays for that.
        return True

    def _more_room(self) -> Adaptation | None:
        limit = output_limit(self.body, self._form)
        room = next((room for room in _ROOMS if room > limit), None)
        return Adaptation("room_to_think", value=room) if self._aim.swapped and limit and room else None

    def _can_make_room(self) -> bool:
        capped = any(each.change == "most_output" for each in self.made)
        return not capped and self._more_room() is not None and self._aim.pinned.isdisjoint(self._form.limits)

    @cached_property
    def _shape(self) -> str:
        """A model may refuse a setting only beside another, so a lesson holds only for requests with the same."""
        form, body = self._form, self._wanted
        settings = pick(body, (*form.optional, *form.limits)).items()
        facts = [f"{path}={dump(value).decode()}" if path in form.reasoning else path for path, value in settings]
        facts += filter(None, ["tools" if body.get("tools") else None, form.json_mode(body)])
        return " ".join([form.wire, *facts]).replace('"', "")
