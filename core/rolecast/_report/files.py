"""A result for other programs: JSON data, a table of combos, and a recording of trials."""

from __future__ import annotations

import csv
import dataclasses
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rolecast._analysis.study import Analysis
from rolecast._report.prompt_cache import reuse_rows
from rolecast._report.view import View
from rolecast._util.errors import UsageError
from rolecast._util.text import one_line

VERSION = 1
_OF_THE_ANALYSIS = (
    *("best", "closest", "baseline", "versus_baseline", "bargain", "contributions", "holdout", "combos"),
    *("adaptations", "escalations", "suggestions"),
)
_OF_THE_STUDY = (
    *("goal", "selector", "stop_reason", "blind_spots", "unlabelled"),
    *("budget", "spent", "unconfirmed", "overshoot", "saved", "nominal_prices"),
)
_MEANS = ("cost", "latency", "cost_per_success")
_COUNTS = ("datapoints", "trials", "failures", "unavailable")


def result_data(analysis: Analysis) -> dict[str, Any]:
    snapshot, view = analysis.snapshot, View(analysis)
    places = {combo: place for place, combo in enumerate(analysis.combos)}
    return {
        "version": VERSION,
        "summary": view.opening.text(),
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
