"""A router as JSON data."""

from __future__ import annotations

import functools
import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.role_patterns import PatternsData, RolePatterns
from rolecast._serving.combo_file import ComboEntry, ComboFile
from rolecast._serving.routing.features import Encoder
from rolecast._serving.routing.report import RouterReport
from rolecast._serving.routing.rule import Rule, TradeOff
from rolecast._util.checks import check_version
from rolecast._util.errors import UsageError, located
from rolecast._util.files import FileKind, read_bytes
from rolecast._util.text import one_line
from rolecast._util.validation import validate

VERSION = 2
"""Version 1 is the same without `adaptations` and `patterns`."""
KIND = FileKind("a router's file", (".json",), lambda text: '"rolecast-router"' in text, atomic=True)
_MAX_BYTES = 20_000_000


class _Saved(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class SavedCombo(_Saved):
    labels: dict[str, str]
    entry: dict[str, Any]
    """As in a combo file, except that unknown keys are ignored."""

    def read_entry(self) -> ComboEntry:
        known = {key: value for key, value in self.entry.items() if key in ComboEntry.model_fields}
        entry: ComboEntry = validate(ComboEntry, known)
        return entry


class SavedRule(_Saved):
    cost_weight: float
    latency_weight: float
    margin: float
    blur: float
    least_familiarity: float
    costs: list[float]
    latencies: list[float]
    intercepts: list[float]
    fields: list[int]
    centre: list[float]
    spread: list[float]
    terms: list[int]
    rarity: list[float]
    weights: list[list[float]]
    """By prediction and feature."""

    @classmethod
    def of(cls, rule: Rule) -> Self:
        encoder, trade_off = rule.encoder, rule.trade_off
        return cls(
            cost_weight=trade_off.cost_weight,
            latency_weight=trade_off.latency_weight,
            margin=trade_off.margin,
            blur=trade_off.blur,
            least_familiarity=rule.least_familiarity,
            costs=trade_off.costs.tolist(),
            latencies=trade_off.latencies.tolist(),
            intercepts=rule.intercepts.tolist(),
            fields=encoder.fields,
            centre=encoder.centre.tolist(),
            spread=encoder.spread.tolist(),
            terms=encoder.terms,
            rarity=_rounded(encoder.rarity),
            weights=[_rounded(row) for row in rule.weights.T],
        )

    def fits(self, combos: int) -> bool:
        return (
            len(self.costs) == len(self.latencies) == len(self.intercepts) - 1 == len(self.weights) - 1 == combos
            and len(self.terms) == len(self.rarity)
            and len(self.centre) == len(self.spread) > 0
            and all(len(row) == len(self.terms) + len(self.centre) for row in self.weights)
        )

    def revive(self) -> Rule:
        return Rule(
            Encoder(self.terms, self.rarity, self.fields, self.centre, self.spread),
            np.array(self.weights).T.copy(),
            np.array(self.intercepts),
            TradeOff(
                np.array(self.costs),
                np.array(self.latencies),
                self.cost_weight,
                self.latency_weight,
                self.margin,
                self.blur,
            ),
            self.least_familiarity,
        )


class SavedRouter(_Saved):
    format: Literal["rolecast-router"] = "rolecast-router"
    version: Literal[1, 2] = 1
    study: str
    goal: Goal
    report: RouterReport
    unlabelled: bool
    own_features: bool
    combos: Annotated[list[SavedCombo], Field(min_length=1)]
    """The first is the best fixed combo."""
    patterns: PatternsData = {}
    rule: SavedRule | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rule is not None and not self.rule.fits(len(self.combos)):
            raise UsageError("Its lists don't match in length.")
        self.entries()
        RolePatterns.given(self.patterns)
        return self

    def entries(self) -> list[ComboEntry]:
        return [combo.read_entry() for combo in self.combos]

    def as_combo_file(self) -> ComboFile:
        """The router as one combo, which is how feedback sees it."""
        means = self.report.routed if self.report.helps else self.report.fixed
        evidence = {"score": means.score, "datapoints": self.report.datapoints}
        study = {"name": self.study, "unlabelled": self.unlabelled}
        patterns = RolePatterns.given(self.patterns)
        return ComboFile(roles={}, name="router", evidence=evidence, study=study, patterns=patterns)

    def text(self) -> str:
        """The part that people may read is indented, and the weights are not."""
        data = self.model_dump(mode="json", exclude=None if self.patterns else {"patterns"})
        rule = json.dumps(data.pop("rule"), separators=(",", ":"))
        return json.dumps(data, indent=2).removesuffix("\n}") + f',\n  "rule": {rule}\n}}\n'


def _rounded(values: Any) -> list[float]:
    return [float(f"{value:.6g}") for value in values]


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
