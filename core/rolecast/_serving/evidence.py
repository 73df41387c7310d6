"""Writes and reads a combo file's `evidence`: what the search measured, which `rolecast verify` compares with."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._analysis.verification import Recorded
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.domain.model_data import model_from_data
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE, Trial
from rolecast._util.errors import UsageError
from rolecast._util.validation import expecting, validate

_MOST_SCORES = 1000
_TRIALS_READ = 50
_ID_LENGTH = 8


def _split_scores(text: object) -> dict[str, str]:
    return dict(pair.split("=") for pair in str(text).split())


_Number = Annotated[FiniteFloat, expecting("a number")]
_Amount = Annotated[FiniteFloat, Field(ge=0), expecting("a number, 0 or more")]


class _Gap(BaseModel):
    score: _Number


class Evidence(BaseModel):
    """People may edit it, so only `score` is needed and unknown keys are passed over."""

    score: _Number
    estimate: _Number | None = None
    interval: Annotated[tuple[FiniteFloat, FiniteFloat], expecting("two numbers, as [0.7, 0.9]")] | None = None
    cost: _Amount | None = None
    latency: _Amount | None = None
    datapoints: Annotated[int, Field(ge=1), expecting("a whole number, 1 or more")] | None = None
    trials: int | None = None
    failures: int | None = None
    unavailable: int | None = None
    versus_baseline: _Gap | None = None
    answered_by: dict[str, list[str]] = {}
    scores: Annotated[
        dict[str, FiniteFloat], BeforeValidator(_split_scores), expecting("as exported, or left out")
    ] = {}

    def recorded(self, datapoints: Iterable[str]) -> Recorded:
        """It is paired if at least half of the datapoints that were scored are among these."""
        distinct = {_short(id): self.scores[id] for id in sorted(self.scores, reverse=True)}
        shared = {id: distinct[_short(id)] for id in datapoints if _short(id) in distinct}
        estimate = self.score if self.estimate is None else self.estimate
        paired = shared if 2 * len(shared) >= len(distinct) else {}
        if len(distinct) < len(self.scores):  # An older file's interval took each copy of an input for evidence.
            return Recorded(self.score, estimate, None, len(distinct), paired)
        return Recorded(self.score, estimate, self.interval, self.datapoints or math.inf, paired)


def read_evidence(table: Mapping[Any, Any]) -> Evidence:
    if table.get("score") is None:
        raise UsageError(
            "It has no evidence to compare with. Write it again with `rolecast export`, "
            "or state the score to expect, as in `evidence: {score: 0.85}`."
        )
    evidence: Evidence = validate(Evidence, dict(table), "evidence")
    if evidence.interval and not evidence.interval[0] <= evidence.score <= evidence.interval[1]:
        raise UsageError("evidence.score lies outside evidence.interval. To state a score of your own, give only it.")
    return evidence


def comparisons(analysis: Analysis, combo: ComboResult) -> dict[str, Any]:
    """How a combo did against the baseline, and on the holdout."""
    found = {}
    if combo.name != BASELINE and (case := analysis.advice_on(combo).case) and (gap := case.gap):
        paired = {"score": gap.score.mean, "interval": gap.score.interval, "datapoints": gap.datapoints}
        found["versus_baseline"] = {name: _rounded(value) for name, value in paired.items()}
    if (holdout := analysis.holdout) and holdout.best and combo is analysis.best:
        found["holdout"] = figures(holdout.best)
    return found


def list_price(model: Mapping[str, Any]) -> dict[str, float] | None:
    """Evidence only: as a role's `price` it would hide the list's cache rates, its tiers and its later changes."""
    if model.keys() & {"price", "object", "drafts"} or model["name"] == AS_WRITTEN.name:
        return None
    tariff = PriceBook().for_model(model_from_data(model))
    return {"input": tariff.rates().input, "output": tariff.rates().output} if tariff else None


def figures(combo: ComboResult) -> dict[str, Any]:
    names = ("score", "estimate", "interval", "cost", "latency", "datapoints", "trials", "failures", "unavailable")
    return {name: _rounded(value) for name in names if (value := getattr(combo, name)) is not None}


def _rounded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_rounded(each) for each in value]
    return float(f"{value:.4g}") if isinstance(value, float) else int(value)


def details(analysis: Analysis, combo: ComboResult) -> dict[str, Any]:
    """The models that answered for a combo, and its score on each datapoint, as `id=score` words."""
    snapshot, measured = analysis.snapshot, analysis.search.measurements_of(combo)
    scores = dict(zip(measured.datapoints.tolist(), measured.scores.tolist(), strict=True))
    if held := analysis.phases["holdout"].measurements.get(combo._key):
        scores |= zip(held.datapoints.tolist(), held.scores.tolist(), strict=True)
    kept = itertools.islice(scores.items(), _MOST_SCORES)
    own = [snapshot.trials[index] for index in measured.first_trials[-_TRIALS_READ:].tolist()]
    found = {
        "answered_by": answered_by(own, itertools.islice(snapshot.trials, 4 * _TRIALS_READ)),
        "scores": " ".join(f"{_short(snapshot.datapoints[place].id)}={score:.10g}" for place, score in kept),
    }
    return {key: value for key, value in found.items() if value}


def answered_by(trials: Sequence[Trial], others: Iterable[Trial] = ()) -> dict[str, list[str]]:
    """For each role, the model names that the provider's responses gave. `others` may have paid for cached calls."""
    names, by_role = defaultdict[tuple[str, str], set[str]](set), defaultdict[str, set[str]](set)
    for call in (call for trial in itertools.chain(trials, others) for call in trial.calls):
        if call.answered_by and call.kind == "chat" and not call.scoring:
            names[call.role, call.model].add(call.answered_by)
    for call in (call for trial in trials for call in trial.calls):
        by_role[call.role] |= names[call.role, call.model]
    return {role: sorted(found) for role, found in sorted(by_role.items()) if found}


def _short(id: str) -> str:
    """Without the `-2` that ends a copy's."""
    return id.partition("-")[0][:_ID_LENGTH]
