"""The figures of one phase of a study, each worked out when it is first asked for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from rolecast._analysis.intervals import Scale, comparison
from rolecast._analysis.measurements import Measurements, role_costs
from rolecast._analysis.records import ComboResult, Comparison, Difference
from rolecast._analysis.standings import Standings
from rolecast._analysis.winners_curse import WinnersCurse
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.shared_roles import by_role
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.snapshot import StudySnapshot

_NEARLY = 0.03
"""The share of the scores' span that a combo may lose and be nearly as good, unless the goal tolerates more."""


class PhaseAnalysis:
    """Ranks and compares the combos of the search, or of the holdout."""

    def __init__(
        self, snapshot: StudySnapshot, measurements: Mapping[Combo, Measurements], scale: Scale, *, contest: bool = True
    ) -> None:
        """Without a `contest`, as on the holdout, no winner is picked and so none is flattered."""
        self._snapshot, self.measurements, self.scale = snapshot, measurements, scale
        self.standings = Standings(measurements if contest else {}, snapshot.goal, scale)
        self.entrants = self.standings.entrants
        self.winner = self.standings.winner(snapshot.recommended)
        self.leader = self.standings.closest() if self.winner is None else self.winner
        """The winner, or else the combo that came closest to the goal."""
        self._results: dict[Combo, ComboResult] = {}
        self.keys: dict[ComboResult, Combo] = {}
        """Of the results handed out so far."""

    @cached_property
    def curse(self) -> WinnersCurse:
        # A combo with a trial or two was in no position to win, however it did on them.
        contenders = {*self.standings.established, self.leader}
        field = {key: measured for key, measured in self.entrants.items() if key in contenders}
        return WinnersCurse(self.leader, field, self._snapshot.goal, self.scale, len(self._snapshot.datapoints))

    def find(self, key: Combo | None) -> ComboResult | None:
        return self.result(key) if key is not None and key in self.measurements else None

    def result(self, key: Combo) -> ComboResult:
        if key not in self._results:
            result = self._results[key] = self._summarise(key, self.measurements[key])
            self.keys[result] = key
        return self._results[key]

    def measurements_of(self, combo: ComboResult) -> Measurements:
        return self.measurements[combo._key]

    def _summarise(self, key: Combo, measured: Measurements) -> ComboResult:
        combo, score, cost = self._labels(key), measured.score, measured.cost
        interval = self.curse.interval(key, measured) if len(measured) else None
        return ComboResult(
            combo=combo,
            name=key if isinstance(key, str) else None,
            score=score if interval else None,
            estimate=max(interval[0], score - self.curse.overestimate(key)) if interval else None,
            interval=interval,
            cost=cost,
            latency=measured.latency if interval else None,
            cost_per_success=cost / score if cost is not None and self.scale.is_unit and score > 0 else None,
            role_costs=role_costs(combo, measured),
            # A trial that failed may have ended before the role's turn came.
            uncalled=tuple(role for role in combo if role not in measured.role_costs)
            if not measured.never_worked
            else (),
            datapoints=len(measured),
            trials=measured.trials,
            failures=measured.failures,
            unavailable=measured.unavailable,
            _key=key,
            unread=measured.unread,
            unsure=measured.unsure,
        )

    def _labels(self, key: Combo) -> dict[str, str]:
        if isinstance(key, tuple):
            return by_role(self._snapshot.space.labels(key))
        return dict(self._snapshot.baseline_models if key == BASELINE else self._snapshot.contenders.get(key) or {})

    def ranking(self) -> list[Combo]:
        keys = (key for key in self.measurements if key != BASELINE)
        return sorted(keys, key=lambda key: (key != self.winner, self.standings.rank(key)))

    def compare(self, first: Combo, second: Combo) -> Comparison | None:
        one, other = self.measurements[first], self.measurements[second]
        mine, theirs = one.shared(other)
        if len(mine) < 2:
            return None
        gaps, tails = one.scores[mine] - other.scores[theirs], map(self.curse.tail, (first, second))
        return comparison(self.scale.difference(gaps, *tails), one.on(mine), other.on(theirs))

    @cached_property
    def _gaps(self) -> dict[Combo, Difference | None]:
        """Each other entrant's score minus the winner's, or None where they share too few datapoints."""
        others = (key for key in self.ranking() if key in self.entrants and key != self.winner)
        if self.winner is None:
            return {}
        return {key: found.score if (found := self.compare(key, self.winner)) else None for key in others}

    def ties(self) -> list[Combo]:
        return [key for key, gap in self._gaps.items() if gap is None or gap.interval[0] <= 0 <= gap.interval[1]]

    def bargain(self) -> Combo | None:
        if self.winner is None or not (ceiling := self.measurements[self.winner].cost):
            return None
        goal, established = self._snapshot.goal, self.standings.established
        margin = max(goal.tolerance, _NEARLY * self.scale.span) * (1 + 1e-9)
        lead = self.standings.doubt(self.winner)
        costs = {
            key: cost
            for key, gap in self._gaps.items()
            if key in established and gap is not None and not self.standings.shortfall(key)
            if gap.mean - max(0.0, self.standings.doubt(key) - lead) >= -margin
            if (cost := established[key].cost) is not None and cost < ceiling and not math.isclose(cost, ceiling)
        }
        return min(costs, key=costs.__getitem__, default=None)

    def neighbours(self, combo: Combo) -> dict[str, list[Measurements]]:
        """By role of the space, the entrants that differ from the combo in that role alone."""
        if isinstance(combo, str):
            return {}
        found: dict[str, list[Measurements]] = {role: [] for role in self._snapshot.space.roles}
        for key, measured in self.entrants.items():
            if isinstance(key, tuple):
                changed = [role for role, one, other in zip(found, key, combo, strict=True) if one != other]
                if len(changed) == 1:
                    found[changed[0]].append(measured)
        return found

    def contributions(self) -> dict[str, Difference]:
        if self.winner is None:
            return {}
        best, tail = self.measurements[self.winner], self.curse.tail(self.winner)
        leads = {role: self._lead(best, others, tail) for role, others in self.neighbours(self.winner).items()}
        return {role: lead for role, lead in leads.items() if lead}

    def _lead(self, best: Measurements, others: list[Measurements], tail: float) -> Difference | None:
        """The mean of the paired leads over `others`, each counting alike however long the search kept it."""
        pairs = [(other, *best.shared(other)) for other in others]
        leads = [(mine, best.scores[mine] - other.scores[theirs]) for other, mine, theirs in pairs if len(mine) > 1]
        if not leads:
            return None
        # What each datapoint adds to the mean's error, scaled so that the spread of these values gives that error.
        influence = np.zeros(len(best))
        for mine, gaps in leads:
            influence[mine] += (gaps - gaps.mean()) / math.sqrt(len(gaps) * (len(gaps) - 1)) / len(leads)
        used = np.unique(np.concatenate([mine for mine, _ in leads]))
        mean = np.mean([gaps.mean() for _, gaps in leads])
        return self.scale.difference(mean + influence[used] * len(used), tail)
