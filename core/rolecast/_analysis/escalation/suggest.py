"""Picks the escalation that a study's stored calls speak for, in each of its dearest roles.

The pick is the best of hundreds, so its own figures flatter it. The estimate is therefore that of the picking: it is
done again on resamples of the datapoints, and each pick is measured on those that its resample left out (Tsamardinos,
Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions", 2018).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rolecast._analysis.effects import model_effects
from rolecast._analysis.escalation.paths import Outcome, Paths, Played
from rolecast._analysis.intervals import Scale
from rolecast._analysis.measurements import Floats, covering
from rolecast._analysis.phase import PhaseAnalysis
from rolecast._analysis.records import ComboResult, Difference
from rolecast._engine.domain.model_data import label_in
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.shared_roles import roles_in
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.snapshot import StudySnapshot

_ROLES = 3
_FEWEST_DATAPOINTS = 20
_MOST_DATAPOINTS = 2000
_MOST_TRIALS = 20_000
_RESAMPLES = 200
_WORTH_OF_THE_BILL = 0.05
"""Where the goal doesn't weigh cost: the share of the scores' range that the role's whole bill is worth."""


@dataclass(frozen=True)
class Suggestion:
    """An unmeasured escalation. Its figures are against `versus`, and allow for its having been picked."""

    role: str
    """The role that it is for."""
    drafts: tuple[str, ...]
    """The drafts' labels."""
    to: str
    """The strong model's label."""
    versus: str
    """The role's model in the combo that the verdict leaves."""
    score: Difference
    """Its score less that of `versus`."""
    cost_ratio: float
    """What the role would cost, as a share of its cost with `versus`."""
    escalated: float
    """The share of calls that would go to the strong model."""
    datapoints: int
    """Those that all of its models and `versus` were tried on."""
    rough: bool
    """Some of the replies that it compares came after different work by earlier roles."""
    add_as_written: tuple[str, ...] = ()
    """Other roles that the figures leave as written, and that need `AS_WRITTEN` among their models to measure it."""


class _Option(NamedTuple):
    drafts: tuple[int, ...]
    """None at all for a model alone."""
    to: int
    outcome: Outcome


def suggest(snapshot: StudySnapshot, search: PhaseAnalysis, leader: ComboResult) -> list[Suggestion]:
    """The escalations that are worth measuring as part of `leader`."""
    space, max_loss, lost = snapshot.space, snapshot.goal.max_loss, search.standings.losses.get(leader._key, 0.0)
    # What is left of the goal's `max_loss`, once the leader has had its share.
    allowance = None if max_loss is None else max(max_loss - max(lost, 0.0), 0.0)
    tried = {each.label for candidates in space.candidates for each in candidates}
    plain = {label for label in tried if "drafts" not in snapshot.models.get(label, {})} | {AS_WRITTEN.label}
    chosen = _labels(snapshot, leader._key)
    if chosen is None or len(snapshot.datapoints) < _FEWEST_DATAPOINTS:
        return []

    def cost(group: str) -> float:
        return sum(spent or 0.0 for called, spent in leader.role_costs.items() if covering(roles_in(group), called))

    dearest = [role for role in sorted(space.roles, key=cost, reverse=True)[:_ROLES] if chosen[role] in plain]
    most = min(_MOST_DATAPOINTS, len(snapshot.datapoints) * _MOST_TRIALS // max(len(snapshot.trials), 1))
    wanted = {point.id for point in snapshot.datapoints[: max(most, _FEWEST_DATAPOINTS)]}
    rows = [
        (row, labels)
        for row in snapshot.rows()
        if row.datapoint in wanted and not row.repeat and row.score is not None
        if (labels := _labels(snapshot, row.combo))
    ][:_MOST_TRIALS]
    trials = [snapshot.trials[row.index] for row, _ in rows]
    effects = model_effects(space, search.measurements) if len(space.roles) > 1 else {}
    found = []
    for role in dearest:
        played = (
            Played(labels[role], trial, _added(effects, labels, but=role), row.combo == leader._key)
            for trial, (row, labels) in zip(trials, rows, strict=True)
            if labels[role] in plain
        )
        paths = Paths.of(played, roles_in(role))
        if chosen[role] in paths.labels:
            versus = paths.labels.index(chosen[role])
            found.append(_best(role, paths, versus, search.scale, snapshot.goal.cost_weight, allowance))
    lacking = [
        role
        for role, candidates in zip(space.roles, space.candidates, strict=True)
        if chosen[role] not in {each.label for each in candidates}
    ]
    return [
        replace(each, add_as_written=tuple(role for role in lacking if role != each.role))
        for each in found
        if each and not _is_among(each, snapshot)
    ]


def _labels(snapshot: StudySnapshot, combo: Combo) -> dict[str, str] | None:
    """By role of the space. None for a contender."""
    if combo == BASELINE:
        return dict.fromkeys(snapshot.space.roles, AS_WRITTEN.label)
    return None if isinstance(combo, str) else snapshot.space.labels(combo)


def _added(effects: Mapping[str, Mapping[str, float]], labels: Mapping[str, str], but: str) -> dict[str, float]:
    return {role: effects.get(role, {}).get(label, 0.0) for role, label in labels.items() if role != but}


def _is_among(suggestion: Suggestion, snapshot: StudySnapshot) -> bool:
    labels = (each.label for each in snapshot.space.candidates[snapshot.space.roles.index(suggestion.role)])
    escalations = (data for each in labels if "drafts" in (data := snapshot.models.get(each, {})))
    members = ((set(map(label_in, data["drafts"])), label_in(data["to"])) for data in escalations)
    return (set(suggestion.drafts), suggestion.to) in members


def _options(paths: Paths) -> Iterator[_Option]:
    """Each model alone, and then each with one or two cheaper ones as its drafts, the better draft first."""
    alone = [paths.alone(model) for model in range(len(paths.labels))]
    yield from (_Option((), model, outcome) for model, outcome in enumerate(alone))
    costs, scores = ([np.nanmean(outcome[figure]) for outcome in alone] for figure in (1, 0))
    for to in range(len(alone)):
        cheaper = sorted((model for model in range(len(alone)) if costs[model] < costs[to]), key=lambda m: -scores[m])
        for drafts in (*itertools.combinations(cheaper, 1), *itertools.combinations(cheaper, 2)):
            if (outcome := paths.escalating(drafts, to)).escalated:
                yield _Option(drafts, to, outcome)


def _best(
    role: str, paths: Paths, versus: int, scale: Scale, cost_weight: float, allowance: float | None
) -> Suggestion | None:
    base = paths.alone(versus)
    called = base.costs > 0
    options = [each for each in _options(paths) if np.isfinite(each.outcome.scores[called]).sum() >= _FEWEST_DATAPOINTS]
    if not options or not (bill := float(np.nanmean(base.costs))):
        return None
    gaps = np.array([each.outcome.scores for each in options]) - base.scores
    known = np.isfinite(gaps)
    gaps, costs = np.where(known, gaps, 0.0), np.where(known, [each.outcome.costs for each in options], 0.0)
    bills = np.where(known, base.costs, 0.0)
    gains = gaps + (cost_weight or max(_WORTH_OF_THE_BILL * scale.span, allowance or 0.0) / bill) * (bills - costs)
    lowest = -np.inf if allowance is None else -allowance - 1e-9 * scale.span
    # An option that is known on few datapoints must lead by more.
    spread = np.array([scale.error(gap[seen]) for gap, seen in zip(gaps, known, strict=True)])

    def picks(weights: Floats) -> np.ndarray:
        sizes = np.maximum(weights @ known.T, 1)
        merits = np.where(weights @ gaps.T / sizes < lowest, -np.inf, weights @ gains.T / sizes - spread)
        return np.argmax(merits, axis=1)  # type: ignore[no-any-return]

    size = gaps.shape[1]
    best = int(picks(np.ones((1, size)))[0])
    drafts, to, outcome = options[best]
    if not drafts:
        return None
    draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _RESAMPLES).astype(float)
    picked, left_out = picks(draws), draws == 0

    def unseen(values: Floats) -> float:
        return float((values[picked] * left_out).sum() / max((known[picked] * left_out).sum(), 1))

    own = scale.difference(gaps[best][known[best]])
    luck = max(own.mean - unseen(gaps), 0.0)
    ratio = max(unseen(costs) / (unseen(bills) or bill), float(costs[best].sum() / (bills[best].sum() or bill)))
    if unseen(gains) <= 0 or own.mean - luck < lowest or (ratio >= 1 and not cost_weight):
        return None
    return Suggestion(
        role,
        tuple(paths.labels[draft] for draft in drafts),
        paths.labels[to],
        paths.labels[versus],
        Difference(own.mean - luck, (own.interval[0] - luck, own.interval[1] - luck)),
        ratio,
        outcome.escalated,
        int(known[best].sum()),
        bool(paths.borrowed[[*drafts, to, versus]][:, known[best]].any()),
    )
