"""The first lines of a result: the verdict, and what it rests on."""

from __future__ import annotations

from collections.abc import Iterator

from rolecast._analysis.case import ON_AVERAGE, SURELY, Case
from rolecast._analysis.records import Comparison
from rolecast._analysis.standings import FEWEST
from rolecast._analysis.study import Analysis
from rolecast._report.contrast import Contrast
from rolecast._report.wording import Wording, is_short
from rolecast._util.text import count, dollars, one_line

_CUT_SHORT = {
    "budget": "The budget cut the search short",
    "trials": "The limit on trials cut the search short",
    "interrupted": "The search was interrupted",
    "disk_full": "A full disk cut the search short",
    "error": "An error cut the search short",
}


class Opening:
    """Words the verdict and its reasons."""

    def __init__(self, analysis: Analysis, words: Wording) -> None:
        self._analysis, self._snapshot, self._words = analysis, analysis.snapshot, words
        self._advice, self._score = analysis.advice, words.score
        self.proposes = self._advice.verdict in ("switch", "likely")
        self.heading = "proposed" if self.proposes else words.leader_name.removeprefix("the ")
        """What the pick is called in tables."""
        shown = None if self._snapshot.blind_spots else analysis.leader or analysis.baseline
        self.contrast = shown and Contrast(analysis, words, shown)
        """Of the combo that the verdict is about."""

    def text(self) -> str:
        return " ".join([self.headline(), *self.remarks()])

    def headline(self) -> str:
        return f"{self.verdict()}: {self.reason()}"

    def verdict(self) -> str:
        """What to do, in a few words."""
        advice = self._advice
        if self.contrast and self.proposes:
            best = self.contrast.combo
            action = "Use" if advice.verdict == "switch" else "Probably use"
            changed = f"new models in {len(self.contrast.changed)} of {count(len(best.combo), 'role')}"
            return f"{action} {self._words.name(best) if is_short(best) else changed}"
        if advice.verdict == "keep":
            return "Keep the baseline"
        if advice.ground == "no pick":
            return "No combo meets the goal" if self._analysis.closest else "No combo was measured well enough to win"
        causes = {"blind": "This measurement can't be trusted", "too few": "Not enough evidence"}
        return causes.get(advice.ground, "No combo can be recommended")

    def reason(self) -> str:
        """The rest of the sentence that `verdict` begins."""
        advice, words, best = self._advice, self._words, self._analysis.best
        if advice.ground == "blind":
            return "change nothing on its account."
        if best is None:
            if closest := self._analysis.closest:
                name = f" is {words.name(closest)}, which" if is_short(closest) else ""
                return f"the closest combo{name} {words.misses(closest)}."
            if advice.keep_baseline:
                return "no combo was measured well enough to compare with it."
            return "each needs a scored trial, and at most half of its trials unavailable."
        subject = "the best combo"
        if is_short(best):
            subject = "it" if self.proposes else f"{subject}, {words.name(best)},"
        if advice.case is None:
            return f"every trial of {subject} failed."
        if advice.ground == "unchanged":
            return f"{subject} is what the agent uses already."
        case = advice.case
        if advice.ground == "too few":
            verb = "was scored on" if case.baseline is None else "and the baseline were both scored on"
            shared = len(case.pick if case.baseline is None else case.pick.shared(case.baseline)[0])
            return f"{subject} {verb} only {count(shared, 'datapoint')}. Advice takes {FEWEST}, and proof far more."
        if case.gap is None:
            return f"{subject} {words.figures(best)}."
        return f"{subject} {self._lead(case, case.gap)} and {words.saving(case.gap.cost)}."

    def _lead(self, case: Case, gap: Comparison, datapoint: str = "datapoint") -> str:
        assert case.pair
        (ours, theirs), (low, high) = (self._score(each.score) for each in case.pair), gap.score.interval
        return (
            f"scores {ours} against the baseline's {theirs}{' in agreement' if self._snapshot.unlabelled else ''} "
            f"on the same {count(gap.datapoints, datapoint)} "
            f"(95% interval of the difference {self._score.signed(low)} to {self._score.signed(high)})"
        )

    def remarks(self) -> Iterator[str]:
        """What a reader must know along with the headline."""
        advice, case = self._advice, self._advice.case
        yield from map(one_line, self._snapshot.blind_spots)
        if held_out := advice.held_out:
            yield self._holdout(held_out)
        if case and advice.verdict == "likely":
            yield " ".join(self._doubts(case))
        elif case and case.gap and advice.verdict == "keep" and advice.ground == "evidence":
            yield from filter(None, [" ".join(self._objections(case))])
        if cut_short := _CUT_SHORT.get(self._snapshot.stop_reason):
            yield f"{cut_short}, so a better combo may have been missed."

    def _holdout(self, held_out: Case) -> str:
        if held_out.gap:
            figures = self._lead(held_out, held_out.gap, "held-out datapoint")
        else:
            figures = self._words.figures(held_out.phase.result(held_out.key))
        searched = Case.of(self._snapshot, self._analysis.search, held_out.key)
        if self._advice.holdout_disagrees and (self.proposes or searched.gap is None or searched.holds(ON_AVERAGE)):
            return f"The holdout disagrees with the search: there it {figures}."
        return f"On the holdout alone, it {figures}."

    def _objections(self, case: Case) -> Iterator[str]:
        if self._advice.holdout_disagrees:
            return
        if self._snapshot.unlabelled and case.dearer:
            yield "Without labels, nothing can show that a dearer combo is better."
        elif case.holds(ON_AVERAGE):
            yield "What speaks for it may be luck."
            yield from self._settlement(case)

    def _doubts(self, case: Case) -> Iterator[str]:
        yield "That is the best guess, and is not proven."
        if limits := case.misses(SURELY):
            yield f"It may miss {' and '.join(limits)} on new data."
        if case.gap is None:
            yield "No baseline was measured, so what it might lose is unknown. A search with one would settle that."
            return
        if not case.keeps_up(ON_AVERAGE) and not case.baseline_misses(ON_AVERAGE):
            yield "So few datapoints say little, and the search's trials of other combos speak for it."
        if case.missed:
            yield f"It was unavailable on {count(case.missed, 'datapoint')}, which continuing the study tries again."
        if (change := case.least_change(SURELY)) < 0:
            yield f"It might lose up to {self._score(-change)} in {self._words.measure}."
        elif not case.saves(SURELY) and not limits:
            yield "It loses nothing, but may not gain enough to be worth the change."
        yield from self._settlement(case)

    def _settlement(self, case: Case) -> Iterator[str]:
        goal, more = self._snapshot.goal, self._advice.datapoints_to_settle()
        if more is None:
            if goal.weighs_cost:
                yield "It is so near the edge of the goal that more datapoints would hardly settle it."
            else:
                yield "No data can show that a loss is exactly zero. To settle it, accept a small one with max_loss."
            return
        assert case.pair and case.gap
        more = int(float(f"{more:.2g}"))
        ours, theirs = (each.cost for each in case.pair)
        # Without labels, the baseline runs once more to make the reference.
        runs = 2 if self._snapshot.unlabelled else 1
        price = "" if ours is None or theirs is None else f" ({dollars(float(f'{more * (ours + runs * theirs):.2g}'))})"
        unused = len(self._snapshot.datapoints) + len(self._snapshot.holdout) - case.gap.datapoints
        source = f" The dataset has {unused:,} that they haven't both run on." if unused else ""
        yield f"About {more:,} more datapoints{price} would settle it.{source}"
