"""The actor that runs trials on a node.

A driver isn't an actor, so workers can't call it. It keeps one `collect` call waiting on each worker instead, and
messages go both ways in batches, which keeps its cost per trial low.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
import threading
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, NamedTuple

from ray import cloudpickle

from rolecast import RolecastError
from rolecast.plugin import Job, Report, Verdict, Worker


class Start(NamedTuple):
    job: Job


class Cancel(NamedTuple):
    number: int


class Close(NamedTuple):
    """From the driver, a request. From the worker, its last message."""


class BrokerCall(NamedTuple):
    id: int
    method: str
    arguments: tuple[Any, ...]


class BrokerAnswer(NamedTuple):
    id: int
    value: Any


class Done(NamedTuple):
    number: int
    pickled_report: bytes


class _RelayedBroker:
    def __init__(self, outbox: SimpleQueue[Any], capped: bool) -> None:
        self.capped = capped
        self._outbox = outbox
        self._ids = itertools.count()
        self._unanswered: dict[int, Future[Any]] = {}

    def admit(self, ask: Any) -> Future[Any]:
        return self._call("admit", ask)

    def released(self, key: bytes) -> Future[None]:
        return self._call("released", key)

    def settle(self, ticket: Any, bill: Any) -> Future[None]:
        return self._call("settle", ticket, bill)

    def claim_result(self, ask: Any) -> Future[Any]:
        return self._call("claim_result", ask)

    def keep_result(self, ask: Any, outcome: Any, purpose: str = "search") -> Future[None]:
        return self._call("keep_result", ask, outcome, purpose)

    def stall(self, ticket: Any) -> None:
        self._call("stall", ticket)

    def withdraw(self, holder: str) -> None:
        self._call("withdraw", holder)

    def forfeit(self, holder: str, purpose: str) -> int:
        return int(self._call("forfeit", holder, purpose).result())

    def remaining(self) -> float | None:
        dollars: float | None = self._call("remaining").result()
        return dollars

    def receive(self, answer: BrokerAnswer) -> None:
        self._unanswered.pop(answer.id).set_result(answer.value)

    def _call(self, method: str, *arguments: Any) -> Future[Any]:
        id = next(self._ids)
        future = self._unanswered[id] = Future()
        future.set_running_or_notify_cancel()  # Its answer may be a reservation, which has to be given back.
        self._outbox.put(BrokerCall(id, method, arguments))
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
            asyncio.run_coroutine_threadsafe(self._worker.start(workload, self._broker), self._loop).result()
        except RolecastError as error:
            return str(error)
        except Exception as error:
            return f"{type(error).__name__}: {error}."
        return None

    def deliver(self, messages: list[Any]) -> None:
        for message in messages:
            match message:
                case BrokerAnswer():
                    self._broker.receive(message)
                case Start(job):
                    trial = self._trials[job.number] = asyncio.run_coroutine_threadsafe(self._run(job), self._loop)
                    trial.add_done_callback(lambda _, number=job.number: self._trials.pop(number))  # type: ignore[misc]
                case Cancel(number):
                    if running := self._trials.get(number):
                        running.cancel()
                case Close():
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
        self._outbox.put(Done(job.number, pickled))

    async def _close(self) -> None:
        try:
            for trial in list(self._trials.values()):
                trial.cancel()
            await asyncio.sleep(0.05)  # For cancelled trials to hand over their calls in flight.
            await self._worker.close()
        finally:
            self._outbox.put(Close())
