"""Phrases for one study's combos and figures."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from rolecast._analysis.records import ComboResult, Difference
from rolecast._analysis.study import Analysis
from rolecast._analysis.text import ScoreFormat, title
from rolecast._engine.domain.records import BASELINE
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds

FEW = 3
"""How many roles or combos are named before the rest are counted."""


class Wording:
    """Names one study's combos and words its figures."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._snapshot = analysis, analysis.snapshot
        self.score = ScoreFormat(analysis.search.scale.span)
        self.measure = "agreement" if self._snapshot.unlabelled else "score"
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
            f"scores {self.score(combo.score)} (95% interval {self.score.interval(combo.interval)}) on "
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
            misses.append(f"scores {loss} below the baseline where max_loss is {goal.max_loss:g}")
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


def is_short(combo: ComboResult) -> bool:
    return combo.name is not None or len(combo.combo) <= FEW


def first_few(items: Sequence[str], separator: str) -> str:
    return separator.join([*items[:FEW], *[f"and {len(items) - FEW:,} more"] * (len(items) > FEW)])
