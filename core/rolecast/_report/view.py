"""The one view of a result, and its forms for other programs: JSON and CSV."""

from __future__ import annotations

import csv
import dataclasses
import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from rolecast._analysis.proof import same_trials
from rolecast._analysis.records import ComboResult, Comparison
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.selector import Combo, Goal
from rolecast._engine.domain.tools import OTHERS
from rolecast._engine.store.snapshot import TrialRow
from rolecast._inputs.scoring.answers import as_text
from rolecast._report import wording
from rolecast._report.opening import Opening
from rolecast._report.wording import delay, first_few, is_short, reuse_by_role, reuse_rows, uncached_notes
from rolecast._util.errors import UsageError
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds, shorten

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

VERSION = 1
_OF_THE_ANALYSIS = (
    *("best", "closest", "baseline", "versus_baseline", "bargain", "contributions", "holdout", "combos"),
    *("adaptations", "escalations", "suggestions", "unproven", "reviews"),
)
_OF_THE_STUDY = (
    *("goal", "selector", "stop_reason", "blind_spots", "unlabelled"),
    *("budget", "spent", "unconfirmed", "overshoot", "saved", "nominal_prices"),
)
_MEANS = ("cost", "latency", "cost_per_success")
_COUNTS = ("datapoints", "trials", "failures", "unavailable")


class Figure(NamedTuple):
    """A cell in the table of combos."""

    value: float | None
    """What the report sorts by."""
    text: str


class View:
    """What is said of a result: the opening, a row for each combo, the evidence, the cautions and the bill."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._snapshot = analysis, analysis.snapshot
        self.opening = Opening(analysis)
        self.words, self.score = self.opening.words, self.opening.words.score
        self.frontier = set(analysis.frontier)
        self.ties = {combo for combo in analysis.ties if not self.words.is_thin(combo)}
        """Less those that ran on few datapoints, whose means may be far from the best one's."""

    def row(self, combo: ComboResult) -> dict[str, Figure]:
        """By the name of the field that each figure shows."""
        return {
            "score": Figure(combo.score, "incompatible" if combo.incompatible else self.score(combo.score)),
            "interval": Figure(combo.interval[0] if combo.interval else None, self.score.interval(combo.interval)),
            "cost": Figure(combo.cost, per_thousand(combo.cost) if combo.datapoints else "-"),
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
            yield "Best", f"{self._own_figures(best, words.name(best) if is_short(best) else 'it')}{luck}"
        if twins := advice.ground == "unchanged" and advice.case and same_trials(advice.case):
            yield "Baseline", "The agent as written makes the same calls, and has the same results."
        elif (baseline := analysis.baseline) and baseline.score is not None:
            if words.is_comparable(baseline):
                yield "Baseline", self._own_figures(baseline, "the agent as written")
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
        if not tables and (rates := wording.rates(analysis)):
            yield "Escalated", rates
        yield from wording.suggestion(analysis, words)
        yield from wording.examples_suggestion(analysis, words)
        if not tables and (reuse := reuse_by_role(analysis)):
            yield "Prompt cache", reuse
        for heading, combos in analysis.findings.items():
            yield one_line(heading[:1].upper() + heading[1:]), f"{words.some(combos)}."
        if refused := analysis.incompatible:
            yield "Incompatible", one_line(f"{words.some(refused)}. Every trial was refused: {refused[0].incompatible}")
        for label, changes in analysis.adaptations.items():
            yield "Adapted", one_line(f"For {label}, {'; '.join(changes)}.")

    def _own_figures(self, combo: ComboResult, name: str) -> str:
        """The headline's are on the datapoints that two combos share, which may be others."""
        shared = self.opening.contrast.case.size if self.opening.contrast else 0
        scope = "In the search" if shared in (0, combo.datapoints) else "Over all its own datapoints in the search"
        return f"{scope}, {name} {self.words.figures(combo)}."

    def _differences(self, gap: Comparison) -> str:
        return (
            f"Difference in {self.words.compared} {self.score.difference(gap.score)} "
            f"and in latency {delay(gap.latency)}, on {count(gap.datapoints, 'datapoint')}. "
            f"It {self.words.saving(gap.cost)}."
        )

    def _alternatives(self, best: ComboResult) -> Iterator[tuple[str, str]]:
        analysis, words = self._analysis, self.words
        if ties := [combo for combo in analysis.ties if combo in self.ties]:
            yield (
                "Too close to call",
                f"The data can't tell {count(len(ties), 'combo')} from the best: {words.some(ties)}.",
            )
        if thin := len(analysis.ties) - len(ties):
            yield "Too few datapoints", f"{count(thin, 'combo')} ran on too few to be compared with the best."
        bargain = analysis.bargain
        if bargain and words.is_worth_showing(bargain) and (gap := analysis.search.compare(bargain._key, best._key)):
            change = f"a difference in {words.measure} of {self.score.difference(gap.score)}"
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
        where = "Where there is no label," if self._snapshot.some_labelled else "There are no labels, so"
        if self._snapshot.against_today:
            yield f"{where} the judge compares each answer with today's: 0 is worse, 1 as good and 2 better."
        elif self._snapshot.unlabelled:
            yield (
                f"{where} scores measure agreement with today's agent, not correctness. "
                "The baseline's is how well it agrees with itself."
            )
        if self._snapshot.nominal_prices:
            yield "Prices are nominal: no provider billed these dollars."
        for role, times in Counter(role for combo in combos for role in combo.uncalled).items():
            without = [combo for combo in combos if role in combo.uncalled]
            share = f"{times:,} of {count(len(combos), 'combo')}"
            yield f"The role {one_line(role)} went uncalled in {share}: {self.words.some(without)}."
        if failures := self.total("failures") - sum(combo.failures for combo in analysis.incompatible):
            failed = f"{count(failures, 'trial')} failed and scored {self._snapshot.goal.failure_score:g}."
            own = self.total("failures", analysis.best)
            yield f"{failed} The best combo had {f'{own:,}' if own else 'none'}." if analysis.best else failed
        if stand_ins := self._snapshot.stand_ins:
            tools = first_few(["all others" if name == OTHERS else one_line(name) for name in stand_ins], ", ")
            yield f"These tools were skipped or had stand-ins, so what they would really do is unmeasured: {tools}."
        if causes := self.unavailable():
            cause = causes.most_common()[0][0]
            first = next(row for row in self._snapshot.rows() if row.score is None and _cause(row) == cause)
            why = ", ".join(f"{cause} on {times:,}" for cause, times in causes.most_common())
            if error := self._snapshot.trials[first.index].error:
                why += f", such as: {shorten(error, _SHOWN * 2).rstrip('.')}"
            barred = [
                combo for combo in combos if combo._key not in analysis.search.entrants and not combo.incompatible
            ]
            out = (
                f" With over half of their trials unavailable, these can't win: {self.words.some(barred)}."
                if barred
                else ""
            )
            yield one_line(f"{count(causes.total(), 'unavailable trial')} went unscored: {why}.{out}")
        yield from uncached_notes(self._snapshot)
        yield from map(one_line, self.notes())

    def unavailable(self) -> Counter[str]:
        """How many trials each cause left unscored."""
        return Counter(_cause(row) for row in self._snapshot.rows() if row.score is None)

    def has_unpriced(self) -> bool:
        return any(len(measured) and measured.cost is None for measured in self._analysis.search.measurements.values())

    def role_lines(self, most: int | None = None, columns: int | None = None) -> list[str]:
        """A heading and a line for each role that changes, up to the `most`. Names are cut to fit the `columns`."""
        contrast, runs = self.opening.contrast, self._snapshot.runs_per_month or 1000
        if not contrast or not contrast.changed or self._analysis.advice.ground == "failed":
            return []
        changes, heading = contrast.changes(runs)[:most], ("role", "today", self.opening.subject, "saving")
        rows = [list(map(one_line, row)) for row in (heading, *changes, *contrast.rest(len(changes), runs))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        while columns and sum(widths) + 2 * (len(widths) - 1) > columns and max(widths[:-1]) > 2:
            widths[widths.index(max(widths[:-1]))] -= 1
        return ["  ".join(map(_fitted, row, widths)).rstrip() for row in rows]

    def notes(self) -> list[str]:
        """The search's warnings, and one more if the wording of answers may have decided it."""
        notes, keys = wording.without_repeats(self._snapshot.notes), self._analysis.in_question[:2]
        return [*notes, self._doubt(keys)] if keys else notes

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

    def total(self, name: str, combo: ComboResult | None = None) -> int:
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
        return f"Goal({given})" if given else f"The highest {self.words.measure}, then the lowest cost."

    def account(self) -> str:
        """How the search ended and what it was billed."""
        snapshot = self._snapshot
        budget = "" if snapshot.budget is None else f" of a {dollars(snapshot.budget)} budget"
        text = (
            f"{_STOPS[snapshot.stop_reason]} after {count(self.total('trials'), 'trial')} "
            f"on {len(self._analysis.combos):,} of {count(snapshot.space.size, 'combo')}. "
            f"Spent {dollars(snapshot.spent)}{budget}{' (nominal)' if snapshot.nominal_prices else ''}"
            f"{', not counting calls whose price is unknown' if self.has_unpriced() else ''}"
            f"{f'; the cache saved {dollars(snapshot.saved)}' if snapshot.saved else ''}."
        )
        if snapshot.overshoot:
            text += f" That is {dollars(snapshot.overshoot)} over the budget."
        if not snapshot.unconfirmed:
            return text
        text += f" Calls whose usage never arrived may have been billed {dollars(snapshot.unconfirmed)} more"
        over = 0.0 if snapshot.budget is None else round(snapshot.spent + snapshot.unconfirmed - snapshot.budget, 10)
        return text + (f", which would be {dollars(over)} over the budget." if over > 0 else ".")


def _cause(row: TrialRow) -> str:
    return row.cause or "cause unknown"


def _fitted(name: str, width: int) -> str:
    """Models' names tend to begin alike, and to differ at their ends."""
    return name.ljust(width) if len(name) <= width else f"…{name[1 - width :]}"


def _quoted(data: object) -> str:
    data = wording.answer_in(data)
    text = one_line(" ".join((data if isinstance(data, str) else as_text(data)).split()))
    return f'"…{text[-_SHOWN:]}"' if len(text) > _SHOWN else f'"{text}"'


def result_data(analysis: Analysis) -> dict[str, Any]:
    snapshot, view = analysis.snapshot, View(analysis)
    places = {combo: place for place, combo in enumerate(analysis.combos)}
    return {
        "version": VERSION,
        "summary": " ".join([view.opening.headline(), *view.opening.remarks()]),
        "verdict": analysis.advice.verdict,
        "keep_baseline": analysis.advice.keep_baseline,
        "study": snapshot.name,
        **{name: _plain(getattr(analysis, name)) for name in _OF_THE_ANALYSIS},
        **{name: _plain(getattr(snapshot, name)) for name in _OF_THE_STUDY},
        "notes": view.notes(),
        "frontier": [places[combo] for combo in analysis.frontier],
        "ties": [places[combo] for combo in analysis.ties],
        "findings": {name: [places[combo] for combo in combos] for name, combos in analysis.findings.items()},
        "spending": {purpose: dollars for purpose, dollars in sorted(snapshot.spending.items()) if dollars},
        "prompt_cache": [row._asdict() for row in reuse_rows(snapshot)],
    }


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value) if not field.name.startswith("_"))
        return {name: _plain(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def combos_csv(analysis: Analysis) -> str:
    combos = [*analysis.combos, analysis.baseline] if analysis.baseline else analysis.combos
    roles = list(
        dict.fromkeys([*analysis.snapshot.space._agent_roles, *(role for combo in combos for role in combo.combo)])
    )
    paid = list(dict.fromkeys(role for combo in combos for role in combo.role_costs))
    frontier, ties = set(analysis.frontier), set(analysis.ties)
    header = [
        *("name", *(f"role.{role}" for role in roles), "score", "estimate", "score_low", "score_high", *_MEANS),
        *(*(f"cost.{role}" for role in paid), *_COUNTS, "best", "tie", "frontier", "uncalled", "nominal_prices"),
    ]
    rows = (
        [
            combo.name,
            *map(combo.combo.get, roles),
            *(combo.score, combo.estimate, *(combo.interval or (None, None))),
            *(getattr(combo, name) for name in _MEANS),
            *(combo.role_costs.get(role, 0.0 if combo.datapoints else None) for role in paid),
            *(getattr(combo, name) for name in _COUNTS),
            *(combo is analysis.best, combo in ties, combo in frontier),
            *(", ".join(combo.uncalled), analysis.snapshot.nominal_prices),
        ]
        for combo in combos
    )
    return _csv(header, rows)


def recording_csv(analysis: Analysis) -> str:
    """A row for each combo of the space on each datapoint that it was scored on, with repeats averaged."""
    space = analysis.snapshot.space
    grid = {
        key: measured
        for key, measured in analysis.search.measurements.items()
        if isinstance(key, tuple) and len(measured)
    }
    if not grid:
        raise UsageError(
            f"Study {analysis.snapshot.name!r} has no scored trial of a combo to record. Run or resume it first."
        )
    rows = (
        [*space.labels(key).values(), place, score, None if math.isnan(cost) else cost, latency]
        for key, measured in grid.items()
        for place, score, cost, latency in zip(
            *(column.tolist() for column in (measured.datapoints, measured.scores, measured.costs, measured.latencies)),
            strict=True,
        )
    )
    return _csv([*(f"role.{role}" for role in space.roles), "datapoint", "score", "cost", "latency"], rows)


def _csv(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return output.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
