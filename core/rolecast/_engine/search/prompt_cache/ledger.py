"""Gives each trial the cost that it would have in production, whatever other trials left in a provider's cache."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from rolecast._engine.calls.pricing import Rates
from rolecast._engine.calls.prompt_text import Blocks, SentPrompt, full_length
from rolecast._engine.domain.records import Call, Trial, Usage
from rolecast._engine.search.dispatch import Work
from rolecast._engine.search.executor import Report
from rolecast._engine.search.extension import Extension
from rolecast._engine.search.prompt_cache.breaks import Breaks
from rolecast._engine.search.prompt_cache.hits import Lookup, OwnPrefix, RoleCache
from rolecast._engine.search.prompt_cache.tree import Prefix, common_length
from rolecast._engine.search.search import Search
from rolecast._engine.store.snapshot import PromptReuse

_MOST_UNSETTLED = 300
_MOST_BYTES = 20_000_000
_BYTES_PER_LOOKUP = 1200
_LOOK_BACK = 32


class _Entry(NamedTuple):
    call: Call
    rates: Rates | None
    lookup: Lookup


class PromptLedger(Extension):
    """Prices a trial when it ends, and again once those that ran beside it have ended too."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._continued = False
        self._trees: defaultdict[str, Prefix] = defaultdict(Prefix)
        self._caches: defaultdict[tuple[str, str], RoleCache] = defaultdict(lambda: RoleCache(self._continued))
        """By target and role."""
        self._lookups: defaultdict[Hashable, list[Lookup]] = defaultdict(list)
        self._unsettled: list[tuple[Trial, Trial, list[_Entry]]] = []
        """Each as billed, and as stored."""
        self._bytes = 0
        self._breaks = Breaks()

    async def start(self) -> None:
        self._continued = self._search.study.has_trials()

    def before_storing(self, ended: list[tuple[Work, Report]]) -> None:
        if len(self._unsettled) >= _MOST_UNSETTLED or self._bytes >= _MOST_BYTES:
            self.finish()
        for work, report in ended:
            if (trial := report.trial) and report.sent and trial.status != "unavailable":
                entries = self._enter(report.sent, work.position)
                report.trial = _repriced(trial, entries)
                self._unsettled.append((trial, report.trial, entries))

    def finish(self) -> None:
        """Price for good the trials that are in the store."""
        unsettled, self._unsettled, changed = self._unsettled, [], []
        for billed, stored, entries in unsettled:
            self._tally(entries)
            if (priced := _repriced(billed, entries)).calls != stored.calls:
                changed.append(priced)
        self._search.study.update_costs(changed)
        if self._bytes >= _MOST_BYTES:
            self._forget()

    def notes(self) -> list[str]:
        return self._breaks.notes()

    def _enter(self, sent: Sequence[tuple[SentPrompt, Blocks]], position: int) -> list[_Entry]:
        prompts = [prompt._replace(text=b"".join(blocks)) if blocks else prompt for prompt, blocks in sent]
        self._breaks.add(position, prompts)
        entries = []
        for at, prompt in enumerate(prompts):
            call, own = prompt.call, _own_prefix(prompt, prompts[max(at - _LOOK_BACK, 0) : at])
            cache = self._caches[prompt.target, call.role]
            cache.add(call.usage)
            twins = self._lookups[hash(prompt.text), call.usage.input, position, own.length]
            for lookup in twins:
                if lookup.cache is cache:
                    break
            else:
                end, added = self._trees[prompt.target].add(prompt.text)
                self._bytes += added + _BYTES_PER_LOOKUP
                lookup = Lookup(end, position, own, call.usage.input, cache, twins)
                twins.append(lookup)
            lookup.add_copy(call.usage.cache_read, prompt.sent, call.latency)
            entries.append(_Entry(call, prompt.rates, lookup))
        return entries

    def _tally(self, entries: list[_Entry]) -> None:
        calls = Counter(entry.lookup.cache for entry in entries)
        rows = self._search.study.outcome.prompt_reuse
        counted = set()
        for entry in entries:
            call, cache, usage = entry.call, entry.lookup.cache, _usage(entry)
            repeated = max(round(entry.lookup.shared()[0]), usage.cache_read)
            cost = _cost(entry, usage) or 0.0
            least = _cost(entry, cache.at_best(usage, repeated, conversing=calls[cache] > 1)) or 0.0
            runs = (call.role, call.model) not in counted
            counted.add((call.role, call.model))
            added = PromptReuse(runs, usage.input, repeated, usage.cache_read, cost, cost - least)
            before = rows.setdefault(call.role, {}).get(call.model) or PromptReuse()
            rows[call.role][call.model] = [old + new for old, new in zip(before, added, strict=True)]

    def _forget(self) -> None:
        for twins in self._lookups.values():
            twins.clear()  # Its members refer to it, so they would hold their text until a full collection.
        self._lookups.clear()
        self._bytes = sum(tree.prune() for tree in self._trees.values())
        if self._bytes > _MOST_BYTES / 2:
            self._trees.clear()
            self._bytes = 0


def _own_prefix(prompt: SentPrompt, earlier: Sequence[SentPrompt]) -> OwnPrefix:
    """Calls that run side by side don't fill the cache for each other."""
    text, longest, whole_call = prompt.text, 0, None
    for other in reversed(earlier):
        came_before = other.target == prompt.target and other.ended <= prompt.started
        if came_before and other.text.startswith(text[: longest + 1]):
            longest = common_length(other.text, text)
            whole_call = other.call.usage if longest == len(other.text) else None
    return OwnPrefix(full_length(text[:longest]), whole_call)


def _usage(entry: _Entry) -> Usage:
    cache = entry.lookup.cache
    return cache.as_in_production(entry.call.usage, entry.lookup.cached()) if cache.is_used else entry.call.usage


def _cost(entry: _Entry, usage: Usage) -> float | None:
    """In proportion to the bill, which may be at other rates than the usual ones."""
    call, rates = entry.call, entry.rates
    if call.cost is None or rates is None or usage == call.usage:
        return call.cost
    billed = rates.cost(call.usage)
    return call.cost * rates.cost(usage) / billed if billed else rates.cost(usage)


def _repriced(trial: Trial, entries: list[_Entry]) -> Trial:
    costs = {id(entry.call): _cost(entry, _usage(entry)) for entry in entries if entry.lookup.cache.is_used}
    if not costs:
        return trial
    calls = tuple(replace(call, cost=costs[id(call)]) if id(call) in costs else call for call in trial.calls)
    role_costs = dict.fromkeys(trial.role_costs, 0.0)
    for call in calls:
        if not call.scoring:
            role_costs[call.role] += call.cost or 0.0
    cost = None if trial.cost is None else sum(role_costs.values())
    return replace(trial, calls=calls, role_costs=role_costs, cost=cost)
