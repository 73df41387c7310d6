"""How much of a request production would read from its provider's cache.

Production has what earlier calls of the same run sent, and what earlier datapoints sent. The provider's own count
stands if that much of the prompt can explain it. A higher count includes what another trial sent, and is cut down.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from rolecast._engine.domain.records import Usage
from rolecast._engine.search.prompt_cache.tree import Prefix

_TOKENS_PER_BYTE = 1 / 3  # Input beyond this rate may be a chat template's, which comes first and is always shared.
_ERROR = 0.1  # Of an estimate of tokens from bytes.
_USUAL_MINIMUM = 1024  # The fewest tokens that a provider caches, unless it has shown otherwise.


class OwnPrefix(NamedTuple):
    """What a prompt shares with an earlier call of its run."""

    length: int = 0
    whole_call: Usage | None = None
    """That call's usage, if its whole prompt is shared."""


@dataclass(slots=True, eq=False)
class Lookup:
    """One distinct request to one target, however many trials made it."""

    prompt: Prefix
    position: int
    own: OwnPrefix
    tokens: int
    cache: RoleCache
    twins: list[Lookup]
    """The same request at every target. Several names and addresses may lead to one model."""
    _copies: dict[int, tuple[float, float]] = field(default_factory=dict)
    """For each count of cached tokens that its copies got, when the first was sent and how long it took."""

    def add_copy(self, read: int, sent: float, latency: float) -> None:
        if read not in self._copies:
            self.prompt.mark(self.position, read)
        self._copies[read] = min((sent, latency), self._copies.get(read, (sent, latency)))

    def shared(self) -> tuple[float, float]:
        """The tokens that production would have sent before: our estimate, and the most that they could be."""
        length = self.prompt.full_length
        shared = max(self.own.length, self.prompt.warm_length(self.position, continued=self.cache.continued))
        rest = (length - shared) * min(self.tokens / length, _TOKENS_PER_BYTE)
        if (before := self.own.whole_call) and shared == self.own.length:
            # Some servers keep their answer too.
            return min(before.input, self.tokens), before.input + before.output + _ERROR * rest
        return min(self.tokens * shared / length, shared), self.tokens - (1 - _ERROR) * rest

    def cached(self) -> float:
        estimate, most = self.shared()
        for lookup in (self, *self.twins):
            if lookup.cache.is_used and (read := lookup.first_count(most)) <= most:
                return read
        return estimate if estimate >= self.cache.minimum else 0

    def first_count(self, most: float) -> int:
        """What its first copy read. A later one may hit what that left, or miss as that holds a server's slot.

        Of copies that were sent together, any may have arrived first. Stored answers have no order.
        """
        if max(self._copies.values())[0] == math.inf:
            return min(self._copies)
        first, latency = min(self._copies.values())
        together = [read for read, (sent, _) in self._copies.items() if sent <= first + latency / 2]
        return max((read for read in together if read <= most), default=min(together))


@dataclass(eq=False)
class RoleCache:
    """How one target's cache has served one role."""

    continued: bool
    """Whether earlier datapoints ran before this process began."""
    is_used: bool = False
    always_hit: bool = True
    """Then it was warm from the start, and nothing shows whether it counts writes."""
    minimum: int = _USUAL_MINIMUM
    written: int = 0
    written_1h: int = 0

    def add(self, usage: Usage) -> None:
        self.is_used |= bool(usage.cache_read or usage.cache_write)
        self.always_hit &= bool(usage.cache_read)
        if 0 < usage.cache_read < self.minimum:
            self.minimum = usage.cache_read
        self.written += usage.cache_write
        self.written_1h += usage.cache_write_1h

    def as_in_production(self, usage: Usage, cached: float) -> Usage:
        """What isn't read is written instead, where the provider counts writes."""
        read = min(round(cached), usage.input)
        if not (self.written or self.always_hit):
            return usage._replace(cache_read=read)
        write = max(usage.cache_read + usage.cache_write - read, 0)
        return usage._replace(
            cache_read=read, cache_write=write, cache_write_1h=write * self.written_1h // max(self.written, 1)
        )

    def at_best(self, usage: Usage, repeated: int, *, conversing: bool) -> Usage:
        """If all that repeats were read. A conversation then pays to write what its next call reads."""
        if usage.input < self.minimum:
            return usage
        read = repeated if repeated >= self.minimum else usage.cache_read
        writes_all = conversing and not self.is_used
        write = max((usage.input if writes_all else usage.cache_read + usage.cache_write) - read, 0)
        return usage._replace(cache_read=read, cache_write=write, cache_write_1h=min(usage.cache_write_1h, write))
