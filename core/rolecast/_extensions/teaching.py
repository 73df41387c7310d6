"""Buys the pool of examples for candidates that have `examples`, and hands it to their trials.

The pool is bought before any candidate runs, and never changes. No datapoint is shown an example from its own input. So
each trial meets the pool as a fresh input would, and the measured score holds for the pool that is exported.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator

from rolecast._engine.domain.examples import LONGEST_EXAMPLE, Example, Pool
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.search.continuing import note_or_refuse
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import FIRST_RUNS, Search
from rolecast._engine.search.stages import Listed, Reserve, Work
from rolecast._engine.search.trials import Extension
from rolecast._engine.store.study import OWN_POOL
from rolecast._extensions.reference_answers import is_block
from rolecast._inputs.datasets.dataset import input_digest
from rolecast._util.errors import SearchError
from rolecast._util.text import count

_MOST_RUNS = 200
_SHARE = 0.25  # Of what is left of the budget, and of a limit on trials.
_MOST_BYTES = 200_000  # For each role.


class Teaching(Extension):
    """Records today's agent on the study's first datapoints, and keeps the calls of the runs that scored well."""

    serves_every_trial = True

    def __init__(self, search: Search) -> None:
        self._search, self._settings = search, search.settings
        self._pool: Pool | None = None
        self._runs: dict[str, Report] = {}
        self._uses: dict[tuple[str, str], int] = {}
        """By role and label, how many examples there were to choose from."""

    async def start(self) -> None:
        study, models = self._search.study, self._settings.lineup.models
        taught = {label: model for label, model in models.items() if model._wants_examples}
        stored = study.outcome.examples
        for label, model in taught.items():
            if model._pool is not None:  # It is from a combo file.
                if stored.get(label, model._pool.examples) != model._pool.examples:
                    note_or_refuse(study, self._settings, f"the examples of {label}")
                stored[label] = list(model._pool.examples)
        if any(model._pool is None for model in taught.values()):
            if OWN_POOL not in stored:
                await self._buy()
            self._pool = Pool(stored.get(OWN_POOL, ()))

    async def before_trial(self, job: Job) -> None:
        models = self._settings.lineup.models
        labels = job.labels | ({"": job.every_role} if job.every_role else {})
        taught = {role: label for role, label in labels.items() if label in models and models[label]._wants_examples}
        if taught or job.purpose == "examples":
            job.source = input_digest(job.datapoint.input)
        if taught:
            # A sample is run again without the extensions, and so would lack its examples.
            job.pool, job.watched = self._pool, False
        for role, label in taught.items():
            if role and (role, label) not in self._uses and (pool := models[label]._pool or self._pool):
                self._uses[role, label] = len(pool.of(role))

    async def after_trial(self, job: Job, report: Report) -> None:
        if job.purpose == "examples" and report.trial and report.trial.status != "unavailable":
            self._runs[job.datapoint.id] = report
            self._search.schedule.trials += 1  # So that the progress line moves.

    def notes(self) -> Iterator[str]:
        for role in dict.fromkeys(role for role, _ in self._uses):
            examples = self._pool.of(role) if self._pool else []
            if len(examples) > 1 and len({example["asked"] for example in examples}) == 1:
                yield (
                    f"Every example of role {role!r} has the same user's message, so they can't show which answer fits "
                    "which input. Put the input in the user's message, rather than in the system prompt."
                )
        for (role, label), size in self._uses.items():
            if size <= max(model.examples for model in self._settings.lineup.models[label]._members):
                yield (
                    f"{label} had only {count(size, 'example')} to choose from in role {role!r}. Examples come from "
                    f"runs of today's agent that scored well, and each has at most {LONGEST_EXAMPLE:,} characters. "
                    "For more, start a new study with more datapoints or a higher budget."
                )

    async def _buy(self) -> None:
        search, settings = self._search, self._settings
        most = min(FIRST_RUNS if settings.is_check else _MOST_RUNS, search.schedule.searched)
        if settings.limits.trials:
            most = min(most, max(int(_SHARE * settings.limits.trials), 1))
        points = search.schedule.datapoints[:most]
        # The baseline's own trials find these calls in the cache.
        jobs = (Job(point, {}, BASELINE, purpose="examples") for point in points)
        work = ([Work(BASELINE, place, job, stored=False)] for place, job in enumerate(jobs))
        reserve = Reserve((1 - _SHARE) * (search.broker.remaining() or 0.0))
        reason = await search.dispatcher.run(Listed("collecting examples", work, reserve))
        if search.dispatcher.halted:
            return
        if self._runs:
            runs = [self._runs[point.id] for point in points if point.id in self._runs]
            search.study.outcome.examples[OWN_POOL] = _within_size(self._from_good_runs(runs))
            search.study.save()
        elif reason == "finished":
            raise SearchError(f"There are no examples, as today's agent is unavailable: {search.trials.first_outage}")
        else:
            search.dispatcher.halted = reason  # A candidate that ran untaught would pass for the taught one.

    def _from_good_runs(self, runs: list[Report]) -> Iterator[Example]:
        """A good run has no score, or one in the upper half of the scores' range that is better than a failure's."""
        answered = [(run.trial.score, run.examples) for run in runs if run.trial and run.trial.status == "ok"]
        if answered:  # Or a guardrail would only ever be shown what it lets through.
            labelled = {point.id for point in self._settings.dataset if point.expected is not None}
            blocked = (
                run for run in runs if run.trial and run.trial.datapoint not in labelled and is_block(run.verdict)
            )
            answered += [(None, run.examples) for run in blocked]
        scores = [score for score, _ in answered if score is not None]
        middle = (min(scores, default=0.0) + max(scores, default=0.0)) / 2
        for score, examples in answered:
            if score is None or (score >= middle and score > self._settings.goal.failure_score):
                yield from examples


def _within_size(examples: Iterator[Example]) -> list[Example]:
    kept, sizes = [], Counter[str]()
    for example in examples:
        sizes[example["role"]] += len(json.dumps(example, ensure_ascii=False).encode(errors="replace"))
        if sizes[example["role"]] <= _MOST_BYTES:
            kept.append(example)
    return kept
