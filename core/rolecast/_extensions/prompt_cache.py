"""What providers' prompt caches would give production, as opposed to a search.

Production has what earlier calls of the same run sent, and what earlier datapoints sent. The provider's own count
stands if that much of the prompt can explain it. A higher count includes what another trial sent, and is cut down.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rolecast._engine.calls.pricing import Rates
from rolecast._engine.calls.prompt_text import LONG_PREFIX, Blocks, SentPrompt, full_length
from rolecast._engine.calls.redaction import redact
from rolecast._engine.domain.records import Call, Trial, Usage
from rolecast._engine.search.dispatch import Work
from rolecast._engine.search.executor import Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension
from rolecast._engine.store.snapshot import PromptReuse
from rolecast._extensions.health import around

_TOKENS_PER_BYTE = 1 / 3  # Input beyond this rate may be a chat template's, which comes first and is always shared.
_ERROR = 0.1  # Of an estimate of tokens from bytes.
_USUAL_MINIMUM = 1024  # The fewest tokens that a provider caches, unless it has shown otherwise.

_COMPARISONS = 16
_PROBES, _PROBE_BYTES = 64, 48
_MOST_NOTES = 3

_MOST_UNSETTLED = 300
_MOST_BYTES = 20_000_000
_BYTES_PER_LOOKUP = 1200
_LOOK_BACK = 32


def common_length(one: bytes, other: bytes) -> int:
    """Of the prefix that they share."""
    size = min(len(one), len(other))
    one, other = one[:size], other[:size]
    return size if one == other else size - ((int.from_bytes(one) ^ int.from_bytes(other)).bit_length() + 7) // 8


@dataclass(slots=True, eq=False)
class Prefix:
    """A place where a prompt ends or two prompts part. With no arguments it is the root."""

    parent: Prefix | None = None
    text: bytes = b""
    """What it adds to its parent."""
    length: int = 0
    full_length: int = 0
    """With digests counted as the text that they stand for."""
    first: tuple[int, int] | None = None
    """The datapoint that found it cold: of all that sent it, the fewest cached tokens read and that one's position."""
    is_shared: bool = False
    """Whether several datapoints sent it."""
    children: dict[int, Prefix] = field(default_factory=dict)

    def add(self, text: bytes) -> tuple[Prefix, int]:
        """Returns the place where the text ends, and how many of its bytes were new."""
        node = self
        while node.length < len(text):
            child = node.children.get(text[node.length])
            if child is None:
                rest = text[node.length :]
                node.children[rest[0]] = child = Prefix(node, rest, len(text), node.full_length + full_length(rest))
                return child, len(rest)
            if not text.startswith(child.text, node.length):
                child = node._split(child, common_length(child.text, text[node.length : child.length]))
            node = child
        return node, 0

    def mark(self, position: int, read: int) -> None:
        """Note that a datapoint sent this prompt, and how many of its tokens the provider had cached."""
        node, sender = self, (read, position)
        while node.parent is not None:
            if node.first is not None and node.first[1] != position:
                node.is_shared = True
            if node.first is None or sender < node.first:
                node.first = sender
            node = node.parent

    def warm_length(self, position: int, *, continued: bool) -> int:
        """How much of this prompt another datapoint sent first. A continued study has had its cold start."""
        node = self
        while node.parent is not None:
            if node.is_shared and node.first and (continued or node.first[1] != position):
                break
            node = node.parent
        return node.full_length

    def prune(self) -> int:
        """Forget what only one datapoint sent. Returns the bytes that are left."""
        size, nodes = 0, [self]
        while nodes:
            node = nodes.pop()
            node.children = {byte: child for byte, child in node.children.items() if child.is_shared}
            size += len(node.text)
            nodes += node.children.values()
        return size

    def _split(self, child: Prefix, at: int) -> Prefix:
        text = child.text[:at]
        fork = Prefix(self, text, self.length + at, self.full_length + full_length(text), child.first, child.is_shared)
        fork.children[child.text[at]] = child
        child.parent, child.text = fork, child.text[at:]
        self.children[fork.text[0]] = fork
        return fork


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


class _Break(NamedTuple):
    stranded: int
    """The tokens after it that repeat."""
    shared: int
    before: str
    after: str


class Breaks:
    """Compares a role's first few prompts, each with the one before it in its run or on another datapoint."""

    def __init__(self) -> None:
        self._found: defaultdict[str, list[_Break | None]] = defaultdict(list)
        self._openings: dict[tuple[str, str], tuple[int, SentPrompt]] = {}

    def add(self, position: int, prompts: Sequence[SentPrompt]) -> None:
        latest: dict[tuple[str, str], SentPrompt] = {}
        for prompt in prompts:
            if len(prompt.text) < LONG_PREFIX or len(found := self._found[prompt.call.role]) >= _COMPARISONS:
                continue
            place = (prompt.call.role, prompt.target)
            if place in latest:
                found.append(_break_between(latest[place], prompt))
            else:
                elsewhere, opening = self._openings.get(place, (position, prompt))
                if elsewhere != position:
                    found.append(_break_between(opening, prompt))
                self._openings[place] = (position, prompt)
            latest[place] = prompt

    def notes(self) -> list[str]:
        typical = []
        for role, found in self._found.items():
            breaks = sorted(filter(None, found))
            if 4 * len(breaks) >= len(found) > 0:
                typical.append((breaks[len(breaks) // 2], role))
        return [
            f"The prompts of role {role!r} part after about {each.shared:,} tokens, so no provider can cache the "
            f'{each.stranded:,} or so that repeat after that: "{each.before}" became "{each.after}". '
            "Move what changes to the end of the prompt."
            for each, role in sorted(typical, reverse=True)[:_MOST_NOTES]
        ]


def _break_between(earlier: SentPrompt, later: SentPrompt) -> _Break | None:
    shared = common_length(earlier.text, later.text)
    rest, text = earlier.text[shared:], later.text
    step = max((len(text) - shared) // _PROBES, _PROBE_BYTES)
    stranded = step * sum(text[at : at + _PROBE_BYTES] in rest for at in range(shared, len(text) - step + 1, step))
    if stranded < LONG_PREFIX / 2:
        return None
    # Whole, as a cut could leave part of a key.
    before, after = (redact(each.text.decode(errors="replace")) for each in (earlier, later))
    start = len(after.encode()[: common_length(before.encode(), after.encode())].decode(errors="ignore"))
    tokens_per_byte = later.call.usage.input / len(text)
    sizes = round(round(stranded * tokens_per_byte), -2), round(shared * tokens_per_byte)
    return _Break(*sizes, around(before, start), around(after, start))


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
