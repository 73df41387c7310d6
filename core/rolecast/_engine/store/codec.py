"""Trials and cached calls as rows."""

from __future__ import annotations

import json
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rolecast._engine.calls.broker import CachedCall
from rolecast._engine.calls.redaction import holds_key
from rolecast._engine.domain.adaptation import Adaptation
from rolecast._engine.domain.records import Call, Escalation, Excerpt, Progress, Reading, ToolUse, Trial, Usage
from rolecast._util.errors import StoreError

TRIAL_COLUMNS = (
    "name, combo, datapoint, repeat, phase, status, score, cost, latency, spent, saved, role_costs, cause, "
    "error, trace_id, calls, output, tool_calls, doubt, raised_in, excerpts"
)
_ALWAYS_STORED = Call.__slots__.index("answered_by")
_call_fields = operator.attrgetter(*Call.__slots__)
_CALL_PARTS: dict[str, Callable[[Any], Any]] = {
    "usage": lambda counts: Usage(*counts),
    "adaptations": lambda listed: tuple(Adaptation(*each) for each in listed),
    "escalation": lambda part: part and Escalation(*part),
    "reading": lambda read: read and Reading(read[0], read[1], Progress(*read[2])),
}
"""How to read back the fields that JSON has made into lists."""
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def trial_to_row(trial: Trial) -> tuple[Any, ...]:
    return (
        trial.name,
        encode(trial.combo),
        trial.datapoint,
        trial.repeat,
        trial.phase,
        trial.status,
        trial.score,
        trial.cost,
        trial.latency,
        trial.spent,
        sum(call.cost or 0.0 for call in trial.calls if call.cached),
        encode(trial.role_costs),
        trial.cause,
        trial.error and trial.error.encode(errors="replace").decode(),
        trial.trace_id,
        encode(list(map(_call_to_row, trial.calls))),
        encode(trial.output),
        encode([[getattr(use, name) for name in ToolUse.__slots__] for use in trial.tool_calls]),
        trial.doubt,
        trial.raised_in and trial.raised_in.encode(errors="replace").decode(),
        zlib.compress(encode(trial.excerpts).encode(), level=1) if trial.excerpts else None,
    )


def trial_from_row(row: Sequence[Any], failure_score: float) -> Trial:
    fields = dict(zip(TRIAL_COLUMNS.split(", "), row, strict=True))
    del fields["saved"]  # It is only there to be summed.
    for name in ("combo", "role_costs", "output"):
        fields[name] = json.loads(fields[name])
    fields["calls"] = tuple(map(_call_from_row, json.loads(fields["calls"])))
    fields["tool_calls"] = tuple(ToolUse(*use) for use in json.loads(fields["tool_calls"]))
    excerpts = json.loads(zlib.decompress(fields["excerpts"])) if fields["excerpts"] else ()
    fields["excerpts"] = tuple(map(_excerpt_from_row, excerpts))
    if fields["status"] == "failed":
        fields["score"] = failure_score
    return Trial(**fields)


def _excerpt_from_row(row: list[Any]) -> Excerpt:
    excerpt = Excerpt(*row)
    return excerpt._replace(tool_calls=tuple((name, arguments) for name, arguments in excerpt.tool_calls))


def _call_to_row(call: Call) -> list[Any]:
    row = list(_call_fields(call))
    while len(row) > _ALWAYS_STORED and not row[-1]:
        row.pop()
    return row


def _call_from_row(row: list[Any]) -> Call:
    named = zip(Call.__slots__, row, strict=False)
    return Call(*(_CALL_PARTS[name](value) if name in _CALL_PARTS else value for name, value in named))


def entry_to_row(key: bytes | None, entry: CachedCall | None) -> tuple[Any, ...]:
    """The key, facts and payload. An answer that repeats a secret isn't kept: redacted, it could score differently."""
    if entry is None or holds_key(entry.payload):
        return None, None, None
    facts = (entry.model, entry.usage, entry.cost, entry.latency, entry.estimated)
    return key, encode([*facts, zlib.crc32(entry.payload)]), entry.payload


def entry_from_row(facts: str, payload: bytes) -> CachedCall | None:
    """None if it is damaged, so that the call is bought again."""
    with suppress(ValueError, TypeError, RecursionError):
        model, usage, cost, latency, estimated, checksum = json.loads(facts)
        if checksum == zlib.crc32(payload):
            return CachedCall(payload, model, Usage(*usage), cost, latency, estimated)
    return None


@contextmanager
def decoding(study: str) -> Iterator[None]:
    """Around code that turns a study's rows into objects."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, zlib.error) as error:
        raise StoreError(
            f"Study {study!r} is damaged in the store ({type(error).__name__}: {error}). Restore the store from a "
            "backup, or search under a new study name, which reuses the cached calls."
        ) from error
