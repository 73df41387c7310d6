"""Where the dispatcher's work comes from: a fixed list, or the selector."""

from __future__ import annotations

import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.inside import complete
from rolecast._engine.calls.scope import Scope, entered
from rolecast._engine.domain.records import BASELINE, Datapoint
from rolecast._engine.domain.selector import Combo, Limits, Observation, Problem, Proposal, Selector
from rolecast._engine.search.continuing import digest
from rolecast._engine.search.dispatch import Reserve, Schedule, Work
from rolecast._engine.search.executor import Job, Workload
from rolecast._engine.search.settings import Settings
from rolecast._engine.search.supervisor import TrialSupervisor
from rolecast._engine.search.workers import UserCall, Workers
from rolecast._engine.store.study import Study
from rolecast._util.errors import RolecastError, SearchError, Unavailable

BASELINE_SHARE = 0.2  # Of a budget, while the selector still wants trials.
_HOLDOUT_SHARE = 0.5
_HOLDOUT_MARGIN = 1.15


class Chooser:
    """Asks the selector for proposals, tells it the trials, and records its winner."""

    def __init__(self, selector: Selector, problem: Problem, study: Study, datapoints: list[str]) -> None:
        self.space = problem.space
        self.leader: Combo | None = None
        """As of the last look."""
        self._selector, self._problem, self._study, self._datapoints = selector, problem, study, datapoints
        self._told = 0
        self._asking = False  # Stays true if the search is interrupted then, as the selector's thread runs on.
        selector.start(problem)

    async def ask(self) -> Proposal | None:
        if not self._selector.blocking:
            return self._selector.ask()
        step, workers = UserCall(contextvars.copy_context()), Workers()
        step.on_thread(self._selector.ask, workers)
        workers.close()
        self._asking = True
        await step.wait()
        self._asking = False
        if step.error is not None:
            raise step.error
        proposal: Proposal | None = step.value
        return proposal

    def tell(self, observation: Observation) -> None:
        if not self._asking:
            self._selector.tell(observation)
            self._told += 1

    def finalists(self) -> list[Combo]:
        return [] if self._asking else self._selector.finalists()

    def look(self) -> None:
        self.leader = self._selector.best()

    def decide(self) -> Combo | None:
        """Put the winner and the findings in the study's outcome."""
        design, outcome = self._study.design, self._study.outcome
        if not self._asking:
            # A selector's pick in a close race depends on the way that it came. With nothing new, the last one stands.
            question = (design.goal, design.roles, design.contenders, design.selector, design.repeats)
            basis = digest([repr((question, self._problem.seed, self._datapoints, self._told))])
            if outcome.last_choice.get("basis") != basis:
                best = self._selector.best()
                outcome.last_choice = {"basis": basis, "winner": None if best is None else self.name(best)}
            self.leader = design.locate(outcome.last_choice["winner"])
            findings = self._selector.findings()
            outcome.findings = {title: list(map(self.name, combos)) for title, combos in findings.items()}
        outcome.recommended = None if self.leader is None else self.name(self.leader)
        return self.leader

    def name(self, combo: Combo) -> str | dict[str, str]:
        return combo if isinstance(combo, str) else self.space.labels(combo)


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

    def __init__(
        self, schedule: Schedule, chooser: Chooser, settings: Settings, spending: Mapping[str, float], kept_back: float
    ) -> None:
        self.kept_back = kept_back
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
        holdout = self._for_holdout()
        has_a_pick = running or any(total.scored for combo, total in self._schedule.totals.items() if combo != BASELINE)
        return holdout._replace(dollars=holdout.dollars + self.kept_back) if has_a_pick else Reserve()

    def _for_holdout(self) -> Reserve:
        """What measuring the leader and the baseline on the holdout will take."""
        schedule, settings = self._schedule, self._settings
        held = len(schedule.datapoints) - schedule.searched
        if not held:
            return Reserve()
        totals = schedule.totals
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


def completer(workload: Workload, broker: Broker) -> Callable[[str, object], str]:
    unlimited, rounds = dataclasses.replace(workload, limits=Limits()), itertools.count()

    def ask(prompt: str, model: object) -> str:
        round = next(rounds)
        job = Job(Datapoint("", None), {}, "selector", repeat=round, purpose="selector", number=-1 - round)
        supervisor = TrialSupervisor(unlimited, job, broker, stop=lambda: None)
        try:
            with entered(Scope(supervisor.new_run(), {})):
                return complete(workload.models.get(model, model) if isinstance(model, str) else model, prompt)
        except Exception as error:
            if supervisor.verdict is None:
                raise
            kind: type[RolecastError] = SearchError if supervisor.verdict.kind == "fatal" else Unavailable
            raise kind(supervisor.verdict.message) from error

    return ask
