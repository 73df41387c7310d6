"""A prompt as a provider's cache meets it, and which call goes first on a prefix that is still cold."""

from __future__ import annotations

import bisect
import hashlib
import math
import re
import threading
import time
import zlib
from array import array
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import to_json

from rolecast._engine.calls.exchange import Request
from rolecast._engine.calls.pricing import Rates
from rolecast._engine.domain.records import Call

LONG_PREFIX = 4096
"""Bytes. About a thousand tokens, which is the least that most providers cache."""
_BREAKPOINTS = ("cache_control", "prompt_cache_breakpoint")
_ENCODED = re.compile(rb'(?<=[",])[\w+/-]{8000,}')
_SHORTEST_STEP = 128  # Bytes between two prefixes, which is a quarter of the step in which OpenAI caches.
_STEPS_PER_LENGTH = 64  # Further on, the steps grow with the prefix.
_CHECKSUM_BITS = 32
_POOL_BYTES = 1_000_000
Blocks: TypeAlias = tuple[bytes, ...]
"""A text in pieces, which it shares with other texts of its `TextPool`."""

_WARM_FOR = 300.0  # Seconds. The shortest lifetime that providers state.
_MOST_PREFIXES = 50_000
_WORTH_A_WAIT = 16  # Steps by which one cold prefix must be longer than another.
LongPrefixes: TypeAlias = list[tuple[str, int]]
"""Each with its target, shortest first."""


class SentPrompt(NamedTuple):
    """A trial's call that was answered, by its provider or from the store."""

    call: Call
    target: str
    prefixes: Sequence[int]
    rates: Rates | None
    started: float
    ended: float
    """Both are on the trial's clock."""
    sent: float
    """On the wall clock, which trials share. Infinite for an answer from the store."""


class TextPool:
    """Holds one trial's prompts, with each block that they have in common held once."""

    def __init__(self) -> None:
        self._blocks: dict[bytes, bytes] = {}

    @property
    def is_full(self) -> bool:
        return len(self._blocks) * LONG_PREFIX > _POOL_BYTES

    def keep(self, text: bytes) -> Blocks:
        blocks = (text[start : start + LONG_PREFIX] for start in range(0, len(text), LONG_PREFIX))
        return tuple(self._blocks.setdefault(block, block) for block in blocks)


def prefixes_of(request: Request) -> Sequence[int]:
    """Stands for a prompt, in a small part of its memory. Empty if it can't be read.

    A prompt is its tools, then its messages. A prefix ends after each of those, and at steps within it. Each is one
    number that holds its length and checksum, so prompts that start alike have the same first prefixes.
    """
    prefixes, length, checksum = array("Q"), 0, 0
    for text in map(_flat, [*request.tools, *messages_of(request)]):
        rest = memoryview(text)
        while rest:
            step = rest[: max(_SHORTEST_STEP, length // _STEPS_PER_LENGTH)]
            rest, length, checksum = rest[step.nbytes :], length + step.nbytes, zlib.crc32(step, checksum)
            prefixes.append(length << _CHECKSUM_BITS | checksum)
    return prefixes


def length_of(prefix: int) -> int:
    """In bytes."""
    return prefix >> _CHECKSUM_BITS


def opening(request: Request) -> bytes:
    """What a conversation's calls all start with: up to the user's first words, and at most a long prefix."""
    text = b""
    for message in messages_of(request):
        text += _flat(message)
        if len(text) >= LONG_PREFIX or (isinstance(message, dict) and message.get("role") == "user"):
            break
    return text[:LONG_PREFIX]


def messages_of(request: Request) -> list[Any]:
    try:
        messages = request.messages() if request.messages else []
    except ValueError:  # A part that the framework can't write as a plain message.
        return []
    return messages if isinstance(messages, list) else [messages]


def _flat(part: Any) -> bytes:
    """The same whether text is a string or a block, and wherever the breakpoints are."""
    match part:
        case str():
            return part.encode(errors="replace") + b"\n"
        case list():
            return b"".join(map(_flat, part))
        case {"cachePoint": _}:
            return b""
        case {"role": role}:
            said = _flat(role) + _flat(part.get("content") or part.get("parts"))
            calls = part.get("tool_calls")
            return said + _json(calls) if calls else said
        case {"text": str(text)}:
            return _flat(text)
        case dict():
            return _json({key: value for key, value in part.items() if key not in _BREAKPOINTS})
    return b""


def _json(data: Any) -> bytes:
    try:
        text = to_json(data, fallback=repr, bytes_mode="base64")
    except ValueError:  # Half of a surrogate pair.
        text = ascii(data).encode()
    # An image's size says little of its tokens, so it counts as a long prefix.
    return _ENCODED.sub(_stand_in, text) if len(text) > LONG_PREFIX else text


def _stand_in(encoded: re.Match[bytes]) -> bytes:
    return hashlib.sha256(encoded[0]).hexdigest().encode().ljust(LONG_PREFIX)


def long_prefixes(target: str, prefixes: Sequence[int]) -> LongPrefixes:
    """Those that are worth waiting for."""
    first = bisect.bisect_left(prefixes, LONG_PREFIX << _CHECKSUM_BITS)
    return [(target, prefix) for prefix in prefixes[first::_WORTH_A_WAIT]]


class ColdPrefixes:
    """Lets one call of this process go first on a prefix. The others wait for at most `patience` seconds."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self._lock = threading.RLock()
        self._filling: dict[tuple[str, int], tuple[Future[None], int]] = {}
        """The end of the call that went first, and its thread."""
        self._warm: dict[tuple[str, int], float] = {}
        """When each was last sent, oldest first."""

    def filling(self, prefixes: LongPrefixes, claim: Future[None], *, blocking: bool) -> Future[None] | None:
        """The call to wait for. If there is none, others wait for `claim` on those of the prefixes that are cold."""
        thread, now = threading.get_ident(), time.monotonic()
        with self._lock:
            cold = [prefix for prefix in prefixes if self._warm.get(prefix, -math.inf) < now - _WARM_FOR]
            for first, its_thread in filter(None, map(self._filling.get, cold)):
                return None if blocking and its_thread == thread else first  # It may need this thread to end.
            self._filling.update(dict.fromkeys(cold, (claim, thread)))
        return None

    def sent(self, prefixes: LongPrefixes, claim: Future[None], *, answered: bool) -> None:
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
