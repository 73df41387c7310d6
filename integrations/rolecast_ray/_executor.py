"""Keeps a pool of actors that run trials on their nodes, and gives each trial to one that has room.

A driver isn't an actor, so workers can't call it. It keeps one `collect` call waiting on each worker instead, and
messages go both ways in batches, which keeps its cost per trial low. A message is a tuple:

- to a worker: ("start", job), ("cancel", job's number), ("answer", call's id, value) or ("close",);
- from a worker: ("call", id, broker's method, arguments), ("report", job's number, pickled report) or ("closed",).
"""

from __future__ import annotations

import asyncio
import functools
import itertools
import math
import os
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, cast

import ray
from ray import cloudpickle
from ray.exceptions import RayActorError, RayError

from rolecast import RolecastError, SearchError, UsageError
from rolecast.plugin import Broker, Executor, Job, Report, Verdict, Worker, Workload, check_count, check_number

_RUNS_BEFORE_ISOLATION = 2  # After this many lost workers a trial runs alone, to show whether it is the cause.
_STRAGGLER_SECONDS = 5.0
_CLOSING_SECONDS = 5.0
_LOST_CALLS = "A Ray worker was lost with calls in flight. What they reserved stays against the budget."


class _RelayedBroker:
    """Stands for the driver's broker. Each of its methods answers with a future."""

    def __init__(self, outbox: SimpleQueue[Any], capped: bool) -> None:
        self.capped = capped
        self._outbox = outbox
        self._ids = itertools.count()
        self._unanswered: dict[int, Future[Any]] = {}

    def __getattr__(self, method: str) -> Callable[..., Future[Any]]:
        if not hasattr(Broker, method):
            raise AttributeError(method)
        return functools.partial(self._call, method)

    def receive(self, id: int, value: Any) -> None:
        self._unanswered.pop(id).set_result(value)

    def _call(self, method: str, *arguments: Any) -> Future[Any]:
        id = next(self._ids)
        future = self._unanswered[id] = Future()
        future.set_running_or_notify_cancel()  # Its answer may be a reservation, which has to be given back.
        self._outbox.put(("call", id, method, arguments))
        return future


class WorkerActor:
    """Trials get an event loop of their own, so that the broker's answers arrive even while an agent blocks it."""

    def __init__(self) -> None:
        self._outbox: SimpleQueue[Any] = SimpleQueue()
        self._worker = Worker()
        self._trials: dict[int, Future[None]] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="rolecast-trials", daemon=True).start()

    def prepare(self, pickled_workload: bytes, folder: str, capped: bool) -> str | None:
        """Returns what is wrong, if anything."""
        if os.path.isdir(folder):
            sys.path.insert(0, folder)
        self._broker = _RelayedBroker(self._outbox, capped)
        try:
            workload = cloudpickle.loads(pickled_workload)
            starting = self._worker.start(workload, cast(Broker, self._broker))
            asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        except RolecastError as error:
            return str(error)
        except Exception as error:
            return f"{type(error).__name__}: {error}."
        return None

    def deliver(self, messages: list[Any]) -> None:
        for message in messages:
            match message:
                case "answer", id, value:
                    self._broker.receive(id, value)
                case "start", job:
                    trial = self._trials[job.number] = asyncio.run_coroutine_threadsafe(self._run(job), self._loop)
                    trial.add_done_callback(lambda _, number=job.number: self._trials.pop(number))  # type: ignore[misc]
                case "cancel", number if running := self._trials.get(number):
                    running.cancel()
                case ("close",):
                    asyncio.run_coroutine_threadsafe(self._close(), self._loop)

    async def collect(self) -> list[Any]:
        messages = [await asyncio.to_thread(self._outbox.get)]
        while not self._outbox.empty():
            messages.append(self._outbox.get())
        return messages

    async def _run(self, job: Job) -> None:
        try:
            report = await self._worker.run(job)
        except Exception as error:
            report = Report(None, Verdict("fatal", "worker", f"A Ray worker failed: {error!r}"))
        report.error = None  # Its text is in the verdict, and exceptions often don't survive pickling.
        try:
            pickled = cloudpickle.dumps(report)
        except Exception:  # Only a reference's live output can refuse; its copy as data stands in.
            report.output = report.trial and report.trial.output
            pickled = cloudpickle.dumps(report)
        self._outbox.put(("report", job.number, pickled))

    async def _close(self) -> None:
        try:
            for trial in list(self._trials.values()):
                trial.cancel()
            await asyncio.sleep(0.05)  # For cancelled trials to hand over their calls in flight.
            await self._worker.close()
        finally:
            self._outbox.put(("closed",))


class WorkerLost(Exception):
    """The process that had the trial died before it reported."""


class WorkerLink:
    """The driver's end of one worker's messages."""

    def __init__(self, actor: Any, broker: Broker) -> None:
        self.actor = actor
        self.jobs: dict[int, tuple[Job, asyncio.Future[Report]]] = {}
        """Those that it was given and hasn't reported on, cancelled ones included."""
        self.forfeited = 0
        self._broker = broker
        self._loop = asyncio.get_running_loop()
        self._outbox: list[Any] = []
        self._ended = False

    async def run(self, job: Job) -> Report:
        report: asyncio.Future[Report] = self._loop.create_future()
        self.jobs[job.number] = (job, report)
        self.send("start", job)
        try:
            return await report
        except asyncio.CancelledError:
            self.send("cancel", job.number)
            raise

    def send(self, *message: object) -> None:
        if not self._outbox:
            self._loop.call_soon(self._flush)
        self._outbox.append(message)

    async def listen(self) -> None:
        """Until the worker closes or is lost."""
        try:
            with suppress(RayError):
                while self._receive(await self.actor.collect.remote()):
                    pass
        finally:
            self._end()

    def _receive(self, messages: list[Any]) -> bool:
        for message in messages:
            match message:
                case "call", id, method, arguments:
                    self._answer(id, getattr(self._broker, method)(*arguments))
                case "report", number, pickled_report:
                    _, report = self.jobs.pop(number)
                    if not report.done():
                        report.set_result(cloudpickle.loads(pickled_report))
                case ("closed",):
                    return False
        return True

    def _answer(self, id: int, answer: Any) -> None:
        def answer_later(done: Future[Any]) -> None:
            with suppress(RuntimeError):  # The search's loop has closed.
                self._loop.call_soon_threadsafe(self.send, "answer", id, done.result())

        if isinstance(answer, Future):
            answer.add_done_callback(answer_later)
        else:
            self.send("answer", id, answer)

    def _flush(self) -> None:
        messages, self._outbox = self._outbox, []
        if not self._ended:
            self.actor.deliver.remote(messages)

    def _end(self) -> None:
        self._ended = True
        ray.kill(self.actor)
        # All are withdrawn first, or freeing one's reservation would grant another's.
        for number in self.jobs:
            self._broker.withdraw(str(number))
        for number, (job, report) in self.jobs.items():
            self.forfeited += self._broker.forfeit(str(number), job.purpose)
            if not report.done():
                report.set_exception(WorkerLost())
        self.jobs.clear()


class Ray(Executor):
    """Runs trials on the cluster that `ray.init` connects to.

    Args:
        workers: How many processes run trials; by default, enough for `concurrency`. Those that don't fit wait for
            room, which an autoscaler sees.
        trials_per_worker: How many trials share one process. The default is one with `resources`, and otherwise an even
            share.
        resources: What each trial needs, as in `{"CPU": 2, "GPU": 0.5}`. A worker reserves that for each of its trials.
            Without it, a worker takes one CPU.
        runtime_env: Ray's own, for shipping code and packages.
        patience: The seconds to wait with no worker at all.
    """

    remote = True

    def __init__(
        self,
        *,
        workers: int | None = None,
        trials_per_worker: int | None = None,
        resources: Mapping[str, float] | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        patience: float = 300.0,
    ) -> None:
        for name, count in (("workers", workers), ("trials_per_worker", trials_per_worker)):
            if count is not None:
                check_count(name, count)
        if not isinstance(resources, Mapping | None):
            raise UsageError(f"resources must map names to amounts, as in {{'CPU': 2, 'GPU': 0.5}}; not {resources!r}.")
        for name, amount in (resources or {}).items():
            check_number(f"The amount of {name} in resources", amount, least=0)
        self._workers, self._resources, self._runtime_env = workers, dict(resources or {}), runtime_env
        self._slots = trials_per_worker or (1 if resources else math.inf)
        self._patience = patience
        self._keepers: set[asyncio.Task[None]] = set()
        self._links: dict[WorkerLink, float] = {}
        """Each ready worker, and how many of its slots are taken."""
        self._connected_here = False

    async def start(self, workload: Workload, broker: Broker) -> None:
        self._workload, self._broker = workload, broker
        self._pickled = _pickle(workload.portable(), "The agent, its scorer or a model object")
        self._changed = asyncio.Event()
        self._failure: Exception | None = None
        self._waiting_alone, self._closing = 0, False
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            ray.init()
        count = self._workers or self._worker_count(workload.concurrency)
        self._keepers = {asyncio.create_task(self._keep_worker()) for _ in range(count)}
        await self._wait_for_any_worker()
        with suppress(TimeoutError):  # Else the first to start would take the whole first wave.
            async with asyncio.timeout(_STRAGGLER_SECONDS):
                while len(self._links) < count:
                    await self._next_change()

    async def run(self, job: Job) -> Report:
        notes = set()
        if not isinstance(job.datapoint.input, str) or not isinstance(job.datapoint.expected, str):
            _pickle(job.datapoint, "A datapoint")
        for run in range(_RUNS_BEFORE_ISOLATION + 1):
            link, taken = await self._take_slots(alone=run == _RUNS_BEFORE_ISOLATION)
            try:
                report = await link.run(job)
            except WorkerLost:
                notes |= {_LOST_CALLS} if link.forfeited else set()
                continue
            finally:
                if link in self._links:
                    self._links[link] = self._links[link] - taken if taken == 1 else 0
                self._signal_change()
            break
        else:
            verdict = Verdict("failed", "worker died", "Its worker's process died each time that this trial ran.")
            report = job.unrun(verdict, self._workload.failure_score)
        report.notes |= notes
        return report

    async def close(self) -> None:
        self._closing = True
        for link in self._links:
            link.send("close")
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                while self._links:
                    await self._changed.wait()
        for task in self._keepers:
            task.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        self._keepers.clear()
        if self._connected_here:
            self._connected_here = False
            ray.shutdown()

    def _worker_count(self, concurrency: int) -> int:
        if self._slots < math.inf:
            return math.ceil(concurrency / self._slots)  # Those that don't fit wait, which an autoscaler sees.
        return max(min(int(ray.cluster_resources().get("CPU", 0)), concurrency), 1)

    async def _keep_worker(self) -> None:
        """Keeps one worker going, replacing it when it is lost."""
        deaths_at_start = 0
        while not self._closing and self._failure is None:
            actor: Any = None
            try:
                actor = ray.remote(WorkerActor).options(**self._actor_options()).remote()
                problem = await actor.prepare.remote(self._pickled, self._workload.target.folder, self._broker.capped)
                if problem is not None:
                    raise UsageError(
                        f"On a Ray worker: {problem} Workers need the same code and keys: "
                        "see docs/searching/selectors.md."
                    )
                if self._closing:
                    break
                link, deaths_at_start = WorkerLink(actor, self._broker), 0
                self._links[link] = 0
                self._signal_change()
                try:
                    await link.listen()
                finally:
                    del self._links[link]
            except RayError as error:
                deaths_at_start += 1
                if deaths_at_start > _RUNS_BEFORE_ISOLATION or not isinstance(error, RayActorError):
                    self._failure = SearchError(f"A Ray worker couldn't start: {error}")
            except Exception as error:
                self._failure = error
            finally:
                self._signal_change()
                if actor is not None:
                    ray.kill(actor)

    def _actor_options(self) -> dict[str, Any]:
        wanted = {name: amount * self._slots for name, amount in self._resources.items()}
        return {
            "num_cpus": wanted.pop("CPU", 1),
            "num_gpus": wanted.pop("GPU", 0),
            "memory": wanted.pop("memory", None),
            "resources": wanted,
            "runtime_env": self._runtime_env,
            "scheduling_strategy": "SPREAD",
        }

    async def _take_slots(self, *, alone: bool) -> tuple[WorkerLink, float]:
        self._waiting_alone += alone
        try:
            while True:
                await self._wait_for_any_worker()
                link = min(self._links, key=self._links.__getitem__)
                if self._links[link] == 0 if alone else self._links[link] < self._slots and not self._waiting_alone:
                    taken = math.inf if alone else 1
                    self._links[link] += taken
                    return link, taken
                await self._next_change()
        finally:
            self._waiting_alone -= alone

    async def _wait_for_any_worker(self) -> None:
        if self._failure is not None:
            raise self._failure
        if self._links:
            return
        try:
            async with asyncio.timeout(self._patience):
                while not self._links:
                    await self._next_change()
        except TimeoutError:
            raise SearchError(
                f"No Ray worker started in {self._patience:g} s. Each trial needs {self._resources or {'CPU': 1}}, and "
                f"the cluster has {ray.available_resources()} free. Ask for less, add nodes, or raise patience=."
            ) from None

    async def _next_change(self) -> None:
        await self._changed.wait()
        if self._failure is not None:
            raise self._failure

    def _signal_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _pickle(value: object, what: str) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(value)
    except Exception as error:
        raise UsageError(
            f"{what} can't be pickled for Ray's workers ({error}). Give the agent and the scorer by name, as "
            "'module:name', models as strings, and datapoints as plain data."
        ) from error
    return pickled
