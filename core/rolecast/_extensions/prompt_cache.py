"""What providers' prompt caches would give production, as opposed to a search.

Production has what earlier calls of the same run sent, and what other datapoints sent. The provider's own count
stands if that much of the prompt can explain it. A higher count includes what another trial sent, and is cut down.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from rolecast._engine.calls.prompt_text import SentPrompt, length_of
from rolecast._engine.domain.records import Trial, Usage
from rolecast._engine.search.executor import Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.stages import Work
from rolecast._engine.search.trials import Extension
from rolecast._engine.store.snapshot import PromptReuse

_TOKENS_PER_BYTE = 1 / 3  # Input beyond this rate may be a chat template's, which comes first and is always shared.
_ERROR = 0.1  # Of an estimate of tokens from bytes.
_USUAL_MINIMUM = 1024  # The fewest tokens that a provider caches, unless it has shown otherwise.

# These bound the memory of a long search.
_MOST_UNSETTLED = 300  # Trials.
_MOST_BYTES = 20_000_000
_BYTES_PER_LOOKUP = 600
_BYTES_PER_PREFIX, _BYTES_PER_NEW_PREFIX = 8, 100


class Senders:
    """Which datapoints have sent each prefix to one target. A datapoint goes by its position in the study's order."""

    def __init__(self) -> None:
        self.first: dict[int, tuple[int, int]] = {}
        """The datapoint that found it cold: of all that sent it, the fewest cached tokens read and that one's position.

        Going by the tokens makes it the same whatever the order in which trials end."""
        self._shared: set[int] = set()
        """The prefixes that several datapoints sent."""

    def add(self, prefixes: Sequence[int], position: int, cached_tokens: int) -> int:
        """Returns how many of them are new."""
        sender, known = (cached_tokens, position), len(self.first)
        for prefix in prefixes:
            first = self.first.setdefault(prefix, sender)
            if first[1] != position:
                self._shared.add(prefix)
            if sender < first:
                self.first[prefix] = sender
        return len(self.first) - known

    def warm(self, prefixes: Sequence[int], position: int, *, continued: bool) -> int:
        """How many of a prompt's prefixes another datapoint sent first. A continued study has had its cold start."""
        for count in range(len(prefixes), 0, -1):
            prefix = prefixes[count - 1]
            if prefix in self._shared and (continued or self.first[prefix][1] != position):
                return count
        return 0

    def prune(self) -> int:
        """Forget what only one datapoint sent. Returns how many prefixes are left."""
        self.first = {prefix: self.first[prefix] for prefix in self._shared}
        return len(self.first)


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


Copies: TypeAlias = dict[tuple[RoleCache, int], float]
"""Of one request, which many trials may make: by cache and count of cached tokens, when the first such was sent."""


class Lookup(NamedTuple):
    """One call of a trial, as it met its provider's cache."""

    prompt: SentPrompt
    position: int
    own: int
    """How many of its prefixes earlier calls of its run had sent."""
    extends: Usage | None
    """The usage of the call, if any, whose whole prompt is the longest of those."""
    senders: Senders
    cache: RoleCache
    copies: Copies

    def repeated(self) -> tuple[float, float]:
        """The tokens that production would have sent before: our estimate, and the most that they could be."""
        prefixes, tokens = self.prompt.prefixes, self.prompt.call.usage.input
        count = max(self.own, self.senders.warm(prefixes, self.position, continued=self.cache.continued))
        length, shared = length_of(prefixes[-1]), length_of(prefixes[count - 1]) if count else 0
        # The prompts part somewhere before the next prefix ends.
        new_bytes = length - length_of(prefixes[count]) if count < len(prefixes) else 0
        new_tokens = new_bytes * min(tokens / length, _TOKENS_PER_BYTE)
        if (before := self.extends) and count == self.own:
            # Some servers keep their answer too.
            return min(before.input, tokens), before.input + before.output + _ERROR * new_tokens
        return min(tokens * shared / length, shared), tokens - (1 - _ERROR) * new_tokens

    def usage(self) -> Usage:
        """As production would have it."""
        billed = self.prompt.call.usage
        if not self.cache.is_used:
            return billed
        estimate, most = self.repeated()
        # The first copy counts, as a later one may hit what that left, or miss while that holds a server's slot.
        # Those to other targets come last, and count since several names and addresses may lead to one model.
        explained = [
            (cache is not self.cache, sent, read)
            for (cache, read), sent in self.copies.items()
            if cache.is_used and read <= most
        ]
        if explained:
            return self.cache.as_in_production(billed, min(explained)[-1])
        return self.cache.as_in_production(billed, estimate if estimate >= self.cache.minimum else 0)

    def cost(self, usage: Usage) -> float | None:
        """In proportion to the bill, which may be at other rates than the usual ones."""
        call, rates = self.prompt.call, self.prompt.rates
        if call.cost is None or rates is None or usage == call.usage:
            return call.cost
        billed = rates.cost(call.usage)
        return call.cost * rates.cost(usage) / billed if billed else rates.cost(usage)


class PromptLedger(Extension):
    """Prices a trial when it ends, and again once those that ran beside it have ended too."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._continued = False
        self._senders: defaultdict[str, Senders] = defaultdict(Senders)
        self._caches: defaultdict[tuple[str, str], RoleCache] = defaultdict(lambda: RoleCache(self._continued))
        """By target and role."""
        self._copies: defaultdict[Hashable, Copies] = defaultdict(dict)
        self._unsettled: list[tuple[Trial, Trial, list[Lookup]]] = []
        """Each as billed, and as stored."""
        self._bytes = 0

    async def start(self) -> None:
        self._continued = self._search.study.has_trials()

    async def roles_found(self) -> None:
        self.finish()  # Stored trials are found by their combos, which are about to gain the new roles.

    def before_storing(self, ended: list[tuple[Work, Report]]) -> None:
        if len(self._unsettled) >= _MOST_UNSETTLED or self._bytes >= _MOST_BYTES:
            self.finish()
        for work, report in ended:
            if (trial := report.trial) and report.sent and trial.status != "unavailable":
                lookups = self._enter(report.sent, work.position)
                report.trial = _repriced(trial, lookups)
                self._unsettled.append((trial, report.trial, lookups))

    def finish(self) -> None:
        """Price for good the trials that are in the store."""
        unsettled, self._unsettled, changed = self._unsettled, [], []
        for billed, stored, lookups in unsettled:
            self._tally(lookups)
            if (priced := _repriced(billed, lookups)).calls != stored.calls:
                changed.append(priced)
        self._search.study.update_costs(changed)
        if self._bytes >= _MOST_BYTES:
            self._copies.clear()
            self._bytes = _BYTES_PER_NEW_PREFIX * sum(senders.prune() for senders in self._senders.values())
            if self._bytes > _MOST_BYTES / 2:
                self._senders.clear()
                self._bytes = 0

    def _enter(self, prompts: Sequence[SentPrompt], position: int) -> list[Lookup]:
        """`prompts` are one trial's, in the order in which their calls ended."""
        lookups = []
        sent_in_run: defaultdict[str, dict[int, SentPrompt]] = defaultdict(dict)
        for prompt in prompts:
            usage, prefixes = prompt.call.usage, prompt.prefixes
            own, extends = _own_prefixes(prompt, sent_in_run[prompt.target])
            senders, cache = self._senders[prompt.target], self._caches[prompt.target, prompt.call.role]
            copies = self._copies[prefixes[-1], usage.input, position, own]
            if (copy := (cache, usage.cache_read)) not in copies:
                self._bytes += _BYTES_PER_NEW_PREFIX * senders.add(prefixes, position, usage.cache_read)
            copies[copy] = min(prompt.sent, copies.get(copy, prompt.sent))
            cache.add(usage)
            self._bytes += _BYTES_PER_LOOKUP + _BYTES_PER_PREFIX * len(prefixes)
            lookups.append(Lookup(prompt, position, own, extends, senders, cache, copies))
        return lookups

    def _tally(self, lookups: list[Lookup]) -> None:
        calls = Counter(lookup.cache for lookup in lookups)
        rows = self._search.study.outcome.prompt_reuse
        counted = set()
        for lookup in lookups:
            call, cache, usage = lookup.prompt.call, lookup.cache, lookup.usage()
            repeated = max(round(lookup.repeated()[0]), usage.cache_read)
            cost = lookup.cost(usage) or 0.0
            least = lookup.cost(cache.at_best(usage, repeated, conversing=calls[cache] > 1)) or 0.0
            runs = (call.role, call.model) not in counted
            counted.add((call.role, call.model))
            added = PromptReuse(runs, usage.input, repeated, usage.cache_read, cost, cost - least)
            before = rows.setdefault(call.role, {}).get(call.model) or PromptReuse()
            rows[call.role][call.model] = [old + new for old, new in zip(before, added, strict=True)]


def _own_prefixes(prompt: SentPrompt, first_to_send: dict[int, SentPrompt]) -> tuple[int, Usage | None]:
    """A lookup's `own` and `extends`. It adds the prompt to `first_to_send`, which has the run's earlier ones."""
    own, extends = 0, None
    for count, prefix in enumerate(prompt.prefixes, 1):
        earlier = first_to_send.setdefault(prefix, prompt)
        if earlier.ended <= prompt.started:  # Calls that run side by side don't fill the cache for each other.
            own, extends = count, earlier.call.usage if prefix == earlier.prefixes[-1] else None
    return own, extends


def _repriced(trial: Trial, lookups: list[Lookup]) -> Trial:
    costs = {id(lookup.prompt.call): lookup.cost(lookup.usage()) for lookup in lookups if lookup.cache.is_used}
    if not costs:
        return trial
    calls = tuple(replace(call, cost=costs[id(call)]) if id(call) in costs else call for call in trial.calls)
    role_costs = dict.fromkeys(trial.role_costs, 0.0)
    for call in calls:
        if not call.scoring:
            role_costs[call.role] += call.cost or 0.0
    cost = None if trial.cost is None else sum(role_costs.values())
    return replace(trial, calls=calls, role_costs=role_costs, cost=cost)
