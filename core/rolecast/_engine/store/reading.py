"""Reads a study back, keeping only row numbers in memory."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, overload

from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.records import BASELINE, Datapoint, Trial
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.codec import TRIAL_COLUMNS, decoding, trial_from_row
from rolecast._engine.store.conduct import Conduct
from rolecast._engine.store.snapshot import PromptReuse, StudySnapshot, TrialRow
from rolecast._engine.store.study import Study

_PAGE = 500
_NUMBERS = "name, combo, datapoint, repeat, phase, status, score, cost, latency, spent, role_costs, cause, doubt"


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
    sql = "SELECT id, input, expected, holdout FROM datapoints WHERE study = ? AND active ORDER BY position"
    for id, input, expected, holdout in study.database.query(sql, (study.id,)):
        points[holdout].append(Datapoint(id, json.loads(input), json.loads(expected)))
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
        unlabelled=design.unlabelled,
        stand_ins=design.stand_ins,
        patterns=design.patterns,
        nominal_prices=outcome.nominal_prices or any(price.get("nominal") for price in prices),
        created=study.created,
        store=study.database.folder and study.database.folder.resolve(),
        prompt_reuse={
            role: {label: PromptReuse(*sums) for label, sums in models.items()}
            for role, models in outcome.prompt_reuse.items()
        },
    )
