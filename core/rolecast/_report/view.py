"""The one view of a result. The terminal, the report and the JSON data take their words and figures from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from rolecast._analysis.advice import same_trials
from rolecast._analysis.records import ComboResult, Comparison
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._inputs.scoring.answers import Ambiguous, answer_of
from rolecast._inputs.scoring.text import as_text
from rolecast._report import escalation
from rolecast._report.opening import Opening
from rolecast._report.prompt_cache import reuse_by_role, uncached_notes
from rolecast._report.wording import Wording, delay, first_few, is_short
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds

_STOPS = {
    "finished": "The search finished",
    "budget": "The search stopped at its budget",
    "trials": "The search stopped at its limit of trials",
    "interrupted": "The search was interrupted",
    "disk_full": "The search stopped because the disk was full",
    "no_signal": "The search stopped early",
    "error": "The search stopped on an error",
}
_EXAMPLES = 3
_SHOWN = 90
"""Characters of each example, from its end, where answers usually are."""


class Figure(NamedTuple):
    """A cell in the table of combos."""

    value: float | None
    """What the report sorts by."""
    text: str


class View:
    """What is said of a result: the opening, a row for each combo, the evidence, the cautions and the bill."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._snapshot = analysis, analysis.snapshot
        self.words = words = Wording(analysis)
        self.score, self.measure, self.opening = words.score, words.measure, Opening(analysis, words)
        self.frontier, self.ties = set(analysis.frontier), set(analysis.ties)

    def row(self, combo: ComboResult) -> dict[str, Figure]:
        """By the name of the field that each figure shows."""
        per_success = combo.cost_per_success
        return {
            "score": Figure(combo.score, self.score(combo.score)),
            "interval": Figure(combo.interval[0] if combo.interval else None, self.score.interval(combo.interval)),
            "cost": Figure(combo.cost, per_thousand(combo.cost) if combo.datapoints else "-"),
            "cost_per_success": Figure(per_success, "-" if per_success is None else per_thousand(per_success)),
            "latency": Figure(combo.latency, seconds(combo.latency)),
            "datapoints": Figure(combo.datapoints, f"{combo.datapoints:,}"),
            "failures": Figure(combo.failures, f"{combo.failures:,}"),
            "unavailable": Figure(combo.unavailable, f"{combo.unavailable:,}"),
        }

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
        return (
            f"Difference in {self.measure} {self.score.difference(gap.score)} and in latency {delay(gap.latency)}, "
            f"on {count(gap.datapoints, 'datapoint')}. It {self.words.saving(gap.cost)}."
        )

    def _alternatives(self, best: ComboResult) -> Iterator[tuple[str, str]]:
        analysis, words = self._analysis, self.words
        if ties := analysis.ties:
            thin = sum(combo._key in analysis.search.standings.thin for combo in ties)
            few = f" {thin:,} of them ran on few datapoints." if thin else ""
            shown = list(filter(words.is_worth_showing, ties))
            named = f": {words.some(shown)}" if shown else ""
            yield "Too close to call", f"The data can't tell {count(len(ties), 'combo')} from the best{named}.{few}"
        elif len(analysis.search.entrants) > 1:
            yield "Too close to call", f"None: every other combo's {self.measure} clearly differs from the best one's."
        bargain = analysis.bargain
        if bargain and words.is_worth_showing(bargain) and (gap := analysis.search.compare(bargain._key, best._key)):
            change = f"a difference in {self.measure} of {self.score.difference(gap.score)}"
            yield "Nearly as good", f"Against the best, {words.name(bargain)} {words.saving(gap.cost)}, with {change}."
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
        if failures := self._total("failures"):
            failed = f"{count(failures, 'trial')} failed and scored {self._snapshot.goal.failure_score:g}."
            own = self._total("failures", analysis.best)
            yield f"{failed} The best combo had {f'{own:,}' if own else 'none'}." if analysis.best else failed
        if unavailable := self._total("unavailable"):
            barred = [combo for combo in combos if combo._key not in analysis.search.entrants]
            out = (
                f" With over half of their trials unavailable, these can't win: {self.words.some(barred)}."
                if barred
                else ""
            )
            yield f"{count(unavailable, 'unavailable trial')} went unscored.{out}"
        yield from uncached_notes(self._snapshot)
        yield from map(one_line, self.notes())

    def notes(self) -> list[str]:
        """The search's warnings, and one more if the wording of answers may have decided it."""
        keys = self._analysis.in_question[:2]
        return [*self._snapshot.notes, self._doubt(keys)] if keys else list(self._snapshot.notes)

    def _doubt(self, keys: list[Combo]) -> str:
        counts = []
        for combo in map(self._analysis.search.result, keys):
            kinds = [f"found no answer in {combo.unread:,}"] * bool(combo.unread)
            kinds += [f"was in doubt about {combo.unsure:,}"] * bool(combo.unsure)
            counts.append(f"For {self.words.name(combo)}, it {' and '.join(kinds)} of {count(combo.trials, 'trial')}.")
        snapshot = self._snapshot
        labels = {point.id: point.expected for point in snapshot.datapoints}
        doubted = [row for row in snapshot.rows() if row.doubt and row.datapoint in labels]
        trials = (snapshot.trials[row.index] for key in keys for row in doubted if row.combo == key)
        examples = "; ".join(
            f"{_quoted(trial.output)} scored {trial.score:.2g} where {_quoted(labels[trial.datapoint])} was expected"
            for trial in islice(trials, _EXAMPLES)
        )
        return (
            f"The winner could change with how the scorer read some answers. {' '.join(counts)} For example: "
            f'{examples}. Have the prompt ask for one form of answer, such as a last line "Answer: …", or choose a '
            "scorer that fits these answers."
        )

    def _total(self, name: str, combo: ComboResult | None = None) -> int:
        """A count of trials over the search and the holdout, for one combo or for all."""
        return sum(
            getattr(measured, name)
            for phase in self._analysis.phases.values()
            for key, measured in phase.measurements.items()
            if combo is None or key == combo._key
        )

    def goal(self) -> str:
        settings = {name: value for name, value in vars(self._snapshot.goal).items() if value != getattr(Goal, name)}
        given = ", ".join(f"{name}={value:g}" for name, value in settings.items())
        return f"Goal({given})" if given else f"The highest {self.measure}, then the lowest cost."

    def account(self) -> str:
        """How the search ended and what it was billed."""
        analysis, snapshot = self._analysis, self._snapshot
        budget = "" if snapshot.budget is None else f" of a {dollars(snapshot.budget)} budget"
        unpriced = any(len(measured) and measured.cost is None for measured in analysis.search.measurements.values())
        trials = self._total("trials")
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


def _quoted(data: object) -> str:
    with suppress(Ambiguous):
        data = answer_of(data)
    text = one_line(" ".join((data if isinstance(data, str) else as_text(data)).split()))
    return f'"…{text[-_SHOWN:]}"' if len(text) > _SHOWN else f'"{text}"'
