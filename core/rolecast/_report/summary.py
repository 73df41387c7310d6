"""What stands behind the verdict, in sentences that the terminal and the report share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rolecast._analysis.advice import same_trials
from rolecast._analysis.records import ComboResult, Comparison
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._report import escalation
from rolecast._report.doubts import doubt_notes
from rolecast._report.opening import Opening
from rolecast._report.prompt_cache import reuse_by_role, uncached_notes
from rolecast._report.wording import Wording, first_few, is_short
from rolecast._util.text import count, dollars, one_line, per_thousand

_STOPS = {
    "finished": "The search finished",
    "budget": "The search stopped at its budget",
    "trials": "The search stopped at its limit of trials",
    "interrupted": "The search was interrupted",
    "disk_full": "The search stopped because the disk was full",
    "no_signal": "The search stopped early",
    "error": "The search stopped on an error",
}


class Summary:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._snapshot = analysis, analysis.snapshot
        self.words = words = Wording(analysis)
        self.score, self.measure, self.opening = words.score, words.measure, Opening(analysis, words)

    def evidence(self, *, tables: bool = False) -> Iterator[tuple[str, str]]:
        """By topic. With `tables`, it leaves out those for which the page has a table."""
        analysis, words, advice = self._analysis, self.words, self._analysis.advice
        if best := analysis.best:
            corrected = self.score(best.estimate)
            luck = f" Allowing for luck in the pick, expect {corrected}." if corrected != self.score(best.score) else ""
            yield "Best", f"{words.name(best) if is_short(best) else 'It'} {words.figures(best)}.{luck}"
        if twins := advice.ground == "unchanged" and advice.case and same_trials(advice.case):
            yield "Baseline", "The agent as written makes the same calls, and has the same results."
        elif (baseline := analysis.baseline) and baseline.score is not None:
            if words.is_comparable(baseline):
                yield "Baseline", f"The agent as written {words.figures(baseline)}."
            if self._snapshot.goal.shortfall(analysis.search.measurements[BASELINE]):
                yield "Limits", f"The baseline misses the goal: it {words.misses(baseline)}."
        if not twins and (gap := analysis.versus_baseline):
            yield "Best - baseline", self._differences(gap)
        if holdout := analysis.holdout:
            if gap := holdout.versus_baseline:
                yield "Holdout", self._differences(gap)
            else:
                parts = (
                    f"{who} {words.figures(combo) if combo and combo.datapoints else 'was not scored on it'}."
                    for who, combo in (("The best combo", holdout.best), ("The baseline", holdout.baseline))
                )
                yield "Holdout", " ".join(parts)
        if best:
            yield from self._alternatives(best)
        if not tables:
            yield from escalation.rates(analysis)
        yield from escalation.suggestion(analysis, words)
        if not tables and (reuse := reuse_by_role(analysis)):
            yield "Prompt cache", reuse
        for heading, combos in analysis.findings.items():
            yield one_line(heading[:1].upper() + heading[1:]), f"{words.some(combos)}."
        for label, changes in analysis.adaptations.items():
            yield "Adapted", one_line(f"For {label}, {'; '.join(changes)}.")

    def _differences(self, gap: Comparison) -> str:
        cost = "unknown"
        if gap.cost:
            low, high = map(per_thousand, gap.cost.interval)
            cost = f"{per_thousand(gap.cost.mean)} per 1,000 runs" + f" ({low} to {high})" * (low != high)
        latency = f"{gap.latency.mean:+z.2f} s ({' to '.join(f'{end:+z.2f}' for end in gap.latency.interval)})"
        return (
            f"Difference in {self.measure} {self.score.difference(gap.score)}, cost {cost}, latency {latency}, "
            f"on {count(gap.datapoints, 'datapoint')}."
        )

    def _alternatives(self, best: ComboResult) -> Iterator[tuple[str, str]]:
        analysis, words = self._analysis, self.words
        if ties := analysis.ties:
            thin = sum(analysis.search.keys[combo] in analysis.search.standings.thin for combo in ties)
            few = f" {thin:,} of them ran on few datapoints." if thin else ""
            shown = list(filter(words.is_worth_showing, ties))
            named = f": {words.some(shown)}" if shown else ""
            yield "Too close to call", f"The data can't tell {count(len(ties), 'combo')} from the best{named}.{few}"
        elif len(analysis.search.entrants) > 1:
            yield "Too close to call", f"None: every other combo's {self.measure} clearly differs from the best one's."
        keys = analysis.search.keys
        bargain = analysis.bargain
        if bargain and words.is_worth_showing(bargain) and (gap := analysis.search.compare(keys[bargain], keys[best])):
            change = f"a difference in {self.measure} of {self.score.difference(gap.score)}"
            yield "Nearly as good", f"Against the best, {words.name(bargain)} {words.saving(gap)}, with {change}."
        gains = [
            f"{one_line(role)} {self.score.difference(gain)}"
            for role, gain in sorted(analysis.contributions.items(), key=lambda item: -item[1].mean)
            if is_short(best) or gain.interval[0] > 0
        ]
        if len(best.combo) > 1 and gains:
            yield "Each role adds", f"Over the other models tried in it: {first_few(gains, '; ')}."

    def cautions(self) -> Iterator[str]:
        """What a reader must know before trusting the figures."""
        analysis, combos = self._analysis, self._analysis.combos
        if self._snapshot.unlabelled:
            yield (
                "There are no labels, so scores measure agreement with today's agent, not correctness. "
                "The baseline's is how well it agrees with itself."
            )
        if self._snapshot.nominal_prices:
            yield "Prices are nominal: no provider billed these dollars."
        for role, times in Counter(role for combo in combos for role in combo.uncalled).items():
            without = [combo for combo in combos if role in combo.uncalled]
            share = f"{times:,} of {count(len(combos), 'combo')}"
            yield f"The role {one_line(role)} went uncalled in {share}: {self.words.some(without)}."
        measurements = [measured for phase in analysis.phases.values() for measured in phase.measurements.values()]
        if failures := sum(measured.failures for measured in measurements):
            score = self._snapshot.goal.failure_score
            yield f"{count(failures, 'trial')} failed and scored {score:g}.{self._own_failures()}"
        if unavailable := sum(measured.unavailable for measured in measurements):
            barred = [combo for combo in combos if analysis.search.keys[combo] not in analysis.search.entrants]
            out = (
                f" With over half of their trials unavailable, these can't win: {self.words.some(barred)}."
                if barred
                else ""
            )
            yield f"{count(unavailable, 'unavailable trial')} went unscored.{out}"
        yield from doubt_notes(analysis)
        yield from uncached_notes(self._snapshot)
        yield from map(one_line, analysis.snapshot.notes)

    def _own_failures(self) -> str:
        analysis = self._analysis
        if (key := analysis.search.winner) is None:
            return ""
        own = sum(measured.failures for phase in analysis.phases.values() if (measured := phase.measurements.get(key)))
        return f" The best combo had {f'{own:,}' if own else 'none'}."

    def goal(self) -> str:
        settings = {name: value for name, value in vars(self._snapshot.goal).items() if value != getattr(Goal, name)}
        given = ", ".join(f"{name}={value:g}" for name, value in settings.items())
        return f"Goal({given})" if given else f"The highest {self.measure}, then the lowest cost."

    def account(self) -> str:
        """How the search ended and what it was billed."""
        analysis, snapshot = self._analysis, self._snapshot
        trials = sum(measured.trials for phase in analysis.phases.values() for measured in phase.measurements.values())
        budget = "" if snapshot.budget is None else f" of a {dollars(snapshot.budget)} budget"
        unpriced = any(len(measured) and measured.cost is None for measured in analysis.search.measurements.values())
        return (
            f"{_STOPS[snapshot.stop_reason]} after {count(trials, 'trial')} on {len(analysis.combos):,} of "
            f"{count(snapshot.space.size, 'combo')}. Spent {dollars(analysis.snapshot.spent)}{budget}"
            f"{' (nominal)' if snapshot.nominal_prices else ''}"
            f"{', not counting calls whose price is unknown' if unpriced else ''}"
            f"{f'; the cache saved {dollars(snapshot.saved)}' if snapshot.saved else ''}."
            f"{_beyond_spent(snapshot)}"
        )


def _beyond_spent(snapshot: StudySnapshot) -> str:
    text = f" That is {dollars(snapshot.overshoot)} over the budget." if snapshot.overshoot else ""
    if not snapshot.unconfirmed:
        return text
    text += f" Calls whose usage never arrived may have been billed {dollars(snapshot.unconfirmed)} more"
    over = 0.0 if snapshot.budget is None else round(snapshot.spent + snapshot.unconfirmed - snapshot.budget, 10)
    return text + (f", which would be {dollars(over)} over the budget." if over > 0 else ".")
