"""Runs trials in this process: async agents on the search's loop, sync ones on threads."""

from __future__ import annotations

import asyncio
import contextvars
import gc
import inspect
import selectors
import threading
import time
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.choose import callers_in
from rolecast._engine.calls.hooks import require_adapters
from rolecast._engine.calls.prompt_text import ColdPrefixes
from rolecast._engine.calls.redaction import as_stored, describe_error
from rolecast._engine.calls.roles import raised_in
from rolecast._engine.calls.run import Listener, OpenAttempt, Run, true_latency
from rolecast._engine.calls.scope import SCOPE, Route, Scope, enter_trial
from rolecast._engine.calls.sites import facts_in
from rolecast._engine.calls.threads import SHARED_THREAD, Attribution, CallerWatch, abandon_threads, carried
from rolecast._engine.domain.integration import NO_GRADE, SCORING, NoGrade, Scoring, check_score
from rolecast._engine.domain.records import BASELINE, SiteFact, Status, Trial, Verdict, same_writes, writes_of
from rolecast._engine.domain.tools import Guard, guards
from rolecast._engine.search.executor import RETURNED_A_GRAPH, Executor, Job, Report, Workload, is_a_graph
from rolecast._engine.search.supervisor import TrialSupervisor
from rolecast._util.calling import is_async, own_copy
from rolecast._util.errors import Unavailable

_TICK = 0.005
_LONGEST_TICK = 0.02  # In a longer one, a trial may have had its turn and queued again.
_STREAM_SLACK = 0.25  # A provider sends on while its reader is held up, so a shorter wait delays nothing.

_LOOSE_CALL_SECONDS = 10.0  # How long a trial waits for calls that its agent left in flight.
_CLOSING_SECONDS = 2.0
_COLD_PREFIX_SECONDS = 30.0
_LONGEST_QUEUEING = 1800.0
_OTHER_WRITES = (
    "Some trials lost their score because their writes differ from those of today's agent, in the tools called or in "
    "their arguments. Only a judge compares free text in an argument by its meaning."
)


_CLEAN_UP_SECONDS = 1.0


class Workers(futures.Executor):
    """Unlike the standard pool it has no size to queue behind, and a thread that hangs doesn't block exit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Callable[[], None] | None]] = []
        self._closed = False

    def run(self, job: Callable[[], None]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            thread = threading.Thread(target=self._serve, args=(inbox,), name="rolecast-trial", daemon=True)
            contextvars.Context().run(thread.start)
        inbox.put(job)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self.run(carried(job))  # Its result too, so that the callback which brings it counts as the trial's.
        return future

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().put(None)

    def _serve(self, inbox: SimpleQueue[Callable[[], None] | None]) -> None:
        while job := inbox.get():
            job()
            del job  # It holds the trial's output.
            if self._closed:
                return
            self._idle.append(inbox)


class UserCall:
    """One call of an agent, a scorer or a selector, on the loop or on a thread."""

    def __init__(
        self, context: contextvars.Context, run: Run | None = None, watch_the_loop: Callable[[], None] = lambda: None
    ) -> None:
        """A selector's step belongs to no run."""
        self._watch_the_loop = watch_the_loop
        self._clock = run.supervisor.clock if run else time.monotonic
        self._busy = run.busy_threads if run else set()
        self.value: Any = None
        self.error: BaseException | None = None
        self.started = self._clock()
        self.ended: float | None = None
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._over: asyncio.Future[None] = self._loop.create_future()
        self._task: asyncio.Task[None] | None = None

    def on_loop(self, function: Callable[[], Any]) -> None:
        self._watch_the_loop()
        self._task = self._loop.create_task(self._run_async(function), context=self._context)

    def on_thread(self, function: Callable[[], Any], workers: Workers) -> None:
        workers.run(lambda: self._run_sync(function))

    def interrupt(self) -> None:
        """Stop waiting for it. Safe from any thread."""
        self._call_on_loop(self._wake)

    async def wait(self) -> None:
        try:
            await self._over
        finally:
            if self._task is not None and not self._task.done():
                self._task.cancel()
                await asyncio.wait([self._task], timeout=_CLEAN_UP_SECONDS)

    def _run_sync(self, function: Callable[[], Any]) -> None:
        self.started = self._clock()
        try:
            self._busy.add(threading.current_thread())
            value = self._context.run(function)
            if inspect.isawaitable(value) or inspect.isasyncgen(value):  # As from `lambda input: agent(input)`.
                self._call_on_loop(lambda: self.on_loop(lambda: value))
                return
            # A generator's work happens as it is read, and must happen inside the trial.
            self.value = self._context.run(list, value) if inspect.isgenerator(value) else value
        except BaseException as error:
            self.error = error
        finally:
            self._busy.discard(threading.current_thread())
        self.ended = self._clock()
        self.interrupt()

    async def _run_async(self, function: Callable[[], Any]) -> None:
        self.started = self._clock()
        try:
            value = function()
            self.value = [item async for item in value] if inspect.isasyncgen(value) else await value
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
        self.ended = self._clock()
        self._wake()

    def _wake(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    def _call_on_loop(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The search is over, and its loop closed.
            self._loop.call_soon_threadsafe(callback)


class _Wait(NamedTuple):
    """A trial, as one sample saw it waiting for the loop."""

    since: float
    handles: dict[int, asyncio.Handle]
    """Its callbacks that are ready to run, by id."""


class ContentionWatch:
    """Samples the loop from a thread of its own, as the loop can't tell when an answer came while it was held."""

    def __init__(self) -> None:
        self._loop: Any = asyncio.get_running_loop()
        self._closed = threading.Event()
        if isinstance(self._loop, asyncio.BaseEventLoop):  # uvloop's queues can't be read.
            contextvars.Context().run(threading.Thread(target=self._watch, name="rolecast-watch", daemon=True).start)

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        before: dict[TrialSupervisor, _Wait] = {}
        last = time.monotonic()
        while not self._closed.wait(_TICK) and not self._loop.is_closed():
            ready = self._ready()
            running, now = asyncio.current_task(self._loop), time.monotonic()
            holder = _trial_of(_context_of(running)) if running else None
            waits: dict[TrialSupervisor, _Wait] = {}
            for handle in ready:
                if (trial := _trial_of(handle._context)) and trial is not holder:
                    since = before[trial].since if trial in before else now
                    waits.setdefault(trial, _Wait(since, {})).handles[id(handle)] = handle
            if running:
                for trial in waits.keys() & before.keys():
                    trial.held_up(_seconds_lost(trial, before[trial], waits[trial], now, now - last))
            before, last = waits, now

    def _ready(self) -> list[Any]:
        """The callbacks that are queued, those whose time has come, and those whose socket has data."""
        loop, now = self._loop, self._loop.time()
        handles, timers = list(loop._ready.copy()), loop._scheduled.copy()
        if timers and timers[0].when() <= now:  # A heap, which is mostly the cancelled timeouts of earlier requests.
            handles += [timer for timer in timers if timer.when() <= now]
        with suppress(AttributeError, OSError, ValueError):  # The loop has closed, or is Windows', with no selector.
            handles += [key.data[0] for key, events in loop._selector.select(0) if events & selectors.EVENT_READ]
        return [handle for handle in handles if handle and not handle.cancelled()]


def _seconds_lost(trial: TrialSupervisor, before: _Wait, wait: _Wait, now: float, tick: float) -> float:
    """Of the tick between two samples that both saw it waiting."""
    streaming = any(attempt.so_far for attempt in list(trial.open_attempts))
    if streaming and now - wait.since < _STREAM_SLACK:
        return 0.0
    waited_throughout = wait.handles.keys() & before.handles.keys()
    return tick if waited_throughout else min(tick, _LONGEST_TICK)


def _context_of(task: asyncio.Task[Any]) -> contextvars.Context | None:
    """`Task.get_context` came with Python 3.12. Reading a running thread's frames instead can crash CPython 3.11."""
    return next((each for each in gc.get_referents(task) if isinstance(each, contextvars.Context)), None)


def _trial_of(context: contextvars.Context | None) -> TrialSupervisor | None:
    scope = context.get(SCOPE) if context else None
    return scope.run.supervisor if scope and isinstance(scope.run.supervisor, TrialSupervisor) else None


class LocalExecutor(Executor):
    """The executor of a search that has no other, and of each worker of one that does."""

    def __init__(self) -> None:
        self.workers = Workers()
        self.cold_prefixes = ColdPrefixes(_COLD_PREFIX_SECONDS)
        self.loose_attempts: set[OpenAttempt] = set()
        self.attribution = Attribution()
        self.orphans: set[asyncio.Task[Any]] = set()
        self._contention: ContentionWatch | None = None
        self.guard: Guard | None = None

    async def start(self, workload: Workload, broker: Broker) -> None:
        assert workload.agent is not None
        self.workload, self.broker = workload, broker
        for integration in workload.target.integrations():
            integration.warm_up()
        if workload.tools.stand_ins:
            require_adapters(workload.tools.unconfirmed & workload.tools.stand_ins.keys())
        self.guard = Guard(workload.tools)
        guards.append(self.guard)
        self.attribution.open()
        self.routes = {label: Route(model) for label, model in workload.models.items()}
        agents: dict[str | None, Callable[[Any], Any]] = {None: workload.agent.run}
        agents |= {name: strategy._wrap(workload.agent.run) for name, strategy in workload.strategies.items()}
        self.agents = {name: (agent, is_async(agent)) for name, agent in agents.items()}

    async def run(self, job: Job) -> Report:
        for label, model in job.models.items():
            if label not in self.routes:
                self.routes[label] = Route(model)
        return await _RunningTrial(self, job).run()

    def watch_the_loop(self) -> None:
        self._contention = self._contention or ContentionWatch()

    async def close(self) -> None:
        if self._contention:
            self._contention.close()
            self._contention = None
        await _answers_to(self.loose_attempts, _CLOSING_SECONDS)
        for attempt in self.loose_attempts:
            attempt.write_off("The search ended before the answer came.")
        for task in list(self.orphans):
            task.cancel()
        self.workers.close()
        self.attribution.close()
        if self.guard in guards:
            guards.remove(self.guard)


class _RunningTrial:
    """One trial, from the start of its agent to its report."""

    def __init__(self, executor: LocalExecutor, job: Job) -> None:
        self._executor, self._job, self._workload = executor, job, executor.workload
        self._supervisor = TrialSupervisor(self._workload, job, executor.broker, self._interrupt)
        self._run = self._supervisor.new_run()
        self._supervisor.threads, self._run.cold_prefixes = executor.workers, executor.cold_prefixes
        self._callers = CallerWatch(self._supervisor, executor.attribution)
        self._run.meters = (self._callers, *self._run.meters)  # First, so that it hears the calls that are refused.
        self._activity = self._run.listener.trial_began(self._run.attributes, self._workload.search_span)
        if self._activity is None:
            self._run.listener = Listener()  # Nobody follows the trial, so its roles and calls needn't ask again.
        self._step: UserCall | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._scorer_error: BaseException | None = None
        self._raised_in: str | None = None
        self._reworded: list[str] = []

    async def run(self) -> Report:
        supervisor, trial = self._supervisor, None
        try:
            output, latency = await self._run_agent()
            score = await self._score(output) if supervisor.verdict is None and self._job.scored else None
            if supervisor.verdict is None or supervisor.verdict.kind in ("failed", "unavailable"):
                trial = self._record(output, score, latency)
        finally:
            self._end()
            if self._activity:
                self._activity.end_trial(trial, supervisor.verdict)
        report = supervisor.report(trial)
        report.sites = list(map(SiteFact._make, list(facts_in(self._run))))
        report.callers = list(callers_in(self._run))
        report.error, report.reworded = self._scorer_error, self._reworded
        if self._job.purpose == "reference":
            report.output, report.details = output, self._details()
        return report

    async def _run_agent(self) -> tuple[Any, float]:
        job, supervisor, routes = self._job, self._supervisor, self._executor.routes
        agent, on_loop = self._executor.agents.get(job.name) or self._executor.agents[None]
        scope = Scope(
            self._run,
            {role: routes[label] for role, label in job.labels.items()},
            every_role=routes[job.every_role] if job.every_role else None,
            patterns=self._workload.patterns,
        )
        input = own_copy(job.datapoint.input)
        step = await self._take_step(lambda: agent(input), scope, on_loop=on_loop)
        ended, supervisor.agent_done = step.ended or supervisor.clock(), True
        await self._check_attribution(step.error)
        if step.error is not None:
            self._raised_in = raised_in(step.error)
            kind: Any = "unavailable" if isinstance(step.error, Unavailable) else "failed"
            self._judge_unless_judged(Verdict(kind, type(step.error).__name__, describe_error(step.error)))
        elif is_a_graph(step.value):
            self._judge_unless_judged(Verdict("fatal", "usage", RETURNED_A_GRAPH))
        timed_out = supervisor.verdict is not None and supervisor.verdict.cause == "time limit"
        if timed_out:
            self._raised_in = next(iter(self._run.waiting_roles), self._raised_in)
        await self._settle_calls(0.0 if timed_out else _LOOSE_CALL_SECONDS)
        latency = true_latency(step.started, ended, supervisor.timings)
        if (seconds := self._workload.limits.seconds) is not None and (timed_out or latency > seconds):
            self._judge_unless_judged(_time_limit(seconds))  # Cached calls take their time too.
            latency = seconds
        return step.value, latency

    async def _check_attribution(self, error: BaseException | None) -> None:
        """Stop the search if a tool call or a model call has gone to no trial, or to the wrong one."""
        supervisor, guard, attribution = self._supervisor, self._executor.guard, self._executor.attribution
        fault = guard.refusal if guard else None
        if fault is None and supervisor.verdict is None:
            self._callers.returned = True
            supervisor.notes.update(attribution.notes(self._callers))
            shared = supervisor.got_anothers_refusal(error)
            fault = SHARED_THREAD if shared else await attribution.fault(self._callers, supervisor.calls)
        if fault:
            supervisor.judge(Verdict("fatal", "usage", fault))

    async def _score(self, output: Any) -> float | None:
        """The scorer's score. With no labels, it stands only if the trial also did what today's agent did."""
        scorer, details, lost = self._workload.scorer, self._details(), self._workload.failure_score
        if self._job.should_block:
            return lost
        if self._job.against_today and self._job.name == BASELINE:
            return 1.0  # Of two runs of one agent, neither is better on average.
        made, expected = writes_of(details["tool_calls"]), details["expected_writes"]
        token = SCORING.set(scoring := Scoring(made, expected, self._job.classes, self._job.against_today))
        try:
            score = await self._call_scorer(output, details)
        finally:
            SCORING.reset(token)
        if score is None or expected is None or same_writes(expected, made):
            return score
        if scoring.judged or scorer.takes("expected_writes") or (scorer.label_of and score == 1):
            return score  # The scorer has compared them in its own way.
        if same_writes(expected, made, free_text=False):
            self._reworded = sorted({write["name"] for write in made})
        self._supervisor.note(_OTHER_WRITES)
        return min(float(score), lost)

    async def _call_scorer(self, output: Any, details: dict[str, Any]) -> float | None:
        scorer, point = self._workload.scorer, self._job.datapoint
        try:
            if scorer.inline and not scorer.may_wait:
                return check_score(scorer.call(point.expected, output, point.input, details))
            scope = Scope(self._run, {}, swapping=False, scoring=True)
            expected = own_copy(point.expected)
            step = await self._take_step(
                lambda: scorer.call(expected, output, point.input, details), scope, on_loop=scorer.is_async
            )
            await self._settle_calls(_LOOSE_CALL_SECONDS)
            if self._supervisor.verdict is not None:
                return None
            if step.error is None:
                return check_score(step.value)
            failure = step.error
        except Exception as error:
            failure = error
        if isinstance(failure, Unavailable):
            cause = NO_GRADE if isinstance(failure, NoGrade) else "Unavailable"
            self._supervisor.judge(Verdict("unavailable", cause, describe_error(failure)))
        else:
            self._scorer_error = failure
            shown = f"expected {as_stored(point.expected)!r:.200} and output {as_stored(output)!r:.300}"
            message = f"The scorer failed: {describe_error(failure)}\nIt was given {shown}\n"
            message += "Fix it and run again: cached calls are free."
            self._supervisor.judge(Verdict("fatal", "scorer", message))
        return None

    def _details(self) -> dict[str, Any]:
        """A value for each name in `DETAILS`."""
        return {"tool_calls": self._supervisor.tools.uses, "expected_writes": None, **self._job.details}

    async def _take_step(self, function: Callable[[], Any], scope: Scope, *, on_loop: bool) -> UserCall:
        context = contextvars.copy_context()
        context.run(self._enter, scope)
        step = self._step = UserCall(context, self._run, self._executor.watch_the_loop)
        if on_loop:
            step.on_loop(function)
        else:
            step.on_thread(function, self._executor.workers)
        if (seconds := self._workload.limits.seconds) is not None:
            arguments = (step, seconds, self._supervisor.waited(), scope.scoring)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._check_time, *arguments)
        try:
            await step.wait()
        finally:
            self._step = None
            if self._timer:
                self._timer.cancel()
        return step

    def _enter(self, scope: Scope) -> None:
        enter_trial(scope)
        if self._activity:
            self._activity.attach()

    def _check_time(self, step: UserCall, seconds: float, waited_before: float, scoring: bool) -> None:
        """The clock stops while the trial waits on us: for the budget, a rate limit or a retry."""
        if step.ended is not None:
            return
        waited = self._supervisor.waited() - waited_before
        left = seconds - (self._supervisor.clock() - step.started - waited)
        if left > 0 and waited < _LONGEST_QUEUEING:
            arguments = (step, seconds, waited_before, scoring)
            self._timer = asyncio.get_running_loop().call_later(max(left, 0.01), self._check_time, *arguments)
        elif left > 0:
            self._supervisor.judge(
                Verdict("unavailable", "outage", f"The trial waited {waited:.0f} s for its turn to call.")
            )
        elif scoring:
            message = f"The scorer took over {seconds:g} s. Make it quicker, or raise Limits(seconds=...)."
            self._supervisor.judge(Verdict("fatal", "scorer", message))
        else:
            self._supervisor.judge(_time_limit(seconds))

    def _interrupt(self) -> None:
        if step := self._step:
            step.interrupt()

    def _judge_unless_judged(self, verdict: Verdict) -> None:
        """The call path's verdict comes first: the agent's exception is only its echo."""
        if self._supervisor.verdict is None:
            self._supervisor.judge(verdict)

    async def _settle_calls(self, patience: float) -> None:
        run = self._run
        self._supervisor.account_for_unseen()
        if run.open_attempts:
            await _answers_to(run.open_attempts, patience)
            for attempt in list(run.open_attempts):
                attempt.write_off("The trial ended before the answer did.")
                if attempt.awaits_answer:
                    self._executor.loose_attempts.add(attempt)

    def _end(self) -> None:
        run, supervisor, executor = self._run, self._supervisor, self._executor
        supervisor.end()
        if supervisor.waited() or supervisor.tools.claimed:
            executor.broker.withdraw(run.id)
        executor.loose_attempts.update(list(run.open_attempts))
        for task in supervisor.orphans:
            executor.orphans.add(task)
            task.add_done_callback(executor.orphans.discard)
        abandon_threads(run)

    def _record(self, output: Any, score: float | None, latency: float) -> Trial:
        job, verdict, calls = self._job, self._supervisor.verdict, tuple(self._supervisor.calls)
        own = [call for call in calls if not call.scoring]
        role_costs = dict.fromkeys(self._supervisor.asked, 0.0)
        for call in own:
            role_costs[call.role] = role_costs.get(call.role, 0.0) + (call.cost or 0.0)
        status: Status = "ok" if verdict is None else "failed" if verdict.kind == "failed" else "unavailable"
        as_written = {call.role: call.model for call in reversed(own) if call.kind == "chat"}
        return Trial(
            combo=dict(reversed(as_written.items())) if job.name == BASELINE else job.labels,
            datapoint=job.datapoint.id,
            status=status,
            score=self._workload.failure_score if status == "failed" else None if score is None else float(score),
            cost=None if any(call.cost is None for call in own) else sum(role_costs.values(), 0.0),
            latency=latency,
            spent=sum((call.spent for call in calls), 0.0),
            name=job.name,
            repeat=job.repeat,
            phase=job.phase,
            output=as_stored(output),
            error=verdict.message if verdict else None,
            cause=verdict.cause if verdict else None,
            calls=calls,
            role_costs=role_costs,
            doubt=getattr(score, "doubt", None) if status == "ok" else None,
            raised_in=self._raised_in,
            trace_id=self._activity.trace_id if self._activity else None,
            tool_calls=self._supervisor.tools.stored(),
            excerpts=self._supervisor.excerpts.stored(calls),
        )


async def _answers_to(attempts: set[OpenAttempt], patience: float) -> None:
    deadline = time.monotonic() + patience
    while any(attempt.awaits_answer for attempt in list(attempts)) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)


def _time_limit(seconds: float) -> Verdict:
    return Verdict("failed", "time limit", f"The trial passed its limit of {seconds:g} s.")
