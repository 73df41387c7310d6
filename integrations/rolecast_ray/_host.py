"""The actor that runs trials on a node.

A driver isn't an actor, so workers can't call it. It keeps one `collect` call waiting on each worker instead, and
messages go both ways in batches, which keeps its cost per trial low. A message is a tuple:

- to a worker: ("start", job), ("cancel", job's number), ("answer", call's id, value) or ("close",);
- from a worker: ("call", id, broker's method, arguments), ("report", job's number, pickled report) or ("closed",).
"""

from __future__ import annotations

import asyncio
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, cast

from ray import cloudpickle

from rolecast import RolecastError
from rolecast.plugin import Broker, Job, Report, Verdict, Worker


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
