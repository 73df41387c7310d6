"""With no labels, what today's agent does is the expected answer: its output and its writes, or its block.

A run *blocks* an input when it ends in an exception or a provider's rejection. That is all that guardrails, refusals
and content filters have in common, so a block is known by its cause, and by no list of classes.
"""

from __future__ import annotations

import asyncio
import dataclasses
import random
import re
from collections import Counter
from typing import Any, NamedTuple

from rolecast._engine.calls.redaction import HIDDEN, as_stored
from rolecast._engine.domain.integration import classes_in, expects_a_block
from rolecast._engine.domain.records import BASELINE, Datapoint, Verdict, Writes, same_writes, writes_of
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension, add_lasting_note

_RENEWED = (
    "Some of the baseline's calls weren't cached, so its answers were bought again, and earlier trials were "
    "scored against its earlier answers."
)
_TRIES_FOR_AN_ANSWER = 20
_NETWORK_ERROR = re.compile("Connect|Timeout")


class Reference(NamedTuple):
    """What one run of today's agent did."""

    output: Any
    writes: Writes
    block: Verdict | None = None


class ReferenceAnswers(Extension):
    """Buys today's answer on a datapoint when a trial first needs it, so that a small budget isn't spent on those."""

    serves_every_trial = True

    def __init__(self, search: Search) -> None:
        self._search, self._settings = search, search.settings
        self._labelled = {
            each.id for each in search.settings.dataset if search.settings.labelled or each.expected is not None
        }
        self._known: dict[str, Reference | Report] = {}
        self._locks: dict[str, asyncio.Lock] = {}
        self._has_answered = False
        self._labels = Counter[str]()
        self._classes: list[str] = []
        self._learn_classes([point.expected for point in search.settings.dataset])

    async def before_trial(self, job: Job) -> Report | None:
        """Give the job's datapoint its expected answer, or return what stands in for the trial."""
        if self._has_label(job.datapoint) or not job.scored:
            job.classes = self._classes
            return None
        point, reference = job.datapoint, await self._reference(job.datapoint)
        job.classes = self._classes
        if isinstance(reference, Reference):
            job.datapoint = Datapoint(point.id, point.input, reference.output)
            job.details, job.should_block = {"expected_writes": reference.writes}, reference.block is not None
            job.against_today = self._settings.against_today
            return None
        if _stops_the_search(reference):
            return reference
        assert reference.verdict is not None
        verdict = Verdict("unavailable", "no reference", f"The baseline gave no answer: {reference.verdict.message}")
        return job.unrun(verdict)

    async def after_trial(self, job: Job, report: Report) -> None:
        """Give full marks to a trial that blocks its input as today's agent does. It keeps its `error` and `cause`."""
        trial, labelled = report.trial, self._has_label(job.datapoint)
        if trial is None or not job.scored or not is_block(report.verdict):
            return
        # A label such as "blocked" may also be a class to answer with, so today's agent has to raise there too.
        if not (expects_a_block(job.datapoint.expected) if labelled else job.should_block):
            return
        reference = await self._reference(job.datapoint)
        if isinstance(reference, Report):
            if _stops_the_search(reference):
                report.trial, report.verdict = None, reference.verdict
            return
        if not reference.block or reference.block.cause != trial.cause:
            return
        if labelled or same_writes(reference.writes, writes_of(trial.tool_calls), free_text=False):
            score = max(1.0, self._settings.goal.failure_score + 1.0)
            report.trial, report.verdict = dataclasses.replace(trial, status="ok", score=score), None
            add_lasting_note(
                self._search.study,
                f"Today's agent ends some inputs with {trial.cause}, which is taken for a block: a trial is right "
                "there only if it ends in the same way. If that is a crash, fix it and search again.",
            )

    def _has_label(self, point: Datapoint) -> bool:
        return point.id in self._labelled

    def _learn_classes(self, answers: list[Any]) -> None:
        """With no labels they are today's answers, as far as those are known."""
        if text_of := self._settings.scorer.text_of:
            self._labels.update(filter(None, map(text_of, answers)))
            self._classes = classes_in(self._labels)

    async def _reference(self, point: Datapoint) -> Reference | Report:
        """Or the report of a run that gave none. An agent that answers nothing is broken, and blocks nothing."""
        reference = await self._once(point)
        if isinstance(reference, Reference) or not is_block(reference.verdict):
            return reference
        dataset = self._settings.dataset
        for index in random.Random(0).sample(range(len(dataset)), min(len(dataset), _TRIES_FOR_AN_ANSWER)):
            if self._has_answered:
                break
            if isinstance(other := await self._once(dataset[index]), Report) and _stops_the_search(other):
                return other
        if not self._has_answered:
            return reference
        assert reference.verdict is not None
        shown = {"blocked": reference.verdict.message}
        blocked = self._known[point.id] = Reference(shown, _writes(reference), reference.verdict)
        self._store(point, blocked)
        return blocked

    async def _once(self, point: Datapoint) -> Reference | Report:
        async with self._locks.setdefault(point.id, asyncio.Lock()):
            if point.id in self._known:
                return self._known[point.id]
            if isinstance(reference := await self._obtain(point), Reference):
                self._has_answered = True  # A block is stored only after an answer.
                if not self._has_label(point):
                    self._learn_classes([reference.output])
            if isinstance(reference, Reference) or not _stops_the_search(reference):
                self._known[point.id] = reference
            return reference

    async def _obtain(self, point: Datapoint) -> Reference | Report:
        scorer, stored = self._settings.scorer, self._search.study.reference(point.id)
        # What the store lacks is made again, from cached calls: writes, a key that was hidden, or a framework's
        # objects, which the user's scorer may need.
        if stored is not None:
            output, whole, facts = stored
            if facts.get("writes") is not None and (whole or (scorer.inline and HIDDEN not in str(output))):
                return Reference(output, facts["writes"], facts["block"] and Verdict(*facts["block"]))
        report = await self._search.trials.run(Job(point, {}, BASELINE, purpose="reference"))
        if report.verdict is not None:
            return report
        reference = Reference(scorer.label(report.output, report.details), _writes(report))
        calls = report.trial.calls if report.trial else ()
        if stored is not None and not all(call.cached for call in calls if call.kind != "charge"):
            add_lasting_note(self._search.study, _RENEWED)
        self._store(point, reference)
        return reference

    def _store(self, point: Datapoint, reference: Reference) -> None:
        if not self._has_label(point):  # Else it would take the label's place.
            output, writes = as_stored(reference.output), as_stored(reference.writes)
            whole = type(output) is type(reference.output) and _same(output, reference.output)
            writes = writes if writes == reference.writes else None
            self._search.study.set_reference(point.id, output, whole=whole, writes=writes, block=reference.block)


def is_block(verdict: Verdict | None) -> bool:
    """The cause of an exception is its class, and that of a limit of ours has several words, as in "time limit"."""
    if verdict is None or verdict.kind != "failed":
        return False
    return verdict.cause.isidentifier() and not _NETWORK_ERROR.search(verdict.cause)


def _stops_the_search(report: Report) -> bool:
    return report.verdict is not None and report.verdict.kind in ("cut_off", "fatal")


def _writes(report: Report) -> Writes:
    return writes_of(report.details.get("tool_calls", ()))


def _same(data: object, output: object) -> bool:
    try:
        return bool(data == output)
    except ValueError:  # An array inside has no single truth.
        return False
