"""How much of each role's input repeats, how much of it is cached, and the dollars between."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rolecast._analysis.measurements import covering
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._report.wording import first_few
from rolecast._util.text import one_line, per_thousand

_WORTH_A_NOTE = 0.1  # Of a model's cost.
_WORTH_A_FIGURE = 0.01
_MOST_NOTES = 3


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
    rows = [row for row in worth_showing(snapshot) if row.model == models.get(row.role)]
    parts = [
        f"{one_line(row.role)} {row.repeated:.0%} and {row.cached:.0%}"
        + (f", with {per_thousand(row.saving)} per 1,000 runs between them" if _has_gap(row) else "")
        for row in sorted(rows, key=lambda row: -(row.saving or 0.0))
    ]
    return (
        f"Of each role's input, the share that repeats and the share cached: {first_few(parts, '; ')}."
        if parts
        else None
    )


def _has_gap(row: Reuse) -> bool:
    return (row.saving or 0.0) > _WORTH_A_FIGURE * (row.cost or 0.0)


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
