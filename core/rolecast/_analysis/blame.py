"""Finds the role in which a combo lost to today's agent, from trials that differ in that role alone.

The replies are no evidence: two models seldom word one alike, so the first that differs is often harmless. Nor is one
trial with a role put back: its new wording gives every later role another chance. So a lost run is kept as it was up to
some role, from the cache, and today's models finish it. Bisection finds the role from which they no longer win.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from scipy import special

from rolecast._analysis.measurements import covering
from rolecast._analysis.proof import changed_roles
from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.records import BASELINE, Trial
from rolecast._engine.domain.selector import Combo
from rolecast._engine.store.snapshot import TrialRow

_MOST_LOSSES = 200
# The chance that luck alone names a role. With no wins, these take seven losses and five.
_CHANCE, _CHANCE_IF_CONFIRMED = 0.01, 0.035
_ENOUGH_IF_NO_WINS, _LEAST_SHARE = 3, 0.2


class Ablation(NamedTuple):
    """A run in which only some of a combo's changes were made."""

    datapoint: str
    repeat: int
    changes: dict[str, str]
    """Role to label. Every other role had today's model."""
    score: float
    replies: list[list[str]]
    """The role and digest of each reply, sorted. Empty without excerpts."""

    @classmethod
    def of(cls, trial: Trial, changes: dict[str, str]) -> Ablation:
        replies = sorted([trial.calls[excerpt.call].role, excerpt.digest] for excerpt in trial.excerpts)
        return cls(trial.datapoint, trial.repeat, changes, trial.score or 0.0, replies)

    def replied_as(self, other: Ablation, roles: list[str]) -> bool:
        ours, theirs = ([reply for reply in run.replies if covering(roles, reply[0])] for run in (self, other))
        return bool(self.replies) and ours == theirs


class Origin(NamedTuple):
    """The role to which the trials trace one loss."""

    role: str
    is_confirmed: bool
    """It is certain, or a second run with the role's new model lost too."""
    is_certain: bool
    """No other role's reply changed when it was put back, and no judge scored it, so luck had no part."""


class Culprits(NamedTuple):
    losses: dict[str, int]
    """For each role that the evidence names, how many losses were traced to it. The most come first."""
    examined: int
    by_datapoint: dict[str, str]
    """The role, for those losses that are very unlikely to be luck."""


class _Missing(Exception):
    """Carries the datapoint, the repeat and the changes of a trial that hasn't run."""


def explained(analysis: Analysis) -> ComboResult | None:
    """The combo whose losses are shown. If the leader is today's agent, the question is why nothing cheaper will do."""
    leader, todays, standings = analysis.leader, analysis.proof.todays, analysis.search.standings
    if leader is None or leader._key not in todays:
        return leader
    fair = standings.established.keys() - standings.thin - todays
    others = (combo for combo in analysis.combos if combo._key in fair)
    return next((combo for combo in others if combo.cost is not None and combo.cost < (leader.cost or 0.0)), leader)


class Blame:
    """One combo's losses to today's agent, on the datapoints that its verdict rests on, and the roles behind them."""

    def __init__(self, analysis: Analysis, combo: ComboResult) -> None:
        self._analysis, self._snapshot, self.combo = analysis, analysis.snapshot, combo
        self.gaps = self._gaps()
        """By datapoint's id, the combo's score less the baseline's."""
        self.losses = sorted((point for point, gap in self.gaps.items() if gap < 0), key=self.gaps.__getitem__)
        self.ablations = list(map(Ablation._make, self._snapshot.ablations))
        self._rows: defaultdict[str, list[TrialRow]] = defaultdict(list)
        for row in self._snapshot.rows():
            if row.score is not None and (row.combo in (combo._key, BASELINE) or self.gaps.get(row.datapoint, 0) < 0):
                self._rows[row.datapoint].append(row)
        self._changes: dict[Combo, dict[str, str]] = {BASELINE: {}}

    def _gaps(self) -> dict[str, float]:
        case, datapoints = self._analysis.case_of(self.combo), [*self._snapshot.datapoints, *self._snapshot.holdout]
        if case.baseline is None:
            return {}
        ours, theirs = case.pick.shared(case.baseline)
        gaps = case.pick.scores[ours] - case.baseline.scores[theirs]
        gaps[abs(gaps) <= 1e-9 * case.scale.span] = 0.0
        return {datapoints[at].id: gap for at, gap in zip(case.pick.datapoints[ours], gaps.tolist(), strict=True)}

    def run_of(self, key: Combo, point: str) -> tuple[Trial, list[float]]:
        """Of the combo or the baseline, with the scores of its repeats. The loser's worst meets the other's best."""
        repeats = [row for row in self._rows[point] if row.combo == key]
        scores = [row.score or 0.0 for row in repeats]
        lost = self.gaps[point] > 0 if key == BASELINE else self.gaps[point] < 0
        return self._snapshot.trials[repeats[scores.index(min(scores) if lost else max(scores))].index], scores

    def missing(self, most: int) -> list[tuple[str, int, dict[str, str]]]:
        """The datapoint, repeat and changes of the next trial that each of the `most` worst losses needs."""
        needed = []
        for point in self.losses[:most]:
            try:
                self._trace(point)
            except _Missing as trial:
                needed.append(trial.args)
        return needed

    def culprits(self) -> Culprits:
        origins, examined = {}, 0
        for place, point in enumerate(self.losses[:_MOST_LOSSES], 1):
            try:
                origin, examined = self._trace(point), place
            except _Missing:
                continue
            if origin:
                origins[point] = origin
        if not origins:
            return Culprits({}, examined, {})
        # Luck wins as often as it loses, and by as much. So the wins stand for the losses that may be luck.
        least = -self.gaps[self.losses[examined - 1]]
        wins, losses = (sum(sign * gap >= least for gap in self.gaps.values()) for sign in (1, -1))
        luck, named = wins * examined / losses, {}
        for role, traced in Counter(origin.role for origin in origins.values()).most_common():
            own = [origin for origin in origins.values() if origin.role == role]
            confirmed = sum(origin.is_confirmed for origin in own)
            is_enough = confirmed >= _ENOUGH_IF_NO_WINS or any(origin.is_certain for origin in own)
            is_plain = not wins and is_enough and traced >= _LEAST_SHARE * examined
            sign_test = special.betainc(traced, 1 + luck, 0.5)
            if is_plain or sign_test <= (_CHANCE_IF_CONFIRMED if confirmed == traced else _CHANCE):
                named[role] = traced
        sure = {
            point: origin.role
            for point, origin in origins.items()
            if origin.role in named and (origin.is_certain if wins else origin.is_confirmed)
        }
        return Culprits(named, examined, sure)

    def _trace(self, point: str) -> Origin | None:
        (trial, ours), (todays, theirs) = self.run_of(self.combo._key, point), self.run_of(BASELINE, point)
        changes = self.changes_of(self.combo._key)
        lost, halfway = Ablation.of(trial, changes), (sum(ours) / len(ours) + sum(theirs) / len(theirs)) / 2
        # A role that only looked up its model, or was still waiting when the run ended, has no call.
        callers = [*(call.role for call in trial.calls if not call.scoring), *trial.role_costs, trial.raised_in or ""]
        roles = list(dict.fromkeys(role for caller in callers if (role := covering(changes, caller))))
        if not roles:
            return None

        def run_with(kept: Iterable[str]) -> Ablation:
            made = {role: changes[role] for role in kept}
            return self._find(point, trial.repeat, made) if made else Ablation.of(todays, made)

        wins, loses = 0, len(roles)  # How many of the roles keep the combo's models.
        while loses - wins > 1:
            middle = (wins + loses) // 2
            wins, loses = (middle, loses) if run_with(roles[:middle]).score > halfway else (wins, middle)
        role, earlier = roles[wins], roles[:wins]
        put_back = run_with(other for other in roles if other != role)
        if put_back.score <= halfway:
            return None
        others = [caller for caller in callers if not covering([role], caller)]
        is_all_it_changed = put_back.replied_as(lost, others) and put_back.replies != lost.replies
        if is_all_it_changed and not self._snapshot.scorer_asks_a_model:
            return Origin(role, is_confirmed=True, is_certain=True)
        # In a loop, or with no cache, the earlier roles replied afresh, and the mistake may have been one of theirs.
        if earlier and not run_with(earlier).replied_as(lost, earlier) and run_with([role]).score > halfway:
            return None
        is_confirmed = loses < len(roles) or (bool(earlier) and run_with([role]).score <= halfway)
        return Origin(role, is_confirmed, is_certain=False)

    def _find(self, point: str, repeat: int, changes: dict[str, str]) -> Ablation:
        for ablation in self.ablations:
            if ablation[:3] == (point, repeat, changes):
                return ablation
        for row in self._rows[point]:
            is_known = row.repeat == repeat and row.combo in self._analysis.search.measurements
            if is_known and self.changes_of(row.combo) == changes:
                return Ablation.of(self._snapshot.trials[row.index], changes)
        raise _Missing(point, repeat, changes)

    def changes_of(self, key: Combo) -> dict[str, str]:
        """By role, the labels in which a combo differs from today's agent."""
        if key not in self._changes:
            labels = self._analysis.search.result(key).combo
            changed = changed_roles(self._snapshot, labels, self._analysis.proof.case(key))
            self._changes[key] = {role: labels[role] for role in changed}
        return self._changes[key]
