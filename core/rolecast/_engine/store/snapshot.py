"""A study as it is read back, which is all that a `Result` is made from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from rolecast._engine.domain.adaptation import Adaptation
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.records import Datapoint, Doubt, Phase, Status, Trial
from rolecast._engine.domain.role_patterns import PatternsData
from rolecast._engine.domain.space import Combo, Space

StopReason: TypeAlias = Literal["finished", "budget", "trials", "interrupted", "disk_full", "no_signal", "error"]


class TrialRow(NamedTuple):
    """A trial's numbers, without its output and calls."""

    index: int  # type: ignore[assignment]
    """Its place in `StudySnapshot.trials`."""
    combo: Combo
    """A tuple for a combo of the space, else a contender's name or `BASELINE`."""
    datapoint: str
    repeat: int
    phase: Phase
    status: Status
    score: float | None
    cost: float | None
    latency: float
    spent: float
    role_costs: dict[str, float]
    cause: str | None
    doubt: Doubt | None = None


class PromptReuse(NamedTuple):
    """One model's input in one role, summed over the trials that called it there, as production would have it."""

    runs: float = 0
    input: float = 0
    repeated: float = 0
    """Tokens at the start of a prompt that an earlier call of the run, or an earlier datapoint, had sent."""
    cached: float = 0
    cost: float = 0.0
    saving: float = 0.0
    """The dollars of `cost` that caching all that repeats would take off."""


@dataclass(frozen=True)
class StudySnapshot:
    """A study at one moment: what it asked, its trials, and how it ended."""

    name: str
    goal: Goal
    space: Space
    datapoints: Sequence[Datapoint]
    """Those that the selector searches on, in the study's order. Inputs and expected answers are JSON data."""
    rows: Callable[[], Iterator[TrialRow]]
    """Reads every trial's numbers afresh."""
    trials: Sequence[Trial]
    """Read from the store on demand, so that outputs stay on disk."""
    selector: str = "auto"
    recommended: Combo | None = None
    """The selector's winner. None if it named none, or if the search died before it could."""
    findings: Mapping[str, Sequence[Combo]] = field(default_factory=dict)
    holdout: Sequence[Datapoint] = ()
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Label to `Model`'s arguments as JSON data (see `model_to_data`), for every candidate."""
    contenders: Mapping[str, Mapping[str, str] | None] = field(default_factory=dict)
    """Name to role to label, or to None for a strategy such as a cascade."""
    cascades: Mapping[str, Sequence[Mapping[str, str]]] = field(default_factory=dict)
    """Name to each stage's role to label."""
    baseline_models: Mapping[str, str] = field(default_factory=dict)
    """Role to the model that the agent as written called."""
    baseline_endpoints: Mapping[str, str] = field(default_factory=dict)
    """By model, the base URL at which it called them."""
    callers: Sequence[Mapping[str, Any]] = ()
    """What tells the agent's calls from those of another agent with the same roles: each `KnownCaller` as JSON data."""
    spending: Mapping[str, float] = field(default_factory=dict)
    """Dollars billed by purpose: "search", "baseline", "holdout", "reference", "scoring", "selector". They sum to
    `spent`, and include trials that were cut off."""
    unconfirmed: float = 0.0
    """Dollars that may have been billed beyond `spent`, for calls whose usage never arrived."""
    saved: float = 0.0
    """Dollars that cache hits would have been billed."""
    budget: float | None = None
    stop_reason: StopReason = "finished"
    notes: Sequence[str] = ()
    """Warnings from the search, as sentences: unpriced models, estimated usage, roles never called, and the like."""
    adaptations: Mapping[str, Sequence[Adaptation]] = field(default_factory=dict)
    """By label, what was changed so that a model could take the agent's calls."""
    blind_spots: Sequence[str] = ()
    """Why the measurement can't be trusted, as sentences. Any of them makes the verdict "none"."""
    unlabelled: bool = False
    """The expected answers are the baseline's own outputs, so scores measure agreement with it."""
    stand_ins: Sequence[str] = ()
    patterns: PatternsData = field(default_factory=dict)
    nominal_prices: bool = False
    created: float = 0.0
    store: Path | None = None
    """The store's folder. None for a study in memory."""
    prompt_reuse: Mapping[str, Mapping[str, PromptReuse]] = field(default_factory=dict)
    """By role and label."""
    live: Mapping[str, object] = field(default_factory=dict)
    """What can't be stored, so only a fresh result has it: `Model`s of objects by label, and strategies by name."""

    @property
    def spent(self) -> float:
        return math.fsum(self.spending.values())

    @property
    def overshoot(self) -> float:
        return 0.0 if self.budget is None else max(round(self.spent - self.budget, 10), 0.0)

    def todays_model(self, role: str) -> str | None:
        """The baseline's, which for `research` may have been called as `research/model`."""
        below = {model for called, model in self.baseline_models.items() if called.startswith(f"{role}/")}
        return self.baseline_models.get(role) or " and ".join(sorted(below)) or None
