"""Each call, and each second, goes to the run that it belongs to."""

import asyncio
import collections
import contextlib
import contextvars
import decimal
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import rolecast
from core.engine.search.helpers import ask, async_asker, both, by_model, search, serve
from rolecast import Limits, RolecastWarning, UsageError, role


def naming(request):
    return request.model


class Worker:
    """One thread, started on first use, that makes all of an agent's calls."""

    def __init__(self, provider, inbox, batch=1):
        self.provider, self.inbox, self.batch = provider, inbox, batch
        self.thread, self.lock, self.order = None, threading.Lock(), iter(range(10**6))

    def __call__(self, question):
        with self.lock:
            if self.thread is None:
                self.thread = threading.Thread(target=self.work, daemon=True)
                self.thread.start()
        answer = Future()
        self.inbox.put((next(self.order), question, answer))
        return answer.result(60)

    def work(self):
        while True:
            jobs = [self.inbox.get()]
            jobs += [self.inbox.get(timeout=30) for _ in range(self.batch - 1)]
            for _, question, answer in jobs:
                try:
                    answer.set_result(ask(self.provider, question))
                except Exception as error:
                    answer.set_exception(error)


class TaskWorker:
    """The same as a task."""

    def __init__(self, provider):
        self.ask, self.inbox, self.task = async_asker(provider), asyncio.Queue(), None

    async def __call__(self, question):
        self.task = self.task or asyncio.create_task(self.work())
        self.inbox.put_nowait((question, answer := asyncio.Future()))
        return await answer

    async def work(self):
        while True:
            question, answer = await self.inbox.get()
            try:
                answer.set_result(await self.ask(question))
            except Exception as error:
                answer.set_exception(error)


@pytest.mark.parametrize("inbox", [queue.Queue, queue.SimpleQueue])
@pytest.mark.parametrize("refusals", ["raised", "swallowed", "swallowed beside other calls"])
def test_a_shared_worker_stops_the_search_and_lives(inbox, refusals):
    def agent(question):
        if "other calls" in refusals:
            ask(provider, question, "judge")
        with contextlib.nullcontext() if refusals == "raised" else contextlib.suppress(Exception):
            return worker(f"{question} for the worker")

    with serve(naming) as provider:
        worker = Worker(provider, inbox())
        for _ in range(2):  # The study stays spoilt.
            with pytest.raises(UsageError, match=r"can't tell whose each call is.*ThreadPoolExecutor"):
                search(provider, agent, 40, models={"agent": both(provider)}, concurrency=1, study="s")
        with pytest.raises(UsageError, match="ThreadPoolExecutor"):
            search(provider, agent, 40, models={"agent": both(provider)}, concurrency=1, study="another")
    assert worker.thread.is_alive()
    assert sum("worker" in entry.prompt for entry in provider.ledger) == 1


@pytest.mark.parametrize("swallowed", [False, True])
def test_a_shared_task_stops_the_search(swallowed):
    async def agent(question):
        with contextlib.suppress(Exception) if swallowed else contextlib.nullcontext():
            return await worker(question)

    with serve(naming) as provider, pytest.raises(UsageError, match="can't tell whose each call is"):
        worker = TaskWorker(provider)
        search(provider, agent, 40, models={"agent": both(provider)}, concurrency=1)
    assert len(provider.ledger) == 1


def test_a_thread_pool_that_no_trial_started_stops_the_search():
    with serve(naming) as provider, ThreadPool(1) as pool:
        with pytest.raises(UsageError, match=r"outside any trial.*ThreadPoolExecutor") as stopped:
            search(provider, lambda question: pool.apply(ask, (provider, question)), 40, concurrency=1)
        assert (len(provider.ledger), len(stopped.value.result.trials)) == (1, 0)
        with pytest.warns(RolecastWarning, match="belong to no run"):
            run = rolecast.use({"agent": "weak"}).run(lambda question: pool.apply(ask, (provider, question)), "q")
    assert (run.output, run.calls) == ("base", [])


def test_a_thread_that_is_no_part_of_the_agent_may_call_in_a_block_of_its_own():
    def bystander():
        with rolecast.use({}):
            return ask(provider, "unrelated")

    with serve(naming) as provider, ThreadPool(1) as pool:
        result = search(provider, lambda question: [pool.apply(bystander), ask(provider, question)], 1)
    assert result.trials[0].output == ["base", "weak"]


def test_a_batch_of_several_trials_jobs_stops_the_search():
    with serve(naming) as provider, pytest.raises(UsageError, match="can't tell whose each call is"):
        search(provider, Worker(provider, queue.Queue(), batch=2), 1, models={"agent": both(provider)})


@pytest.mark.parametrize("make", [lambda provider: Worker(provider, queue.Queue()), TaskWorker], ids=["thread", "task"])
def test_in_production_a_shared_worker_never_gives_a_run_an_ended_ones_model_or_budget(make):
    async def three_runs():
        return [await deployment.arun(worker, "q", budget=1) for deployment in (weak, strong, strong)]

    with serve(naming) as provider, pytest.warns(RolecastWarning, match="belong to no run") as caught:
        worker = make(provider)
        weak, strong = (rolecast.use({"agent": model}) for model in both(provider))
        runs = asyncio.run(three_runs())
    assert [(run.output, len(run.calls)) for run in runs] == [("weak", 1), ("base", 0), ("base", 0)]
    assert sum("belong to no run" in str(warning.message) for warning in caught) == 1


def test_a_job_that_a_run_leaves_behind_follows_what_is_installed():
    go, answers = threading.Event(), []
    with serve(naming) as provider, pytest.warns(RolecastWarning, match="belong to no run"):
        thread = threading.Thread(target=lambda: go.wait(60) and answers.extend(ask(provider, q) for q in "12"))
        installed = rolecast.use({"agent": provider.model("strong")}).install()
        run = rolecast.use({"agent": provider.model("weak")}).run(lambda _: thread.start(), "q")
        go.set(), thread.join()
        installed.uninstall()
    assert (answers, run.calls) == (["strong", "strong"], [])


@pytest.mark.parametrize("way", ["thread", "pool"])
def test_the_applications_own_context_variables_stay_where_they_are(way):
    user, seen = contextvars.ContextVar("user", default="nobody"), []

    def job():
        seen.append((user.get(), ask(provider, "q")))
        decimal.getcontext().prec = 3

    def agent(question):
        user.set("bob")
        decimal.getcontext()
        if way == "pool":
            with ThreadPoolExecutor(1) as pool:
                pool.submit(job).result()
        else:
            thread = threading.Thread(target=job)
            thread.start(), thread.join()
        return str(decimal.Decimal("1234.56") * 1)

    with serve(naming) as provider:
        run = contextvars.Context().run(rolecast.use({"agent": "weak"}).run, agent, "q")
    assert (run.output, seen) == ("1234.56", [("nobody", "weak")])


def test_our_spans_keep_their_parent_in_a_pool_and_baggage_stays_behind(monkeypatch):
    tracing, spans = TracerProvider(), InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracing)

    def agent(question):
        context.attach(baggage.set_baggage("user", "bob"))
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(role("solver")(lambda: (ask(provider, question), baggage.get_baggage("user")))).result()

    with serve(naming) as provider:
        run = contextvars.Context().run(rolecast.use({"solver": "weak"}).run, agent, "q")
    call, visit, whole = spans.get_finished_spans()
    assert (call.parent, visit.parent, run.output) == (visit.context, whole.context, ("weak", None))


@pytest.mark.parametrize("kind", [queue.Queue, queue.LifoQueue])
def test_borrowing_from_a_queue_of_clients_changes_nobodys_trial(kind):
    clients, answers = kind(), collections.deque()

    def borrow(question):
        client = clients.get()
        answers.append(ask(provider, question))
        clients.put(client)

    def agent(question):
        if clients.empty():
            clients.put(object()), clients.put(object())
        thread = threading.Thread(target=borrow, args=(question,))
        thread.start(), thread.join()
        return answers.pop()

    with serve(naming) as provider:
        result = search(provider, agent, 2, models={"agent": both(provider)}, concurrency=1)
    assert [trial.output for trial in result.trials] == [trial.combo["agent"] for trial in result.trials]


def test_a_thread_keeps_its_role_when_another_role_feeds_it():
    def agent(question):
        lines, answers = queue.Queue(), []
        with role("writer"):
            thread = threading.Thread(target=lambda: answers.append(ask(provider, lines.get())))
            thread.start()
        with role("planner"):
            lines.put(ask(provider, question))
        thread.join()
        return answers[0]

    with serve(naming) as provider:
        result = search(provider, agent, 1, models={"planner": ["weak"], "writer": ["strong"]})
    assert result.trials[0].output == "strong"


@pytest.mark.parametrize("waits_for", ["timer", "model", "thread"])
def test_one_trial_blocking_the_loop_is_not_anothers_latency_or_timeout(waits_for):
    started = threading.Event()

    async def agent(question):
        if rolecast.model_for("agent").label == "strong":
            await asyncio.to_thread(started.wait, 30)
            await asyncio.sleep(0.02)
            time.sleep(2)
            return "late"
        started.set()
        if waits_for == "model":
            return await aask(question)
        await (asyncio.sleep(0.1) if waits_for == "timer" else asyncio.to_thread(time.sleep, 0.1))
        return "yes"

    with serve(latency=0.1) as provider:
        aask = async_asker(provider)
        result = search(provider, agent, 1, models={"agent": both(provider)}, limits=Limits(seconds=1.5))
    quick, blocker = (by_model(result)[name] for name in ("weak", "strong"))
    assert (quick.failures, blocker.failures) == (0, 1)
    assert quick.latency > 0.08
    assert all(call.latency < 1.5 for trial in result.trials for call in trial.calls)


def test_the_private_names_of_an_event_loop_are_where_we_look():
    async def names():
        loop = asyncio.get_running_loop()
        return loop.call_soon(int)._context is not None, len(loop._ready), loop._scheduled, loop._selector.select(0)

    assert asyncio.run(names()) == (True, 1, [], [])


def test_a_search_that_stops_with_trials_inside_native_code_exits_with_its_code():
    program = """
import sys, threading, time, rolecast
from pydantic_core import SchemaValidator, core_schema
inside = threading.Barrier(4)
def spin(value):
    inside.wait()
    while True:
        time.sleep(0.001)
def agent(question):
    if question == "last":
        return inside.wait()
    SchemaValidator(core_schema.no_info_plain_validator_function(spin)).validate_python(question)
try:
    rolecast.optimize(
        agent, dataset=[(q, "x") for q in ("a", "b", "c", "last")], models={"agent": ["m"]}, score=lambda *_: 1 / 0,
        selector="brute_force", baseline=False, store=None, progress=False,
    )
except rolecast.SearchError:
    sys.exit(3)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.returncode == 3, done.stderr
