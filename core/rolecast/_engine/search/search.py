"""One search, from its checks to its snapshot."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import gc
import math
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, Protocol

from rolecast._engine.calls.hooks import hooked
from rolecast._engine.calls.local_broker import LocalBroker
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.calls.run import Listener
from rolecast._engine.domain.integration import Agent
from rolecast._engine.domain.models import AS_WRITTEN, is_object
from rolecast._engine.domain.records import BASELINE, Trial
from rolecast._engine.domain.selector import Combo, Goal, Observation, Problem, given_baseline
from rolecast._engine.search.continuing import fresh_name, models_data, open_study
from rolecast._engine.search.executor import CallReader, Executor, Job, Report, Target, Workload
from rolecast._engine.search.local_executor import LocalExecutor
from rolecast._engine.search.settings import Settings, check_and_price
from rolecast._engine.search.stages import (
    BASELINE_SHARE,
    Chooser,
    Listed,
    Schedule,
    Selecting,
    Stage,
    Work,
    completer,
    describe_baseline,
)
from rolecast._engine.search.trials import Dispatcher, Extension, Trials
from rolecast._engine.store.database import Database
from rolecast._engine.store.snapshot import StoredTrials, StudySnapshot, TrialRow, read_snapshot
from rolecast._engine.store.study import StopReason, Study, sole_use
from rolecast._util.errors import DiskFull, RolecastWarning, SearchError, StoreError, UsageError
from rolecast._util.importing import load_plugin

_MOST_ROLES = 3

FIRST_RUNS = 3

_BASELINE_STAGE = "measuring the baseline"
_DISCOVERY_STAGE = "finding roles"
BASELINE_SAMPLE = 20  # Runs, to price the combos by.
_CHEAP_SHARE = BASELINE_SHARE / 10  # Runs ten times as dear as those so far would still fit in the baseline's share.
_OBJECTS_PER_TRIAL = 200  # About what a trial in flight holds, of those that the garbage collector counts.
_ENOUGH_ROLES = 30  # No late role joins so many, as an agent may make up a name in every run.
_ROLE_APPEARED: StopReason = "interrupted"

_WIND_DOWN_SECONDS = 6.0


class Status(NamedTuple):
    stage: str
    trials: int
    running: int
    spent: float
    budget: float | None
    nominal: bool
    leader: str | None


class StatusListener(Protocol):
    enabled: bool
    """Finding the leader takes time, so it is left out for a listener that shows nothing."""

    def update(self, status: Status) -> None: ...

    def close(self, status: Status) -> None: ...


def in_brief(combo: str | dict[str, str]) -> str:
    """Short enough for one line: with many roles, how many of them each model has."""
    if isinstance(combo, str):
        return combo
    if len(combo) <= _MOST_ROLES:
        return ", ".join(f"{role}={label}" for role, label in combo.items())
    return ", ".join(f"{count} × {label}" for label, count in Counter(combo.values()).most_common())


class Search:
    """One run of a study.

    Entering it takes the study and installs the hooks. `run` does the work, and `finish` gives the snapshot.
    """

    def __init__(
        self,
        target: Target,
        agent: Agent,
        settings: Settings,
        listener: Listener,
        progress: StatusListener,
        reader: CallReader,
        extensions: Sequence[Callable[[Search], Extension]],
    ) -> None:
        self.settings = settings
        self.integrations = target.integrations()
        self._target, self.agent, self._listener, self._progress = target, agent, listener, progress
        self._call_reader = reader
        self._executor = _executor(settings.executor)
        self.check_models()
        self.priors: tuple[list[Observation], ...] = ()
        self.chooser: Chooser | None = None
        self.kept_back = 0.0
        """Dollars that the selector leaves for the extensions that follow it."""
        self._stop_reason: StopReason = "interrupted"
        self._untold: list[Observation] = []
        """What was measured before the selector started."""
        self._tells_baseline = settings.baseline and settings.selector.hears_baseline
        self._takes_late_roles = False
        self._notes: list[str] = []
        self._finishing = threading.Lock()
        self._extensions = [make(self) for make in extensions]

    def check_models(self) -> None:
        """Check and price the lineup as it stands."""
        self.prices = check_and_price(self.agent, self.settings, keys_are_here=not self._executor.remote)

    def __enter__(self) -> Search:
        settings = self.settings
        with ExitStack() as stack:
            database, name = Database(settings.store_folder), settings.study or fresh_name()
            stack.enter_context(sole_use(database, name))
            earlier = Study.find(database, name)
            for extension in self._extensions:
                extension.before_opening(earlier)
            self.study = open_study(database, name, settings, self._target, self.agent, self.prices)
            if settings.lineup.for_every_role and self.study.outcome.late_roles:
                self._update_design(self.study.outcome.late_roles)
            self.schedule = Schedule(self.study.enrol(settings.dataset, settings.seed, settings.held_out), settings)
            self.explored = self.schedule.searched
            """How many datapoints the selector gets."""
            self.broker = self.make_broker()
            self.trials = Trials(self._executor, self.study, self._extensions)
            most_trials = settings.limits.trials or math.inf
            self.dispatcher = Dispatcher(
                self.trials.run, self._collect, self._tick, self.broker, settings.concurrency, most_trials
            )
            self._read_stored_trials()
            stack.enter_context(hooked(self.integrations))
            stack.enter_context(_collecting_later(_OBJECTS_PER_TRIAL * settings.concurrency))
            self._workload = self._describe_workload(stack.enter_context(self._listener.searching(name)))
            self._stack = stack.pop_all()
        return self

    def make_broker(self) -> LocalBroker:
        study = self.study
        return LocalBroker(self.settings.budget, study, study.spending(), unconfirmed=study.unconfirmed())

    def __exit__(self, *error: Any) -> None:
        self.broker.close("The search has ended.")
        self._progress.close(self._status(self._stop_reason))
        self._stack.__exit__(*error)

    async def run(self) -> None:
        try:
            await self._executor.start(self._workload, self.broker)
            for extension in self._extensions:
                await extension.start()
            self._stop_reason = await self.run_stages()
            for extension in self._extensions:
                await extension.after_search(self._stop_reason)
        except DiskFull as error:
            self._stop_reason = "disk_full"
            self._notes.append(str(error))
        except Exception:
            self._stop_reason = "error"
            raise
        finally:
            self.broker.close("The search has ended.")
            try:
                with suppress(StoreError):
                    await self.dispatcher.abort()
            finally:
                await self._executor.close()

    def run_on_own_loop(self) -> None:
        """Returns normally on Ctrl-C, once the search has wound down or a second Ctrl-C says not to wait."""
        loop = asyncio.new_event_loop()
        task = loop.create_task(self.run())
        done = threading.Event()

        def serve() -> None:
            try:
                loop.run_until_complete(asyncio.wait([task]))
                loop.run_until_complete(self._clear_the_loop())
            finally:
                loop.close()
                done.set()

        try:
            contextvars.Context().run(threading.Thread(target=serve, name="rolecast-search", daemon=True).start)
            while not done.wait(0.2):  # An endless wait can't be interrupted on Windows.
                pass
        except KeyboardInterrupt:
            self.broker.close("The search was interrupted.")
            with suppress(RuntimeError, KeyboardInterrupt):
                loop.call_soon_threadsafe(task.cancel)
                done.wait(_WIND_DOWN_SECONDS)
        if task.done() and not task.cancelled():
            task.result()

    async def _clear_the_loop(self) -> None:
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
            task._log_destroy_pending = False  # type: ignore[attr-defined]  # One that ignores this is abandoned.
        chores = [integration.release_loop() for integration in dict.fromkeys(self.integrations)]
        chores.append(asyncio.get_running_loop().shutdown_asyncgens())
        await asyncio.wait([*left, *map(asyncio.ensure_future, chores)], timeout=1)

    def finish(self) -> StudySnapshot:
        with self._finishing:
            outcome, lineup = self.study.outcome, self.settings.lineup
            outcome.stop_reason, outcome.notes = self._stop_reason, self.notes()
            outcome.dearest_charge = self.dispatcher.dearest_charge
            if self.chooser:
                self.chooser.decide()
            for extension in self._extensions:
                with suppress(DiskFull):
                    extension.finish()
            with suppress(DiskFull):
                self.study.save()
            self._progress.close(self._status("done" if self._stop_reason == "finished" else self._stop_reason))
            for alert in self._alerts() if self._stop_reason != "error" else ():
                warnings.warn(alert, RolecastWarning, stacklevel=2)
            objects = {label: model for label, model in lineup.models.items() if is_object(model)}
            snapshot = read_snapshot(self.study, dict(self.broker.spending))
            return dataclasses.replace(snapshot, live={**objects, **lineup.strategies})

    def notes(self) -> list[str]:
        """What to tell the user about this run, beside the study's lasting notes."""
        notes = [*self.dispatcher.refusals, *self._notes, *self._alerts()]
        if self.settings.copies_note:
            notes.append(self.settings.copies_note)
        notes += [note for extension in self._extensions for note in extension.notes()]
        if error := self.study.first_error_if_none_succeeded():
            notes.append(f"No trial succeeded, so the ranking says nothing. The first error: {error}")
        return notes

    def _alerts(self) -> list[str]:
        return [alert for extension in self._extensions for alert in extension.alerts()]

    async def run_stages(self) -> StopReason:
        """Find the roles, price the baseline, follow the selector, and then measure its winner fairly."""
        settings, dispatcher = self.settings, self.dispatcher
        if (reason := await self.find_roles()) != "finished":
            return reason
        if self._tells_baseline:
            await self._run_baseline(_BASELINE_STAGE, FIRST_RUNS)
        elif settings.goal.max_loss is not None:
            await self._run_baseline(_BASELINE_STAGE, self.schedule.searched)
        self._takes_late_roles = True
        while True:
            await self.add_late_roles()
            reason = await self._select()
            if dispatcher.halted != _ROLE_APPEARED:
                break
            dispatcher.halted = None
        self._takes_late_roles = False
        if self.chooser is None or (winner := self.chooser.leader) is None or dispatcher.halted:
            return reason
        pair = (winner, BASELINE) if settings.baseline else (winner,)
        held = range(self.schedule.searched, len(self.schedule.datapoints))
        holdout = Listed("holdout", (self.schedule.work(combo, at) for at in held for combo in pair))
        if settings.holdout and await dispatcher.run(holdout) != "finished":
            self._notes.append("The budget or the limit on trials ran out before the whole holdout was measured.")
        return reason

    async def _select(self) -> StopReason:
        """Follow the selector, and then the extensions that test its winner."""
        settings, schedule, dispatcher = self.settings, self.schedule, self.dispatcher
        for extension in self._extensions:
            extension.before_selecting()
        if dispatcher.halted:
            return dispatcher.halted
        chooser = self.chooser = self._start_selector()
        own = Selecting(schedule, chooser, settings, self.broker.spending, self.kept_back)
        selecting: Stage = own
        for extension in self._extensions:
            selecting = extension.selecting(selecting)
        reason = await dispatcher.run(selecting)
        if dispatcher.halted == _ROLE_APPEARED:
            return reason
        winner, own.kept_back = chooser.decide(), 0.0
        reserve = selecting.reserve(running=0)
        if winner is not None and settings.baseline and reason == "finished" and self.explored == schedule.searched:
            paired = (schedule.work(BASELINE, at) for at in range(schedule.searched) if schedule.has(winner, at))
            await dispatcher.run(Listed(_BASELINE_STAGE, paired, reserve))
        for extension in self._extensions:
            reason = await extension.after_selecting(reason, reserve)
        return reason

    async def find_roles(self) -> StopReason:
        """Give a plain list of models its roles, by running the agent as written."""
        lineup, trials = self.settings.lineup, self.trials
        if lineup.roles or not lineup.for_every_role:
            return "finished"
        first = self.schedule.datapoints[: min(FIRST_RUNS, self.schedule.searched)]
        reason = await self._run_baseline(_DISCOVERY_STAGE, FIRST_RUNS)
        label = next((label for label in lineup.for_every_role if lineup.models[label]._swaps), None)
        if reason == "finished" and label and trials.uses_model_for and trials.first_failure:
            # It builds its clients from `model_for`, and can't run as written: give it a model for whatever it asks.
            jobs = (Job(point, {}, purpose="baseline", every_role=label) for point in first)
            work = ([Work("", 0, job, stored=False)] for job in jobs)
            reason = await self.dispatcher.run(Listed(_DISCOVERY_STAGE, work))
        if reason != "finished":
            return reason
        if trials.first_outage and not trials.saw_a_whole_run:
            # The roles after the outage never ran.
            raise SearchError(
                f"The roles can't be found, as the agent as written is unavailable: {trials.first_outage}\n"
                "Run it again when it is back, or pass models={role: [...]}."
            )
        if self._may_have_more_roles():
            room = BASELINE_SHARE * (self.settings.limits.trials or math.inf) / self.settings.repeats
            await self._run_baseline(_DISCOVERY_STAGE, int(min(room, BASELINE_SAMPLE)))
        if not trials.roles:
            failure = trials.first_failure
            raise UsageError(
                f"The agent called no model on {len(first)} datapoints, so it has no role to search. "
                + (f"It failed with {failure}" if failure else "Pass models={role: [...]} if it calls only on some.")
            )
        await self._add_roles()
        self._update_design()
        self.study.save()
        return reason

    def _may_have_more_roles(self) -> bool:
        """Whether today's agent has taken more than one way, or its framework declares a role that hasn't called."""
        branches, called = self.trials.branches, self.trials.roles
        if not (self.settings.baseline and branches):
            return False
        return len(branches) > 1 or any(role not in called for role in self.agent.roles())

    def new_roles(self) -> list[str]:
        """Those that have called a model and aren't searched yet. There are none if the user named the roles."""
        lineup = self.settings.lineup
        if not (lineup.for_every_role or lineup.proposing) or len(lineup.roles) >= _ENOUGH_ROLES:
            return []
        return [role for role in self.trials.roles if not lineup.role_covering(role)]

    async def _add_roles(self) -> None:
        lineup, roles = self.settings.lineup, self.new_roles()
        for extension in self._extensions:
            await extension.roles_found()
        for role in roles:
            lineup.roles.setdefault(role, lineup.for_every_role)

    async def add_late_roles(self) -> None:
        """Widen the space by the roles that have appeared since, and place the stored trials in it."""
        if not (roles := self.new_roles()):
            return
        await self._add_roles()
        self.chooser, self._untold = None, []
        self.trials.added_models[AS_WRITTEN.label] = AS_WRITTEN
        self._update_design(roles)
        self.study.add_late_roles(roles)
        self.schedule = Schedule(self.schedule.datapoints, self.settings)
        self.explored, self.kept_back = self.schedule.searched, 0.0
        self._place(StoredTrials(self.study).rows())

    def _update_design(self, late_roles: Sequence[str] = ()) -> None:
        """A late role may always stay as written, which is how the earlier trials ran it, so that they still count."""
        lineup, design = self.settings.lineup, self.study.design
        for role in lineup.roles.keys() & late_roles:
            lineup.models.setdefault(AS_WRITTEN.label, AS_WRITTEN)
            lineup.roles[role] = list(dict.fromkeys([*lineup.roles[role], AS_WRITTEN.label]))
        design.roles = lineup.dimensions
        design.models = models_data(lineup, self.prices) | design.models

    async def _run_baseline(self, stage: str, count: int) -> StopReason:
        """On the first `count` datapoints. Under a budget, in steps: a dear baseline could take all of it."""
        trials, cap = self.trials, self.broker.cap
        done, count = 0, min(count, self.schedule.searched)
        while done < count:
            step = count if cap is None else max(done // 2, min(2 * done, self._cheap_baseline_runs(cap)), 1)
            bill = self.broker.spending["baseline"] * (done + step) / max(done, 1)
            if done and trials.roles and trials.saw_a_whole_run and bill > BASELINE_SHARE * (cap or 0.0):
                break
            work = (self.schedule.work(BASELINE, position) for position in range(done, min(done + step, count)))
            if (reason := await self.dispatcher.run(Listed(stage, work))) != "finished":
                return reason
            done += step
        return "finished"

    def _cheap_baseline_runs(self, cap: float) -> int:
        """How many more would take so little of the budget that none need wait for another's bill."""
        today = self.schedule.totals.get(BASELINE)
        if not (today and today.outlay and self.trials.branches):  # A run that failed may have ended before its cost.
            return 0
        return int(_CHEAP_SHARE * cap / today.mean_outlay)

    def _start_selector(self) -> Chooser:
        settings = self.settings
        searched = self.schedule.datapoints[: self.explored]
        elsewhere = self.broker.spent - self.broker.spending["search"] - self.broker.spending["scoring"]
        sample = self.study.first_baseline_trials(BASELINE_SAMPLE)
        problem = Problem(
            settings.lineup.space(self.prices),
            len(searched),
            self._selectors_goal(),
            settings.seed,
            settings.concurrency,
            settings.repeats,
            budget=None if settings.budget is None else max(settings.budget - elsewhere - self.broker.unconfirmed, 0.0),
            max_trials=settings.limits.trials,
            complete=completer(self._workload, self.broker),
            examples=tuple(str(as_stored(point.input)) for point in searched[:5]),
            baseline=describe_baseline(sample, settings.lineup, self.prices) if self._tells_baseline else None,
            priors=self.priors,
        )
        chooser = Chooser(settings.selector, problem, self.study, [point.id for point in searched])
        for seen in (seen for seen in self._untold if seen.datapoint < self.explored):
            # What the baseline has been billed so far is already out of the selector's budget.
            chooser.tell(dataclasses.replace(seen, spent=0.0) if seen.combo == BASELINE else seen)
        self._untold.clear()
        return chooser

    def _selectors_goal(self) -> Goal:
        goal, baseline = self.settings.goal, self.schedule.totals.get(BASELINE)
        if goal.max_loss is None:
            return goal
        if baseline is None or not baseline.scored:
            raise SearchError(
                "Goal's max_loss is measured from the agent as written, which has no score: "
                f"{self.broker.exhausted or self.trials.first_outage or 'the limit on trials left it none.'}"
            )
        return goal if self._tells_baseline else given_baseline(goal, baseline.mean_score)

    def _read_stored_trials(self) -> None:
        self.dispatcher.dearest_charge = self.study.outcome.dearest_charge
        self._place(self._counted(StoredTrials(self.study).rows()))

    def _counted(self, rows: Iterable[TrialRow]) -> Iterator[TrialRow]:
        for row in rows:
            self.dispatcher.count_bill(row.spent)
            if row.status != "unavailable":
                self.dispatcher.trials_left -= 1
                self.trials.count(row, () if self.settings.lineup.roles else row.role_costs)
            yield row

    def _place(self, rows: Iterable[TrialRow]) -> None:
        """Unavailable trials are left out, so that they are tried again."""
        positions = {point.id: position for position, point in enumerate(self.schedule.datapoints)}
        for row in rows:
            if row.status != "unavailable":
                self._add(row.combo, positions[row.datapoint], row)

    def _add(self, combo: Combo, position: int, trial: Trial | TrialRow) -> None:
        observation = self.schedule.add(combo, position, trial)
        if observation and position < self.explored and (combo != BASELINE or self._tells_baseline):
            (self.chooser.tell if self.chooser else self._untold.append)(observation)

    def _collect(self, ended: list[tuple[Work, Report]]) -> None:
        stored = [(work, report) for work, report in ended if work.stored]
        for extension in self._extensions:
            extension.before_storing(stored)
        measured = [(work, report.trial) for work, report in stored if report.trial]
        self.study.add_trials([trial for _, trial in measured])
        for work, trial in measured:
            self._add(work.combo, work.position, trial)
        if self._takes_late_roles and self.new_roles():
            self.dispatcher.halted = self.dispatcher.halted or _ROLE_APPEARED

    def _tick(self) -> None:
        stage = self.dispatcher.stage
        if self.chooser and stage == Selecting.name and (self._progress.enabled or self.settings.holdout):
            self.chooser.look()
        self._progress.update(self._status(stage))

    def _status(self, stage: str) -> Status:
        leader = None
        if self.chooser and (combo := self.chooser.leader) is not None:
            named, totals = self.chooser.name(combo), self.schedule.totals[combo]
            leader = f"{in_brief(named)} ({totals.mean_score:.3g} on {totals.scored})"
        nominal, running = self.study.outcome.nominal_prices, self.dispatcher.running
        return Status(stage, self.schedule.trials, running, self.broker.spent, self.settings.budget, nominal, leader)

    def _describe_workload(self, search_span: Any) -> Workload:
        settings = self.settings
        return Workload(
            study=self.study.name,
            target=self._target,
            agent=self.agent,
            concurrency=settings.concurrency,
            scorer=settings.scorer,
            models=dict(settings.lineup.models),
            strategies=settings.lineup.strategies,
            prices=self.prices,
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


@contextmanager
def _collecting_later(objects: int) -> Iterator[None]:
    """Lets so many more objects be made before Python looks for garbage.

    Trials begin and end in batches, which the collector takes for a growing heap. It would stop every thread for a full
    pass several times as often as under a bare loop.
    """
    if threshold := gc.get_threshold()[0]:  # Zero turns the collector off.
        gc.set_threshold(threshold + objects)
    try:
        yield
    finally:
        # Not back to the old value, as another search or the application may have changed it meanwhile.
        if threshold and (raised := gc.get_threshold()[0]) > objects:
            gc.set_threshold(raised - objects)


def _executor(choice: object) -> Executor:
    if choice is None or choice == "local":
        return LocalExecutor()
    executor = load_plugin("executor", choice)() if isinstance(choice, str) else choice
    if not isinstance(executor, Executor):
        raise UsageError(f"executor must be a name or an instance of rolecast.plugin.Executor, not {choice!r}.")
    return executor
