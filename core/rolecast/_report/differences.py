"""The datapoints on which a combo and the baseline scored differently, and the trials that failed."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

from rolecast._analysis.blame import Blame
from rolecast._analysis.measurements import covering
from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.records import BASELINE, Call, Datapoint, Excerpt, ToolUse, Trial
from rolecast._engine.domain.selector import Combo
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._util.text import one_line

MOST_CAUSES = 20
MOST_ERRORS = 10
"""Shown for one cause."""
# Ids, counts and times tell apart two occurrences of one error: "req_8f3a91c2d7e4 timed out after 30.2 s (504)" becomes
# "# timed out after # s (504)". A number of three digits stays, as it may be a status.
_INCIDENTAL = re.compile(r"\b[0-9a-f]{8}-[0-9a-f-]{27}\b|\b(?=\w*\d)\w{12,}\b|(?<![\w.-])(?!\d{3}\b)\d+(\.\d+)?")

_MOST_DATAPOINTS = 200
_MOST_STEPS = 2400
_MOST_STEPS_EACH = 60
_QUOTED_BYTES = 5_000_000
_LONGEST = 10_000
MOST_TOOLS = 4
"""Shown for one step."""
_EQUALS = 20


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
    if trial.cause == "time limit" and not any(call.error for call in calls[-1:]):
        # Cached calls come back at once, so the run went on past the call in which its time would have ended.
        elapsed = accumulate(call.latency for call in calls)
        if late := [call for call, ended in zip(calls, elapsed, strict=True) if ended > trial.latency]:
            return Place("in", late[0].role)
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


class ToolStep(NamedTuple):
    name: str
    arguments: object
    use: ToolUse | None
    """None if the model asked for it and no run of it was seen."""


class Said(NamedTuple):
    call: Call
    excerpt: Excerpt

    @property
    def draft(self) -> int:
        """Its place among an escalation's drafts, or -1 if it is none."""
        escalation = self.call.escalation
        return escalation.draft if escalation and escalation.reason is None else -1


@dataclass(eq=False)
class RoleTurn:
    """One call of the agent's to a model, and the tools that its role ran next."""

    role: str
    said: list[Said] = field(default_factory=list)
    """The reply that the agent got, and then an escalation's other drafts. Empty where a role ran tools first."""
    uses: list[ToolUse] = field(default_factory=list)

    @property
    def call(self) -> Call | None:
        return self.said[0].call if self.said else None

    @property
    def excerpt(self) -> Excerpt | None:
        return self.said[0].excerpt if self.said else None

    @property
    def asked(self) -> str:
        return self.excerpt.asked if self.excerpt else ""

    @property
    def cost(self) -> float | None:
        costs = [call.cost for call, _ in self.said]
        return None if None in costs else sum(filter(None, costs), 0.0)

    @property
    def latency(self) -> float:
        """Drafts run at once."""
        drafts = max((each.call.latency for each in self.said if each.draft >= 0), default=0.0)
        return drafts + sum(each.call.latency for each in self.said if each.draft < 0)

    @property
    def error(self) -> str | None:
        return self.call.error if self.call else None

    @property
    def overruled(self) -> list[tuple[str, str]]:
        """Where the strong model was asked: each draft's model, and what it said."""
        drafts = self.said[1:] if self.said and self.said[0].draft < 0 else []
        return [
            (call.model, call.error or "\n".join(filter(None, [excerpt.reply, *map(" ".join, excerpt.tool_calls)])))
            for call, excerpt in drafts
        ]

    @property
    def outcome(self) -> tuple[str, str]:
        """Equal for two steps that did the same."""
        if self.excerpt is None:
            return self.role, repr([(use.name, use.arguments) for use in self.uses])
        return self.role, self.excerpt.digest

    @property
    def tools(self) -> list[ToolStep]:
        ran, unrun = Counter(use.name for use in self.uses), []
        for name, arguments in self.excerpt.tool_calls if self.excerpt else ():
            ran[name] -= 1
            if ran[name] < 0:
                unrun.append(ToolStep(name, arguments, None))
        return [*(ToolStep(use.name, use.arguments, use) for use in self.uses), *unrun]


class Pair(NamedTuple):
    """A step of each run. One is None where only the other run took it."""

    ours: RoleTurn | None
    todays: RoleTurn | None

    @property
    def role(self) -> str:
        return next(filter(None, self)).role

    @property
    def shared_question(self) -> str | None:
        ours, todays = (step.asked if step else None for step in self)
        return ours if ours == todays else None

    @property
    def same_tool_calls(self) -> bool:
        ours, todays = (sorted(step.excerpt.tool_calls) if step and step.excerpt else None for step in self)
        return bool(ours) and ours == todays

    @property
    def differs(self) -> bool:
        return self.ours is None or self.todays is None or self.ours.outcome != self.todays.outcome


def steps_of(trial: Trial) -> list[RoleTurn]:
    """In the order in which the replies came. A trial that kept no excerpts has none."""
    steps: list[RoleTurn] = []
    latest: dict[str, RoleTurn] = {}

    def begin(step: RoleTurn) -> RoleTurn:
        steps.append(step)
        latest[step.role] = step
        return step

    def place(uses: tuple[ToolUse, ...]) -> None:
        for use in uses:
            # A framework may run a model's tools under a role of their own, such as a graph's `tools` node.
            asker = next((step for step in reversed(steps) if _awaits(step, use)), None)
            (asker or latest.get(use.role) or begin(RoleTurn(use.role))).uses.append(use)

    placed = 0
    for said in _by_step(trial):
        tools_before = max(excerpt.tools_before for _, excerpt in said)
        place(trial.tool_calls[placed:tools_before])
        placed = max(placed, tools_before)
        begin(RoleTurn(said[0].call.role, said))
    place(trial.tool_calls[placed:] if steps else ())
    return steps


def _by_step(trial: Trial) -> list[list[Said]]:
    """An escalation's calls make one step, in which the strong model's reply counts, or else the first draft's."""
    steps: dict[int, list[Said]] = {}
    for excerpt in trial.excerpts:
        call = trial.calls[excerpt.call]
        step = call.escalation.step if call.escalation else -1 - excerpt.call
        steps[step] = [*steps.pop(step, []), Said(call, excerpt)]
    return [sorted(said, key=lambda each: each.draft) for said in steps.values()]


def _awaits(step: RoleTurn, use: ToolUse) -> bool:
    asked = [name for name, _ in step.excerpt.tool_calls] if step.excerpt else []
    return asked.count(use.name) > sum(each.name == use.name for each in step.uses)


def align(ours: list[RoleTurn], todays: list[RoleTurn]) -> list[Pair]:
    """Pairs the steps of each role: those that were asked the same, as branches end in any order, and then by turn."""
    partners: dict[RoleTurn, RoleTurn] = {}
    unpaired = list(todays)
    for same_question in (True, False):
        for step in ours:
            fitting = (
                other
                for other in unpaired
                if other.role == step.role and (not same_question or other.asked == step.asked)
            )
            if step not in partners and (partner := next(fitting, None)):
                partners[step] = partner
                unpaired.remove(partner)
    pairs, at = [Pair(step, partners.get(step)) for step in ours], 0
    for step in todays:
        if step in unpaired:
            pairs.insert(at, Pair(None, step))
        at = 1 + next(place for place, pair in enumerate(pairs) if pair.todays is step)
    return pairs


class Side(NamedTuple):
    """One run of a datapoint, and the scores of all its repeats."""

    trial: Trial
    scores: list[float]


@dataclass(frozen=True)
class Disagreement:
    """A datapoint on which the two scored differently."""

    datapoint: Datapoint
    gap: float
    ours: Side
    todays: Side
    pairs: list[Pair]
    role: str | None
    """The one that surely caused the loss."""

    @property
    def blamed(self) -> int | None:
        """The place of that role's step. If several of its steps differ, the trials don't say which went wrong."""
        roles = [self.role] if self.role else []
        places = [place for place, pair in enumerate(self.pairs) if pair.differs and covering(roles, pair.role)]
        return places[0] if len(places) == 1 else None

    def nearest(self, most: int) -> list[int]:
        """The places to show of a long run: those nearest to the first that differs, the marked one and the end."""
        first = next((place for place, pair in enumerate(self.pairs) if pair.differs), 0)
        marks = [first, self.blamed or first, len(self.pairs) - 1]
        by_distance = sorted(range(len(self.pairs)), key=lambda place: min(abs(place - mark) for mark in marks))
        return sorted(by_distance[:most])


class Differences:
    """Where a combo and today's agent differ. Losses come first, the worst at the top, and wins take the room left."""

    def __init__(self, analysis: Analysis, combo: ComboResult) -> None:
        blame, snapshot = Blame(analysis, combo), analysis.snapshot
        gaps, self._culprits = blame.gaps, blame.culprits()
        wins = sorted((point for point in gaps if gaps[point] > 0), key=gaps.__getitem__, reverse=True)
        self.shared, self.better, self.worse = len(gaps), len(wins), len(blame.losses)
        self.seeks_role = bool(self.worse) and len({*combo.combo, *snapshot.baseline_models}) > 1
        points = {point.id: point for point in (*snapshot.datapoints, *snapshot.holdout)}

        def sides(point: str) -> tuple[Side, Side]:
            return Side(*blame.run_of(combo._key, point)), Side(*blame.run_of(BASELINE, point))

        self.shown = []
        for point in [*blame.losses, *wins][:_MOST_DATAPOINTS]:
            both, role = sides(point), self._culprits.by_datapoint.get(point) if self.seeks_role else None
            self.shown.append(Disagreement(points[point], gaps[point], *both, _pairs(*both), role))
        equals = [point for point in gaps if not gaps[point]][:_EQUALS]
        self.equals = [(points[point], *sides(point)) for point in equals]
        """The first datapoints on which they scored the same. The study's order is random."""

        self.most_steps = min(_MOST_STEPS // max(len(self.shown), 1), _MOST_STEPS_EACH)
        """Shown for one datapoint."""
        texts = sum(_texts(each, self.most_steps) for each in self.shown)
        self.room = min(_LONGEST, _QUOTED_BYTES // max(texts, 1))
        """The bytes of the page that each quoted text may take."""

    def conclusion(self) -> str:
        losses, examined, _ = self._culprits
        if not losses:
            return "The study's trials can't tell which role the losses come from."
        total = f"{self.worse:,}" if examined == self.worse else f"the {examined:,} examined"
        shares = ", and from ".join(f"{one_line(role)}: {traced:,} of {total}" for role, traced in losses.items())
        return f"{'Losses mostly' if 2 * max(losses.values()) > examined else 'Some losses'} come from {shares}."


def _pairs(ours: Side, todays: Side) -> list[Pair]:
    # A run may have called models and kept no excerpts, if the study was continued with another setting.
    if any(side.trial.calls and not side.trial.excerpts for side in (ours, todays)):
        return []
    return align(steps_of(ours.trial), steps_of(todays.trial))


def _texts(each: Disagreement, most_steps: int) -> int:
    """An input, an expected answer, and each side's answer and output, and then those of the steps."""
    steps = (step for place in each.nearest(most_steps) for step in each.pairs[place] if step)
    return 6 + sum(2 + len(step.overruled) + 2 * min(len(step.tools), MOST_TOOLS) for step in steps)
