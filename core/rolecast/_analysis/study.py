"""All that a study shows, with the verdict: whether the evidence says to move from the baseline."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from rolecast._analysis.doubts import in_question, no_signal
from rolecast._analysis.escalation import EscalationRate, Reasons, counts_by_combo, suggest, tally
from rolecast._analysis.measurements import Measurements, Scale, comparison, gather, plain_difference
from rolecast._analysis.phase import FEWEST, PhaseAnalysis
from rolecast._analysis.records import ComboResult, Comparison, Difference, Holdout, Suggestion, Verdict
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE, Phase
from rolecast._engine.domain.selector import Combo, Goal
from rolecast._engine.store.snapshot import StudySnapshot

SURELY, PROBABLY, ON_AVERAGE, PLAUSIBLY, POSSIBLY = 1.0, 0.5, 0.0, -0.5, -1.0
_ROUNDING = 1e-9
_NOTICEABLE = 0.05
"""Seconds. A smaller saving may be the machine's, such as a cold start that only the baseline's first runs met."""

Ground: TypeAlias = Literal["blind", "no pick", "failed", "unchanged", "too few", "no baseline", "evidence"]
_MOST_TO_SETTLE = 20_000
"""Datapoints."""


@dataclass(frozen=True)
class Case:
    """The evidence for one combo against the baseline, and which claims it bears out.

    Each claim is tested with some `doubt`, which says where in their intervals the figures are read: 1 at the end that
    is worst for the claim, 0 at their means, and -1 at the other end. A verdict needs all of its claims to hold, so
    testing each at 95% gives 95% for the whole (an intersection-union test).
    """

    goal: Goal
    unlabelled: bool
    phase: PhaseAnalysis
    key: Combo
    pick: Measurements
    baseline: Measurements | None

    @classmethod
    def of(cls, snapshot: StudySnapshot, phase: PhaseAnalysis, key: Combo) -> Case:
        measurements = phase.measurements
        return cls(snapshot.goal, snapshot.unlabelled, phase, key, measurements[key], measurements.get(BASELINE))

    def joined(self, other: Case, offset: int) -> Case:
        baseline = self.baseline
        if baseline and other.baseline:
            baseline = baseline.joined(other.baseline, offset)
        return replace(self, pick=self.pick.joined(other.pick, offset), baseline=baseline)

    def enlarged(self, times: int) -> Case:
        """With so many times the shared datapoints, on which the pick does as before, or as well as the baseline."""
        assert self.pair
        ours, theirs = self.pair
        rows = np.arange(times * len(ours))
        ours, theirs = (replace(each.on(rows % len(each)), datapoints=rows, holes=rows[:0]) for each in self.pair)
        ours = replace(ours, scores=ours.scores + max(0.0, theirs.score - ours.score))
        return replace(self, pick=ours, baseline=theirs)

    @cached_property
    def pair(self) -> tuple[Measurements, Measurements] | None:
        """The pick and the baseline on the datapoints that both were scored on, if there are two."""
        if self.baseline is None:
            return None
        mine, theirs = self.pick.shared(self.baseline)
        return (self.pick.on(mine), self.baseline.on(theirs)) if len(mine) > 1 else None

    @cached_property
    def gap(self) -> Comparison | None:
        if self.pair is None:
            return None
        (ours, theirs), curse = self.pair, self.phase.curse
        score = self.phase.scale.strict_difference(ours.scores, theirs.scores, curse.tail(self.key))
        low, high = score.interval
        score = Difference(score.mean, (max(low, min(self._unpaired_floor(), score.mean)), high))
        return comparison(score, ours, theirs, curse.saving_tail)

    def _unpaired_floor(self) -> float:
        """The pick at its worst less the baseline at its best, which says more if the baseline seldom ran."""
        assert self.baseline and self.pair
        if len(self.pick.holes) or len(self.pick) == len(self.pair[0]):
            return -np.inf
        return self.phase.curse.interval(self.key, self.pick)[0] - self.phase.scale.interval(self.baseline.scores)[1]

    @cached_property
    def missed(self) -> int:
        """The datapoints on which the pick was unavailable and the baseline wasn't."""
        return int(np.isin(self.pick.holes, self.baseline.datapoints).sum()) if self.baseline else 0

    @property
    def dearer(self) -> bool:
        """Also where a price is unknown."""
        return self.gap is None or self.gap.cost is None or round(self.gap.cost.mean, 14) > 0

    def holds(self, doubt: float) -> bool:
        """Whether the pick meets the goal, and serves it better than the baseline does."""
        return self.meets_goal(doubt) and (
            bool(self.baseline_misses(doubt)) or self.leads(doubt) or (self.keeps_up(doubt) and self.saves(doubt))
        )

    def meets_goal(self, doubt: float) -> bool:
        return not self.misses(doubt) and (self.goal.max_loss is None or self.gap is None or self.keeps_up(doubt))

    def misses(self, doubt: float) -> list[str]:
        """The limits that the pick isn't shown to meet."""
        return self._broken(self.key, self.pick, doubt)

    def baseline_misses(self, doubt: float) -> list[str]:
        return self._broken(BASELINE, self.baseline, -doubt) if self.baseline else []

    def leads(self, doubt: float, by: float | None = None) -> bool:
        """By more than the tolerance, unless `by` is given. Under `max_loss` no lead is a reason to change."""
        lead = self.goal.tolerance if by is None else by
        return self.goal.max_loss is None and self._gain(doubt) > lead + _ROUNDING * self.phase.scale.span

    def keeps_up(self, doubt: float, markdown: float = 0.0) -> bool:
        allowed = self.goal.max_loss or self.goal.tolerance
        return self._gain(doubt) - markdown >= -allowed - _ROUNDING * self.phase.scale.span

    @property
    def luck(self) -> float:
        """What the mean difference in score owes to the pick among many: nothing, if the two never differed."""
        assert self.pair
        gaps = self.pair[0].scores - self.pair[1].scores
        return min(self.phase.curse.overestimate(self.key), float(gaps.std() / np.sqrt(len(gaps))))

    def saves(self, doubt: float) -> bool:
        """Money, or else time at no more money."""
        assert self.gap
        if self.gap.cost is None:
            return False
        extra = round(_most(self.gap.cost, doubt), 14)
        return extra < 0 or (extra == 0 and _most(self.gap.latency, doubt) < -_NOTICEABLE)

    def least_change(self, doubt: float) -> float:
        """In score. With doubt, the pick is taken to have done badly wherever it was unavailable."""
        assert self.gap
        share = max(doubt, 0.0) * self.missed / (self.missed + self.gap.datapoints)
        return (1 - share) * _least(self.gap.score, doubt) - share * self.phase.scale.span

    def _gain(self, doubt: float) -> float:
        assert self.gap
        score, goal = self.least_change(doubt), self.goal
        if self.unlabelled:  # To agree with the baseline more than it does with itself is to be steadier, not better.
            score = min(score, 0.0)
        cost = _most(self.gap.cost, doubt) if self.gap.cost else 0.0
        return score - goal.cost_weight * cost - goal.latency_weight * _most(self.gap.latency, doubt)

    def _broken(self, key: Combo, measured: Measurements, doubt: float) -> list[str]:
        goal, curse, broken = self.goal, self.phase.curse, []
        if goal.min_score is not None:
            score = _least(Difference(measured.score, curse.interval(key, measured)), doubt)
            share = max(doubt, 0.0) * len(measured.holes) / (len(measured.holes) + len(measured))
            if score - share * (score - goal.failure_score) < goal.min_score - _ROUNDING * abs(goal.min_score):
                broken.append("min_score")
        for name, values in (("max_cost", measured.costs), ("max_latency", measured.latencies)):
            if (limit := getattr(goal, name)) is not None:
                most = _most(plain_difference(values, curse.saving_tail), doubt) if len(values) > 1 else values[0]
                # An unknown cost shows neither that the pick meets the limit nor that the baseline misses it.
                if key != BASELINE if np.isnan(most) else most > limit * (1 + _ROUNDING):
                    broken.append(name)
        return broken


def _least(figure: Difference, doubt: float) -> float:
    return figure.mean + abs(doubt) * (figure.interval[doubt < 0] - figure.mean)


def _most(figure: Difference, doubt: float) -> float:
    return _least(figure, -doubt)


@dataclass(frozen=True)
class Advice:
    """A verdict, and what it rests on."""

    verdict: Verdict
    ground: Ground
    keep_baseline: bool
    """Also true without a verdict, where there is a baseline to stay with."""
    case: Case | None = None
    """The search's datapoints and the holdout's together."""
    held_out: Case | None = None
    holdout_disagrees: bool = False

    def datapoints_to_settle(self) -> int | None:
        """About how many more that the pick shares with the baseline would make it a switch, if it is as it seems."""
        if self.case is None or self.case.gap is None:
            return None
        times, shared = 2, self.case.gap.datapoints
        while times * shared <= _MOST_TO_SETTLE:
            if self.case.enlarged(times).holds(SURELY):
                return (times - 1) * shared
            times += 1 + times // 5
        return None


def advise(snapshot: StudySnapshot, search: PhaseAnalysis, holdout: PhaseAnalysis, pick: ComboResult | None) -> Advice:
    baseline = search.measurements.get(BASELINE)
    measured = baseline is not None and baseline.can_win
    works = baseline is not None and measured and not baseline.never_worked
    serves = baseline is not None and works and not snapshot.goal.shortfall(baseline)
    if snapshot.blind_spots:
        return Advice("none", "blind", True)
    if pick is None or pick._never_worked:
        return Advice("keep" if serves else "none", "no pick" if pick is None else "failed", serves)
    key = pick._key
    case, held_out = Case.of(snapshot, search, key), None
    if pick.combo and not changed_roles(snapshot, pick, case):
        return Advice("keep", "unchanged", True, case)
    if holdout.measurements.get(key):
        held_out = Case.of(snapshot, holdout, key)
        case = case.joined(held_out, len(snapshot.datapoints))
    if not measured:
        case = replace(case, baseline=None)
    if (len(case.pick) if not measured else case.gap.datapoints if case.gap else 0) < FEWEST:
        return Advice("none", "too few", serves, case)

    def disagrees(doubt: float) -> bool:
        if held_out is None:
            return False
        return not (held_out.holds(doubt) if measured and held_out.gap else held_out.meets_goal(doubt))

    disputed = disagrees(PLAUSIBLY)
    # Where the selector has learnt from many other combos, a few datapoints shared with the baseline can't overrule it.
    trusted = search.standings.scattered and key == snapshot.recommended
    verdict: Verdict
    if disagrees(POSSIBLY) or not case.meets_goal(PLAUSIBLY if trusted else ON_AVERAGE):
        verdict = "keep" if serves else "none"
    elif not measured:
        verdict = "likely"
    elif case.holds(SURELY) and not disputed:
        verdict = "switch"
    elif not works or _is_best_guess(case, trusted=trusted, disputed=disputed):
        verdict = "likely"
    else:
        verdict = "keep"
    return Advice(verdict, "evidence" if measured else "no baseline", verdict == "keep", case, held_out, disputed)


def _is_best_guess(case: Case, *, trusted: bool, disputed: bool) -> bool:
    if case.baseline_misses(SURELY):
        return True
    if case.dearer:  # More money is never advised on a lead that may be luck.
        return not disputed and case.holds(ON_AVERAGE) and case.leads(SURELY, by=0)
    keeps_up = case.keeps_up(PLAUSIBLY) if trusted else case.keeps_up(ON_AVERAGE, case.luck)
    return (
        bool(case.baseline_misses(ON_AVERAGE))
        or (keeps_up and case.saves(PROBABLY))
        or (case.leads(ON_AVERAGE) and case.leads(PROBABLY, by=0))
    )


def changed_roles(snapshot: StudySnapshot, pick: ComboResult, case: Case) -> list[str]:
    """The roles to which the pick gives another model than the baseline's, or other settings."""

    def is_todays(role: str, label: str) -> bool:
        model, today = snapshot.models.get(label, {"name": label}), snapshot.todays_model(role) or ""
        # A call to an endpoint that no provider owns names its model alone.
        same_name = today in (label, model["name"], model["name"].split(":", 1)[-1])
        # An endpoint or parameters of its own may make a model another, unless the cache shows the same calls.
        endpoint = snapshot.baseline_endpoints.get(today, "")
        same_endpoint = "base_url" not in model or f"{endpoint}/".startswith(f"{model['base_url']}/")
        plain = same_endpoint and model.keys() <= {"name", "price", "label", "base_url"}
        return label == AS_WRITTEN.label or (same_name and (plain or same_trials(case)))

    return [role for role, label in pick.combo.items() if not is_todays(role, label)]


def same_trials(case: Case) -> bool:
    """Whether the pick and the baseline had the same score and cost on every datapoint that they share."""
    if case.baseline is None:
        return False
    mine, theirs = case.pick.shared(case.baseline)
    pairs = (case.pick.scores[mine], case.baseline.scores[theirs]), (case.pick.costs[mine], case.baseline.costs[theirs])
    return len(mine) > 0 and all(np.allclose(*pair, rtol=1e-9, atol=0, equal_nan=True) for pair in pairs)


class Analysis:
    """The figures of a study. They are those of `Result`, which says what each means."""

    def __init__(self, snapshot: StudySnapshot) -> None:
        self.snapshot, gathered = snapshot, gather(snapshot)
        searched, held = ([each.scores for each in gathered[phase].values()] for phase in ("search", "holdout"))
        self.search = search = PhaseAnalysis(snapshot, gathered["search"], Scale.of(searched))
        untouched = PhaseAnalysis(snapshot, gathered["holdout"], Scale.of(searched + held), contest=False)
        self.phases: dict[Phase, PhaseAnalysis] = {"search": search, "holdout": untouched}
        self.best = search.find(search.winner)
        self.leader = search.find(search.leader)
        self.closest = None if self.best else self.leader
        self.baseline = search.find(BASELINE)
        if not snapshot.blind_spots and (flaw := no_signal(snapshot, search)):
            self.snapshot = replace(snapshot, blind_spots=[flaw])
        self.versus_baseline: Comparison | None = self._versus_baseline(search)

    @cached_property
    def advice(self) -> Advice:
        return self.advice_on(self.best)

    def advice_on(self, combo: ComboResult | None) -> Advice:
        """What the verdict would be if this combo were the pick."""
        return advise(self.snapshot, self.search, self.phases["holdout"], combo)

    @cached_property
    def combos(self) -> list[ComboResult]:
        return self._results(self.search.ranking())

    @cached_property
    def frontier(self) -> list[ComboResult]:
        return self._results(self.search.standings.frontier(lambda measured: measured.cost))

    @cached_property
    def ties(self) -> list[ComboResult]:
        return self._results(self.search.ties())

    @cached_property
    def bargain(self) -> ComboResult | None:
        return self.search.find(self.search.bargain())

    @cached_property
    def contributions(self) -> dict[str, Difference]:
        return self.search.contributions()

    @cached_property
    def holdout(self) -> Holdout | None:
        untouched, winner = self.phases["holdout"], self.search.winner
        best, baseline = untouched.find(winner), untouched.find(BASELINE)
        return Holdout(best, baseline, self._versus_baseline(untouched)) if best or baseline else None

    @cached_property
    def in_question(self) -> list[Combo]:
        return in_question(self.snapshot, self.search)

    @cached_property
    def escalations(self) -> list[EscalationRate]:
        return tally(self.snapshot, self._reasons.values())

    def escalations_in(self, combo: ComboResult) -> list[EscalationRate]:
        return tally(self.snapshot, [self._reasons.get(combo._key, {})])

    @cached_property
    def _reasons(self) -> dict[Combo, Reasons]:
        return counts_by_combo(self.snapshot)

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        leader = self.baseline if self.advice.verdict == "keep" else self.best
        return [] if leader is None or self.snapshot.blind_spots else suggest(self.snapshot, self.search, leader)

    @property
    def findings(self) -> dict[str, list[ComboResult]]:
        return {heading: self._results(keys) for heading, keys in self.snapshot.findings.items()}

    @property
    def adaptations(self) -> dict[str, list[str]]:
        return {label: list(dict.fromkeys(map(str, made))) for label, made in sorted(self.snapshot.adaptations.items())}

    def _versus_baseline(self, phase: PhaseAnalysis) -> Comparison | None:
        best = phase.find(self.search.winner)
        return Case.of(self.snapshot, phase, best._key).gap if best else None

    def _results(self, keys: Iterable[Combo]) -> list[ComboResult]:
        return [self.search.result(key) for key in keys if key in self.search.measurements]
