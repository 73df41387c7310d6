"""Where the dispatcher's work comes from: a fixed list, or the selector with the baseline beside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from rolecast._engine.domain.records import BASELINE
from rolecast._engine.search.chooser import Chooser
from rolecast._engine.search.dispatch import Reserve, Work
from rolecast._engine.search.schedule import Schedule
from rolecast._engine.search.settings import Settings
from rolecast._util.errors import SearchError

BASELINE_SHARE = 0.2  # Of a budget, while the selector still wants trials.
_HOLDOUT_SHARE = 0.5
_HOLDOUT_MARGIN = 1.15


class Listed:
    """A stage whose work is known beforehand."""

    def __init__(self, name: str, batches: Iterable[Sequence[Work]], reserve: Reserve | None = None) -> None:
        self.name = name
        self._batches = filter(None, batches)
        self._reserve = reserve or Reserve()

    async def more(self) -> Sequence[Work]:
        return next(self._batches, ())

    def reserve(self, running: int) -> Reserve:
        return self._reserve


class Selecting:
    """The stage that follows the selector.

    The baseline keeps pace with the furthest combo, so the two can be compared whenever the search ends.
    """

    name = "searching"

    def __init__(self, schedule: Schedule, chooser: Chooser, settings: Settings, spending: Mapping[str, float]) -> None:
        self._schedule, self._chooser, self._settings, self._spending = schedule, chooser, settings, spending
        self._baseline_next = 0
        searched = (1 << schedule.searched) - 1
        seen = (totals.seen & searched for combo, totals in schedule.totals.items() if combo != BASELINE)
        self._furthest = max(seen, default=0).bit_length()

    async def more(self) -> Sequence[Work]:
        schedule = self._schedule
        while self._baseline_is_due():
            self._baseline_next += 1
            if work := schedule.work(BASELINE, self._baseline_next - 1):
                return work
        proposal = await self._chooser.ask()
        if proposal is None:
            return ()
        work = schedule.work(proposal.combo, proposal.datapoint) if 0 <= proposal.datapoint < schedule.searched else []
        if not work:
            raise SearchError(f"The selector proposed {proposal}, which is out of range or already measured.")
        self._furthest = max(self._furthest, proposal.datapoint + 1)
        return work

    def reserve(self, running: int) -> Reserve:
        """What measuring the leader and the baseline on the holdout will take."""
        schedule, settings = self._schedule, self._settings
        held = len(schedule.datapoints) - schedule.searched
        if not held:
            return Reserve()
        totals = schedule.totals
        if not running and not any(total.scored for combo, total in totals.items() if combo != BASELINE):
            return Reserve()  # There is no winner to measure yet.
        leader = totals.get(self._chooser.leader) if self._chooser.leader is not None else None
        each = leader.mean_outlay if leader else max((total.mean_outlay for total in totals.values()), default=0.0)
        baselines = settings.baseline + (not settings.labelled)
        each += totals[BASELINE].mean_outlay * baselines if BASELINE in totals else 0.0
        dollars = min(held * each * _HOLDOUT_MARGIN, _HOLDOUT_SHARE * (settings.budget or 0.0))
        trials = min(held * settings.repeats * (1 + settings.baseline), _HOLDOUT_SHARE * (settings.limits.trials or 0))
        return Reserve(dollars, int(trials))

    def _baseline_is_due(self) -> bool:
        schedule, settings = self._schedule, self._settings
        if not settings.baseline or self._baseline_next >= min(self._furthest, schedule.searched):
            return False
        if settings.budget is None or not self._baseline_next:
            return True
        totals = schedule.totals.get(BASELINE)
        if totals is None:
            return False
        in_flight = max(self._baseline_next - totals.datapoints, 0)
        bill = self._spending["baseline"] + (in_flight + 1) * totals.mean_outlay
        return bill <= BASELINE_SHARE * settings.budget
