"""Lets one call go first on a long prefix that its provider hasn't cached, so that it is filled only once."""

from __future__ import annotations

import math
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import Future
from typing import TypeAlias

from rolecast._engine.calls.prompt_text import LONG_PREFIX
from rolecast._engine.domain.records import Usage

_WARM_FOR = 300.0  # Seconds. The shortest lifetime that providers state.
_MOST_PREFIXES = 50_000
_VAIN_WAITS = 3
Prefixes: TypeAlias = list[tuple[str, int, int]]
"""The target, length and checksum of each of a prompt's long prefixes, shortest first."""


def long_prefixes(target: str, text: bytes) -> Prefixes:
    prefixes, checksum = [], 0
    for end in range(LONG_PREFIX, len(text) + 1, LONG_PREFIX):
        checksum = zlib.crc32(text[end - LONG_PREFIX : end], checksum)
        prefixes.append((target, end, checksum))
    return prefixes


class ColdPrefixes:
    """For the calls of one process. None waits for more than `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self._lock = threading.RLock()
        self._filling: dict[tuple[str, int, int], tuple[Future[None], int]] = {}
        """The end of the call that went first, and its thread."""
        self._warm: dict[tuple[str, int, int], float] = {}
        """When each was last sent, oldest first."""
        self._vain_waits: Counter[str] = Counter()
        self._caching: set[str] = set()

    def filling(self, prefixes: Prefixes, claim: Future[None], *, blocking: bool) -> Future[None] | None:
        """The call to wait for. If there is none, others wait for `claim` on those of the prefixes that are cold."""
        target, thread, now = prefixes[0][0], threading.get_ident(), time.monotonic()
        if self._vain_waits[target] >= _VAIN_WAITS and target not in self._caching:
            return None
        with self._lock:
            cold = [prefix for prefix in prefixes if self._warm.get(prefix, -math.inf) < now - _WARM_FOR]
            for first, its_thread in filter(None, map(self._filling.get, cold)):
                return None if blocking and its_thread == thread else first  # It may need this thread to end.
            self._filling.update(dict.fromkeys(cold, (claim, thread)))
        return None

    def sent(self, prefixes: Prefixes, claim: Future[None], *, answered: bool) -> None:
        now = time.monotonic()
        with self._lock:
            for prefix in prefixes:
                if prefix in self._filling and self._filling[prefix][0] is claim:
                    del self._filling[prefix]
                if answered:
                    self._warm.pop(prefix, None)
                    self._warm[prefix] = now
            if len(self._warm) > _MOST_PREFIXES:
                self._warm = dict(list(self._warm.items())[-_MOST_PREFIXES // 2 :])
        claim.set_result(None)

    def billed(self, target: str, usage: Usage, *, waited: bool) -> None:
        """Waiting stops for a target where it has never led to a hit."""
        if usage.cache_read:
            self._caching.add(target)
        elif waited:
            self._vain_waits[target] += 1
