"""Phrases for one study's combos, figures, escalations and prompt caches."""

from __future__ import annotations

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rolecast._analysis.escalation import EscalationRate
from rolecast._analysis.measurements import covering
from rolecast._analysis.records import ComboResult, Difference, ScoreFormat, Suggestion, title
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._inputs.scoring.answers import final_answer
from rolecast._util.errors import UsageError
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds

FEW = 3
"""How many roles or combos are named before the rest are counted."""

_REASONS = {
    "disagreement": "the drafts disagreed",
    "error": "a draft's call failed",
    "cut off": "a draft was cut off",
    "stopped": "the provider stopped a draft early",
    "empty": "a draft was empty",
    "unknown tool": "a draft called an unknown tool",
    "schema": "a draft broke the schema",
    "repeat": "a draft repeated a tool call",
    "always": "a draft called a tool listed in always",
    "unmatched always": "a draft called a tool, and a name in always matched none",
    "when": "the rule in when fired",
    "provider's tools": "the provider would act on the call",
}

_DEAR_ROLE = 0.2  # Of a run's cost.
_CHEAP_MODEL = 0.4  # Of the role's cost, which leaves room for the examples' tokens.
_NARROW_MISS = 0.25  # Of the scores' range.
_FEWEST_FOR_A_MISS = 5  # Datapoints.
_EXAMPLES = 4

_WORTH_A_NOTE = 0.1  # Of a model's cost.
_WORTH_A_FIGURE = 0.01
_MOST_NOTES = 3
_UNPRICED = re.compile(r"No price is known for (.+), so its costs are unknown and not in what was spent\.")


class Wording:
    """Names one study's combos and words its figures."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._snapshot = analysis, analysis.snapshot
        self.score = ScoreFormat(analysis.search.scale.span)
        self.measure = "agreement" if self._snapshot.by_agreement else "score"
        self.compared = "reviewed score" if analysis.proof.reviews else self.measure
        """What the difference from the baseline is in."""
        self._leader = analysis.leader or next(iter(analysis.combos), None)
        self.leader_name = "the best combo" if analysis.best else "the closest combo"

    def name(self, combo: ComboResult) -> str:
        """A combo of many roles is told by how it differs from the best, or else from the closest."""
        if is_short(combo):
            return title(combo)
        return self.leader_name if combo is self._leader else f"the one with {self.differences(combo)}"

    def differences(self, combo: ComboResult) -> str:
        leading = self._leader.combo if self._leader else {}
        changes = [one_line(f"{role}={label}") for role, label in combo.combo.items() if leading.get(role) != label]
        return ", ".join(changes) if len(changes) < 2 else f"{changes[0]} and {count(len(changes) - 1, 'more change')}"

    def some(self, combos: Sequence[ComboResult]) -> str:
        named = FEW if all(map(is_short, combos[:FEW])) else 1
        rest = f"; and {count(len(combos) - named, 'other')}" if len(combos) > named else ""
        return "; ".join(map(self.name, combos[:named])) + rest or "none"

    def is_worth_showing(self, combo: ComboResult) -> bool:
        """Among many roles, most combos were run a few times only to learn about their models."""
        return is_short(combo) or combo is self._leader or combo._key not in self._analysis.search.standings.thin

    def is_thin(self, combo: ComboResult) -> bool:
        """Whether it was scored on too few datapoints for its means to stand beside the others'."""
        key, standings = combo._key, self._analysis.search.standings
        return key != BASELINE and (key in standings.thin or key not in standings.established)

    def is_comparable(self, combo: ComboResult) -> bool:
        """Whether its means come from the same datapoints as the best combo's, and so may stand beside them."""
        best, measurements_of = self._analysis.best, self._analysis.search.measurements_of
        return best is None or np.array_equal(measurements_of(combo).datapoints, measurements_of(best).datapoints)

    def figures(self, combo: ComboResult) -> str:
        cost = "an unknown cost" if combo.cost is None else f"{per_thousand(combo.cost)} per 1,000 runs"
        return (
            f"scores {self.score(combo.score)}{' in agreement' * self._snapshot.by_agreement} "
            f"(95% interval {self.score.interval(combo.interval)}) on "
            f"{count(combo.datapoints, 'datapoint')}, at {cost} and {seconds(combo.latency)} a run"
        )

    def saving(self, extra: Difference | None) -> str:
        nominal = " at nominal prices" if self._snapshot.nominal_prices else ""
        return saving(extra, f" per 1,000 runs{nominal}")

    def misses(self, combo: ComboResult) -> str:
        goal, search = self._snapshot.goal, self._analysis.search
        measured, misses = search.measurements_of(combo), []
        if goal.min_score is not None and measured.score < goal.min_score:
            misses.append(f"scores {self.score(measured.score)} where min_score is {goal.min_score:g}")
        if goal.max_cost is not None and (measured.cost is None or measured.cost > goal.max_cost):
            misses.append(f"costs {dollars(measured.cost)} a run where max_cost is {dollars(goal.max_cost)}")
        if goal.max_latency is not None and measured.latency > goal.max_latency:
            misses.append(f"takes {seconds(measured.latency)} where max_latency is {goal.max_latency:g} s")
        if search.standings.excess_loss(combo._key):
            loss = self.score(search.standings.losses[combo._key])
            measure = " in agreement" * self._snapshot.by_agreement
            misses.append(f"scores {loss} below the baseline{measure} where max_loss is {goal.max_loss:g}")
        return " and ".join(misses) or "was scored on too few of the datapoints to show that it meets the goal"


def saving(extra: Difference | None, unit: str = "") -> str:
    """What a combo does to the bill, from its cost less another's."""
    if extra is None:
        return "differs in cost by an unknown amount"
    if not round(extra.mean, 12):
        return "costs the same"
    low, high = extra.interval
    if extra.mean < 0:
        return f"saves {per_thousand(-extra.mean)}{unit}{_interval(-high, -low, per_thousand)}"
    return f"costs {per_thousand(extra.mean)} more{unit}{_interval(low, high, per_thousand)}"


def delay(extra: Difference) -> str:
    return f"{extra.mean:+z.2f} s{_interval(*extra.interval, '{:+z.2f}'.format)}"


def _interval(low: float, high: float, shown: Callable[[float], str]) -> str:
    return "" if shown(low) == shown(high) else f" (95% interval {shown(low)} to {shown(high)})"


def without_repeats(notes: Sequence[str], problems: str = "") -> list[str]:
    """A search notes each model that has no price. One note names all of those that the `problems` don't."""
    unpriced = {note: found[1] for note in notes if (found := _UNPRICED.fullmatch(note))}
    left = [note for note, model in unpriced.items() if f"No price is known for {model}," not in problems]
    kept = [note for note in notes if note not in unpriced or note in left[:1]]
    if len(left) > 1:
        *others, last = (unpriced[note] for note in left)
        models = f"{', '.join(others)} or {last}"
        joint = f"No price is known for {models}, so their costs are unknown and not in what was spent."
        kept[kept.index(left[0])] = joint
    return kept


def answer_in(output: object) -> Any:
    """The answer in a stored output. Where only the user's scorer knows which part that is, it is the whole."""
    try:
        return final_answer(output)
    except UsageError:
        return output


def is_short(combo: ComboResult) -> bool:
    return combo.name is not None or len(combo.combo) <= FEW


def first_few(items: Sequence[str], separator: str) -> str:
    return separator.join([*items[:FEW], *[f"and {len(items) - FEW:,} more"] * (len(items) > FEW)])


def why(reason: str) -> str:
    return _REASONS.get(reason, reason)


def account(rate: EscalationRate) -> str:
    """One combo's escalation in one role."""
    to = _named(rate.to)
    if not rate.escalated:
        return f"The drafts answered all {count(rate.calls, 'call')}, and {to} none."
    reasons = ", ".join(f"{why(reason)} on {times:,}" for reason, times in rate.reasons.items())
    share = f"{rate.escalated:,} of {count(rate.calls, 'call')} ({rate.escalated / rate.calls:.0%})"
    return f"{share} went to {to}: {reasons}."


def rates(analysis: Analysis) -> str | None:
    """Of every escalation, those of the best combo first."""
    chosen, parts = analysis.best.combo.items() if analysis.best else (), []
    for rate in sorted(analysis.escalations, key=lambda rate: (rate.role, rate.label) not in chosen):
        reasons = ", ".join(f"{reason} {times:,}" for reason, times in rate.reasons.items())
        share = f"{rate.label} in {rate.role}: {rate.escalated / rate.calls:.0%} of {count(rate.calls, 'call')}"
        parts.append(f"{share} ({reasons})" if reasons else share)
    return one_line(f"{first_few(parts, '; ')}.") if parts else None


def suggestion(analysis: Analysis, words: Wording) -> Iterator[tuple[str, str]]:
    if analysis.suggestions:
        first, *others = analysis.suggestions
        more = f" There is one for {' and '.join(each.role for each in others)} too." if others else ""
        rough = ", and is rough, as other roles had other models in some of them" if first.rough else ""
        kept = first.add_as_written
        also = f" and rolecast.AS_WRITTEN to those of {first_few(kept, ', ')}" if kept else ""
        flags = [_flag(first), *(shlex.quote(f"{role}={AS_WRITTEN.label}") for role in kept)]
        text = (
            f"In {first.role}, drafts by {' and '.join(map(_named, first.drafts))}, with {_named(first.to)} on doubt, "
            f"should cost {first.cost_ratio:.0%} as much as {_named(first.versus)}, "
            f"for a difference in {words.measure} of {words.score.difference(first.score)}. "
            f"That is from stored calls, allowing for the pick{rough}.{more} "
            f"To measure it, add result.suggestions[0].candidate to the role's models{also}, "
            f"or resume with --model {' --model '.join(flags)}"
        )
        yield "Worth a try", one_line(text)


def examples_suggestion(analysis: Analysis, words: Wording) -> Iterator[tuple[str, str]]:
    if miss := max(_narrow_misses(analysis), default=None):
        saved, role, label, loss = miss
        model = {**analysis.snapshot.models[label], "examples": _EXAMPLES}
        if "label" in model:
            model["label"] = f"{label} with examples"
        text = (
            f"In {role}, {label} would save {per_thousand(saved)} per 1,000 runs, but its "
            f"{words.measure} is {words.score(loss)} below the baseline's. Examples of today's calls may close "
            "the gap. They add tokens, and put one user's text into another's prompt. "
            f"To measure it, add that Model with examples={_EXAMPLES} to the role's models, "
            f"or resume with --model {shlex.quote(f'{role}={_as_toml(model)}')}"
        )
        yield "Try examples", one_line(text)


def _narrow_misses(analysis: Analysis) -> Iterator[tuple[float, str, str, float]]:
    """The saving, role, label and loss of each cheap model that narrowly fails in a dear role."""
    snapshot, search = analysis.snapshot, analysis.search
    served = analysis.baseline if analysis.advice.keep_baseline else analysis.best
    if snapshot.blind_spots or not (analysis.baseline and served and served.cost):
        return
    closest: dict[tuple[str, str], tuple[float, float]] = {}  # The least loss that each had, and its cost there.
    for combo in analysis.combos:
        gap = search.compare(combo._key, BASELINE) if combo.name is None and not combo._never_worked else None
        for role, label in combo.combo.items():
            if gap and gap.datapoints >= _FEWEST_FOR_A_MISS and (cost := combo.role_costs.get(role)):
                figures = (-gap.score.mean, cost)
                closest[role, label] = min(closest.get((role, label), figures), figures)
    taught = {(role, snapshot.models[label]["name"]) for role, label in closest if "examples" in snapshot.models[label]}
    for (role, label), (loss, cost) in closest.items():
        model = snapshot.models[label]
        today = sum(dollars or 0.0 for called, dollars in served.role_costs.items() if covering([role], called))
        is_plain = label != AS_WRITTEN.label and model.keys().isdisjoint({"object", "drafts"})
        is_new = (role, model["name"]) not in taught and label != served.combo.get(role)
        pays = today >= _DEAR_ROLE * served.cost and cost <= _CHEAP_MODEL * today
        fits_a_flag = None not in model.get("params", {}).values()  # TOML has no null.
        if is_plain and is_new and pays and fits_a_flag and 0 < loss <= _NARROW_MISS * search.scale.span:
            yield today - cost, role, label, loss


def _as_toml(data: Any) -> str:
    if isinstance(data, dict):
        return "{" + ", ".join(f"{key} = {_as_toml(value)}" for key, value in data.items()) + "}"
    return json.dumps(data, ensure_ascii=False)


def _named(label: str) -> str:
    return "today's model" if label == AS_WRITTEN.label else label


def _flag(suggestion: Suggestion) -> str:
    role, drafts, to = suggestion.role, suggestion.drafts, suggestion.to
    # A label such as "gpt-5, t=0" would be split by the flag's short form, so it takes the long one.
    if re.search(r"[,=]| \+ |->", "\n".join((*drafts, to))):
        return shlex.quote(f"{role}={{drafts = {json.dumps(drafts)}, to = {json.dumps(to)}}}")
    return shlex.quote(f"{role}={' + '.join(drafts)} -> {to}")


class Reuse(NamedTuple):
    role: str
    model: str
    repeated: float
    cached: float
    """Both are shares of the input tokens."""
    cost: float | None
    saving: float | None
    """Both are dollars for each run that calls the role. None without a price."""


def reuse_rows(snapshot: StudySnapshot) -> list[Reuse]:
    return [
        Reuse(
            role,
            model,
            sums.repeated / sums.input,
            sums.cached / sums.input,
            sums.cost / sums.runs if sums.cost else None,
            max(round(sums.saving, 12), 0.0) / sums.runs if sums.cost else None,
        )
        for role, models in sorted(snapshot.prompt_reuse.items())
        for model, sums in sorted(models.items())
    ]


def worth_showing(snapshot: StudySnapshot) -> list[Reuse]:
    """The rows of roles in which some model caches, or could."""
    rows = reuse_rows(snapshot)
    roles = {row.role for row in rows if row.cached or row.saving}
    return [row for row in rows if row.role in roles]


def reuse_by_role(analysis: Analysis) -> str | None:
    """For the best combo, with the most to save first."""
    snapshot = analysis.snapshot
    if (combo := analysis.best or analysis.baseline) is None:
        return None
    swapped = {role: label for role, label in combo.combo.items() if label != AS_WRITTEN.label}
    models = {
        role: model for role, model in snapshot.baseline_models.items() if not covering([*swapped], role)
    } | swapped
    parts = []
    for row in sorted(worth_showing(snapshot), key=lambda row: -(row.saving or 0.0)):
        if row.model == models.get(row.role):
            has_gap = (row.saving or 0.0) > _WORTH_A_FIGURE * (row.cost or 0.0)
            gap = f", with {per_thousand(row.saving)} per 1,000 runs between them" if has_gap else ""
            parts.append(f"{one_line(row.role)} {row.repeated:.0%} and {row.cached:.0%}{gap}")
    shares = first_few(parts, "; ")
    return f"Of each role's input, the share that repeats and the share cached: {shares}." if parts else None


def uncached_notes(snapshot: StudySnapshot) -> Iterator[str]:
    """For models that look dear only because nothing asks their provider to cache."""
    by_model = defaultdict(list)
    for row in reuse_rows(snapshot):
        if row.saving and not snapshot.models.get(row.model, {}).get("prompt_cache"):
            by_model[row.model].append(row)
    asked = {model["name"] for model in snapshot.models.values() if model.get("prompt_cache")}
    notes = []
    for label, rows in by_model.items():
        cost, saving = sum(row.cost or 0.0 for row in rows), sum(row.saving or 0.0 for row in rows)
        name = snapshot.models.get(label, {}).get("name", label)
        if any(row.cached for row in rows) or name in asked or not _WORTH_A_NOTE * cost <= saving < cost:
            continue
        repeated = sum(row.repeated * (row.cost or 0.0) for row in rows) / cost
        note = (
            f"{label} read nothing from a prompt cache, though {repeated:.0%} of its input repeats. That makes it "
            f"{cost / (cost - saving):.1f} times as dear: {per_thousand(cost)} per 1,000 runs, where about "
            f"{per_thousand(cost - saving)} would do. If its provider caches only on request, try "
            f"Model({name!r}, prompt_cache=True)."
        )
        notes.append((saving, one_line(note)))
    return (note for _, note in sorted(notes, reverse=True)[:_MOST_NOTES])
