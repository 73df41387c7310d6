"""A study as it is read back, which is all that a `Result` is made of."""

from __future__ import annotations

import json
import math
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, overload

from rolecast._engine.domain.models import Adaptation, merge_adaptations
from rolecast._engine.domain.prompts import PatternsData
from rolecast._engine.domain.records import BASELINE, Datapoint, Doubt, Judgment, Phase, SiteFact, Status, Trial
from rolecast._engine.domain.selector import Combo, Goal, Space
from rolecast._engine.store.study import TRIAL_COLUMNS, StopReason, Study, decoding, trial_from_row

_PAGE = 500
_NUMBERS = "name, combo, datapoint, repeat, phase, status, score, cost, latency, spent, role_costs, cause, doubt"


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
    sites: Sequence[SiteFact] = ()
    """Where and how its calls are made. Empty for a study of an earlier release."""
    spending: Mapping[str, float] = field(default_factory=dict)
    """Dollars billed by purpose: "search", "baseline", "holdout", "reference", "scoring", "selector",
    "proposal", "examples". They sum to `spent`, and include trials that were cut off."""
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
    """The expected answers are the baseline's own outputs, except for `some_labelled`."""
    some_labelled: Collection[str] = frozenset()
    """The ids of the datapoints that have a label, in a dataset where others have none."""
    scorer_asks_a_model: bool = False
    against_today: bool = False
    """A judge compared each answer with today's: 0 is worse, 1 as good and 2 better."""
    judgments: Sequence[Judgment] = ()
    ablations: Sequence[Sequence[Any]] = ()
    study: Study | None = None
    """Where new judgments go."""
    stand_ins: Sequence[str] = ()
    patterns: PatternsData = field(default_factory=dict)
    prices: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What `prices=` gave, as JSON data."""
    nominal_prices: bool = False
    runs_per_month: int | None = None
    created: float = 0.0
    store: Path | None = None
    """The store's folder. None for a study in memory."""
    prompt_reuse: Mapping[str, Mapping[str, PromptReuse]] = field(default_factory=dict)
    """By role and label."""
    live: Mapping[str, object] = field(default_factory=dict)
    """What can't be stored, so only a fresh result has it: `Model`s of objects by label, and strategies by name."""

    @property
    def by_agreement(self) -> bool:
        """Whether scores only say if an answer is the same as today's."""
        return self.unlabelled and not self.against_today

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


@dataclass
class Conduct:
    """One model's counts of answers and failures, and what was adapted for it."""

    adaptations: tuple[Adaptation, ...] = ()
    answers: int = 0
    cut_off: int = 0
    trials: int = 0
    failures: dict[str, int] = field(default_factory=dict)
    """By cause, the trials that failed at a call to it, or right after one."""
    errors: dict[str, str] = field(default_factory=dict)
    """The first of each cause."""

    @classmethod
    def read(cls, data: dict[str, Any]) -> Conduct:
        conduct = cls(**data)
        conduct.adaptations = tuple(Adaptation(*each) for each in conduct.adaptations)
        return conduct

    def notes(self, label: str) -> Iterator[str]:
        if 2 * (failures := sum(self.failures.values())) > self.trials:
            error = self.errors[max(self.failures, key=self.failures.__getitem__)]
            yield f"{label} failed in {failures:,} of the {self.trials:,} trials that called it. Most often: {error}"
        if self.cut_off:
            yield (
                f"{self.cut_off:,} of the {self.answers:,} answers of {label} were cut off at the output limit. "
                "If that isn't intended, raise the agent's max_tokens."
            )


class ConductLog:
    """Keeps `stored`, which is part of a study's outcome, up to date."""

    def __init__(self, stored: dict[str, dict[str, Any]]) -> None:
        self._stored = stored
        self._models = {label: Conduct.read(data) for label, data in stored.items()}

    def add(self, trial: Trial) -> bool:
        """True if the trial shows an adaptation that is new."""
        calls, is_new = [call for call in trial.calls if call.kind == "chat"], False
        for call in calls:
            conduct = self._of(call.model)
            conduct.answers += call.error is None
            conduct.cut_off += call.cut_off
            if not call.scoring and any(each not in conduct.adaptations for each in call.adaptations):
                before = conduct.adaptations
                conduct.adaptations = merge_adaptations([*before, *call.adaptations])
                is_new = is_new or conduct.adaptations != before
        own = [call for call in calls if not call.scoring]
        for label in {call.model for call in own}:
            self._of(label).trials += 1
        if own and trial.cause and (trial.status == "failed" or trial.cause == "outage"):
            refused = [call for call in own if call.error and call.error in (trial.error or "")]
            blamed = self._of((refused or own)[-1].model)
            blamed.failures[trial.cause] = blamed.failures.get(trial.cause, 0) + 1
            blamed.errors.setdefault(trial.cause, trial.error or trial.cause)
        return is_new

    def _of(self, label: str) -> Conduct:
        if (conduct := self._models.get(label)) is None:
            conduct = self._models[label] = Conduct()
        self._stored[label] = vars(conduct)
        return conduct


class StoredTrials(Sequence[Trial]):
    """The trials that a study held when this was made.

    Left out are those of models and datapoints that it no longer has, which stay stored in case they return, and
    unavailable trials that were run again.
    """

    def __init__(self, study: Study) -> None:
        self._name, self._database = study.name, study.database
        self._design = study.design
        self._failure_score = float(study.design.goal["failure_score"])
        self._combos: dict[tuple[str | None, str], Combo | None] = {}
        self.saved = 0.0
        active = self._database.query("SELECT id FROM datapoints WHERE study = ? AND active", (study.id,))
        datapoints = {id for (id,) in active}
        kept, filled, last = array("q"), set[int](), 0
        holes: dict[tuple[Combo, str, int], int] = {}
        sql = (
            "SELECT id, name, combo, datapoint, repeat, status, saved FROM trials "
            "WHERE study = ? AND id > ? ORDER BY id LIMIT ?"
        )
        while page := self._database.query(sql, (study.id, last, _PAGE)):
            last = page[-1][0]
            for id, name, labels, datapoint, repeat, status, saved in page:
                self.saved += saved
                combo = self._locate(name, labels)
                if combo is None or datapoint not in datapoints or repeat >= self._design.repeats:
                    continue
                if holes and (combo, datapoint, repeat) in holes:
                    filled.add(holes.pop((combo, datapoint, repeat)))
                if status == "unavailable":
                    holes[combo, datapoint, repeat] = id
                kept.append(id)
        self._ids = array("q", (id for id in kept if id not in filled))

    def __len__(self) -> int:
        return len(self._ids)

    @overload
    def __getitem__(self, index: int) -> Trial: ...
    @overload
    def __getitem__(self, index: slice) -> list[Trial]: ...
    def __getitem__(self, index: int | slice) -> Trial | list[Trial]:
        ids = self._ids[index] if isinstance(index, slice) else [self._ids[index]]
        trials = list(self._trials(ids, _PAGE))
        return trials if isinstance(index, slice) else trials[0]

    def __iter__(self) -> Iterator[Trial]:
        return self._trials(self._ids, page=50)

    def __repr__(self) -> str:
        return f"<{len(self):,} trials>"

    def _trials(self, ids: Sequence[int], page: int) -> Iterator[Trial]:
        with decoding(self._name):
            yield from (trial_from_row(row, self._failure_score) for row in self._read(TRIAL_COLUMNS, ids, page))

    def rows(self) -> Iterator[TrialRow]:
        with decoding(self._name):
            for index, row in enumerate(self._read(_NUMBERS, self._ids, _PAGE)):
                name, labels, datapoint, repeat, phase, status, score, cost, latency, spent, role_costs, *why = row
                combo = self._locate(name, labels)
                assert combo is not None
                score = self._failure_score if status == "failed" else score
                numbers = (score, cost, latency, spent)
                yield TrialRow(index, combo, datapoint, repeat, phase, status, *numbers, json.loads(role_costs), *why)

    def _read(self, columns: str, ids: Sequence[int], page: int) -> Iterator[Sequence[Any]]:
        for start in range(0, len(ids), page):
            wanted = list(ids[start : start + page])
            sql = f"SELECT id, {columns} FROM trials WHERE id IN ({', '.join('?' * len(wanted))})"
            found = {row[0]: row[1:] for row in self._database.query(sql, wanted)}
            yield from map(found.__getitem__, wanted)

    def _locate(self, name: str | None, labels: str) -> Combo | None:
        if name == BASELINE:
            return BASELINE if self._design.baseline else None
        if (name, labels) not in self._combos:
            with decoding(self._name):
                self._combos[name, labels] = self._design.locate(name or json.loads(labels))
        return self._combos[name, labels]


def read_snapshot(study: Study, spending: dict[str, float] | None = None) -> StudySnapshot:
    with decoding(study.name):
        return _snapshot(study, spending)


def _snapshot(study: Study, spending: dict[str, float] | None) -> StudySnapshot:
    design, outcome, trials = study.design, study.outcome, StoredTrials(study)
    points: tuple[list[Datapoint], list[Datapoint]] = ([], [])
    some_labelled = set()
    sql = "SELECT id, input, expected, holdout, reference FROM datapoints WHERE study = ? AND active ORDER BY position"
    for id, input, expected, holdout, reference in study.database.query(sql, (study.id,)):
        points[holdout].append(Datapoint(id, json.loads(input), json.loads(expected)))
        if design.unlabelled and reference is None and expected != "null":
            some_labelled.add(id)
    findings = {
        heading: [combo for named in combos if (combo := design.locate(named)) is not None]
        for heading, combos in outcome.findings.items()
    }
    prices = [model.get("price", {}) for model in design.models.values()]
    conduct = {label: Conduct.read(data) for label, data in outcome.conduct.items()}
    return StudySnapshot(
        name=study.name,
        goal=Goal(**design.goal),
        space=design.space(),
        datapoints=points[0],
        rows=trials.rows,
        trials=trials,
        selector=design.selector,
        recommended=design.locate(outcome.recommended),
        findings=findings,
        holdout=points[1],
        models=design.models,
        contenders=design.contenders,
        cascades=design.cascades,
        baseline_models=outcome.baseline_models,
        baseline_endpoints=outcome.baseline_endpoints,
        callers=outcome.callers,
        sites=list(map(SiteFact._make, outcome.sites)),
        spending=study.spending() if spending is None else spending,
        unconfirmed=study.unconfirmed(),
        saved=trials.saved,
        budget=design.budget,
        stop_reason=outcome.stop_reason,
        notes=[
            *outcome.notes,
            *outcome.lasting_notes,
            *(note for label in sorted(conduct) for note in conduct[label].notes(label)),
        ],
        adaptations={label: each.adaptations for label, each in conduct.items() if each.adaptations},
        blind_spots=outcome.blind_spots,
        ablations=list(outcome.ablations),
        unlabelled=design.unlabelled,
        some_labelled=some_labelled,
        scorer_asks_a_model=design.scorer_asks_a_model,
        against_today=design.against_today,
        judgments=study.judgments(),
        study=study,
        stand_ins=design.stand_ins,
        runs_per_month=design.runs_per_month,
        patterns=design.patterns,
        prices=design.prices,
        nominal_prices=outcome.nominal_prices or any(price.get("nominal") for price in prices),
        created=study.created,
        store=study.database.folder and study.database.folder.resolve(),
        prompt_reuse={
            role: {label: PromptReuse(*sums) for label, sums in models.items()}
            for role, models in outcome.prompt_reuse.items()
        },
    )
