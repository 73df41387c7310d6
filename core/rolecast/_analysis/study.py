"""All that a study shows. `Result` hands it to users, and reports, exports and routers are made from it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from rolecast._analysis.advice import Advice, Case, advise
from rolecast._analysis.doubts import in_question, no_signal
from rolecast._analysis.escalation.suggest import Suggestion, suggest
from rolecast._analysis.escalation.tally import EscalationRate, Reasons, counts_by_combo, tally
from rolecast._analysis.intervals import Scale
from rolecast._analysis.measurements import gather
from rolecast._analysis.phase import PhaseAnalysis
from rolecast._analysis.records import ComboResult, Comparison, Difference, Holdout
from rolecast._engine.domain.records import BASELINE, Phase
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.snapshot import StudySnapshot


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
