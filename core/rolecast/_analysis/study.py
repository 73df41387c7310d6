"""All that a study shows, with the verdict: whether the evidence says to move from the baseline."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from rolecast._analysis.case import CLEARLY, PLANNED, PROBABLY, Case, Claim, critical
from rolecast._analysis.doubts import in_question, no_signal
from rolecast._analysis.escalation import EscalationRate, Reasons, counts_by_combo, suggest, tally
from rolecast._analysis.measurements import Scale, gather
from rolecast._analysis.phase import FEWEST, PhaseAnalysis
from rolecast._analysis.proof import MOST_CANDIDATES, USUAL_LIMIT, Proof
from rolecast._analysis.records import ComboResult, Comparison, Difference, Holdout, ReviewTally, Suggestion, Verdict
from rolecast._engine.domain.records import BASELINE, Phase
from rolecast._engine.domain.selector import Combo
from rolecast._engine.store.snapshot import StudySnapshot

Ground: TypeAlias = Literal["blind", "no pick", "failed", "unchanged", "too few", "no baseline", "evidence"]

_FEW_DATAPOINTS = 100
_GUESS = 0.1  # The chance that a guess may take of resting on a saving or a lead that is only luck.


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

    @property
    def holdout_disagrees(self) -> bool:
        return self.held_out is not None and self.held_out.z < -PROBABLY


def _is_possible(claim: Claim) -> bool:
    return claim.values.expected.z(claim.limit) >= -(PROBABLY + CLEARLY) / 2


class Analysis:
    """The figures of a study. They are those of `Result`, which says what each means."""

    def __init__(self, snapshot: StudySnapshot) -> None:
        self.snapshot, gathered = snapshot, gather(snapshot)
        searched, held = ([each.scores for each in gathered[phase].values()] for phase in ("search", "holdout"))
        scales = (Scale.of(scores, against_today=snapshot.against_today) for scores in (searched, searched + held))
        self.search = search = PhaseAnalysis(snapshot, gathered["search"], next(scales))
        untouched = PhaseAnalysis(snapshot, gathered["holdout"], next(scales), contest=False)
        self.phases: dict[Phase, PhaseAnalysis] = {"search": search, "holdout": untouched}
        self.proof = Proof(snapshot, search.measurements, search.scale)
        if not snapshot.blind_spots and (flaw := no_signal(snapshot, search)):
            self.snapshot = replace(snapshot, blind_spots=[flaw])
        self._first_choice = search.winner
        if (pick := self._safer_pick()) is not None:
            search.winner = search.leader = pick
        self.best = search.find(search.winner)
        self.leader = search.find(search.leader)
        self.closest = None if self.best else self.leader
        self.baseline = search.find(BASELINE)

    def _safer_pick(self) -> Combo | None:
        """The selector seeks the best combo, but the advice is the best one that can be proven.

        If none can be, the selector's pick stands for as long as it is a fair guess. It never saw the reviews.
        """
        proof, goal, winner = self.proof, self.snapshot.goal, self.search.winner
        if self.snapshot.blind_spots or not (goal.margin or proof.reviews):
            return None
        proven = proof.proven()
        guesses = (case for key, case in proof.cases.items() if key == winner or key in self._candidates)

        def is_fair(case: Case) -> bool:
            was_passed_over = case.key != winner and not (proof.reviews or case.leaves_out_differences)
            return self._is_best_guess(case, is_second_choice=was_passed_over)

        cases = proven or list(filter(is_fair, guesses))
        wants_the_cheapest = bool(proven and goal.max_loss is not None) or proof.reviews is not None
        if not cases or (not wants_the_cheapest and any(case.key == winner for case in cases)):
            return None
        if goal.margin:
            return min(cases, key=lambda case: (round(-case.saves.values.mean, 14), case.key != winner, -case.z)).key
        return max(cases, key=lambda case: case.utility.mean).key

    @cached_property
    def advice(self) -> Advice:
        advice = self.advice_on(self.best)
        if advice.verdict == "keep" and (self.open_cases or not (self.search.entrants or self.incompatible)):
            return replace(advice, verdict="unsure")
        return advice

    @cached_property
    def _candidates(self) -> list[Combo]:
        """Those that work and would change something. Of many, only those that the selector didn't soon give up."""
        entrants = self.search.entrants
        keys = [key for key, measured in entrants.items() if key not in self.proof.todays and not measured.never_worked]
        fair_trial = max(len(entrants[key]) for key in keys) / 2 if len(keys) > MOST_CANDIDATES else 0
        return [key for key in keys if len(entrants[key]) >= fair_trial]

    @cached_property
    def open_cases(self) -> list[Case]:
        """Those that are neither proven nor refuted, the most hopeful first."""
        cases = map(self._joined.case, self._candidates)
        return sorted(
            (case for case in cases if not case.is_refuted and not case.is_proven()), key=lambda case: -case.z
        )

    @cached_property
    def unproven(self) -> ComboResult | None:
        if self.advice.verdict != "switch" or self.advice.case is None or self.advice.case.pair is None:
            return None
        secured, proof = self.advice.case.saves.values.mean, self.proof
        cases = [*self.open_cases, *(proof.case(key) for key in [self._first_choice] if key is not None)]
        cheaper = [
            case for case in cases if case.pair and case.z >= 0 and case.saves.values.mean > secured * (1 + 1e-9)
        ]
        cheapest = max(cheaper, key=lambda case: case.saves.values.mean, default=None)
        return None if cheapest is None or cheapest.is_proven() else self.search.result(cheapest.key)

    @property
    def case_to_settle(self) -> Case | None:
        """The one that the next step is about."""
        if self.advice.verdict == "switch":
            return self.case_to_review or (self.case_of(self.unproven) if self.unproven else None)
        if self.advice.verdict == "unsure":
            return self.case_to_review or next(iter(self.open_cases), None)
        return self.advice.case if self.advice.verdict == "likely" else None

    @cached_property
    def case_to_review(self) -> Case | None:
        """The one that a first review would begin with, where only a review can prove it, and it would save more."""
        if self.snapshot.judgments or not self.snapshot.by_agreement:
            return None
        if (first := self.proof.next_pair((), USUAL_LIMIT)) is None:
            return None
        case, proven = self._joined.case(first[0].key), self.advice.case if self.advice.verdict == "switch" else None
        if proven and (not case.is_large_enough or case.saves.values.mean <= proven.saves.values.mean):
            return None
        return case if self.proof.left_to_review(case) else None

    @cached_property
    def _joined(self) -> Proof:
        """With the holdout's datapoints after the search's. Reviews cover only the search's."""
        searched, held = self.search.measurements, self.phases["holdout"].measurements
        if not held or self.proof.reviews:
            return self.proof
        offset = len(self.snapshot.datapoints)
        both = {key: each.joined(held[key], offset) if held.get(key) else each for key, each in searched.items()}
        return Proof(self.snapshot, both, self.search.scale, ended=True)

    def _held_out(self, key: Combo | None) -> Case | None:
        untouched = self.phases["holdout"]
        if key is None or not (pick := untouched.measurements.get(key)):
            return None
        baseline = untouched.measurements.get(BASELINE)
        return Case(self.snapshot.goal, untouched.scale, key, pick, baseline, self.snapshot.by_agreement)

    def _corrected(self, held_out: Case | None) -> Case | None:
        """Reviews don't cover the holdout, so its scores get the correction that they made to the search's."""
        searched = held_out and self.proof.case(held_out.key)
        if not (held_out and held_out.pair and searched and searched.pair and searched.reviewed):
            return held_out
        correction = searched.reviewed.mean - (searched.pair[0].score - searched.pair[1].score)
        return replace(held_out, by_agreement=False, reviewed=held_out.scores.plus(np.array([correction])))

    def case_of(self, combo: ComboResult) -> Case:
        return self._joined.case(combo._key)

    def advice_on(self, combo: ComboResult | None) -> Advice:
        """What the verdict would be if this combo were the only candidate to advise."""
        baseline = self.search.measurements.get(BASELINE)
        works = baseline is not None and baseline.can_win and not baseline.never_worked
        serves = baseline is not None and works and not self.snapshot.goal.shortfall(baseline)
        if self.snapshot.blind_spots:
            return Advice("none", "blind", True)
        if combo is None or combo._never_worked:
            return Advice("keep" if serves else "none", "no pick" if combo is None else "failed", serves)
        if combo._key in self.proof.todays:
            return Advice("keep", "unchanged", True, self.proof.case(combo._key))
        case, held_out = self.case_of(combo), self._corrected(self._held_out(combo._key))
        if (len(case.pick) if case.baseline is None else case.size) < FEWEST:
            return Advice("none", "too few", serves, case)
        advice = Advice("likely", "no baseline" if case.baseline is None else "evidence", False, case, held_out)
        is_vetoed = held_out is not None and held_out.z < -CLEARLY
        if case.is_proven() and not advice.holdout_disagrees:
            return replace(advice, verdict="switch")
        is_disputed = advice.holdout_disagrees and works and case.dearer and not case.baseline_misses(CLEARLY)
        if not is_vetoed and not is_disputed and self._is_best_guess(case, works=works):
            return advice
        if not serves and (is_vetoed or not self._meets_goal(case)):
            return replace(advice, verdict="none")
        return replace(advice, verdict="keep" if is_vetoed or case.is_refuted else "unsure", keep_baseline=True)

    def _is_trusted(self, case: Case) -> bool:
        """Where the selector has learnt from many other combos, a few datapoints of the pick's can't overrule it."""
        is_its_pick = self.search.standings.scattered and case.key == self.snapshot.recommended
        return is_its_pick and case.size <= _FEW_DATAPOINTS and not self.proof.reviews

    def _meets_goal(self, case: Case) -> bool:
        claims = [*case.limits.values(), *([case.keeps_up] if case.pair and case.goal.max_loss is not None else [])]
        return all(claim.on_average or (self._is_trusted(case) and _is_possible(claim)) for claim in claims)

    def _is_best_guess(self, case: Case, *, works: bool = True, is_second_choice: bool = False) -> bool:
        if not self._meets_goal(case) or not case.is_judged:
            return False
        if case.pair is None or not works or case.baseline_misses(CLEARLY):
            return True
        gain = -math.inf if case.goal.max_loss is not None else replace(case.leads, limit=0.0).proof
        if case.dearer:  # More money is never advised on a lead that may be luck.
            return (case.leads.on_average or case.baseline_misses(0.0)) and gain >= critical(case.tail)
        probably = critical(self.proof.tail(_GUESS))
        if case.baseline_misses(0.0) or (case.leads.on_average and gain >= probably):
            return True
        if self._is_trusted(case):
            return _is_possible(case.keeps_up) and case.saves.z >= PROBABLY
        # The luckiest of the plausible candidates is typically this many standard errors too high.
        luck = PROBABLY if is_second_choice else min(critical(self.proof.tail(0.5)), PROBABLY)
        mean = min(case.utility.mean, case.leads.values.mean)
        return mean - luck * case.utility.error >= case.keeps_up.limit and case.saves.z >= probably

    def datapoints_to_settle(self, case: Case) -> int | None:
        return case.datapoints_to_settle(self.proof.tail(PLANNED))

    @cached_property
    def versus_baseline(self) -> Comparison | None:
        key = self.search.leader if self.proof.reviews else self.search.winner
        return None if key is None else self.proof.case(key).gap

    @property
    def reviews(self) -> ReviewTally | None:
        if (reviews := self.proof.reviews) is None:
            return None
        return ReviewTally(reviews.count, None if self.snapshot.by_agreement else reviews.agreed)

    @cached_property
    def combos(self) -> list[ComboResult]:
        return self._results(self.search.ranking())

    @property
    def incompatible(self) -> list[ComboResult]:
        return self._results(key for key, measured in self.search.measurements.items() if measured.refusal is not None)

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
        case = self._held_out(winner)
        return Holdout(best, baseline, case.gap if case else None) if best or baseline else None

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
        leader = self.baseline if self.advice.verdict in ("keep", "unsure") else self.best
        return [] if leader is None or self.snapshot.blind_spots else suggest(self.snapshot, self.search, leader)

    @property
    def findings(self) -> dict[str, list[ComboResult]]:
        return {heading: self._results(keys) for heading, keys in self.snapshot.findings.items()}

    @property
    def adaptations(self) -> dict[str, list[str]]:
        return {label: list(dict.fromkeys(map(str, made))) for label, made in sorted(self.snapshot.adaptations.items())}

    def _results(self, keys: Iterable[Combo]) -> list[ComboResult]:
        return [self.search.result(key) for key in keys if key in self.search.measurements]
