"""A prompt as a provider's cache meets it, and which call goes first on a prefix that is still cold."""

from __future__ import annotations

import hashlib
import math
import re
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import to_json

from rolecast._engine.calls.exchange import Request
from rolecast._engine.calls.pricing import Rates
from rolecast._engine.domain.records import Call, Usage

LONG_PREFIX = 4096
"""Bytes. About a thousand tokens, which is the least that most providers cache."""
_BREAKPOINTS = ("cache_control", "prompt_cache_breakpoint")
_ENCODED = re.compile(rb'(?<=[",])[\w+/-]{8000,}')
_POOL_BYTES = 1_000_000
_DIGEST_END, _DIGEST_LENGTH = b"\xff", 65  # No UTF-8 text has this byte.
Blocks: TypeAlias = tuple[bytes, ...]
"""A text in pieces, which it shares with other texts of its `TextPool`."""

_WARM_FOR = 300.0  # Seconds. The shortest lifetime that providers state.
_MOST_PREFIXES = 50_000
_VAIN_WAITS = 3
Prefixes: TypeAlias = list[tuple[str, int, int]]
"""The target, length and checksum of each of a prompt's long prefixes, shortest first."""


class SentPrompt(NamedTuple):
    """A trial's call that was answered, by its provider or from the store."""

    call: Call
    target: str
    text: bytes
    rates: Rates | None
    started: float
    ended: float
    """Both are on the trial's clock."""
    sent: float
    """On the wall clock, which trials share. Infinite for an answer from the store."""


class TextPool:
    """Holds one trial's prompts, with each block that they have in common held once.

    Once it is full, digests can stand in for blocks. Such texts still part within a block of where they did.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, bytes] = {}

    @property
    def is_full(self) -> bool:
        return len(self._blocks) * LONG_PREFIX > _POOL_BYTES

    def keep(self, text: bytes, *, whole: bool = True) -> Blocks:
        """Unless `whole`, a block in the middle of new text is held as a digest."""
        blocks: list[bytes] = []
        follows_known = True
        for start in range(0, len(text), LONG_PREFIX):
            block = text[start : start + LONG_PREFIX]
            is_known = (key := hash(block)) in self._blocks
            if not is_known:
                is_inside = not follows_known and start + LONG_PREFIX < len(text)
                if is_inside and not whole:
                    block = hashlib.sha256(block).hexdigest().encode() + _DIGEST_END
                self._blocks[key] = block
            blocks.append(self._blocks[key])
            follows_known = is_known
        return tuple(blocks)


def full_length(text: bytes) -> int:
    """The length of a text from a `TextPool`, with each digest counted as the block that it stands for."""
    return len(text) + text.count(_DIGEST_END) * (LONG_PREFIX - _DIGEST_LENGTH)


def prompt_text(request: Request) -> bytes:
    """Its tools, then its messages. Empty if they can't be read."""
    return b"".join(map(_flat, [*request.tools, *messages_of(request)]))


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
