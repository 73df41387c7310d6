"""The verdict: whether the evidence says to move from the baseline to the pick."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from rolecast._analysis.case import ON_AVERAGE, PLAUSIBLY, POSSIBLY, PROBABLY, SURELY, Case
from rolecast._analysis.phase import PhaseAnalysis
from rolecast._analysis.records import ComboResult, Verdict
from rolecast._analysis.standings import FEWEST
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.store.snapshot import StudySnapshot

Ground: TypeAlias = Literal["blind", "no pick", "failed", "unchanged", "too few", "no baseline", "evidence"]
_MOST_TO_SETTLE = 20_000
"""Datapoints."""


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
