"""How often escalations asked their strong model, and which ones would pay."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from rolecast._analysis.measurements import Floats, Ints, Scale, covering
from rolecast._analysis.phase import PhaseAnalysis
from rolecast._analysis.records import ComboResult, Difference, Suggestion
from rolecast._engine.domain.models import AS_WRITTEN, label_in, members_data
from rolecast._engine.domain.records import BASELINE, Call, Trial
from rolecast._engine.domain.selector import Combo, roles_in
from rolecast._engine.store.snapshot import StudySnapshot

Reasons: TypeAlias = dict[tuple[str, str], Counter[str | None]]
"""By role and label, how many calls escalated for each reason, and under None how many didn't."""

_MOST_MODELS = 12
_MOST_STEPS = 32
_ENDED, _FLAWED = 0, -1

_ROLES = 3
_FEWEST_DATAPOINTS = 20
_MOST_DATAPOINTS = 2000
_MOST_TRIALS = 20_000
_RESAMPLES = 200
_WORTH_OF_THE_BILL = 0.05
"""Where the goal doesn't weigh cost: the share of the scores' range that the role's whole bill is worth."""


@dataclass(frozen=True)
class EscalationRate:
    """One `Escalate` in one role, over all the trials that had it there."""

    role: str
    """The role that it played."""
    label: str
    """The `Escalate`'s own."""
    drafts: tuple[str, ...]
    """The drafts' labels."""
    to: str
    """The strong model's label."""
    calls: int
    """The agent's own, each of which may have been several to models."""
    escalated: int
    """How many of `calls` went to the strong model."""
    reasons: dict[str, int]
    """How many did so for each reason, the commonest first."""


def counts_by_combo(snapshot: StudySnapshot) -> dict[Combo, Reasons]:
    labels = {label for label, data in snapshot.models.items() if "drafts" in data}
    counts: dict[Combo, Reasons] = {}
    for row in snapshot.rows() if labels else ():
        combo = snapshot.contenders.get(row.combo) if isinstance(row.combo, str) else snapshot.space.labels(row.combo)
        if combo is None or labels.isdisjoint(combo.values()):
            continue
        trial, steps = snapshot.trials[row.index], dict[tuple[str, int], str | None]()
        for call in trial.calls:
            if call.escalation and trial.combo.get(call.role) in labels:
                step = call.role, call.escalation.step
                steps[step] = call.escalation.reason or steps.get(step)
        for (role, _), reason in steps.items():
            counts.setdefault(row.combo, {}).setdefault((role, trial.combo[role]), Counter())[reason] += 1
    return counts


def tally(snapshot: StudySnapshot, combos: Iterable[Reasons]) -> list[EscalationRate]:
    """Over these combos together."""
    total: Reasons = defaultdict(Counter)
    for counts in combos:
        for place, seen in counts.items():
            total[place] += seen
    rates = []
    for (role, label), seen in sorted(total.items()):
        *drafts, to = map(label_in, members_data(snapshot.models[label]))
        reasons = {reason: times for reason, times in seen.most_common() if reason}
        rates.append(EscalationRate(role, label, tuple(drafts), to, seen.total(), sum(reasons.values()), reasons))
    return rates


class RoleRun(NamedTuple):
    """One role's part in one trial."""

    score: float
    steps: list[Call]
    before: frozenset[tuple[str, str]]
    """What other roles had done by the time of its first call."""
    changed: int
    """How many other roles had another model than in the leader, the combo that an escalation would be part of."""

    @classmethod
    def of(cls, trial: Trial, roles: Sequence[str], changed: int) -> RoleRun | None:
        """None if one of the trial's calls wasn't priced or read."""
        calls = [call for call in trial.calls if call.kind == "chat" and not call.scoring]
        if any(call.cost is None or not (call.reading or call.error or call.escalation) for call in calls):
            return None
        own = [at for at, call in enumerate(calls) if covering(roles, call.role)]
        # An attempt that was retried is no step, and one that ended the trial is.
        steps = [calls[at] for at in own if calls[at].reading or at == len(calls) - 1]
        before = frozenset((call.role, call.reading.action) for call in calls[: min(own, default=0)] if call.reading)
        return cls(trial.score or 0.0, steps, before, changed)

    @property
    def actions(self) -> list[str | None]:
        return [call.reading and call.reading.action for call in self.steps]


def comparable(by_model: Mapping[str, Sequence[RoleRun]], leading_model: str) -> dict[str, RoleRun]:
    """Of each model's runs on one datapoint, the one that took place in the setting most like the leader's."""
    leader = min(by_model[leading_model], key=lambda run: run.changed)
    if not leader.steps:  # The role wasn't reached, so its model makes no difference.
        return dict.fromkeys(by_model, leader)
    chosen = {}
    for label, runs in by_model.items():
        if reached := [run for run in runs if run.steps]:
            run = min(reached, key=lambda run: (run.before != leader.before, run.changed))
            # If it did all that the leader's model did, any difference in score came from the other roles.
            # An empty action stands for words in place of a tool call, which weren't compared.
            alike = run.changed and all(run.actions) and run.actions == leader.actions
            chosen[label] = run._replace(score=leader.score) if alike else run
    return chosen


class Projection(NamedTuple):
    """What a model or an escalation would score and cost, by datapoint. NaN where one of the models has no trial."""

    drafts: Sequence[int]
    """None at all for a model alone."""
    to: int
    scores: Floats
    costs: Floats
    escalated: float = 0.0
    """The share of calls."""


@dataclass(frozen=True)
class Paths:
    """What each model did in one role. The arrays go by model, datapoint and step."""

    labels: list[str]
    scores: Floats
    costs: Floats
    actions: Ints
    changed: Ints
    """As for a `RoleRun`."""

    @classmethod
    def of(cls, datapoints: Sequence[Mapping[str, RoleRun]]) -> Paths:
        """Each of `datapoints` has a run for each model that was tried on it."""
        tried = Counter(label for runs in datapoints for label in runs)
        labels = sorted(label for label, _ in tried.most_common(_MOST_MODELS))
        longest = max((len(run.steps) for runs in datapoints for run in runs.values()), default=0)
        shape = (len(labels), len(datapoints), min(max(longest, 1), _MOST_STEPS))
        scores, changed = np.full(shape[:2], np.nan), np.zeros(shape[:2], dtype=int)
        costs, actions = np.zeros(shape), np.full(shape, _ENDED)
        numbers: dict[str, int] = {}
        for row, column in np.ndindex(shape[:2]):
            if run := datapoints[column].get(labels[row]):
                scores[row, column], changed[row, column] = run.score, run.changed
                for step, call in enumerate(run.steps):
                    place, read = (row, column, min(step, shape[2] - 1)), call.reading
                    costs[place] += call.cost or 0.0
                    sound = read and not (read.flaw or call.cut_off)
                    actions[place] = numbers.setdefault(read.action, len(numbers) + 1) if read and sound else _FLAWED
        return cls(labels, scores, costs, actions, changed)

    def alone(self, model: int) -> Projection:
        scores = self.scores[model]
        return Projection((), model, scores, np.where(np.isnan(scores), np.nan, self.costs[model].sum(1)))

    def escalating(self, drafts: Sequence[int], to: int) -> Projection:
        """Exact for a role that makes one call.

        In a longer run, the drafts' trials hold until the first doubt. From there the run is taken to go as the strong
        model's did, with each later step drafted, and escalated as often as the steps that are known.
        """
        first, rows = self.actions[drafts[0]], list(drafts)
        known = ~np.isnan(self.scores[[*rows, to]]).any(axis=0)
        doubts = ((self.actions[rows] != first) | (self.actions[rows] == _FLAWED)).any(axis=0)
        doubted, steps = doubts.any(axis=1), np.arange(first.shape[1])
        drafted = np.where(doubted, doubts.argmax(axis=1) + 1, (first != _ENDED).sum(axis=1))
        rate = float(doubted[known].sum() / max(drafted[known].sum(), 1))
        drafts_cost = (self.costs[rows].sum(axis=0) * (steps < drafted[:, None])).sum(axis=1)
        strong_steps = (self.actions[to] != _ENDED).sum(axis=1)
        at_doubt = self.costs[to][np.arange(len(first)), np.maximum(np.minimum(drafted, strong_steps) - 1, 0)]
        later = (self.costs[to] * (steps >= drafted[:, None])).sum(axis=1)
        # Later steps have longer prompts, which make a draft dearer as they do the strong model.
        until_doubt = self.costs[to].sum(axis=1) - later
        relative = np.divide(drafts_cost, until_doubt, out=np.zeros(len(first)), where=until_doubt > 0)
        costs = drafts_cost + doubted * (at_doubt + later * (rate + relative))
        scores = np.where(doubted, self.scores[to], self.scores[drafts[0]])
        return Projection(drafts, to, np.where(known, scores, np.nan), np.where(known, costs, np.nan), rate)


def suggest(snapshot: StudySnapshot, search: PhaseAnalysis, leader: ComboResult) -> list[Suggestion]:
    """The escalations that the stored calls speak for, in the dearest roles of `leader`.

    A pick is the best of hundreds, so its own figures flatter it. The estimate is therefore that of the picking: it is
    done again on resamples of the datapoints, and each pick is measured on those that its resample left out
    (Tsamardinos, Greasidou and Borboudakis, "Bootstrapping the out-of-sample predictions", 2018).
    """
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
        (row.index, labels)
        for row in snapshot.rows()
        if row.datapoint in wanted and not row.repeat and row.score is not None
        if (labels := _labels(snapshot, row.combo))
    ][:_MOST_TRIALS]
    trials = [(snapshot.trials[index], labels) for index, labels in rows]
    found = []
    for role in dearest:
        paths = _paths(role, [(trial, labels) for trial, labels in trials if labels[role] in plain], chosen)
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


def _paths(role: str, trials: Iterable[tuple[Trial, Mapping[str, str]]], leader: Mapping[str, str]) -> Paths:
    """Each trial comes with its combo, which like `leader` maps roles to labels."""
    by_datapoint: dict[str, dict[str, list[RoleRun]]] = defaultdict(dict)
    for trial, labels in trials:
        changed = sum(label != leader[other] for other, label in labels.items() if other != role)
        if run := RoleRun.of(trial, roles_in(role), changed):
            by_datapoint[trial.datapoint].setdefault(labels[role], []).append(run)
    return Paths.of([comparable(runs, leader[role]) for runs in by_datapoint.values() if leader[role] in runs])


def _is_among(suggestion: Suggestion, snapshot: StudySnapshot) -> bool:
    labels = (each.label for each in snapshot.space.candidates[snapshot.space.roles.index(suggestion.role)])
    escalations = (data for each in labels if "drafts" in (data := snapshot.models.get(each, {})))
    members = ((set(map(label_in, data["drafts"])), label_in(data["to"])) for data in escalations)
    return (set(suggestion.drafts), suggestion.to) in members


def _options(paths: Paths) -> Iterator[Projection]:
    """Each model alone, and then each with one or two cheaper ones as its drafts, the better draft first."""
    alone = [paths.alone(model) for model in range(len(paths.labels))]
    yield from alone
    costs, scores = [np.nanmean(each.costs) for each in alone], [np.nanmean(each.scores) for each in alone]
    for to in range(len(alone)):
        cheaper = sorted((model for model in range(len(alone)) if costs[model] < costs[to]), key=lambda m: -scores[m])
        for drafts in (*itertools.combinations(cheaper, 1), *itertools.combinations(cheaper, 2)):
            if (projection := paths.escalating(drafts, to)).escalated:
                yield projection


def _best(
    role: str, paths: Paths, versus: int, scale: Scale, cost_weight: float, allowance: float | None
) -> Suggestion | None:
    base = paths.alone(versus)
    called = base.costs > 0
    options = [each for each in _options(paths) if np.isfinite(each.scores[called]).sum() >= _FEWEST_DATAPOINTS]
    if not options or not (bill := float(np.nanmean(base.costs))):
        return None
    gaps = np.array([each.scores for each in options]) - base.scores
    known = np.isfinite(gaps)
    gaps, costs = np.where(known, gaps, 0.0), np.where(known, [each.costs for each in options], 0.0)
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
    drafts, to = options[best].drafts, options[best].to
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
        options[best].escalated,
        int(known[best].sum()),
        bool(paths.changed[[*drafts, to, versus]][:, known[best]].any()),
    )
