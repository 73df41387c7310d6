"""Failed and unavailable trials, by cause and role."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rolecast._engine.domain.records import Datapoint, Trial
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.snapshot import StudySnapshot

MOST_CAUSES = 20
MOST_ERRORS = 10
"""Shown for one cause."""
# Ids, counts and times tell apart two occurrences of one error: "req_8f3a91c2d7e4 timed out after 30.2 s (504)" becomes
# "# timed out after # s (504)". A number of three digits stays, as it may be a status.
_INCIDENTAL = re.compile(r"\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b(?=\w*\d)\w{12,}\b|(?<![\w.-])(?!\d{3}\b)\d+(\.\d+)?")


class Place(NamedTuple):
    """Where a trial failed."""

    preposition: Literal["in", "after"]
    role: str


def place_of(trial: Trial) -> Place | None:
    calls = [call for call in trial.calls if call.kind != "charge" and not call.scoring]
    if trial.error is None:
        return None
    if refused := [call for call in calls if call.error and call.error in trial.error]:
        return Place("in", refused[-1].role)
    if trial.raised_in:
        return Place("in", trial.raised_in)
    return Place("in" if calls[-1].error else "after", calls[-1].role) if calls else None


@dataclass
class Error:
    """One message, and the first trial that had it."""

    message: str
    combo: Combo
    datapoint: Datapoint
    trace_id: str | None
    trials: int = 0


@dataclass
class Cause:
    """The trials that ended for one cause, in one role."""

    name: str
    status: str
    place: Place | None
    combos: Counter[Combo] = field(default_factory=Counter)
    datapoints: set[str] = field(default_factory=set)
    _errors: dict[str, Error] = field(default_factory=dict)

    @property
    def errors(self) -> list[Error]:
        return sorted(self._errors.values(), key=lambda error: -error.trials)


def failures(snapshot: StudySnapshot) -> list[Cause]:
    """The commonest first."""
    datapoints = {point.id: point for point in (*snapshot.datapoints, *snapshot.holdout)}
    causes: dict[tuple[str, str, Place | None], Cause] = {}
    for row in snapshot.rows():
        if row.status != "ok":
            trial = snapshot.trials[row.index]
            group, message = (row.cause or "unknown", row.status, place_of(trial)), trial.error or ""
            cause = causes.setdefault(group, Cause(*group))
            cause.combos[row.combo] += 1
            cause.datapoints.add(row.datapoint)
            first = Error(message, row.combo, datapoints[row.datapoint], trial.trace_id)
            cause._errors.setdefault(_INCIDENTAL.sub("#", message), first).trials += 1
    return sorted(causes.values(), key=lambda cause: (-cause.combos.total(), cause.name))
