"""Replays the part of a tool that comes before its first model call, such as the search whose pages it summarises."""

from __future__ import annotations

import hashlib
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from rolecast._engine.calls.latency import replay_hold
from rolecast._engine.calls.steps import Sender, Steps, adrive, drive, send, sleep

Answers: TypeAlias = dict[tuple[bytes, int], tuple[object, float]]
"""By a request's digest and occurrence, its saved response and the seconds that it took."""


class Fetch(Sender, Protocol):
    """A request that a tool makes, other than to a model."""

    def fingerprint(self) -> bytes: ...

    def save(self, response: Any) -> object:
        """The response as plain data, or None for one that mustn't be replayed."""

    def load(self, saved: Any) -> Any: ...


class Fetches:
    """Those of one tool call. The first trial to make the call gathers the answers, and the others are given them."""

    def __init__(self, answers: Answers, clock: Callable[[], float], took: Callable[[float, float], None]) -> None:
        """`took` hears when a replayed request began, and how long it took at first."""
        self.answers = answers
        self._clock, self._took = clock, took
        self._lock = threading.Lock()
        self._occurrences: Counter[bytes] = Counter()

    def perform(self, fetch: Fetch) -> Any:
        return drive(self._steps(fetch))

    async def aperform(self, fetch: Fetch) -> Any:
        return await adrive(self._steps(fetch))

    def _steps(self, fetch: Fetch) -> Steps[Any]:
        digest, started = hashlib.sha256(fetch.fingerprint()).digest(), self._clock()
        with self._lock:
            self._occurrences[digest] += 1
            key = digest, self._occurrences[digest]
        if key in self.answers:
            saved, seconds = self.answers[key]
            yield sleep(replay_hold(seconds))
            self._took(started, seconds)
            return fetch.load(saved)
        response = yield send(fetch)
        if (saved := fetch.save(response)) is not None:
            self.answers[key] = saved, self._clock() - started
        return response
