"""A fitted router: what it computes for an input, its report, and its file. It doesn't need scikit-learn."""

from __future__ import annotations

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rolecast._analysis.measurements import Ints
from rolecast._analysis.records import Difference
from rolecast._analysis.text import ScoreFormat
from rolecast._engine.domain.goal import Goal, Means
from rolecast._engine.domain.role_patterns import PatternsData, RolePatterns
from rolecast._serving.combo_file import ComboEntry, ComboFile
from rolecast._serving.routing.features import Description, Encoder, Floats, RoundedVector, Saved, Vector
from rolecast._util.checks import check_version
from rolecast._util.errors import UsageError, located
from rolecast._util.files import FileKind, read_bytes
from rolecast._util.text import count, one_line, per_thousand, seconds
from rolecast._util.validation import validate

VERSION = 2
"""Version 1 is the same without `adaptations` and `patterns`."""
KIND = FileKind("a router's file", (".json",), lambda text: '"rolecast-router"' in text, atomic=True)
_MAX_BYTES = 20_000_000
_MOST_LOG_SIZE = 5.0


@dataclass(frozen=True)
class RouterReport:
    """Means per datapoint, each scored by choices that were made without that datapoint."""

    helps: bool
    """Whether it beats the random mix by 2.5 standard errors, and serves the goal better than the fixed combo."""
    verdict: str
    """A sentence that says why."""
    datapoints: int
    """How many it was scored on."""
    routed: Means
    """The router's score, cost and latency."""
    fixed: Means
    """The best fixed combo."""
    random_mix: Means
    """The router's shares of each combo, dealt out at random."""
    versus_fixed: Difference | None = None
    """Its lead in score over `fixed`."""
    versus_random_mix: Difference | None = None
    """Its lead in score over `random_mix`."""
    nominal_prices: bool = False
    """Some price was made up."""

    def __str__(self) -> str:
        rows = {"router": self.routed, "best fixed combo": self.fixed, "random mix": self.random_mix}
        score = ScoreFormat(max(1.0, *(abs(means.score) for means in rows.values())))
        lines = [self.verdict, "", f"{'':18}{'score':>10}{'per 1,000':>12}{'latency':>10}"]
        for name, means in rows.items():
            lines.append(f"{name:18}{score(means.score):>10}{per_thousand(means.cost):>12}{seconds(means.latency):>10}")
        lines.append("")
        if self.versus_fixed and self.versus_random_mix:
            lines.append(f"Score against the best fixed combo: {score.difference(self.versus_fixed)}")
            lines.append(f"Score against the random mix: {score.difference(self.versus_random_mix)}")
            lines.append(f"Cross-validated on {count(self.datapoints, 'datapoint')}.")
        else:
            lines.append(f"These are the fixed combo's plain means on {count(self.datapoints, 'datapoint')}.")
        return "\n".join([*lines, *(["Prices are nominal."] if self.nominal_prices else [])])


class TradeOff(Saved):
    """How predictions become a pick. The first combo is the best fixed one."""

    cost_weight: float
    latency_weight: float
    margin: float
    """How far another combo must lead the fixed one."""
    blur: float
    """How far an input's lot moves the weights. Inputs that look alike then split, rather than all tip together."""
    costs: Vector
    latencies: Vector

    def picks(self, predicted: Floats, lots: Floats) -> Ints:
        """A row holds each combo's score less the fixed one's, then the log of the input's relative cost."""
        price = self.cost_weight * self.costs_for(predicted) + self.latency_weight * self.latencies
        utility = predicted[:, :-1] - price * (1 + self.blur * lots[:, None])
        utility[:, 0] += self.margin
        picks: Ints = utility.argmax(axis=1)
        return picks

    def costs_for(self, predicted: Floats) -> Floats:
        costs: Floats = np.exp(np.clip(predicted[:, -1:], -_MOST_LOG_SIZE, _MOST_LOG_SIZE)) * self.costs
        return costs


class Rule(Encoder, TradeOff):
    """Encodes an input, predicts each combo's lead with a linear model, and picks one."""

    least_familiarity: float
    intercepts: Vector
    weights: list[RoundedVector]
    """By prediction and feature."""

    def predict(self, input: Description) -> Floats:
        columns, values = self.encode(input)
        return self.intercepts + [row[columns] @ values for row in self.weights]

    def pick(self, input: Description) -> int:
        if self.familiarity(input) <= self.least_familiarity:
            return 0
        return int(self.picks(self.predict(input)[None], np.array([input.lot]))[0])

    def fits(self, combos: int) -> bool:
        return (
            len(self.costs) == len(self.latencies) == len(self.intercepts) - 1 == len(self.weights) - 1 == combos
            and len(self.terms) == len(self.rarity)
            and len(self.centre) == len(self.spread) > 0
            and all(len(row) == self.width for row in self.weights)
        )


class SavedCombo(Saved):
    labels: dict[str, str]
    entry: dict[str, Any]
    """As in a combo file, except that unknown keys are ignored."""


class SavedRouter(Saved):
    """A router's whole file."""

    format: Literal["rolecast-router"] = "rolecast-router"
    version: Literal[1, 2] = 2
    study: str
    goal: Goal
    report: RouterReport
    unlabelled: bool
    own_features: bool
    combos: Annotated[list[SavedCombo], Field(min_length=1)]
    """The first is the best fixed combo."""
    patterns: PatternsData = Field(default={})
    rule: Rule | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rule is not None and not self.rule.fits(len(self.combos)):
            raise UsageError("Its lists don't match in length.")
        self.entries()
        RolePatterns.given(self.patterns)
        return self

    def entries(self) -> list[ComboEntry]:
        known = ComboEntry.model_fields.keys()
        return [validate(ComboEntry, {key: each.entry[key] for key in known & each.entry}) for each in self.combos]

    def as_combo_file(self) -> ComboFile:
        """The router as one combo, which is how feedback sees it."""
        means = self.report.routed if self.report.helps else self.report.fixed
        evidence = {"score": means.score, "datapoints": self.report.datapoints}
        study = {"name": self.study, "unlabelled": self.unlabelled}
        patterns = RolePatterns.given(self.patterns)
        return ComboFile(roles={}, name="router", evidence=evidence, study=study, patterns=patterns)

    def text(self) -> str:
        """The part that people may read is indented, and the weights are not."""
        data = self.model_dump(mode="json")
        rule = json.dumps(data.pop("rule"), separators=(",", ":"))
        return json.dumps(data, indent=2).removesuffix("\n}") + f',\n  "rule": {rule}\n}}\n'


def load(path: str | os.PathLike[str]) -> SavedRouter:
    content = read_bytes(Path(path), _MAX_BYTES, "Write a router's file with router.save(path).")
    with located(path):
        return _parse(content)


@functools.lru_cache(maxsize=4)  # A server may call `use(path)` for each request.
def _parse(content: bytes) -> SavedRouter:
    again = "Restore it, or write it again with router.save(path)."
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        raise UsageError(f"It is damaged, or is not a router's file: it isn't valid JSON. {again}") from None
    if not isinstance(data, dict) or data.get("format") != "rolecast-router":
        raise UsageError("It is not a router's file. Write one with router.save(path).")
    check_version("It", data.setdefault("version", None), VERSION)
    try:
        saved: SavedRouter = validate(SavedRouter, data)
    except UsageError as error:
        raise UsageError(f"It is damaged. {one_line(str(error))} {again}") from None
    return saved
