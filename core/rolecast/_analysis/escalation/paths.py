"""What each model did in one role, datapoint by datapoint, and what an escalation among them would have done."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from rolecast._analysis.measurements import Floats, Ints, covering
from rolecast._engine.domain.records import Call, Trial
from rolecast._engine.domain.shared_roles import roles_in

_MOST_MODELS = 12
_MOST_STEPS = 32
_ENDED, _FLAWED = 0, -1


class Played(NamedTuple):
    """A trial, as one role's."""

    label: str
    trial: Trial
    added: Mapping[str, float]
    """By other role, what its model is known to add to the score."""
    leads: bool = False
    """It is of the combo that an escalation would be part of."""


class _Run(NamedTuple):
    score: float
    steps: list[Call]
    leads: bool
    alone: bool
    """No other role made a call, so the score is all this one's."""

    @property
    def actions(self) -> list[str | None]:
        return [call.reading and call.reading.action for call in self.steps]


_Cells: TypeAlias = dict[str, list[_Run]]
"""By model, its runs on one datapoint after the same actions of the other roles."""


class Outcome(NamedTuple):
    """What a model or an escalation would score and cost, by datapoint. NaN where one of the models has no trial."""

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
    borrowed: Ints
    """1 where the model's trial came after other actions of the earlier roles."""

    @classmethod
    def of(cls, played: Iterable[Played], roles: Sequence[str]) -> Paths:
        """Replies compare best where the role was asked the same. A model with no such trial borrows another."""
        met: dict[str, dict[object, _Cells]] = defaultdict(dict)
        for each in played:
            calls = [call for call in each.trial.calls if call.kind == "chat" and not call.scoring]
            if any(call.cost is None or not (call.reading or call.error or call.escalation) for call in calls):
                continue
            own = [at for at, call in enumerate(calls) if covering(roles, call.role)]
            # An attempt that was retried is no step, and one that ended the trial is.
            steps = [calls[at] for at in own if calls[at].reading or at == len(calls) - 1]
            earlier = calls[: min(own, default=len(calls))]
            # The earlier roles' part in the score shows in this role's replies, so it mustn't be taken off again.
            began = [call.role for call in earlier]
            later = (
                gain for other, gain in each.added.items() if not any(covering(roles_in(other), role) for role in began)
            )
            run = _Run((each.trial.score or 0.0) - sum(later), steps, each.leads, len(own) == len(calls))
            before = frozenset((call.role, call.reading.action) for call in earlier if call.reading)
            met[each.trial.datapoint].setdefault(before, {}).setdefault(each.label, []).append(run)
        return cls._from_cells([_levelled(sorted(contexts.values(), key=_rank)) for contexts in met.values()])

    @classmethod
    def _from_cells(cls, ranked: Sequence[Sequence[_Cells]]) -> Paths:
        columns = [ChainMap(first, *filter(_was_reached, others)) for first, *others in ranked]
        labels = sorted(
            label for label, _ in Counter(each for cells in columns for each in cells).most_common(_MOST_MODELS)
        )
        longest = max((len(runs[0].steps) for cells in columns for runs in cells.values()), default=0)
        shape = (len(labels), len(columns), min(max(longest, 1), _MOST_STEPS))
        scores, costs, actions = np.full(shape[:2], np.nan), np.zeros(shape), np.full(shape, _ENDED)
        numbers: dict[str, int] = {}
        borrowed = np.zeros(shape[:2], dtype=int)
        for column, (cells, (first, *_)) in enumerate(zip(columns, ranked, strict=True)):
            if not _was_reached(first):  # Then its model makes no difference.
                scores[:, column] = next(iter(first.values()))[0].score
                continue
            for row, label in enumerate(labels):
                if runs := cells.get(label):
                    borrowed[row, column] = label not in first
                    scores[row, column] = sum(run.score for run in runs) / len(runs)
                    for step, call in enumerate(runs[0].steps):
                        place, read = (row, column, min(step, shape[2] - 1)), call.reading
                        costs[place] += call.cost or 0.0
                        sound = read and not (read.flaw or call.cut_off)
                        actions[place] = (
                            numbers.setdefault(read.action, len(numbers) + 1) if read and sound else _FLAWED
                        )
        return cls(labels, scores, costs, actions, borrowed)

    def alone(self, model: int) -> Outcome:
        return Outcome(self.scores[model], np.where(np.isnan(self.scores[model]), np.nan, self.costs[model].sum(1)))

    def escalating(self, drafts: Sequence[int], to: int) -> Outcome:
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
        return Outcome(np.where(known, scores, np.nan), np.where(known, costs, np.nan), rate)


def _was_reached(cells: _Cells) -> bool:
    return any(run.steps for runs in cells.values() for run in runs)


def _levelled(ranked: list[_Cells]) -> list[_Cells]:
    """A run that did all that the leader's did gets its score, as any difference came from the other roles."""
    leader = next((run for runs in ranked[0].values() for run in runs if run.leads), None)
    if leader is None or not all(leader.actions):  # Words in place of a tool call weren't compared.
        return ranked

    def level(run: _Run) -> _Run:
        return run._replace(score=leader.score) if run.actions == leader.actions and not run.alone else run

    return [{label: list(map(level, runs)) for label, runs in cells.items()} for cells in ranked]


def _rank(cells: _Cells) -> tuple[bool, int]:
    """The leader's first, or a lucky start to another trial would pass for the drafts' merit. Then the fullest."""
    return not any(run.leads for runs in cells.values() for run in runs), -len(cells)
