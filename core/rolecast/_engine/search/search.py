"""One search, from its checks to its snapshot."""

from __future__ import annotations

import dataclasses
import math
import threading
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from rolecast._engine.calls.hooks import hooked
from rolecast._engine.calls.listener import Listener
from rolecast._engine.calls.local_broker import LocalBroker
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.goal import Goal, given_baseline
from rolecast._engine.domain.integration import Agent
from rolecast._engine.domain.model_data import is_object
from rolecast._engine.domain.records import BASELINE, Trial
from rolecast._engine.domain.selector import Observation, Problem
from rolecast._engine.domain.space import Combo
from rolecast._engine.search.asking import completer
from rolecast._engine.search.baseline import FIRST_RUNS, describe_baseline, run_baseline
from rolecast._engine.search.chooser import Chooser
from rolecast._engine.search.continuing import fresh_name, models_data, open_study
from rolecast._engine.search.discovery import find_roles
from rolecast._engine.search.dispatch import Dispatcher, Outlays, Work
from rolecast._engine.search.executor import CallReader, Executor, Job, Report, Workload
from rolecast._engine.search.extension import Extension
from rolecast._engine.search.failure_watch import FailureWatch
from rolecast._engine.search.ladder import Ladder, stored_candidates
from rolecast._engine.search.local_executor import LocalExecutor
from rolecast._engine.search.preflight import check_and_price
from rolecast._engine.search.prompt_cache.ledger import PromptLedger
from rolecast._engine.search.remarks import Remarks
from rolecast._engine.search.schedule import Schedule
from rolecast._engine.search.settings import Settings
from rolecast._engine.search.signal_watch import SignalWatch
from rolecast._engine.search.stages import Listed, Selecting
from rolecast._engine.search.status import Status, StatusListener, in_brief
from rolecast._engine.search.target import Target
from rolecast._engine.search.tool_finder import ToolFinder
from rolecast._engine.search.trials import Trials
from rolecast._engine.store.database import Database
from rolecast._engine.store.reading import StoredTrials, read_snapshot
from rolecast._engine.store.snapshot import StopReason, StudySnapshot, TrialRow
from rolecast._engine.store.study import Study, sole_use
from rolecast._util.entry_points import load_plugin
from rolecast._util.errors import DiskFull, RolecastWarning, SearchError, StoreError, UsageError

_BASELINE_STAGE = "measuring the baseline"
_BASELINE_SAMPLE = 20  # Runs, to price the combos by.


class Search:
    """Entering it takes the study and installs the hooks. `run` does the work, and `finish` gives the snapshot."""

    def __init__(
        self,
        target: Target,
        agent: Agent,
        settings: Settings,
        listener: Listener,
        progress: StatusListener,
        reader: CallReader,
        extensions: Sequence[Callable[[Search], Extension]] = (),
    ) -> None:
        self.settings = settings
        self.integrations = target.integrations()
        self._target, self._agent, self._listener, self._progress = target, agent, listener, progress
        self._call_reader = reader
        self._executor = _executor(settings.executor)
        self._prices = check_and_price(agent, settings, keys_are_here=not self._executor.remote)
        settings.tools = ToolFinder(agent, self.integrations).checked(settings.tools)
        self._stop_reason: StopReason = "interrupted"
        self._chooser: Chooser | None = None
        self._untold: deque[Observation] = deque()
        self._tells_baseline = settings.baseline and settings.selector.hears_baseline
        self._ladder: Ladder | None = None
        self._notes: dict[str, None] = {}
        self._dispatcher: Dispatcher | None = None
        self._signal_watch = SignalWatch(settings)
        self._finishing = threading.Lock()

    def __enter__(self) -> Search:
        settings = self.settings
        with ExitStack() as stack:
            database, name = Database(settings.store_folder), settings.study or fresh_name()
            stack.enter_context(sole_use(database, name))
            if settings.lineup.proposing:
                self._prepare_ladder(Study.find(database, name))
            self.study = open_study(database, name, settings, self._target, self._agent, self._prices)
            order = self.study.enrol(settings.dataset, settings.seed, settings.held_out)
            self._schedule = Schedule(order, settings)
            self.broker = LocalBroker(
                settings.budget, self.study, self.study.spending(), unconfirmed=self.study.unconfirmed()
            )
            self._prompts = PromptLedger(self.study, settings.concurrency)
            self._outlays = Outlays(self.study.outcome.dearest_charge)
            stack.enter_context(hooked(self.integrations))
            self.remarks = stack.enter_context(Remarks(self.study.outcome, self._schedule.searched))
            self._workload = self._describe_workload(stack.enter_context(self._listener.searching(name)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self.broker.close("The search has ended.")
        self._progress.close(self._status(self._stop_reason))
        self._stack.__exit__(*error)

    async def run(self) -> None:
        settings = self.settings
        self._read_stored_trials()
        trials = Trials(self._executor, self.study, self.remarks, settings)
        trials_left = (settings.limits.trials or math.inf) - self._schedule.done.trials
        dispatcher = Dispatcher(
            trials.run, self._collect, self._tick, self.broker, settings.concurrency, trials_left, self._outlays
        )
        self._dispatcher = dispatcher
        try:
            await self._executor.start(self._workload, self.broker)
            await trials.samples.check()
            self._stop_reason = await self._run_stages(dispatcher, trials)
        except DiskFull as error:
            self._stop_reason = "disk_full"
            self._notes[str(error)] = None
        except Exception:
            self._stop_reason = "error"
            raise
        finally:
            self.broker.close("The search has ended.")
            try:
                with suppress(StoreError):
                    await dispatcher.abort()
            finally:
                await self._executor.close()

    def finish(self) -> StudySnapshot:
        with self._finishing:
            outcome, lineup = self.study.outcome, self.settings.lineup
            alerts = self.remarks.alerts(lineup) + self.remarks.of_tools(self.settings.tools)
            alerts += self.remarks.roles.unmatched(self.settings.roles)
            refusals = self._dispatcher.refusals if self._dispatcher else ()
            outcome.stop_reason, outcome.notes = self._stop_reason, [*refusals, *self._notes, *alerts]
            outcome.notes += filter(
                None, [self.settings.copies_note, self.remarks.volatile_text, *self._prompts.notes()]
            )
            if error := self.study.first_error_if_none_succeeded():
                outcome.notes.append(f"No trial succeeded, so the ranking says nothing. The first error: {error}")
            outcome.dearest_charge = self._outlays.dearest_charge
            if self._chooser:
                self._chooser.decide()
            with suppress(DiskFull):
                self._prompts.settle()
            with suppress(DiskFull):
                self.study.save()
            self._progress.close(self._status("done" if self._stop_reason == "finished" else self._stop_reason))
            for alert in alerts if self._stop_reason != "error" else ():
                warnings.warn(alert, RolecastWarning, stacklevel=2)
            objects = {label: model for label, model in lineup.models.items() if is_object(model)}
            snapshot = read_snapshot(self.study, dict(self.broker.spending))
            return dataclasses.replace(snapshot, live={**objects, **lineup.strategies})

    async def _run_stages(self, dispatcher: Dispatcher, trials: Trials) -> StopReason:
        settings, lineup, schedule = self.settings, self.settings.lineup, self._schedule
        if lineup.for_every_role and not lineup.roles:
            label = next((label for label in lineup.for_every_role if lineup.models[label]._swaps), None)
            reason = await find_roles(dispatcher, schedule, self.remarks, self.broker, label)
            if reason != "finished":
                return reason
            if self._ladder:
                await self._propose(self._ladder, trials)
            else:
                lineup.roles = dict.fromkeys(self.remarks.roles.called, lineup.for_every_role)
            self.study.design.roles = lineup.roles
            self.study.save()
        if settings.baseline and (settings.selector.hears_baseline or settings.goal.max_loss is not None):
            count = FIRST_RUNS if settings.selector.hears_baseline else schedule.searched
            await run_baseline(_BASELINE_STAGE, count, dispatcher, schedule, self.remarks.roles, self.broker)
        if dispatcher.halted or (settings.goal.max_loss is not None and self._signal_watch.nothing_was_graded):
            return "no_signal"
        chooser = self._chooser = self._start_selector()
        selecting = Selecting(schedule, chooser, settings, self.broker.spending)
        watch = None if self.study.has_a_success() else FailureWatch(schedule, chooser.space, settings.seed)
        reason = await dispatcher.run(selecting, watch)
        winner = chooser.decide()
        if winner is None or dispatcher.halted:
            return reason
        if settings.baseline and reason == "finished":
            paired = (schedule.work(BASELINE, at) for at in range(schedule.searched) if schedule.done.has(winner, at))
            await dispatcher.run(Listed(_BASELINE_STAGE, paired, selecting.reserve(running=0)))
        pair = (winner, BASELINE) if settings.baseline else (winner,)
        held = range(schedule.searched, len(schedule.datapoints))
        holdout = Listed("holdout", (schedule.work(combo, at) for at in held for combo in pair))
        if settings.holdout and await dispatcher.run(holdout) != "finished":
            self._notes["The budget or the limit on trials ran out before the whole holdout was measured."] = None
        return reason

    def _prepare_ladder(self, earlier: Study | None) -> None:
        lineup = self.settings.lineup
        if earlier is None or not earlier.design.roles:
            self._ladder = Ladder(self._agent, self._prices)
            return
        lineup.for_every_role = []
        lineup.set_roles(stored_candidates(earlier.design))
        self._prices = check_and_price(self._agent, self.settings, keys_are_here=not self._executor.remote)

    async def _propose(self, ladder: Ladder, trials: Trials) -> None:
        lineup, sample = self.settings.lineup, self.study.first_baseline_trials(_BASELINE_SAMPLE)
        busiest = max(sample, key=lambda trial: len(trial.role_costs), default=None)
        points = self._schedule.datapoints
        point = next((point for point in points if busiest and point.id == busiest.datapoint), points[0])
        roles = list(self.remarks.roles.called)
        if not sample and self.remarks.first_failure:
            raise SearchError(f"The agent, as written, failed on every datapoint so far: {self.remarks.first_failure}")

        async def run(labels: dict[str, str]) -> Report:
            return await trials.run_aside(Job(point, labels, purpose="proposal"))

        lineup.set_roles(await ladder.propose(sample, roles, self.study.outcome.baseline_endpoints, run))
        self.study.design.models |= models_data(lineup, self._prices)
        self.study.outcome.lasting_notes += [
            f"No models were given, so these were proposed: {', '.join(ladder.rungs)}.",
            *ladder.notes,
        ]

    def _start_selector(self) -> Chooser:
        settings = self.settings
        space = settings.lineup.space(self._prices)
        elsewhere = self.broker.spent - self.broker.spending["search"] - self.broker.spending["scoring"]
        sample = self.study.first_baseline_trials(_BASELINE_SAMPLE)
        problem = Problem(
            space,
            self._schedule.searched,
            self._selectors_goal(),
            settings.seed,
            settings.concurrency,
            settings.repeats,
            budget=None if settings.budget is None else max(settings.budget - elsewhere - self.broker.unconfirmed, 0.0),
            max_trials=settings.limits.trials,
            complete=completer(self._workload, self.broker),
            examples=tuple(
                str(as_stored(point.input)) for point in self._schedule.datapoints[: min(5, self._schedule.searched)]
            ),
            baseline=describe_baseline(sample, settings.lineup, self._prices) if self._tells_baseline else None,
            priors=self._priors(),
        )
        searched = [point.id for point in self._schedule.datapoints[: self._schedule.searched]]
        chooser = Chooser(settings.selector, problem, self.study, searched)
        while self._untold:
            seen = self._untold.popleft()
            # What the baseline has been billed so far is already out of the selector's budget.
            chooser.tell(dataclasses.replace(seen, spent=0.0) if seen.combo == BASELINE else seen)
        return chooser

    def _priors(self) -> tuple[list[Observation], ...]:
        priors, placed = self.settings.priors, self.settings.placed_priors()
        if placed:
            used = (f"{prior.name!r} ({len(seen):,} scores)" for prior, seen in zip(priors, placed, strict=True))
            self._notes[f"The search started from {', '.join(used)}. No earlier score is in these figures."] = None
        elif priors:
            self._notes[f"The selector {self.study.design.selector} can't use prior, so it had no effect."] = None
        return placed

    def _selectors_goal(self) -> Goal:
        goal, baseline = self.settings.goal, self._schedule.done.totals.get(BASELINE)
        if goal.max_loss is None:
            return goal
        if baseline is None or not baseline.scored:
            raise SearchError(
                "Goal's max_loss is measured from the agent as written, which has no score: "
                f"{self.broker.exhausted or self.remarks.first_outage or 'the limit on trials left it none.'}"
            )
        return goal if self._tells_baseline else given_baseline(goal, baseline.mean_score)

    def _read_stored_trials(self) -> None:
        """Unavailable trials are left out, so that they are tried again."""
        positions = {point.id: position for position, point in enumerate(self._schedule.datapoints)}
        for row in StoredTrials(self.study).rows():
            position = positions[row.datapoint]
            self._outlays.add(row.spent)
            if row.status != "unavailable":
                self.remarks.roles.add(
                    row.datapoint, () if self.settings.lineup.roles else row.role_costs, row.role_costs
                )
                self.remarks.roles.saw_a_whole_run = True
                self._add(row.combo, position, row)

    def _add(self, combo: Combo, position: int, trial: Trial | TrialRow) -> None:
        observation = self._schedule.done.add(combo, position, trial)
        if observation and position < self._schedule.searched and (combo != BASELINE or self._tells_baseline):
            (self._chooser.tell if self._chooser else self._untold.append)(observation)

    def _collect(self, ended: list[tuple[Work, Report]]) -> None:
        measured = [
            (work, self._prompts.priced(report.trial, work.position, report.sent))
            for work, report in ended
            if report.trial and not work.job.every_role
        ]
        self.study.add_trials([trial for _, trial in measured])
        self._prompts.settle(if_full=True)
        for work, trial in measured:
            self._add(work.combo, work.position, trial)
            if self._dispatcher and self._signal_watch.is_hopeless(work.combo, trial):
                self._dispatcher.halted = "no_signal"
        if self._chooser and self._stop_reason != "error":
            self.remarks.roles.check_spelling(self.settings.lineup.roles)

    def _tick(self) -> None:
        assert self._dispatcher is not None
        stage = self._dispatcher.stage
        if self._chooser and stage == Selecting.name and (self._progress.enabled or self.settings.holdout):
            self._chooser.look()
        self._progress.update(self._status(stage))

    def _status(self, stage: str) -> Status:
        leader = None
        if self._chooser and (combo := self._chooser.leader) is not None:
            named, totals = self._chooser.name(combo), self._schedule.done.totals[combo]
            leader = f"{in_brief(named)} ({totals.mean_score:.3g} on {totals.scored})"
        nominal, running = self.study.outcome.nominal_prices, self._dispatcher.running if self._dispatcher else 0
        return Status(
            stage, self._schedule.done.trials, running, self.broker.spent, self.settings.budget, nominal, leader
        )

    def _describe_workload(self, search_span: Any) -> Workload:
        settings = self.settings
        return Workload(
            study=self.study.name,
            target=self._target,
            agent=self._agent,
            concurrency=settings.concurrency,
            scorer=settings.scorer,
            models=(self._ladder.models if self._ladder else {}) | settings.lineup.models,
            strategies=settings.lineup.strategies,
            prices=self._prices,
            needs_prices=settings.needs_prices,
            limits=settings.limits,
            failure_score=float(settings.goal.failure_score),
            cache=settings.cache,
            excerpts=settings.excerpts,
            search_span=search_span,
            listener=self._listener,
            tools=settings.tools,
            volatile=settings.volatile,
            call_reader=self._call_reader,
            patterns=settings.roles,
        )


def _executor(choice: object) -> Executor:
    if choice is None or choice == "local":
        return LocalExecutor()
    executor = load_plugin("executor", choice)() if isinstance(choice, str) else choice
    if not isinstance(executor, Executor):
        raise UsageError(f"executor must be a name or an instance of rolecast.plugin.Executor, not {choice!r}.")
    return executor
