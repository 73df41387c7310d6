"""At the end of a search, buys the trials that trace the winner's losses to a role.

They are chosen by their results, so they are off the record. They come last, and take only money that is left over.
"""

from __future__ import annotations

import asyncio
import math

from rolecast._analysis.blame import Ablation, Blame, explained
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.search.executor import Job
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension
from rolecast._engine.store.snapshot import read_snapshot
from rolecast._engine.store.study import StopReason

_MOST_LOSSES = 20
_SHARE = 0.05  # Of the budget, over all of a study's runs.
_TRIALS_PER_LOSS = 3


class Ablations(Extension):
    """Runs the winner again where it lost, with today's models in some roles."""

    def __init__(self, search: Search) -> None:
        self._search, self._settings = search, search.settings

    async def after_search(self, reason: StopReason) -> None:
        search, settings, outcome = self._search, self._settings, self._search.study.outcome
        has_ended = reason in ("finished", "budget") and not (search.dispatcher.halted or outcome.blind_spots)
        is_wanted = settings.baseline and settings.selector.hears_baseline and not settings.limits.trials
        if not (has_ended and is_wanted and search.chooser) or settings.is_check:
            return
        outcome.stop_reason = reason  # The report will see the same winner.
        search.chooser.decide()
        analysis = Analysis(read_snapshot(search.study))
        if (combo := explained(analysis)) is None or len(combo.combo) < 2 or analysis.snapshot.blind_spots:
            return
        blame, points = Blame(analysis, combo), {point.id: point for point in settings.dataset}
        each = max(search.schedule.totals[key].mean_outlay for key in (BASELINE, combo._key)) / settings.repeats
        same = {role: label for role, label in combo.combo.items() if role not in blame.changes_of(combo._key)}
        while needed := blame.missing(_MOST_LOSSES)[: self._affordable(each)]:
            jobs = (Job(points[id], same | made, repeat=repeat, purpose="ablation") for id, repeat, made in needed)
            reports = await asyncio.gather(*map(search.trials.score_aside, jobs))
            bought = [
                Ablation.of(report.trial, made)
                for report, (_, _, made) in zip(reports, needed, strict=True)
                if report.trial and report.trial.score is not None
            ]
            blame.ablations += bought
            outcome.ablations += bought
            if len(bought) < len(needed):  # The budget, an outage or an error is no reason to fail a finished search.
                return

    def _affordable(self, each: float) -> int:
        """How many losses to work on at once, so that the money finishes those that it starts."""
        broker = self._search.broker
        if broker.cap is None or not each:
            return self._settings.concurrency
        dollars = min(_SHARE * broker.cap - broker.spending.get("ablation", 0.0), broker.remaining() or 0.0)
        return min(math.ceil(max(dollars // each, 0) / _TRIALS_PER_LOSS), self._settings.concurrency)
