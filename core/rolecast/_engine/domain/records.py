"""What is kept of each datapoint, call and trial."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from rolecast._engine.domain.models import Adaptation

Status: TypeAlias = Literal["ok", "failed", "unavailable"]
Phase: TypeAlias = Literal["search", "holdout"]
Doubt: TypeAlias = Literal["unread", "unsure"]
"""`unread`: the scorer found no answer in the output. `unsure`: another reading would have had another score."""
BASELINE = "baseline"
"""The name under which trials of the agent as written are kept. No contender may take it."""

Writes: TypeAlias = list[dict[str, Any]]
"""The `name` and `arguments` of each, in the order in which they began."""

# A text with this many words is free text. So is a longer one, for scripts that have no spaces.
_FREE_TEXT_WORDS = 3
_FREE_TEXT_LENGTH = 30

FactKind: TypeAlias = Literal["model", "call", "run", "named", "written", "shares", "client", "endpoint", "settings"]


class Usage(NamedTuple):
    """Tokens of one call. `input` includes the cached ones, and `output` the reasoning ones."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cache_write_1h: int = 0
    """Those of `cache_write` that are kept for an hour, at a higher rate."""
    web_searches: int = 0


@dataclass(frozen=True, slots=True)
class Datapoint:
    id: str
    """A hash of the content, so it survives reordering. Exact duplicates get `-2`, `-3`… appended."""
    input: Any
    expected: Any = None


class Escalation(NamedTuple):
    """A call's part in an `Escalate`."""

    step: int
    """The same for the calls that stand for one call of the agent's."""
    reason: str | None = None
    """Why the strong model was asked. None for a draft."""
    draft: int = 0
    """A draft's place among the drafts."""


class Progress(NamedTuple):
    """How far a run had come before a call. `RunSoFar` describes the fields."""

    steps: int
    user_turns: int
    tool_errors: int
    repeats: int
    tools: dict[str, int]


class Reading(NamedTuple):
    """What a trial keeps of a reply, from which escalations are worked out."""

    action: str
    """A digest, equal for two replies that agree. Empty where tools were offered and none was called."""
    flaw: str | None
    """Why it would be in doubt as a draft."""
    progress: Progress


@dataclass(frozen=True, slots=True)
class Call:
    """One request to a model, or a `charge`."""

    role: str
    """The role that made it."""
    model: str
    """The model's label."""
    usage: Usage
    """Its tokens."""
    cost: float | None
    """What production would be billed. None where the price is unknown."""
    spent: float
    """What was billed, which is 0 for a cached call."""
    latency: float
    """Seconds. A cached call has those that it first took."""
    cached: bool = False
    """It was answered from rolecast's cache."""
    estimated: bool = False
    """The provider's usage never arrived, so `usage` and `cost` are estimates."""
    kind: Literal["chat", "embedding", "charge"] = "chat"
    """A chat call, an embedding or a `charge`."""
    scoring: bool = False
    """Made by the scorer or in `harness()`: part of `spent`, and no part of the combo's cost."""
    error: str | None = None
    """Why it failed, if it did."""
    answered_by: str | None = None
    """The model's name in the provider's response. None for a cached call."""
    cut_off: bool = False
    """The answer ended at the limit on output tokens."""
    adaptations: tuple[Adaptation, ...] = ()
    """What was changed so that the model could take the call."""
    escalation: Escalation | None = None
    """Under an `Escalate`: its `step`, and the `reason` for escalating, which is None for a draft."""
    reading: Reading | None = field(default=None, repr=False, compare=False)
    """In a trial, a digest of the reply and counts of the run so far, from which escalations are worked out."""


@dataclass(frozen=True, slots=True)
class ToolUse:
    """One call of a tool."""

    name: str
    """The name that the model calls it by."""
    arguments: dict[str, Any]
    """Those that the model chose, and their defaults, as JSON data."""
    result: Any = None
    """A scorer gets the result itself. A stored trial keeps up to 2,000 characters of it, with keys hidden."""
    error: str | None = None
    """What it raised, if it failed."""
    role: str = ""
    """The role that made the call."""
    source: Literal["live", "replay", "stand-in", "skip"] = "live"
    """Where the result came from. A replayed tool's first run is "live"."""
    latency: float = 0.0
    """The seconds that it took when it ran."""
    parent: str | None = None
    """The tool whose own code made the call. None if an agent made it."""
    effect: Literal["read", "write", "delegate"] = "write"
    """A call that ran an agent or steered the framework delegates. In doubt a call writes."""


class Excerpt(NamedTuple):
    """What a trial keeps of one call's text, for the report. It is cut short, and free of secrets."""

    call: int
    """Its place in `Trial.calls`."""
    asked: str
    """What came after the model's last turn, without the system prompt."""
    reply: str
    """The reply's text."""
    tool_calls: tuple[tuple[str, str], ...]
    """The name and arguments of each tool that the reply asks for."""
    digest: str
    """Of the whole reply: equal for two with the same words and the same tool calls."""
    tools_before: int = 0
    """How many of `Trial.tool_calls` had begun when the reply came."""
    prompt_digest: str = ""
    """Of all the prompt's messages."""


@dataclass(frozen=True, slots=True)
class Trial:
    """One combo on one datapoint."""

    combo: dict[str, str]
    """Role to label. For the baseline and for contenders, see `name`."""
    datapoint: str
    """The datapoint's id."""
    status: Status
    """"ok", "failed" or "unavailable"."""
    score: float | None
    """None when unavailable."""
    cost: float | None
    """The dollars that production would be billed. None where a price is unknown."""
    latency: float
    """The agent's own seconds, with cached calls at the time that they first took."""
    spent: float = 0.0
    """The dollars that the search was billed for it, judges included."""
    name: str | None = None
    """"baseline", a contender's name, or None for a combo of the space."""
    repeat: int = 0
    """Which of the `repeats` it is, from 0."""
    phase: Phase = "search"
    """"search", or "holdout" for a datapoint that was kept back."""
    output: Any = None
    """The agent's output as JSON data."""
    error: str | None = None
    """Why it failed or was unavailable."""
    cause: str | None = None
    """What to group errors by: an exception's class, or the likes of "time limit", "rejected" and "outage"."""
    calls: tuple[Call, ...] = ()
    """Each model call and charge."""
    role_costs: dict[str, float] = field(default_factory=dict)
    """Has a key for each role that made a call or a charge, and for no other."""
    trace_id: str | None = None
    """Its OpenTelemetry trace, if one was recorded."""
    tool_calls: tuple[ToolUse, ...] = ()
    """In the order in which they began. Long results are cut."""
    doubt: Doubt | None = None
    """Set if a built-in scorer found no answer, or was unsure of its reading."""
    raised_in: str | None = None
    """The innermost role that the agent's exception passed through."""
    excerpts: tuple[Excerpt, ...] = field(default=(), repr=False)
    """What each of the agent's chat calls was asked and replied, in the order of the replies."""


class SiteFact(NamedTuple):
    """One thing that is known of a role's calls. No text of the user's code is kept, as it may hold a key.

    By `kind`, the value is:
        model: the name that the agent asks for.
        call, run: the `file:line` that makes the call, or that runs the framework which does.
        named, written: a `file:line` whose text has the role's name, or the model's.
        shares: another role that calls the same client object.
        client, endpoint, settings: the class of a framework's client, and those fields of the `Request`.
    """

    role: str
    kind: FactKind
    value: str
    label: str = ""
    """The candidate that it holds for. Empty for the agent as written."""


def values_of(facts: Iterable[SiteFact], kind: FactKind, label: str = "") -> list[str]:
    return list(dict.fromkeys(fact.value for fact in facts if (fact.kind, fact.label) == (kind, label)))


class Verdict(NamedTuple):
    """Why a trial did not end well. It stands even if the agent swallowed the exception."""

    kind: Literal["failed", "unavailable", "cut_off", "fatal"]
    cause: str
    message: str


class Judgment(NamedTuple):
    """A reviewer's word on two outputs for one datapoint, which are known by their digests."""

    datapoint: str
    candidate: str
    baseline: str
    better: int
    """1 if the candidate's is better, -1 if the baseline's is, and 0 if neither."""
    planned: int
    """How many judgments the study's first review set out to make."""


def writes_of(uses: Sequence[ToolUse]) -> Writes:
    """Those that ran, were skipped or had a stand-in. Left out are failed ones, and the inner steps of another."""
    done = [use for use in uses if use.effect == "write" and use.error is None]
    names = {use.name for use in done}
    return [{"name": use.name, "arguments": use.arguments} for use in done if use.parent not in names]


def same_writes(one: Writes, other: Writes, *, free_text: bool = True) -> bool:
    """Whether both call the same tools as often, with the same arguments. Without `free_text`, any wording will do.

    Order doesn't count, since calls that run side by side have none.
    """

    def counted(writes: Writes) -> Counter[str]:
        return Counter(json.dumps([each["name"], _plain(each["arguments"], free_text)]) for each in writes)

    return counted(one) == counted(other)


def _plain(value: Any, free_text: bool) -> Any:
    """One form for values that mean the same: 5 and 5.0, "Oslo" and " oslo", a field that is null and none."""
    if isinstance(value, dict):
        return {name: _plain(value[name], free_text) for name in sorted(value) if value[name] is not None}
    if isinstance(value, list):
        return [_plain(item, free_text) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str):
        words = value.casefold().split()
        is_free_text = len(words) >= _FREE_TEXT_WORDS or len(value) > _FREE_TEXT_LENGTH
        return "…" if is_free_text and not free_text else " ".join(words)
    return value
