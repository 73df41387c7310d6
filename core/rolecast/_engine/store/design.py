"""What a study asks and how it last ended, each kept as one JSON document."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypedDict

from rolecast._engine.domain.role_patterns import PatternsData
from rolecast._engine.domain.shared_roles import by_role, roles_in
from rolecast._engine.domain.space import Candidate, Combo, Space
from rolecast._engine.store.snapshot import StopReason


@dataclass
class Design:
    """What a study asks."""

    goal: dict[str, Any]
    roles: dict[str, list[str]]
    """Role, or group of roles, to its candidates' labels. Empty until a plain list's roles are found."""
    models: dict[str, dict[str, Any]]
    contenders: dict[str, dict[str, str] | None]
    sources: dict[str, str]
    """A hash of each part whose change would make old scores incomparable."""
    selector: str
    repeats: int
    holdout: float
    budget: float | None
    baseline: bool
    unlabelled: bool
    launch: dict[str, Any] = field(default_factory=dict)
    """How the command line started it, for `resume`."""
    stand_ins: list[str] = field(default_factory=list)
    """The tools that never ran."""
    cascades: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    """By contender, the labels of each stage."""
    patterns: PatternsData = field(default_factory=dict)
    """What `roles=` gave."""
    scoring: int = 0
    """The version of the built-in rules of scoring that its trials were scored by."""

    def space(self) -> Space:
        candidates = tuple(tuple(map(Candidate, labels)) for labels in self.roles.values())
        return Space(tuple(self.roles), candidates, tuple(self.contenders))

    def locate(self, named: str | dict[str, str] | None) -> Combo | None:
        """The combo that a name or a role-to-label mapping stands for, if the study still has it."""
        if named is None or isinstance(named, str):
            return named if named in self.contenders else None
        named, combo = by_role(named), []
        for group, labels in self.roles.items():
            label, *others = {named.pop(role, "") for role in roles_in(group)}
            if others or label not in labels:
                return None
            combo.append(labels.index(label))
        return None if named else tuple(combo)


class SampledRequest(TypedDict):
    """One request of a `Sample`, as digests."""

    role: str
    digests: list[str]
    """Of the whole request. Any of them may match."""
    setup: str
    """Of its model, tools and system prompt."""
    results: str
    """Of what the trial's tools had returned by then."""
    key: str | None
    """The cache key of its answer, in hex. None if a second run has to stop here."""


class Sample(TypedDict):
    """A trial whose requests a continued study compares with those that the agent sends now."""

    datapoint: str
    name: str | None
    labels: dict[str, str]
    repeat: int
    taken: float
    requests: list[SampledRequest]


@dataclass
class Outcome:
    """What a study has found besides its trials, and how it last ended."""

    stop_reason: StopReason = "interrupted"
    recommended: str | dict[str, str] | None = None
    findings: dict[str, list[str | dict[str, str]]] = field(default_factory=dict)
    baseline_models: dict[str, str] = field(default_factory=dict)
    baseline_endpoints: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    lasting_notes: list[str] = field(default_factory=list)
    """Those that describe stored trials, and so outlive the run that made them."""
    blind_spots: list[str] = field(default_factory=list)
    """Why the measurement can't be trusted: sentences that each name a role and a fix."""
    nominal_prices: bool = False
    dearest_charge: float = 0.0
    """It keeps a continued study from trying what the last run knew not to fit."""
    prompt_reuse: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By role and label, the fields of `PromptReuse`."""
    conduct: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By label, the fields of a `Conduct`."""
    last_choice: dict[str, Any] = field(default_factory=dict)
    """The last `winner` named, and the `basis` that it was named on."""
    callers: list[dict[str, Any]] = field(default_factory=list)
    """What tells the agent's calls from those of another agent with the same roles: each `Caller` as JSON data."""
    samples: list[Sample] = field(default_factory=list)
